//! The names that are accepted only because aws-node-termination-handler has them.

use super::settings::{Settings, spec};
use super::table::Spec;
use super::types::Shape;

/// A flag and variable of aws-node-termination-handler that has no key in the file.
pub struct Legacy {
    pub flag: &'static str,
    pub variable: &'static str,
    pub fate: Fate,
}

pub enum Fate {
    /// A deprecated name for the setting with this key.
    AliasOf(&'static str),
    /// Accepted, and changes nothing.
    Retired { shape: Shape, why: &'static str },
}

impl Legacy {
    pub fn replacement(&self) -> Option<&'static Spec<Settings>> {
        match self.fate {
            Fate::AliasOf(key) => spec(key),
            Fate::Retired { .. } => None,
        }
    }

    pub fn shape(&self) -> Shape {
        match self.fate {
            Fate::AliasOf(key) => spec(key).map_or(Shape::Text, |spec| spec.shape),
            Fate::Retired { shape, .. } => shape,
        }
    }
}

pub static LEGACY: &[Legacy] = &[
    Legacy {
        flag: "grace-period",
        variable: "GRACE_PERIOD",
        fate: Fate::AliasOf("drain.pod_grace_period"),
    },
    Legacy {
        flag: "check-asg-tag-before-draining",
        variable: "CHECK_ASG_TAG_BEFORE_DRAINING",
        fate: Fate::AliasOf("queue.check_tag"),
    },
    Legacy {
        flag: "managed-asg-tag",
        variable: "MANAGED_ASG_TAG",
        fate: Fate::AliasOf("queue.managed_tag"),
    },
    Legacy {
        flag: "use-provider-id",
        variable: "USE_PROVIDER_ID",
        fate: Fate::Retired { shape: Shape::Switch, why: "a Node's provider ID is always used" },
    },
    Legacy {
        flag: "use-apiserver-cache",
        variable: "USE_APISERVER_CACHE",
        fate: Fate::Retired { shape: Shape::Switch, why: "pods are watched" },
    },
    Legacy {
        flag: "log-format-version",
        variable: "LOG_FORMAT_VERSION",
        fate: Fate::Retired { shape: Shape::Number, why: "the log has one set of fields" },
    },
];
