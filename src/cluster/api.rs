//! Requests on raw paths, with answers read into whatever type the caller names. Nothing here retries a failure.

use std::fmt::Write as _;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use bytes::Bytes;
use futures_util::TryStreamExt;
use http::header::{ACCEPT, CONTENT_TYPE, DATE, RETRY_AFTER, USER_AGENT};
use http::{HeaderMap, Method, Request, Response};
use jiff::Timestamp;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::time::{Instant, timeout};

use super::counters::Counters;
use super::error::Status;
use super::session::{Session, Sessions};
use super::transport::{Body, Terms};
use super::{Access, Error, ErrorKind, RequestCount};

pub const NODES: &str = "/api/v1/nodes";

const AGENT: &str = concat!("nodegate/", env!("CARGO_PKG_VERSION"));
const PATIENCE: Duration = Duration::from_secs(30);
const PAGE: &str = "250";
const BODY_LIMIT: usize = 256 << 20;
/// The `Date` of a slower answer says too little about the server's clock to replace an earlier one.
const PROMPT: Duration = Duration::from_secs(1);

/// Clones share one connection.
#[derive(Clone)]
pub struct Api {
    shared: Arc<Shared>,
    terms: Terms,
}

struct Shared {
    sessions: Sessions,
    counters: Counters,
    clock: Mutex<Option<(Timestamp, Instant)>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Patch {
    Strategic,
    Merge,
    Json,
}

#[derive(Clone, Debug)]
pub struct Listing<T> {
    pub items: Vec<T>,
    /// Where a watch goes on from.
    pub resource_version: String,
}

#[derive(Deserialize)]
struct Page<T> {
    metadata: PageMetadata,
    items: Option<Vec<T>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct PageMetadata {
    resource_version: String,
    r#continue: String,
}

pub(super) struct Call<'a> {
    verb: &'static str,
    method: Method,
    path: &'a str,
    content_type: &'static str,
    body: Bytes,
}

impl<'a> Call<'a> {
    pub fn read(verb: &'static str, path: &'a str) -> Self {
        Self { verb, method: Method::GET, path, content_type: "application/json", body: Bytes::new() }
    }
}

impl Api {
    /// Finds and reads the credentials. The first request dials.
    pub async fn connect(access: &Access) -> Result<Self, Error> {
        Self::open(access, None, None).await
    }

    /// `node_name` is the one to impersonate, where that is asked for.
    pub(super) async fn open(access: &Access, text: Option<Arc<str>>, node_name: Option<&str>) -> Result<Self, Error> {
        let sessions = Sessions::open(access, text, node_name).await?;
        let shared = Shared { sessions, counters: Counters::default(), clock: Mutex::default() };
        Ok(Self { shared: Arc::new(shared), terms: Terms::within(PATIENCE) })
    }

    /// The same connection, with another deadline for each answer. A server that is strained gets longer.
    #[must_use]
    pub fn with_patience(&self, patience: Duration) -> Self {
        Self { shared: self.shared.clone(), terms: Terms { patience, ..self.terms } }
    }

    /// The same connection, for requests whose slowness must not change how the others are treated.
    pub(super) fn aside(&self) -> Self {
        Self { shared: self.shared.clone(), terms: Terms { judges_server: false, ..self.terms } }
    }

    /// The name in the client certificate, else the lower-cased host name.
    pub fn default_node_name(&self) -> String {
        self.session().default_node_name.clone()
    }

    /// Where the credentials are from, for messages.
    pub fn source(&self) -> String {
        self.shared.sessions.source.to_string()
    }

    /// The API server's clock, once it has answered promptly.
    pub fn server_time(&self) -> Option<Timestamp> {
        self.clock_within(Duration::MAX)
    }

    /// The API server's clock if it is known, else this machine's.
    pub fn now(&self) -> Timestamp {
        self.server_time().unwrap_or_else(Timestamp::now)
    }

    pub fn counters(&self) -> Vec<RequestCount> {
        self.shared.counters.read()
    }

    pub async fn get<T: DeserializeOwned>(&self, path: &str) -> Result<T, Error> {
        self.fetch(Call::read("get", path)).await
    }

