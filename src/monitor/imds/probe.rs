//! Reads IMDS once, in the way that the monitor does, and says how each part went.

use futures::future::join_all;

use super::client::{self, Client};
use super::poller::{self, Poller};
use super::token::{self, Access};
use super::wire::Wire;
use super::{Options, SetupError};
use crate::model::Kind;
use crate::util::clock::Clock;
use crate::util::outage::Outages;

/// Bounds the time that a silent IMDS takes, whatever the settings.
const MOST_TRIES: u32 = 3;

pub struct Probe {
    pub token: Result<(), NoToken>,
    /// The id in the identity document.
    pub instance: Result<String, Unread>,
    /// How many events are in force, for each kind that is polled.
    pub kinds: Vec<(Kind, Result<usize, String>)>,
}

pub enum NoToken {
    /// The reply never came, which is what the hop limit does.
    Lost,
    Refused(String),
}

pub enum Unread {
    NeedsToken,
    NoAnswer(String),
    BadAnswer(String),
}

pub async fn probe(options: &Options) -> Result<Probe, SetupError> {
    let (wire, tokens) = (Wire::new(&options.url)?, token::TokenCache::new());
    let client = Client::new(&wire, &tokens, options.tries.min(MOST_TRIES));
    let outages = Outages::default();
    let poller = Poller::new(Clock::System, &outages, &drop);
    let read = async {
        let kinds = options.kinds.iter().map(async |&kind| {
            (kind, poller.count(kind, &client).await.map_err(|error| error.to_string()))
        });
        tokio::join!(poller::read_identity(&client), join_all(kinds))
    };
    let keep_fresh = async {
        tokens.keep_fresh(&wire, &outages).await;
        std::future::pending().await
    };
    let (identity, kinds) = tokio::select! {
        read = read => read,
        never = keep_fresh => never,
    };
    let token = match tokens.access().borrow().clone() {
        Access::Token(_) => Ok(()),
        Access::Pending | Access::Tokenless(token::Error::TimedOut) => Err(NoToken::Lost),
        Access::Tokenless(why) | Access::Denied(why) => Err(NoToken::Refused(why.to_string())),
    };
    let instance = identity.map(|it| it.machine.instance_id).map_err(|error| match error {
        poller::Error::Request(client::Error::NoToken(_)) => Unread::NeedsToken,
        poller::Error::Request(client::Error::Wire(why)) => Unread::NoAnswer(why.to_string()),
        other => Unread::BadAnswer(other.to_string()),
    });
    Ok(Probe { token, instance, kinds })
}
