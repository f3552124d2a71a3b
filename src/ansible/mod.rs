//! Inventories, templates, modules, roles and playbooks. Nothing here knows Kubernetes.

pub mod cfg;
pub mod inventory;
pub(crate) mod modules;
pub mod role;
pub mod template;
