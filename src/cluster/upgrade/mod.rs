//! The order of an upgrade, as a pure function of the observed versions and the target.

mod planner;
pub(crate) mod removed_apis;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use semver::Version;

use crate::host::installed::Part;

pub(crate) use planner::plan;

/// Where one part of one host stands.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct At {
    pub version: Version,
    /// It runs the target's very files and images.
    pub on_target: bool,
    /// The version to which a killed run was moving it.
    pub moving_to: Option<Version>,
}

impl At {
    fn is_done(&self) -> bool {
        self.on_target && self.moving_to.is_none()
    }
}

/// A host has `None` for each part that it does not run.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Host {
    pub name: String,
    /// Whether this run may change it.
    pub selected: bool,
    pub etcd: Option<At>,
    pub etcd_leads: bool,
    pub etcd_is_down: bool,
    pub api_server: Option<At>,
    pub controllers: Option<At>,
    /// Its version is the kubelet's.
    pub node: Option<At>,
    pub runtime: Option<Version>,
}

impl Host {
    pub(crate) fn part(&self, part: Part) -> Option<&At> {
        match part {
            Part::Etcd => &self.etcd,
            Part::ApiServer => &self.api_server,
            Part::Controllers => &self.controllers,
            Part::Node => &self.node,
        }
        .as_ref()
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Observed {
    pub hosts: Vec<Host>,
    /// The oldest kube-proxy, if the cluster has one.
    pub proxy: Option<Version>,
}

/// The versions in a release that decide an order.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Versions {
    pub kubernetes: Version,
    pub etcd: Version,
    pub runtime: Version,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Work {
    /// One host at a time, in the order given.
    Rolling(Part),
    /// Workers' [`Part::Node`], several at a time.
    Workers,
    /// kube-proxy and CoreDNS, which have no hosts of their own.
    Addons,
}

impl Work {
    pub(crate) fn part(self) -> Option<Part> {
        match self {
            Self::Rolling(part) => Some(part),
            Self::Workers => Some(Part::Node),
            Self::Addons => None,
        }
    }
}

/// Each wave ends before the next begins.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct PlannedWave {
    pub work: Work,
    /// A node's runtime always goes to the target's, so that it moves in one drain.
    pub to: Versions,
    pub hosts: Vec<String>,
    /// By host: the releases whose runtime it starts on the way, in order.
    pub runtime_stops: BTreeMap<String, Vec<Versions>>,
    /// The way back is closed once this wave has ended, for this reason.
    pub point_of_no_return: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Refusal {
    pub reason: String,
    pub help: String,
}
