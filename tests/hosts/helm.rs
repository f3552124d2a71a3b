//! Charts as real releases, with helm and kubectl as witnesses.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::os::unix::net::UnixListener;
use std::path::PathBuf;
use std::process::{Child, Stdio};

use serde_json::{Value, json};

use crate::cluster::{Cluster, PATIENCE, Shape};
use crate::lab::{Lab, eventually, succeed};

const SECRET: &str = "first-password";

const SETTINGS: &str = "apiVersion: v1
kind: ConfigMap
metadata: {name: {{ .Release.Name }}-settings}
data:
  values: {{ toJson .Values | quote }}
";

const RANDOM: &str = "apiVersion: v1
kind: Secret
metadata: {name: {{ .Release.Name }}-random}
stringData: {token: {{ randAlphaNum 20 | quote }}}
";

const DEPLOYMENT: &str = r#"{{ if .Values.replicas }}
apiVersion: apps/v1
kind: Deployment
metadata: {name: {{ .Release.Name }}}
spec:
  replicas: {{ .Values.replicas }}
  selector: {matchLabels: {app: {{ .Values.label | default "web" }} }}
  template:
    metadata:
      labels: {app: {{ .Values.label | default "web" }} }
      annotations: {sum: {{ include (print $.Template.BasePath "/settings.yaml") . | sha256sum | quote }} }
    spec:
      terminationGracePeriodSeconds: 0
      tolerations: [{operator: Exists}]
      containers:
        - name: web
          image: "{{ .Values.image.name }}"
          imagePullPolicy: Never
          command: [sleep, "9999"]
          resources: {requests: {cpu: 0.001}}
          volumeMounts: [{name: settings, mountPath: /settings}]
      volumes: [{name: settings, configMap: {name: {{ .Release.Name }}-settings, defaultMode: 0644}}]
{{ end }}"#;

const HOOK: &str = r#"{{ if .Values.hook }}
apiVersion: v1
kind: Pod
metadata:
  name: {{ .Release.Name }}-hook
  annotations: {helm.sh/hook: "post-install,post-upgrade"}
spec:
  restartPolicy: Never
  terminationGracePeriodSeconds: 0
  tolerations: [{operator: Exists}]
  containers: [{name: hook, image: busybox:lab, imagePullPolicy: Never, command: [sh, -c, {{ quote .Values.hook }}]}]
{{ end }}"#;

const CLAIM: &str = "{{ if .Values.claim }}
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: {{ .Release.Name }}}
spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Mi}}}
{{ end }}";

fn helm_path() -> PathBuf {
    Lab::bundle().join("files/helm/4.2.0/amd64/helm")
}

#[track_caller]
fn helm(cluster: &Cluster, line: &str) -> String {
    let mut command = cluster.lab.command(helm_path());
    command.args(line.split(' ')).current_dir(cluster.path(""));
    command.env("HOME", cluster.path("home"));
    succeed(command.env("KUBECONFIG", cluster.path("admin.conf")))
}

/// Such as `2 deployed`.
#[track_caller]
fn revision(cluster: &Cluster, release: &str) -> String {
    let status = helm(cluster, &format!("status -n web -o json {release}"));
    let status: Value = serde_json::from_str(&status).unwrap();
    format!(
        "{} {}",
        status["version"],
        status["info"]["status"].as_str().unwrap()
    )
}

#[track_caller]
fn get(cluster: &Cluster, object: &str) -> Value {
    cluster.get(&["-n", "web", object])
}

fn exists(cluster: &Cluster, object: &str) -> bool {
    let found = cluster.kubectl(&["get", "-n", "web", object, "--ignore-not-found"]);
    !found.is_empty()
}

fn write_chart(cluster: &Cluster) {
    let defaults = "image: {name: 'docker.io/library/busybox:lab', registry: none}\n\
                    a: chart\nb: chart\nc: chart\nd: chart\ne: chart\nf: chart\ndropped: chart\n";
    for (name, text) in [
        ("Chart.yaml", "apiVersion: v2\nname: web\nversion: 1.0.0\n"),
        ("values.yaml", defaults),
        ("templates/settings.yaml", SETTINGS),
        ("templates/random.yaml", RANDOM),
        ("templates/deployment.yaml", DEPLOYMENT),
        ("templates/hook.yaml", HOOK),
        ("templates/claim.yaml", CLAIM),
    ] {
        cluster.write(&format!("charts/web/{name}"), text);
    }
}

