//! What playbooks and the roles of cluster.yaml take from the inventory and `ansible.cfg`.

use std::path::Path;

use crate::ansible::cfg::{Config, resolve_path};
use crate::ansible::role::{Connections, Controller, Library};
use crate::config::InventoryHosts;
use crate::ssh::Connector;

/// Where Ansible finds installed roles and collections.
pub(crate) fn library(config: &Config) -> Library {
    let home = config.get(&["defaults.home"], &["ANSIBLE_HOME"]);
    let home = home.map_or_else(|| resolve_path("~/.ansible", Path::new("")), |h| h.path());
    let usual = vec![
        home.join("collections"),
        "/usr/share/ansible/collections".into(),
    ];
    let collections = config.get(
        &["defaults.collections_path", "defaults.collections_paths"],
        &["ANSIBLE_COLLECTIONS_PATH", "ANSIBLE_COLLECTIONS_PATHS"],
    );
    let collections = collections.map_or(usual, |setting| setting.paths(':'));
    Library::folders(config.role_folders()).with_collections(collections)
}

/// `folder` is `playbook_dir`.
pub(crate) fn controller(hosts: &InventoryHosts, folder: &Path) -> Controller {
    let (known, connector) = (hosts.clone(), Connector::new(hosts.ssh.clone()));
    let connections = Connections::new(connector, move |name, scope| {
        let connection = known.connection(name, Some(scope))?;
        Ok((connection.target, connection.is_local))
    });
    let (inventory, templar) = (hosts.inventory.clone(), hosts.templar.clone());
    Controller::new(inventory, templar, connections, folder)
}
