//! One case of a test file: who starts the run, what the world answers, and what must come of it.

use countersign_data::{Span, Timestamp, json};
use countersign_host::{Caller, Kind, Role, config::DEFAULT_TENANT};
use countersign_proto::{DecideApprovalRequest, Resolution, ResolveIncidentRequest, SignalRunRequest};
use serde_json::Value;

use super::{
    pattern::{APPROVAL, INCIDENT, Pattern},
    place::{Place, Read},
    stand_in::StandIn,
    suite::Suite,
    verdict::Expect,
};

/// 2030-01-01T09:00:00Z. A test must not depend on the day on which it is run.
const START: Timestamp = Timestamp(1_893_488_400_000);
const MAX_TIMES: u64 = 100_000;

pub struct Case {
    pub line: usize,
    pub input: Value,
    pub caller: Caller,
    pub now: Timestamp,
    pub stand_ins: Vec<StandIn>,
    pub approvals: Vec<Answer>,
    pub incidents: Vec<Answer>,
    pub signals: Vec<Act>,
    pub expect: Expect,
}

/// What a person does about the first approval or incident that fits.
#[derive(Clone)]
pub struct Answer {
    pub about: Pattern,
    /// `None` leaves it open.
    pub act: Option<Act>,
}

/// A command to the run, some time after its cause.
#[derive(Clone)]
pub struct Act {
    pub line: usize,
    pub after: Span,
    pub command: Command,
}

/// A request that lacks only the ids of what it is sent to.
#[derive(Clone)]
pub enum Command {
    Decide(DecideApprovalRequest),
    Resolve(ResolveIncidentRequest),
    Signal(SignalRunRequest),
}

impl Case {
    pub fn read(place: &Place<'_>, suite: &Suite<'_>) -> Read<Self> {
        let keys = ["name", "input", "caller", "now", "tools", "approvals", "incidents", "signals", "expect"];
        place.only("a case", &keys)?;
        place.optional::<String>("name")?.ok_or_else(|| place.fault("a case needs a \"name\""))?;
        let now = place.get("now").map(|now| now.parse::<String>()?.parse().map_err(|why| now.fault(why)));
        let mut stand_ins = StandIn::read_all(place, suite)?;
        let replaced = |shared: &StandIn| place.value["tools"].get(&shared.tool).is_some();
        stand_ins.extend(suite.stand_ins.iter().filter(|shared| !replaced(shared)).cloned());
        Ok(Self {
            line: place.line(),
            input: place.optional("input")?.unwrap_or_else(|| serde_json::json!({})),
            caller: caller(place)?,
            now: now.transpose()?.unwrap_or(START),
            stand_ins,
            approvals: repeated(place, "approvals", decision)?,
            incidents: repeated(place, "incidents", resolution)?,
            signals: place.each("signals", signal)?,
            expect: Expect::read(place, suite)?,
        })
    }
}

/// How often an entry counts.
pub fn times(entry: &Place<'_>) -> Read<usize> {
    let Some(given) = entry.get("times") else { return Ok(1) };
    let times = given.value.as_u64().filter(|times| (1..=MAX_TIMES).contains(times)).map(|times| times as usize);
    times.ok_or_else(|| given.fault(format!("\"times\" is a whole number from 1 to {MAX_TIMES}")))
}

/// Each entry under `key`, as many `times` as it says.
pub fn repeated<T: Clone>(owner: &Place<'_>, key: &str, read: impl Fn(&Place<'_>) -> Read<T>) -> Read<Vec<T>> {
    Ok(owner.each(key, |entry| Ok(vec![read(entry)?; times(entry)?]))?.concat())
}

/// Someone who may see and decide everything of the run.
pub fn person(sub: &str) -> Caller {
    let (tenant, sub, azp) = (DEFAULT_TENANT.to_owned(), sub.to_owned(), sub.to_owned());
    Caller { tenant, sub, azp, kind: Kind::Human, roles: vec![Role::Admin], scopes: Vec::new() }
}