/// A chart repository and a registry at 127.0.0.1:8080, on the operator's side.
struct Served(Child);

impl Served {
    fn start(cluster: &Cluster) -> Self {
        helm(cluster, "package charts/web --version 1.2.0 -d served");
        helm(cluster, "repo index served");
        let archive = fs::read(cluster.path("served/web-1.2.0.tgz")).unwrap();
        let index = fs::read(cluster.path("served/index.yaml")).unwrap();
        let sum = aws_lc_rs::digest::digest(&aws_lc_rs::digest::SHA256, &archive);
        let digest = format!("sha256:{}", hex::encode(sum));
        let layer =
            |kind: &str| json!({"mediaType": kind, "digest": digest, "size": archive.len()});
        let manifest = json!({
            "schemaVersion": 2, "config": layer("application/vnd.cncf.helm.config.v1+json"),
            "layers": [layer("application/vnd.cncf.helm.chart.content.v1.tar+gzip")],
        });
        let socket = cluster.path("served/socket");
        let listener = UnixListener::bind(&socket).unwrap();
        std::thread::spawn(move || {
            for mut stream in listener.incoming().flatten() {
                let lines = BufReader::new(&stream).lines().map_while(Result::ok);
                let head = Vec::from_iter(lines.take_while(|line| !line.is_empty())).join(" ");
                let body = match head.split(' ').nth(1).unwrap_or_default() {
                    "/index.yaml" => index.clone(),
                    "/v2/charts/web/manifests/1.2.0" => manifest.to_string().into_bytes(),
                    _ => archive.clone(),
                };
                let status = match head.contains("Basic bWU6cHc=") {
                    true => "200 OK",
                    false => "401 Unauthorized\r\nwww-authenticate: Basic realm=\"lab\"",
                };
                let length = body.len();
                let head = format!(
                    "HTTP/1.1 {status}\r\nconnection: close\r\ncontent-length: {length}\r\n\r\n"
                );
                let _ = stream.write_all(&[head.as_bytes(), &body].concat());
            }
        });
        let mut socat = cluster.lab.command("socat");
        socat.arg("TCP-LISTEN:8080,bind=127.0.0.1,fork,reuseaddr");
        let served = Self(
            socat
                .arg(format!("UNIX-CONNECT:{}", socket.display()))
                .spawn()
                .unwrap(),
        );
        eventually("socat listens", PATIENCE, || {
            succeed(cluster.lab.command("ss").arg("-ltn"))
                .contains(":8080")
                .then_some(())
        });
        served
    }
}

impl Drop for Served {
    fn drop(&mut self) {
        let _ = (self.0.kill(), self.0.wait());
    }
}

