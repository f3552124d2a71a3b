//! Whether the cluster can do without a host, for good or for a reboot.

use std::collections::BTreeMap;
use std::time::Duration;

use futures::future::join_all;
use tokio::time::{Instant, sleep};

use super::Leaver;
use crate::etcd::state::State;
use crate::etcd::{self, has_quorum};
use crate::event::Failure;
use crate::roster::Member;
use crate::workflow::observe::View;
use crate::{health, ssh, wait};

/// Outlasts an election, and an API server's notice of a lost etcd member.
const PATIENCE: Duration = Duration::from_secs(10);

/// By host name: whether it works.
type Roll = BTreeMap<String, bool>;

#[derive(Clone, Debug, Default)]
pub struct Standing {
    /// etcd's own list, without learners. Empty if it has no quorum to give one.
    voters: Roll,
    api_servers: Roll,
    /// Under an alarm, every member fails its health check.
    alarm: Option<String>,
}

fn working(roll: &Roll) -> usize {
    roll.values().filter(|works| **works).count()
}

fn down(roll: &Roll) -> String {
    let down = roll.iter().filter(|(_, works)| !**works);
    down.map(|(name, _)| name.as_str())
        .collect::<Vec<_>>()
        .join(" ")
}

fn refuse(message: String, help: impl Into<String>) -> Result<(), Failure> {
    Err(Failure::new(format!("refused: {message}")).with_help(help))
}

impl Standing {
    /// A member that does not answer over SSH counts as down.
    async fn observe(view: &View, leavers: &[Leaver]) -> Self {
        let mut hosts: Vec<(&Member, &ssh::Host)> = view
            .etcd_hosts()
            .map(|one| (&one.member, &one.host))
            .collect();
        hosts.extend(leavers.iter().filter_map(|one| {
            one.member
                .as_ref()
                .filter(|member| member.etcd.is_some())
                .zip(one.host())
        }));
        let checks: Vec<_> = hosts.iter().map(|(_, host)| health::etcd(host)).collect();
        let checks = join_all(checks).await;
        let unwell = hosts
            .iter()
            .zip(&checks)
            .filter(|(_, check)| check.is_err());
        let asks: Vec<_> = unwell.map(|((_, host), _)| State::ask(host)).collect();
        let states = join_all(asks).await.into_iter().flatten();
        let alarm = states
            .filter(State::has_quorum)
            .flat_map(|state| state.alarms)
            .next();
        let healthy: Vec<_> = hosts
            .into_iter()
            .zip(checks)
            .filter_map(|(host, check)| check.ok().map(|()| host))
            .collect();
        let listing = etcd::seats(healthy.iter().map(|(_, host)| *host).collect::<Vec<_>>()).await;

        let known: Vec<&Member> = leavers
            .iter()
            .flat_map(|one| &one.member)
            .chain(&view.roster.members)
            .collect();
        let mut standing = Self {
            alarm,
            ..Self::default()
        };
        for seat in listing
            .iter()
            .flat_map(|(_, seats)| seats)
            .filter(|seat| !seat.learner)
        {
            let sits = |member: &Member| seat.is_at(&member.etcd_peer_url());
            let name = known
                .iter()
                .find(|member| sits(member))
                .map_or_else(|| format!("{:x}", seat.id), |member| member.name.clone());
            standing
                .voters
                .insert(name, healthy.iter().any(|(member, _)| sits(member)));
        }
        let names: Vec<&str> = known
            .iter()
            .filter(|member| member.control_plane)
            .map(|member| member.name.as_str())
            .collect();
        let asks: Vec<_> = names.iter().map(|name| view.api.ready_on(name)).collect();
        for (name, ready) in names.iter().zip(join_all(asks).await) {
            standing
                .api_servers
                .insert((*name).to_owned(), ready.is_ok());
        }
        standing
    }

    /// Looks until `decide` agrees, so that a passing fault refuses nothing.
    pub async fn allows(
        view: &View,
        leavers: &[Leaver],
        decide: impl Fn(Self) -> Result<(), Failure>,
    ) -> Result<(), Failure> {
        let deadline = wait::deadline(PATIENCE);
        loop {
            match decide(Box::pin(Self::observe(view, leavers)).await) {
                Err(_) if Instant::now() < deadline => sleep(Duration::from_secs(1)).await,
                verdict => return verdict,
            }
        }
    }

    fn without(&self, name: &str) -> Self {
        let mut rest = self.clone();
        rest.voters.remove(name);
        rest.api_servers.remove(name);
        rest
    }

    fn has_quorum(&self) -> Result<(), Failure> {
        if has_quorum(working(&self.voters), self.voters.len()) {
            return Ok(());
        }
        if let Some(alarm) = &self.alarm {
            return refuse(
                format!("etcd has the alarm {alarm}"),
                "see `provision etcd status`; `provision etcd defrag` cures a full etcd",
            );
        }
        refuse(
            "etcd has no quorum among the hosts that answer".to_owned(),
            "bring back a majority of the etcd hosts; if they are lost for good, use `provision etcd restore`",
        )
    }

