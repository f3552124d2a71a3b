//! What each command does. A workflow that changes hosts is one function that builds a graph.

mod addons;
pub mod apply;
pub mod backup;
pub mod bundle;
pub mod certs;
pub mod etcd_defrag;
pub mod etcd_status;
mod glance;
mod host_step;
mod identity;
pub mod kubeconfig;
pub mod node;
mod observe;
mod owned;
pub mod play;
mod project;
pub mod reset;
pub mod restore;
mod rolling;
mod run;
mod source;
pub mod status;
mod steps;
mod unfinished;
pub mod updates;
pub mod upgrade;
mod user_roles;
mod variables;
pub mod verify;

pub use project::Project;
pub use run::Options;
