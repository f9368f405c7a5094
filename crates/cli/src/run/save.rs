//! Saves a flow's file, after the subflows that it finds beside it.

use anyhow::{Result, bail};
use countersign_data::json;
use countersign_gateway::wire::SavedFlow;
use countersign_proto as proto;
use tonic::Code;

use super::{Local, reply};
use crate::{files::FlowFile, subflows, terminal::counted};

impl Local {
    /// Gives the version of a new draft.
    pub(super) async fn save(&self, file: &FlowFile) -> Result<u32> {
        for (id, file) in subflows::reached_from(file)? {
            self.provide(&id, file.as_ref()).await?;
        }
        self.save_alone(file).await
    }

    async fn save_alone(&self, file: &FlowFile) -> Result<u32> {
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
    async fn provide(&self, id: &str, file: Option<&FlowFile>) -> Result<()> {
        match (file, self.published(id).await?) {
            (None, Some(_)) => Ok(()),
            (None, None) => Err(subflows::missing(id)),
            (Some(file), Some(document)) if document == file.document.value => Ok(()),
            (Some(file), Some(_)) => {
                let file = file.path.display();
                bail!(
                    "{file} differs from the \"{id}\" that the data folder publishes; publish it, or leave out --data"
                )
            }
            (Some(file), None) => {
                let version = self.save_alone(file).await?;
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
