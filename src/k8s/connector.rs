//! Opens connections to the API server as the kubeconfig says. kube's own speak only HTTP/1.1.

use std::error::Error;
use std::sync::Arc;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use http::{HeaderValue, Request, Uri};
use http_body_util::Full;
use hyper::body::Bytes;
use hyper::rt::{Read, Write};
use hyper_rustls::{FixedServerNameResolver, HttpsConnectorBuilder};
use hyper_timeout::TimeoutConnector;
use hyper_util::client::legacy::connect::proxy::{SocksV5, Tunnel};
use hyper_util::client::legacy::connect::{Connection, HttpConnector};
use hyper_util::client::legacy::{Client, ResponseFuture};
use hyper_util::rt::{TokioExecutor, TokioTimer};
use kube::Config;
use kube::client::ConfigExt;
use percent_encoding::percent_decode_str;
use tower::{BoxError, Service};

/// Soon enough to try another of a balancer's addresses.
const TCP_TIMEOUT: Duration = Duration::from_secs(4);
/// With the proxy's and TLS's handshakes, for which a busy server needs processor time.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// A connection that has requests open is pinged after this much silence.
const PING_AFTER: Duration = Duration::from_secs(2);
const PING_TIMEOUT: Duration = Duration::from_secs(8);
/// How much of a reply or a watch may wait in memory to be read.
const UNREAD: u32 = 1 << 20;

/// Sends requests over one HTTP/2 connection, or over as many HTTP/1.1 ones as it takes.
pub type Transport = Box<dyn Fn(Request<Full<Bytes>>) -> ResponseFuture + Send + Sync>;

/// Makes a transport. One that is told to expect HTTP/2 connects once for a burst of requests.
pub type Connector = Arc<dyn Fn(bool) -> Transport + Send + Sync>;

pub fn connector(config: &Config) -> Result<Connector, BoxError> {
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    tcp.set_connect_timeout(Some(TCP_TIMEOUT));
    let Some(proxy) = &config.proxy_url else { return over(tcp, config) };
    match proxy.scheme_str().unwrap_or_default() {
        "socks5" | "socks5h" => over(SocksV5::new(proxy.clone(), tcp), config),
        "http" | "https" => {
            let tunnel =
                Tunnel::new(proxy.clone(), config.rustls_https_connector_with_connector(tcp)?);
            over(login(proxy)?.into_iter().fold(tunnel, Tunnel::with_auth), config)
        }
        scheme => Err(format!("a proxy's scheme cannot be {scheme:?}").into()),
    }
}

fn login(proxy: &Uri) -> Result<Option<HeaderValue>, BoxError> {
    let Some((login, _)) = proxy.authority().and_then(|it| it.as_str().split_once('@')) else {
        return Ok(None);
    };
    let login = BASE64_STANDARD.encode(Vec::from_iter(percent_decode_str(login)));
    Ok(Some(format!("Basic {login}").try_into()?))
}

fn over<S>(stream: S, config: &Config) -> Result<Connector, BoxError>
where
    S: Service<Uri, Future: Send, Error: Error + Send + Sync> + Clone + Send + Sync + 'static,
    S::Response: Connection + Read + Write + Send + Unpin,
{
    let mut tls = HttpsConnectorBuilder::new()
        .with_tls_config(config.rustls_client_config()?)
        .https_or_http();
    if let Some(name) = config.tls_server_name.clone() {
        tls = tls.with_server_name_resolver(FixedServerNameResolver::new(name.try_into()?));
    }
    let mut connector = TimeoutConnector::new(tls.enable_all_versions().wrap_connector(stream));
    connector.set_connect_timeout(Some(CONNECT_TIMEOUT));
    Ok(Arc::new(move |expects_http2| {
        let client = Client::builder(TokioExecutor::new())
            .timer(TokioTimer::new())
            .pool_timer(TokioTimer::new())
            .http2_only(expects_http2)
            .http2_initial_stream_window_size(UNREAD)
            .http2_keep_alive_interval(PING_AFTER)
            .http2_keep_alive_timeout(PING_TIMEOUT)
            .build(connector.clone());
        Box::new(move |request| client.request(request))
    }))
}
