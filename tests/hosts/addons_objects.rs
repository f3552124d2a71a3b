//! What the addon engine does to objects, on a real API server, with kubectl as the witness.

use std::io::{BufRead, BufReader, Write};
use std::net::{SocketAddr, TcpListener};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering;
use std::time::Duration;

use serde_json::{Value, json};

use crate::api_server::{ApiServer, take_stored};

pub fn deployment(name: &str, label: &str) -> Value {
    json!({
        "apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": name},
        "spec": {"replicas": 1, "selector": {"matchLabels": {"app": label}}, "template": {
            "metadata": {"labels": {"app": label}},
            "spec": {"containers": [{"name": "main", "image": "busybox", "resources": {"requests": {"cpu": 0.5}}}]},
        }},
    })
}

fn config_map(name: &str) -> Value {
    json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}, "data": {"a": "1"}})
}

/// Each version is a name and the schema of its status. The last is stored.
pub fn definition(kind: &str, versions: &[(&str, Value)]) -> Value {
    let version = |(name, status): &(&str, Value)| {
        let spec = json!({"type": "object", "properties": {"size": {"type": "integer"}, "note": {"type": "string"}}});
        json!({
            "name": name, "served": true, "storage": *name == versions.last().unwrap().0, "subresources": {"status": {}},
            "schema": {"openAPIV3Schema": {"type": "object", "properties": {"spec": spec, "status": status}}},
        })
    };
    let plural = format!("{}s", kind.to_lowercase());
    json!({
        "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition",
        "metadata": {"name": format!("{plural}.example.org")},
        "spec": {"group": "example.org", "scope": "Namespaced", "names": {"kind": kind, "plural": plural},
            "versions": Vec::from_iter(versions.iter().map(version))},
    })
}

fn app(objects: &[&Value]) -> Value {
    json!({"addons": {"app": {"manifests": objects}}})
}

fn with(mut settings: Value, key: &str, value: Value) -> Value {
    settings["addons"]["app"][key] = value;
    settings
}

#[track_caller]
fn assert_says(text: &str, all: &[&str]) {
    for words in all {
        assert!(text.contains(words), "no {words:?} in:\n{text}");
    }
}

/// The run fails with these words, and stores nothing.
#[track_caller]
fn assert_refused(server: &ApiServer, settings: Value, words: &[&str]) -> String {
    take_stored(&server.cluster.lab);
    let faults = server.apply(settings).unwrap_err();
    assert_says(&faults, words);
    assert_eq!(take_stored(&server.cluster.lab), [""; 0], "{faults}");
    faults
}

fn kubectl(server: &ApiServer, words: &str) -> String {
    server.cluster.kubectl(&Vec::from_iter(words.split(' ')))
}

fn faults_come_before_any_write(server: &ApiServer) {
    let text = "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: good}\n---
apiVersion: apps/v1
kind: Deployment
metadata: {name: web}
spec:
  selector: {matchLabels: {app: web}}
  template:
    metadata: {labels: {app: web}}
    spec:
      containers:
        - name: web
          image: busybox
          volumeMounts:
            - name: MODE
              mountPath: /a
              value: fast
---
apiVersion: v1
kind: Service
metadata: {name: web}
spec:
  ports:
    - port: 99999
---
{apiVersion: example.org/v1, kind: Nothing, metadata: {name: a}}
";
    server.cluster.write("bad.yaml", text);
    let settings = json!({"addons": {"app": {"manifests": ["bad.yaml"], "namespace": "fresh"}}});
    let faults = assert_refused(
        server,
        settings,
        &[
            "bad.yaml:19: Deployment fresh/web",
            "not declared in schema",
            "bad.yaml:26: Service fresh/web",
            "bad.yaml:28: Nothing fresh/a",
            "`needs`",
        ],
    );
    assert!(!faults.contains("kube-public"), "{faults}");

    server.converge(app(&[&deployment("web", "old")]));
    let uid = || kubectl(server, "get deployment web -o jsonpath={.metadata.uid}");
    let (before, moved) = (uid(), app(&[&config_map("new"), &deployment("web", "new")]));
    assert_refused(
        server,
        moved.clone(),
        &["Deployment default/web", "immutable", "`replace: true`"],
    );
    let mut broken = deployment("web", "new");
    broken["spec"]["replicas"] = json!(-1);
    assert_refused(
        server,
        with(app(&[&broken]), "replace", json!(true)),
        &["spec.replicas"],
    );
    let replaced = server.converge(with(moved, "replace", json!(true)));
    assert_eq!(
        replaced,
        [
            "create ConfigMap default/new",
            "replace Deployment default/web"
        ]
    );
    assert_ne!(uid(), before);
}

