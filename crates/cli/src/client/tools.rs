//! `countersign tools`.

use anyhow::{Context, Result};
use countersign_data::did_you_mean;
use countersign_gateway::wire::Tool;

use super::Api;
use crate::terminal::{BOLD, Text, brief};

#[derive(clap::Subcommand)]
pub enum Command {
    /// List the tools
    List,
    /// Show a tool with its schemas
    Show { tool: String },
}

impl Command {
    pub async fn run(self, api: Api) -> Result<()> {
        let tools = api.list::<Tool>(&["tools"], &(), None).await?;
        let Self::Show { tool: name } = self else {
            return api.table(&tools, "No tool is configured.", ["TOOL", "EFFECT", "HEALTH", "DESCRIPTION"], |it| {
                [it.name.clone(), it.effect.clone(), it.health.clone(), brief(&it.description, 70)]
            });
        };
        let tool = tools.items.iter().find(|tool| tool.name == name).with_context(|| {
            format!("there is no tool {name:?}{}", did_you_mean(&name, tools.items.iter().map(|it| it.name.as_str())))
        })?;
        let text = Text::new()
            .line(BOLD, format_args!("Tool {name}"))
            .field("does", &tool.description)
            .field("effect", &tool.effect)
            .field("health", &tool.health)
            .json_field("takes", &tool.input_schema)
            .json_field("gives", &tool.output_schema)
            .json_field("hints", &tool.hints)
            .field("digest", &tool.digest);
        api.print(tool, text)
    }
}
