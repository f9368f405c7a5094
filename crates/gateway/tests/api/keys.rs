//! Keys: who may make them, and when they stop working.

use countersign_gateway::Gateway;
use countersign_host::{
    Kind, Role,
    config::{Config, KeyConfig},
    link::Links,
};
use countersign_store::Store;
use futures::future::join_all;
use serde_json::{Value, json};

use crate::stage::{Stage, json, problem, text};

fn admin(tenant: &str) -> Value {
    json!({"subject": "second", "kind": "human", "roles": ["admin"], "tenant": tenant})
}

async fn own_path(stage: &Stage) -> String {
    format!("/v1/keys/{}", json(stage.call("GET /v1/me"), 200).await["id"].as_str().unwrap())
}

#[tokio::test]
async fn of_many_first_starts_one_makes_a_key() {
    let folder = tempfile::tempdir().unwrap();
    let store = Store::embedded(folder.path()).await.unwrap();
    let start = async |_| {
        let gateway = Gateway::open(&Config::default(), store.clone(), Links::default()).await.unwrap();
        gateway.first_key().await.unwrap()
    };
    assert_eq!(join_all((0..10).map(start)).await.into_iter().flatten().count(), 1);
}

#[tokio::test]
async fn no_token_or_ticket_reaches_the_disk() {
    let stage = Stage::new().await;
    stage.set_run("running");
    let (_, token) = stage.key(json!({"subject": "findable", "kind": "service"})).await;
    let ticket = json(stage.call("POST /v1/runs/r1/tickets"), 201).await["ticket"].as_str().unwrap().to_owned();
    let files =
        std::fs::read_dir(stage.folder.path()).unwrap().map(|file| std::fs::read(file.unwrap().path()).unwrap());
    let disk = String::from_utf8_lossy(&files.flatten().collect::<Vec<_>>()).into_owned();
    assert_eq!(
        ["findable", &stage.admin, &token, &ticket].map(|text| disk.contains(text)),
        [true, false, false, false]
    );
}

#[tokio::test]
async fn a_key_works_until_the_moment_it_is_revoked() {
    let stage = Stage::new().await;
    let (path, token) =
        stage.key(json!({"subject": "shop", "kind": "agent", "roles": ["runner"], "scopes": ["a"]})).await;
    let me = json(stage.by(&token, "GET /v1/me"), 200).await;
    let shown = ["subject", "kind", "roles", "scopes", "tenant", "created_by", "token"].map(|field| &me[field]);
    assert_eq!(json!(shown), json!(["shop", "agent", ["runner"], ["a"], "default", "admin", null]));
    text(stage.call(&format!("DELETE {path}")), 204).await;
    problem(stage.by(&token, "GET /v1/me"), 401, "unauthenticated").await;
    problem(stage.call(&format!("DELETE {path}")), 404, "key_not_found").await;
    assert_eq!(json(stage.call("GET /v1/keys"), 200).await["items"].as_array().unwrap().len(), 1);
}

#[tokio::test]
async fn only_a_human_admin_manages_keys() {
    let stage = Stage::new().await;
    for (kind, role, code) in [("service", "admin", "people_only"), ("human", "publisher", "missing_role")] {
        let (path, token) = stage.key(json!({"subject": "s", "kind": kind, "roles": [role]})).await;
        for line in ["POST /v1/keys", "GET /v1/keys", &format!("DELETE {path}")] {
            problem(stage.by(&token, line).json(&admin("default")), 403, code).await;
        }
    }
}

