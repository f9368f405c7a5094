//! The gRPC contract, and who may use each part of it.

use bytes::Bytes;
use countersign_host::{Caller, Page, Problem, Role};
use countersign_proto::{self as proto, orchestrator_service_server::OrchestratorService};
use countersign_store::orchestrator::{FlowRow, NewSchedule, NewVersion, Publication, VersionRow};
use tonic::{Request, Response, Status};

use crate::{Orchestrator, review, subflows};

/// Who may read documents and drafts.
const READERS: &[Role] = &[Role::Author, Role::Publisher, Role::Auditor];

type Reply<T> = Result<Response<T>, Status>;

#[tonic::async_trait]
impl OrchestratorService for Orchestrator {
    async fn save_flow(&self, request: Request<proto::SaveFlowRequest>) -> Reply<proto::SaveFlowResponse> {
        let proto::SaveFlowRequest { caller, flow_id, source } = request.into_inner();
        let caller = Caller::from_wire(caller)?;
        caller.require(&[Role::Author], "save a flow")?;
        countersign_flow::check_id(&flow_id).map_err(|why| Problem::invalid("invalid_flow_id", why))?;
        let review::Review { document, digest, subflows, problems, .. } =
            self.review(&caller, &flow_id, source.clone()).await?;
        let new = NewVersion { digest, subflows: &subflows, document: &document, source: &source, by: &caller.sub };
        let version = self.flows.save(&caller.tenant, &flow_id, &new).await.map_err(Problem::from)?;
        Ok(Response::new(proto::SaveFlowResponse { version, problems }))
    }

    async fn publish_flow(&self, request: Request<proto::PublishFlowRequest>) -> Reply<proto::PublishFlowResponse> {
        let proto::PublishFlowRequest { caller, flow_id, version } = request.into_inner();
        let caller = Caller::from_wire(caller)?;
        caller.require_person(&[Role::Publisher], "publish a flow")?;
        let Some(source) = self.flows.source(&caller.tenant, &flow_id, version).await.map_err(Problem::from)? else {
            return Err(self.absent(&caller.tenant, &flow_id, Some(version)).await.into());
        };
        let review = self.review(&caller, &flow_id, source.into()).await?;
        review::require_no_problems(version, review.problems)?;
        let flow = self.publish(&caller, flow_id, Some(version), review.request).await?;
        Ok(Response::new(proto::PublishFlowResponse { flow: Some(summary(flow)) }))
    }

    async fn unpublish_flow(
        &self,
        request: Request<proto::UnpublishFlowRequest>,
    ) -> Reply<proto::UnpublishFlowResponse> {
        let proto::UnpublishFlowRequest { caller, flow_id } = request.into_inner();
        let caller = Caller::from_wire(caller)?;
        caller.require_person(&[Role::Publisher], "unpublish a flow")?;
        let mut flow = self.flow(&caller.tenant, &flow_id).await?;
        if flow.published_version.is_some() {
            flow = self.publish(&caller, flow_id, None, Default::default()).await?;
        }
        Ok(Response::new(proto::UnpublishFlowResponse { flow: Some(summary(flow)) }))
    }

    async fn get_flow(&self, request: Request<proto::GetFlowRequest>) -> Reply<proto::GetFlowResponse> {
        let proto::GetFlowRequest { caller, flow_id, version } = request.into_inner();
        let caller = Caller::from_wire(caller)?;
        caller.require(READERS, "read a flow")?;
        let flow = self.flow(&caller.tenant, &flow_id).await?;
        let version = if version == 0 { flow.latest_version } else { version };
        let document_json = self.document(&caller.tenant, &flow_id, version).await?;
        let rows = self.flows.versions(&caller.tenant, &flow_id, version, Page::new(1)).await.map_err(Problem::from)?;
        let version = rows.into_iter().next().map(describe);
        Ok(Response::new(proto::GetFlowResponse { flow: Some(summary(flow)), version, document_json }))
    }

    async fn list_flows(&self, request: Request<proto::ListFlowsRequest>) -> Reply<proto::ListFlowsResponse> {
        let proto::ListFlowsRequest { caller, cursor, limit } = request.into_inner();
        let caller = Caller::from_wire(caller)?;
        caller.require(&[READERS, &[Role::Runner]].concat(), "list flows")?;
        let (page, drafts) = (Page::new(limit), caller.holds(READERS));
        let mut rows = self.flows.flows(&caller.tenant, drafts, &cursor, page).await.map_err(Problem::from)?;
        let next = page.cut(&mut rows, |flow| flow.id.clone());
        Ok(Response::new(proto::ListFlowsResponse { items: rows.into_iter().map(summary).collect(), next }))
    }

    async fn list_versions(&self, request: Request<proto::ListVersionsRequest>) -> Reply<proto::ListVersionsResponse> {
        let proto::ListVersionsRequest { caller, flow_id, cursor, limit } = request.into_inner();
        let caller = Caller::from_wire(caller)?;
        caller.require(READERS, "list a flow's versions")?;
        let (flow, page) = (self.flow(&caller.tenant, &flow_id).await?, Page::new(limit));
        let newest = if cursor.is_empty() { Ok(flow.latest_version) } else { cursor.parse() };
        let newest =
            newest.map_err(|_| Problem::invalid("invalid_cursor", "pass the last page's \"next\" as the cursor"))?;
        let mut rows = self.flows.versions(&caller.tenant, &flow_id, newest, page).await.map_err(Problem::from)?;
        let next = page.cut(&mut rows, |row| (row.version - 1).to_string());
        Ok(Response::new(proto::ListVersionsResponse { items: rows.into_iter().map(describe).collect(), next }))
    }

