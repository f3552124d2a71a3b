//! Rancher's local-path provisioner: volumes that are folders on a node.

use std::sync::Arc;

use serde_json::json;

use super::parts::{self, flag};
use super::scheduling::{self, Scheduling};
use crate::base::problem::Problem;
use crate::config::addon::Addon;
use crate::config::entry::{Entry, Facts, Options, Role};
use crate::config::keys::Shape::{Boolean, Text};
use crate::config::keys::{choice, key};
use crate::config::reader::Reader;
use crate::config::values;

const POLICIES: &[&str] = &["Delete", "Retain"];

#[rustfmt::skip]
pub(crate) const ENTRY: Entry = Entry {
    name: "local-path",
    role: Role::Addon,
    about: "A StorageClass whose volumes are folders on a node.",
    version: "0.0.37",
    keys: &[
        key("addons.local-path.path", Text, "The folder on each node that holds the volumes.")
            .default("/opt/local-path-provisioner").example("/srv/volumes"),
        key("addons.local-path.storage_class", Text, "The StorageClass's name.").default("local-path").example("local"),
        key("addons.local-path.default_class", Boolean, "Whether claims that name no class get this one.").default("true").example("false"),
        key("addons.local-path.reclaim_policy", choice(POLICIES, &[]), "What becomes of a volume whose claim is deleted.")
            .default("Delete").example("Retain"),
        key("addons.local-path.namespace", Text, "Where it runs.").default("local-path-storage").example("storage"),
        key("addons.local-path.helper_image", Text, "The image whose shell makes and removes the folders.")
            .default("docker.io/library/busybox:1.37.0").example("docker.io/library/alpine:3"),
        key("addons.local-path.debug", Boolean, "Whether it logs in detail.").default("false").example("true"),
        scheduling::node_selector("addons.local-path.node_selector"),
        scheduling::tolerations("addons.local-path.tolerations"),
    ],
    read,
};

#[derive(Debug)]
struct LocalPath {
    path: String,
    storage_class: String,
    default_class: bool,
    reclaim_policy: &'static str,
    namespace: String,
    helper_image: String,
    debug: bool,
    scheduling: Scheduling,
}

fn folder(text: &str) -> Result<String, Problem> {
    let path = values::line(text)?.trim_end_matches('/').to_owned();
    match path.starts_with('/') && !path.split('/').any(|part| part == "..") {
        true => Ok(path),
        false => Err(values::refuse(text, "cannot hold volumes")
            .help("write an absolute path below the root: /srv/volumes")),
    }
}

fn read(reader: &Reader) -> Option<Arc<dyn Options>> {
    let path = reader.value("addons.local-path.path", folder);
    let storage_class = reader.value("addons.local-path.storage_class", parts::object_name);
    let reclaim_policy = reader.choice("addons.local-path.reclaim_policy", POLICIES);
    let namespace = reader.value("addons.local-path.namespace", values::namespace);
    Some(Arc::new(LocalPath {
        default_class: flag(reader, "addons.local-path.default_class"),
        debug: flag(reader, "addons.local-path.debug"),
        scheduling: Scheduling::read(reader, "addons.local-path"),
        helper_image: reader.value("addons.local-path.helper_image", values::line)?,
        path: path?,
        storage_class: storage_class?,
        reclaim_policy: reclaim_policy?,
        namespace: namespace?,
    }))
}

impl Options for LocalPath {
    fn addon(&self, facts: &Facts) -> Result<Addon, Problem> {
        let values = json!({
            "image": format!("docker.io/rancher/local-path-provisioner:v{}", facts.version),
            "helper_image": facts.image(&self.helper_image),
            "path": self.path,
            "storage_class": self.storage_class,
            "default_class": self.default_class,
            "reclaim_policy": self.reclaim_policy,
            "verbose": self.debug,
            "scheduling": self.scheduling.fields(facts),
        });
        Ok(Addon {
            namespace: Some(self.namespace.clone()),
            // Its helper pods mount the host's folder.
            is_privileged: true,
            ..parts::templated("addons/local-path/objects.yaml.j2", values)
        })
    }
}