fn fields_of_others_stay(server: &ApiServer) {
    let hooks = json!({
        "apiVersion": "admissionregistration.k8s.io/v1", "kind": "ValidatingWebhookConfiguration", "metadata": {"name": "hooks"},
        "webhooks": [{"name": "a.example.org", "admissionReviewVersions": ["v1"], "sideEffects": "None",
            "clientConfig": {"caBundle": "Cg==", "service": {"name": "a", "namespace": "default"}}}],
    });
    let mut web = deployment("web", "new");
    server.converge(app(&[&web, &hooks]));
    kubectl(server, "scale deployment web --replicas 4");
    assert_eq!(
        server.converge(app(&[&web, &hooks])),
        ["update Deployment default/web"]
    );
    assert_eq!(
        kubectl(server, "get deployment web -o jsonpath={.spec.replicas}"),
        "1"
    );

    kubectl(
        server,
        r#"patch deployment web --subresource scale --field-manager kube-controller-manager --type merge -p {"spec":{"replicas":5}}"#,
    );
    kubectl(
        server,
        r#"patch validatingwebhookconfiguration hooks --field-manager injector -p {"webhooks":[{"name":"a.example.org","clientConfig":{"caBundle":"Y2E="}}]}"#,
    );
    kubectl(server, "label deployment web theirs=1");
    assert_eq!(server.apply(app(&[&web, &hooks])), Ok(Vec::new()));
    web["spec"]["minReadySeconds"] = json!(3);
    let mut hooks = hooks;
    hooks["webhooks"][0]["timeoutSeconds"] = json!(3);
    let plan = server.plan(app(&[&web, &hooks])).unwrap().join("\n");
    let changed = Vec::from_iter(
        plan.lines()
            .filter(|line| line.starts_with("+ ") || line.starts_with("- "))
            .map(|line| line.replace(' ', "")),
    );
    assert_eq!(
        changed,
        [
            "+minReadySeconds:3",
            "-timeoutSeconds:10",
            "+timeoutSeconds:3"
        ],
        "{plan}"
    );
    server.converge(app(&[&web, &hooks]));
    assert_eq!(
        kubectl(
            server,
            "get deployment web -o jsonpath={.spec.replicas},{.metadata.labels.theirs}"
        ),
        "5,1"
    );
    assert_eq!(
        kubectl(
            server,
            "get validatingwebhookconfiguration hooks -o jsonpath={..caBundle}"
        ),
        "Y2E="
    );
}

fn secrets_are_masked(server: &ApiServer) {
    let secret = |data: Value| json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "login"}, "stringData": data});
    let first =
        secret(json!({"password": "hunter2-old", "user": "same-user", "token": "dropped-token"}));
    let second = secret(json!({"password": "hunter2-new", "user": "same-user"}));
    let mut plans = server.plan(app(&[&first])).unwrap();
    let pruned = server.converge(app(&[&first]));
    assert_eq!(
        pruned,
        [
            "delete ValidatingWebhookConfiguration hooks",
            "create Secret default/login",
            "delete Deployment default/web"
        ]
    );
    plans.extend(server.plan(app(&[&second])).unwrap());
    let plans = plans.join("\n");
    assert_says(&plans, &["(changed)", "-  token:"]);
    for value in [
        "hunter2",
        "aHVudGVyM",
        "same-user",
        "c2FtZS11",
        "ZHJvcHBl",
        "resourceVersion",
        "managedFields",
    ] {
        assert!(!plans.contains(value), "{plans}");
    }
    server.converge(app(&[&second]));
    assert_eq!(
        kubectl(server, "get secret login -o jsonpath={.data}"),
        r#"{"password":"aHVudGVyMi1uZXc=","user":"c2FtZS11c2Vy"}"#
    );
}

