//! The inventory as `ansible-inventory --list` prints it.

use serde_json::{Value, json};

use super::{ALL, Inventory, Vars};

impl Inventory {
    /// Groups, hosts and merged variables. It holds any passwords that the inventory does.
    pub fn listing(&self) -> Value {
        let hostvars: Vars = (self.hosts().map(|host| (host, self.host_vars(host))))
            .filter(|(_, vars)| !vars.is_empty())
            .map(|(host, vars)| (host.to_owned(), vars.into()))
            .collect();
        let mut listing = Vars::new();
        let meta = json!({"hostvars": hostvars, "profile": "inventory_legacy"});
        listing.insert("_meta".into(), meta);
        for (name, group) in &self.groups {
            let mut entry = Vars::new();
            if name != ALL && !group.hosts.is_empty() {
                entry.insert("hosts".into(), group.hosts.iter().cloned().collect());
            }
            if !group.children.is_empty() {
                entry.insert("children".into(), group.children.keys().cloned().collect());
            }
            if !entry.is_empty() {
                listing.insert(name.clone(), entry.into());
            }
        }
        listing.into()
    }
}
