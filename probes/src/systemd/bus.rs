//! A connection to systemd: through the system bus, or straight to its private socket.

use std::io;
use std::os::fd::AsFd;
use std::path::Path;
use std::time::Duration;

use futures_util::StreamExt;
use serde::Serialize;
use tokio::net::UnixStream;
use tokio::sync::watch;
use tokio::task::AbortHandle;
use zbus::message::Type;
use zbus::zvariant::{DynamicType, OwnedValue};
use zbus::{Connection, MatchRule, Message, MessageStream};

use crate::host::{OFlags, is_absent, own_path};
use crate::{Host, text};

const SYSTEMD: &str = "org.freedesktop.systemd1";
pub(super) const MANAGER_PATH: &str = "/org/freedesktop/systemd1";
const MANAGER: &str = "org.freedesktop.systemd1.Manager";
/// It exists exactly when systemd is the init.
const BOOTED: &str = "/run/systemd/system";
/// How long a stuck system bus is waited for before the private socket is tried.
const BUS_PATIENCE: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Route {
    /// It sends only the signals that were asked for.
    SystemBus,
    /// It needs no daemon, but is for root alone and sends every signal of every unit.
    Private,
}

#[derive(Debug)]
pub enum Unreachable {
    NoSystemd,
    Denied,
    Failed(String),
}

impl From<io::Error> for Unreachable {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::PermissionDenied => Self::Denied,
            _ => Self::Failed(text::error(&error)),
        }
    }
}

impl From<zbus::Error> for Unreachable {
    fn from(error: zbus::Error) -> Self {
        match error {
            zbus::Error::MethodError(name, ..) if name.ends_with(".AccessDenied") => Self::Denied,
            zbus::Error::MethodError(name, ..) => Self::Failed(name.to_string()),
            zbus::Error::InputOutput(error) => Self::Failed(text::error(&error)),
            other => Self::Failed(other.to_string()),
        }
    }
}

pub struct Bus(Connection);

impl Bus {
    /// A connection on which systemd sends its signals.
    pub async fn subscribed(host: &Host) -> Result<Self, Unreachable> {
        let by = async |route| {
            let bus = Self::connect(host, route).await?;
            bus.call("Subscribe", &()).await?;
            Ok(bus)
        };
        match tokio::time::timeout(BUS_PATIENCE, by(Route::SystemBus)).await {
            Ok(Ok(bus)) => Ok(bus),
            // The refusal is what the operator can cure.
            Ok(Err(Unreachable::Denied)) => by(Route::Private).await.map_err(|_| Unreachable::Denied),
            _ => by(Route::Private).await,
        }
    }

    /// `/run` is in memory, so its paths are opened on the runtime's own thread.
    pub(super) async fn connect(host: &Host, route: Route) -> Result<Self, Unreachable> {
        match host.metadata(Path::new(BOOTED)) {
            Err(error) if is_absent(&error) => return Err(Unreachable::NoSystemd),
            found => found?,
        };
        let path = match route {
            Route::SystemBus => "/run/dbus/system_bus_socket",
            Route::Private => "/run/systemd/private",
        };
        let file = host.open_path(Path::new(path), OFlags::PATH)?;
        let builder = zbus::connection::Builder::socket(UnixStream::connect(own_path(file.as_fd())).await?);
        Ok(Self(if route == Route::Private { builder.p2p() } else { builder }.build().await?))
    }

    /// Calls a method of systemd's manager.
    pub async fn call(&self, method: &str, arguments: &(impl Serialize + DynamicType)) -> zbus::Result<Message> {
        self.0.call_method(Some(SYSTEMD), MANAGER_PATH, Some(MANAGER), method, arguments).await
    }

    pub(super) async fn manager_property(&self, name: &str) -> zbus::Result<OwnedValue> {
        self.property(SYSTEMD, MANAGER_PATH, MANAGER, name).await
    }

    pub(super) async fn property(&self, of: &str, path: &str, interface: &str, name: &str) -> zbus::Result<OwnedValue> {
        let properties = Some("org.freedesktop.DBus.Properties");
        self.0.call_method(Some(of), path, properties, "Get", &(interface, name)).await?.body().deserialize()
    }

    /// Whether a service runs. Calling one that doesn't would start it.
    pub(super) async fn has(&self, service: &str) -> zbus::Result<bool> {
        let bus = Some("org.freedesktop.DBus");
        self.0.call_method(bus, "/org/freedesktop/DBus", bus, "NameHasOwner", &service).await?.body().deserialize()
    }

    /// Listens for signals. Each is given by its path, its name, and what its third argument must be.
    pub async fn listen(&self, signals: &[(&str, &str, Option<&str>)]) -> zbus::Result<Signals> {
        let mut streams = Vec::new();
        for (path, member, third) in signals {
            let rule = MatchRule::builder().msg_type(Type::Signal).path(*path)?.member(*member)?;
            let rule = if let Some(third) = third { rule.arg(2, *third)? } else { rule };
            streams.push(MessageStream::for_match_rule(rule.build().into_owned(), &self.0, Some(4)).await?);
        }
        let (bell, rung) = watch::channel(());
        // A stream that nobody reads would hold up the connection's replies.
        let reader = tokio::spawn(async move {
            let mut all = futures_util::stream::select_all(streams);
            while let Some(Ok(_)) = all.next().await {
                bell.send_replace(());
            }
        });
        Ok(Signals { rung, reader: reader.abort_handle() })
    }
}

pub struct Signals {
    rung: watch::Receiver<()>,
    reader: AbortHandle,
}

impl Signals {
    /// Completes at the first signal after this call, with `false` if the connection has ended instead.
    pub fn next(&self) -> impl Future<Output = bool> + use<> {
        let mut rung = self.rung.clone();
        rung.mark_unchanged();
        async move { rung.changed().await.is_ok() }
    }
}

impl Drop for Signals {
    fn drop(&mut self) {
        self.reader.abort();
    }
}
