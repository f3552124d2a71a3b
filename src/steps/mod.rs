//! The work of each step. The order is in `commands`.

pub(crate) mod access;
pub(crate) mod addons;
pub(crate) mod backup;
pub(crate) mod backup_timer;
pub(crate) mod builder;
pub(crate) mod ca_readers;
mod certificates;
pub(crate) mod checks;
pub(crate) mod cloud;
mod cluster_info;
pub(crate) mod context;
pub(crate) mod control_plane;
pub(crate) mod data_dir;
pub(crate) mod demotion;
pub(crate) mod denial;
mod drain;
pub(crate) mod encryption;
pub(crate) mod endpoint;
pub(crate) mod etcd;
pub(crate) mod etcd_members;
pub(crate) mod etcd_quorum;
pub(crate) mod host;
pub(crate) mod join;
pub(crate) mod kube_vip;
pub(crate) mod maintenance;
pub(crate) mod manifests;
pub(crate) mod member_lists;
mod membership;
pub(crate) mod membership_change;
pub(crate) mod misplaced;
pub(crate) mod network_policy;
pub(crate) mod no_change;
pub(crate) mod overview;
mod owned;
pub(crate) mod patch;
pub(crate) mod play;
pub(crate) mod pod_network;
mod pools;
pub(crate) mod prepare;
pub mod project;
pub(crate) mod proxy;
pub(crate) mod published_cas;
pub(crate) mod reboot;
pub(crate) mod registries;
pub(crate) mod removal;
pub(crate) mod renewal;
pub(crate) mod renewal_timer;
pub(crate) mod restore;
mod rolling;
pub(crate) mod run;
pub(crate) mod runtime;
pub(crate) mod services;
pub(crate) mod state;
pub(crate) mod supply;
pub(crate) mod tools;
mod transaction;
pub(crate) mod unfinished;
pub(crate) mod upgrade;
pub(crate) mod user_roles;
mod variables;
pub(crate) mod verify;

/// The items whose condition holds.
pub(crate) fn those<T>(table: impl IntoIterator<Item = (bool, T)>) -> impl Iterator<Item = T> {
    table
        .into_iter()
        .filter_map(|(holds, item)| holds.then_some(item))
}