    /// Every item, page by page, as of now and never from a stale cache. The path may have a query.
    pub async fn list<T: DeserializeOwned>(&self, path: &str) -> Result<Listing<T>, Error> {
        let (mut items, mut next) = (Vec::new(), String::new());
        loop {
            let path = with_query(path, &[("limit", PAGE), ("continue", &next)]);
            let Page { metadata, items: more } = self.fetch(Call::read("list", &path)).await?;
            items.extend(more.into_iter().flatten());
            if metadata.r#continue.is_empty() {
                return Ok(Listing { items, resource_version: metadata.resource_version });
            }
            next = metadata.r#continue;
        }
    }

    pub async fn patch<T: DeserializeOwned>(&self, path: &str, kind: Patch, patch: &Value) -> Result<T, Error> {
        let content_type = match kind {
            Patch::Strategic => "application/strategic-merge-patch+json",
            Patch::Merge => "application/merge-patch+json",
            Patch::Json => "application/json-patch+json",
        };
        self.fetch(Call { verb: "patch", method: Method::PATCH, path, content_type, body: patch.to_string().into() })
            .await
    }

    pub async fn create<T: DeserializeOwned>(&self, collection: &str, object: &Value) -> Result<T, Error> {
        self.fetch(Call { method: Method::POST, body: object.to_string().into(), ..Call::read("create", collection) })
            .await
    }

    pub(super) fn session(&self) -> Arc<Session> {
        self.shared.sessions.current()
    }

    /// Takes up credentials that have changed on disk or are about to expire.
    pub(super) async fn renew(&self) -> Result<bool, Error> {
        self.shared.sessions.renew(&self.session(), false).await
    }

    /// The server's clock, if an answer no older than `age` has told it.
    pub(super) fn clock_within(&self, age: Duration) -> Option<Timestamp> {
        let (time, at) = (*self.shared.clock.lock().unwrap_or_else(PoisonError::into_inner))?;
        time.checked_add(at.elapsed()).ok().filter(|_| at.elapsed() <= age)
    }

    async fn fetch<T: DeserializeOwned>(&self, call: Call<'_>) -> Result<T, Error> {
        let body = self.collect(self.call(&call).await?).await?;
        serde_json::from_slice(&body).map_err(Error::garbled)
    }

    /// The body of a successful answer. Any sign that the credentials are out of date has them read again.
    pub(super) async fn call(&self, call: &Call<'_>) -> Result<Body, Error> {
        let session = self.session();
        let error = match Box::pin(self.send(&session, call)).await {
            Err(error) if error.kind == ErrorKind::Unauthorized || error.is_unreachable() => error,
            other => return other,
        };
        let rejected = error.kind == ErrorKind::Unauthorized;
        match timeout(PATIENCE, Box::pin(self.shared.sessions.renew(&session, rejected))).await {
            // A write that went unanswered may have been applied, so only its sender can decide to repeat it.
            Ok(Ok(true)) if rejected || call.method == Method::GET => Box::pin(self.send(&self.session(), call)).await,
            Ok(Err(unusable)) if rejected => Err(Error::new(error.kind, format!("{error}; {unusable}"))),
            _ => Err(error),
        }
    }

    async fn send(&self, session: &Session, call: &Call<'_>) -> Result<Body, Error> {
        let request = Request::builder().method(&call.method).uri(call.path).header(USER_AGENT, AGENT);
        let request = request.header(ACCEPT, "application/json").header(CONTENT_TYPE, call.content_type);
        let mut request = request.body(call.body.clone()).map_err(|error| {
            Error::new(ErrorKind::Refused, format!("{:?} is not a path on the API server: {error}", call.path))
        })?;
        request.headers_mut().extend(session.headers.clone());

        let mut tally = Tally { counters: &self.shared.counters, call, code: 0 };
        let (response, sent) = session.transport.send(request, self.terms).await?;
        tally.code = response.status().as_u16();
        if !response.status().is_success() {
            return Err(self.failure(response).await);
        }
        if let Some(date) = date(response.headers()) {
            self.learn_clock(date, sent.elapsed());
        }
        Ok(response.into_body())
    }

