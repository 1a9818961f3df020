//! The connections to the API server, and when to stop trusting them.
//!
//! Over HTTP/2, pings tell a dead connection from a slow reply. Over HTTP/1.1, which some proxies
//! force, nothing does, so a request that is slow is sent once more on a new connection.

use std::sync::{Arc, Weak};
use std::time::Duration;

use futures::future::ready;
use http::{Request, Response, StatusCode, Version};
use http_body_util::Full;
use hyper::body::{Bytes, Incoming};
use kube::Config;
use kube::client::ConfigExt;
use parking_lot::Mutex;
use tokio::time::{Instant, timeout};
use tower::util::BoxCloneSyncService;
use tower::{BoxError, ServiceBuilder, ServiceExt};

use super::connector::{Connector, Transport, connector};

/// The API server allows a connection 100, and any more would wait behind those that hang.
const STREAMS: usize = 96;
/// How long a request over HTTP/1.1 waits before its connection is doubted.
const SILENCE: Duration = Duration::from_secs(5);
/// Between readings of the credentials, which may run a plugin.
const RELOAD_GAP: Duration = Duration::from_secs(1);

type Outgoing = Request<Full<Bytes>>;

/// Gives a request back with its address and credentials.
type Authorizer = BoxCloneSyncService<Outgoing, Response<Outgoing>, BoxError>;

pub struct Pool {
    config: Config,
    state: Mutex<State>,
}

struct State {
    authorizer: Authorizer,
    connector: Connector,
    reloaded: Option<Instant>,
    transports: Vec<Arc<Transport>>,
    speaks_http2: bool,
}

/// One request's place on a transport. It is kept until the reply has been read.
pub struct Stream(Arc<Transport>);

impl Stream {
    pub fn transport(&self) -> Weak<Transport> {
        Arc::downgrade(&self.0)
    }
}

impl Pool {
    pub fn new(config: Config) -> Result<Self, BoxError> {
        Ok(Self::with(authorizer(&config)?, connector(&config)?, config))
    }

    fn with(authorizer: Authorizer, connector: Connector, config: Config) -> Self {
        let (reloaded, transports) = (None, Vec::new());
        let state = State { authorizer, connector, reloaded, transports, speaks_http2: false };
        Self { config, state: Mutex::new(state) }
    }

    /// One with the same credentials, and connections of its own.
    pub fn separate(&self) -> Self {
        let state = self.state.lock();
        Self::with(state.authorizer.clone(), state.connector.clone(), self.config.clone())
    }

    pub fn server(&self) -> &str {
        self.config.cluster_url.host().unwrap_or_default()
    }

    pub fn speaks_http2(&self) -> bool {
        self.state.lock().speaks_http2
    }

    /// Sends a request, and has `read` take its reply.
    pub async fn send<T, F>(
        &self,
        request: Request<Vec<u8>>,
        read: impl Fn(Response<Incoming>, Stream) -> F,
    ) -> Result<T, BoxError>
    where
        F: Future<Output = Result<T, BoxError>>,
    {
        let request = request.map(Full::from);
        let attempt = async |stream: Stream| {
            let transport = stream.transport();
            let result = async {
                let (response, stream) = self.open(&request, stream).await?;
                read(response, stream).await
            };
            result.await.inspect_err(|_| self.doubt(&transport))
        };
        let stream = self.stream();
        let transport = stream.transport();
        let mut first = std::pin::pin!(attempt(stream));
        match timeout(SILENCE, &mut first).await {
            Ok(result) => result,
            Err(_) if self.speaks_http2() => first.await,
            Err(_) => {
                self.doubt(&transport);
                tokio::select! {
                    biased;
                    result = first => result,
                    result = Box::pin(attempt(self.stream())) => result,
                }
            }
        }
    }

    /// An API server that has been retired may answer 401 on the connections that it still has.
    async fn open(
        &self,
        request: &Outgoing,
        stream: Stream,
    ) -> Result<(Response<Incoming>, Stream), BoxError> {
        let response = self.once(request, &stream).await?;
        if response.status() != StatusCode::UNAUTHORIZED || !self.reload(&stream)? {
            return Ok((response, stream));
        }
        let stream = self.stream();
        Ok((self.once(request, &stream).await?, stream))
    }

    async fn once(
        &self,
        request: &Outgoing,
        stream: &Stream,
    ) -> Result<Response<Incoming>, BoxError> {
        let authorizer = self.state.lock().authorizer.clone();
        let request = authorizer.oneshot(request.clone()).await?.into_body();
        let response = (stream.0)(request).await;
        // After a failure, the next server may not speak it.
        self.state.lock().speaks_http2 =
            response.as_ref().is_ok_and(|it| it.version() == Version::HTTP_2);
        Ok(response?)
    }

    fn stream(&self) -> Stream {
        let state = &mut *self.state.lock();
        let has_room = |it: &&Arc<_>| !state.speaks_http2 || Arc::strong_count(it) <= STREAMS;
        let transport = state.transports.iter().find(has_room).cloned().unwrap_or_else(|| {
            let transport = Arc::new((state.connector)(state.speaks_http2));
            state.transports.push(transport.clone());
            transport
        });
        Stream(transport)
    }

    /// One connection that has died casts doubt on all that are as old. What is open on them goes on.
    pub fn doubt(&self, transport: &Weak<Transport>) {
        let transports = &mut self.state.lock().transports;
        if transports.iter().any(|it| Arc::downgrade(it).ptr_eq(transport)) {
            transports.clear();
        }
    }

    /// Returns whether there are newer credentials and connections than those of `stream`.
    fn reload(&self, stream: &Stream) -> Result<bool, BoxError> {
        let state = &mut *self.state.lock();
        if state.reloaded.is_some_and(|time| time.elapsed() < RELOAD_GAP) {
            return Ok(!state.transports.iter().any(|it| Arc::ptr_eq(it, &stream.0)));
        }
        state.transports.clear();
        let loaded = authorizer(&self.config).and_then(|it| Ok((it, connector(&self.config)?)));
        state.reloaded = Some(Instant::now());
        (state.authorizer, state.connector) = loaded?;
        Ok(true)
    }
}

fn authorizer(config: &Config) -> Result<Authorizer, BoxError> {
    let layers = ServiceBuilder::new()
        .layer(config.base_uri_layer())
        .option_layer(config.auth_layer()?)
        .layer(config.extra_headers_layer()?);
    let give_back = |request| ready(Ok::<_, BoxError>(Response::new(request)));
    Ok(BoxCloneSyncService::new(layers.service_fn(give_back)))
}
