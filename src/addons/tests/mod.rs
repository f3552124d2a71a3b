mod patches;
mod readiness;

use std::path::Path;

use proptest::prelude::*;
use serde::Deserialize;
use serde_json::{Value, json};

use super::catalogue::SCHEMA;
use super::order::{Rank, rank_among};
use super::patch::Patch;
use super::*;
use crate::ansible::inventory::tests::folder_of;
use crate::ansible::template::Scope;
use crate::base::problem::Location;
use crate::base::yaml::tests::{cases, mutations};
use crate::config::addon::{Addon, BUILT_IN, Manifest, Source};
use crate::config::entry::Facts;
use crate::config::{self, Overrides};

fn read(text: &str) -> Result<Vec<Object>, Problems> {
    let file = Path::new("a.yaml");
    super::documents::read(text, file, None, false)
}

fn parsed(text: &str) -> Object {
    read(text).unwrap().remove(0)
}

/// All addons of a cluster file that ends with `settings`, rendered.
fn render(settings: &str, files: &[(&str, &str)]) -> Result<Vec<Rendered>, Problems> {
    let head =
        "apiVersion: provision/v1\nname: demo\ninventory: hosts.ini\nkubernetes: {version: 1.34}\n";
    let (file, hosts) = (
        format!("{head}{settings}"),
        "[kube_control_plane]\ncp\n[kube_node]\ncp\n",
    );
    let folder = folder_of(
        &[
            &[("cluster.yaml", file.as_str()), ("hosts.ini", hosts)],
            files,
        ]
        .concat(),
    );
    let cluster = config::load(
        &SCHEMA,
        &folder.path().join("cluster.yaml"),
        &Overrides::default(),
    )?;
    let facts = Facts::offline(&cluster);
    let addons = Vec::from_iter(
        cluster
            .enabled_addons()
            .map(|entry| entry.addon(&facts).unwrap()),
    );
    needs::check(&addons)?;
    let mut claims = Claims::default();
    let upstream = Upstream::from([(
        "https://example.org/a.yaml".into(),
        format!("{POD}\nkind: Pod # {{{{ }}"),
    )]);
    let render = |addon| {
        let rendered = Rendered::with(addon, &facts, &upstream)?;
        claims.add(&rendered).map(|()| rendered)
    };
    addons.into_iter().map(render).collect()
}

const POD: &str = "apiVersion: v1\nkind: Pod\nmetadata: {name: a}\nspec: {containers: [{name: a, image: 'busybox:1'}]}";

#[test]
fn documents_are_read_as_kubectl_reads_them() {
    for (text, value) in [
        ("y", json!(true)),
        ("Off", json!(false)),
        ("'on'", json!("on")),
        ("0644", json!(420)),
        ("0o17", json!(15)),
        ("-0x10", json!(-16)),
        ("1_000", json!(1000)),
        ("1e3", json!(1000)),
        ("0.5", json!(0.5)),
        ("1:30", json!("1:30")),
        ("2020-01-01 1:00:00", json!("2020-01-01 1:00:00")),
        ("1.2.3", json!("1.2.3")),
        ("500m", json!("500m")),
        ("-inf", json!("-inf")),
        ("~", json!(null)),
        ("!!str 1", json!("1")),
        ("08", json!(8)),
        ("--a", json!("--a")),
    ] {
        assert_eq!(parsed(&format!("a: {text}")).body["a"], value, "{text}");
    }
    let stream = "# only this\n---\n\n--- {kind: A}\n---  # note\nkind: List\nitems:\n  - kind: B\n  - {kind: CList, items: []}\n...\n---\nkind: AllowList\na: |\n  ---\n---";
    let found = Vec::from_iter(
        read(stream)
            .unwrap()
            .iter()
            .map(|object| (object.id().kind, object.origin.line)),
    );
    assert_eq!(
        found,
        [("A".into(), 4), ("B".into(), 8), ("AllowList".into(), 12)]
    );
}

