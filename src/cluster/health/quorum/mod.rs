//! Whether the cluster can spare a host. Every restart, reboot and removal asks here.

use std::collections::BTreeMap;

use super::{Alarm, Component, State};
use crate::base::event::Failure;
use crate::cluster::etcd::has_quorum;

/// By host name.
pub(crate) type States = BTreeMap<String, State>;

#[derive(Clone, Debug, Default)]
pub(crate) struct Quorum {
    /// etcd's members, without learners.
    pub voters: States,
    pub api_servers: States,
    pub alarm: Option<Alarm>,
}

/// What is about to happen to a host.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Outage<'a> {
    Restart(&'a [Component]),
    Reboot,
    Removal,
    /// The host stays, and gives these up for good.
    Demotion(&'a [Component]),
}

impl Outage<'_> {
    pub(crate) fn stops(self, component: Component) -> bool {
        match self {
            Self::Restart(components) | Self::Demotion(components) => {
                components.contains(&component)
            }
            Self::Reboot | Self::Removal => true,
        }
    }
}

fn healthy(states: &States) -> usize {
    let all = states.values();
    all.filter(|state| **state == State::Healthy).count()
}

fn not_healthy(states: &States) -> String {
    let others = states.iter().filter(|(_, state)| **state != State::Healthy);
    Vec::from_iter(others.map(|(name, _)| name.as_str())).join(" ")
}

/// The rule for etcd and the API alike, where a service takes `needed` healthy hosts.
/// `may_restart` in the renewal timer's rules is its twin.
fn can_do_without(state: Option<&State>, others: &States, needed: usize) -> bool {
    match state {
        None | Some(State::Stopped) => true,
        // A cluster too small ever to spare a host takes the outage.
        _ if others.len() < needed => true,
        // Nothing is served, and the change may be the cure.
        Some(State::Unhealthy) if healthy(others) == 0 => true,
        _ => healthy(others) >= needed,
    }
}

fn refuse(message: String, help: impl Into<String>) -> Result<(), Failure> {
    Err(failure!("refused: {message}").with_help(help))
}

impl Quorum {
    fn without(&self, name: &str) -> Self {
        let mut rest = self.clone();
        rest.voters.remove(name);
        rest.api_servers.remove(name);
        rest
    }

    pub(crate) fn takes_writes(&self) -> Result<(), Failure> {
        if let Some(alarm) = &self.alarm {
            return Err(alarm.clone().into());
        }
        match has_quorum(healthy(&self.voters), self.voters.len()) {
            true => Ok(()),
            false => Err(failure!("etcd has no quorum: it lacks {}",
                not_healthy(&self.voters))
            .with_help("bring back a majority of the etcd hosts; if they are lost for good, use `provision etcd restore`")),
        }
    }

    pub(crate) fn may_spare(&self, name: &str, outage: Outage) -> Result<(), Failure> {
        let rest = self.without(name);
        let is_removal = matches!(outage, Outage::Removal | Outage::Demotion(_));
        let first = "join another with `provision node add` first; `provision reset` removes the whole cluster";
        if is_removal && outage.stops(Component::ApiServer) && rest.api_servers.is_empty() {
            return refuse(format!("{name} is the last control plane"), first);
        }
        if is_removal && outage.stops(Component::Etcd) && rest.voters.is_empty() {
            return refuse(format!("{name} is the last etcd member"), first);
        }
        // A drain goes through the API.
        let drains = !matches!(outage, Outage::Restart(_));
        if drains {
            self.takes_writes()?;
        }
        let voter = self.voters.get(name);
        let voter = voter.filter(|_| outage.stops(Component::Etcd));
        // Such an alarm fails every probe, so a restart could not be verified.
        if let Some(alarm @ Alarm::Other(_)) = &self.alarm
            && voter.is_some_and(|state| *state != State::Stopped)
        {
            return Err(alarm.clone().into());
        }
        let voters = if is_removal { &rest } else { self }.voters.len();
        if !can_do_without(voter, &rest.voters, voters / 2 + 1) {
            let (healthy, all) = (healthy(&rest.voters), rest.voters.len());
            let down = not_healthy(&rest.voters);
            return refuse(
                format!(
                    "without {name}, etcd would lose its quorum: only {healthy} of the {all} other members are healthy"
                ),
                format!("bring back {down}, or first run `provision node remove {down}`"),
            );
        }
        let server = self.api_servers.get(name);
        let server = server.filter(|_| outage.stops(Component::ApiServer));
        if !can_do_without(server, &rest.api_servers, 1)
            || (drains && healthy(&self.api_servers) == 0)
        {
            return refuse(
                format!("no API server would be ready without {name}"),
                format!(
                    "first repair {}, with `provision apply` or `provision node replace`",
                    not_healthy(&self.api_servers)
                ),
            );
        }
        Ok(())
    }

    /// The order in which `names` can leave: those that are down first, since each raises the quorum.
    pub(crate) fn order(&self, names: &[String]) -> Result<Vec<String>, Failure> {
        let mut names = names.to_vec();
        names.sort_by_key(|name| {
            self.voters
                .get(name)
                .is_none_or(|state| *state == State::Healthy)
        });
        let mut quorum = self.clone();
        for name in &names {
            quorum.may_spare(name, Outage::Removal)?;
            quorum = quorum.without(name);
        }
        Ok(names)
    }

    /// Whether these hosts can give up these components, one after another.
    pub(crate) fn may_demote(&self, hosts: &[(String, Vec<Component>)]) -> Result<(), Failure> {
        let mut quorum = self.clone();
        for (name, components) in hosts {
            quorum.may_spare(name, Outage::Demotion(components))?;
            if components.contains(&Component::Etcd) {
                quorum.voters.remove(name);
            }
            if components.contains(&Component::ApiServer) {
                quorum.api_servers.remove(name);
            }
        }
        Ok(())
    }

    /// Whether the cluster is too small ever to serve while `name` is down.
    pub(crate) fn depends_on(&self, name: &str) -> bool {
        (self.voters.contains_key(name) && self.voters.len() < 3)
            || self.without(name).api_servers.is_empty()
    }
}

#[cfg(test)]
mod tests;
