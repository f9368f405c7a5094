//! The tools of one case: they answer as its file says, and note every call.

use std::sync::Arc;

use countersign_connectors::{Mishap, Outline, Request, Tool, Toolbox, Transport, async_trait};
use countersign_data::{CallError, Outcome, Span};
use parking_lot::Mutex;
use reqwest::StatusCode;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

use super::{
    case::times,
    pattern::{ARGS, Pattern},
    place::{Fault, Place, Read},
    suite::Suite,
    verdict::{Seen, second},
};
use crate::terminal::brief;

const OUTCOMES: [&str; 4] = ["result", "status", "error", "fail"];
const FATES: [(&str, Mishap); 3] =
    [("not_sent", Mishap::NotSent), ("timeout", Mishap::Timeout), ("connection_lost", Mishap::ConnectionLost)];
/// Every call takes some time, so calls that leave at one moment cannot depend on each other.
const LEAST_DELAY: Span = Span(1);

/// One way in which a tool answers.
#[derive(Clone)]
pub struct StandIn {
    pub tool: String,
    args: Pattern,
    outcome: Result<Value, Mishap>,
    retry_after: Option<Span>,
    delay: Span,
    /// `None` for any number of calls.
    times: Option<usize>,
    used: usize,
    /// One that the whole file shares may go unused.
    pub shared: bool,
}

impl StandIn {
    /// Those under `tools`.
    pub fn read_all(owner: &Place<'_>, suite: &Suite<'_>) -> Read<Vec<Self>> {
        let mut all = Vec::new();
        for tool in owner.by_tool("tools")? {
            let outline = suite.tool(&tool, tool.key)?;
            for entry in tool.items() {
                all.push(Self::read(&entry, outline, tool.value.is_array())?);
            }
        }
        Ok(all)
    }

    fn read(place: &Place<'_>, tool: &Outline, listed: bool) -> Read<Self> {
        place.only("a stand-in", &[&OUTCOMES[..], &ARGS, &["body", "retry_after", "delay", "times"]].concat())?;
        let name = &tool.definition.name;
        let given: Vec<_> = OUTCOMES.iter().filter_map(|key| place.get(key)).collect();
        let [given] = &given[..] else {
            return Err(place.fault(format!("a stand-in needs exactly one of {}", OUTCOMES.join(", "))));
        };
        let outcome = match (given.key, tool.is_mcp()) {
            ("result", _) => Ok(given.value.clone()),
            ("fail", _) => Err(given.one_of("way to fail", &FATES)?),
            ("error", true) => Err(Mishap::IsError(given.parse()?)),
            ("error", false) => return Err(given.fault(format!("\"{name}\" is an HTTP tool; write `status: 500`"))),
            (_, true) => return Err(given.fault(format!("\"{name}\" is an MCP tool; write `error: TEXT`"))),
            (_, false) => {
                let status = given.value.as_u64().filter(|status| (300..600).contains(status));
                let status = status.and_then(|status| StatusCode::from_u16(status as u16).ok());
                let unfit = || given.fault("\"status\" is a number from 300 to 599; for a success, write `result`");
                let body = place.get("body").map(|it| it.value.as_str().map_or(it.value.to_string(), str::to_owned));
                Err(Mishap::Status(status.ok_or_else(unfit)?, body.unwrap_or_default()))
            }
        };
        if let Some(stray) = place.get("body").or(place.get("retry_after")).filter(|_| given.key != "status") {
            return Err(stray.fault(format!("\"{}\" goes only with \"status\"", stray.key)));
        }
        Ok(Self {
            tool: name.clone(),
            args: Pattern::of(place, &ARGS),
            outcome,
            retry_after: place.optional("retry_after")?,
            delay: place.optional("delay")?.unwrap_or(LEAST_DELAY).max(LEAST_DELAY),
            times: match place.get("times") {
                Some(given) if given.value == "any" => None,
                None if !listed => None,
                _ => Some(times(place)?),
            },
            used: 0,
            shared: false,
        })
    }

