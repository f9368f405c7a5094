//! Starts runs, at most once for each `Idempotency-Key`.

use std::time::Duration;

use countersign_data::{Digest, Span, json};
use countersign_engine::{Origin, Principal};
use countersign_host::{Caller, Kind, Problem, Role};
use countersign_proto::{StartRunRequest, StartRunResponse};
use countersign_store::executor::StartKey;
use tokio::time::{Instant, timeout_at};

use super::{
    runs::{is_settled, to_wire},
    user_data,
};
use crate::{
    Executor,
    ids::RunId,
    runtime::{Start, Summary},
};

/// How long a start waits for its first commit, beyond the caller's own wait.
const COMMIT_PATIENCE: Duration = Duration::from_secs(15);
const SHARD_PATIENCE: Duration = Duration::from_secs(8);

impl Executor {
    pub(super) async fn begin(&self, caller: Caller, request: StartRunRequest) -> Result<StartRunResponse, Problem> {
        caller.require(&[Role::Runner], "start a run")?;
        if request.version != 0 && !self.runtime.config.executor.runs_drafts {
            return Err(Problem::invalid("invalid_request", "a server runs only published versions; publish this one"));
        }
        let until = Instant::now() + Duration::from_millis(request.wait_ms.into());
        let summary = self.first_sight(&caller, request, until).await?;
        let summary = if is_settled(&summary.row) || Instant::now() >= until {
            summary
        } else {
            Box::pin(self.settled(&caller, &RunId::parse(&summary.row.id)?, until)).await?
        };
        Ok(StartRunResponse { run: Some(to_wire(&caller, summary)) })
    }

    async fn first_sight(&self, caller: &Caller, request: StartRunRequest, until: Instant) -> Result<Summary, Problem> {
        let runtime = &self.runtime;
        let room = runtime.capacity.admit(&caller.tenant, &request.flow_id, &request.input_json);
        let room = room.inspect_err(crate::telemetry::start_refused)?;
        let input = user_data("the input", &request.input_json)?.unwrap_or_else(|| serde_json::json!({}).into());
        let key = (!request.idempotency_key.is_empty()).then(|| {
            let scope = [
                &caller.tenant,
                &caller.sub,
                &caller.azp,
                &caller.kind.to_string(),
                &request.flow_id,
                &request.idempotency_key,
            ];
            StartKey {
                key: Digest::of(&[&json::to_vec(&scope)]).to_string(),
                input_digest: Digest::of_value(&input).to_string(),
            }
        });
        if let Some(key) = &key
            && let Some(earlier) = Box::pin(self.earlier(caller, key)).await?
        {
            return Ok(earlier);
        }
        let flows = runtime.programs.resolve(&caller.tenant, request.flow_id, request.version).await?;
        let program = runtime.programs.load(&caller.tenant, &flows).await?;
        if let Some(Err(error)) = program.root().request.schema.as_ref().map(|schema| schema.check(&input)) {
            return Err(Problem::unprocessable(
                "invalid_input",
                format!("the input breaks the flow's schema: {error}"),
            ));
        }
        let Caller { tenant, sub, azp, scopes, kind, .. } = caller.clone();
        let principal = Principal {
            tenant,
            sub,
            azp,
            scopes,
            origin: if kind == Kind::Agent { Origin::Client } else { Origin::Flow },
        };
        // An executor that has just started, or lost the database for a moment, is about to be given shards.
        let patience = Instant::now() + SHARD_PATIENCE;
        while !self.is_ready() && !runtime.stopping.is_cancelled() && Instant::now() < patience {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
        let wait = Span(request.wait_ms.into());
        let started = runtime.begin(Start { flows, program, principal, input, key: key.clone(), wait }, room);
        let started = started.inspect_err(crate::telemetry::start_refused)?;
        let unsure = || {
            let message = "the run may or may not have started; repeat the request with an Idempotency-Key";
            Problem::new(tonic::Code::Unavailable, "start_unconfirmed", message)
        };
        match (timeout_at(until + COMMIT_PATIENCE, started).await, key) {
            (Ok(Ok(Some(summary))), _) => Ok(summary),
            (Ok(Ok(None)), Some(key)) => Box::pin(self.earlier(caller, &key)).await?.ok_or_else(unsure),
            _ => Err(unsure()),
        }
    }

    /// The run that this key has already started.
    async fn earlier(&self, caller: &Caller, key: &StartKey) -> Result<Option<Summary>, Problem> {
        match self.runtime.journal.started(&key.key).await? {
            None => Ok(None),
            Some((digest, run)) if digest == key.input_digest => {
                self.settled(caller, &RunId::parse(&run)?, Instant::now()).await.map(Some)
            }
            Some(_) => Err(Problem::conflict(
                "idempotency_key_reused",
                "this Idempotency-Key has started a run with another input, or one that is deleted",
            )),
        }
    }
}
