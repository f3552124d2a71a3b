//! What a `node` command asks for, and the hosts that it takes out.

use std::collections::BTreeSet;

use crate::cluster::drain;
use crate::config::layout;
use crate::host::membership::{MemberRecord, Membership};
use crate::ssh;

/// The state of the machine that joined under a leaver's name.
pub(crate) enum HostState {
    /// It answers, and says that it is this node of this cluster.
    Answers(ssh::Host),
    /// What answers in its place holds nothing of it.
    Wiped,
    Silent(String),
}

pub(crate) struct Leaver {
    pub name: String,
    /// `None` once the membership has dropped it.
    pub record: Option<MemberRecord>,
    pub host_state: HostState,
    /// The fingerprints of the shared keys on its disk, if that is not cleaned.
    pub exposes: BTreeSet<String>,
    /// The memberships to record before and after it leaves. In the first it is both member and removed.
    pub memberships: Option<[Membership; 2]>,
}

impl Leaver {
    pub(crate) fn host(&self) -> Option<&ssh::Host> {
        match &self.host_state {
            HostState::Answers(host) => Some(host),
            _ => None,
        }
    }

    /// Takes it out of `membership`, and notes the two stages of that.
    pub(crate) fn strike_from(&mut self, membership: &mut Membership) {
        if self.record.is_none() {
            return;
        }
        membership.removed.insert(self.name.clone());
        membership.expose(&self.name, self.exposes.clone());
        membership.serial = membership.serial.saturating_add(1);
        let marked = membership.clone();
        membership.members.retain(|member| member.name != self.name);
        membership.serial = membership.serial.saturating_add(1);
        self.memberships = Some([marked, membership.clone()]);
    }

    /// What whoever gets hold of its disk can use.
    pub(crate) fn credentials(&self) -> Option<String> {
        let member = self.record.as_ref()?;
        let secrets = [
            (
                member.control_plane,
                "the keys of the Kubernetes and front proxy CAs, the key that signs service account tokens, any key that encrypts Secrets, an administrator's kubeconfig",
            ),
            (member.is_control_plane_or_etcd(), "the key of etcd's CA"),
            (member.etcd.is_some(), "etcd's data with every Secret"),
            (
                member.is_node(),
                "its kubelet's certificate, which is denied only while no member has its name",
            ),
        ];
        Some(Vec::from_iter(super::those(secrets)).join(", "))
    }

    /// Apart from the cluster's own keys, since no rotation replaces this one.
    pub(crate) fn s3_warning(&self, has_s3: bool) -> Option<String> {
        let is_exposed = self.record.as_ref()?.control_plane && !self.exposes.is_empty();
        let (name, file) = (&self.name, layout::BACKUP_CREDENTIALS);
        (has_s3 && is_exposed).then(|| {
            format!("the disk of {name} was not cleaned, and holds the access key for etcd.backup.s3 in {file}. Revoke that key, and apply with a new one")
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Verb {
    Add,
    Remove,
    Replace,
    Reboot,
    Patch,
}

#[derive(Clone, Debug)]
pub(crate) struct Request {
    pub verb: Verb,
    pub names: Vec<String>,
    pub drain: drain::Policy,
}

impl Request {
    pub(crate) fn joins(&self) -> bool {
        matches!(self.verb, Verb::Add | Verb::Replace)
    }

    pub(crate) fn names(&self, name: &str) -> bool {
        self.names.iter().any(|named| named == name)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::host::membership::tests::member;

    #[test]
    fn only_an_uncleaned_control_plane_exposes_the_key_for_s3() {
        for (control_plane, is_cleaned, has_s3, warns) in [
            (true, false, true, true),
            (true, false, false, false),
            (true, true, true, false),
            (false, false, true, false),
        ] {
            let leaver = Leaver {
                name: "a".to_owned(),
                record: Some(MemberRecord {
                    control_plane,
                    ..member("a", "10.0.0.1")
                }),
                host_state: HostState::Wiped,
                exposes: BTreeSet::from_iter((!is_cleaned).then(|| "key".to_owned())),
                memberships: None,
            };
            assert_eq!(leaver.s3_warning(has_s3).is_some(), warns);
        }
    }
}
