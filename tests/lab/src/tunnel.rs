//! A SOCKS5 and HTTP `CONNECT` proxy.

use std::net::Ipv4Addr;
use std::sync::{Arc, Mutex};

use tokio::io::{AsyncReadExt, AsyncWriteExt, copy_bidirectional};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;

/// Takes every connection to one server, whatever was asked for.
pub struct Tunnel {
    /// Its host and port.
    pub address: String,
    request: Arc<Mutex<String>>,
    _task: JoinSet<()>,
}

impl Tunnel {
    /// Starts one in front of this host and port.
    pub async fn before(target: String) -> Self {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.unwrap();
        let (address, request) = (listener.local_addr().unwrap().to_string(), Arc::default());
        let (mut task, seen) = (JoinSet::new(), Arc::clone(&request));
        task.spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                tokio::spawn(relay(client, target.clone(), Arc::clone(&seen)));
            }
        });
        Self { address, request, _task: task }
    }

    /// What a client last asked for.
    pub fn request(&self) -> String {
        self.request.lock().unwrap().clone()
    }
}

async fn relay(
    mut client: TcpStream,
    target: String,
    seen: Arc<Mutex<String>>,
) -> std::io::Result<()> {
    // The client sends its greeting and its request each in one piece.
    let (mut message, mut reply) = ([0; 512], &b"HTTP/1.1 200 OK\r\n\r\n"[..]);
    let mut length = client.read(&mut message).await?;
    if message[0] == 5 {
        client.write_all(&[5, 0]).await?;
        (length, reply) = (client.read(&mut message).await?, &[5, 0, 0, 1, 0, 0, 0, 0, 0, 0]);
    }
    *seen.lock().unwrap() = String::from_utf8_lossy(&message[..length]).into();
    client.write_all(reply).await?;
    copy_bidirectional(&mut client, &mut TcpStream::connect(target).await?).await.map(drop)
}
