//! The identity check. A command gets a connection to one of the cluster's hosts only from here,
//! and only once the host has been matched to its name.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use futures::{StreamExt, stream};

use super::Project;
use crate::base::event::Failure;
use crate::cluster::preflight::{self, Seen};
use crate::config::Machine;
use crate::host::lock::LockHost;
use crate::host::membership::{Identity, Membership};
use crate::host::survey::Survey;
use crate::ssh;

const SURVEYS_AT_ONCE: usize = 100;

/// By inventory name. Each connects when it is first used.
#[derive(Default)]
pub(crate) struct Connections(OnceLock<BTreeMap<String, ssh::Host>>);

/// What has answered at a host's address. It could be any machine.
pub(crate) struct Answer {
    survey: Arc<Survey>,
    host: ssh::Host,
}

/// A host that is blank, or says that it is this node of this cluster.
#[derive(Clone)]
pub(crate) struct Identified {
    pub survey: Arc<Survey>,
    host: ssh::Host,
}

/// These are by node name.
pub(crate) type Answers = BTreeMap<String, Answer>;
pub(crate) type Surveys = BTreeMap<String, Identified>;
pub(crate) type Failures = BTreeMap<String, Failure>;

#[derive(Default)]
pub(crate) struct Hosts {
    pub surveys: Surveys,
    /// Why a host gave no survey.
    pub silent: Failures,
    /// Who has answered in a host's place.
    pub mismatched: Failures,
}

fn mismatch(identity: &Identity, cluster_id: Option<&str>, name: &str) -> Option<Failure> {
    let Identity { cluster, node, .. } = identity;
    if Some(identity.cluster_id.as_str()) != cluster_id {
        let id = &identity.cluster_id;
        let message = format!("the host belongs to another cluster: {cluster} (id {id})");
        return Some(Failure::new(message).with_help(
            "take it out of the inventory, or out of that cluster first; a cluster cannot be renamed",
        ));
    }
    (node != name).then(|| {
        failure!("the host is a member under the name {node}")
            .with_help("check the host's address in the inventory; a member cannot be renamed")
    })
}

impl Answer {
    pub(crate) async fn of(host: ssh::Host) -> Result<Self, Failure> {
        let survey = Arc::new(Survey::take(&host).await?);
        Ok(Self { survey, host })
    }

    pub(crate) fn is_blank(&self) -> bool {
        self.survey.identity.is_none()
    }

    pub(crate) fn identify(
        &self,
        cluster_id: Option<&str>,
        name: &str,
    ) -> Result<Identified, Failure> {
        let identity = self.survey.identity.as_ref();
        match identity.and_then(|identity| mismatch(identity, cluster_id, name)) {
            Some(failure) => Err(failure),
            None => Ok(Identified {
                survey: self.survey.clone(),
                host: self.host.clone(),
            }),
        }
    }
}

impl Identified {
    pub(crate) fn host(&self) -> &ssh::Host {
        &self.host
    }
}

impl std::ops::Deref for Identified {
    type Target = Survey;

    fn deref(&self) -> &Survey {
        &self.survey
    }
}

