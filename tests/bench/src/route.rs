//! How a client reaches the API server.

use std::time::Duration;

use lab::{Account, Lab, Launcher, Wire};

use crate::rivals::BareClient;

#[derive(Clone, Copy, PartialEq)]
pub enum Distance {
    Near,
    /// 300 ms are added to each request.
    Far,
}

pub struct Route(Option<Wire>);

impl Route {
    pub fn new(account: &Account, distance: Distance) -> Self {
        let wire = (distance == Distance::Far).then(|| Wire::start(account));
        Self(wire.inspect(|wire| wire.delay(Duration::from_millis(300))))
    }

    pub fn launcher(&self, launcher: Launcher, account: &Account) -> Launcher {
        match &self.0 {
            Some(wire) => launcher.over(wire),
            None => launcher.account(account),
        }
    }

    /// It has as many requests in flight as suit the distance.
    pub async fn bare_client(&self, lab: &Lab, account: &Account) -> BareClient {
        match &self.0 {
            Some(wire) => BareClient::new(lab, wire.client().await, 128).await,
            None => BareClient::new(lab, account.client().await, 16).await,
        }
    }
}
