//! A health endpoint on loopback, for HTTP checks.

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::Result;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinHandle;

pub struct Endpoint {
    address: SocketAddr,
    healthy: Arc<AtomicBool>,
    task: JoinHandle<()>,
}

impl Endpoint {
    pub async fn start(healthy: bool) -> Result<Self> {
        let (listener, healthy) = (TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?, Arc::new(healthy.into()));
        let (address, shared) = (listener.local_addr()?, Arc::clone(&healthy));
        let task = tokio::spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                tokio::spawn(answer(stream, Arc::clone(&shared)));
            }
        });
        Ok(Self { address, healthy, task })
    }

    pub fn url(&self) -> String {
        format!("http://{}/healthz", self.address)
    }

    pub fn recover(&self) {
        self.healthy.store(true, Ordering::SeqCst);
    }
}

impl Drop for Endpoint {
    fn drop(&mut self) {
        self.task.abort();
    }
}

async fn answer(mut stream: TcpStream, healthy: Arc<AtomicBool>) -> Result<()> {
    let (reader, mut writer) = stream.split();
    let mut lines = BufReader::new(reader).lines();
    let mut is_last = false;
    while let Some(line) = lines.next_line().await? {
        is_last |= line.eq_ignore_ascii_case("connection: close");
        if line.is_empty() {
            let status = if healthy.load(Ordering::SeqCst) { "200 OK" } else { "503 Service Unavailable" };
            writer.write_all(format!("HTTP/1.1 {status}\r\nContent-Length: 0\r\n\r\n").as_bytes()).await?;
            if is_last {
                break;
            }
        }
    }
    Ok(())
}