#[test]
fn sources_are_rendered_patched_and_moved_to_the_registry() {
    let settings = "artifacts: {image_registry: r.example.org/m}
addons:
  app:
    url: https://example.org/a.yaml
    manifests: [app]
    namespace: web
    values: {replicas: 2}
    patches: [{kind: Pod, metadata: {name: a}, spec: {priority: '{{ replicas }}'}}]";
    let map = "\u{feff}apiVersion: v1\r\nkind: ConfigMap\r\nmetadata: {name: b, uid: x}\r\nstatus: {}\r\ndata: {a: '{{ values.replicas }} {{ replicas }} {{ cluster.name }} {{ addon.namespace }}'}";
    let role = "{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: c, namespace: x}}";
    let files = [
        ("app/b.yaml", map),
        ("app/more/c.yml", role),
        ("app/README.md", "{{"),
        ("app/.hidden.yaml", "{{"),
    ];
    let rendered = render(settings, &files).unwrap();
    let objects = Vec::from_iter(rendered[0].objects());
    let titles = Vec::from_iter(objects.iter().map(|object| object.id().to_string()));
    assert_eq!(
        titles,
        [
            "Namespace web",
            "Pod web/a",
            "ConfigMap web/b",
            "ClusterRole c"
        ]
    );
    assert_eq!(
        objects[1].body["spec"],
        json!({"containers": [{"name": "a", "image": "r.example.org/m/library/busybox:1"}], "priority": 2})
    );
    assert_eq!(objects[2].body["data"]["a"], "2 2 demo web");
    assert!(
        objects[2].body.get("status").is_none() && objects[2].body["metadata"].get("uid").is_none()
    );
}

#[test]
fn each_fault_has_its_file_and_line() {
    let secret =
        |data: &str| format!("apiVersion: v1\nkind: Secret\nmetadata: {{name: a}}\n{data}");
    let usual = "addons: {a: {manifests: a.yaml}}";
    let looped = "{% for i in [1, 2, 3] %}\n# {{ i }}\n{% endfor %}\n---\nkind: A\nkind: B\n";
    for (settings, manifest, place, words) in [
        (usual, "a: 1\nb: {{ missing }}", "a.yaml:2", "missing"),
        (
            usual,
            &format!("{POD}\n---\nkind: Pod"),
            "a.yaml:6",
            "no `apiVersion`",
        ),
        (usual, looped, "a.yaml:6", "duplicate key"),
        (
            usual,
            &format!("{POD}\n---\n{POD}"),
            "a.yaml:6",
            "also declared at",
        ),
        (
            usual,
            &secret("data: {a: hunter2}"),
            "a.yaml:1",
            "not base64",
        ),
        (
            usual,
            &secret("stringData: {a: 12345}"),
            "a.yaml:1",
            "is not text",
        ),
        (
            "addons: {a: {manifests: b.yaml}}",
            "",
            "cluster.yaml:5",
            "addons.a.manifests: `b.yaml` does not exist",
        ),
        (
            "addons: {a: {manifests: a.yaml, wiat: no}}",
            "",
            "cluster.yaml:5",
            "in `addons.a`\n  help: did you mean `wait`",
        ),
        (
            "addons: {a: {manifests: a.yaml, delete: all}}",
            "",
            "cluster.yaml:5",
            "`crds`",
        ),
        (
            "addons: {a: {manifests: a.yaml, sha256: ab}}",
            "",
            "cluster.yaml:5",
            "without `url`",
        ),
        (
            "addons: {coredns: {manifests: a.yaml}}",
            "",
            "cluster.yaml:5",
            "a part of the cluster",
        ),
        (
            "addons: {A.b: {manifests: a.yaml}}",
            "",
            "cluster.yaml:5",
            "not an addon's name",
        ),
        (
            "addons: {a: [a.yaml]}",
            "",
            "cluster.yaml:5",
            "addons.a: expected a map",
        ),
        (
            "addons: {web: {manifests: a.yaml, needs: wbe}}",
            "",
            "cluster.yaml:5",
            "did you mean `web`",
        ),
        (
            "addons:\n  a: {manifests: a.yaml, needs: b}\n  b: {manifests: a.yaml, needs: c}\n  c: {manifests: a.yaml, needs: b}",
            "",
            "cluster.yaml:7",
            ": b -> c -> b",
        ),
        (
            "addons:\n  a: {manifests: a.yaml, needs: b, before_nodes: true}\n  b: {manifests: a.yaml}",
            "",
            "cluster.yaml:6",
            "waits for the nodes",
        ),
        (
            "addons: {a: {manifests: a.yaml, patches: {kind: Pod, metadata: {name: aa}}}}",
            POD,
            "cluster.yaml:5",
            "did you mean Pod a?",
        ),
        (
            "addons: {a: {manifests: a.yaml, patches: {target: {kind: Pod}, json: [{op: remove, path: /x}]}}}",
            POD,
            "cluster.yaml:5",
            "cannot patch Pod default/a",
        ),
        (
            "addons: {a: {manifests: a.yaml, patches: {target: {knid: Pod}, merge: {}}}}",
            POD,
            "cluster.yaml:5",
            "`target.knid`",
        ),
        (
            "artifacts: {image_registry: 'https://r.example.org'}",
            "",
            "cluster.yaml:5",
            "no scheme",
        ),
    ] {
        let found = render(settings, &[("a.yaml", manifest)])
            .expect_err(settings)
            .to_string();
        assert!(
            found.contains(&format!("{place}: "))
                && found.contains(words)
                && !found.contains("hunter2"),
            "{place} {words}: {found}"
        );
    }
}