fn status_is_never_sent(server: &ApiServer) {
    let shape = |phase: Value| json!({"type": "object", "properties": {"phase": phase}});
    let old = ("v1alpha1", shape(json!({"type": "string"})));
    let new = (
        "v1alpha2",
        shape(json!({"type": "object", "properties": {"name": {"type": "string"}}})),
    );
    let mut gadget = json!({
        "apiVersion": "example.org/v1alpha1", "kind": "Gadget", "spec": {"size": 1, "note": "dropped"}, "status": {"phase": "Exported"},
        "metadata": {"name": "one", "uid": "0", "resourceVersion": "1", "managedFields": [{"manager": "a"}]},
    });
    let first = definition("Gadget", std::slice::from_ref(&old));
    assert_says(
        &server.plan(app(&[&gadget, &first])).unwrap().join("\n"),
        &["unknown Gadget default/one"],
    );
    server.converge(app(&[&gadget, &first]));
    assert_eq!(kubectl(server, "get gadget one -o jsonpath={.status}"), "");
    kubectl(
        server,
        r#"patch gadget one --subresource status --type merge -p {"status":{"phase":"Running"}}"#,
    );
    let uid = kubectl(server, "get gadget one -o jsonpath={.metadata.uid}");

    let both = definition("Gadget", &[old, new]);
    gadget["apiVersion"] = json!("example.org/v1alpha2");
    gadget["spec"] = json!({"size": 2});
    assert_eq!(
        server.converge(app(&[&gadget, &both])),
        [
            "update CustomResourceDefinition gadgets.example.org",
            "update Gadget default/one"
        ]
    );
    let found = kubectl(
        server,
        "get gadgets.v1alpha1.example.org one -o jsonpath={.metadata.uid},{.spec},{.status.phase}",
    );
    assert_eq!(found, format!(r#"{uid},{{"size":2}},Running"#));

    let mut asked = json!({"apiVersion": "example.org/v1alpha2", "kind": "Gadget", "status": {"phase": {"name": "Given"}},
        "metadata": {"name": "two", "annotations": {"provision/send": "status"}}});
    server.converge(app(&[&asked, &both]));
    asked["status"]["phase"]["name"] = json!("Changed");
    server.converge(app(&[&asked, &both]));
    let all = kubectl(server, "get --raw /apis/example.org/v1alpha2/gadgets");
    let all: Value = serde_json::from_str(&all).unwrap();
    assert_eq!(all["items"].as_array().unwrap().len(), 1);
    assert_eq!(all["items"][0]["status"], asked["status"]);
}

fn owners_are_respected(server: &ApiServer) {
    kubectl(server, "create configmap theirs --from-literal b=2");
    let (theirs, moving) = (config_map("theirs"), config_map("moving"));
    assert_refused(
        server,
        app(&[&theirs, &moving]),
        &["ConfigMap default/theirs exists already", "`adopt: true`"],
    );
    let adopted = server.converge(with(app(&[&theirs, &moving]), "adopt", json!(true)));
    assert_says(
        &adopted.join("\n"),
        &[
            "update ConfigMap default/theirs",
            "delete Gadget default/two",
            "gadgets.example.org is kept",
        ],
    );

    // Either addon may come first.
    let uid = || kubectl(server, "get configmap moving -o jsonpath={.metadata.uid}");
    let before = uid();
    let split =
        json!({"addons": {"app": {"manifests": [theirs]}, "other": {"manifests": [moving]}}});
    assert_says(
        &server.converge(split).join("\n"),
        &["update ConfigMap default/moving"],
    );
    server.converge(app(&[&theirs, &moving]));
    assert_eq!(uid(), before);

    kubectl(server, "delete configmap theirs");
    kubectl(server, "create configmap theirs");
    let claim = json!({"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": "data"},
        "spec": {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Mi"}}}});
    let mut pinned = config_map("pinned");
    pinned["metadata"]["annotations"] = json!({"provision/keep": "true"});
    server.converge(with(app(&[&claim, &pinned]), "namespace", json!("home")));
    let removed = server.converge(json!({})).join("\n");
    assert_says(
        &removed,
        &[
            "Namespace home is kept",
            "home/data is kept",
            "home/pinned is kept",
        ],
    );
    kubectl(server, "get configmap theirs");
    let asked = json!({"addons": {"app": {"enabled": false, "delete": ["crds", "volumes"]}}});
    server.is_confirmed.store(false, Ordering::Relaxed);
    let unconfirmed = server.apply(asked.clone());
    server.is_confirmed.store(true, Ordering::Relaxed);
    assert_says(
        &unconfirmed.unwrap_err(),
        &[
            "PersistentVolumeClaim home/data",
            "gadgets.example.org",
            "--yes",
        ],
    );
    assert_eq!(
        server.converge(asked),
        [
            "delete PersistentVolumeClaim home/data",
            "delete CustomResourceDefinition gadgets.example.org"
        ]
    );
    assert_eq!(
        kubectl(server, "get namespace home -o jsonpath={.status.phase}"),
        "Active"
    );
}

fn a_killed_run_loses_track_of_nothing(server: &ApiServer) {
    let settings = |round: u64| {
        let name = format!("killed-{round}");
        let account =
            json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": name}});
        json!({"addons": {"killed": {"manifests": [account, config_map(&name), deployment(&name, "a")]}}})
    };
    // Each round wants other objects, so only the record can know what the last one left.
    let finished =
        (1..).find(|round| server.apply_for(settings(*round), Duration::from_millis(round * 12)));
    let round = finished.unwrap();
    let writes = take_stored(&server.cluster.lab);
    let first = writes.iter().find(|write| write.contains("killed"));
    assert!(
        first.unwrap().contains("provision-addon-killed"),
        "{writes:#?}"
    );
    let left = kubectl(server, "get serviceaccounts,configmaps,deployments -o name");
    let left = Vec::from_iter(
        left.lines()
            .filter_map(|line| line.split_once("/killed-"))
            .map(|(_, own)| own.to_owned()),
    );
    assert_eq!(left, vec![round.to_string(); 3]);

    kubectl(
        server,
        r#"-n kube-system patch configmap provision-addon-killed -p {"data":{"record":"{\"format\":2}"}}"#,
    );
    assert_refused(server, settings(0), &["newer format 2"]);
}

#[test]
#[ignore = "needs the lab: run make test"]
fn objects_are_tried_applied_and_pruned_by_the_rules() {
    let server = ApiServer::up("addon-objects");
    let parts: [fn(&ApiServer); 6] = [
        faults_come_before_any_write,
        fields_of_others_stay,
        secrets_are_masked,
        status_is_never_sent,
        owners_are_respected,
        a_killed_run_loses_track_of_nothing,
    ];
    let fails = |part: &&fn(&ApiServer)| catch_unwind(AssertUnwindSafe(|| part(&server))).is_err();
    assert_eq!(parts.iter().filter(fails).count(), 0);
}

/// Serves the files of `folder` on a free port of the loopback address.
fn serve(folder: PathBuf) -> SocketAddr {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    std::thread::spawn(move || {
        for mut stream in listener.incoming().map(Result::unwrap) {
            let lines = BufReader::new(&stream).lines().map(Result::unwrap);
            let head = Vec::from_iter(lines.take_while(|line| !line.is_empty()));
            let name = head[0].split([' ', '/']).nth(2).unwrap();
            let body = std::fs::read_to_string(folder.join(name)).unwrap();
            let length = body.len();
            write!(
                stream,
                "HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: {length}\r\n\r\n{body}"
            )
            .unwrap();
        }
    });
    address
}

#[test]
#[ignore = "needs the lab and ../shared: run make test"]
fn shared_upstream_manifests_are_applied_upgraded_and_pruned() {
    let server = ApiServer::up("addon-upstream");
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../shared/upstream/manifests");
    let file = |name: &str| folder.join(format!("{name}.yaml")).display().to_string();
    let address = serve(folder.clone());
    let settings = |calico: &str, metallb: &str| {
        let own = |name: &str| json!({"manifests": [file(name)], "delete": ["crds"]});
        json!({"addons": {
            "net": own(calico), "balancer": {"url": format!("http://{address}/{metallb}.yaml")},
            "overlay": own("kube-flannel-v0.28.9"), "storage": own("local-path-storage-v0.0.37"),
        }})
    };
    let workloads = || {
        kubectl(
            &server,
            "get deployments,daemonsets -A -o jsonpath={..image}",
        )
    };
    server.converge(settings("calico-typha-v3.31.7", "metallb-native-v0.15.3"));
    assert_says(
        &workloads(),
        &[
            "typha:v3.31.7",
            "speaker:v0.15.3",
            "flannel:v0.28.9",
            "provisioner:v0.0.37",
        ],
    );
    server.converge(settings("calico-typha-v3.32.1", "metallb-native-v0.16.1"));
    let upgraded = workloads();
    assert!(
        !upgraded.contains("v3.31.7") && !upgraded.contains("v0.15.3"),
        "{upgraded}"
    );
    // kubectl reads the same files, and finds nothing else to apply.
    for name in [
        "calico-typha-v3.32.1",
        "metallb-native-v0.16.1",
        "kube-flannel-v0.28.9",
        "local-path-storage-v0.0.37",
    ] {
        server.cluster.kubectl(&[
            "diff",
            "--server-side",
            "--force-conflicts",
            "--field-manager",
            "witness",
            "-f",
            &file(name),
        ]);
    }
    let pruned = server.converge(settings("calico-vxlan-v3.32.1", "metallb-native-v0.16.1"));
    assert_says(
        &pruned.join("\n"),
        &["delete Deployment kube-system/calico-typha"],
    );
    server.apply(json!({})).unwrap();
    assert_eq!(workloads(), "");
    let kinds = "clusterroles,clusterrolebindings,validatingwebhookconfigurations,storageclasses,serviceaccounts,services";
    let left = kubectl(&server, &format!("get {kinds} -A -o name"));
    for name in ["calico", "metallb", "flannel", "local-path"] {
        assert!(!left.contains(name), "{left}");
    }
    kubectl(
        &server,
        "get namespace metallb-system kube-flannel local-path-storage",
    );
}
