use std::net::{Ipv4Addr, SocketAddr};

use tokio::net::TcpSocket;

/// A free TCP port that stays reserved while the program that listens on it starts, stops and starts again.
///
/// It is bound but not listening: the kernel gives it to nobody who asks for any free port, yet lets a server with
/// `SO_REUSEADDR` (Go's and Rust's default) bind it by number. Until one does, connections are refused.
pub struct Port(TcpSocket);

impl Port {
    pub fn reserve() -> Self {
        let socket = TcpSocket::new_v4().expect("a socket opens");
        socket.bind((Ipv4Addr::LOCALHOST, 0).into()).expect("loopback has a free port");
        socket.set_reuseaddr(true).expect("SO_REUSEADDR can be set");
        Self(socket)
    }

    pub fn address(&self) -> SocketAddr {
        self.0.local_addr().expect("the socket is bound")
    }
}
