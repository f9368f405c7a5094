//! Saving, publishing, reading and resolving flows.

use std::sync::{Arc, Mutex};

use countersign_data::{Digest, json};
use countersign_host::{Caller, Kind, Problem, Role, link::Links};
use countersign_orchestrator::Orchestrator;
use countersign_proto::*;
use countersign_store::Store;
use futures::future::join_all;
use prost::Message;
use serde_json::json;
use tonic::{Code, Request, Response, Status, server::Grpc};
use tonic_prost::ProstCodec;
use tower::service_fn;

const PAY: &str = "\
metadata: { z: 1, a: 9007199254740993 }
nodes:
  - { type: RequestNode, id: start, position: { top: 1, left: 2 } }
  - { id: pay, type: AgenticAdapter, data: { mcp_capability: charge, args: { amount: 1 } } }
connections:
  - { source: start, target: pay }
";

/// One caller's view of an orchestrator.
#[derive(Clone)]
struct User {
    links: Links,
    caller: Caller,
    tools: Arc<Mutex<Vec<Tool>>>,
    _folder: Arc<tempfile::TempDir>,
}

impl User {
    async fn admin() -> Self {
        let (folder, links) = (tempfile::tempdir().unwrap(), Links::default());
        Orchestrator::new(Store::embedded(folder.path()).await.unwrap(), links.clone()).bind(&links);
        let tools = Arc::new(Mutex::new(vec![Tool { name: "charge".into(), ..Tool::default() }]));
        let listed = tools.clone();
        links.executor.bind_local(service_fn(move |request| {
            let reply = ListToolsResponse { items: listed.lock().unwrap().clone() };
            let list =
                service_fn(move |_: Request<ListToolsRequest>| std::future::ready(Ok(Response::new(reply.clone()))));
            async { Ok(Grpc::new(ProstCodec::default()).unary(list, request).await) }
        }));
        let (tenant, sub, roles) = ("default".into(), "admin".to_owned(), vec![Role::Admin]);
        let caller = Caller { tenant, azp: sub.clone(), sub, kind: Kind::Human, roles, scopes: vec![] };
        Self { links, caller, tools, _folder: Arc::new(folder) }
    }

    fn with(&self, kind: Kind, role: Role) -> Self {
        Self {
            caller: Caller { sub: role.to_string(), kind, roles: vec![role], ..self.caller.clone() },
            ..self.clone()
        }
    }

    async fn save(&self, id: &str, source: &str) -> Result<SaveFlowResponse, Status> {
        let request =
            SaveFlowRequest { caller: self.caller.to_wire(), flow_id: id.into(), source: source.to_owned().into() };
        self.links.orchestrator().save_flow(request).await.map(Response::into_inner)
    }

    async fn publish(&self, id: &str, version: u32) -> Result<(), Status> {
        let request = PublishFlowRequest { caller: self.caller.to_wire(), flow_id: id.into(), version };
        self.links.orchestrator().publish_flow(request).await.map(drop)
    }

    async fn get(&self, id: &str, version: u32) -> Result<GetFlowResponse, Status> {
        let request = GetFlowRequest { caller: self.caller.to_wire(), flow_id: id.into(), version };
        self.links.orchestrator().get_flow(request).await.map(Response::into_inner)
    }

    async fn list(&self, cursor: &str, limit: u32) -> Result<(Vec<String>, String), Status> {
        let request = ListFlowsRequest { caller: self.caller.to_wire(), cursor: cursor.into(), limit };
        let page = self.links.orchestrator().list_flows(request).await?.into_inner();
        Ok((page.items.into_iter().map(|flow| flow.id).collect(), page.next))
    }

    async fn versions(&self, id: &str, cursor: &str) -> Result<ListVersionsResponse, Status> {
        let request =
            ListVersionsRequest { caller: self.caller.to_wire(), flow_id: id.into(), cursor: cursor.into(), limit: 2 };
        self.links.orchestrator().list_versions(request).await.map(Response::into_inner)
    }

    async fn resolve(&self, id: &str, version: u32) -> Result<Vec<String>, Status> {
        let request = ResolveFlowRequest { tenant: self.caller.tenant.clone(), flow_id: id.into(), version };
        let pins = self.links.orchestrator().resolve_flow(request).await?.into_inner().pins;
        Ok(pins.iter().map(|pin| format!("{}@{}", pin.flow_id, pin.version)).collect())
    }

