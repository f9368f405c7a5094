//! The guardian's gRPC surface.

use std::sync::Arc;

use countersign_evidence::{Seal, SigningKey};
use countersign_host::{
    Problem,
    config::Config,
    link::{Links, MAX_MESSAGE_BYTES},
};
use countersign_proto::{
    GetEvidenceKeyRequest, GetEvidenceKeyResponse, JudgeCallRequest, JudgeCallResponse, SealRunRequest,
    SealRunResponse,
    guardian_service_server::{GuardianService, GuardianServiceServer},
};
use tonic::{Request, Response, Status};

use crate::{GuardianError, Policies, key, telemetry};

/// A handle on the service.
#[derive(Clone)]
pub struct Guardian {
    policies: Arc<Policies>,
    key: Arc<SigningKey>,
}

impl Guardian {
    /// Loads the policies, and reads or makes the evidence key in the data folder, which must exist.
    pub fn open(config: &Config) -> Result<Self, GuardianError> {
        std::sync::LazyLock::force(&telemetry::DECISIONS);
        let policies = Arc::new(Policies::load(&config.policies)?);
        Ok(Self { policies, key: Arc::new(key::open(&config.store.data)?) })
    }

    /// Makes `links.guardian` reach this guardian.
    pub fn bind(&self, links: &Links) {
        links
            .guardian
            .bind_local(GuardianServiceServer::new(self.clone()).max_decoding_message_size(MAX_MESSAGE_BYTES));
    }
}

#[tonic::async_trait]
impl GuardianService for Guardian {
    async fn judge_call(&self, request: Request<JudgeCallRequest>) -> Result<Response<JudgeCallResponse>, Status> {
        let call = request.into_inner();
        let judging = telemetry::Judging::begin(&call);
        if let Some(decision) = self.policies.judge_briefly(&call) {
            return Ok(Response::new(judging.end(decision)));
        }
        // One long evaluation must not hold up the runs that share this thread.
        let policies = self.policies.clone();
        let decision = tokio::task::spawn_blocking(move || policies.judge_at_length(&call)).await;
        Ok(Response::new(judging.end(decision.map_err(Problem::internal)?)))
    }

    async fn seal_run(&self, request: Request<SealRunRequest>) -> Result<Response<SealRunResponse>, Status> {
        let SealRunRequest { tenant, run_id, events, head, status } = request.into_inner();
        let head = head.parse().map_err(|cause| Problem::invalid("invalid_head", format!("head: {cause}")))?;
        let (time, key_id) = (countersign_host::now(), self.key.public().id());
        let seal = Seal { tenant, run_id, events, head, status, time, key_id };
        Ok(Response::new(SealRunResponse { seal_json: seal.sign(&self.key).into() }))
    }

    async fn get_evidence_key(
        &self,
        _: Request<GetEvidenceKeyRequest>,
    ) -> Result<Response<GetEvidenceKeyResponse>, Status> {
        Ok(Response::new(GetEvidenceKeyResponse { public_key_pem: self.key.public().to_pem() }))
    }
}