#[test]
#[ignore = "needs the lab: run make test"]
fn charts_become_releases_and_stay_as_declared() {
    let cluster = Cluster::blank("helm", 1, &Shape::new(&[1], &[1]));
    write_chart(&cluster);
    let served = Served::start(&cluster);
    let layers = [
        (
            "first.yaml",
            "b: file\nc: file\nd: file\ne: file\nf: file\ndropped: null\nimage: {registry: file}\n"
                .to_owned(),
        ),
        (
            "second.yaml",
            "c: map\nd: map\ne: map\nf: map\nimage: {registry: map}\n".to_owned(),
        ),
        (
            "third.yaml",
            format!("d: {SECRET}\ne: hidden-e\nf: hidden-f\n"),
        ),
        (
            "fourth.yaml",
            "e: values\nf: values\nports: ['22:22']\n".to_owned(),
        ),
    ];
    layers
        .iter()
        .for_each(|(name, text)| cluster.write(name, text));
    let set = [
        "f=set,list={1,two}",
        "image.registry=mirror.example.org",
        r"dotted\.key=$HOME",
    ];
    let configure = |password: &str, wanted: &[&str]| {
        let object = |kind: &str, field: &str, text: &str| json!({"apiVersion": "v1", "kind": kind, "metadata": {"name": "web"}, field: {"values.yaml": text}});
        let mut addons = json!({
            "inputs": {"namespace": "web", "manifests": [
                object("ConfigMap", "data", &layers[1].1),
                object("Secret", "stringData", &layers[2].1.replace(SECRET, password)),
            ]},
            "local": {
                "chart": "./charts/web", "namespace": "web", "needs": ["inputs"], "set": set,
                "values": {"e": "values", "f": "values", "ports": ["22:22"]},
                "values_from": [
                    {"file": "first.yaml"}, {"config_map": "web", "key": "values.yaml"},
                    {"secret": "web"}, {"secret": "absent", "optional": true},
                ],
            },
            "from-repo": {"chart": "web", "repo": "http://127.0.0.1:8080", "version": "1.x", "namespace": "web", "needs": ["inputs"]},
            "from-oci": {"chart": "oci://127.0.0.1:8080/charts/web:1.2.0", "plain_http": true, "namespace": "web", "needs": ["inputs"]},
        });
        let all = addons.as_object_mut().unwrap();
        all.retain(|name, _| name == "inputs" || wanted.contains(&name.as_str()));
        let login = |url: &str| json!({"url": url, "username": "me", "password": "pw"});
        let logins = [
            login("http://127.0.0.1:8080"),
            login("oci://127.0.0.1:8080"),
        ];
        cluster.configure(json!({"addons": addons, "artifacts": {"logins": logins}}));
    };
    let absent = json!({"chart": "web", "repo": "http://127.0.0.1:8080"});
    cluster.configure(json!({"addons": {"no-login": absent}}));
    cluster
        .provision(&["apply"])
        .exits(1)
        .says("127.0.0.1:8080");
    cluster.lab.sh(1, "test ! -e /etc/kubernetes/pki/ca.crt");

    configure(SECRET, &["local", "from-repo", "from-oci"]);
    let installed = cluster.install().text();
    assert!(!installed.contains(SECRET), "{installed}");
    let lock = fs::read_to_string(cluster.path("cluster.lock")).unwrap();
    assert_eq!(lock.matches("version: \"1.2.0\"").count(), 2, "{lock}");
    assert_eq!(
        helm(&cluster, "list -n web -q"),
        "from-oci\nfrom-repo\nlocal"
    );

    let files = String::from_iter(layers.iter().map(|(name, _)| format!(" -f {name}")));
    let sets = String::from_iter(set.iter().map(|own| format!(" --set {own}")));
    let line = format!("template local charts/web -s templates/settings.yaml{files}{sets}");
    let witness: Value = serde_yaml::from_str(&helm(&cluster, &line)).unwrap();
    let settings = || get(&cluster, "configmap/local-settings")["data"].clone();
    assert_eq!(settings(), witness["data"]);
    let values: Value = serde_json::from_str(settings()["values"].as_str().unwrap()).unwrap();
    let winners = ["a", "b", "c", "d", "e", "f"].map(|key| values[key].as_str().unwrap());
    assert_eq!(winners, ["chart", "file", "map", SECRET, "values", "set"]);
    let places = "/etc /opt /root /home /tmp /var/tmp /var/log /var/lib/provision /run/provision";
    assert_eq!(
        cluster
            .lab
            .sh(1, &format!("grep -rlsF {SECRET} {places} || true")),
        ""
    );

    // Pinned and cached, the charts need no server. Hand edits go without a new revision.
    drop(served);
    let token = || get(&cluster, "secret/local-random")["data"].clone();
    let first_token = token();
    cluster.kubectl(&[
        "-n",
        "web",
        "patch",
        "configmap/from-oci-settings",
        "-p",
        r#"{"data":{"values":"edited"}}"#,
    ]);
    cluster.kubectl(&["-n", "web", "delete", "secret/local-random"]);
    let repair = cluster.provision(&["apply", "--diff"]).exits(0);
    repair
        .says("values: edited")
        .says("create Secret web/local-random");
    assert_eq!(token(), first_token);
    assert_ne!(
        get(&cluster, "configmap/from-oci-settings")["data"]["values"],
        "edited"
    );
    cluster.assert_converged();
    assert_eq!(revision(&cluster, "local"), "1 deployed");

    configure("second-password", &["local", "from-repo"]);
    let changed = cluster.provision(&["apply", "--diff", "--yes"]).exits(0);
    let changed = changed
        .says("update ConfigMap web/local-settings")
        .says("uninstall")
        .text();
    assert!(!changed.contains("-password"), "{changed}");
    assert!(
        settings()["values"]
            .as_str()
            .unwrap()
            .contains("second-password")
    );
    assert_eq!(helm(&cluster, "list -n web -q"), "from-repo\nlocal");

    helm(&cluster, "rollback -n web local 1");
    let quiet = cluster.provision(&["plan"]).says("-D shows").text();
    assert!(!quiet.contains("@@"), "{quiet}");
    let plan = cluster.provision(&["plan", "--exit-code", "-D"]).exits(3);
    let plan = plan.says("update ConfigMap web/local-settings").text();
    assert!(!plan.contains("-password"), "{plan}");
    assert_eq!(revision(&cluster, "local"), "3 deployed");
    cluster.provision(&["apply"]).exits(0);
    assert!(
        settings()["values"]
            .as_str()
            .unwrap()
            .contains("second-password")
    );
    cluster
        .provision(&["status"])
        .says("from-repo")
        .says("1.2.0");
}

