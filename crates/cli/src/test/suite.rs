//! What the cases of one test file share: a flow with its subflows, the tools, and stand-ins.

use std::{collections::BTreeMap, path::PathBuf, sync::Arc};

use countersign_connectors::Outline;
use countersign_data::Schema;
use countersign_flow::{Catalog, Flow, Kind};
use countersign_host::config::Config;

use super::{
    place::{Place, Read, mend},
    stage::Flows,
    stand_in::StandIn,
};
use crate::{
    files::{self, FLOW_EXTENSIONS, FlowFile},
    subflows,
    terminal::Text,
};

pub struct Suite<'a> {
    pub flows: Arc<Flows>,
    /// The config's HTTP tools, and the MCP tools that the flows call.
    pub tools: BTreeMap<String, Arc<Outline>>,
    pub stand_ins: Vec<StandIn>,
    pub cases: Vec<Place<'a>>,
}

impl<'a> Suite<'a> {
    /// Fails with the problems of the file, or of the flows that it tests.
    pub fn read(file: &'a FlowFile, config: &Config) -> Result<Self, Text> {
        let top = Place::top(&file.document);
        let (flows, mut suite) = Self::outline(file, &top, config).map_err(|fault| fault.show(&file.path))?;
        let tools = suite.tools.iter().map(|(name, tool)| (name.clone(), tool.definition.input_schema.clone()));
        let catalog = Catalog { tools: tools.collect(), flows: None };
        let problems = flows.iter().flat_map(|flow| {
            let problems = countersign_flow::check(&flow.document, &catalog).problems.into_iter();
            problems.map(|problem| files::problem(&flow.path, problem.line, &problem.message))
        });
        problems.reduce(Text::then).map_or(Ok(()), Err)?;
        suite.stand_ins = StandIn::read_all(&top, &suite).map_err(|fault| fault.show(&file.path))?;
        suite.stand_ins.iter_mut().for_each(|stand_in| stand_in.shared = true);
        Ok(suite)
    }

    fn outline(file: &FlowFile, top: &Place<'a>, config: &Config) -> Read<(Vec<FlowFile>, Self)> {
        top.only("a test file", &["flow", "schemas", "tools", "cases"])?;
        let cases = top.get("cases").filter(|cases| cases.value.as_array().is_some_and(|cases| !cases.is_empty()));
        let cases = cases.ok_or_else(|| top.fault("a test file needs \"cases\", a list of at least one"))?.items();
        let path = flow_path(file, top)?;
        let unusable = |error| top.get("flow").as_ref().unwrap_or(top).fault(format!("{error:#}"));
        let flows = with_subflows(path).map_err(unusable)?;

        let mut tools = BTreeMap::new();
        for name in config.tools.keys().cloned().chain(flows.iter().flat_map(tools_called)) {
            tools.extend(Outline::of(config, &name).map_err(|why| top.fault(why))?.map(|tool| (name, tool)));
        }
        for given in top.by_tool("schemas")? {
            given.only("a tool's entry in \"schemas\"", &["input", "output"])?;
            let schema = |key| given.get(key).map(|it| Schema::new(it.value.clone()).map_err(|why| it.fault(why)));
            let Some(tool) = tools.get_mut(given.key).filter(|tool| tool.is_mcp()) else {
                let known: Vec<_> = tools.iter().filter(|(_, tool)| tool.is_mcp()).map(|(name, _)| &**name).collect();
                let mend = mend(given.key, &known);
                return Err(given.fault(format!("the flow calls no MCP tool {:.130?}{mend}", given.key)));
            };
            tool.definition.input_schema = schema("input").transpose()?;
            tool.definition.output_schema = schema("output").transpose()?;
        }
        let tools = tools.into_iter().map(|(name, tool)| (name, Arc::new(tool))).collect();
        let suite = Self { flows: Arc::new(Flows::of(&flows).map_err(unusable)?), tools, stand_ins: Vec::new(), cases };
        Ok((flows, suite))
    }

    /// The tool that `place` names.
    pub fn tool(&self, place: &Place<'_>, name: &str) -> Read<&Outline> {
        self.tools.get(name).map(Arc::as_ref).ok_or_else(|| {
            let known: Vec<_> = self.tools.keys().map(String::as_str).collect();
            place.fault(format!("there is no tool {name:.130?}{}", mend(name, &known)))
        })
    }
}

/// The file that `flow` names, or else `refund.yaml` for `refund.test.yaml`.
fn flow_path(file: &FlowFile, top: &Place<'_>) -> Read<PathBuf> {
    if let Some(name) = top.optional::<PathBuf>("flow")? {
        return Ok(file.path.with_file_name("").join(name));
    }
    let paths = FLOW_EXTENSIONS.map(|extension| file.path.with_extension("").with_extension(extension));
    let missing = top.fault(format!("there is no {}; name the flow's file with `flow: FILE`", paths[0].display()));
    paths.into_iter().find(|path| path.exists()).ok_or(missing)
}

/// The flow first.
fn with_subflows(path: PathBuf) -> anyhow::Result<Vec<FlowFile>> {
    let flow = FlowFile::read(&path)?;
    let inner = subflows::reached_from(&flow)?.into_iter().map(|(id, file)| file.ok_or_else(|| subflows::missing(&id)));
    [Ok(flow)].into_iter().chain(inner).collect()
}

fn tools_called(file: &FlowFile) -> Vec<String> {
    let mut names = Vec::new();
    // A flow that does not compile is reported by its check.
    let Ok(flow) = Flow::compile(&file.document.value) else { return names };
    flow.graph.each_node(&mut |node| {
        if let Kind::Call(adapters) = &node.kind {
            let calls = adapters.iter().flat_map(|adapter| [&adapter.call].into_iter().chain(&adapter.compensate));
            names.extend(calls.map(|call| call.tool.to_string()));
        }
    });
    names
}
