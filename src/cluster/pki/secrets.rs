//! The files that hold the cluster's private keys, and the hosts on which each belongs.

use super::encryption::Phase;
use super::leaf::Form;
use super::{Leaf, Part};
use crate::config::layout;
use crate::host::membership::MemberRecord;

type Holder = fn(&MemberRecord) -> bool;

pub(crate) struct SecretFile {
    pub path: String,
    /// What must be rotated to make a copy of it worthless.
    pub exposes: Vec<Part>,
    holder: Holder,
}

impl SecretFile {
    pub(crate) fn belongs_on(&self, member: &MemberRecord) -> bool {
        (self.holder)(member)
    }
}

/// All but the kubelets' own.
pub(crate) fn all() -> Vec<SecretFile> {
    let control_plane: Holder = |member| member.control_plane;
    let etcd: Holder = |member| member.etcd.is_some();
    let mut files = Vec::new();
    let mut add = |path, exposes: &[Part], holder| {
        let exposes = exposes.to_vec();
        files.push(SecretFile {
            path,
            exposes,
            holder,
        });
    };
    for part in Part::ALL {
        let holder = match part {
            Part::Etcd => MemberRecord::is_control_plane_or_etcd,
            _ => control_plane,
        };
        add(part.path("key"), &[part], holder);
    }
    for leaf in Leaf::all() {
        let path = match leaf.form() {
            Form::Files(stem) => layout::pki(&format!("{stem}.key")),
            Form::Kubeconfig => leaf.path(),
            Form::Kubelets(_) => continue,
        };
        let holder = if Leaf::ETCD.contains(&leaf) {
            etcd
        } else {
            control_plane
        };
        add(path, &[leaf.signer()], holder);
    }
    for phase in Phase::ALL {
        add(phase.path(), &[Part::Secrets], control_plane);
    }
    // It holds keys only beside the files above.
    add(layout::ROTATION.to_owned(), &[], control_plane);
    files
}
