//! A small HTTP server that no client can hold.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use http::Response;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use socket2::SockRef;
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::task::{AbortHandle, yield_now};
use tokio::time::timeout;
use tracing::info;

use crate::util::outage::Outages;
use crate::util::retry::Retry;
use crate::util::task;

/// For the request and its answer together. A connection carries one of each.
const CONNECTION_TIME: Duration = Duration::from_secs(5);
const LARGEST_HEAD: usize = 16 << 10;
const MOST_CONNECTIONS: usize = 64;
const BACKLOG: u32 = 256;

/// Answers the request for a path.
pub type Pages = Arc<dyn Fn(&str) -> Response<String> + Send + Sync>;

/// Never returns. A port that is taken is no reason to stop draining, so it is tried again.
pub async fn serve(address: SocketAddr, pages: Pages, outages: Outages) {
    let mut retry = Retry::new(&outages, "serving metrics and probes");
    let named = |error| format!("{address}: {error}");
    let bind =
        async || listen(address).or_else(|error| without_ipv6(address, error)).map_err(named);
    let listener = retry.until_ok(bind).await;
    info!(address = %listener.local_addr().unwrap_or(address), "listening");
    let mut open = VecDeque::<AbortHandle>::new();
    loop {
        let (stream, _) = retry.until_ok(async || listener.accept().await.map_err(named)).await;
        // The oldest makes room, since refusing the newest would let idle clients fail the probe.
        open.retain(|connection| !connection.is_finished());
        if open.len() >= MOST_CONNECTIONS
            && let Some(oldest) = open.pop_front()
        {
            oldest.abort();
        }
        open.push_back(task::spawn("answering a request", answer(stream, pages.clone())));
        yield_now().await;
    }
}

fn listen(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = if address.is_ipv6() { TcpSocket::new_v6()? } else { TcpSocket::new_v4()? };
    if address.is_ipv6() {
        SockRef::from(&socket).set_only_v6(false)?;
    }
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    socket.listen(BACKLOG)
}

/// On a machine without IPv6, every interface means every IPv4 one.
fn without_ipv6(address: SocketAddr, error: io::Error) -> io::Result<TcpListener> {
    if address.ip() != IpAddr::V6(Ipv6Addr::UNSPECIFIED) || error.kind() == io::ErrorKind::AddrInUse
    {
        return Err(error);
    }
    listen((Ipv4Addr::UNSPECIFIED, address.port()).into())
}

/// A request's body is never read, and a client's faults are not worth a log line.
async fn answer(stream: TcpStream, pages: Pages) {
    let service =
        service_fn(|request| std::future::ready(Ok::<_, Infallible>(pages(request.uri().path()))));
    let connection = http1::Builder::new()
        .keep_alive(false)
        .half_close(true)
        .max_buf_size(LARGEST_HEAD)
        .max_header_size(LARGEST_HEAD)
        .serve_connection(TokioIo::new(stream), service);
    let _ = timeout(CONNECTION_TIME, connection).await;
}
