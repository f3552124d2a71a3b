//! A host that is to leave: finding its machine, and what that machine holds.

use crate::roster::{Member, Roster};
use crate::ssh::{self, Target};
use crate::workflow::identity::{Answer, Surveys};
use crate::workflow::run::Run;

/// What is left of the machine that joined under the name.
pub enum Remains {
    /// It answers, and says that it is this node of this cluster.
    Answers(ssh::Host),
    /// What answers in its place holds nothing of it.
    Wiped,
    Silent(String),
}

pub struct Leaver {
    pub name: String,
    /// `None` once the roster has dropped it.
    pub member: Option<Member>,
    pub remains: Remains,
    /// The rosters to record before and after it leaves. In the first it is both member and removed.
    pub rosters: Option<[Roster; 2]>,
}

/// A login for a member that the inventory does not list: what all the listed hosts have in common.
fn shared_login(listed: &[&Target], member: &Member) -> Target {
    fn shared<T: Clone + Default + PartialEq>(listed: &[&Target], part: fn(&Target) -> &T) -> T {
        let mut parts = listed.iter().map(|target| part(target));
        let first = parts
            .next()
            .filter(|first| parts.all(|other| other == *first));
        first.cloned().unwrap_or_default()
    }
    let by_name = listed.iter().all(|target| target.address == target.name);
    Target {
        name: member.name.clone(),
        address: if by_name {
            member.name.clone()
        } else {
            member.access.to_string()
        },
        port: shared(listed, |target| &target.port),
        user: shared(listed, |target| &target.user),
        keys: shared(listed, |target| &target.keys),
        password: shared(listed, |target| &target.password),
        become_password: shared(listed, |target| &target.become_password),
        sudo: shared(listed, |target| &target.sudo),
        known_hosts: shared(listed, |target| &target.known_hosts),
        host_keys: shared(listed, |target| &target.host_keys),
        jump: shared(listed, |target| &target.jump),
        args: shared(listed, |target| &target.args),
    }
}

async fn locate(run: &Run, surveys: &Surveys, roster: &Roster, name: &str) -> Remains {
    let (project, survey) = (&run.project, surveys.get(name));
    if let Some(why) = run.silent().get(name) {
        return Remains::Silent(why.clone());
    }
    let member = match (survey, roster.member(name)) {
        (Some(survey), _) if survey.identity.is_some() => {
            return Remains::Answers(survey.host().clone());
        }
        (Some(survey), Some(member)) if survey.facts.address(member.address).is_some() => {
            return Remains::Wiped;
        }
        (_, None) => return Remains::Wiped,
        // It has left the inventory, or the inventory has given its name to another machine.
        (_, Some(member)) => member,
    };
    let cluster = &project.cluster;
    let logins: Vec<&Target> = cluster
        .machines
        .iter()
        .filter_map(|machine| cluster.targets.get(&machine.inventory_name))
        .collect();
    let mut login = shared_login(&logins, member);
    if project.machine(name).is_some() {
        login.address = member.access.to_string();
    }
    let host = ssh::Connector::new(cluster.ssh.clone()).host(login);
    let answer = Answer::of(host).await;
    match answer.map(|answer| answer.identify(Some(&roster.cluster_id), name)) {
        Ok(Ok(found)) if found.identity.is_some() => Remains::Answers(found.host().clone()),
        Ok(_) => Remains::Wiped,
        Err(failure) => Remains::Silent(failure.message.clone()),
    }
}

impl Leaver {
    pub async fn find(run: &Run, surveys: &Surveys, roster: &Roster, name: &str) -> Self {
        Self {
            name: name.to_owned(),
            member: roster.member(name).cloned(),
            remains: locate(run, surveys, roster, name).await,
            rosters: None,
        }
    }

    pub fn host(&self) -> Option<&ssh::Host> {
        match &self.remains {
            Remains::Answers(host) => Some(host),
            _ => None,
        }
    }

    /// Takes it out of `roster`, and notes the two stages of that.
    pub fn strike_from(&mut self, roster: &mut Roster) {
        if self.member.is_none() {
            return;
        }
        roster.removed.insert(self.name.clone());
        roster.serial = roster.serial.saturating_add(1);
        let marked = roster.clone();
        roster.members.retain(|member| member.name != self.name);
        roster.serial = roster.serial.saturating_add(1);
        self.rosters = Some([marked, roster.clone()]);
    }

    /// What whoever gets hold of its disk can use.
    pub fn credentials(&self) -> Option<String> {
        let member = self.member.as_ref()?;
        let held = [
            (
                member.control_plane,
                "the keys of the Kubernetes and front proxy authorities, the key that signs service account tokens, any key that encrypts Secrets, an administrator's kubeconfig",
            ),
            (member.is_keeper(), "the key of etcd's authority"),
            (member.etcd.is_some(), "etcd's data with every Secret"),
            (
                member.is_node(),
                "its kubelet's certificate, with which it can register again",
            ),
        ];
        let held = held.into_iter().filter(|(holds, _)| *holds);
        Some(held.map(|(_, what)| what).collect::<Vec<_>>().join(", "))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::roster::tests::member;

    #[test]
    fn an_unlisted_host_gets_only_what_all_listed_ones_share() {
        let target = |name: &str, address: &str, port| Target {
            name: name.into(),
            address: address.into(),
            user: Some("ops".into()),
            port: Some(port),
            ..Target::default()
        };
        let gone = member("c", "10.0.0.3");
        let login = shared_login(
            &[&target("a", "a", 22), &target("b", "10.0.0.2", 2222)],
            &gone,
        );
        assert_eq!(
            (login.address.as_str(), login.user.as_deref(), login.port),
            ("10.0.0.3", Some("ops"), None)
        );
        assert_eq!(shared_login(&[&target("a", "a", 22)], &gone).address, "c");
    }
}