    /// Saves and publishes a flow that runs `subflows`.
    async fn release(&self, id: &str, subflows: &[&str]) -> Result<(), Status> {
        let nodes = subflows.iter().map(|flow| json!({"id": flow, "type": "SubflowNode", "data": {"flow": flow}}));
        let nodes: Vec<_> = [json!({"id": "start", "type": "RequestNode"})].into_iter().chain(nodes).collect();
        let connections: Vec<_> = subflows.iter().map(|flow| json!({"source": "start", "target": flow})).collect();
        let saved = self.save(id, &json!({"nodes": nodes, "connections": connections}).to_string()).await?;
        self.publish(id, saved.version).await
    }
}

fn code<T: std::fmt::Debug>(result: Result<T, Status>) -> String {
    Problem::from(result.unwrap_err()).code
}

fn problems(refusal: Result<(), Status>) -> Vec<FlowProblem> {
    let status = refusal.unwrap_err();
    let problem = Problem::from(status.clone());
    assert_eq!((problem.class, problem.code.as_str()), (Code::FailedPrecondition, "flow_has_problems"));
    SaveFlowResponse::decode(status.details()).unwrap().problems
}

#[tokio::test]
async fn a_document_is_kept_as_given_with_its_id_filled_in() {
    let admin = User::admin().await;
    assert_eq!(admin.save("pay", PAY).await.unwrap(), SaveFlowResponse { version: 1, problems: vec![] });
    let flow = admin.get("pay", 0).await.unwrap();
    let start = r#"{"flow_id":"pay","metadata":{"z":1,"a":9007199254740993},"nodes":[{"type":"RequestNode","id":"start","position":{"top":1,"left":2}}"#;
    assert!(flow.document_json.starts_with(start.as_bytes()), "{:?}", flow.document_json);
    assert_eq!(flow.version.unwrap().digest, Digest::of_value(&json::parse(&flow.document_json).unwrap()).to_string());
    let request = GetDocumentRequest { tenant: "default".into(), flow_id: "pay".into(), version: 1 };
    let document = admin.links.orchestrator().get_document(request).await.unwrap().into_inner();
    assert_eq!(document.document_json, flow.document_json);
}

#[tokio::test]
async fn a_text_that_is_not_this_flow_saves_nothing() {
    let admin = User::admin().await;
    for text in ["{\"nodes\": [", "[]", "hello", "{}"] {
        assert_eq!(code(admin.save("pay", text).await), "invalid_flow", "{text}");
    }
    assert!(admin.save("pay", "node: []").await.unwrap_err().message().ends_with("rename \"node\""));
    assert_eq!(code(admin.save("pay", &format!("flow_id: other\n{PAY}")).await), "flow_id_mismatch");
    assert_eq!(code(admin.save("../pay", PAY).await), "invalid_flow_id");
    assert!(admin.list("", 0).await.unwrap().0.is_empty());
}

#[tokio::test]
async fn saves_at_once_get_a_version_each() {
    let admin = User::admin().await;
    let saved = join_all((0..20).map(|_| admin.save("pay", PAY))).await;
    let mut versions: Vec<_> = saved.into_iter().map(|saved| saved.unwrap().version).collect();
    versions.sort_unstable();
    assert_eq!(versions, (1..=20).collect::<Vec<_>>());
}

#[tokio::test]
async fn the_next_run_uses_what_was_last_published() {
    let admin = User::admin().await;
    assert_eq!(code(admin.resolve("pay", 0).await), "flow_not_found");
    for _ in 0..3 {
        admin.save("pay", PAY).await.unwrap();
    }
    assert_eq!(code(admin.resolve("pay", 0).await), "flow_not_published");
    let publisher = admin.with(Kind::Human, Role::Publisher);
    for (user, version) in [(&admin, 1), (&admin, 2), (&publisher, 1)] {
        user.publish("pay", version).await.unwrap();
        assert_eq!(admin.resolve("pay", 0).await.unwrap(), [format!("pay@{version}")]);
    }
    assert_eq!(admin.resolve("pay", 3).await.unwrap(), ["pay@3"]);
    for version in [0, 4] {
        assert_eq!(code(admin.publish("pay", version).await), "version_not_found");
    }

    let first = admin.versions("pay", "").await.unwrap();
    let second = admin.versions("pay", &first.next).await.unwrap();
    let listed: Vec<_> = first.items.iter().chain(&second.items).map(|row| (row.version, &*row.published_by)).collect();
    assert_eq!((listed, &*second.next), (vec![(3, ""), (2, "admin"), (1, "publisher")], ""));
    assert_eq!(code(admin.versions("pay", "x").await), "invalid_cursor");
}

