//! CoreDNS's objects, with `network.dns_patches`.

use serde_json::{Value, json};

use crate::addons::{Rendered, Upstream};
use crate::ansible::template::{Scope, Vars};
use crate::base::hash;
use crate::base::problem::Problems;
use crate::config::Cluster;
use crate::config::addon::{Addon, Manifest, Policy, Source};
use crate::config::entry::Facts;
use crate::steps::variables::{self, DnsPlacement};

const KEY: &str = "network.dns_patches";
/// What kubelets, the rollout, `verify` and upgrades rely on.
const OWNED: [(&str, &str); 10] = [
    ("ServiceAccount", "/metadata/name"),
    ("ConfigMap", "/metadata/name"),
    ("Service", "/metadata/name"),
    ("Service", "/spec/clusterIP"),
    ("Service", "/spec/selector"),
    ("Deployment", "/metadata/name"),
    ("Deployment", "/spec/selector"),
    ("Deployment", "/spec/template/spec/containers/0/image"),
    ("ClusterRole", "/metadata/name"),
    ("ClusterRoleBinding", "/metadata/name"),
];

pub(crate) fn field<'a>(rendered: &'a Rendered, kind: &str, pointer: &str) -> Option<&'a Value> {
    let object = rendered.objects().find(|object| object.id().is(kind))?;
    object.body.pointer(pointer)
}

pub(super) fn render(
    cluster: &Cluster,
    version: String,
    scope: &Scope,
) -> Result<Rendered, Problems> {
    let about = json!({"name": "coredns", "version": version, "namespace": "kube-system"});
    let mut addon = Addon {
        name: "coredns".to_owned(),
        version,
        sources: vec![Source::Manifests(Manifest::Embedded("coredns.yaml.j2"))],
        policy: Policy {
            wait: false,
            ..Policy::default()
        },
        ..Addon::default()
    };
    let plain = Rendered::in_scope(addon.clone(), scope, None, &Upstream::new())?;
    if cluster.network.dns.patches.is_empty() {
        return Ok(plain);
    }
    let names = Vars::from_iter([
        ("cluster".to_owned(), Facts::offline(cluster).variables()),
        ("addon".to_owned(), about),
    ]);
    let scope = scope.with_search_path(vec![cluster.folder().to_owned()]);
    let scope = scope.with_data(names);
    addon.patches.clone_from(&cluster.network.dns.patches);
    let patched = Rendered::in_scope(addon.clone(), &scope, None, &Upstream::new())?;
    for (kind, pointer) in OWNED {
        if field(&plain, kind, pointer) != field(&patched, kind, pointer) {
            let name = pointer.trim_start_matches('/').replace('/', ".");
            let cause = format!("{KEY}: `{name}` of the {kind} is set by provision");
            let problem = problem!(&cluster.location(KEY), "{cause}");
            return Err(problem
                .help("leave that field and its object in place")
                .into());
        }
    }
    // CoreDNS reads its files only at its start, so the hash must be of the patched ones.
    let files = field(&patched, "ConfigMap", "/data").and_then(Value::as_object);
    let texts = files.into_iter().flat_map(|files| files.values());
    let sum = hash::sha256(String::from_iter(texts.filter_map(Value::as_str)));
    addon.patches.push(Manifest::Value(json!({
        "target": {"kind": "Deployment"},
        "merge": {"spec": {"template": {"metadata": {"annotations": {"provision/config": sum}}}}},
    })));
    Rendered::in_scope(addon, &scope, None, &Upstream::new())
}

/// Finds the faults of the patches before any host is asked.
pub(super) fn check(cluster: &Cluster) -> Result<(), Problems> {
    if cluster.network.dns.patches.is_empty() {
        return Ok(());
    }
    let nodes = Vec::from_iter(cluster.machines.iter().filter(|it| it.is_node()));
    let placed = DnsPlacement::among(cluster, &nodes);
    let of_release = json!({"images": {"coredns": "coredns"}});
    let scope = variables::data([
        of_release,
        variables::of_services(cluster, &placed, true, true),
    ]);
    render(cluster, String::new(), &scope).map(drop)
}