#[tokio::test]
async fn only_operators_reach_into_another_tenant() {
    let stage = Stage::new().await;
    let (path, token) = stage.key(admin("acme")).await;
    problem(stage.by(&token, "POST /v1/keys").json(&admin("default")), 403, "other_tenant").await;
    problem(stage.by(&token, "GET /v1/keys?tenant=default"), 403, "other_tenant").await;
    problem(stage.by(&token, &format!("DELETE {}", own_path(&stage).await)), 404, "key_not_found").await;
    let made = json(stage.by(&token, "POST /v1/keys").json(&json!({"subject": "s", "kind": "service"})), 201).await;
    assert_eq!(made["tenant"], "acme");
    let listed = json(stage.by(&token, "GET /v1/keys"), 200).await;
    assert_eq!(listed["items"].as_array().unwrap().len(), 2);
    assert_eq!(json(stage.call("GET /v1/keys?tenant=acme"), 200).await, listed);

    problem(stage.by(&token, &format!("DELETE {path}")), 409, "last_admin_key").await;
    text(stage.call(&format!("DELETE {path}")), 204).await;
}

#[tokio::test]
async fn admins_who_all_leave_at_once_leave_one_behind() {
    let stage = Stage::new().await;
    stage.key(json!({"subject": "robot", "kind": "service", "roles": ["admin"]})).await;
    let mut keys = join_all((0..7).map(|_| stage.key(admin("default")))).await;
    keys.push((own_path(&stage).await, stage.admin.clone()));
    let replies = join_all(keys.iter().map(|(path, token)| stage.by(token, &format!("DELETE {path}")).send())).await;
    let statuses: Vec<_> = replies.into_iter().map(|reply| reply.unwrap().status().as_u16()).collect();
    assert_eq!(statuses.iter().filter(|status| **status == 204).count(), 7);
    let (_, survivor) = &keys[statuses.iter().position(|status| *status == 409).unwrap()];
    json(stage.by(survivor, "GET /v1/keys"), 200).await;
}

#[tokio::test]
async fn a_misleading_name_makes_no_key() {
    let stage = Stage::new().await;
    for (field, value) in
        [("subject", json!("")), ("subject", json!("a\nb")), ("tenant", json!("../x")), ("scopes", json!([" "]))]
    {
        let mut body = admin("default");
        body[field] = value;
        let detail = problem(stage.call("POST /v1/keys").json(&body), 400, "invalid_body").await;
        assert!(detail.contains(field.trim_end_matches('s')), "{detail}");
    }
}

#[tokio::test]
async fn a_key_in_the_config_stands_in_for_the_first_and_cannot_be_revoked() {
    // Cargo sets this variable, and a test cannot safely set one.
    let (token_env, token) = ("CARGO_PKG_NAME".to_owned(), env!("CARGO_PKG_NAME"));
    let (subject, tenant) = ("operator".to_owned(), "default".to_owned());
    let key = KeyConfig { subject, kind: Kind::Human, roles: vec![Role::Admin], scopes: vec![], tenant, token_env };
    let mut stage = Stage::with(Config { keys: vec![key], ..Config::default() }).await;
    assert_eq!(std::mem::replace(&mut stage.admin, token.to_owned()), "");
    problem(stage.call(&format!("DELETE {}", own_path(&stage).await)), 409, "key_in_config").await;

    let (path, _) = stage.key(admin("default")).await;
    let first = json(stage.call("GET /v1/keys?limit=1"), 200).await;
    let second =
        json(stage.call(&format!("GET /v1/keys?limit=1&cursor={}", first["next"].as_str().unwrap())), 200).await;
    let seen = json!([first["items"][0]["in_config"], second["items"][0]["subject"], second["next"]]);
    assert_eq!(seen, json!([true, "second", null]));
    text(stage.call(&format!("DELETE {path}")), 204).await;
}

#[tokio::test]
async fn a_key_made_in_code_is_the_caller_it_was_made_for() {
    let stage = Stage::new().await;
    let caller = json!({"tenant": "t", "sub": "s", "azp": "z", "kind": "agent", "roles": ["runner"], "scopes": ["x"]});
    let caller: countersign_host::Caller = serde_json::from_value(caller).unwrap();
    let (token, mut reads) = (stage.gateway.create_key(caller.clone()).await.unwrap(), stage.set_run("running"));
    json(stage.by(&token, "GET /v1/runs/r1"), 200).await;
    assert_eq!(reads.try_recv().unwrap().caller, caller.to_wire());
}
