//! Joins nodes and connections into a graph, and finds what is wrong with its shape.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BinaryHeap},
};

use crate::{failover, loops, model::*, problem::Problems};

/// A connection whose ends are still names.
pub(crate) struct Connection {
    pub source: Name,
    pub target: Name,
    pub edge: Edge,
}

pub(crate) fn graph(nodes: Vec<Node>, connections: Vec<Connection>, is_body: bool, problems: &mut Problems) -> Graph {
    let names = nodes.iter().enumerate().map(|(node, it)| (it.id.clone(), Port { node, member: 0 })).collect();
    // A node that a misspelt connection was meant to reach is not reported as unreachable too.
    let mut excused = Vec::new();
    let edges = connections.into_iter().filter_map(|it| place(it, &names, &mut excused, problems)).collect();
    let mut graph = Graph { nodes, edges, names, ..Graph::default() };
    failover::merge_groups(&mut graph, problems);
    for (index, edge) in graph.edges.iter().enumerate() {
        graph.nodes[edge.source.node].outgoing.push(index);
        if edge.max_passes.is_none() {
            graph.nodes[edge.target.node].incoming.push(index);
        }
    }
    let is_root = |node: &Node| if is_body { node.incoming.is_empty() } else { matches!(node.kind, Kind::Request) };
    graph.roots = (0..graph.nodes.len()).filter(|node| is_root(&graph.nodes[*node])).collect();
    graph.order = sort(&graph);
    check_ends(&graph, problems);
    check_reach(&graph, &excused, problems);
    if graph.order.len() == graph.nodes.len() {
        loops::find(&mut graph, problems);
    } else {
        report_cycles(&graph, problems);
    }
    let responds = |node: &usize| matches!(graph.nodes[*node].kind, Kind::Respond(_));
    graph.results = (0..graph.nodes.len()).filter(responds).collect();
    if graph.results.is_empty() {
        graph.results = graph.order.iter().rev().copied().collect();
    }
    graph
}

fn place(
    it: Connection,
    names: &BTreeMap<Name, Port>,
    excused: &mut Vec<Name>,
    problems: &mut Problems,
) -> Option<Edge> {
    let mut find = |name: &Name, end: &str| {
        if !names.contains_key(name) {
            let mend = problems.mend(name, names.keys().map(|known| &**known));
            let message = format!("a connection's {end} is the unknown node {name:.130?}{mend}");
            problems.add(&format!("{}/{end}", it.edge.pointer), "unknown_node", None, message);
            let meant = |known: &&Name| mend.contains(&format!("\"{known}\""));
            excused.extend(names.keys().filter(|_| !mend.is_empty()).find(meant).cloned());
            excused.push(it.target.clone());
        }
        names.get(name).copied()
    };
    let (source, target) = (find(&it.source, "source"), find(&it.target, "target"));
    Some(Edge { source: source?, target: target?, ..it.edge })
}

/// The nodes that a node's connections lead to, without `max_passes` connections.
pub(crate) fn successors(graph: &Graph, node: usize) -> impl Iterator<Item = usize> {
    let edges = graph.nodes[node].outgoing.iter().map(|edge| &graph.edges[*edge]);
    edges.filter(|edge| edge.max_passes.is_none()).map(|edge| edge.target.node)
}

/// Marks every node that `next` leads to from `starts`.
pub(crate) fn reach<I: Iterator<Item = usize>>(
    graph: &Graph,
    starts: &[usize],
    next: impl Fn(usize) -> I,
) -> Vec<bool> {
    let (mut seen, mut stack) = (vec![false; graph.nodes.len()], starts.to_vec());
    while let Some(node) = stack.pop() {
        if !std::mem::replace(&mut seen[node], true) {
            stack.extend(next(node));
        }
    }
    seen
}