    /// The order in which `names` can leave: those that are down first, since each raises the quorum.
    pub fn order(&self, names: &[String]) -> Result<Vec<String>, Failure> {
        let mut names = names.to_vec();
        names.sort_by_key(|name| self.voters.get(name) != Some(&false));
        let mut standing = self.clone();
        for name in &names {
            standing.may_remove(name)?;
            standing = standing.without(name);
        }
        Ok(names)
    }

    pub fn may_remove(&self, name: &str) -> Result<(), Failure> {
        let rest = self.without(name);
        let first = "join another with `provision node add` first; `provision reset` removes the whole cluster";
        if rest.api_servers.is_empty() {
            return refuse(format!("{name} is the last control plane"), first);
        }
        self.has_quorum()?;
        if rest.voters.is_empty() {
            return refuse(format!("{name} is the last etcd member"), first);
        }
        if rest.has_quorum().is_err() {
            let (healthy, all, down) =
                (working(&rest.voters), rest.voters.len(), down(&rest.voters));
            return refuse(
                format!(
                    "without {name}, etcd would lose its quorum: only {healthy} of the {all} other members would be healthy"
                ),
                format!("bring back {down}, or first run `provision node remove {down}`"),
            );
        }
        if working(&rest.api_servers) == 0 {
            return refuse(
                format!("no API server would be ready without {name}"),
                format!(
                    "first repair {}, with `provision apply` or `provision node replace`",
                    down(&rest.api_servers)
                ),
            );
        }
        Ok(())
    }

    /// Whether the cluster is too small ever to serve while `name` is down.
    pub fn rests_on(&self, name: &str) -> bool {
        (self.voters.contains_key(name) && self.voters.len() < 3)
            || self.without(name).api_servers.is_empty()
    }

    /// A cluster too small ever to spare the host takes the outage.
    pub fn may_reboot(&self, name: &str) -> Result<(), Failure> {
        self.has_quorum()?;
        let (rest, all) = (self.without(name), self.voters.len());
        if all > 2 && !has_quorum(working(&rest.voters), all) {
            return refuse(
                format!("etcd would have no quorum while {name} is down"),
                format!("first bring back or remove {}", down(&rest.voters)),
            );
        }
        let servers = if rest.api_servers.is_empty() {
            &self.api_servers
        } else {
            &rest.api_servers
        };
        if working(servers) == 0 {
            return refuse(
                format!("no API server would be ready for the reboot of {name}"),
                format!("first repair {}", down(servers)),
            );
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each letter is a host; a capital one works.
    fn standing(voters: &str, api_servers: &str) -> Standing {
        let roll = |hosts: &str| {
            hosts
                .chars()
                .map(|host| (host.to_lowercase().to_string(), host.is_uppercase()))
                .collect()
        };
        Standing {
            voters: roll(voters),
            api_servers: roll(api_servers),
            alarm: None,
        }
    }

    fn said<T>(verdict: Result<T, Failure>, agreed: impl Fn(T) -> String) -> String {
        verdict.map_or_else(
            |refusal| format!("{refusal}; {}", refusal.help.clone().unwrap()),
            agreed,
        )
    }

    #[test]
    fn removals_keep_a_quorum_and_an_api_server() {
        for (voters, api_servers, leaving, expected) in [
            ("ABC", "ABC", "a", "go a"),
            ("aBC", "aBC", "a", "go a"),
            ("AB", "AB", "a", "go a"),
            ("aBC", "aBC", "w", "go w"),
            ("aBC", "aBC", "ba", "go ab"),
            ("abCDE", "X", "a", "go a"),
            ("aBCDE", "X", "b", "go b"),
            ("aBC", "aBC", "b", "`provision node remove a`"),
            ("abCDE", "X", "c", "only 2 of the 4"),
            ("aB", "aB", "a", "etcd restore"),
            ("", "ABC", "w", "no quorum"),
            ("A", "A", "a", "a is the last control plane"),
            ("ABC", "ABC", "abc", "c is the last control plane"),
            ("A", "X", "a", "last etcd member"),
            ("ABC", "Xy", "x", "first repair y"),
        ] {
            let names: Vec<String> = leaving.chars().map(String::from).collect();
            let verdict = said(standing(voters, api_servers).order(&names), |order| {
                format!("go {}", order.concat())
            });
            assert!(
                verdict.contains(expected),
                "{voters} {api_servers} {leaving}: {verdict}"
            );
        }
    }

    #[test]
    fn a_reboot_needs_cover_where_there_can_be_any() {
        for (voters, api_servers, name, expected, outage) in [
            ("ABC", "ABC", "a", "go", false),
            ("aBC", "aBC", "a", "go", false),
            ("aBC", "aBC", "w", "go", false),
            ("A", "A", "a", "go", true),
            ("AB", "AB", "a", "go", true),
            ("aBC", "aBC", "b", "bring back or remove a", false),
            ("aBCD", "X", "b", "no quorum while b", false),
            ("ABC", "Xy", "x", "first repair y", false),
            ("A", "a", "w", "first repair a", false),
        ] {
            let standing = standing(voters, api_servers);
            let verdict = said(standing.may_reboot(name), |()| "go".to_owned());
            assert!(verdict.contains(expected), "{voters} {name}: {verdict}");
            assert_eq!(standing.rests_on(name), outage, "{voters} {name}");
        }
    }
}
