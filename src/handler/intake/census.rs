//! Lists the instances that have the managed tag, now and then. Only the metrics use it.

use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use futures::stream::{self, BoxStream};
use tokio::time::sleep;

use super::ownership::ManagedTag;
use crate::aws::{Compute, Instance};
use crate::util::outage::Outages;
use crate::util::retry::Retry;

const GAP: Duration = Duration::from_secs(30);

/// Each item has the id and private DNS name of every tagged instance.
pub type Census = BoxStream<'static, Vec<(String, String)>>;

pub fn start(compute: Arc<dyn Compute>, tag: ManagedTag, outages: &Outages) -> Census {
    let state = (compute, tag, Retry::new(outages, "counting tagged instances"), Duration::ZERO);
    let counts = stream::unfold(state, |(compute, tag, mut retry, mut pause)| async move {
        let keys = tag.keys();
        let tagged = loop {
            sleep(std::mem::replace(&mut pause, GAP)).await;
            let mut tagged = Vec::new();
            let mut note = |instance: Instance| {
                if tag.is_on(&instance) {
                    tagged.push((instance.id, instance.private_dns_name));
                }
            };
            match compute.each_with_tag_keys(&keys, &mut note).await {
                Ok(()) => break tagged,
                Err(error) => _ = retry.failed(&error),
            }
        };
        retry.succeeded();
        Some((tagged, (compute, tag, retry, pause)))
    });
    counts.boxed()
}
