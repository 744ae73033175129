//! The connection: one HTTP/2 connection for everything, kept honest by pings.

use std::net::IpAddr;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::{BoxFuture, poll_fn, select_all};
use http::header::HOST;
use http::{Request, Response, Uri};
use http_body_util::Full;
use hyper::body::Incoming;
use hyper::client::conn::{http1, http2};
use hyper::rt::Executor;
use hyper_rustls::{FixedServerNameResolver, HttpsConnector, HttpsConnectorBuilder, MaybeHttpsStream};
use hyper_util::client::legacy::connect::proxy::Tunnel;
use hyper_util::client::legacy::connect::{Connection as _, HttpConnector};
use hyper_util::client::proxy::matcher::Matcher;
use hyper_util::rt::{TokioIo, TokioTimer};
use kube::client::ConfigExt;
use tokio::net::TcpStream;
use tokio::sync::{Mutex, watch};
use tokio::time::{Instant, sleep, timeout};
use tower::util::BoxCloneSyncService;
use tower::{BoxError, Service, ServiceExt};

use super::error::root_cause;
use super::{Error, ErrorKind};

const PING_AFTER: Duration = Duration::from_secs(30);
const PING_DEADLINE: Duration = Duration::from_secs(10);
/// While a dial hangs, another starts this often beside it: a slow server gets its time, and one that is back is found.
const REDIAL_AFTER: Duration = Duration::from_secs(4);
const DIALS: u32 = 3;

type Dialer = BoxCloneSyncService<Uri, TokioIo<TcpStream>, BoxError>;
type Stream = MaybeHttpsStream<TokioIo<TcpStream>>;
type Body = Full<Bytes>;

pub struct Transport {
    pub server: Uri,
    connector: HttpsConnector<Dialer>,
    shared: Mutex<Option<(http2::SendRequest<Body>, Tasks)>>,
    has_pings: AtomicBool,
    hung_up: watch::Sender<()>,
}

enum Connection {
    Shared(http2::SendRequest<Body>),
    /// Where something in front of the server speaks only HTTP/1, each request has a connection of its own.
    Single(http1::SendRequest<Body>),
}

/// Runs a connection's tasks until it is hung up.
#[derive(Clone)]
struct Tasks(watch::Receiver<()>);

impl<F: Future + Send + 'static> Executor<F> for Tasks {
    fn execute(&self, task: F) {
        let mut hung_up = self.0.clone();
        // When the transport is merely dropped, open watches run to their end.
        tokio::spawn(async move {
            tokio::select! {
                _ = task => {}
                Ok(()) = hung_up.changed() => {}
            }
        });
    }
}

impl Transport {
    pub fn new(config: &kube::Config, names_proxy: bool) -> Result<Self, String> {
        let server = config.cluster_url.clone();
        if !matches!(server.scheme_str(), Some("https" | "http")) {
            return Err(format!("its server, {server}, doesn't start with https://"));
        }
        let tls = config.rustls_client_config().map_err(|error| error.to_string())?;
        let mut builder = HttpsConnectorBuilder::new().with_tls_config(tls).https_or_http();
        if let Some(name) = config.tls_server_name.clone().filter(|name| !name.is_empty()) {
            let name = name.try_into().map_err(|_| "its tls-server-name is not a host name")?;
            builder = builder.with_server_name_resolver(FixedServerNameResolver::new(name));
        }
        // As in kubectl, the environment's proxy is not for loopback.
        let proxy = config.proxy_url.as_ref().filter(|_| names_proxy || !is_loopback(&server));
        let connector = builder.enable_all_versions().wrap_connector(dialer(&server, proxy)?);
        Ok(Self {
            server,
            connector,
            shared: Mutex::default(),
            has_pings: true.into(),
            hung_up: watch::Sender::new(()),
        })
    }

    /// Closes every connection, so that the watches start again and the next request dials.
    pub fn hang_up(&self) {
        self.hung_up.send_replace(());
    }

    /// Whether a dead peer is noticed without a request.
    pub fn has_pings(&self) -> bool {
        self.has_pings.load(Ordering::Relaxed)
    }

    pub fn unreachable(&self, why: impl std::fmt::Display) -> Error {
        let address = self.server.authority().map_or("", |all| all.as_str().rsplit('@').next().unwrap_or_default());
        Error::new(ErrorKind::Unreachable, format!("can't reach the API server at {address}: {why}"))
    }

    /// Gives up on the connection as well: whatever kept this answer away would keep the next.
    pub fn timed_out(&self, patience: Duration) -> Error {
        self.hang_up();
        self.unreachable(format_args!("no answer in {}", nodegate_probes::text::duration(patience)))
    }

