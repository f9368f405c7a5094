//! Shows the tools that a tenant may call.

use axum::Json;
use countersign_host::Page;
use countersign_proto as proto;

use super::State;
use crate::{
    error::Result,
    extract::{Auth, Query},
    wire::{List, PageQuery, Tool},
};

/// Lists tools by name.
#[utoipa::path(get, path = "/v1/tools", params(PageQuery), responses(
    (status = 200, description = "A page of tools.", body = List<Tool>),
))]
pub async fn list_tools(auth: Auth, app: State, Query(query): Query<PageQuery>) -> Result<Json<List<Tool>>> {
    let request = proto::ListToolsRequest { caller: auth.caller() };
    let mut tools = app.links.executor().list_tools(request).await?.into_inner().items;
    tools.retain(|tool| Some(&tool.name) > query.cursor.as_ref());
    tools.sort_unstable_by(|a, b| a.name.cmp(&b.name));
    let next = Page::new(query.limit.unwrap_or_default()).cut(&mut tools, |tool| tool.name.clone());
    Ok(Json(List::new(tools, next)?))
}
