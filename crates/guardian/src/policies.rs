//! Turns what the rules say about a call into a decision.

use std::collections::HashMap;

use countersign_host::config::PoliciesConfig;
use countersign_proto::{Decision, JudgeCallRequest, JudgeCallResponse};
use regorus::Value;

use crate::{
    GuardianError, PolicyProblem,
    folder::{Folder, Layer},
    input, policy_files,
    rego::{Answer, Budget, Failure},
};

/// Reasons are recorded and shown, and a rule can make one for each item of a long list.
const MAX_REASONS: usize = 20;
const MAX_REASON_CHARS: usize = 1000;
/// A call with more JSON than this takes long just to read.
const BRIEF_BYTES: usize = 64 << 10;

/// Compiled policies. They hold no key, and remember nothing of one call for the next.
pub struct Policies {
    shared: Layer,
    tenants: HashMap<String, Layer>,
}

/// What one layer says, from the mildest to the strictest.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Verdict {
    Silent,
    Allow,
    NeedsApproval,
    Deny,
}

impl Policies {
    /// Reads and compiles the configured folder. With none configured, only the defaults decide.
    pub fn load(config: &PoliciesConfig) -> Result<Self, GuardianError> {
        let Some(dir) = &config.dir else { return Self::from_files(&[]).map_err(GuardianError::Policies) };
        let files = policy_files(dir)?;
        if files.is_empty() {
            tracing::warn!("{} holds no .rego file, so only the defaults decide", dir.display());
        }
        Self::from_files(&files).map_err(|mut problems| {
            problems.iter_mut().for_each(|problem| problem.file = dir.join(&problem.file).display().to_string());
            GuardianError::Policies(problems)
        })
    }

    /// Compiles files that are named as [`policy_files`] names them.
    pub fn from_files(files: &[(String, Vec<u8>)]) -> Result<Self, Vec<PolicyProblem>> {
        let Folder { shared, tenants, faults, doubts } = Folder::read(files, &Default::default());
        if !faults.is_empty() {
            return Err(faults);
        }
        doubts.iter().for_each(|doubt| tracing::warn!("{doubt}"));
        Ok(Self { shared, tenants })
    }

    /// Judges one call. Whatever goes wrong is a denial. It blocks for as long as the rules take, up to their limit.
    pub fn judge(&self, call: &JudgeCallRequest) -> JudgeCallResponse {
        self.judge_briefly(call).unwrap_or_else(|| self.judge_at_length(call))
    }

    /// The decision, if it takes so little work that an asynchronous task may wait for it.
    pub(crate) fn judge_briefly(&self, call: &JudgeCallRequest) -> Option<JudgeCallResponse> {
        if json_bytes(call) > BRIEF_BYTES {
            return None;
        }
        self.judge_within(call, Budget::BRIEF).ok()
    }

    pub(crate) fn judge_at_length(&self, call: &JudgeCallRequest) -> JudgeCallResponse {
        let budget = Budget::for_bytes(json_bytes(call) + self.top(call).bytes);
        self.judge_within(call, budget).unwrap_or_else(|spent| self.reply(call, Decision::Deny, failed(spent)))
    }

    /// The last layer that judges this call.
    fn top(&self, call: &JudgeCallRequest) -> &Layer {
        self.tenants.get(&call.tenant).unwrap_or(&self.shared)
    }

    /// Fails only where the budget runs out.
    fn judge_within(&self, call: &JudgeCallRequest, budget: Budget) -> Result<JudgeCallResponse, PolicyProblem> {
        let layers = [Some(&self.shared), self.tenants.get(&call.tenant)];
        let mut machines = layers.into_iter().filter_map(|layer| layer?.machine.as_ref()).peekable();
        let (mut strictest, mut reasons, mut reads_history) = (Verdict::Silent, Vec::new(), false);
        if machines.peek().is_some() {
            let input = match input::build(call) {
                Ok(input) => input,
                Err(reason) => return Ok(self.reply(call, Decision::Deny, vec![reason])),
            };
            // Each layer reaches its verdict alone, so nothing that a tenant writes can soften a shared rule.
            for machine in machines {
                let (verdict, more) = match machine.evaluate(&input, budget) {
                    Ok(answer) => {
                        reads_history |= answer.reads_history;
                        verdict(&answer)
                    }
                    Err((Failure::NeedsHistory, _)) if call.history_json.is_empty() => {
                        return Ok(JudgeCallResponse {
                            reads_history: true,
                            ..self.reply(call, Decision::NeedsHistory, Vec::new())
                        });
                    }
                    Err((Failure::Spent, problem)) => return Err(problem),
                    Err((_, problem)) => (Verdict::Deny, failed(problem)),
                };
                if verdict > strictest {
                    (strictest, reasons) = (verdict, more);
                } else if verdict == strictest {
                    reasons.extend(more);
                }
            }
        }
        let decision = match strictest {
            Verdict::Deny => Decision::Deny,
            Verdict::NeedsApproval => Decision::NeedsApproval,
            Verdict::Allow => Decision::Allow,
            Verdict::Silent if call.origin == "flow" || call.effect == "read" => Decision::Allow,
            Verdict::Silent => {
                reasons.push(format!("a {} chose a call that changes something, and no policy allows it", call.origin));
                Decision::NeedsApproval
            }
        };
        Ok(JudgeCallResponse { reads_history, ..self.reply(call, decision, reasons) })
    }

    fn reply(&self, call: &JudgeCallRequest, decision: Decision, reasons: Vec<String>) -> JudgeCallResponse {
        JudgeCallResponse {
            decision: decision.into(),
            reasons,
            policy_digest: self.top(call).digest.clone(),
            reads_history: false,
        }
    }
}

fn json_bytes(call: &JudgeCallRequest) -> usize {
    call.args_json.len() + call.history_json.len()
}

fn failed(problem: PolicyProblem) -> Vec<String> {
    vec![format!("policy error at {problem}")]
}

fn verdict(answer: &Answer) -> (Verdict, Vec<String>) {
    for (verdict, messages) in [(Verdict::Deny, &answer.deny), (Verdict::NeedsApproval, &answer.needs_approval)] {
        match messages {
            Value::Set(messages) if messages.is_empty() => {}
            Value::Set(messages) => {
                let more = (messages.len() > MAX_REASONS).then(|| format!("and {} more", messages.len() - MAX_REASONS));
                return (verdict, messages.iter().take(MAX_REASONS).map(reason).chain(more).collect());
            }
            _ => return (Verdict::Deny, vec!["policy error: `deny` or `needs_approval` is not a set".to_owned()]),
        }
    }
    match answer.allow {
        Value::Undefined => (Verdict::Silent, Vec::new()),
        Value::Bool(true) => (Verdict::Allow, Vec::new()),
        Value::Bool(false) => (Verdict::Deny, vec!["the policy's `allow` is false for this call".to_owned()]),
        _ => (Verdict::Deny, vec!["policy error: `allow` is neither true nor false".to_owned()]),
    }
}

fn reason(message: &Value) -> String {
    match message {
        Value::String(text) => text.chars().take(MAX_REASON_CHARS).collect(),
        other => other.to_string().chars().take(MAX_REASON_CHARS).collect(),
    }
}