fn caller(case: &Place<'_>) -> Read<Caller> {
    let default = Caller { kind: Kind::Service, roles: vec![Role::Runner], ..person("tester") };
    let Some(place) = case.get("caller") else { return Ok(default) };
    place.only("\"caller\"", &["sub", "azp", "kind", "scopes", "tenant"])?;
    let sub: String = place.optional("sub")?.unwrap_or(default.sub);
    Ok(Caller {
        azp: place.optional("azp")?.unwrap_or_else(|| sub.clone()),
        sub,
        kind: place.optional("kind")?.unwrap_or(default.kind),
        scopes: place.each("scopes", Place::parse)?,
        tenant: place.optional("tenant")?.unwrap_or(default.tenant),
        roles: default.roles,
    })
}

/// The value of a gRPC `_json` field, which is empty where `key` is absent.
fn json_field(place: &Place<'_>, key: &str) -> Vec<u8> {
    place.value.get(key).map(json::to_vec).unwrap_or_default()
}

fn approver(place: &Place<'_>) -> Read<Option<countersign_proto::Caller>> {
    Ok(person(place.optional::<String>("by")?.as_deref().unwrap_or("approver")).to_wire())
}

/// The word under `key`, or the entry itself where it is only that word.
fn word<'a>(place: &Place<'a>, key: &str, what: &str, keys: &[&[&str]]) -> Read<Option<Place<'a>>> {
    if place.value.is_string() {
        return Ok(Some(place.clone()));
    }
    place.only(what, &[&[key], &keys.concat()[..]].concat())?;
    Ok(place.get(key))
}

/// `own` are the fields that mean something only where there is a command.
fn answer(place: &Place<'_>, about: &[&str], own: &[&str], command: Option<Command>) -> Read<Answer> {
    if let Some(stray) = own.iter().find_map(|key| place.get(key)).filter(|_| command.is_none()) {
        return Err(stray.fault(format!("nobody answers here, so \"{}\" would do nothing; remove it", stray.key)));
    }
    let (line, after) = (place.line(), place.optional("after")?.unwrap_or_default());
    Ok(Answer { about: Pattern::of(place, about), act: command.map(|command| Act { line, after, command }) })
}

fn decision(place: &Place<'_>) -> Read<Answer> {
    let own = ["edit", "answer", "strike", "comment", "by", "after"];
    let approve = match word(place, "decision", "an answer to an approval", &[&own, &APPROVAL, &["times"]])? {
        Some(word) => word.one_of("decision", &[("approve", Some(true)), ("reject", Some(false)), ("expire", None)])?,
        None if own[..3].iter().any(|key| place.get(key).is_some()) => Some(true),
        None => return Err(place.fault("this answer needs a \"decision\": approve, reject or expire")),
    };
    let request = DecideApprovalRequest {
        caller: approver(place)?,
        args_json: json_field(place, "edit").into(),
        answer_json: json_field(place, "answer").into(),
        strike: place.each("strike", Place::parse)?,
        comment: place.optional("comment")?.unwrap_or_default(),
        ..Default::default()
    };
    answer(place, &APPROVAL, &own, approve.map(|approve| Command::Decide(DecideApprovalRequest { approve, ..request })))
}

fn resolution(place: &Place<'_>) -> Read<Answer> {
    use Resolution::{Failed, Retry, Succeeded};
    let own = ["result", "by", "after"];
    let word = word(place, "resolution", "an answer to an incident", &[&own, &INCIDENT, &["times"]])?;
    let word =
        word.ok_or_else(|| place.fault("this answer needs a \"resolution\": succeeded, failed, retry or leave"))?;
    let words = [("succeeded", Some(Succeeded)), ("failed", Some(Failed)), ("retry", Some(Retry)), ("leave", None)];
    let (caller, result_json) = (approver(place)?, json_field(place, "result").into());
    let command = word.one_of("resolution", &words)?.map(|resolution| {
        let resolution = resolution.into();
        Command::Resolve(ResolveIncidentRequest { caller, resolution, result_json, ..Default::default() })
    });
    answer(place, &INCIDENT, &own, command)
}

fn signal(place: &Place<'_>) -> Read<Act> {
    let name = word(place, "name", "a signal", &[&["data", "at"]])?;
    let name = name.ok_or_else(|| place.fault("a signal needs a \"name\""))?.parse()?;
    let (caller, data_json) = (person("sender").to_wire(), json_field(place, "data").into());
    let command = Command::Signal(SignalRunRequest { caller, name, data_json, ..Default::default() });
    Ok(Act { line: place.line(), after: place.optional("at")?.unwrap_or_default(), command })
}
