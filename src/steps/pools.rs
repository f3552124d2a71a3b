//! The limits on how many hosts a rolling restart disrupts at once.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use tokio_util::sync::CancellationToken;

use crate::base::event::Failure;
use crate::base::graph::Pool;
use crate::config::Cluster;
use crate::host::membership::MemberRecord;

pub(crate) struct RollingPools {
    /// Control plane and etcd hosts: one at a time.
    pub control_plane: Pool,
    pub workers: Pool,
    /// By change: whether a host has come through it. Until then, hosts go singly.
    pub proven: Mutex<BTreeMap<String, Arc<tokio::sync::Mutex<bool>>>>,
    /// A change has failed, so no other host may start one.
    pub halted: CancellationToken,
}

impl RollingPools {
    pub(crate) fn new(cluster: &Cluster) -> Self {
        let workers = cluster
            .machines
            .iter()
            .filter(|machine| !machine.control_plane && !machine.etcd)
            .count();
        Self {
            control_plane: Pool::new("control plane and etcd", 1),
            workers: Pool::new("workers", cluster.max_unavailable.of(workers)),
            proven: Mutex::default(),
            halted: CancellationToken::new(),
        }
    }

    pub(crate) fn pool_of(&self, member: &MemberRecord) -> &Pool {
        match member.is_control_plane_or_etcd() {
            true => &self.control_plane,
            false => &self.workers,
        }
    }

    pub(crate) fn refuse_if_halted(&self) -> Result<(), Failure> {
        match self.halted.is_cancelled() {
            true => Err(Failure::stopped("a change failed on a host")),
            false => Ok(()),
        }
    }
}
