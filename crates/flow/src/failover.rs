//! Turns adapters with a `priority` and the same source into one node that tries them in turn.

use std::collections::{BTreeMap, BTreeSet};

use crate::{model::*, problem::Problems};

/// Where a connection comes from, and whether it is taken on that node's failure.
type Source = (usize, bool);

pub(crate) fn merge_groups(graph: &mut Graph, problems: &mut Problems) {
    let mut ports: Vec<Port> = (0..graph.nodes.len()).map(|node| Port { node, member: 0 }).collect();
    for group in groups(graph, problems) {
        let leader = group[0];
        for (member, node) in group.into_iter().enumerate().skip(1) {
            ports[node] = Port { node: leader, member };
            let moved = std::mem::replace(&mut graph.nodes[node].kind, Kind::Switch);
            if let (Kind::Call(moved), Kind::Call(members)) = (moved, &mut graph.nodes[leader].kind) {
                members.extend(moved);
            }
        }
    }
    let kept: Vec<usize> = (0..ports.len()).filter(|node| ports[*node].member == 0).collect();
    let renumber = |port: &mut Port| {
        let merged = ports[port.node];
        *port = Port { node: kept.partition_point(|node| *node < merged.node), ..merged };
    };
    graph.names.values_mut().for_each(renumber);
    graph.edges.iter_mut().flat_map(|edge| [&mut edge.source, &mut edge.target]).for_each(renumber);
    let mut ports = ports.iter();
    graph.nodes.retain(|_| ports.next().is_some_and(|port| port.member == 0));
}

/// The nodes of each group, in order of priority.
fn groups(graph: &Graph, problems: &mut Problems) -> Vec<Vec<usize>> {
    let mut sources: BTreeMap<(i64, usize), BTreeSet<Source>> = BTreeMap::new();
    for (index, node) in graph.nodes.iter().enumerate() {
        if let Kind::Call(adapters) = &node.kind
            && let Some(priority) = adapters[0].priority
        {
            sources.insert((priority, index), BTreeSet::new());
        }
    }
    for edge in graph.edges.iter().filter(|edge| edge.max_passes.is_none()) {
        if let Kind::Call(adapters) = &graph.nodes[edge.target.node].kind
            && let Some(from) = adapters[0].priority.and_then(|priority| sources.get_mut(&(priority, edge.target.node)))
        {
            from.insert((edge.source.node, edge.on_error));
        }
    }
    let mut groups: BTreeMap<&BTreeSet<Source>, Vec<(i64, usize)>> = BTreeMap::new();
    let mut first_from: BTreeMap<Source, (&BTreeSet<Source>, usize)> = BTreeMap::new();
    for (&(priority, index), from) in &sources {
        let node = &graph.nodes[index];
        let mut refuse = |other: usize, fault: &str| {
            let message = format!("nodes \"{}\" and \"{}\" {fault}", graph.nodes[other].id, node.id);
            problems.add(&format!("{}/data/priority", node.pointer), "bad_failover", Some(&node.id), message);
        };
        let mut firsts = from.iter().map(|source| *first_from.entry(*source).or_insert((from, index)));
        if let Some((_, other)) = firsts.find(|(theirs, _)| *theirs != from) {
            refuse(other, "have priorities and share only some of their sources; connect both from the same nodes");
        }
        let group = groups.entry(from).or_default();
        if let Some(&(_, other)) = group.last().filter(|(last, _)| *last == priority) {
            refuse(other, "have the same source and priority; give the one to try first a lower number");
        }
        group.push((priority, index));
    }
    groups.into_values().map(|group| group.into_iter().map(|(_, node)| node).collect()).collect()
}