#[test]
#[ignore = "needs the lab: run make e2e"]
fn e2e_a_release_survives_kills_and_is_never_taken_unasked() {
    let cluster = Cluster::blank("helm-e2e", 1, &Shape::new(&[1], &[1]));
    write_chart(&cluster);
    cluster.install();
    cluster.lab.load_test_image(1);
    let has_helm = || {
        !cluster
            .lab
            .sh(1, "find /opt/provision/bin -name helm")
            .is_empty()
    };
    cluster.kubectl(&["create", "namespace", "web"]);
    cluster.kubectl(&[
        "-n",
        "web",
        "create",
        "configmap",
        "web",
        "--from-literal=values.yaml=replicas: 1",
    ]);
    let configure = |more: Value| {
        let mut addon = json!({
            "chart": "./charts/web", "namespace": "web", "set": ["image.registry=mirror.example.org"],
            "values_from": [{"config_map": "web", "key": "values.yaml"}],
        });
        json_patch::merge(&mut addon, &more);
        cluster.configure(json!({"addons": {"my-chart": addon}}));
    };
    let apply = || cluster.provision(&["apply"]);
    let remove = || cluster.provision(&["apply", "--yes"]);

    configure(json!({"values": {"hook": "sleep 999"}}));
    let disk = cluster.disk(1);
    cluster
        .provision(&["plan"])
        .exits(0)
        .says("create Deployment web/my-chart");
    assert_eq!(cluster.disk(1), disk);
    assert!(!has_helm());

    // The operator's run and then helm die during the first install.
    let mut run = cluster.command(&["apply"]);
    let mut run = run
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    eventually("the hook runs", PATIENCE, || {
        exists(&cluster, "pod/my-chart-hook").then_some(())
    });
    run.kill().unwrap();
    run.wait().unwrap();
    cluster.lab.sh(1, "kill -9 $(ps -C helm -o pid=)");
    assert_eq!(revision(&cluster, "my-chart"), "1 pending-install");
    configure(json!({}));
    eventually("the lock is free", PATIENCE, || {
        let ran = apply();
        assert!(
            ran.code == Some(0) || ran.text().contains("lock"),
            "{}",
            ran.text()
        );
        (ran.code == Some(0)).then_some(())
    });
    assert_eq!(revision(&cluster, "my-chart"), "2 deployed");
    assert_eq!(
        get(&cluster, "deployment/my-chart")["status"]["readyReplicas"],
        1
    );

    cluster.kubectl(&["-n", "web", "scale", "deployment/my-chart", "--replicas=0"]);
    cluster
        .provision(&["plan", "--exit-code", "-D"])
        .exits(3)
        .says("replicas: 1");
    apply().exits(0);
    assert_eq!(get(&cluster, "deployment/my-chart")["spec"]["replicas"], 1);

    configure(json!({"values": {"label": "other"}}));
    apply()
        .exits(1)
        .says("Deployment web/my-chart")
        .says("replace: true");
    assert_eq!(revision(&cluster, "my-chart"), "2 deployed");
    configure(
        json!({"values": {"label": "other", "hook": "exit 1", "claim": true}, "replace": true}),
    );
    apply().exits(1).says("my-chart-hook");
    assert_eq!(revision(&cluster, "my-chart"), "3 failed");
    configure(
        json!({"values": {"image": {"name": "busybox:absent"}}, "replace": true, "timeout": "5s"}),
    );
    apply().exits(1).says("busybox:absent");
    assert!(exists(&cluster, "pvc/my-chart"));

    let moved = "mirror.example.org/k8s/library/busybox:lab";
    cluster.lab.sh(
        1,
        &format!("ctr -n k8s.io images tag docker.io/library/busybox:lab {moved}"),
    );
    let addon = json!({"chart": "./charts/web", "namespace": "web", "values": {"replicas": 1, "hook": "true"}});
    cluster.configure(json!({"addons": {"my-chart": addon}, "artifacts": {"image_registry": "mirror.example.org/k8s"}}));
    apply().exits(0);
    let deployment = get(&cluster, "deployment/my-chart");
    assert_eq!(
        deployment["spec"]["template"]["spec"]["containers"][0]["image"],
        moved
    );
    assert_eq!(
        get(&cluster, "pod/my-chart-hook")["spec"]["containers"][0]["image"],
        moved
    );
    cluster.assert_converged();

    helm(
        &cluster,
        "install -n web theirs charts/web --set claim=true,a=theirs",
    );
    let theirs = json!({"chart": "./charts/web", "namespace": "web", "values": {"claim": true}, "wait": false});
    cluster.configure(json!({"addons": {"theirs": theirs}}));
    remove().exits(1).says("adopt: true");
    cluster.configure(json!({}));
    remove().exits(0);
    assert_eq!(helm(&cluster, "list -n web -q"), "theirs");
    let mut adopting = theirs;
    adopting["adopt"] = json!(true);
    cluster.configure(json!({"addons": {"theirs": adopting}}));
    apply().exits(0);
    assert_eq!(revision(&cluster, "theirs"), "2 deployed");
    cluster.configure(json!({"addons": {"theirs": {"enabled": false, "delete": ["volumes"]}}}));
    apply()
        .exits(1)
        .says("the removal of the addons theirs")
        .says("--yes");
    cluster.configure(json!({}));
    remove().exits(0);
    assert_eq!(helm(&cluster, "list -n web -q"), "");
    assert!(exists(&cluster, "pvc/theirs") && !exists(&cluster, "secret/theirs-random"));
}