    fn unused(&self) -> Option<Fault> {
        let Self { tool, used, .. } = self;
        let message = match self.times.unwrap_or(1) {
            times if self.shared || *used >= times => return None,
            1 => format!("no call to \"{tool}\" took this stand-in; remove it, or see why the call was not made"),
            times => format!("this stand-in for \"{tool}\" answered {used} of its {times} calls; lower \"times\""),
        };
        Some(Fault::new(self.args.line, message))
    }
}

/// The stand-ins of one case, and what they have been asked.
pub struct StandIns {
    script: Mutex<Script>,
    /// Cancelled by a call that has no stand-in, which is never answered.
    pub stuck: CancellationToken,
    began: Instant,
    case_line: usize,
}

#[derive(Default)]
struct Script {
    stand_ins: Vec<StandIn>,
    calls: Vec<Seen>,
    fault: Option<Fault>,
}

impl StandIns {
    pub fn new(stand_ins: Vec<StandIn>, case_line: usize) -> Arc<Self> {
        let script = Mutex::new(Script { stand_ins, ..Script::default() });
        Arc::new(Self { script, stuck: CancellationToken::new(), began: Instant::now(), case_line })
    }

    pub fn toolbox(self: &Arc<Self>, suite: &Suite<'_>) -> Toolbox {
        let tool = |outline: &Arc<Outline>| {
            Tool::new(outline.definition.clone(), Double { outline: outline.clone(), stand_ins: self.clone() })
        };
        Toolbox::of(suite.tools.values().map(tool).collect())
    }

    /// Fails if a call had no stand-in.
    pub fn sufficed(&self) -> Read<()> {
        self.script.lock().fault.clone().map_or(Ok(()), Err)
    }

    /// Every call that was made, and a fault for each stand-in that is left over.
    pub fn finish(&self) -> (Vec<Seen>, Vec<Fault>) {
        let Script { stand_ins, calls, .. } = std::mem::take(&mut *self.script.lock());
        (calls, stand_ins.iter().filter_map(StandIn::unused).collect())
    }

    fn take(&self, tool: &str, args: &Value) -> Option<StandIn> {
        let (Script { stand_ins, calls, fault }, at) = (&mut *self.script.lock(), Span::from(self.began.elapsed()));
        let call = json!({"tool": tool, "args": args, "at": second(at)});
        let spent = |it: &StandIn| it.times == Some(it.used);
        if let Some(stand_in) = stand_ins.iter_mut().find(|it| it.tool == tool && !spent(it) && it.args.fits(&call)) {
            stand_in.used += 1;
            calls.push(Seen { at, fields: call });
            return Some(stand_in.clone());
        }
        let mut own = stand_ins.iter().filter(|it| it.tool == tool);
        let (line, mend) = match (own.clone().rfind(|it| it.args.fits(&call)), own.next()) {
            (Some(spent), _) => (spent.args.line, "this one is used up, so add another or raise \"times\"".to_owned()),
            (None, Some(other)) => (other.args.line, "none here fits those arguments, so add one".to_owned()),
            (None, None) => (self.case_line, format!("add `{tool}: {{ result: ... }}` under \"tools\"")),
        };
        let message = format!("the call to \"{tool}\" with {} has no stand-in; {mend}", brief(args, 300));
        fault.get_or_insert(Fault::new(line, message));
        self.stuck.cancel();
        None
    }
}

struct Double {
    outline: Arc<Outline>,
    stand_ins: Arc<StandIns>,
}

#[async_trait]
impl Transport for Double {
    fn check(&self, args: &Value) -> Result<(), String> {
        self.outline.check(args)
    }

    async fn call(&self, Request { args, timeout, .. }: Request) -> Outcome {
        let Some(stand_in) = self.stand_ins.take(&self.outline.definition.name, &args) else {
            return std::future::pending().await;
        };
        let StandIn { outcome, retry_after, delay, .. } = stand_in;
        if delay > timeout || matches!(outcome, Err(Mishap::Timeout)) {
            sleep(timeout.duration()).await;
            return Err(self.outline.failure(&Mishap::Timeout, timeout));
        }
        sleep(delay.duration()).await;
        outcome.map_err(|mishap| CallError { retry_after, ..self.outline.failure(&mishap, timeout) })
    }
}
