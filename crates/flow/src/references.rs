//! Finds expressions that read a variable that does not exist, or a node that cannot have run by then.

use std::collections::BTreeSet;

use crate::{
    expr::{Reference, Template},
    model::*,
    problem::Problems,
};

/// For each node of a graph, one bit for "may have completed" and one for "may have failed".
#[derive(Clone)]
struct Past(Vec<u64>);

impl Past {
    fn place(node: usize, failed: bool) -> (usize, u64) {
        (node / 32, 1 << (node % 32 * 2 + usize::from(failed)))
    }

    fn add(&mut self, node: usize, failed: bool) {
        let (word, bit) = Self::place(node, failed);
        self.0[word] |= bit;
    }

    fn has(&self, node: usize, failed: bool) -> bool {
        let (word, bit) = Self::place(node, failed);
        self.0[word] & bit != 0
    }

    fn merge(&mut self, other: &Self) {
        self.0.iter_mut().zip(&other.0).for_each(|(ours, theirs)| *ours |= theirs);
    }
}

/// What an expression can see: a graph at one point, inside the points of the graphs around it.
struct View<'a> {
    graph: &'a Graph,
    past: &'a Past,
    outer: Option<&'a View<'a>>,
}

struct Checker<'a> {
    ids: BTreeSet<&'a str>,
    problems: &'a mut Problems,
}

pub(crate) fn check(flow: &Flow, problems: &mut Problems) {
    let mut ids = BTreeSet::from_iter(flow.graph.names.keys().map(|id| &**id));
    flow.graph.each_node(&mut |node| {
        if let Kind::ForEach(each) = &node.kind {
            ids.extend(each.body.names.keys().map(|id| &**id));
        }
    });
    Checker { ids, problems }.graph(&flow.graph, None);
}