#[tokio::test]
async fn publishing_checks_against_todays_tools_and_names_the_line_as_saved() {
    let admin = User::admin().await;
    admin.save("pay", PAY).await.unwrap();
    admin.tools.lock().unwrap()[0].input_schema_json = r#"{"required": ["card"]}"#.into();
    assert_eq!(problems(admin.publish("pay", 1).await)[0].code, "bad_arguments");
    admin.tools.lock().unwrap().clear();
    let problem = &problems(admin.publish("pay", 1).await)[0];
    assert_eq!((problem.line, &*problem.code, &*problem.node), (4, "unknown_tool", "pay"));
    assert_eq!(code(admin.resolve("pay", 0).await), "flow_not_published");
    assert_eq!(admin.save("pay", PAY).await.unwrap().problems[0], *problem);
}

#[tokio::test]
async fn each_role_does_its_own_part_and_only_a_person_publishes() {
    let admin = User::admin().await;
    admin.save("draft", PAY).await.unwrap();
    for role in Role::ALL {
        let user = admin.with(Kind::Human, role);
        let allowed = [
            user.save("pay", PAY).await.is_ok(),
            user.publish("pay", 1).await.is_ok(),
            user.get("pay", 1).await.is_ok(),
            user.versions("pay", "").await.is_ok(),
        ];
        let listed = user.list("", 0).await.map(|(ids, _)| ids.len()).ok();
        let expected = match role {
            Role::Admin => ([true, true, true, true], Some(2)),
            Role::Author => ([true, false, true, true], Some(2)),
            Role::Publisher => ([false, true, true, true], Some(2)),
            Role::Auditor => ([false, false, true, true], Some(2)),
            Role::Runner => ([false; 4], Some(1)),
            Role::Approver => ([false; 4], None),
        };
        assert_eq!((allowed, listed), expected, "{role}");
    }
    for kind in [Kind::Service, Kind::Agent] {
        assert_eq!(code(admin.with(kind, Role::Admin).publish("pay", 1).await), "people_only");
    }
}

#[tokio::test]
async fn a_tenant_sees_only_its_own_flows() {
    let admin = User::admin().await;
    let mut other = admin.clone();
    other.caller.tenant = "other".into();
    for id in ["c", "a", "b"] {
        admin.release(id, &[]).await.unwrap();
    }
    assert_eq!(admin.list("", 2).await.unwrap(), (vec!["a".into(), "b".into()], "b".into()));
    assert_eq!(admin.list("b", 2).await.unwrap(), (vec!["c".into()], String::new()));
    admin.resolve("a", 0).await.unwrap();

    assert!(other.list("", 0).await.unwrap().0.is_empty());
    for refused in [code(other.get("a", 0).await), code(other.publish("a", 1).await), code(other.resolve("a", 0).await)]
    {
        assert_eq!(refused, "flow_not_found");
    }
    assert_eq!(problems(other.release("top", &["a"]).await)[0].code, "unknown_flow");
    assert_eq!(other.save("a", PAY).await.unwrap().version, 1);
}

#[tokio::test]
async fn a_run_pins_each_subflow_once_at_its_published_version() {
    let admin = User::admin().await;
    for (id, subflows) in [("c", &[][..]), ("b", &["c"]), ("a", &["c"]), ("top", &["a", "b", "c"]), ("c", &[])] {
        admin.release(id, subflows).await.unwrap();
    }
    admin.save("c", PAY).await.unwrap();
    assert_eq!(admin.resolve("top", 0).await.unwrap(), ["top@1", "a@1", "c@2", "b@1"]);
}

#[tokio::test]
async fn subflows_that_are_unpublished_or_form_a_cycle_are_refused() {
    let admin = User::admin().await;
    assert_eq!(problems(admin.release("a", &["b"]).await)[0].code, "unknown_flow");
    assert_eq!(code(admin.resolve("a", 1).await), "subflow_not_published");
    admin.release("b", &[]).await.unwrap();
    admin.publish("a", 1).await.unwrap();
    let problem = &problems(admin.release("b", &["a"]).await)[0];
    assert!(problem.code == "subflow_cycle" && problem.message.starts_with("b runs a runs b:"), "{problem:?}");
    assert_eq!(code(admin.resolve("b", 2).await), "subflow_cycle");
    assert_eq!(admin.resolve("a", 0).await.unwrap(), ["a@1", "b@1"]);
}

#[tokio::test]
async fn subflows_nest_eight_deep_by_their_longest_route() {
    let admin = User::admin().await;
    admin.release("f0", &[]).await.unwrap();
    for level in 1..=8 {
        admin.release(&format!("f{level}"), &[&format!("f{}", level - 1)]).await.unwrap();
    }
    assert_eq!(admin.resolve("f8", 0).await.unwrap().len(), 9);
    assert_eq!(problems(admin.release("f9", &["f1", "f8"]).await)[0].code, "subflow_too_deep");
    admin.release("leaf", &[]).await.unwrap();
    admin.release("f0", &["leaf"]).await.unwrap();
    assert_eq!(code(admin.resolve("f8", 0).await), "subflow_too_deep");
}
