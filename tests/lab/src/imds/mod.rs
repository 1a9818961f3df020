//! A local instance metadata service, and the notices that a test can post on it.

mod server;

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use jiff::Timestamp;
use serde_json::{Value, json};

use self::server::{Server, State};
use crate::net::free_port;
use crate::node::ZONE;
use crate::{eventually, from_now};

/// Where IMDS keeps things.
pub mod paths {
    /// IMDSv2 tokens.
    pub const TOKEN: &str = "/latest/api/token";
    /// The spot interruption notice.
    pub const SPOT: &str = "/latest/meta-data/spot/instance-action";
    /// The rebalance recommendation.
    pub const REBALANCE: &str = "/latest/meta-data/events/recommendations/rebalance";
    /// Maintenance that lies ahead.
    pub const SCHEDULED: &str = "/latest/meta-data/events/maintenance/scheduled";
    /// Maintenance that is over.
    pub const HISTORY: &str = "/latest/meta-data/events/maintenance/history";
    /// The state that Auto Scaling is taking the instance to.
    pub const TARGET_STATE: &str = "/latest/meta-data/autoscaling/target-lifecycle-state";
    /// The identity document.
    pub const IDENTITY: &str = "/latest/dynamic/instance-identity/document";
}

/// How IMDS treats tokens.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Tokens {
    /// IMDSv2 only.
    #[default]
    Required,
    /// Either version.
    Optional,
    /// IMDSv1 only: a request for a token gets this status.
    Refused(u16),
    /// The hop limit drops the reply to a request for a token.
    Lost {
        /// Whether requests without a token are answered.
        v1_allowed: bool,
    },
}

/// A way for IMDS to fail.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    /// Every request gets this status.
    Status(u16),
    /// Every item reads as nonsense.
    Garbage,
    /// No request is ever answered.
    Silence,
    /// Every answer takes this long.
    Slow(Duration),
}

/// One request that IMDS received.
#[derive(Clone, Debug)]
pub struct ImdsRequest {
    /// Its path.
    pub path: String,
    /// The client's end of the connection, which tells connections apart.
    pub peer: SocketAddr,
    /// Whether it carried a token.
    pub had_token: bool,
    /// The reply's status, if it got one.
    pub status: Option<u16>,
}

/// A scheduled event.
#[derive(Clone, Debug)]
pub struct Maintenance {
    /// Its `EventId`.
    pub id: String,
    /// Its `Code`, such as `system-reboot`.
    pub code: String,
    /// Its `State`: `active`, `canceled` or `completed`.
    pub state: String,
    /// When its window opens.
    pub not_before: Timestamp,
    /// When its window closes.
    pub not_after: Option<Timestamp>,
}

impl Maintenance {
    /// An active event two weeks ahead.
    pub fn new(code: &str) -> Self {
        const TWO_WEEKS: i64 = 14 * 86_400;
        Self {
            id: format!("instance-event-0{:016x}", fastrand::u64(..)),
            code: code.to_owned(),
            state: "active".to_owned(),
            not_before: from_now(TWO_WEEKS),
            not_after: Some(from_now(TWO_WEEKS + 7200)),
        }
    }

    /// The same event in another state.
    pub fn in_state(&self, state: &str) -> Self {
        Self { state: state.to_owned(), ..self.clone() }
    }

    fn list(events: &[&Self]) -> String {
        let date = |time: Timestamp| time.strftime("%-d %b %Y %H:%M:%S GMT").to_string();
        let entry = |event: &&Self| {
            let mut entry = json!({
                "EventId": event.id,
                "Code": event.code,
                "State": event.state,
                "Description": "example maintenance",
                "NotBefore": date(event.not_before),
            });
            if let Some(end) = event.not_after {
                entry["NotAfter"] = json!(date(end));
            }
            entry
        };
        events.iter().map(entry).collect::<Value>().to_string()
    }
}

/// The metadata service of one instance. It starts with nothing to announce, and requires tokens.
pub struct Imds {
    address: SocketAddr,
    state: Arc<Mutex<State>>,
    server: Mutex<Option<Server>>,
}

impl Imds {
    /// Serves the metadata of this instance on 127.0.0.1.
    pub async fn start(instance: &str) -> Self {
        Self::start_on(Ipv4Addr::LOCALHOST.into(), instance).await
    }

