//! EC2's `DescribeInstances`.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde_json::Value;

use super::server::{Refusal, elements, list, text};
use super::{ACCOUNT, Aws};
use crate::from_now;
use crate::node::{ZONE, instance_id};

const GROUP_TAG: &str = "aws:autoscaling:groupName";
const MAX_FILTER_VALUES: usize = 200;

/// An EC2 instance.
#[derive(Clone, Debug)]
#[must_use]
pub struct Instance {
    /// Its id.
    pub id: String,
    /// `running`, `stopped` and so on.
    pub state: String,
    /// Its last start.
    pub launched: Timestamp,
    /// Its private DNS name.
    pub private_dns_name: String,
    /// Its availability zone.
    pub zone: &'static str,
    /// Whether it is a spot instance, and not an on-demand one.
    pub spot: bool,
    /// Its tags.
    pub tags: BTreeMap<String, String>,
    /// Its zone is down, which fails every call that names it or names no instance.
    pub in_outage: bool,
    /// An AWS service manages it, and the account shows it only to `IncludeManagedResources`.
    pub hidden: bool,
}

impl Default for Instance {
    /// It has run for an hour in [`Instance::GROUP`], and has the managed tag.
    fn default() -> Self {
        let id = instance_id();
        let instance = Self {
            private_dns_name: format!("{id}.ec2.internal"),
            id,
            state: "running".into(),
            launched: from_now(-3600),
            zone: ZONE,
            spot: true,
            tags: BTreeMap::new(),
            in_outage: false,
            hidden: false,
        };
        instance.in_group(Self::GROUP).tag(Self::MANAGED_TAG, "")
    }
}

impl Instance {
    /// The default Auto Scaling group.
    pub const GROUP: &str = "workers";
    /// The default key of the managed tag.
    pub const MANAGED_TAG: &str = "aws-node-termination-handler/managed";

    /// Puts it in another Auto Scaling group.
    pub fn in_group(self, group: &str) -> Self {
        self.tag(GROUP_TAG, group)
    }

    /// Sets a tag.
    pub fn tag(mut self, key: &str, value: &str) -> Self {
        self.tags.insert(key.into(), value.into());
        self
    }

    /// Takes the managed tag away.
    pub fn unmanaged(mut self) -> Self {
        self.tags.remove(Self::MANAGED_TAG);
        self
    }

    pub(super) fn group(&self) -> &str {
        &self.tags[GROUP_TAG]
    }

    fn reservation(&self) -> String {
        let tag = |(key, value): (&String, &String)| {
            format!("<item>{}</item>", elements(&[("key", key), ("value", value)]))
        };
        let fields = elements(&[
            ("instanceId", &self.id),
            ("instanceType", "m5.large"),
            ("launchTime", &format!("{:.3}", self.launched)),
            ("privateDnsName", if self.state == "running" { &self.private_dns_name } else { "" }),
            ("privateIpAddress", "192.0.2.10"),
            ("dnsName", "public.invalid"),
            ("ipAddress", "198.51.100.10"),
        ]);
        let market = if self.spot { "<instanceLifecycle>spot</instanceLifecycle>" } else { "" };
        format!(
            "<item><ownerId>{ACCOUNT}</ownerId><groupSet/><instancesSet><item>{fields}{market}\
             <instanceState><name>{}</name></instanceState>\
             <placement><availabilityZone>{}</availabilityZone></placement>\
             <tagSet>{}</tagSet></item></instancesSet></item>",
            self.state,
            self.zone,
            self.tags.iter().map(tag).collect::<String>(),
        )
    }
}

impl Aws {
    /// Makes EC2 know an instance, and returns its id.
    pub fn add(&self, instance: Instance) -> String {
        let id = instance.id.clone();
        self.state().instances.insert(id.clone(), instance);
        id
    }

    /// An instance as EC2 knows it.
    pub fn instance(&self, id: &str) -> Instance {
        self.state().instances[id].clone()
    }

    /// Changes an instance's state. `running` counts as a start.
    pub fn set_state(&self, id: &str, state: &str) {
        let before = self.instance(id);
        let launched = if state == "running" { from_now(0) } else { before.launched };
        self.add(Instance { state: state.into(), launched, ..before });
    }
}

/// One instance to a page, which EC2 is free to do, so that a client must follow the token.
fn with_tag_keys(instances: &BTreeMap<String, Instance>, params: &Value) -> String {
    let (keys, after) = (list(params, "Filter.1.Value"), text(params, "NextToken"));
    let has_key = |instance: &Instance| keys.iter().any(|key| instance.tags.contains_key(*key));
    match instances.values().find(|instance| *instance.id > *after && has_key(instance)) {
        Some(next) => format!(
            "<reservationSet>{}</reservationSet><nextToken>{}</nextToken>",
            next.reservation(),
            next.id
        ),
        None => "<reservationSet/>".into(),
    }
}

pub(super) fn describe(
    instances: &BTreeMap<String, Instance>,
    params: &Value,
) -> Result<String, Refusal> {
    let named = list(params, "InstanceId");
    if !named.is_empty() && !text(params, "MaxResults").is_empty() {
        return Err(Refusal(400, "InvalidParameterCombination", "MaxResults with ids".into()));
    }
    let is_needed = |instance: &Instance| named.is_empty() || named.contains(&&*instance.id);
    if instances.values().any(|instance| instance.in_outage && is_needed(instance)) {
        return Err(Refusal(503, "Unavailable", "a zone is down".into()));
    }
    let is_shown = |instance: &&Instance| {
        !instance.hidden || text(params, "IncludeManagedResources") == "true"
    };
    let ids = match text(params, "Filter.1.Name") {
        "instance-id" => list(params, "Filter.1.Value"),
        "tag-key" => return Ok(with_tag_keys(instances, params)),
        "" => {
            if let Some(id) = named.iter().find(|id| !instances.contains_key(**id)) {
                return Err(Refusal(
                    400,
                    "InvalidInstanceID.NotFound",
                    format!("there is no {id}"),
                ));
            }
            named
        }
        other => return Err(Refusal(400, "InvalidParameterValue", format!("no filter {other}"))),
    };
    let found: String = match ids.len() {
        0 => instances.values().filter(is_shown).map(Instance::reservation).collect(),
        1..=MAX_FILTER_VALUES => ids
            .iter()
            .filter_map(|id| instances.get(*id))
            .filter(is_shown)
            .map(Instance::reservation)
            .collect(),
        _ => return Err(Refusal(400, "FilterLimitExceeded", "too many values".into())),
    };
    Ok(format!("<reservationSet>{found}</reservationSet>"))
}
