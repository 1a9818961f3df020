//! A server that a busy test cannot stall, and that can vanish as a crashed one does.

use std::net::{Ipv4Addr, SocketAddr};
use std::thread::JoinHandle;

use axum::Router;
use axum::serve::ListenerExt;
use tokio::net::TcpListener;
use tokio::sync::oneshot;

/// Serves on a thread of its own. Dropping it cuts every connection.
pub(crate) struct Served(Option<(oneshot::Sender<()>, JoinHandle<()>)>);

impl Served {
    pub(crate) fn start(port: u16, app: Router) -> Self {
        Self::with(port, |listener| {
            let listener = listener.tap_io(|socket| drop(socket.set_nodelay(true)));
            let app = app.into_make_service_with_connect_info::<SocketAddr>();
            axum::serve(listener, app).into_future()
        })
    }

    pub(crate) fn with<F: Future<Output: Send> + Send + 'static>(
        port: u16,
        serve: impl FnOnce(TcpListener) -> F + Send + 'static,
    ) -> Self {
        let listener = std::net::TcpListener::bind((Ipv4Addr::LOCALHOST, port));
        let listener = listener.expect("a loopback port");
        listener.set_nonblocking(true).expect("a socket option");
        let (alive, dropped) = oneshot::channel();
        let serve = async move {
            tokio::spawn(serve(TcpListener::from_std(listener).expect("a listener")));
            let _ = dropped.await;
        };
        let thread = std::thread::spawn(|| {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
            runtime.expect("a runtime").block_on(serve);
        });
        Self(Some((alive, thread)))
    }
}

impl Drop for Served {
    fn drop(&mut self) {
        if let Some((alive, thread)) = self.0.take() {
            drop(alive);
            let _ = thread.join();
        }
    }
}
