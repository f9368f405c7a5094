//! Makes flows from a seed.
//!
//! A call's arguments tell the checkers what its author meant: `step` is the node or failover group, `most` is how often
//! the loops around it let it take effect, and `undo` is whether it names an undo.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::OnceLock,
};

use countersign_data::Span;
use countersign_engine::Program;
use serde_json::{Value, json};

use crate::{dice::Dice, sim::EPOCH};

pub const SIGNAL: &str = "go";

/// What a trial runs.
#[derive(Default)]
pub struct Scenario {
    pub seed: u64,
    /// The flow that runs start, and then its subflows.
    pub flows: Vec<Value>,
    /// One for each run.
    pub inputs: Vec<Value>,
    /// Of each `ForEachNode`, with whether it batches approvals.
    pub concurrency: BTreeMap<String, (usize, bool)>,
    pub awaits_signal: bool,
    /// Whether tools fail and people steer runs of their own accord.
    pub unruly: bool,
    /// For the checkers to replay with.
    pub program: OnceLock<Program>,
}

impl Scenario {
    pub fn generate(seed: u64) -> Self {
        let mut dice = Dice::new(seed, "flows", 0);
        let inputs = (0..dice.pick(&[1, 1, 2, 2, 3])).map(|_| json!({"n": dice.below(20)})).collect();
        let (scenario, budget) = (Self { seed, inputs, unruly: true, ..Self::default() }, 2 + dice.below(7));
        let mut author = Author { dice, scenario, budget, ids: 0 };
        author.flow("main", Graph { most: 1, ..Graph::default() });
        author.scenario.flows.reverse();
        author.scenario
    }

    /// Runs of a flow whose nodes follow one another, given as ids, types and data.
    pub fn line(runs: usize, nodes: &[(&str, &str, Value)]) -> Self {
        let (mut graph, mut from) = (Graph::default(), Vec::new());
        for (id, kind, data) in [("start", "RequestNode", json!({}))].iter().chain(nodes) {
            graph.add(id, kind, data.clone(), &from);
            from = vec![after(id)];
        }
        let flow = json!({"flow_id": "main", "nodes": graph.nodes, "connections": graph.connections});
        Self { flows: vec![flow], inputs: vec![json!({}); runs], ..Self::default() }
    }
}

/// A connection that has no target yet.
type Link = Value;

fn after(source: &str) -> Link {
    json!({"source": source})
}

fn with(mut object: Value, key: &str, value: impl Into<Value>) -> Value {
    object[key] = value.into();
    object
}

#[derive(Default)]
struct Graph {
    nodes: Vec<Value>,
    connections: Vec<Value>,
    depth: usize,
    /// The product of the `max_passes` around the node being written.
    most: usize,
    is_body: bool,
    in_batch: bool,
    /// The sources that a failover group has. Another group that shared one would merge with it.
    grouped: BTreeSet<String>,
}

impl Graph {
    fn add(&mut self, id: &str, kind: &str, data: Value, from: &[Link]) {
        self.nodes.push(json!({"id": id, "type": kind, "data": data}));
        self.connections.extend(from.iter().map(|link| with(link.clone(), "target", id)));
    }

    fn inner(&self) -> Self {
        Self { depth: self.depth + 1, most: self.most, in_batch: self.in_batch, ..Self::default() }
    }

    /// A number that differs between runs and items.
    fn varying(&self) -> &'static str {
        if self.is_body { "(input.n + item)" } else { "input.n" }
    }
}

struct Author {
    dice: Dice,
    scenario: Scenario,
    /// How many more blocks to write.
    budget: usize,
    ids: usize,
}

impl Author {
    fn id(&mut self, word: &str) -> String {
        self.ids += 1;
        format!("{word}{}", self.ids)
    }

    fn node(&mut self, graph: &mut Graph, kind: &str, data: Value, from: &[Link]) -> String {
        let id = self.id(&kind[..4].to_lowercase());
        graph.add(&id, kind, data, from);
        id
    }

    fn sometimes(&mut self, chance: usize, data: &mut Value, key: &str, choices: &[impl Clone + Into<Value>]) {
        if self.dice.percent(chance) {
            data[key] = self.dice.pick(choices).into();
        }
    }

    fn flow(&mut self, id: &str, mut graph: Graph) {
        let mut request = json!({});
        self.sometimes(12, &mut request, "timeout", &["30ms", "1s", "4s", "15s"]);
        let from = [after(&self.node(&mut graph, "RequestNode", request, &[]))];
        let mut ends = self.row(&mut graph, from.into());
        while graph.depth == 0 && self.budget > 0 {
            ends = self.block(&mut graph, ends);
        }
        self.finish(&mut graph, &ends);
        self.scenario.flows.push(json!({"flow_id": id, "nodes": graph.nodes, "connections": graph.connections}));
    }

