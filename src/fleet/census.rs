//! Lists the instances that have the managed tag, now and then. Only the metrics use it.

use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use futures::stream::{self, BoxStream};
use jiff::Timestamp;
use tokio::time::sleep;

use super::ownership::ManagedTag;
use crate::aws::{Compute, Instance};
use crate::util::outage::Outage;

const GAP: Duration = Duration::from_secs(30);

/// Each item has the id and private DNS name of every tagged instance.
pub type Census = BoxStream<'static, Vec<(String, String)>>;

pub fn start(compute: Arc<dyn Compute>, tag: ManagedTag) -> Census {
    let state = (compute, tag, Outage::new("counting tagged instances"), Duration::ZERO);
    let counts = stream::unfold(state, |(compute, tag, mut outage, mut pause)| async move {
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
                Err(error) => outage.failed(&error, Timestamp::now()),
            }
        };
        outage.recovered();
        Some((tagged, (compute, tag, outage, pause)))
    });
    counts.boxed()
}
