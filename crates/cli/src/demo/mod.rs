//! `countersign demo`: the payment flow and policy, on example processors and a data folder that is thrown away.

mod processors;

use std::{net::SocketAddr, path::Path};

use anyhow::{Context, Result};
use countersign_gateway::wire::{Approval, Run};
use countersign_host::config::Config;
use serde_json::json;
use tokio::net::TcpListener;

use crate::{
    client::{Api, flows, runs},
    files::FlowFile,
    init::write_new,
    progress::Progress,
    services::stop_signal,
    terminal::{BOLD, DIM, PLAIN, Text, compact, program, quoted},
    up::Server,
};

const FLOW: &str = "flows/payment.yaml";

const PAYMENTS: [(&str, u32, &str); 5] = [
    ("An ordinary payment goes through the primary processor", 120, processors::GOOD),
    ("The primary is down, so the fallback takes it", 80, processors::PRIMARY_DOWN),
    ("A declined card is final: no other processor is asked", 45, processors::DECLINED),
    ("The policy refuses a card that scores as fraud: no charge is sent", 900, processors::STOLEN),
    ("Above 5,000, the charge waits for a person", 7500, processors::GOOD),
];

#[derive(clap::Args)]
pub struct Demo {
    /// The IP address and port to serve on; port 0 takes a free one [default: 127.0.0.1:7470]
    #[arg(long, value_name = "ADDR")]
    listen: Option<SocketAddr>,
}

impl Demo {
    pub async fn run(self) -> Result<()> {
        let stop = stop_signal()?;
        let folder = tempfile::Builder::new().prefix("countersign-demo-").tempdir()?;
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        let settings = include_str!("../../../../flows/countersign.toml");
        let settings = settings.replace("processors.example", &listener.local_addr()?.to_string());
        tokio::spawn(axum::serve(listener, processors::routes()).into_future());
        let files = [
            ("flows/countersign.toml", settings.as_str()),
            (FLOW, include_str!("../../../../flows/payment.yaml")),
            ("policies/payment.rego", include_str!("../../../../policies/payment.rego")),
        ];
        write_new(folder.path(), &files)?;

        // Variables that point at a real installation must not lead example payments there.
        let Config { tools, gateway, .. } = Config::load(Some(&folder.path().join("flows/countersign.toml")))?;
        let mut config = Config { tools, gateway, ..Config::default() };
        config.store.data = folder.path().join("data");
        config.policies.dir = Some(folder.path().join("policies"));
        config.gateway.listen = self.listen.unwrap_or(config.gateway.listen);
        let server = Server::start(&config, &stop).await?;
        let toured = stop.run_until_cancelled(tour(&server, folder.path())).await.unwrap_or(Ok(()));
        if toured.is_err() {
            stop.cancel();
        }
        toured.and(server.stopped().await)
    }
}

async fn tour(server: &Server, folder: &Path) -> Result<()> {
    let token = server.gateway.first_key().await?.context("the demo's data folder already has a key")?;
    let api = Api::new(&server.url, &token, false)?;
    let saved = flows::save(&api, &FlowFile::read(&folder.join(FLOW))?).await?;
    flows::publish(&api, "payment", saved.version).await?;
    Text::new()
        .line(BOLD, "Five payments through one flow and one policy")
        .line(DIM, "The processors are examples and move no money. Everything else is the real thing.")
        .line(DIM, format_args!("The flow, policy and config are in {}", folder.display()))
        .out()?;

    let mut held = None;
    for (number, (title, amount, card)) in (1..).zip(PAYMENTS) {
        let input = json!({"amount": amount, "card": card});
        Text::new().end().line(BOLD, format_args!("{number}. {title}")).field("input", &input).out()?;
        let Run { id, .. } = api.post(&["flows", "payment", "runs"], &input).await?;
        let mut progress = Progress::default();
        runs::follow(&api, &id, |event, _| {
            progress.line(event).out()?;
            held = event.approval.clone();
            Ok(!event.concerns_a_person())
        })
        .await?;
        let run: Run = api.get(&["runs", &id]).await?;
        run.output.iter().fold(Text::new(), |text, output| text.field("output", compact(output))).out()?;
    }

    let Approval { id, run_id, .. } = api.get(&["approvals", &held.context("no payment was held")?]).await?;
    let (program, [bundle, key]) =
        (program(), ["run.jsonl", "key.pem"].map(|name| quoted(folder.join(name).display())));
    let text = Text::new()
        .end()
        .line(BOLD, "That person is you. In another terminal, approve it and see it paid:")
        .then(server.exports(&token))
        .command(format_args!("{program} approvals approve {id}"))
        .command(format_args!("{program} runs watch {run_id}"))
        .end()
        .line(BOLD, "Then export its record, and verify it as an outsider would, offline:")
        .command(format_args!("{program} evidence export {run_id} > {bundle}"))
        .command(format_args!("{program} evidence key > {key}"))
        .command(format_args!("{program} evidence verify {bundle} --key {key}"))
        .end()
        .line(BOLD, "The same key fetches the API's OpenAPI document:")
        .command(r#"curl -H "Authorization: Bearer $COUNTERSIGN_TOKEN" "$COUNTERSIGN_URL/openapi.json""#)
        .end()
        .line(PLAIN, "Ctrl-C stops the demo and deletes its data.");
    Ok(text.out()?)
}