/// Each node after all that lead to it, and otherwise in the document's order. Nodes in or after a cycle are left out.
fn sort(graph: &Graph) -> Vec<usize> {
    let mut waiting: Vec<usize> = graph.nodes.iter().map(|node| node.incoming.len()).collect();
    let mut ready: BinaryHeap<_> = (0..waiting.len()).filter(|node| waiting[*node] == 0).map(Reverse).collect();
    let mut order = Vec::new();
    while let Some(Reverse(node)) = ready.pop() {
        order.push(node);
        for next in successors(graph, node) {
            waiting[next] -= 1;
            if waiting[next] == 0 {
                ready.push(Reverse(next));
            }
        }
    }
    order
}

/// Walks backwards from each node that could not be sorted, until the walk meets itself.
fn report_cycles(graph: &Graph, problems: &mut Problems) {
    const SORTED: usize = usize::MAX;
    let mut walked: Vec<Option<usize>> = vec![None; graph.nodes.len()];
    graph.order.iter().for_each(|node| walked[*node] = Some(SORTED));
    for start in 0..graph.nodes.len() {
        let (mut node, mut path) = (start, Vec::<&Edge>::new());
        while walked[node].is_none() {
            walked[node] = Some(start);
            let mut incoming = graph.nodes[node].incoming.iter().map(|edge| &graph.edges[*edge]);
            let Some(edge) = incoming.find(|edge| walked[edge.source.node] != Some(SORTED)) else { break };
            path.push(edge);
            node = edge.source.node;
        }
        let Some(entry) = path.iter().position(|edge| edge.target.node == node) else { continue };
        let (cycle, back) = (&path[entry..], path[entry]);
        let id = |port: Port| &*graph.nodes[port.node].id;
        let names: Vec<_> = cycle.iter().rev().map(|edge| id(edge.source)).take(20).chain([id(back.target)]).collect();
        let message = format!(
            "the nodes {} form a cycle; remove a connection, or give the one that leads back \"max_passes\"",
            names.join(" → ")
        );
        problems.add(&back.pointer, "cycle", Some(id(back.source)), message);
    }
}

fn check_reach(graph: &Graph, excused: &[Name], problems: &mut Problems) {
    if graph.roots.is_empty() {
        return;
    }
    let excused = excused.iter().filter_map(|name| graph.names.get(name)).map(|port| port.node);
    let starts: Vec<_> = graph.roots.iter().copied().chain(excused).collect();
    let reached = reach(graph, &starts, |node| successors(graph, node));
    for (node, _) in graph.nodes.iter().zip(reached).filter(|(_, reached)| !reached) {
        let message = format!("node \"{}\" is unreachable; connect it to a node that runs, or remove it", node.id);
        problems.add(&node.pointer, "unreachable_node", Some(&node.id), message);
    }
}

/// Finds connections that could never be taken.
fn check_ends(graph: &Graph, problems: &mut Problems) {
    for node in &graph.nodes {
        let mut always: Option<&Edge> = None;
        for edge in node.outgoing.iter().map(|edge| &graph.edges[*edge]) {
            let target = &graph.nodes[edge.target.node];
            let shadowed = always.is_some_and(|first| first.target.node != edge.target.node) && !edge.on_error;
            let fault = match (&node.kind, &target.kind) {
                (Kind::Respond(_) | Kind::Fail(_), _) => Some("a ResponseNode ends its branch; remove the connection"),
                (_, Kind::Request) => Some("nothing leads to a RequestNode; lead it to the node after"),
                (Kind::Switch, _) if shadowed => {
                    Some("an earlier one always holds; give that one \"when\" or \"otherwise\"")
                }
                _ => None,
            };
            if let Some(fault) = fault {
                let message =
                    format!("the connection from \"{}\" to \"{}\" is never taken: {fault}", node.id, target.id);
                problems.add(&edge.pointer, "bad_connection", Some(&node.id), message);
            }
            if edge.when.is_none() && !edge.otherwise && !edge.on_error {
                always = always.or(Some(edge));
            }
        }
    }
}
