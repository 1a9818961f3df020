//! Whether the cluster's instances have the tag without which their hooks and advisories are dropped.

use std::collections::HashSet;

use super::finding::{Check, Finding, some_of};
use crate::aws::Instance;
use crate::config::Settings;
use crate::handler::intake::ManagedTag;
use crate::model::Node;
use crate::util::text::count;

/// The instances that Lifeboat acts on.
pub fn managed<'a>(
    settings: &Settings,
    instances: &'a [Instance],
) -> impl Iterator<Item = &'a Instance> {
    let tag = ManagedTag(settings.queue.managed_tag.clone());
    instances
        .iter()
        .filter(move |instance| settings.queue.check_tag == Some(false) || tag.is_on(instance))
}

pub fn judge(check: Check, settings: &Settings, known: Option<(&[Node], &[Instance])>) -> Finding {
    if settings.queue.check_tag == Some(false) {
        return check.ok("not needed, as CHECK_TAG_BEFORE_DRAINING is off");
    }
    let Some((nodes, instances)) = known else {
        return check.unchecked("it needs the Nodes and ec2:DescribeInstances");
    };
    let on_ec2 = Vec::from_iter(nodes.iter().filter_map(|it| Some((&*it.name, it.instance()?))));
    if on_ec2.is_empty() {
        return check.unchecked("no Node has an EC2 provider ID");
    }
    if instances.is_empty() {
        return check.failed(
            format!("EC2 knows none of the cluster's {}", count(on_ec2.len(), "instance")),
            "Use credentials of the instances' account, and set AWS_REGION to their region.",
        );
    }
    let tag = &settings.queue.managed_tag;
    let tagged: HashSet<_> = managed(settings, instances).map(|it| it.id.as_str()).collect();
    let untagged = on_ec2.iter().filter(|(_, instance)| !tagged.contains(instance));
    let untagged: Vec<_> = untagged.map(|(name, _)| *name).collect();
    let all = count(on_ec2.len(), "Node");
    if untagged.is_empty() {
        return check.ok(format!("{tag} is on the instance of every Node ({all})"));
    }
    let when = if settings.queue.check_tag.is_some() { "" } else { " for a hook or an advisory" };
    let detail = format!(
        "{tag} is missing for {} of {all}, which Lifeboat will not drain{when}: {}",
        untagged.len(),
        some_of(&untagged)
    );
    let remedy = "Tag the instances, and their launch template or group (with PropagateAtLaunch). \
        Or set MANAGED_TAG to a tag that they have.";
    // Some nodes may be left to another handler on purpose.
    if tagged.is_empty() { check.failed(detail, remedy) } else { check.warning(detail, remedy) }
}
