//! Reaching etcd's members over SSH, without the Kubernetes API.

use futures::future::join_all;

use super::project::Project;
use super::project::identity::Hosts;
use super::state::{newest_membership, no_cluster};
use super::unfinished;
use crate::base::event::Failure;
use crate::cluster::etcd::state::{self, State};
use crate::host::membership::MemberRecord;
use crate::ssh;

/// The way to each of the cluster's etcd hosts.
pub(crate) struct Members {
    /// By node name: the connection, or why there is none.
    pub hosts: Vec<(String, Result<ssh::Host, String>)>,
}

/// Surveys the control plane and etcd hosts.
pub(crate) async fn survey_control_planes_and_etcd(project: &Project) -> Hosts {
    Hosts::survey(project, |machine| machine.control_plane || machine.etcd).await
}

impl Members {
    pub(crate) fn find(project: &Project, hosts: &Hosts) -> Result<Self, Failure> {
        let Some(membership) = newest_membership(project, &hosts.surveys) else {
            unfinished::RESET.refuse(project, &hosts.surveys)?;
            return Err((hosts.first_absence()).unwrap_or_else(|| no_cluster(project)));
        };
        let reach = |member: &MemberRecord| match hosts.surveys.get(&member.name) {
            Some(host) if host.identity.is_some() => Ok(host.host().clone()),
            Some(_) => Err("the host does not hold this cluster".to_owned()),
            None => Err((hosts.why_absent(&member.name))
                .map_or("it is not in the inventory".to_owned(), Failure::to_string)),
        };
        let hosts = membership
            .etcd_hosts()
            .map(|member| (member.name.clone(), reach(member)))
            .collect();
        Ok(Self { hosts })
    }

    pub(crate) fn reachable(&self) -> impl Iterator<Item = (&str, &ssh::Host)> {
        self.hosts
            .iter()
            .filter_map(|(name, host)| Some((name.as_str(), host.as_ref().ok()?)))
    }

    /// What each says, in the order of `hosts`.
    pub(crate) async fn states(&self) -> Vec<Result<State, String>> {
        let asks = self.hosts.iter().map(|(_, host)| host.clone());
        let asks: Vec<_> = asks
            .map(|host| async move { Ok(State::ask(&host?).await?) })
            .collect();
        join_all(asks).await
    }

    /// The state of each member, if all of them work as one cluster.
    pub(crate) async fn whole(&self) -> Result<Vec<(&str, &ssh::Host, State)>, String> {
        let states = self.states().await;
        let mut members = Vec::new();
        for ((name, host), state) in self.hosts.iter().zip(states) {
            let state = state.map_err(|why| format!("{name}: {why}"))?;
            members.push((name.as_str(), host.as_ref().map_err(String::clone)?, state));
        }
        state::one_cluster(&Vec::from_iter(
            members.iter().map(|(name, _, state)| (*name, state)),
        ))?;
        Ok(members)
    }
}
