//! Sends requests to the gateway, and prints its replies as text or JSON.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use countersign_gateway::wire::{List, Problem};
use countersign_host::{Page, tls};
use reqwest::{
    Certificate, Client, ClientBuilder, Method, RequestBuilder, Response, StatusCode, Url,
    header::{AUTHORIZATION, HeaderValue},
    redirect,
};
use serde::{Serialize, de::DeserializeOwned};

use crate::terminal::{DIM, Text};

/// Several of a stream's keep-alive periods.
const SILENCE: Duration = Duration::from_secs(60);

/// A request that did not succeed.
#[derive(Debug, thiserror::Error)]
pub enum Failure {
    #[error("no answer from {0}; is `countersign up` running there? Set COUNTERSIGN_URL to reach another ({1})")]
    Unreachable(String, String),
    #[error("{1}")]
    Refused(StatusCode, String),
}

impl Failure {
    pub fn may_pass(&self) -> bool {
        match self {
            Self::Unreachable(..) => true,
            Self::Refused(status, _) => status.is_server_error() || *status == StatusCode::TOO_MANY_REQUESTS,
        }
    }
}

/// A client that follows no redirect. It trusts the authorities in the file `COUNTERSIGN_CA`, or else the system's.
pub fn client_for(url: &Url) -> Result<ClientBuilder> {
    let http = Client::builder().redirect(redirect::Policy::none());
    Ok(match std::env::var_os("COUNTERSIGN_CA").filter(|file| !file.is_empty()) {
        // A proxy could read the key, and a machine with no certificates has no need of them here.
        _ if url.scheme() == "http" => http.no_proxy().tls_certs_only([]),
        Some(file) => {
            let authorities = tls::certificates(file.as_ref()).context("COUNTERSIGN_CA")?;
            http.tls_certs_only(
                authorities.iter().map(|der| Certificate::from_der(der)).collect::<Result<Vec<_>, _>>()?,
            )
        }
        None => http,
    })
}

pub struct Api {
    http: Client,
    base: Url,
    pub json: bool,
}

impl Api {
    pub fn new(url: &str, token: &str, json: bool) -> Result<Self> {
        let base = Url::parse(url).ok().filter(|url| ["http", "https"].contains(&url.scheme()));
        let base = base.context("the gateway's URL (--url or COUNTERSIGN_URL) must be like http://127.0.0.1:7470")?;
        let mut bearer = HeaderValue::try_from(format!("Bearer {token}")).context("COUNTERSIGN_TOKEN is not a key")?;
        bearer.set_sensitive(true);
        let http = client_for(&base)?
            .default_headers([(AUTHORIZATION, bearer)].into_iter().collect())
            .connect_timeout(Duration::from_secs(10))
            .read_timeout(SILENCE);
        Ok(Self { http: http.build()?, base, json })
    }

    /// A request to `/v1/` and then `path`, whose parts stay one segment each.
    pub fn request(&self, method: Method, path: &[&str]) -> Result<RequestBuilder> {
        if let Some(part) = path.iter().find(|part| ["", ".", ".."].contains(part)) {
            bail!("{part:?} is not an id");
        }
        let mut url = self.base.clone();
        url.path_segments_mut().expect("an HTTP URL has a path").pop_if_empty().push("v1").extend(path);
        Ok(self.http.request(method, url))
    }

    pub async fn send(&self, request: RequestBuilder) -> Result<Response, Failure> {
        let response = request.send().await.map_err(|error| {
            let cause = anyhow!(error.without_url()).root_cause().to_string();
            Failure::Unreachable(self.origin(), cause)
        })?;
        let status = response.status();
        if status.is_success() {
            return Ok(response);
        }
        let message = match response.json::<Problem>().await {
            Ok(problem) if status == StatusCode::UNAUTHORIZED => format!("{}; check COUNTERSIGN_TOKEN", problem.detail),
            Ok(problem) => format!("{} ({})", problem.detail, problem.code),
            Err(_) => format!("{} answered {status}; is it a Countersign gateway?", self.origin()),
        };
        Err(Failure::Refused(status, message))
    }

    fn origin(&self) -> String {
        self.base.origin().ascii_serialization()
    }

    pub async fn read<T: DeserializeOwned>(&self, request: RequestBuilder) -> Result<T> {
        let reply = self.send(request).await?.json().await.map_err(reqwest::Error::without_url);
        reply.with_context(|| format!("cannot read the reply of {}", self.origin()))
    }

    pub async fn get<T: DeserializeOwned>(&self, path: &[&str]) -> Result<T> {
        self.read(self.request(Method::GET, path)?).await
    }

    pub async fn post<T: DeserializeOwned>(&self, path: &[&str], body: &impl Serialize) -> Result<T> {
        self.read(self.request(Method::POST, path)?.json(body)).await
    }

    /// Follows a list's pages to its end, or until it holds `most` items.
    pub async fn list<T: DeserializeOwned>(
        &self,
        path: &[&str],
        filter: &impl Serialize,
        most: Option<usize>,
    ) -> Result<List<T>> {
        let (mut list, most) = (List { items: Vec::new(), next: None }, most.unwrap_or(usize::MAX));
        ensure!(most > 0, "the limit must be 1 or more");
        loop {
            let limit = (most - list.items.len()).min(Page::DEFAULT as usize);
            let request = self.request(Method::GET, path)?.query(filter).query(&[("limit", limit)]);
            let page: List<T> = self.read(request.query(&[("cursor", list.next)])).await?;
            list.items.extend(page.items);
            list.next = page.next;
            if list.next.is_none() || list.items.len() >= most {
                return Ok(list);
            }
        }
    }

    /// Prints a reply as JSON, or else `text`.
    pub fn print(&self, reply: &impl Serialize, text: Text) -> Result<()> {
        Ok(if self.json { Text::new().json(reply) } else { text }.out()?)
    }

    /// Prints a list as JSON, or else as a table, or as `nothing` where it is empty.
    pub fn table<T: Serialize, const N: usize>(
        &self,
        list: &List<T>,
        nothing: &str,
        header: [&str; N],
        row: impl Fn(&T) -> [String; N],
    ) -> Result<()> {
        let text = match &list.items[..] {
            [] => Text::new().line(DIM, nothing),
            items => Text::new().table(header, items.iter().map(row)),
        };
        self.print(list, if list.next.is_some() { text.line(DIM, "There are more; see --limit.") } else { text })
    }
}