/// A CRD of the group `example.org`, whose `spec` has `fields`.
fn crd(kind: &str, version: &str, fields: &[&str]) -> Value {
    let plural = format!("{}s", kind.to_lowercase());
    let fields = Value::from_iter(fields.iter().map(|name| (*name, json!({"type": "string"}))));
    let schema =
        json!({"type": "object", "properties": {"spec": {"type": "object", "properties": fields}}});
    json!({
        "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition",
        "metadata": {"name": format!("{plural}.example.org")},
        "spec": {
            "group": "example.org", "scope": "Namespaced", "names": {"kind": kind, "plural": plural},
            "versions": [{"name": version, "served": true, "storage": true, "schema": {"openAPIV3Schema": schema}}],
        },
    })
}

/// The lab's bundle, with Helm 3 as its helm.
fn bundle_with_older_helm(cluster: &Cluster) -> PathBuf {
    let (shared, own) = (Lab::bundle(), cluster.path("older"));
    succeed(
        std::process::Command::new("cp")
            .arg("-al")
            .arg(&shared)
            .arg(&own),
    );
    let file = own.join("releases/1.34.3.yaml");
    let text = fs::read_to_string(&file).unwrap();
    let text = text
        .replace("  helm:", "  newer-helm:")
        .replace("  older-helm:", "  helm:");
    // It is a hard link to the shared file.
    fs::remove_file(&file).unwrap();
    fs::write(file, text).unwrap();
    own
}

