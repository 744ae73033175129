use std::io::{ErrorKind, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::os::unix::net::UnixStream;

use nodegate_rig::{FakeHost, Port, Proxy};

#[test]
fn a_reserved_port_refuses_connections_whenever_no_server_has_it() {
    let port = Port::reserve();
    assert_eq!(TcpStream::connect(port.address()).unwrap_err().kind(), ErrorKind::ConnectionRefused);
    let _server = TcpListener::bind(port.address()).unwrap();
    TcpStream::connect(port.address()).unwrap();
}

#[test]
fn a_dead_daemon_leaves_a_socket_file_that_refuses_connections() {
    let host = FakeHost::new();
    let daemon = host.listen("/run/d.sock");
    UnixStream::connect(host.path("/run/d.sock")).unwrap();
    drop(daemon);
    assert_eq!(UnixStream::connect(host.path("/run/d.sock")).unwrap_err().kind(), ErrorKind::ConnectionRefused);
}

#[test]
fn a_black_holed_connection_stays_open_and_silent_after_the_proxy_is_restored() {
    let server = TcpListener::bind("127.0.0.1:0").unwrap();
    let proxy = Proxy::to(server.local_addr().unwrap());
    let connect = || {
        let (mut client, (mut served, _)) = (TcpStream::connect(proxy.address()).unwrap(), server.accept().unwrap());
        served.write_all(b"1").unwrap();
        client.read_exact(&mut [0]).unwrap();
        (client, served)
    };
    let (mut old, mut served) = connect();

    proxy.black_hole();
    proxy.restore();
    let _ = served.write_all(b"2");
    // A whole exchange later, the byte would have arrived.
    connect();
    old.set_nonblocking(true).unwrap();
    assert_eq!(old.read(&mut [0]).unwrap_err().kind(), ErrorKind::WouldBlock);

    proxy.cut();
    old.set_nonblocking(false).unwrap();
    assert_eq!(old.read(&mut [0]).unwrap(), 0);
    assert_eq!(proxy.connections(), 2);
}

/// All of the rig's servers and watchers share one thread.
#[test]
fn the_death_of_a_daemon_holds_up_no_other() {
    let host = FakeHost::new();
    for _ in 0..500 {
        let _daemon = host.listen("/run/d.sock");
        let mut client = UnixStream::connect(host.path("/run/d.sock")).unwrap();
        client.set_read_timeout(Some(nodegate_rig::DEADLINE)).unwrap();
        assert_eq!(client.read(&mut [0]).unwrap(), 0, "it accepts and hangs up");
        std::thread::yield_now();
    }
}
