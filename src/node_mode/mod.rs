//! Node mode: the case of the one Node that Lifeboat runs on.

mod quota;

use std::sync::Arc;

use tokio::sync::mpsc;

pub use quota::LABEL as ADVISORY_LABEL;
use quota::Quota;

use crate::handler::{self, Driver, Handler, Seat, Stopped};
use crate::k8s::{Cluster, ListWatch, Renewal, Scope, WatchEvent};
use crate::model::{Listener, Node, NodeLimit, Signal};
use crate::util::clock::Clock;

pub struct NodeMode {
    cluster: Arc<dyn Cluster>,
    name: String,
    handler: Handler,
    signals: mpsc::Receiver<Signal>,
    /// Runs only during a case, so that an idle pod makes no requests.
    follower: Option<ListWatch<Node>>,
    renewal: Renewal,
    advisory_cap: Option<NodeLimit>,
    quota: Option<Quota>,
}

impl Driver for NodeMode {
    fn is_working(&self) -> bool {
        self.handler.is_working()
    }

    async fn turn(&mut self) -> Result<(), Stopped> {
        tokio::select! {
            biased;
            worked = self.handler.work() => worked?,
            signal = self.signals.recv() => self.handler.signal(&self.name, signal.ok_or(Stopped("IMDS monitor"))?),
            granted = Quota::changed(&mut self.quota) => self.handler.set_seats(granted.into()),
            seen = ListWatch::next(&mut self.follower) => match seen {
                WatchEvent::Put(node) => self.handler.see(node),
                WatchEvent::Removed(_) => self.handler.unsee(&self.name),
                WatchEvent::Listing | WatchEvent::Listed => {}
            },
        }
        self.advance();
        Ok(())
    }
}

impl NodeMode {
    pub fn new(
        cluster: Arc<dyn Cluster>,
        listener: Arc<dyn Listener>,
        clock: Clock,
        options: handler::Options,
        name: String,
        signals: mpsc::Receiver<Signal>,
    ) -> Self {
        let advisory_cap = options.limits.advisory_nodes;
        let mut handler =
            Handler::new(cluster.clone(), listener, clock, options, Scope::Node(name.clone()));
        if advisory_cap.is_some() {
            handler.set_seats(0);
        }
        Self {
            cluster,
            name,
            handler,
            signals,
            follower: None,
            renewal: Renewal::Often,
            advisory_cap,
            quota: None,
        }
    }

    /// Takes up any case in the record of the Node, as just read.
    pub fn resume(&mut self, node: Node) {
        self.handler.see(node);
        self.advance();
    }

    fn share_cap(&mut self) {
        let (Some(cap), seat) = (self.advisory_cap, self.handler.seat(&self.name)) else { return };
        match (&self.quota, self.handler.node(&self.name)) {
            // The seat is given up only once the cordon is off.
            (Some(_), _) if seat == Seat::Unneeded && !self.handler.is_settled(&self.name) => {}
            (Some(quota), _) => quota.follow(seat),
            (None, Some(node)) => {
                let labelled = node.labels.get(ADVISORY_LABEL).is_some();
                self.quota = Some(Quota::start(
                    self.cluster.clone(),
                    self.name.clone(),
                    cap,
                    labelled,
                    seat,
                ));
            }
            (None, None) => {}
        }
    }

    fn advance(&mut self) {
        self.handler.step();
        self.share_cap();
        let at_rest = self.handler.is_at_rest(&self.name);
        let renewal = if at_rest { Renewal::Seldom } else { Renewal::Often };
        if !self.handler.is_active(&self.name) {
            // A view that nothing keeps fresh would mislead the next case.
            self.handler.unsee(&self.name);
            self.follower = None;
        } else if std::mem::replace(&mut self.renewal, renewal) != renewal
            || self.follower.is_none()
        {
            let (cluster, scope) = (self.cluster.clone(), Scope::Node(self.name.clone()));
            self.follower = Some(ListWatch::renewed(renewal, cluster, scope, "watching the Node"));
        }
    }
}
