//! Serves the metrics, the probes and the status page, from a thread of their own so that no
//! client takes time from a drain.

mod health;
mod server;
mod status;

use std::collections::BTreeSet;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;

use futures::future::join_all;
use http::header::CONTENT_TYPE;
use http::{HeaderValue, Response, StatusCode};
use prometheus_client::encoding::prometheus_text;
use serde_json::json;

pub use health::Health;
use status::{Case, Status};

use super::Reporter;
use crate::config::Settings;
use crate::util::task;

const JSON: &str = "application/json";

#[derive(Clone, Copy, Debug, PartialEq)]
enum Page {
    Metrics,
    Liveness,
    Readiness,
    Status,
}

/// As in NTH, each port serves the pages of both servers.
struct Routes {
    metrics: bool,
    /// The liveness probe's path, if the probes are on.
    probe: Option<String>,
}

impl Routes {
    fn find(&self, path: &str) -> Option<Page> {
        if self.metrics && path == "/metrics" {
            return Some(Page::Metrics);
        }
        let probe = self.probe.as_deref()?;
        match path {
            _ if path == probe => Some(Page::Liveness),
            "/readyz" => Some(Page::Readiness),
            "/status" => Some(Page::Status),
            // To NTH's router, a path that ends in a slash covers all below it.
            _ => (probe.ends_with('/') && path.starts_with(probe)).then_some(Page::Liveness),
        }
    }
}

/// Starts the servers that the settings ask for. They last as long as the process.
pub fn serve(reporter: &Arc<Reporter>, settings: &Settings) -> io::Result<()> {
    let Settings { metrics, probes, bind_address, .. } = settings;
    let addresses: BTreeSet<_> = [(metrics.enabled, metrics.port), (probes.enabled, probes.port)]
        .into_iter()
        .filter_map(|(enabled, port)| enabled.then_some(SocketAddr::new(*bind_address, port)))
        .collect();
    if addresses.is_empty() {
        return Ok(());
    }
    let routes =
        Routes { metrics: metrics.enabled, probe: probes.enabled.then(|| probes.path.clone()) };
    let (served, beating) = (reporter.clone(), reporter.clone());
    let pages: server::Pages = Arc::new(move |path| answer(&served, routes.find(path)));
    let servers = join_all(
        addresses
            .into_iter()
            .map(|address| server::serve(address, pages.clone(), reporter.outages.clone())),
    );
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    std::thread::Builder::new()
        .name("monitoring".into())
        .spawn(move || runtime.block_on(task::supervise("serving metrics and probes", servers)))?;
    task::spawn("showing that the main loop runs", async move { beating.health.beat().await });
    Ok(())
}

fn answer(reporter: &Reporter, page: Option<Page>) -> Response<String> {
    let Reporter { health, metrics, outages, .. } = reporter;
    match page {
        None => reply(StatusCode::NOT_FOUND, "text/plain", "no such page\n".into()),
        Some(Page::Liveness) => verdict(health.why_not_alive().as_slice()),
        Some(Page::Readiness) => verdict(&health.why_not_ready(&outages.report())),
        Some(Page::Metrics) => {
            metrics.set_clock_offset(reporter.clock.offset());
            metrics.count_cases(&reporter.views.lock());
            rendered(prometheus_text::CONTENT_TYPE, metrics.render(&outages.report()))
        }
        Some(Page::Status) => {
            let cases = reporter.views.lock().open().map(Case::from).collect();
            let status =
                Status { version: env!("CARGO_PKG_VERSION"), active: metrics.is_leading(), cases };
            rendered(JSON, serde_json::to_string(&status))
        }
    }
}

fn verdict(causes: &[String]) -> Response<String> {
    let (status, body) = match causes {
        [] => (StatusCode::OK, json!({"health": "OK"})),
        _ => (StatusCode::SERVICE_UNAVAILABLE, json!({"health": "failing", "causes": causes})),
    };
    reply(status, JSON, body.to_string())
}

fn rendered(content_type: &'static str, body: Result<String, impl ToString>) -> Response<String> {
    match body {
        Ok(body) => reply(StatusCode::OK, content_type, body),
        Err(error) => reply(StatusCode::INTERNAL_SERVER_ERROR, "text/plain", error.to_string()),
    }
}

fn reply(status: StatusCode, content_type: &'static str, body: String) -> Response<String> {
    let mut response = Response::new(body);
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    response
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_pages_that_are_on_are_served_and_the_probes_own_path_wins() {
        for (metrics, probe, path, expected) in [
            (true, None, "/metrics", Some(Page::Metrics)),
            (true, None, "/status", None),
            (false, Some("/healthz"), "/metrics", None),
            (false, Some("/healthz"), "/healthz/more", None),
            (false, Some("/readyz"), "/readyz", Some(Page::Liveness)),
            (true, Some("/"), "/anything", Some(Page::Liveness)),
            (true, Some("/"), "/metrics", Some(Page::Metrics)),
            (true, Some("/"), "/readyz", Some(Page::Readiness)),
        ] {
            let routes = Routes { metrics, probe: probe.map(Into::into) };
            assert_eq!(routes.find(path), expected, "{probe:?} {path}");
        }
    }

    #[test]
    fn the_default_address_is_every_interface() {
        assert_eq!(Settings::default().bind_address.to_string(), "::");
    }
}