    fn finish(&mut self, graph: &mut Graph, ends: &[Link]) {
        self.tangle(graph);
        match self.dice.below(10) {
            0 => _ = self.node(graph, "ResponseNode", json!({"error": "given up"}), ends),
            1..6 => _ = self.node(graph, "ResponseNode", json!({"value": "=nodes.keys()"}), ends),
            _ => {}
        }
    }

    /// Adds forward connections that cut across blocks, into and out of loops too.
    fn tangle(&mut self, graph: &mut Graph) {
        for _ in 0..self.dice.below(3) {
            let [source, target] = [(); 2].map(|()| self.dice.below(graph.nodes.len()));
            if source < target && graph.nodes[target]["data"].get("priority").is_none() {
                let link = json!({"source": graph.nodes[source]["id"], "target": graph.nodes[target]["id"]});
                graph.connections.push(with(link, "when", self.condition(graph)));
            }
        }
    }

    fn condition(&mut self, graph: &Graph) -> String {
        match self.dice.below(40) {
            0 => "=input.absent".to_owned(),
            other => format!("={} % 3 != {}", graph.varying(), other % 3),
        }
    }

    fn row(&mut self, graph: &mut Graph, from: Vec<Link>) -> Vec<Link> {
        (0..self.dice.pick(&[1, 1, 2])).fold(from, |from, _| self.block(graph, from))
    }

    /// Writes some nodes after `from`, and returns the connections that leave them.
    fn block(&mut self, graph: &mut Graph, from: Vec<Link>) -> Vec<Link> {
        self.budget = self.budget.saturating_sub(1);
        match if self.budget == 0 { 99 } else { self.dice.below(100) } {
            0..14 => [self.row(graph, from.clone()), self.block(graph, from)].concat(),
            14..24 => {
                let kind = self.dice.pick(&["SwitchNode", "TransformNode"]);
                let data = if kind == "SwitchNode" { json!({}) } else { json!({"value": "=input.n"}) };
                let fork = after(&self.node(graph, kind, data, &from));
                let mut arms = vec![with(fork.clone(), "otherwise", true)];
                arms.extend((0..=self.dice.below(2)).map(|_| with(fork.clone(), "when", self.condition(graph))));
                arms.into_iter().flat_map(|arm| self.block(graph, vec![arm])).collect()
            }
            24..34 if graph.most < 4 => self.repeat(graph, &from),
            _ => {
                let members = self.step(graph, from);
                let mut ends = vec![after(&members[0])];
                ends.extend(members.get(1).filter(|_| self.dice.percent(30)).map(|member| after(member)));
                if self.dice.percent(35) {
                    let caught = vec![with(after(&self.dice.pick(&members)), "on_error", true)];
                    ends.extend(if self.dice.percent(50) { caught } else { self.block(graph, caught) });
                }
                ends
            }
        }
    }

    fn repeat(&mut self, graph: &mut Graph, from: &[Link]) -> Vec<Link> {
        let passes = self.dice.pick(&[2, 3]);
        graph.most *= passes;
        let head = self.step(graph, from.into()).remove(0);
        let back = |link: Link| with(with(link, "target", &*head), "max_passes", passes);
        let mut ends = vec![after(&head)];
        if self.dice.percent(30) {
            graph.connections.push(back(with(after(&head), "on_error", true)));
        } else {
            if self.dice.percent(60) {
                ends = self.block(graph, ends);
            }
            let count = self.id("count");
            graph.add(&count, "TransformNode", json!({"value": format!("=nodes.?{count}.orValue(0) + 1")}), &ends);
            let again = format!("=nodes.{count} % {} != 0", self.dice.pick(&[2, 2, 2, 3]));
            graph.connections.push(back(with(after(&count), "when", again)));
            ends = vec![with(after(&count), "otherwise", true)];
            ends.extend(self.dice.percent(30).then(|| with(after(&count), "on_error", true)));
        }
        graph.most /= passes;
        ends
    }