/// The membership that counts among the answers, whoever gave them.
pub(crate) fn recorded_membership(project: &Project, answers: &Answers) -> Option<Membership> {
    let seen = answers.iter();
    let seen = seen.filter_map(|(name, answer)| Some((project.machine(name)?, &*answer.survey)));
    preflight::recorded_membership(&project.cluster, &Vec::<Seen<'_>>::from_iter(seen))
}

impl Hosts {
    /// Whatever answers for a name that `has_left` is passed over, unless it is that host.
    pub(crate) fn identify(
        project: &Project,
        answers: &Answers,
        has_left: impl Fn(&Membership, &str) -> bool,
    ) -> Self {
        let (membership, mut hosts) = (recorded_membership(project, answers), Self::default());
        let cluster_id = membership
            .as_ref()
            .map(|membership| membership.cluster_id.as_str());
        for (name, answer) in answers {
            match answer.identify(cluster_id, name) {
                Ok(host) => hosts.surveys.extend([(name.clone(), host)]),
                Err(_)
                    if membership
                        .as_ref()
                        .is_some_and(|membership| has_left(membership, name)) => {}
                Err(mut failure) => {
                    failure.source = project
                        .machine(name)
                        .map(|machine| machine.location.clone());
                    hosts.mismatched.insert(name.clone(), failure);
                }
            }
        }
        hosts
    }

    /// Surveys the machines that are `wanted`, outside any graph.
    pub(crate) async fn survey(project: &Project, wanted: fn(&Machine) -> bool) -> Self {
        Self::survey_within(project, wanted, Duration::MAX).await
    }

    /// [`Self::survey`], in which a host that takes longer than `limit` counts as silent.
    pub(crate) async fn survey_within(
        project: &Project,
        wanted: fn(&Machine) -> bool,
        limit: Duration,
    ) -> Self {
        let machines = (project.cluster.machines.iter()).filter(|machine| wanted(machine));
        let ask = async |machine: &Machine| {
            (
                machine.name.to_string(),
                project.survey_within(machine, limit).await,
            )
        };
        let mut asks =
            stream::iter(Vec::from_iter(machines.map(ask))).buffer_unordered(SURVEYS_AT_ONCE);
        let (mut answers, mut silent) = (Answers::new(), Failures::new());
        while let Some((name, answer)) = asks.next().await {
            match answer {
                Ok(answer) => answers.extend([(name, answer)]),
                Err(failure) => silent.extend([(name, failure)]),
            }
        }
        let hosts = Self::identify(project, &answers, |membership, name| {
            membership.removed.contains(name)
        });
        Self { silent, ..hosts }
    }

    /// For every command that does more than report.
    pub(crate) fn all_matched(self) -> Result<Self, Failure> {
        let Some(first) = self.mismatched.values().next() else {
            return Ok(self);
        };
        let all = self
            .mismatched
            .iter()
            .map(|(name, why)| format!("{name}: {why}; "));
        let mut failure = first.clone();
        failure.message = format!("{}nothing was changed", all.collect::<String>());
        Err(failure)
    }

    /// Why a host has no survey, if it was asked for one.
    pub(crate) fn why_absent(&self, name: &str) -> Option<&Failure> {
        self.silent.get(name).or(self.mismatched.get(name))
    }

    /// Why the cluster was not found.
    pub(crate) fn first_absence(&self) -> Option<Failure> {
        let (name, failure) = self.mismatched.iter().chain(&self.silent).next()?;
        Some(failure.clone().in_task(format!("look at {name}")))
    }
}

impl Project {
    fn connection(&self, inventory_name: &str) -> Result<&ssh::Host, Failure> {
        let cluster = &self.cluster;
        let hosts = self.connections.0.get_or_init(|| {
            let connector = ssh::Connector::new(cluster.ssh.clone());
            let targets = cluster.targets.iter();
            targets
                .map(|(name, target)| (name.clone(), connector.host(target.clone())))
                .collect()
        });
        hosts
            .get(inventory_name)
            .ok_or_else(|| failure!("{inventory_name} is not in the inventory"))
    }

    pub(crate) async fn survey(&self, machine: &Machine) -> Result<Answer, Failure> {
        Answer::of(self.connection(&machine.inventory_name)?.clone()).await
    }

    async fn survey_within(&self, machine: &Machine, limit: Duration) -> Result<Answer, Failure> {
        match tokio::time::timeout(limit, self.survey(machine)).await {
            Ok(answer) => answer,
            Err(_) => Err(failure!(
                "no answer within {}",
                humantime::format_duration(limit)
            )),
        }
    }

    /// A host that only the user's roles concern. It has no identity to check.
    pub(crate) fn host_outside_cluster(&self, inventory_name: &str) -> Option<&ssh::Host> {
        let host = self.connection(inventory_name).ok();
        host.filter(|_| self.machine(&inventory_name.to_lowercase()).is_none())
    }

    /// One for each machine of the cluster.
    pub(crate) fn logins(&self) -> Vec<ssh::Login> {
        let machines = self.cluster.machines.iter();
        let hosts = machines.flat_map(|machine| self.connection(&machine.inventory_name));
        hosts.cloned().map(Into::into).collect()
    }

    /// Begins to log in to these hosts, so that they need not wait for the lock.
    pub(crate) fn log_in_early<'a>(&self, inventory_names: impl Iterator<Item = &'a str>) {
        for host in inventory_names.flat_map(|name| self.connection(name)) {
            host.prepare_spare(&ssh::User::Root);
        }
    }

    /// The hosts that carry the operators' lock. It comes before the surveys, which it protects.
    pub(crate) fn lock_hosts(&self) -> Result<Vec<LockHost>, Failure> {
        let lock_host = |machine: &Machine| {
            Ok(LockHost {
                host: self.connection(&machine.inventory_name)?.clone(),
                votes: machine.control_plane,
            })
        };
        let machines = self.cluster.machines.iter();
        (machines.filter(|machine| machine.control_plane || machine.etcd))
            .map(lock_host)
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_host_must_be_of_this_cluster_and_have_this_name() {
        let identity = Identity::new("prod", "x1", "cp1", false);
        for (cluster_id, name, expected) in [
            (Some("x1"), "cp1", None),
            (
                Some("x1"),
                "cp2",
                Some("the host is a member under the name cp1"),
            ),
            (
                Some("x2"),
                "cp1",
                Some("the host belongs to another cluster: prod (id x1)"),
            ),
            (
                None,
                "cp1",
                Some("the host belongs to another cluster: prod (id x1)"),
            ),
        ] {
            let found = mismatch(&identity, cluster_id, name).map(|why| why.to_string());
            assert_eq!(found.as_deref(), expected);
        }
    }
}
