//! Saves a flow's file, after the subflows that it finds beside it.

use std::{fs, path::Path};

use anyhow::{Result, bail};
use countersign_data::json;
use countersign_flow::Catalog;
use countersign_gateway::wire::SavedFlow;
use countersign_proto as proto;
use tonic::Code;

use super::{Local, reply};
use crate::{
    files::{FLOW_EXTENSIONS, FlowFile, has_extension},
    terminal::counted,
};

fn subflows(file: &FlowFile) -> impl Iterator<Item = String> {
    countersign_flow::check(&file.document, &Catalog::default()).subflows.into_iter()
}

/// The files in a flow's folder that can be read as documents.
fn beside(file: &Path) -> Result<Vec<FlowFile>> {
    let names = fs::read_dir(std::path::absolute(file)?.with_file_name(""))?;
    let paths = names.flatten().map(|entry| file.with_file_name(entry.file_name()));
    Ok(paths.filter(|path| has_extension(path, &FLOW_EXTENSIONS)).flat_map(|path| FlowFile::read(&path)).collect())
}

impl Local {
    /// Gives the version of a new draft.
    pub(super) async fn save(&self, file: &FlowFile) -> Result<u32> {
        let others = if subflows(file).next().is_some() { beside(&file.path)? } else { Vec::new() };
        self.save_among(file, &others, &[file.id()?]).await
    }

    /// `route` holds the flows that lead to `file`, and `file` itself.
    async fn save_among(&self, file: &FlowFile, others: &[FlowFile], route: &[&str]) -> Result<u32> {
        for id in subflows(file) {
            let route = [route, &[&id]].concat();
            if route[..route.len() - 1].contains(&&*id) {
                bail!("{}: subflows form a cycle: {}; remove a SubflowNode", file.path.display(), route.join(", "));
            }
            Box::pin(self.provide(&id, others, &route)).await?;
        }
        let (flow_id, source) = (file.id()?.to_owned(), file.source.clone().into());
        let request = proto::SaveFlowRequest { caller: self.caller(), flow_id, source };
        let SavedFlow { version, problems } = reply(self.links.orchestrator().save_flow(request).await)?.into();
        if !problems.is_empty() {
            file.show(&problems).err();
            bail!("{} to mend; nothing was run", counted(problems.len(), "problem"));
        }
        Ok(version)
    }

    /// A run uses a subflow's published version. One that a data folder already publishes is never replaced.
    async fn provide(&self, id: &str, others: &[FlowFile], route: &[&str]) -> Result<()> {
        let files: Vec<_> = others.iter().filter(|file| file.id().is_ok_and(|its| its == id)).collect();
        match (&files[..], self.published(id).await?) {
            ([], Some(_)) => Ok(()),
            ([], None) => {
                bail!("no file beside the flow holds the subflow \"{id}\"; add it, or `check` the one that should")
            }
            ([one, other, ..], _) => {
                bail!("both {} and {} are the subflow \"{id}\"; rename one", one.path.display(), other.path.display())
            }
            ([file], Some(document)) if document == file.document.value => Ok(()),
            ([file], Some(_)) => {
                let file = file.path.display();
                bail!(
                    "{file} differs from the \"{id}\" that the data folder publishes; publish it, or leave out --data"
                )
            }
            ([file], None) => {
                let version = self.save_among(file, others, route).await?;
                let request = proto::PublishFlowRequest { caller: self.caller(), flow_id: id.to_owned(), version };
                Ok(reply(self.links.orchestrator().publish_flow(request).await).map(drop)?)
            }
        }
    }

    async fn published(&self, id: &str) -> Result<Option<serde_json::Value>> {
        let get = async |version| {
            let request = proto::GetFlowRequest { caller: self.caller(), flow_id: id.to_owned(), version };
            reply(self.links.orchestrator().get_flow(request).await)
        };
        match get(0).await.map(|latest| latest.flow.unwrap_or_default().published_version) {
            Err(problem) if problem.class == Code::NotFound => Ok(None),
            Ok(0) => Ok(None),
            version => Ok(Some(json::parse(&get(version?).await?.document_json)?)),
        }
    }
}
