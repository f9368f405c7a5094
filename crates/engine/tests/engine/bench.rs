//! Drives one run by hand, and checks after every decision that its journal, stored and read back, gives the same state.

use std::sync::Arc;

use countersign_data::{CallError, Digest, Document, Effect, Fate, Span, Timestamp, json};
use countersign_engine::*;
use countersign_flow::Flow;
use serde_json::{Value, json};

/// A flow from short lines: `id Type {data}` for a node, and `a > b {settings}` for a connection.
pub fn graph(text: &str) -> Value {
    let yaml = |text: &str| Document::parse(if text.is_empty() { b"{}" } else { text.as_bytes() }).unwrap().value;
    let (mut nodes, mut connections) = (Vec::new(), Vec::new());
    for line in text.lines().map(str::trim).filter(|line| !line.is_empty()) {
        let (words, rest) = line.split_at(line.find('{').unwrap_or(line.len()));
        match words.split_whitespace().collect::<Vec<_>>()[..] {
            [id, "Call"] => nodes.push(json!({"id": id, "type": "AgenticAdapter", "data": call(id, yaml(rest))})),
            [id, kind] => nodes.push(json!({"id": id, "type": format!("{kind}Node"), "data": yaml(rest)})),
            ref chain => connections.extend(chain.windows(3).step_by(2).map(|link| {
                let mut connection = yaml(rest);
                (connection["source"], connection["target"]) = (link[0].into(), link[2].into());
                connection
            })),
        }
    }
    json!({"nodes": nodes, "connections": connections})
}

/// A call's tool is named after its node.
fn call(id: &str, mut data: Value) -> Value {
    data["mcp_capability"] = id.into();
    data["args"] = data.get("args").cloned().unwrap_or(json!({}));
    data
}

pub fn flow(id: &str, text: &str) -> Arc<Flow> {
    let start = if text.contains("start Request") { "" } else { "start Request\n" };
    let mut document = graph(&format!("{start}{text}"));
    document["flow_id"] = id.into();
    Arc::new(Flow::compile(&document).unwrap())
}

pub struct Bench {
    pub run: Run,
    replica: Run,
    pub now: Timestamp,
    pub events: Vec<Event>,
    /// Every call that has left, with its arguments.
    pub sent: Vec<(String, Value)>,
}

impl Bench {
    pub fn start(text: &str, input: Value) -> Self {
        Self::of(vec![flow("f", text)], input)
    }

    pub fn of(flows: Vec<Arc<Flow>>, input: Value) -> Self {
        let run = Run::new("r".into(), Program(flows));
        let mut bench = Self { replica: run.clone(), run, now: Timestamp(0), events: Vec::new(), sent: Vec::new() };
        let principal = Principal::default();
        bench.feed(Input::Start { flows: Vec::new(), principal, input: input.into(), traceparent: None });
        bench
    }

