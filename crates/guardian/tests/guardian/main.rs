//! The guardian, as its callers see it.

mod checks;
mod decisions;
mod rego;
mod service;

use countersign_proto::JudgeCallRequest;

fn files(texts: &[(&str, &str)]) -> Vec<(String, Vec<u8>)> {
    texts.iter().map(|(name, text)| ((*name).to_owned(), text.as_bytes().to_vec())).collect()
}

/// A flow's call to `charge`.
fn call(args: &str) -> JudgeCallRequest {
    JudgeCallRequest {
        tenant: "default".into(),
        sub: "operator".into(),
        azp: "console".into(),
        scopes: vec!["payments:write".into()],
        flow: "refund".into(),
        origin: "flow".into(),
        tool: "charge".into(),
        effect: "once".into(),
        args_json: args.to_owned().into(),
        history_json: Default::default(),
    }
}

/// A file of package `countersign`, whose first rule is on line 2.
fn policy(rules: &str) -> String {
    format!("package countersign\n{rules}\n")
}
