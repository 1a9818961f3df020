//! The HTTP exchanges of every AWS client: bounded in size, and repeated if a connection is silent.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use aws_smithy_http_client::Connector;
use aws_smithy_http_client::proxy::ProxyConfig;
use aws_smithy_http_client::tls::rustls_provider::CryptoMode;
use aws_smithy_http_client::tls::{Provider, TlsContext};
use aws_smithy_runtime_api::box_error::BoxError;
use aws_smithy_runtime_api::client::http::{
    HttpConnector, HttpConnectorFuture, SharedHttpClient, SharedHttpConnector, http_client_fn,
};
use aws_smithy_runtime_api::client::orchestrator::{HttpRequest, HttpResponse};
use aws_smithy_runtime_api::client::result::ConnectorError;
use http_body_util::BodyExt;
use tokio::sync::Semaphore;
use tokio::time::{Instant, timeout};

use crate::util::clock::Clock;
use crate::util::hedge::Pool;

/// Late enough that few calls are made twice, and soon enough for a heartbeat with 15 s to spare.
const HEDGE_AFTER: Duration = Duration::from_secs(7);

/// Replies over this size are read one at a time, so that their memory does not add up.
const LARGE: usize = 256 << 10;
/// The one being read may have stalled.
const LONGEST_TURN: Duration = Duration::from_secs(5);

/// Its clones share their connections.
#[derive(Clone)]
pub struct Wire {
    pool: Arc<Pool<Connector>>,
    large_reply: Arc<Semaphore>,
    largest_reply: usize,
    clock: Clock,
}

impl Wire {
    /// For the sources of credentials. Some run on this machine, so their dates set no clock.
    pub fn new(tls: TlsContext, largest_reply: usize) -> Self {
        let connector = move || {
            (Connector::builder().proxy_config(ProxyConfig::from_env()))
                .tls_provider(Provider::Rustls(CryptoMode::AwsLc))
                .tls_context(tls.clone())
                .build()
        };
        let pool = Arc::new(Pool::new(connector(), move || Some(connector())));
        Self { pool, large_reply: Arc::new(Semaphore::new(1)), largest_reply, clock: Clock::System }
    }

    /// For a service, whose dates set `clock`.
    pub fn to_service(&self, clock: Clock, largest_reply: usize) -> Self {
        Self { clock, largest_reply, ..self.clone() }
    }

    /// The SDK's own timeouts are left out, since they give a slow source of credentials 5 s.
    pub fn for_sdk(&self) -> SharedHttpClient {
        let connector = SharedHttpConnector::new(self.clone());
        http_client_fn(move |_, _| connector.clone())
    }

    pub fn reconnect(&self) {
        self.pool.reconnect();
    }

    /// The reply's body is in memory. The caller sets the time limit.
    pub async fn send(&self, request: HttpRequest) -> Result<HttpResponse, BoxError> {
        // Each copy would take messages of its own, so the inbox decides when to poll again.
        if request.headers().get("x-amz-target") == Some("AmazonSQS.ReceiveMessage") {
            return self.exchange(self.pool.client(), Some(request)).await;
        }
        self.pool.hedge(HEDGE_AFTER, |client| self.exchange(client, request.try_clone())).await
    }

    async fn exchange(
        &self,
        client: Arc<Connector>,
        request: Option<HttpRequest>,
    ) -> Result<HttpResponse, BoxError> {
        let sent = Instant::now();
        let mut response = client.call(request.ok_or("the request cannot be copied")?).await?;
        let header = |name| response.headers().get(name);
        self.clock.compare(header("date"), sent);
        let check = |size: usize| match size > self.largest_reply {
            true => Err(format!("the reply is over {} bytes", self.largest_reply)),
            false => Ok(()),
        };
        check(header("content-length").and_then(|text| text.parse().ok()).unwrap_or(0))?;
        let (mut stream, mut body, mut turn) = (response.take_body(), Vec::new(), None);
        while let Some(frame) = stream.frame().await {
            let chunk = frame?.into_data().unwrap_or_default();
            check(body.len() + chunk.len())?;
            body.extend_from_slice(&chunk);
            if body.len() > LARGE && turn.is_none() {
                turn = Some(timeout(LONGEST_TURN, self.large_reply.acquire()).await);
            }
        }
        *response.body_mut() = body.into();
        Ok(response)
    }
}

impl HttpConnector for Wire {
    fn call(&self, request: HttpRequest) -> HttpConnectorFuture {
        let wire = self.clone();
        HttpConnectorFuture::new(
            async move { wire.send(request).await.map_err(ConnectorError::io) },
        )
    }
}

impl fmt::Debug for Wire {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("Wire")
    }
}