    fn turn<T>(&mut self, decide: impl FnOnce(&mut Run, Context<'_>, &mut Output) -> T) -> T {
        let mut out = Output::default();
        let properties = |_: &str| vec!["amount".to_owned()];
        let context = Context { now: self.now, random: 0, expires_in: Span::seconds(3600), properties: &properties };
        let result = decide(&mut self.run, context, &mut out);
        for event in out.events {
            let mut header = json!(event);
            header["time"] = json!(self.now);
            let payload = event.payload().map(|payload| json::to_vec(&payload));
            let (time, read) = Event::decode(&json::to_vec(&header), payload.as_deref()).unwrap();
            assert_eq!(read, event);
            self.replica.apply(time, &read);
            self.events.push(event);
        }
        assert!(self.replica == self.run);
        for order in out.orders {
            match order {
                Order::Judge(call) => self.judge(&call),
                Order::Send { call, .. } => {
                    self.sent.push((call.to_string(), (*self.run.call_to_send(&call).unwrap().args).clone()))
                }
            }
        }
        while self.run.has_more() {
            self.feed(Input::Continue);
        }
        result
    }

    pub fn feed(&mut self, input: Input) {
        self.turn(|run, context, out| run.decide(context, input, out));
    }

    /// The policy: over 1,000,000 is denied and over 5,000 is held. A tool's name starts with its effect, or it is `once`.
    fn judge(&mut self, call: &CallId) {
        let Some(call) = self.run.call_to_judge(call) else { return };
        let (policy, amount) = (Digest::default(), call.args["amount"].as_i64().unwrap_or(0));
        let effect = [Effect::Read, Effect::Idempotent]
            .into_iter()
            .find(|it| call.tool.starts_with(it.name()))
            .unwrap_or_default();
        let held = (amount > 5000).then(|| vec!["large".to_owned()]);
        let verdict = match amount {
            1_000_001.. => Verdict::Deny { policy, reasons: vec!["huge".to_owned()] },
            _ => Verdict::Pass { policy, definition: policy, effect, send_by: self.now, held },
        };
        self.feed(Input::Verdict { call: call.id, args: call.args, verdict });
    }

    fn answer(&mut self, call: &str, outcome: Result<Data, CallError>) {
        let call =
            self.run.call_to_send(&call.into()).unwrap_or_else(|| panic!("{call} is not in flight: {:?}", self.sent));
        self.feed(Input::Outcome { call: call.id, attempt: call.attempt, outcome });
    }

    pub fn succeed(&mut self, call: &str, result: Value) {
        self.answer(call, Ok(result.into()));
    }

    pub fn fail(&mut self, call: &str, fate: Fate) {
        self.fail_with(call, CallError::new(fate, "broke", format!("{call} broke")));
    }

    pub fn fail_with(&mut self, call: &str, error: CallError) {
        self.answer(call, Err(error));
    }

    pub fn pass(&mut self, ms: u64) {
        self.now = self.now + Span(ms);
        self.feed(Input::Continue);
    }

    /// Loses all but the journal.
    pub fn crash(&mut self) {
        self.run = self.replica.clone();
        self.feed(Input::Recover);
    }

    pub fn command(&mut self, action: Action) -> Result<String, String> {
        self.command_by("person", action)
    }

    /// A refusal is given by its code.
    pub fn command_by(&mut self, by: &str, action: Action) -> Result<String, String> {
        let command = serde_json::from_slice(&json::to_vec(&Command { by: by.to_owned(), action })).unwrap();
        self.turn(|run, context, out| run.command(context, command, out)).map_err(|refusal| match refusal {
            Refusal::NotFound { .. } => "not_found".to_owned(),
            Refusal::Invalid { code, .. } | Refusal::Conflict { code, .. } => code,
        })
    }

    pub fn approval(&self, number: u32) -> Option<ApprovalView> {
        self.run.pending_approval(&format!("r-a{number}").into())
    }

    /// A decision on the run's nth approval, with the right digest.
    pub fn decision(&self, number: u32, approve: bool) -> Decision {
        let id = format!("r-a{number}");
        let digest = self.events.iter().find_map(|event| match event {
            Event::HumanInputRequested { approval, data, .. } if **approval == id => Some(data.digest.to_string()),
            _ => None,
        });
        Decision {
            approval: id.into(),
            digest: digest.unwrap(),
            approve,
            strike: Vec::new(),
            data: WithDecision::default(),
        }
    }

    pub fn decide(&mut self, number: u32, approve: bool) -> Result<String, String> {
        self.command(Action::Decide(self.decision(number, approve)))
    }

    pub fn incident(&self, number: u32) -> Option<IncidentKind> {
        self.run.pending_incident(&format!("r-i{number}").into()).map(|incident| incident.kind)
    }

    pub fn resolve(&mut self, number: u32, resolution: Resolution, result: Option<Value>) -> Result<String, String> {
        let data = WithResolution { result: result.map(Data::from), comment: None };
        self.command(Action::Resolve { incident: format!("r-i{number}").into(), resolution, data })
    }

    pub fn signal(&mut self, name: &str, data: Value, key: Option<&str>) -> Result<String, String> {
        self.command(Action::Signal {
            name: name.into(),
            data: WithSignal { data: data.into(), key: key.map(str::to_owned) },
        })
    }

    pub fn calls(&self) -> Vec<&str> {
        self.sent.iter().map(|(call, _)| call.as_str()).collect()
    }

    pub fn starts(&self, node: &str) -> usize {
        self.events.iter().filter(|event| matches!(event, Event::StepStarted { at } if &*at.node == node)).count()
    }

    #[track_caller]
    pub fn output(&self) -> Value {
        (**self.run.result().expect("the run has ended").expect("the run has completed")).clone()
    }

    #[track_caller]
    pub fn error(&self) -> &str {
        &self.run.result().expect("the run has ended").expect_err("the run has failed").code
    }
}