    async fn resolve_endpoint(
        &self,
        request: Request<proto::ResolveEndpointRequest>,
    ) -> Reply<proto::ResolveEndpointResponse> {
        let proto::ResolveEndpointRequest { tenant, path } = request.into_inner();
        let flow_id = self.flows.holder(&tenant, &path).await.map_err(Problem::from)?.unwrap_or_default();
        Ok(Response::new(proto::ResolveEndpointResponse { flow_id }))
    }

    async fn resolve_flow(&self, request: Request<proto::ResolveFlowRequest>) -> Reply<proto::ResolveFlowResponse> {
        let proto::ResolveFlowRequest { tenant, flow_id, version } = request.into_inner();
        let version = (version != 0).then_some(version);
        let Some(pin) = self.flows.pin(&tenant, &flow_id, version).await.map_err(Problem::from)? else {
            return Err(Box::pin(self.absent(&tenant, &flow_id, version)).await.into());
        };
        // Publishing checked this, but a subflow published since, or at the same moment, may have broken it.
        let pins = subflows::pins(&self.flows, &tenant, &flow_id, &pin.subflows).await.map_err(Problem::from)?;
        let mut pins = pins.map_err(|fault| Problem::conflict(fault.code, fault.message))?;
        pins.insert(0, proto::FlowPin { flow_id, version: pin.version, digest: pin.digest.clone() });
        Ok(Response::new(proto::ResolveFlowResponse { pins }))
    }

    async fn get_document(&self, request: Request<proto::GetDocumentRequest>) -> Reply<proto::GetDocumentResponse> {
        let proto::GetDocumentRequest { tenant, flow_id, version } = request.into_inner();
        Ok(Response::new(proto::GetDocumentResponse {
            document_json: self.document(&tenant, &flow_id, version).await?,
        }))
    }
}

impl Orchestrator {
    /// Makes `version`, or none, the published one, with the endpoint and schedule of its `request`.
    async fn publish(
        &self,
        by: &Caller,
        flow_id: String,
        version: Option<u32>,
        request: countersign_flow::Request,
    ) -> Result<FlowRow, Problem> {
        let schedule = request.schedule.map(|schedule| NewSchedule {
            json: schedule.written.to_string(),
            next_after: Box::new(move |time| schedule.next_after(time)),
        });
        let (at, endpoint) = ((self.clock)(), request.endpoint.clone());
        let publication = Publication { by: by.clone(), at, flow_id, version, endpoint, schedule };
        let Ok(flow) = self.flows.publish(publication).await? else {
            let path = request.endpoint.unwrap_or_default();
            let holder = self.flows.holder(&by.tenant, &path).await?;
            let holder = holder.map_or("another flow".to_owned(), |id| format!("flow \"{id}\""));
            let message = format!("{holder} has the endpoint {path}; choose another path, or unpublish that flow");
            return Err(Problem::conflict("endpoint_taken", message));
        };
        self.published.notify_one();
        let kind = if version.is_some() { "flow_published" } else { "flow_unpublished" };
        let change = serde_json::json!({
            "type": kind, "time": at, "tenant": by.tenant, "flow_id": flow.id, "version": version, "by": by.sub,
        });
        self.bus.announce(&["changes", "flows", &by.tenant, &flow.id], &change);
        Ok(flow)
    }

    async fn flow(&self, tenant: &str, id: &str) -> Result<FlowRow, Problem> {
        self.flows.flow(tenant, id).await?.ok_or_else(|| Problem::not_found("flow", id))
    }

    async fn document(&self, tenant: &str, id: &str, version: u32) -> Result<Bytes, Problem> {
        match self.flows.document(tenant, id, version).await? {
            Some(document) => Ok(document.into()),
            None => Err(self.absent(tenant, id, Some(version)).await),
        }
    }

    /// Says why the named version, or the published one, was not found.
    async fn absent(&self, tenant: &str, id: &str, version: Option<u32>) -> Problem {
        match (self.flow(tenant, id).await, version) {
            (Err(problem), _) => problem,
            (Ok(FlowRow { latest_version, .. }), Some(version)) => Problem {
                message: format!("flow \"{id}\" has no version {version}; its versions are 1 to {latest_version}"),
                ..Problem::not_found("version", id)
            },
            (Ok(_), None) => Problem::conflict(
                "flow_not_published",
                format!("flow \"{id}\" has no published version; a person must publish one first"),
            ),
        }
    }
}

fn summary(flow: FlowRow) -> proto::FlowSummary {
    proto::FlowSummary {
        id: flow.id,
        latest_version: flow.latest_version,
        published_version: flow.published_version.unwrap_or_default(),
        updated_at_ms: flow.updated_at.0,
        endpoint: flow.endpoint.unwrap_or_default(),
        next_run_at_ms: flow.next_run_at.unwrap_or_default().0,
        schedule_error: flow.schedule_error.unwrap_or_default(),
    }
}

fn describe(row: VersionRow) -> proto::FlowVersion {
    let (published_by, published_at) = row.published.unwrap_or_default();
    proto::FlowVersion {
        version: row.version,
        digest: row.digest,
        saved_by: row.saved_by,
        saved_at_ms: row.saved_at.0,
        published_by,
        published_at_ms: published_at.0,
    }
}
