//! Gets the verdict on one call: its tool's schema first, then the guardian.

use std::{collections::HashSet, hash::BuildHasher, sync::Arc, time::Duration};

use countersign_data::{Digest, Span, Timestamp, json};
use countersign_engine::{CallStatus, Data, Failure, OpenCall, Origin, PastCall, Principal, Run, Verdict};
use countersign_host::Problem;
use countersign_proto::{Decision, JudgeCallRequest};
use countersign_store::executor::{ClientCall, JUDGING};
use parking_lot::RwLock;
use serde::Serialize;

use crate::{ids::RunId, runtime::Runtime};

/// A verdict is good for this long. A call that has not left by then is judged again.
const SEND_WITHIN: Span = Span::seconds(5);
const GUARDIAN_TIMEOUT: Duration = Duration::from_secs(15);
const GUARDIAN_PAUSE: Duration = Duration::from_millis(250);

#[derive(Default)]
pub(crate) struct Judge {
    /// The kinds of call whose last verdict took the history. Only a hint: the guardian asks for what it lacks.
    with_history: RwLock<HashSet<u64>>,
}

impl Judge {
    fn kind(&self, request: &JudgeCallRequest) -> u64 {
        self.with_history.read().hasher().hash_one((&request.tenant, &request.flow, &request.tool))
    }

    fn expects_history(&self, kind: u64) -> bool {
        self.with_history.read().contains(&kind)
    }

    fn remember(&self, kind: u64, reads_history: bool) {
        if self.expects_history(kind) != reads_history {
            let mut kinds = self.with_history.write();
            if reads_history {
                kinds.insert(kind)
            } else {
                kinds.remove(&kind)
            };
        }
    }
}

pub(crate) struct Judged {
    pub call: OpenCall,
    /// `None` where the guardian must be asked again.
    pub verdict: Option<Verdict>,
    /// Whether the client's other runs may have been told, at this asking or an earlier one, that this call may leave.
    pub announced: bool,
}

#[derive(Serialize)]
struct Entry {
    tool: Arc<str>,
    args: Data,
    status: String,
    result: Option<Data>,
    #[serde(serialize_with = "rfc_3339")]
    time: Timestamp,
}

fn rfc_3339<S: serde::Serializer>(time: &Timestamp, out: S) -> Result<S::Ok, S::Error> {
    out.collect_str(time)
}

/// The row by which a client's other runs know of a call.
pub(crate) fn client_call(run: &RunId, principal: &Principal, call: &PastCall) -> ClientCall {
    ClientCall {
        client: Digest::of(&[&json::to_vec(&[&principal.tenant, &principal.sub, &principal.azp])]).to_string(),
        run_id: run.text.to_string(),
        call: call.call.to_string(),
        time: call.time.0,
        status: call.status.name().to_owned(),
        tool: call.tool.to_string(),
        args: json::to_vec(&call.args),
        result: call.result.as_ref().map(json::to_vec),
    }
}

impl Runtime {
    /// The future borrows nothing, so the driver can go on taking results and commands meanwhile.
    pub fn judge(self: &Arc<Self>, id: &RunId, run: &Run, call: OpenCall) -> impl Future<Output = Judged> + use<> {
        let (runtime, principal) = (self.clone(), run.principal());
        let prepared = self.request(principal, &call);
        let expected = prepared.as_ref().is_ok_and(|request| self.judge.expects_history(self.judge.kind(request)));
        let history = expected.then(|| {
            let entry = |past: &PastCall| {
                let PastCall { tool, args, status, result, time, .. } = past.clone();
                Entry { tool, args, status: status.name().to_owned(), result, time }
            };
            run.history().iter().filter(|past| past.call != call.id).map(entry).collect::<Vec<_>>()
        });
        // A call whose verdict takes no history needs no announcement: it counts as coming after those that are judged
        // meanwhile, and its intent is on record before it leaves.
        let announced = principal.origin == Origin::Client;
        let announcement = (expected && announced).then(|| {
            let (tool, args, status) = (call.tool.clone(), call.args.clone(), CallStatus::InFlight);
            client_call(
                id,
                principal,
                &PastCall { call: call.id.clone(), tool, args, status, result: None, time: self.world.now() },
            )
        });
        async move {
            let verdict = match prepared {
                Err(failure) => Ok(Some(Verdict::Invalid(failure))),
                Ok(request) => runtime.ask(request, history, announcement).await,
            };
            if verdict.is_err() {
                tokio::time::sleep(GUARDIAN_PAUSE).await;
            }
            Judged { call, verdict: verdict.ok().flatten(), announced }
        }
    }