impl Checker<'_> {
    fn graph(&mut self, graph: &Graph, outer: Option<&View<'_>>) {
        let nothing = Past(vec![0; graph.nodes.len().div_ceil(32)]);
        let caught = |node: usize| graph.nodes[node].outgoing.iter().any(|edge| graph.edges[*edge].on_error);
        let earlier_passes = graph.loops.iter().map(|found| {
            let mut past = nothing.clone();
            for &node in &found.body {
                past.add(node, false);
                past.add(node, caught(node));
            }
            past
        });
        let earlier_passes: Vec<Past> = earlier_passes.collect();
        let mut pasts: Vec<Option<Past>> = vec![None; graph.nodes.len()];
        let mut sorted = vec![false; graph.nodes.len()];
        graph.order.iter().for_each(|node| sorted[*node] = true);
        for index in graph.order.iter().copied().chain((0..sorted.len()).filter(|node| !sorted[*node])) {
            let node = &graph.nodes[index];
            let mut past = pasts[index].take().unwrap_or_else(|| nothing.clone());
            if !sorted[index] {
                // What runs before a node in or after a cycle depends on the mend, so only names are checked there.
                past.0.fill(u64::MAX);
            }
            graph.loops_around(index).for_each(|around| past.merge(&earlier_passes[around]));
            self.node(node, &View { graph, past: &past, outer });
            for edge in node.outgoing.iter().map(|edge| &graph.edges[*edge]) {
                let mut past = past.clone();
                past.add(index, edge.on_error);
                if let Some(when) = &edge.when {
                    let view = View { graph, past: &past, outer };
                    self.template(when, &format!("{}/when", edge.pointer), &node.id, &view, &[]);
                }
                match &mut pasts[edge.target.node] {
                    Some(known) => known.merge(&past),
                    unknown => *unknown = Some(past),
                }
            }
        }
    }

    fn node(&mut self, node: &Node, view: &View<'_>) {
        let fields: Vec<(&str, Option<&Template>)> = match &node.kind {
            Kind::Request | Kind::Switch => Vec::new(),
            Kind::Transform(value) | Kind::Respond(value) => vec![("value", Some(value))],
            Kind::Fail(error) => vec![("error", Some(error))],
            Kind::Question(it) => {
                vec![
                    ("subject", it.subject.as_ref()),
                    ("choices", it.choices.as_ref()),
                    ("expires_in", it.expires_in.as_ref()),
                ]
            }
            Kind::Subflow(subflow) => vec![("input", subflow.input.as_ref())],
            Kind::Wait(Wait::For(duration)) => vec![("duration", Some(duration))],
            Kind::Wait(Wait::Until(time)) => vec![("until", Some(time))],
            Kind::Wait(Wait::Signal { timeout, .. }) => vec![("timeout", timeout.as_ref())],
            Kind::ForEach(each) => {
                self.graph(&each.body, Some(view));
                vec![("items", Some(&each.items))]
            }
            Kind::Call(adapters) => return adapters.iter().for_each(|adapter| self.adapter(adapter, view)),
        };
        for (key, template) in fields {
            if let Some(template) = template {
                self.template(template, &format!("{}/data/{key}", node.pointer), &node.id, view, &[]);
            }
        }
    }

    fn adapter(&mut self, adapter: &Adapter, view: &View<'_>) {
        let mut call = |spec: &CallSpec, view: &View<'_>, extra: &[&str]| {
            for (key, template) in
                [("args", &spec.args), ("timeout_ms", &spec.timeout_ms), ("expires_in", &spec.expires_in)]
            {
                if let Some(template) = template {
                    self.template(template, &format!("{}/{key}", spec.pointer), &adapter.id, view, extra);
                }
            }
        };
        call(&adapter.call, view, &[]);
        if let Some(undo) = &adapter.compensate {
            let mut past = view.past.clone();
            past.add(view.graph.names[&adapter.id].node, false);
            call(undo, &View { past: &past, ..*view }, &["result", "args"]);
        }
    }

    fn template(&mut self, template: &Template, pointer: &str, node: &str, view: &View<'_>, extra: &[&str]) {
        let per_item: &[&str] = if view.outer.is_some() { &["item", "index"] } else { &[] };
        for reference in template.references() {
            let variables = [&["input", "nodes", "errors"], per_item, extra].concat();
            if let Some((code, fault)) = self.fault(reference, view, &variables) {
                let pointer = format!("{pointer}{}", reference.pointer);
                self.problems.add(&pointer, code, Some(node), format!("node \"{node}\" reads {fault}"));
            }
        }
    }

    fn fault(&self, reference: &Reference, view: &View<'_>, variables: &[&str]) -> Option<(&'static str, String)> {
        let variable = reference.variable.as_str();
        if !variables.contains(&variable) {
            let mend = match self.ids.contains(variable) {
                true => format!("; did you mean nodes.{variable}?"),
                false => self.problems.mend_or_list(variable, variables),
            };
            return Some(("unknown_variable", format!("the unknown variable \"{variable}\"{mend}")));
        }
        let id = reference.field.as_deref().filter(|_| matches!(variable, "nodes" | "errors"))?;
        let failed = variable == "errors";
        let mut views = std::iter::successors(Some(view), |view| view.outer);
        let fault = match views.find_map(|view| Some((view, *view.graph.names.get(id)?))) {
            None if self.ids.contains(id) => {
                "that node is inside a ForEachNode; read the ForEachNode's results".to_owned()
            }
            None => {
                let mend = match self.ids.iter().find(|known| known.starts_with(&format!("{id}-"))) {
                    Some(dashed) => format!("; did you mean {variable}[\"{dashed}\"]?"),
                    None => self.problems.mend(id, self.ids.iter().copied()),
                };
                return Some(("unknown_node", format!("{variable}.{id}, but there is no such node{mend}")));
            }
            Some((view, port)) if failed && port.member > 0 => {
                format!(
                    "a failover group's error is under its first member; read errors.{}",
                    view.graph.nodes[port.node].id
                )
            }
            Some((view, port)) if view.past.has(port.node, failed) => return None,
            Some((view, port)) if view.past.has(port.node, !failed) => match failed {
                true => "it is reached only when that node has not failed; add an \"on_error\" connection".to_owned(),
                false => format!("it is reached only when that node has failed; read errors.{id}"),
            },
            Some(_) => format!("that node cannot be known to have run by then; connect \"{id}\" to it"),
        };
        Some(("node_not_run", format!("{variable}.{id}, but {fault}")))
    }
}
