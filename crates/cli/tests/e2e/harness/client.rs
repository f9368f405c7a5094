//! Speaks the public HTTP API with one key. It shares no code with the product's own client.

use std::sync::LazyLock;

use reqwest::{Method, RequestBuilder, Response};
use serde_json::{Value, json};

use super::{PATIENCE, eventually, text};

/// It keeps no idle connection, since one would outlive a killed server.
static HTTP: LazyLock<reqwest::Client> = LazyLock::new(|| {
    let builder = reqwest::Client::builder().no_proxy().tls_certs_only([]);
    builder.pool_max_idle_per_host(0).timeout(PATIENCE).build().unwrap()
});

#[derive(Debug)]
pub struct Reply {
    pub status: u16,
    /// A string, where the body is not JSON.
    pub body: Value,
}

impl Reply {
    pub async fn to(request: RequestBuilder) -> Self {
        Self::try_to(request).await.unwrap()
    }

    pub async fn try_to(request: RequestBuilder) -> reqwest::Result<Self> {
        let response = request.send().await?;
        let (status, body) = (response.status().as_u16(), response.text().await?);
        Ok(Self { status, body: serde_json::from_str(&body).unwrap_or(Value::String(body)) })
    }

    /// The body of a reply that must have succeeded.
    #[track_caller]
    pub fn ok(self) -> Value {
        assert!((200..300).contains(&self.status), "{self:?}");
        self.body
    }

    /// The problem document of a reply that must have `status`.
    #[track_caller]
    pub fn refused(self, status: u16) -> Value {
        assert!(self.status == status && self.body["code"].is_string(), "expected a {status} problem: {self:?}");
        self.body
    }
}

#[derive(Clone)]
pub struct Client {
    url: String,
    token: String,
}

impl Client {
    pub fn new(url: &str, token: &str) -> Self {
        Self { url: url.to_owned(), token: token.to_owned() }
    }

    pub fn request(&self, method: Method, path: &str) -> RequestBuilder {
        HTTP.request(method, format!("{}{path}", self.url)).bearer_auth(&self.token)
    }

    pub async fn get(&self, path: &str) -> Reply {
        Reply::to(self.request(Method::GET, path)).await
    }

    pub async fn post(&self, path: &str, body: Value) -> Reply {
        Reply::to(self.request(Method::POST, path).json(&body)).await
    }

    /// Every page of a list.
    pub async fn list(&self, path: &str) -> Vec<Value> {
        let (mut items, mut request) = (Vec::new(), self.request(Method::GET, path));
        loop {
            let page = Reply::to(request).await.ok();
            items.extend_from_slice(page["items"].as_array().unwrap());
            let Some(next) = page["next"].as_str() else { return items };
            request = self.request(Method::GET, path).query(&[("cursor", next)]);
        }
    }

    pub async fn save(&self, flow: &Value) -> Reply {
        Reply::to(self.request(Method::PUT, &format!("/v1/flows/{}", text(flow, "flow_id"))).json(flow)).await
    }

    pub async fn publish(&self, flow: &Value) {
        let saved = self.save(flow).await.ok();
        assert_eq!(saved["problems"], json!([]));
        let path = format!("/v1/flows/{}/publish", text(flow, "flow_id"));
        self.post(&path, json!({"version": saved["version"]})).await.ok();
    }

    /// The request that starts a run and waits until it ends or needs a person.
    pub fn starting(&self, flow: &str) -> RequestBuilder {
        self.request(Method::POST, &format!("/v1/flows/{flow}/runs?wait=60")).header("content-type", "application/json")
    }

    /// Runs a flow until it ends or needs a person.
    pub async fn run(&self, flow: &str, input: Value) -> Value {
        Reply::to(self.starting(flow).json(&input)).await.ok()
    }

    /// Starts a run without waiting.
    pub async fn start(&self, flow: &str, input: Value) -> Value {
        self.post(&format!("/v1/flows/{flow}/runs"), input).await.ok()
    }

    /// The run as it is now.
    pub async fn reread(&self, run: &Value) -> Value {
        self.get(&format!("/v1/runs/{}", text(run, "id"))).await.ok()
    }

    /// Cancels, pauses, resumes, retries or rolls back.
    pub async fn control(&self, run: &Value, action: &str) -> Reply {
        Reply::to(self.request(Method::POST, &format!("/v1/runs/{}/{action}", text(run, "id")))).await
    }

    /// Waits for the run to end, which it must do with `status`.
    pub async fn ends(&self, run: &Value, status: &str) -> Value {
        let ended = |run: &Value| matches!(text(run, "status"), "completed" | "failed" | "cancelled");
        let run = eventually("the run to end", async || Some(self.reread(run).await).filter(ended)).await;
        assert_eq!(run["status"], status, "{run}");
        run
    }

    /// The run's pending `approvals` or open `incidents`.
    pub async fn open(&self, what: &str, run: &Value) -> Vec<Value> {
        self.list(&format!("/v1/{what}?run={}", text(run, "id"))).await
    }

    pub async fn approval(&self, run: &Value) -> Value {
        eventually("an approval", async || self.open("approvals", run).await.pop()).await
    }

    pub async fn incident(&self, run: &Value) -> Value {
        eventually("an incident", async || self.open("incidents", run).await.pop()).await
    }

    pub async fn decide(&self, approval: &Value, decision: &str) -> Reply {
        self.decide_with(approval, json!({"decision": decision})).await
    }

    /// Sends `body` with the approval's digest.
    pub async fn decide_with(&self, approval: &Value, mut body: Value) -> Reply {
        body["digest"] = approval["digest"].clone();
        self.post(&format!("/v1/approvals/{}", text(approval, "id")), body).await
    }

    pub async fn resolve(&self, incident: &Value, body: Value) -> Reply {
        self.post(&format!("/v1/incidents/{}", text(incident, "id")), body).await
    }

    /// Opens the run's stream, after the event with the id `last`.
    pub async fn stream(&self, run: &Value, last: Option<&str>) -> Stream {
        let mut request = self.request(Method::GET, &format!("/v1/runs/{}/events", text(run, "id")));
        if let Some(last) = last {
            request = request.header("Last-Event-ID", last);
        }
        Stream { response: request.send().await.unwrap().error_for_status().unwrap(), unread: String::new() }
    }

    /// Every event of a run, once it has ended.
    pub async fn events(&self, run: &Value) -> Vec<Value> {
        self.stream(run, None).await.until(None).await.into_iter().map(|(_, event)| event).collect()
    }
}

/// Server-sent events.
pub struct Stream {
    response: Response,
    unread: String,
}

impl Stream {
    /// Each event with its id, up to the first of the type `last`, or else to the end.
    pub async fn until(&mut self, last: Option<&str>) -> Vec<(String, Value)> {
        let mut events = Vec::new();
        loop {
            while let Some(end) = self.unread.find("\n\n") {
                let block: String = self.unread.drain(..end + 2).collect();
                let field = |name| block.lines().find_map(|line| line.strip_prefix(name)).map(str::trim);
                let Some(data) = field("data:") else { continue };
                let event: Value = serde_json::from_str(data).unwrap();
                let found = last == Some(text(&event, "type"));
                events.push((field("id:").unwrap().to_owned(), event));
                if found {
                    return events;
                }
            }
            match self.response.chunk().await.unwrap() {
                Some(chunk) => self.unread += &String::from_utf8_lossy(&chunk),
                None if last.is_none() => return events,
                None => panic!("the stream ended with no {last:?}: {events:?}"),
            }
        }
    }
}
