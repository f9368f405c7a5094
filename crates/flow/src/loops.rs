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
    let mut loops = Vec::new();
    for (head, repeats) in repeats {
        if loops.len() == MAX_LOOPS {
            return refuse(
                graph,
                &graph.edges[repeats[0]],
                &format!("is past the limit of {MAX_LOOPS} loops"),
                problems,
            );
        }
        let after = reach(graph, &[head], |node| successors(graph, node));
        if let Some(edge) = repeats.iter().map(|edge| &graph.edges[*edge]).find(|edge| !after[edge.source.node]) {
            refuse(graph, edge, "does not lead back to an earlier node; remove \"max_passes\"", problems);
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
            let fault = "crosses another loop; put one wholly inside the other";
            return refuse(graph, &graph.edges[found.repeats[0]], fault, problems);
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
    if let Some(found) = waiting_for_itself(graph) {
        let fault = "forms a loop that both leads to another loop and waits for it, so neither could end; \
                     remove a connection between them, or make them one loop";
        refuse(graph, &graph.edges[found.repeats[0]], fault, problems);
    }
}

fn refuse(graph: &Graph, edge: &Edge, fault: &str, problems: &mut Problems) {
    let (source, target) = (&graph.nodes[edge.source.node].id, &graph.nodes[edge.target.node].id);
    let message = format!("the \"max_passes\" connection from \"{source}\" to \"{target}\" {fault}");
    problems.add(&edge.pointer, "bad_loop", Some(source), message);
}

/// A connection leaves a loop only when the whole loop has ended, so loops can wait for each other with no cycle of nodes.
fn waiting_for_itself(graph: &Graph) -> Option<&Loop> {
    // The nodes are numbered first, and then the end of each loop.
    let end_of = |found: usize| graph.nodes.len() + found;
    let mut awaited = vec![Vec::new(); end_of(graph.loops.len())];
    for edge in graph.edges.iter().filter(|edge| edge.max_passes.is_none()) {
        awaited[edge.target.node].push(edge.leaves.map_or(edge.source.node, end_of));
    }
    let around = graph.nodes.iter().map(|node| node.in_loop).chain(graph.loops.iter().map(|found| found.parent));
    for (inner, around) in around.enumerate() {
        around.into_iter().for_each(|around| awaited[end_of(around)].push(inner));
    }
    let mut on_path = vec![false; awaited.len()];
    for start in graph.nodes.len()..awaited.len() {
        let mut path = vec![start];
        while let Some(&last) = path.last() {
            let next = awaited[last].pop();
            on_path[last] = next.is_some();
            match next {
                // The nodes have no cycle of their own, so the latest loop on the path is part of this one.
                Some(next) if on_path[next] => {
                    let found = path.iter().rev().find_map(|it| it.checked_sub(graph.nodes.len()));
                    return found.map(|found| &graph.loops[found]);
                }
                Some(next) => path.push(next),
                None => _ = path.pop(),
            }
        }
    }
    None
}

/// Warns of each call whose success could still lead down its error branch, which may hold a fallback.
pub(crate) fn note_caught_calls(graph: &Graph, notes: &mut Vec<String>) {
    for node in &graph.nodes {
        let edges = || node.outgoing.iter().map(|edge| &graph.edges[*edge]);
        match &node.kind {
            Kind::ForEach(each) => note_caught_calls(&each.body, notes),
            Kind::Call(_)
                if edges().any(|edge| edge.max_passes.is_some() && !edge.on_error)
                    && edges().any(|edge| edge.on_error && edge.when.is_none() && !edge.otherwise) =>
            {
                let id = &node.id;
                notes.push(format!(
                    "when its loop is spent, \"{id}\" takes its on_error connection even after a call that succeeded; \
                     test errors.{id}.code for \"max_passes\""
                ));
            }
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use countersign_data::Document;

    use crate::{Catalog, check};

    /// The problems of two loops side by side, `a1 → a2` and `b1 → b2`, with more connections between them.
    fn problems(between: &str) -> Vec<String> {
        let nodes = ["a1", "a2", "b1", "b2"].map(|id| format!("{{id: {id}, type: TransformNode, data: {{value: 1}}}}"));
        let pairs = ["start>a1", "start>b1", "a1>a2", "b1>b2"].into_iter().chain(between.split(' '));
        let links: String = pairs.map(|pair| format!("{{source: {}}}, ", pair.replace('>', ", target: "))).collect();
        let back = "{source: a2, target: a1, max_passes: 2}, {source: b2, target: b1, max_passes: 2}";
        let nodes = nodes.join(", ");
        let text =
            format!("flow_id: f\nnodes: [{{id: start, type: RequestNode}}, {nodes}]\nconnections: [{links}{back}]");
        let report = check(&Document::parse(text.as_bytes()).unwrap(), &Catalog { tools: [].into(), flows: None });
        report.problems.iter().map(ToString::to_string).collect()
    }

    #[test]
    fn one_loop_may_lead_into_another_but_two_may_not_wait_for_each_other() {
        assert_eq!(problems("a1>b2 a2>b1"), [""; 0]);
        assert_eq!(problems("b1>a1 a1>b2"), [""; 0], "one is inside the other");
        let found = problems("a1>b2 b1>a2");
        assert!(found.len() == 1 && found[0].contains("neither could end"), "{found:#?}");
    }
}
