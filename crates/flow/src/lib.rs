//! The flow document, its checks and its expressions. It does no I/O and reads no clock.

mod catalog;
mod endpoint;
pub mod expr;
mod failover;
mod fields;
mod loops;
mod model;
mod problem;
mod read;
mod references;
mod schedule;
pub mod settings;
mod shape;

use std::collections::BTreeSet;

pub use catalog::Catalog;
use countersign_data::Document;
pub use endpoint::check_endpoint;
pub use model::*;
pub use problem::Problem;
use problem::Problems;
pub use schedule::Schedule;
use serde_json::Value;
pub use settings::check_id;

/// The JSON Schema of the flow document, for editors.
pub const SCHEMA: &str = include_str!("../flow.schema.json");

pub const MAX_NODES: usize = 10_000;
pub const MAX_CONNECTIONS: usize = 50_000;
/// In one graph.
pub const MAX_LOOPS: usize = 1000;

impl Flow {
    /// Compiles a document to run it. This asks less than [`check`], so that a run goes on after its tools change.
    pub fn compile(document: &Value) -> Result<Self, Vec<Problem>> {
        let mut problems = Problems::default();
        let flow = read::flow(document, &mut problems);
        if problems.0.is_empty() { Ok(flow) } else { Err(problems.0) }
    }
}

/// What [`check`] found.
#[derive(Debug)]
pub struct Report {
    /// In the order of their lines. A flow with any cannot be published.
    pub problems: Vec<Problem>,
    /// What a reviewer should know, such as the order of a failover group.
    pub notes: Vec<String>,
    pub subflows: BTreeSet<String>,
    pub request: Request,
}

/// Finds every problem of a flow in one pass.
pub fn check(document: &Document, catalog: &Catalog) -> Report {
    let mut problems = Problems::default();
    let flow = read::flow(&document.value, &mut problems);
    references::check(&flow, &mut problems);
    catalog.check(&flow, &document.value, &mut problems);
    let Problems(mut problems) = problems;
    problems.iter_mut().for_each(|problem| problem.line = document.line(&problem.pointer));
    problems.sort_by_key(|problem| problem.line);
    let mut notes = Vec::new();
    flow.graph.each_node(&mut |node| {
        if let Kind::Call(members) = &node.kind
            && members.len() > 1
        {
            let members: Vec<_> = members.iter().map(|member| &*member.id).collect();
            notes.push(format!("failover group: {}", members.join(", then ")));
        }
    });
    loops::note_caught_calls(&flow.graph, &mut notes);
    Report { problems, notes, subflows: flow.subflows, request: flow.request }
}
