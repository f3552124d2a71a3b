//! A host that is to leave: finding its machine, and what that machine holds.

use std::time::Duration;

use crate::host::membership::{Member, Roster};
use crate::ssh;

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

impl Leaver {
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

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verb {
    Add,
    Remove,
    Replace,
    Reboot,
}

#[derive(Clone, Debug)]
pub struct Request {
    pub verb: Verb,
    pub names: Vec<String>,
    /// How long the pods of one node may take to leave.
    pub drain_limit: Duration,
}

impl Request {
    pub fn joins(&self) -> bool {
        matches!(self.verb, Verb::Add | Verb::Replace)
    }

    pub fn names(&self, name: &str) -> bool {
        self.names.iter().any(|own| own == name)
    }
}
