use std::convert::Infallible;
use std::os::unix::net::UnixListener;
use std::time::Duration;

use bytes::Bytes;
use futures_util::{FutureExt, stream};
use http::{HeaderMap, Request, Response};
use http_body_util::StreamBody;
use hyper::body::{Frame, Incoming};
use hyper_util::rt::{TokioExecutor, TokioIo};
use nodegate_probes::cluster::{CsiNodeSnapshot, NodeSnapshot};

use crate::support::{TestHost, check, expect, woken_to};

const REGISTRATION: &str = "/var/lib/kubelet/plugins_registry/disk.example.com-reg.sock";
const DRIVER: &str = "driver = 'disk.example.com'";

pub fn register(host: &TestHost, owner: &str, driver: &str, limit: Option<i64>) {
    host.cluster.node.set(NodeSnapshot { uid: "this".into(), ..Default::default() });
    let drivers = [(driver.into(), limit)].into();
    host.cluster.csi_node.set(Some(CsiNodeSnapshot { owner_uid: Some(owner.into()), drivers }));
}

/// Answers `Identity.Probe` with these bytes of a `ProbeResponse`, and this gRPC status.
pub fn serve_identity(host: &TestHost, socket: &str, reply: &'static [u8], status: u16) {
    let listener = tokio::net::UnixListener::bind(host.path(socket)).unwrap();
    let answer = move |request: Request<Incoming>| async move {
        assert_eq!(request.uri().path(), "/csi.v1.Identity/Probe");
        let mut trailers = HeaderMap::new();
        trailers.insert("grpc-status", status.into());
        trailers.insert("grpc-message", "no%20metadata".parse().unwrap());
        let message = Bytes::from([&[0, 0, 0, 0, reply.len() as u8], reply].concat());
        let frames = [Frame::data(message), Frame::trailers(trailers)].map(Ok::<_, Infallible>);
        Response::builder().header("content-type", "application/grpc").body(StreamBody::new(stream::iter(frames)))
    };
    tokio::spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            let server = hyper::server::conn::http2::Builder::new(TokioExecutor::new());
            tokio::spawn(server.serve_connection(TokioIo::new(stream), hyper::service::service_fn(answer)));
        }
    });
}

fn doubted(host: &TestHost) -> bool {
    host.cluster.csi_node_doubted.notified().now_or_never().is_some()
}

#[tokio::test]
async fn an_entry_left_by_a_dead_driver_is_not_enough() {
    let host = TestHost::new();
    register(&host, "this", "disk.example.com", None);
    let mut probe = host.probe("csi", DRIVER);
    assert!(expect(&mut probe, "DriverNotRunning").await.message.contains(REGISTRATION));
    let _registrar = UnixListener::bind(host.path(REGISTRATION)).unwrap();
    assert!(woken_to(&mut probe, "DriverRegistered").await.passes());
    assert!(!doubted(&host));
}

#[tokio::test]
async fn a_running_driver_needs_a_complete_entry_of_this_node() {
    let host = TestHost::new();
    let _registrar = UnixListener::bind(host.path("/k/plugins_registry/disk.example.com-reg.sock")).unwrap();
    let mut probe = host.probe("csi", &format!("{DRIVER}\nkubelet_dir = '/k'\nrequire_limit = true"));
    host.cluster.node.set(NodeSnapshot::default());
    host.cluster.csi_node.set(None);
    expect(&mut probe, "DriverNotRegistered").await;
    assert!(doubted(&host));
    for (owner, driver, limit, reason) in [
        ("earlier", "disk.example.com", Some(16), "StaleCSINode"),
        ("this", "other.example.com", Some(16), "DriverNotRegistered"),
        ("this", "disk.example.com", None, "NoVolumeLimit"),
        ("this", "disk.example.com", Some(16), "DriverRegistered"),
    ] {
        register(&host, owner, driver, limit);
        let outcome = woken_to(&mut probe, reason).await;
        assert_eq!(doubted(&host), !outcome.passes(), "{reason}");
    }
}

#[tokio::test]
async fn the_driver_is_asked_whether_it_is_ready() {
    let host = TestHost::new();
    register(&host, "this", "disk.example.com", None);
    let _registrar = UnixListener::bind(host.path("/reg")).unwrap();
    let probe =
        |socket: &str| host.probe("csi", &format!("{DRIVER}\nregistration_socket = '/reg'\nsocket = '{socket}'"));
    for (socket, reply, status, reason, said) in [
        ("/no-field", &[][..], 0, "DriverRegistered", "registered"),
        ("/true", &[0x0a, 2, 0x08, 1], 0, "DriverRegistered", "registered"),
        ("/false", &[0x0a, 0], 0, "DriverNotReady", "isn't ready"),
        ("/error", &[], 9, "DriverNotReady", "FAILED_PRECONDITION (no metadata)"),
        ("/junk", &[0xff], 0, "DriverNotReady", "no gRPC answer"),
    ] {
        serve_identity(&host, socket, reply, status);
        let message = expect(&mut probe(socket), reason).await.message;
        assert!(message.contains(said), "{message}");
    }
    expect(&mut probe("/absent"), "DriverNotRunning").await;
    let _mute = UnixListener::bind(host.path("/mute")).unwrap();
    assert_eq!(probe("/mute").attempt(Duration::from_millis(200)).await.reason, "Timeout");
}

#[test]
fn a_drivers_name_is_no_path() {
    assert!(check("csi", "driver = '../x'").unwrap_err().contains("name"));
}