    /// Serves it on another loopback address, such as `::1`.
    pub async fn start_on(ip: IpAddr, instance: &str) -> Self {
        let imds = Self {
            address: SocketAddr::new(ip, free_port()),
            state: Arc::default(),
            server: Mutex::default(),
        };
        let identity = json!({
            "accountId": "123456789012",
            "architecture": "x86_64",
            "availabilityZone": ZONE,
            "billingProducts": null,
            "imageId": "ami-0123456789abcdef0",
            "instanceId": instance,
            "instanceType": "m6i.large",
            "kernelId": null,
            "pendingTime": from_now(-86_400),
            "privateIp": "10.0.0.10",
            "region": "us-east-1",
            "version": "2017-09-30",
        });
        imds.set(paths::IDENTITY, identity.to_string());
        for (item, value) in [
            ("instance-id", instance),
            ("instance-life-cycle", "spot"),
            ("instance-type", "m6i.large"),
            ("local-hostname", "ip-10-0-0-10.ec2.internal"),
            ("local-ipv4", "10.0.0.10"),
            ("public-hostname", "public.invalid"),
            ("public-ipv4", "198.51.100.10"),
            ("placement/availability-zone", ZONE),
        ] {
            imds.set(&format!("/latest/meta-data/{item}"), value);
        }
        imds.schedule(&[]);
        imds.history(&[]);
        imds.come_up().await;
        imds
    }

    /// Its base URL.
    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    /// Sets the body of any item.
    pub fn set(&self, path: &str, body: impl Into<String>) {
        self.state().items.insert(path.to_owned(), body.into());
    }

    /// Makes an item answer 404.
    pub fn clear(&self, path: &str) {
        self.state().items.remove(path);
    }

    /// Posts a spot notice whose deadline is that many seconds away, and returns the deadline.
    pub fn spot(&self, action: &str, seconds: i64) -> Timestamp {
        let deadline = from_now(seconds + self.state().dates.shift);
        self.set(paths::SPOT, json!({"action": action, "time": deadline}).to_string());
        deadline
    }

    /// Posts a rebalance recommendation.
    pub fn rebalance(&self) {
        self.set(paths::REBALANCE, json!({"noticeTime": from_now(0)}).to_string());
    }

    /// Replaces the list of scheduled events.
    pub fn schedule(&self, events: &[&Maintenance]) {
        self.set(paths::SCHEDULED, Maintenance::list(events));
    }

    /// Replaces the list of past events.
    pub fn history(&self, events: &[&Maintenance]) {
        self.set(paths::HISTORY, Maintenance::list(events));
    }

    /// Cancels the only scheduled event as AWS does, by moving it to the history.
    pub fn cancel(&self, event: &Maintenance) {
        self.history(&[&event.in_state("canceled")]);
        self.schedule(&[]);
    }

    /// Sets the target lifecycle state, such as `Terminated`.
    pub fn target_state(&self, state: &str) {
        self.set(paths::TARGET_STATE, state);
    }

    /// Dates the instance's last start now, as a stop and start does.
    pub fn stop_and_start(&self) {
        let identity = self.state().items[paths::IDENTITY].clone();
        let mut identity: Value = serde_json::from_str(&identity).expect("an identity document");
        identity["pendingTime"] = json!(from_now(0));
        self.set(paths::IDENTITY, identity.to_string());
    }

    /// Sets how tokens are treated.
    pub fn tokens(&self, tokens: Tokens) {
        self.state().tokens = tokens;
    }

    /// Makes every token given so far invalid.
    pub fn expire_tokens(&self) {
        self.state().issued.clear();
    }

    /// Fails in this way until [`Imds::recover`].
    pub fn fail(&self, fault: Fault) {
        self.state().fault = Some(fault);
    }

    /// Kills the open connections without a word: no request on them is answered again.
    pub fn silence_connections(&self) {
        let state = &mut *self.state();
        state.silenced.extend(state.requests.iter().map(|request| request.peer));
    }

    /// Sets its clock this many seconds ahead of the machine's, for dates and spot notices.
    pub fn shift_clock(&self, seconds: i64) {
        self.state().dates.shift = seconds;
    }

    /// Dates the next reply this many seconds ahead of the machine's clock.
    pub fn misdate_next(&self, seconds: i64) {
        self.state().dates.stray = Some(seconds);
    }

    /// Ends a fault.
    pub fn recover(&self) {
        self.state().fault = None;
    }

    /// Closes every connection, and refuses new ones until [`Imds::come_up`].
    pub async fn go_down(&self) {
        let server = self.server.lock().unwrap().take();
        server.expect("IMDS should be up").stop().await;
    }

    /// Listens again on the same port.
    pub async fn come_up(&self) {
        let server = Server::start(self.address, self.state.clone()).await;
        *self.server.lock().unwrap() = Some(server);
    }

    /// Every request so far.
    pub fn requests(&self) -> Vec<ImdsRequest> {
        self.state().requests.clone()
    }

    /// The requests so far for one item.
    pub fn requests_for(&self, path: &str) -> Vec<ImdsRequest> {
        self.state().requests.iter().filter(|request| request.path == path).cloned().collect()
    }

    /// Waits until an item has been asked for this many more times.
    pub async fn polled(&self, path: &str, times: usize) {
        let goal = self.requests_for(path).len() + times;
        eventually(&format!("{path} is polled"), async || self.requests_for(path).len() >= goal)
            .await;
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }
}
