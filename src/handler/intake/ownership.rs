//! Decides whether a notice is this cluster's to act on.

use std::time::Duration;

use jiff::Timestamp;

use crate::aws::{Details, GROUP_TAG, Instance};
use crate::model::Signal;
use crate::util::clock::Saturating;

/// A warning has two minutes, and a Node of this cluster is most likely ours.
pub const TAG_PATIENCE: Duration = Duration::from_secs(1);
/// EC2's reads are eventually consistent, so a new instance or its tags can be missing from them.
pub const NEW_INSTANCE_PATIENCE: Duration = Duration::from_secs(30);
/// An instance counts as new for this long.
const NEW: Duration = Duration::from_mins(5);

/// `key`, or `key=value`.
#[derive(Clone, Debug)]
pub struct ManagedTag(pub String);

impl ManagedTag {
    pub fn is_on(&self, instance: &Instance) -> bool {
        self.find_on(instance) != Tagged::No
    }

    /// The keys that it may have, since any `=` may be the one that ends the key.
    pub fn keys(&self) -> Vec<String> {
        let before_signs = self.0.match_indices('=').map(|(end, _)| self.0[..end].to_owned());
        before_signs.chain([self.0.clone()]).collect()
    }

    fn find_on(&self, Instance { tags, .. }: &Instance) -> Tagged {
        if tags.iter().any(|(key, value)| self.0 == format!("{key}={value}")) {
            Tagged::ByValue
        } else if tags.contains_key(&self.0) {
            Tagged::ByKey
        } else {
            Tagged::No
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Tagged {
    No,
    /// Every cluster has the same default key, so this does not say whose it is.
    ByKey,
    ByValue,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Facts {
    pub tagged: Tagged,
    pub group: Option<String>,
    pub state: String,
    pub launched: Option<Timestamp>,
    pub private_dns_name: String,
    pub details: Details,
}

impl Facts {
    pub fn of(mut instance: Instance, tag: &ManagedTag) -> Self {
        Self {
            tagged: tag.find_on(&instance),
            group: instance.tags.remove(GROUP_TAG),
            state: instance.state,
            launched: instance.launched,
            private_dns_name: instance.private_dns_name,
            details: instance.details,
        }
    }

    pub fn lookup(&self, now: Timestamp) -> Lookup {
        let is_new = self.launched.is_some_and(|launched| now < launched.plus(NEW));
        if is_new && self.tagged == Tagged::No {
            Lookup::NewAndUntagged
        } else {
            Lookup::Found(self.tagged)
        }
    }

    /// What the instance's case should know of them.
    pub fn signals(&self) -> impl Iterator<Item = Signal> + use<> {
        let machine = Signal::Described(Box::new(self.details.unpack()));
        self.launched.map(Signal::Started).into_iter().chain([machine])
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Lookup {
    Unanswered,
    Missing,
    /// Its tag may have yet to show.
    NewAndUntagged,
    Found(Tagged),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Membership {
    Member,
    /// Its Node was seen, and has been deleted.
    Departed,
    /// No Node, but its group has had one.
    Sibling,
    /// No Node, and the groups of this cluster's Nodes are still being read.
    Undetermined,
    Stranger,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Concern {
    /// A spot or capacity reservation warning.
    Warning,
    Hook,
    Other,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Ownership {
    Undecided,
    Ours,
    /// It may belong to another cluster that reads this queue.
    Unproven,
    Unmanaged,
}

/// `waited` counts from the message's receipt.
pub fn judge(
    concern: Concern,
    membership: Membership,
    lookup: Lookup,
    check_tag: bool,
    waited: Duration,
) -> Ownership {
    let known = matches!(membership, Membership::Member | Membership::Departed);
    let may_skip_tag = known && (!check_tag || concern == Concern::Warning);
    let may_yet_show = (membership == Membership::Member || concern == Concern::Hook)
        && waited < NEW_INSTANCE_PATIENCE;
    let tagged = match lookup {
        // Even with no tag to check, the launch time is worth a short wait: it exposes a stale message.
        Lookup::Unanswered if may_skip_tag && waited >= TAG_PATIENCE => return Ownership::Ours,
        Lookup::Unanswered => return Ownership::Undecided,
        Lookup::Missing if may_skip_tag => return Ownership::Ours,
        Lookup::Missing if may_yet_show => return Ownership::Undecided,
        Lookup::Missing => return Ownership::Unmanaged,
        Lookup::NewAndUntagged if check_tag && may_yet_show => return Ownership::Undecided,
        Lookup::NewAndUntagged => Tagged::No,
        Lookup::Found(tagged) => tagged,
    };
    match (tagged, membership) {
        (Tagged::No, _) if check_tag => Ownership::Unmanaged,
        (Tagged::ByValue, _)
        | (_, Membership::Member | Membership::Departed | Membership::Sibling) => Ownership::Ours,
        (_, Membership::Undetermined) => Ownership::Undecided,
        (_, Membership::Stranger) => Ownership::Unproven,
    }
}

#[cfg(test)]
mod tests {
    use super::{Concern::*, Lookup::*, Membership::*, Ownership::*, Tagged::*, *};

    #[test]
    fn ownership_needs_the_tag_and_a_tie_to_this_cluster() {
        for (concern, membership, lookup, check_tag, waited, expected) in [
            (Hook, Member, Found(ByKey), true, 0, Ours),
            (Warning, Member, Found(No), true, 0, Unmanaged),
            (Hook, Member, Found(No), false, 0, Ours),
            (Warning, Member, Unanswered, true, 0, Undecided),
            (Warning, Member, Unanswered, true, 1, Ours),
            (Warning, Member, Missing, true, 0, Ours),
            (Warning, Stranger, Unanswered, true, 9, Undecided),
            (Warning, Stranger, Missing, true, 0, Unmanaged),
            (Hook, Member, Unanswered, true, 999, Undecided),
            (Hook, Member, Unanswered, false, 1, Ours),
            (Hook, Stranger, Missing, true, 29, Undecided),
            (Hook, Stranger, Missing, true, 30, Unmanaged),
            (Hook, Stranger, NewAndUntagged, true, 29, Undecided),
            (Other, Member, NewAndUntagged, true, 30, Unmanaged),
            (Other, Stranger, NewAndUntagged, true, 0, Unmanaged),
            (Warning, Member, NewAndUntagged, false, 0, Ours),
            (Hook, Stranger, Found(ByValue), true, 0, Ours),
            (Hook, Sibling, Found(ByKey), true, 0, Ours),
            (Hook, Departed, Found(ByKey), true, 0, Ours),
            (Hook, Undetermined, Found(ByKey), true, 0, Undecided),
            (Hook, Stranger, Found(ByKey), true, 0, Unproven),
            (Hook, Stranger, Found(No), false, 0, Unproven),
            (Other, Sibling, Found(No), true, 0, Unmanaged),
        ] {
            let ownership =
                judge(concern, membership, lookup, check_tag, Duration::from_secs(waited));
            assert_eq!(
                ownership, expected,
                "{concern:?} {membership:?} {lookup:?} {check_tag} {waited}"
            );
        }
    }

    #[test]
    fn the_managed_tag_is_a_key_or_a_key_and_value() {
        for (setting, key, value, expected) in [
            ("managed", "managed", "anything", ByKey),
            ("managed=prod", "managed", "prod", ByValue),
            ("managed=prod", "managed", "test", No),
            ("a=b", "a=b", "", ByKey),
            ("managed", "other", "managed", No),
        ] {
            let instance =
                Instance { tags: [(key.into(), value.into())].into(), ..Instance::default() };
            assert_eq!(
                Facts::of(instance, &ManagedTag(setting.into())).tagged,
                expected,
                "{setting}"
            );
        }
    }
}
