//! Checks and compiles a policy folder's files as layers: one shared, and one for each tenant that has files.

use std::collections::{BTreeMap, HashMap};

use countersign_data::{Digest, Document, Schema, json};
use serde_json::{Value, json};

use crate::{
    PolicyProblem,
    files::{Kind, tenant_of},
    lint::{self, Reads},
    rego::{DECISIONS, Machine, Policy},
};

/// Every problem in a policy folder's files, which are named as [`policy_files`](crate::policy_files) names them.
///
/// `tools` maps each tool's name to the schema of its arguments. Where it is empty, neither is checked.
pub fn check_policies(files: &[(String, Vec<u8>)], tools: &BTreeMap<String, Option<Schema>>) -> Vec<PolicyProblem> {
    let Folder { faults, doubts, .. } = Folder::read(files, tools);
    let tests = files.iter().filter(|(name, _)| Kind::of(name) == Some(Kind::Tests));
    let unreadable = tests.filter_map(|(name, bytes)| Policy::parse(name, bytes).err());
    in_order(faults.into_iter().chain(doubts).chain(unreadable).collect())
}

fn in_order(mut problems: Vec<PolicyProblem>) -> Vec<PolicyProblem> {
    problems.sort();
    problems.dedup();
    problems
}

pub struct Folder {
    pub shared: Layer,
    pub tenants: HashMap<String, Layer>,
    /// With any of these, the layers must not be used.
    pub faults: Vec<PolicyProblem>,
    /// What is probably a slip, but may be meant, or may depend on a tool that is not known here.
    pub doubts: Vec<PolicyProblem>,
}

/// One layer's rules. The other fields cover the shared layer as well.
pub struct Layer {
    /// `None` where the layer has no decision rule.
    pub machine: Option<Machine>,
    pub digest: String,
    /// The size of the files.
    pub bytes: usize,
}

/// A layer's files, parsed.
struct Parsed {
    policies: Vec<Policy>,
    data: Value,
    digest: Digest,
    bytes: usize,
    /// Whether every file could be read. Without one, the others would seem to have faults that they do not.
    whole: bool,
}

impl Folder {
    pub fn read(files: &[(String, Vec<u8>)], tools: &BTreeMap<String, Option<Schema>>) -> Self {
        let mut groups: BTreeMap<Option<&str>, BTreeMap<&str, &[u8]>> = BTreeMap::new();
        for (name, bytes) in files.iter().filter(|(name, _)| Kind::of(name) != Some(Kind::Tests)) {
            groups.entry(tenant_of(name).0).or_default().insert(name, bytes);
        }
        let (mut faults, mut doubts) = (Vec::new(), Vec::new());
        let nothing =
            Parsed { policies: Vec::new(), data: json!({}), digest: Digest::default(), bytes: 0, whole: true };
        let shared = nothing.with(&groups.remove(&None).unwrap_or_default(), &mut faults);
        let tenants: Vec<_> = groups.iter().map(|(tenant, files)| (tenant, shared.with(files, &mut faults))).collect();

        let lent = Reads::of(&shared.policies, &[]);
        let reads: Vec<_> = tenants.iter().map(|(_, own)| Reads::of(&own.policies, &shared.policies)).collect();
        let mut build = |tenant: Option<&str>, own: &Parsed, under: &[Policy], reads: &Reads, readers: &[&Reads]| {
            let before = faults.len();
            lint::shapes(&own.policies, under, &mut faults);
            lint::unsupported(&own.policies, under, reads, &mut faults);
            let compiles = own.whole && faults.len() == before;
            lint::input(reads, &mut faults);
            lint::tools(reads, tools, &mut doubts);
            let machine = compiles.then(|| Machine::new(&own.policies, under, own.data.clone().into()));
            let machine = machine.and_then(|built| built.map_err(|fault| faults.push(fault)).ok());
            if own.whole {
                lint::near_misses(&own.policies, readers, &mut faults);
                // A shared helper may read data that each tenant brings, so it is held to the data of those that use it.
                let used = |name: &str| machine.as_ref().is_some_and(|machine| machine.uses(name));
                let is_lent = tenant.is_none() && !tenants.is_empty();
                let own_reads = reads.data.iter().filter(|(rule, _)| !is_lent || used(rule));
                let lent_reads =
                    lent.data.iter().filter(|(rule, _)| tenant.is_some() && !DECISIONS.contains(rule) && used(rule));
                let reads = own_reads.chain(lent_reads).map(|(_, read)| read);
                lint::data(reads, own.policies.iter().chain(under), &own.data, tenant, &mut faults);
            }
            let decides = own.policies.iter().flat_map(Policy::decisions).next().is_some();
            Layer { machine: machine.filter(|_| decides), digest: own.digest.to_string(), bytes: own.bytes }
        };
        let tenants = (tenants.iter().zip(&reads))
            .filter_map(|((tenant, own), reads)| {
                Some((tenant.as_deref()?.to_owned(), build(**tenant, own, &shared.policies, reads, &[reads, &lent])))
            })
            .collect();
        let shared = build(None, &shared, &[], &lent, &reads.iter().chain([&lent]).collect::<Vec<_>>());
        Self { shared, tenants, faults: in_order(faults), doubts: in_order(doubts) }
    }
}

impl Parsed {
    /// Parses a layer that lies on top of this one.
    fn with(&self, files: &BTreeMap<&str, &[u8]>, faults: &mut Vec<PolicyProblem>) -> Self {
        let mut layer = Self { policies: Vec::new(), data: self.data.clone(), ..*self };
        for (name, bytes) in files {
            // The length keeps a name's end from passing for a file's start.
            layer.digest = Digest::of(&[&layer.digest.0, &json::to_vec(&(name, bytes.len())), bytes]);
            layer.bytes += bytes.len();
            if let Err(fault) = layer.add(name, bytes) {
                faults.push(fault);
                layer.whole = false;
            }
        }
        layer
    }

    fn add(&mut self, name: &str, bytes: &[u8]) -> Result<(), PolicyProblem> {
        let (tenant, path) = tenant_of(name);
        if tenant.is_none() && path.starts_with("tenants/") {
            let message =
                "this file belongs to no tenant; move it into tenants/<name>/, or out of tenants/ to share it";
            return Err(PolicyProblem::new(name, 1, message));
        }
        if Kind::of(name) != Some(Kind::Data) {
            self.policies.push(Policy::parse(name, bytes)?);
            return Ok(());
        }
        let document =
            Document::parse(bytes).map_err(|error| PolicyProblem::new(name, error.line, error.to_string()))?;
        let value = path.rsplit('/').skip(1).fold(document.value, |value, folder| json!({ folder: value }));
        if !value.is_object() {
            return Err(PolicyProblem::new(
                name,
                1,
                "a data file at the top must hold an object; put this under a key",
            ));
        }
        merge(&mut self.data, value).map_err(|path| {
            PolicyProblem::new(name, 1, format!("data{path} is set by another data file as well; keep one of them"))
        })
    }
}

/// Fails with the path of a value that both have.
fn merge(into: &mut Value, from: Value) -> Result<(), String> {
    let (Value::Object(into), Value::Object(from)) = (into, from) else { return Err(String::new()) };
    for (key, value) in from {
        match into.get_mut(&key) {
            Some(held) => merge(held, value).map_err(|path| format!(".{key}{path}"))?,
            None => _ = into.insert(key, value),
        }
    }
    Ok(())
}
