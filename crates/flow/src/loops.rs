//! Finds the loops that `max_passes` connections form.

use std::collections::BTreeMap;

use crate::{
    MAX_LOOPS,
    model::*,
    problem::Problems,
    shape::{reach, successors},
};

/// Fills in `graph.loops`. The graph must have no other cycle.
pub(crate) fn find(graph: &mut Graph, problems: &mut Problems) {
    let mut repeats: BTreeMap<usize, Vec<usize>> = BTreeMap::new();
    let mut sources = vec![Vec::new(); graph.nodes.len()];
    for (index, edge) in graph.edges.iter().enumerate() {
        sources[edge.target.node].push(edge.source.node);
        if edge.max_passes.is_some() {
            repeats.entry(edge.target.node).or_default().push(index);
        }
    }
    let mut refuse = |edge: &Edge, fault: &str| {
        let (source, target) = (&graph.nodes[edge.source.node].id, &graph.nodes[edge.target.node].id);
        let message = format!("the \"max_passes\" connection from \"{source}\" to \"{target}\" {fault}");
        problems.add(&edge.pointer, "bad_loop", Some(source), message);
    };
    let mut loops = Vec::new();
    for (head, repeats) in repeats {
        if loops.len() == MAX_LOOPS {
            return refuse(&graph.edges[repeats[0]], &format!("is past the limit of {MAX_LOOPS} loops"));
        }
        let after = reach(graph, &[head], |node| successors(graph, node));
        if let Some(edge) = repeats.iter().map(|edge| &graph.edges[*edge]).find(|edge| !after[edge.source.node]) {
            refuse(edge, "does not lead back to an earlier node; remove \"max_passes\"");
            continue;
        }
        // The body is all that lies between the head and a connection back to it, inner loops included.
        let ends: Vec<_> = repeats.iter().map(|edge| graph.edges[*edge].source.node).collect();
        let within = |node: usize| sources[node].iter().copied().filter(move |_| node != head);
        let body = reach(graph, &ends, |node| within(node).filter(|source| after[*source]));
        let body = (0..body.len()).filter(|node| body[*node]).collect();
        loops.push(Loop { head, body, repeats, exits: Vec::new(), parent: None });
    }
    loops.sort_by_key(|found| found.body.len());
    let mut innermost: Vec<Option<usize>> = vec![None; graph.nodes.len()];
    for (index, found) in loops.iter_mut().enumerate().rev() {
        found.parent = innermost[found.head];
        if found.body.iter().any(|node| innermost[*node] != found.parent) {
            return refuse(&graph.edges[found.repeats[0]], "crosses another loop; put one wholly inside the other");
        }
        found.body.iter().for_each(|node| innermost[*node] = Some(index));
    }
    graph.nodes.iter_mut().zip(innermost).for_each(|(node, in_loop)| node.in_loop = in_loop);
    graph.loops = loops;
    for index in 0..graph.edges.len() {
        let Edge { source, target, max_passes: None, .. } = graph.edges[index] else { continue };
        let left = graph.loops_around(source.node).take_while(|around| !graph.loops[*around].holds(target.node)).last();
        graph.edges[index].leaves = left;
        if let Some(left) = left {
            graph.loops[left].exits.push(index);
        }
    }
}