    /// Sends a request whose URI is a path. With the answer's head comes the instant at which it was sent.
    pub async fn send(
        &self,
        request: Request<Body>,
        patience: Duration,
    ) -> Result<(Response<Incoming>, Instant), Error> {
        let broken = |error: &hyper::Error| self.unreachable(root_cause(error));
        let mut is_second_try = false;
        loop {
            let connection = self.connection().await?;
            let sent = Instant::now();
            let answer = match connection {
                Connection::Shared(mut sender) => {
                    timeout(patience, sender.try_send_request(self.addressed(request.clone(), true)?)).await
                }
                Connection::Single(mut sender) => {
                    timeout(patience, sender.try_send_request(self.addressed(request.clone(), false)?)).await
                }
            };
            match answer.map_err(|_| self.timed_out(patience))? {
                Ok(response) => return Ok((response, sent)),
                // It never left, as when the server has asked its clients to move to another.
                Err(error) if error.message().is_some() && !is_second_try => is_second_try = true,
                Err(error) => return Err(broken(error.error())),
            }
        }
    }

    fn addressed(&self, mut request: Request<Body>, is_http2: bool) -> Result<Request<Body>, Error> {
        let bad = |error: &dyn std::error::Error| Error::new(ErrorKind::Refused, format!("bad request: {error}"));
        let base = if is_http2 { self.server.to_string() } else { self.server.path().into() };
        *request.uri_mut() = format!("{}{}", base.trim_end_matches('/'), request.uri()).parse().map_err(|e| bad(&e))?;
        if let Some(authority) = self.server.authority().filter(|_| !is_http2) {
            request.headers_mut().insert(HOST, authority.as_str().parse().map_err(|e| bad(&e))?);
        }
        Ok(request)
    }

    async fn connection(&self) -> Result<Connection, Error> {
        let mut shared = self.shared.lock().await;
        if let Some((sender, tasks)) = &*shared
            && !sender.is_closed()
            && !tasks.0.has_changed().unwrap_or(true)
        {
            return Ok(Connection::Shared(sender.clone()));
        }
        *shared = None;
        let stream = self.dial().await?;
        let broken = |error: hyper::Error| self.unreachable(root_cause(&error));
        let tasks = Tasks(self.hung_up.subscribe());
        let is_http2 = stream.connected().is_negotiated_h2();
        self.has_pings.store(is_http2, Ordering::Relaxed);
        if !is_http2 {
            let (sender, connection) = http1::handshake(stream).await.map_err(broken)?;
            tasks.execute(connection);
            return Ok(Connection::Single(sender));
        }
        let mut builder = http2::Builder::new(tasks.clone());
        builder.timer(TokioTimer::new()).keep_alive_while_idle(true);
        builder.keep_alive_interval(PING_AFTER).keep_alive_timeout(PING_DEADLINE);
        let (sender, connection) = builder.handshake(stream).await.map_err(broken)?;
        tasks.execute(connection);
        *shared = Some((sender.clone(), tasks));
        Ok(Connection::Shared(sender))
    }

    fn dial_once(&self, delay: Duration) -> BoxFuture<'static, Result<Stream, String>> {
        let (mut connector, server) = (self.connector.clone(), self.server.clone());
        Box::pin(async move {
            if !delay.is_zero() {
                sleep(delay).await;
            }
            poll_fn(|cx| connector.poll_ready(cx)).await.map_err(|error| root_cause(&*error))?;
            connector.call(server).await.map_err(|error| root_cause(&*error))
        })
    }

    async fn dial(&self) -> Result<Stream, Error> {
        let dials: Vec<_> = (0..DIALS).map(|number| self.dial_once(REDIAL_AFTER * number)).collect();
        match timeout(REDIAL_AFTER * DIALS, select_all(dials)).await {
            // rustls' error is wrapped so that only its text can be had.
            Ok((Err(why), ..)) if why.starts_with("invalid peer certificate") => {
                let hint = "check the credentials' certificate authority, the server's name and this machine's clock";
                Err(Error { kind: ErrorKind::Untrusted, ..self.unreachable(format_args!("{why}: {hint}")) })
            }
            Ok((dialled, ..)) => dialled.map_err(|why| self.unreachable(why)),
            Err(_) => Err(self.unreachable("the connection timed out")),
        }
    }
}

fn dialer(server: &Uri, proxy: Option<&Uri>) -> Result<Dialer, String> {
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    let Some(proxy) = proxy else { return Ok(Dialer::new(tcp.map_err(BoxError::from))) };
    let route = Matcher::builder().all(proxy.to_string()).build().intercept(server);
    let route = route.filter(|route| route.uri().scheme_str() == Some("http"));
    let route = route.ok_or("only an http:// proxy is supported: list the API server in NO_PROXY")?;
    let mut tunnel = Tunnel::new(route.uri().clone(), tcp);
    if let Some(password) = route.basic_auth() {
        tunnel = tunnel.with_auth(password.clone());
    }
    let name = route.uri().to_string();
    Ok(Dialer::new(tunnel.map_err(move |error| format!("the proxy {name}: {}", root_cause(&error)).into())))
}

fn is_loopback(server: &Uri) -> bool {
    let host = server.host().unwrap_or_default();
    host == "localhost" || host.trim_matches(['[', ']']).parse::<IpAddr>().is_ok_and(|address| address.is_loopback())
}