    /// Writes one node, or one failover group, and returns its members.
    fn step(&mut self, graph: &mut Graph, from: Vec<Link>) -> Vec<String> {
        let (kind, data) = match self.dice.below(100) {
            0..18 if graph.depth < 2 => ("ForEachNode", self.for_each(graph)),
            18..28 if graph.depth < 3 => {
                let mut data = json!({"flow": self.id("flow")});
                self.flow(data["flow"].as_str().unwrap(), graph.inner());
                self.sometimes(70, &mut data, "input", &[json!({"n": format!("={} + 1", graph.varying())})]);
                ("SubflowNode", data)
            }
            28..35 => {
                let mut data =
                    self.dice.pick(&[json!({"choices": ["yes", "no"]}), json!({"schema": {"type": "string"}})]);
                self.sometimes(40, &mut data, "expires_in", &["300ms", "3s"]);
                ("ApprovalNode", with(data, "subject", "=input"))
            }
            35..44 => ("WaitNode", self.wait()),
            44..56 if from.iter().all(|link| graph.grouped.insert(link["source"].to_string())) => {
                return self.group(graph, &from);
            }
            _ => {
                let step = self.id("step");
                ("AgenticAdapter", self.call(graph, &step))
            }
        };
        let limit = data["concurrency"].as_u64().map(|most| (most as usize, data["batch_approval"] == true));
        let id = self.node(graph, kind, data, &from);
        self.scenario.concurrency.extend(limit.map(|limit| (id.clone(), limit)));
        vec![id]
    }

    fn group(&mut self, graph: &mut Graph, from: &[Link]) -> Vec<String> {
        let from =
            if from.is_empty() { &[after(&self.node(graph, "TransformNode", json!({"value": 0}), &[]))] } else { from };
        graph.grouped.extend(from.iter().map(|link| link["source"].to_string()));
        let step = self.id("step");
        let members = (0..self.dice.pick(&[2, 3])).map(|priority| {
            let data = with(self.call(graph, &step), "priority", priority);
            self.node(graph, "AgenticAdapter", data, from)
        });
        members.collect()
    }

    fn call(&mut self, graph: &Graph, step: &str) -> Value {
        let tool = match self.dice.below(100) {
            0 => "absent",
            other => ["read", "idempotent", "once", "once"][other % 4],
        };
        let mut data = self.terms(graph, tool, step);
        if tool != "read" && self.dice.percent(45) {
            let tool = self.dice.pick(&["idempotent", "once"]);
            let mut undo = self.terms(&Graph { most: graph.most, ..Graph::default() }, tool, step);
            undo["args"]["of"] = if self.dice.percent(4) { "=result.absent" } else { "=result.receipt" }.into();
            (data["compensate"], data["args"]["undo"]) = (undo, true.into());
        }
        data
    }

    /// The stand-in guardian holds amounts from 15, and denies them from 19.
    fn terms(&mut self, graph: &Graph, tool: &str, step: &str) -> Value {
        let amount: Value = match self.dice.below(10) {
            0..6 if graph.in_batch => format!("={} % 5 + 14", graph.varying()).into(),
            0..4 => format!("=({} + {}) % 20", graph.varying(), self.dice.below(20)).into(),
            _ => self.dice.below(18).into(),
        };
        let mut data = json!({"mcp_capability": tool, "args": {"step": step, "most": graph.most, "amount": amount}});
        let retry = json!({"max_attempts": 1 + self.dice.below(4), "backoff": self.dice.pick(&["10ms", "3s"])});
        self.sometimes(30, &mut data, "retry", &[retry]);
        self.sometimes(25, &mut data, "timeout_ms", &[100, 7000]);
        self.sometimes(25, &mut data, "expires_in", &["300ms", "3s"]);
        data
    }

    fn wait(&mut self) -> Value {
        match self.dice.below(4) {
            0 => json!({"duration": self.dice.pick(&["20ms", "1500ms", "4s"])}),
            1 => json!({"until": (EPOCH + Span::seconds(self.dice.pick(&[0, 3]))).to_string()}),
            _ => {
                self.scenario.awaits_signal = true;
                let mut data = json!({"signal": SIGNAL});
                self.sometimes(50, &mut data, "timeout", &["200ms", "3s"]);
                data
            }
        }
    }

    fn for_each(&mut self, graph: &Graph) -> Value {
        let batch = self.dice.percent(50);
        let mut body = Graph { is_body: true, in_batch: batch || graph.in_batch, ..graph.inner() };
        let mut ends = self.block(&mut body, Vec::new());
        if self.dice.percent(25) {
            ends.extend(self.block(&mut body, Vec::new()));
        }
        self.finish(&mut body, &ends);
        json!({
            "items": Vec::from_iter(0..self.dice.pick(if graph.depth == 0 { &[0, 2, 3, 3, 4] } else { &[1, 2] })),
            "concurrency": self.dice.pick(&[1, 2, 2, 8]),
            "on_failure": self.dice.pick(&["fail", "continue"]),
            "batch_approval": batch,
            "body": {"nodes": body.nodes, "connections": body.connections},
        })
    }
}