    fn request(&self, principal: &Principal, call: &OpenCall) -> Result<JudgeCallRequest, Failure> {
        let name = &*call.tool;
        let unknown = || Failure::new("unknown_tool", format!("there is no tool \"{name}\" in the config"));
        let tool = self.tools.get(&principal.tenant, name).ok_or_else(unknown)?;
        let invalid =
            |error| Failure::new("invalid_arguments", format!("the arguments do not suit \"{name}\": {error}"));
        tool.check(&call.args).map_err(invalid)?;
        Ok(JudgeCallRequest {
            tenant: principal.tenant.clone(),
            sub: principal.sub.clone(),
            azp: principal.azp.clone(),
            scopes: principal.scopes.clone(),
            flow: call.flow.to_string(),
            origin: principal.origin.name().to_owned(),
            tool: name.to_owned(),
            effect: tool.definition.effect.name().to_owned(),
            args_json: json::to_vec(&call.args).into(),
            history_json: Default::default(),
        })
    }

    async fn ask(
        &self,
        mut request: JudgeCallRequest,
        history: Option<Vec<Entry>>,
        announcement: Option<ClientCall>,
    ) -> Result<Option<Verdict>, Problem> {
        if let Some(mut history) = history {
            if let Some(call) = announcement {
                history.splice(0..0, self.other_calls(&call).await?);
                history.sort_by_key(|entry| entry.time);
            }
            request.history_json = json::to_vec(&history).into();
        }
        let tool =
            self.tools.get(&request.tenant, &request.tool).ok_or_else(|| Problem::internal("a tool went away"))?;
        let (kind, mut guardian) = (self.judge.kind(&request), self.links.guardian());
        let reply = tokio::time::timeout(GUARDIAN_TIMEOUT, guardian.judge_call(request)).await;
        let reply = reply.map_err(|error| Problem::unavailable("the guardian", error))??.into_inner();
        self.judge.remember(kind, reply.reads_history || reply.decision() == Decision::NeedsHistory);
        let policy = || reply.policy_digest.parse().map_err(Problem::internal);
        let held = match reply.decision() {
            Decision::NeedsHistory => return Ok(None),
            Decision::Allow => None,
            Decision::NeedsApproval => Some(reply.reasons.clone()),
            Decision::Deny | Decision::Unspecified => {
                return Ok(Some(Verdict::Deny { policy: policy()?, reasons: reply.reasons }));
            }
        };
        let (definition, effect, send_by) =
            (tool.definition.digest, tool.definition.effect, self.world.now() + SEND_WITHIN);
        Ok(Some(Verdict::Pass { policy: policy()?, definition, effect, send_by, held }))
    }

    async fn other_calls(&self, call: &ClientCall) -> Result<Vec<Entry>, Problem> {
        let since = Timestamp(call.time) - self.config.policies.history_window;
        let data = |text: &[u8]| json::parse_stored(text).map(Data::from).map_err(Problem::internal);
        let entry = |row: ClientCall| {
            Ok(Entry {
                tool: row.tool.into(),
                args: data(&row.args)?,
                status: if row.status == JUDGING { CallStatus::InFlight.name().to_owned() } else { row.status },
                result: row.result.as_deref().map(data).transpose()?,
                time: Timestamp(row.time),
            })
        };
        self.journal.client_history(call, since).await?.into_iter().map(entry).collect()
    }
}