    fn learn_clock(&self, date: Timestamp, took: Duration) {
        let mut clock = self.shared.clock.lock().unwrap_or_else(PoisonError::into_inner);
        if took <= PROMPT {
            *clock = Some((date, Instant::now()));
        } else if clock.is_none() {
            // At boot the node's own clock can be hours off, and gates are decided on this very answer.
            let latest = date.checked_add(took).unwrap_or(date);
            *clock = Some((Timestamp::now().clamp(date, latest), Instant::now()));
        }
    }

    async fn failure(&self, response: Response<Body>) -> Error {
        let code = response.status().as_u16();
        let retry_after = response.headers().get(RETRY_AFTER).and_then(|value| value.to_str().ok()?.parse().ok());
        let body = self.collect(response.into_body()).await.unwrap_or_default();
        let mut status: Status = serde_json::from_slice(&body).unwrap_or_default();
        status.code = code;
        if code == 401 {
            status.message = format!("the API server rejects the credentials in {}: have they expired?", self.source());
        } else if status.message.is_empty() {
            status.message = nodegate_probes::text::one_line(&String::from_utf8_lossy(&body), 200);
        }
        status.into_error(retry_after)
    }

    async fn collect(&self, mut body: Body) -> Result<Vec<u8>, Error> {
        let transport = &self.session().transport;
        let whole = async {
            let mut whole = Vec::new();
            while let Some(chunk) = body.try_next().await.map_err(|why| transport.unreachable(why))? {
                if whole.len() + chunk.len() > BODY_LIMIT {
                    return Err(transport.unreachable("its answer has no end"));
                }
                whole.extend_from_slice(&chunk);
            }
            Ok(whole)
        };
        let patience = transport.patience(self.terms.patience);
        timeout(patience, whole).await.map_err(|_| transport.timed_out(Terms { patience, ..self.terms }))?
    }
}

/// Counts a request however it ends, also when its caller stops waiting.
struct Tally<'a> {
    counters: &'a Counters,
    call: &'a Call<'a>,
    code: u16,
}

impl Drop for Tally<'_> {
    fn drop(&mut self) {
        self.counters.add(self.call.verb, self.call.path, self.code);
    }
}

/// The header is cut to the second, so the middle of that second is the best guess.
fn date(headers: &HeaderMap) -> Option<Timestamp> {
    let time = jiff::fmt::rfc2822::DateTimeParser::new().parse_timestamp(headers.get(DATE)?).ok()?;
    time.checked_add(Duration::from_millis(500)).ok()
}

pub fn node_path(name: &str) -> String {
    format!("{NODES}/{}", escaped(name))
}

/// The part of a collection that has this name, for a list or a watch.
pub fn by_name(collection: &str, name: &str) -> String {
    with_query(collection, &[("fieldSelector", &format!("metadata.name={name}"))])
}

/// Adds parameters to a path, which may have some already. Those with an empty value are left out.
pub fn with_query(path: &str, parameters: &[(&str, &str)]) -> String {
    parameters.iter().filter(|(_, value)| !value.is_empty()).fold(path.to_owned(), |path, (name, value)| {
        format!("{path}{}{name}={}", if path.contains('?') { '&' } else { '?' }, escaped(value))
    })
}

pub(super) fn escaped(text: &str) -> String {
    text.bytes().fold(String::new(), |mut all, byte| {
        if byte.is_ascii_alphanumeric() || b"-._~".contains(&byte) {
            all.push(byte.into());
        } else {
            let _ = write!(all, "%{byte:02X}");
        }
        all
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn users_text_stays_one_parameter() {
        let path = with_query("/p?a=1", &[("empty", ""), ("labelSelector", "x in (é)&b=#")]);
        assert_eq!(path, "/p?a=1&labelSelector=x%20in%20%28%C3%A9%29%26b%3D%23");
        assert_eq!(node_path("a/../b?"), "/api/v1/nodes/a%2F..%2Fb%3F");
    }

    #[test]
    fn the_date_is_the_middle_of_its_second() {
        let headers = HeaderMap::from_iter([(DATE, "Sun, 06 Nov 1994 08:49:37 GMT".parse().unwrap())]);
        assert_eq!(date(&headers), "1994-11-06T08:49:37.5Z".parse().ok());
    }
}
