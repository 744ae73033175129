//! Daemons' Unix sockets.

use std::convert::Infallible;
use std::fs::{self, File};
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixListener;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use bytes::Bytes;
use http::{HeaderMap, HeaderValue, Request, Response};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::server::conn::http2;
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo};
use rustix::net::{Shutdown, shutdown};
use tokio::io::unix::AsyncFd;
use tokio::net::UnixStream;
use tokio::task::JoinSet;

use crate::background::{self, Task};

/// A socket that accepts connections. Dropping it is its daemon's death: the file stays, and refuses them.
#[must_use = "the socket dies when this is dropped"]
pub struct Listening {
    listener: UnixListener,
    _task: Task,
}

impl Listening {
    pub(crate) fn serve<F>(path: &Path, serve: impl Fn(UnixStream) -> F + Send + 'static) -> Self
    where
        F: Future<Output = ()> + Send + 'static,
    {
        let (Some(folder), Some(name)) = (path.parent(), path.file_name()) else { panic!("{path:?} names no file") };
        fs::create_dir_all(folder).expect("the socket's folder is created");
        let _ = fs::remove_file(path);
        // The full path may be longer than a socket address can be.
        let folder = File::open(folder).expect("the socket's folder opens");
        let short = Path::new("/proc/self/fd").join(folder.as_raw_fd().to_string()).join(name);
        let listener = UnixListener::bind(short).unwrap_or_else(|error| panic!("can't listen on {path:?}: {error}"));
        listener.set_nonblocking(true).expect("a socket can be non-blocking");
        let accepting = listener.try_clone().expect("a descriptor is free");
        let task = background::spawn(async move {
            // SAFETY: the listener owns its descriptor, and keeps it until it is dropped.
            let listener = unsafe { AsyncFd::register(accepting) }.expect("the runtime takes the socket");
            let mut connections = JoinSet::new();
            // Not tokio's `accept`, which spins without yielding once the socket is shut down.
            while let Ok(mut ready) = listener.readable().await
                && !ready.ready().is_read_closed()
            {
                if let Ok(Ok((stream, _))) = ready.try_io(|listener| listener.get_ref().accept()) {
                    stream.set_nonblocking(true).expect("a socket can be non-blocking");
                    connections.spawn(serve(UnixStream::from_std(stream).expect("the runtime takes the socket")));
                }
                while connections.try_join_next().is_some() {}
                tokio::task::yield_now().await;
            }
        });
        Self { listener, _task: task }
    }
}

impl Drop for Listening {
    fn drop(&mut self) {
        // Takes effect at once, whoever still holds a descriptor.
        let _ = shutdown(&self.listener, Shutdown::Both);
    }
}

/// A CSI driver's socket, answering gRPC's `csi.v1.Identity/Probe`. It starts out ready.
#[must_use = "the driver dies when this is dropped"]
pub struct CsiDriver {
    ready: Arc<AtomicBool>,
    _socket: Listening,
}

impl CsiDriver {
    pub(crate) fn serve(path: &Path) -> Self {
        let ready = Arc::new(AtomicBool::new(true));
        let shared = Arc::clone(&ready);
        let socket = Listening::serve(path, move |stream| {
            let ready = Arc::clone(&shared);
            let service = service_fn(move |request| answer(request, ready.load(Ordering::SeqCst)));
            let connection = http2::Builder::new(TokioExecutor::new()).serve_connection(TokioIo::new(stream), service);
            async { drop(connection.await) }
        });
        Self { ready, _socket: socket }
    }

    pub fn set_ready(&self, ready: bool) {
        self.ready.store(ready, Ordering::SeqCst);
    }
}

type Body = http_body_util::combinators::BoxBody<Bytes, Infallible>;

async fn answer(request: Request<Incoming>, ready: bool) -> Result<Response<Body>, http::Error> {
    // gRPC's five-byte prefix, then `ProbeResponse { ready: BoolValue { value } }`.
    let (message, status): (&'static [u8], _) = match (request.uri().path(), ready) {
        ("/csi.v1.Identity/Probe", true) => (&[0, 0, 0, 0, 4, 0x0a, 2, 0x08, 1], "0"),
        ("/csi.v1.Identity/Probe", false) => (&[0, 0, 0, 0, 2, 0x0a, 0], "0"),
        _unimplemented => (&[], "12"),
    };
    let _ = request.into_body().collect().await;
    let mut trailers = HeaderMap::new();
    trailers.insert("grpc-status", HeaderValue::from_static(status));
    let body = Full::new(Bytes::from_static(message)).with_trailers(async { Some(Ok(trailers)) });
    Response::builder().header("content-type", "application/grpc").body(body.boxed())
}
