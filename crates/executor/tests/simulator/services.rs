//! Stand-ins for the guardian and the orchestrator, behind their real gRPC contracts.

use std::{sync::Arc, time::Duration};

use countersign_data::{Digest, json};
use countersign_host::link::Links;
use countersign_proto::{
    guardian_service_server::{GuardianService, GuardianServiceServer},
    orchestrator_service_server::{OrchestratorService, OrchestratorServiceServer},
    *,
};
use tokio::time::sleep;
use tonic::{Request, Response, Status};

use crate::{
    faults::{Fault, Point},
    process::Process,
    seen::Verdict,
};

pub fn links(process: &Arc<Process>) -> Links {
    let links = Links::default();
    links.guardian.bind_local(GuardianServiceServer::new(StandIn(process.clone())));
    links.orchestrator.bind_local(OrchestratorServiceServer::new(StandIn(process.clone())));
    links
}

/// The policy digest of the nth verdict.
fn policy(nth: usize) -> Digest {
    let mut digest = Digest::default();
    digest.0[..8].copy_from_slice(&(nth as u64).to_le_bytes());
    digest
}

pub fn verdict_number(policy: &Digest) -> usize {
    u64::from_le_bytes(*policy.0.first_chunk().unwrap()) as usize
}

struct StandIn(Arc<Process>);

impl StandIn {
    async fn judge(&self, request: JudgeCallRequest) -> Result<JudgeCallResponse, Status> {
        let (sim, reads_history) = (&self.0.sim, self.0.sim.scenario.seed.is_multiple_of(3));
        if reads_history && request.history_json.is_empty() {
            return Ok(JudgeCallResponse { decision: Decision::NeedsHistory.into(), ..Default::default() });
        }
        let (fault, mut dice) = sim.pass(Point::Verdict);
        if fault == Some(Fault::Outage) {
            *sim.guardian_back_at.lock() = sim.now() + dice.millis(&[1, 2000]).into();
        }
        if sim.now() < *sim.guardian_back_at.lock() {
            return Err(Status::unavailable("the guardian is away"));
        }
        let takes = if fault == Some(Fault::Delay) { Duration::from_secs(16) } else { dice.millis(&[0, 0, 0, 2, 15]) };
        if !takes.is_zero() {
            sleep(takes).await;
            self.0.awake().await;
        }
        let decision = match json::parse(&request.args_json).unwrap()["amount"].as_u64().unwrap_or(0) {
            ..15 => Decision::Allow,
            // Policy may change its mind between two askings, before or after an approval.
            18 => dice.pick(&[Decision::Allow, Decision::NeedsApproval, Decision::NeedsApproval, Decision::Deny]),
            15..18 => Decision::NeedsApproval,
            _ => Decision::Deny,
        };
        let verdicts = &mut sim.seen.lock().verdicts;
        let policy_digest = policy(verdicts.len()).to_string();
        verdicts.push(Verdict { request, decision, time: sim.now() });
        Ok(JudgeCallResponse {
            decision: decision.into(),
            reasons: vec!["the amount".to_owned()],
            policy_digest,
            reads_history,
        })
    }

    async fn resolve(&self, _: ResolveFlowRequest) -> Result<ResolveFlowResponse, Status> {
        let pins = self.0.sim.scenario.flows.iter().zip(&self.0.sim.documents).map(|(flow, (digest, _))| FlowPin {
            flow_id: flow["flow_id"].as_str().unwrap().to_owned(),
            version: 1,
            digest: digest.to_string(),
        });
        Ok(ResolveFlowResponse { pins: pins.collect() })
    }

    async fn document(&self, request: GetDocumentRequest) -> Result<GetDocumentResponse, Status> {
        let place = self.0.sim.scenario.flows.iter().position(|flow| flow["flow_id"] == *request.flow_id).unwrap();
        Ok(GetDocumentResponse { document_json: self.0.sim.documents[place].1.clone() })
    }

    async fn unused<T, U>(&self, _: T) -> Result<U, Status> {
        Err(Status::unimplemented("running a flow does not need this"))
    }
}

macro_rules! serve {
    ($service:ident { $($method:ident($request:ty) -> $response:ty = $handler:ident;)* }) => {
        #[tonic::async_trait]
        impl $service for StandIn {
            $(async fn $method(&self, request: Request<$request>) -> Result<Response<$response>, Status> {
                self.0.awake().await;
                self.$handler(request.into_inner()).await.map(Response::new)
            })*
        }
    };
}

serve!(GuardianService {
    judge_call(JudgeCallRequest) -> JudgeCallResponse = judge;
    seal_run(SealRunRequest) -> SealRunResponse = unused;
    get_evidence_key(GetEvidenceKeyRequest) -> GetEvidenceKeyResponse = unused;
});

serve!(OrchestratorService {
    resolve_flow(ResolveFlowRequest) -> ResolveFlowResponse = resolve;
    get_document(GetDocumentRequest) -> GetDocumentResponse = document;
    save_flow(SaveFlowRequest) -> SaveFlowResponse = unused;
    publish_flow(PublishFlowRequest) -> PublishFlowResponse = unused;
    unpublish_flow(UnpublishFlowRequest) -> UnpublishFlowResponse = unused;
    resolve_endpoint(ResolveEndpointRequest) -> ResolveEndpointResponse = unused;
    get_flow(GetFlowRequest) -> GetFlowResponse = unused;
    list_flows(ListFlowsRequest) -> ListFlowsResponse = unused;
    list_versions(ListVersionsRequest) -> ListVersionsResponse = unused;
});
