//! Reads a flow's text and finds what would keep it from being published today.

use bytes::Bytes;
use countersign_data::{Digest, Document, Schema, json, nearest};
use countersign_flow::{Catalog, Request};
use countersign_host::{Caller, Problem};
use countersign_proto::{FlowProblem, ListToolsRequest, SaveFlowResponse, Tool};
use prost::Message;
use serde_json::Value;
use tonic::Status;

use crate::{Orchestrator, subflows};

/// A refusal's problems travel in a gRPC header, and HTTP/2 peers limit those.
const MAX_REFUSAL_BYTES: usize = 6000;

pub(crate) struct Review {
    /// JSON, with `flow_id` filled in.
    pub document: Vec<u8>,
    pub digest: Digest,
    pub subflows: Vec<String>,
    pub request: Request,
    pub problems: Vec<FlowProblem>,
}

impl Orchestrator {
    pub(crate) async fn review(&self, caller: &Caller, id: &str, source: Bytes) -> Result<Review, Problem> {
        let tools = self.links.executor().list_tools(ListToolsRequest { caller: caller.to_wire() }).await?.into_inner();
        let (published, flow_id) = (self.flows.published_ids(&caller.tenant).await?, id.to_owned());
        let checked = tokio::task::spawn_blocking(move || {
            let document = read(&flow_id, &source)?;
            let tools = tools.items.into_iter().map(schema).collect::<Result<_, _>>()?;
            Ok::<_, Problem>(check(&document, &Catalog { tools, flows: Some(published) }))
        });
        let mut review = checked.await.map_err(Problem::internal)??;
        // The check has already named, with its line, a direct subflow that is unpublished or is the flow itself.
        if review.problems.iter().all(|problem| problem.code != "unknown_flow")
            && let Err(fault) = subflows::pins(&self.flows, &caller.tenant, id, &review.subflows).await?
        {
            let (code, message) = (fault.code.to_owned(), fault.message);
            review.problems.insert(0, FlowProblem { line: 1, code, node: String::new(), message });
        }
        Ok(review)
    }
}

/// Refuses a text that is not this flow's document. Lesser faults are a draft's problems.
fn read(id: &str, source: &[u8]) -> Result<Document, Problem> {
    let invalid = |message| Problem::invalid("invalid_flow", message);
    let mut document = Document::parse(source).map_err(|error| invalid(format!("line {}: {error}", error.line)))?;
    let line = document.line("/flow_id");
    let Some(fields) = document.value.as_object_mut().filter(|fields| fields.contains_key("nodes")) else {
        let keys = document.value.as_object().into_iter().flatten().map(|(key, _)| key.as_str());
        let mend = nearest("nodes", keys).map(|key| format!("; rename {key:.40?}")).unwrap_or_default();
        return Err(invalid(format!("a flow is a JSON or YAML object with \"nodes\"{mend}")));
    };
    match fields.get("flow_id") {
        None => drop(fields.shift_insert(0, "flow_id".to_owned(), Value::from(id))),
        Some(given) if given == id => {}
        Some(given) => {
            let given = given.to_string();
            let message = format!("line {line}: flow_id is {given:.200}, but the path says \"{id}\"; make them agree");
            return Err(Problem::invalid("flow_id_mismatch", message));
        }
    }
    Ok(document)
}

fn schema(tool: Tool) -> Result<(String, Option<Schema>), Problem> {
    let compile = |text| Schema::new(json::parse(text).map_err(|error| error.to_string())?);
    let schema = (!tool.input_schema_json.is_empty()).then(|| compile(&tool.input_schema_json)).transpose();
    let schema = schema.map_err(|error| Problem::internal(format!("the input schema of {}: {error}", tool.name)))?;
    Ok((tool.name, schema))
}

fn check(document: &Document, catalog: &Catalog) -> Review {
    let report = countersign_flow::check(document, catalog);
    let problems = report.problems.into_iter().map(|problem| FlowProblem {
        line: problem.line as u32,
        code: problem.code.to_owned(),
        node: problem.node.unwrap_or_default(),
        message: problem.message,
    });
    Review {
        document: json::to_vec(&document.value),
        digest: Digest::of_value(&document.value),
        subflows: report.subflows.into_iter().collect(),
        request: report.request,
        problems: problems.collect(),
    }
}

/// Refuses to publish a version that has problems. The status's details are a `SaveFlowResponse` with the first of them.
pub(crate) fn require_no_problems(version: u32, mut problems: Vec<FlowProblem>) -> Result<(), Status> {
    let Some(FlowProblem { line, message, .. }) = problems.first() else { return Ok(()) };
    let count = match problems.len() {
        1 => "a problem,".to_owned(),
        count => format!("{count} problems, the first"),
    };
    let message = format!("version {version} has {count} on line {line}: {message}");
    let status = Status::from(Problem::unprocessable("flow_has_problems", message));
    let mut bytes = 0;
    problems.retain(|problem| {
        bytes += problem.encoded_len();
        bytes <= MAX_REFUSAL_BYTES
    });
    let details = SaveFlowResponse { version, problems }.encode_to_vec().into();
    Err(Status::with_details_and_metadata(status.code(), status.message(), details, status.metadata().clone()))
}
