//! The executor's gRPC surface. Each module applies the rules of who may do what to its own calls.

mod people;
mod runs;
mod starts;
mod streams;

use countersign_data::{MAX_BYTES, json};
use countersign_engine::Data;
use countersign_host::{Caller, Problem, Role};
use countersign_proto::{executor_service_server::ExecutorService, *};
use futures::stream::BoxStream;
use tonic::{Request, Response, Status};

use crate::Executor;

/// The roles that see inside other people's runs.
const INSIDERS: [Role; 2] = [Role::Author, Role::Auditor];

/// Reads users' JSON, where empty means absent. `what` names it in errors.
fn user_data(what: &str, text: &[u8]) -> Result<Option<Data>, Problem> {
    if text.len() > MAX_BYTES {
        return Err(Problem::too_large(format!("{what} is larger than the limit of {MAX_BYTES} bytes")));
    }
    let value = (!text.is_empty()).then(|| json::parse(text)).transpose();
    Ok(value.map_err(|error| Problem::invalid("invalid_json", format!("{what}: {error}")))?.map(Data::from))
}

fn json_field(data: Option<&impl serde::Serialize>) -> bytes::Bytes {
    data.map(json::to_vec).unwrap_or_default().into()
}

macro_rules! serve {
    ($($method:ident($request:ty) -> $response:ty = $handler:ident;)*) => {
        #[tonic::async_trait]
        impl ExecutorService for Executor {
            type WatchRunStream = BoxStream<'static, Result<WatchRunResponse, Status>>;
            type ExportEvidenceStream = BoxStream<'static, Result<ExportEvidenceResponse, Status>>;

            $(async fn $method(&self, request: Request<$request>) -> Result<Response<$response>, Status> {
                let mut request = request.into_inner();
                let caller = Caller::from_wire(request.caller.take())?;
                Ok(Response::new(self.$handler(caller, request).await?))
            })*
        }
    };
}

serve! {
    start_run(StartRunRequest) -> StartRunResponse = begin;
    get_run(GetRunRequest) -> GetRunResponse = get;
    list_runs(ListRunsRequest) -> ListRunsResponse = list;
    watch_run(WatchRunRequest) -> Self::WatchRunStream = watch;
    control_run(ControlRunRequest) -> ControlRunResponse = control;
    signal_run(SignalRunRequest) -> SignalRunResponse = signal;
    export_evidence(ExportEvidenceRequest) -> Self::ExportEvidenceStream = export;
    list_approvals(ListApprovalsRequest) -> ListApprovalsResponse = approvals;
    decide_approval(DecideApprovalRequest) -> DecideApprovalResponse = decide;
    list_incidents(ListIncidentsRequest) -> ListIncidentsResponse = incidents;
    resolve_incident(ResolveIncidentRequest) -> ResolveIncidentResponse = resolve;
    list_tools(ListToolsRequest) -> ListToolsResponse = tools;
}

impl Executor {
    async fn tools(&self, caller: Caller, _: ListToolsRequest) -> Result<ListToolsResponse, Problem> {
        caller.require(&[Role::Author, Role::Publisher, Role::Auditor], "list tools")?;
        let now = self.runtime.world.now();
        let tools = self.runtime.tools.list(&caller.tenant).map(|tool| &tool.definition).map(|tool| Tool {
            name: tool.name.clone(),
            description: tool.description.clone(),
            effect: tool.effect.name().to_owned(),
            input_schema_json: json_field(tool.input_schema.as_ref().map(|schema| schema.document())),
            output_schema_json: json_field(tool.output_schema.as_ref().map(|schema| schema.document())),
            digest: tool.digest.to_string(),
            hints_json: json_field(tool.hints.as_ref()),
            health: self.runtime.gates.get(&tool.name).map_or("healthy", |gate| gate.health(now)).to_owned(),
        });
        Ok(ListToolsResponse { items: tools.collect() })
    }
}