#[test]
fn only_what_an_addons_own_webhook_sees_comes_after_it() {
    let set = read("
{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingWebhookConfiguration, webhooks: [{clientConfig: {service: {name: h, namespace: own}},
  rules: [{apiGroups: ['', apps, example.org], resources: [configmaps, deployments, widgets]}]}]}
--- {apiVersion: v1, kind: ConfigMap, metadata: {namespace: own}}
--- {apiVersion: v1, kind: ConfigMap, metadata: {namespace: other}}
--- {apiVersion: apps/v1, kind: Deployment, metadata: {namespace: own}}
--- {apiVersion: example.org/v1, kind: Widget, metadata: {namespace: own}}
--- {apiVersion: cert-manager.io/v1, kind: Certificate}
--- {apiVersion: example.org/v1, kind: Namespace}
--- {apiVersion: v1, kind: Namespace}").unwrap();
    use Rank::{Admission, Configuration, Custom, Foundation, Hooked, Workload};
    let ranks = Vec::from_iter(set.iter().map(|object| rank_among(object, &set)));
    assert_eq!(
        ranks,
        [
            Admission,
            Configuration,
            Hooked,
            Workload,
            Hooked,
            Custom,
            Custom,
            Foundation
        ]
    );
}

#[test]
fn only_declared_fields_are_compared() {
    let live = json!({"a": 1, "list": [{"b": 2, "defaulted": true}], "status": {}});
    for (declared, same) in [
        (json!({"a": 1, "list": [{"b": 2}]}), true),
        (json!({"a": 2}), false),
        (json!({"list": []}), false),
        (json!({"new": 1}), false),
    ] {
        assert_eq!(diff::contains(&live, &declared), same, "{declared}");
    }
}

/// Earlier releases hashed what serde_yaml read. Another hash would rewrite every cluster's objects.
#[test]
fn built_in_objects_keep_their_revision() {
    let names = json!({
        "images": {"coredns": "a", "kube-proxy": "b"}, "api_endpoint": "a:1", "feature_gates": {},
        "network": {"pods": "10.0.0.0/16", "dns_domain": "a"}, "proxy": {"mode": "ipvs", "strict_arp": true},
        "dns": {"address": "10.1.0.10", "upstreams": [], "forwards": true, "can_disable_cache": true, "replicas": 2, "tolerations": [],
            "zones": [], "hosts": [], "anti_affinity": {}},
        "proxy_config": {},
    });
    let scope = Scope::empty().with_data(names.as_object().unwrap().clone());
    for (name, file) in
        BUILT_IN
            .into_iter()
            .zip(["access.yaml.j2", "kube-proxy.yaml.j2", "coredns.yaml.j2"])
    {
        let source = std::fs::read_to_string(
            Path::new(env!("CARGO_MANIFEST_DIR"))
                .join("templates")
                .join(file),
        );
        let text = scope
            .render(&source.unwrap(), &Location::new(file, 1))
            .unwrap();
        let earlier = serde_yaml::Deserializer::from_str(&text)
            .map(|document| Value::deserialize(document).unwrap());
        let earlier =
            Vec::from_iter(earlier.map(|body| crate::base::hash::revision(body.to_string())));
        let sources = vec![Source::Manifests(Manifest::Embedded(file))];
        let addon = Addon {
            name: name.into(),
            sources,
            ..Addon::default()
        };
        let rendered = Rendered::in_scope(addon, &scope, None, &Upstream::new()).unwrap();
        let now = rendered
            .objects()
            .map(|object| object::annotation(&object.body, object::REVISION).unwrap());
        assert_eq!(Vec::from_iter(now), earlier);
    }
}

proptest! {
    #![proptest_config(cases(300))]

    #[test]
    fn no_manifest_panics(text in mutations("apiVersion: v1\nkind: Secret\nmetadata: {name: a}\nstringData: {a: b}\n---\nkind: Secret\nmetadata: {name: a}\nspec: [{name: a, $patch: delete}]\n---\ntarget: {kind: A}\njson: []")) {
        let mut set = read(&text).unwrap_or_default();
        for mut object in set.clone() {
            let _ = (object.line_of(&text), object.check(), object.tidy());
            let _ = Patch::read(object).map(|patch| patch.apply(&mut [&mut set]));
        }
    }
}
