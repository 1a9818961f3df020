//! The rights that a part of Lifeboat needs. The start-up check and `doctor` read them.

use std::fmt;

#[derive(Clone, Debug, PartialEq)]
pub struct Permission {
    pub verb: &'static str,
    pub group: &'static str,
    /// With its subresource, as RBAC spells it.
    pub resource: &'static str,
    pub namespace: Option<String>,
    pub name: Option<String>,
}

impl fmt::Display for Permission {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.verb, self.resource)?;
        if !self.group.is_empty() {
            write!(f, ".{}", self.group)?;
        }
        self.namespace.iter().try_for_each(|namespace| write!(f, " in {namespace}"))
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Need<T> {
    pub right: T,
    /// What is lost without it, if Lifeboat can do without.
    pub cost: Option<&'static str>,
}

#[derive(Clone, Debug, Default)]
pub struct Needs {
    pub rbac: Vec<Need<Permission>>,
    pub iam: Vec<Need<&'static str>>,
}

impl Needs {
    /// Cluster-wide.
    pub fn rbac(group: &'static str, resource: &'static str, verbs: &[&'static str]) -> Self {
        let permission = |&verb| Permission { verb, group, resource, namespace: None, name: None };
        let rbac = verbs.iter().map(|verb| Need { right: permission(verb), cost: None });
        Self { rbac: rbac.collect(), iam: Vec::new() }
    }

    pub fn iam(actions: &[&'static str]) -> Self {
        let iam = actions.iter().map(|&right| Need { right, cost: None });
        Self { rbac: Vec::new(), iam: iam.collect() }
    }

    /// `cost` completes "it is not allowed, so".
    pub fn optional(mut self, cost: &'static str) -> Self {
        self.rbac.iter_mut().for_each(|need| need.cost = Some(cost));
        self.iam.iter_mut().for_each(|need| need.cost = Some(cost));
        self
    }

    pub fn only_if(self, applies: bool) -> Self {
        if applies { self } else { Self::default() }
    }

    /// Each right once. It is optional only if it is so to all.
    pub fn and(mut self, more: Self) -> Self {
        more.rbac.into_iter().for_each(|need| add(&mut self.rbac, need));
        more.iam.into_iter().for_each(|need| add(&mut self.iam, need));
        self
    }
}

fn add<T: PartialEq>(needs: &mut Vec<Need<T>>, need: Need<T>) {
    match needs.iter_mut().find(|known| known.right == need.right) {
        Some(known) => known.cost = need.cost.and(known.cost),
        None => needs.push(need),
    }
}