#[test]
#[ignore = "needs the lab: run make e2e"]
fn e2e_crds_follow_their_chart_from_helm_3_to_4() {
    let cluster = Cluster::blank("helm-crds", 1, &Shape::new(&[1], &[1]));
    write_chart(&cluster);
    let write =
        |name: &str, body: Value| cluster.write(&format!("charts/web/{name}"), &body.to_string());
    let object = |kind: &str, spec: Value| json!({"apiVersion": "example.org/v1", "kind": kind, "metadata": {"name": "a"}, "spec": spec});
    let chart = |name: &str| json!({"apiVersion": "v2", "name": name, "version": "1.0.0"});
    let mut parent = chart("web");
    parent["dependencies"] =
        json!([{"name": "part", "version": "1.0.0", "condition": "part.enabled"}]);
    write("Chart.yaml", parent);
    cluster.write("part/Chart.yaml", &chart("part").to_string());
    cluster.write("part/crds/part.json", &crd("Part", "v1", &[]).to_string());
    cluster.write(
        "part/templates/part.yaml",
        &object("Part", json!({})).to_string(),
    );
    write("crds/widget.yaml", crd("Widget", "v1", &["size"]));
    write(
        "templates/widget.yaml",
        object("Widget", json!({"size": "big"})),
    );
    let configure = |bundle: &PathBuf, has_part: bool| {
        let addon = json!({"chart": "./charts/web", "namespace": "web", "values": {"part": {"enabled": has_part}}, "delete": ["crds"]});
        cluster.configure(
            json!({"artifacts": {"bundle": bundle}, "addons": {"web": addon, "helm": {}}}),
        );
    };
    let apply = || cluster.provision(&["apply", "--yes"]);
    let crds = || cluster.kubectl(&["get", "crds", "-o", "jsonpath={..spec.names.kind}"]);
    let version = || cluster.lab.sh(1, "helm version --short");
    helm(&cluster, "package part -d charts/web/charts");

    configure(&bundle_with_older_helm(&cluster), false);
    cluster.install();
    assert!(version().starts_with("v3."));
    assert_eq!(crds(), "Widget");
    // As helm itself would have made it.
    cluster.kubectl(&["annotate", "crd/widgets.example.org", "provision/release-"]);

    configure(&Lab::bundle(), false);
    apply().exits(0);
    assert!(version().starts_with("v4."));
    assert_eq!(revision(&cluster, "web"), "1 deployed");

    // A new field, a subchart's new kind, and a CRD that is someone else's.
    cluster.create(&crd("Theirs", "v1", &["kept"]));
    write("crds/theirs.yaml", crd("Theirs", "v1", &[]));
    write("crds/widget.yaml", crd("Widget", "v1", &["size", "colour"]));
    write(
        "templates/widget.yaml",
        object("Widget", json!({"size": "big", "colour": "red"})),
    );
    configure(&Lab::bundle(), true);
    (cluster.provision(&["plan", "--exit-code", "-D"]).exits(3))
        .says("update CustomResourceDefinition widgets.example.org")
        .says("colour")
        .says("create CustomResourceDefinition parts.example.org")
        .says("create Part web/a")
        .says("someone else has made it");
    assert_eq!(crds(), "Theirs Widget");
    apply().exits(0);
    assert_eq!(revision(&cluster, "web"), "2 deployed");
    assert_eq!(get(&cluster, "widget/a")["spec"]["colour"], "red");
    assert!(exists(&cluster, "part/a"));
    assert!(
        get(&cluster, "crd/theirss.example.org")["spec"]
            .to_string()
            .contains("kept")
    );
    cluster.assert_converged();

    write("crds/widget.yaml", crd("Widget", "v2", &["size", "colour"]));
    apply().exits(1).says("storedVersions");
    assert_eq!(revision(&cluster, "web"), "2 deployed");

    // Only `crds/` changes, which is no new revision.
    write(
        "crds/widget.yaml",
        crd("Widget", "v1", &["size", "colour", "weight"]),
    );
    apply().exits(0);
    assert!(
        get(&cluster, "crd/widgets.example.org")["spec"]
            .to_string()
            .contains("weight")
    );

    cluster.configure(json!({}));
    apply().exits(0);
    assert_eq!(helm(&cluster, "list -n web -q"), "");
    assert_eq!(crds(), "Part Theirs Widget");
}
