//! Finds a flow's subflows among the files beside it.

use std::{collections::BTreeSet, fs};

use anyhow::{Error, Result, anyhow, bail};
use countersign_flow::Catalog;

use crate::files::{FLOW_EXTENSIONS, FlowFile, has_extension};

/// A subflow's id, and its file if there is one.
pub type Subflow = (String, Option<FlowFile>);

/// Every flow that `file` reaches, once each, and after those that it runs itself.
pub fn reached_from(file: &FlowFile) -> Result<Vec<Subflow>> {
    let (route, named) = (vec![file.id()?.to_owned()], named_by(file));
    let unused = if named.is_empty() { Vec::new() } else { beside(file)? };
    let mut search = Search { unused, route, found: Vec::new() };
    search.follow(file, named)?;
    Ok(search.found)
}

pub fn missing(id: &str) -> Error {
    anyhow!("no file beside the flow holds the subflow \"{id}\"; add it, or `check` the one that should")
}

fn named_by(file: &FlowFile) -> BTreeSet<String> {
    countersign_flow::check(&file.document, &Catalog::default()).subflows
}

/// The files in a flow's folder that can be read as documents.
fn beside(FlowFile { path, .. }: &FlowFile) -> Result<Vec<FlowFile>> {
    let names = fs::read_dir(std::path::absolute(path)?.with_file_name(""))?;
    let paths = names.flatten().map(|entry| path.with_file_name(entry.file_name()));
    Ok(paths.filter(|path| has_extension(path, &FLOW_EXTENSIONS)).flat_map(|path| FlowFile::read(&path)).collect())
}

struct Search {
    unused: Vec<FlowFile>,
    /// The flows that lead to the one being followed, and that one.
    route: Vec<String>,
    found: Vec<Subflow>,
}

impl Search {
    fn follow(&mut self, file: &FlowFile, named: BTreeSet<String>) -> Result<()> {
        for id in named {
            if self.route.contains(&id) {
                let (file, route) = (file.path.display(), self.route.join(", "));
                bail!("{file}: subflows form a cycle: {route}, {id}; remove a SubflowNode");
            }
            if self.found.iter().any(|(found, _)| *found == id) {
                continue;
            }
            let mut files: Vec<_> = self.unused.extract_if(.., |file| file.id().is_ok_and(|its| its == id)).collect();
            match &files[..] {
                [] => {}
                [inner] => {
                    self.route.push(id.clone());
                    self.follow(inner, named_by(inner))?;
                    self.route.pop();
                }
                [one, other, ..] => {
                    let (one, other) = (one.path.display(), other.path.display());
                    bail!("both {one} and {other} are the subflow \"{id}\"; rename one")
                }
            }
            self.found.push((id, files.pop()));
        }
        Ok(())
    }
}
