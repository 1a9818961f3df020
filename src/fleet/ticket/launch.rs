//! Releases a launch hook once its Node is fit for pods, or will never be.

use std::time::Duration;

use jiff::Timestamp;

use super::{DONE, Next, Ticket};
use crate::fleet::Fleet;
use crate::fleet::hook::Release;
use crate::fleet::ownership::Facts;
use crate::model::{Launch, Signal};
use crate::util::clock::Saturating;

/// How often EC2 is asked about an instance whose launch hook waits.
const LAUNCH_CHECK: Duration = Duration::from_secs(60);

impl Fleet {
    pub(super) fn await_ready(
        &mut self,
        instance: &str,
        ticket: &Ticket,
        launch: &Launch,
        facts: Option<&Facts>,
        now: Timestamp,
    ) -> Next {
        let name = self.node_name(instance, facts).filter(|_| !launch.into_warm_pool);
        if let Some(name) = &name {
            self.handler.signal(name, Signal::Started(launch.time));
        }
        if self.hooks.is_foreign(instance, &launch.hook) {
            let is_undone = name.is_none_or(|name| self.handler.is_settled(&name));
            return if is_undone { DONE } else { Next::Wait(None) };
        }
        let is_fit = |name: &String| {
            self.handler.node(name).is_some_and(|node| node.ready) && self.handler.is_settled(name)
        };
        if launch.into_warm_pool
            || name.as_ref().is_some_and(is_fit)
            || self.is_terminated(instance, ticket, now)
        {
            self.hooks.release(instance, &launch.hook, Release::default);
        }
        Next::Wait(Some(now.plus(LAUNCH_CHECK)))
    }

    /// Where a hook's timeout cannot be read, only this shows that its Node will never come.
    fn is_terminated(&mut self, instance: &str, ticket: &Ticket, now: Timestamp) -> bool {
        let entry = self.directory.get(instance);
        let is_terminated = entry.is_some_and(|entry| {
            entry.asked >= ticket.received.plus(LAUNCH_CHECK)
                && entry.facts.as_ref().is_none_or(|facts| facts.state == "terminated")
        });
        if entry.is_none_or(|entry| now >= entry.asked.plus(LAUNCH_CHECK)) {
            self.directory.ask(instance);
        }
        is_terminated
    }
}
