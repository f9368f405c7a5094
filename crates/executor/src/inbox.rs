//! Takes a command to its run's owner, whichever executor that is, and brings back the reply.

use std::{sync::Arc, time::Duration};

use countersign_data::json;
use countersign_engine::{Command, Refusal, Reply};
use countersign_host::Problem;
use countersign_store::executor::Message;
use tokio::time::timeout;

use crate::{
    ids::RunId,
    runtime::{Runtime, topic},
};

/// Longer than a dead owner's shards take to move.
const PATIENCE: Duration = Duration::from_secs(20);
const POLL: Duration = Duration::from_millis(250);

impl Runtime {
    /// Puts a command in the inbox, and returns the message's id.
    pub async fn post(self: &Arc<Self>, run: &RunId, command: &Command) -> Result<String, Problem> {
        let id = format!("{:032x}", self.world.random());
        let message = Message { id, run_id: run.text.to_string(), command: json::to_vec(command) };
        self.journal.post(&message, run.shard, self.world.now()).await?;
        match self.shards.lease(run.shard) {
            Some(_) => self.wake(run.clone(), true),
            None => self.bus.hint(crate::scheduler::MAIL),
        }
        Ok(message.id)
    }

    /// Returns who gave the command that stands, once what it caused is durable.
    pub async fn command(self: &Arc<Self>, run: &RunId, command: &Command) -> Result<String, Problem> {
        let mut commits = self.bus.listen(&topic(&run.text));
        let id = self.post(run, command).await?;
        let answered = async {
            loop {
                let _ = timeout(POLL, commits.hinted()).await;
                if let Ok(Some(reply)) = self.journal.reply(&id).await {
                    return serde_json::from_slice::<Reply>(&reply);
                }
            }
        };
        let unanswered = |_| {
            let message =
                "the command is stored and will be applied, but its run has not answered yet; repeat it to learn how";
            Problem::new(tonic::Code::Unavailable, "command_pending", message)
        };
        timeout(PATIENCE, answered).await.map_err(unanswered)?.map_err(Problem::internal)?.map_err(|refusal| {
            match refusal {
                Refusal::NotFound { what, id } => Problem::not_found(&what, &id),
                Refusal::Invalid { code, message } => Problem::unprocessable(&code, message),
                Refusal::Conflict { code, message } => Problem::conflict(&code, message),
            }
        })
    }
}
