//! Addons on a real cluster, through the binary: pods that run, and a webhook that answers.

use std::process::Stdio;
use std::time::Duration;

use provision::base::x509::{Ca, Profile};
use serde_json::{Value, json};

use crate::addons_objects::definition;
use crate::api_server::{audit_policy, take_stored, take_writes};
use crate::cluster::{Cluster, PATIENCE, Shape};
use crate::lab::{Lab, eventually};

const PASSWORD: &str = "correct-horse-battery";

/// In the worst order. HAProxy marks each Widget as seen, and refuses the size 13.
const HOOK: &str = r#"apiVersion: example.org/v1
kind: Widget
metadata: {name: own}
spec: {size: 1}
---
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata: {name: widgets}
webhooks:
  - name: widgets.example.org
    admissionReviewVersions: [v1]
    sideEffects: None
    timeoutSeconds: 2
    rules: [{apiGroups: [example.org], apiVersions: [v1], resources: [widgets], operations: [CREATE, UPDATE]}]
    clientConfig: {caBundle: "{{ ca | b64encode }}", service: {name: hook, namespace: hooks}}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: hook}
spec:
  selector: {matchLabels: {app: hook}}
  template:
    metadata: {labels: {app: hook}}
    spec:
      terminationGracePeriodSeconds: 0
      containers:
        - name: hook
          image: {{ image }}
          command: [haproxy, -db, -f, /hook/haproxy.cfg]
          readinessProbe: {tcpSocket: {port: 8443}, periodSeconds: 1}
          volumeMounts: [{name: files, mountPath: /hook}]
      volumes: [{name: files, secret: {secretName: hook}}]
---
apiVersion: v1
kind: Service
metadata: {name: hook}
spec: {selector: {app: hook}, ports: [{port: 443, targetPort: 8443}]}
---
{% macro answer(verdict) -%}
http-request return status 200 content-type application/json lf-string '{"apiVersion":"admission.k8s.io/v1","kind":"AdmissionReview","response":{"uid":"%[var(txn.uid)]",{{ verdict }} } }'
{%- endmacro %}
apiVersion: v1
kind: Secret
metadata: {name: hook}
stringData:
  tls.pem: {{ pem | to_json }}
  haproxy.cfg: |
    global
      maxconn 50
    frontend hook
      mode http
      timeout client 10s
      option http-buffer-request
      bind :8443 ssl crt /hook/tls.pem
      http-request set-var(txn.uid) req.body,json_query('$.request.uid')
      {{ answer('"allowed":false,"status":{"message":"unlucky"}') }} if { req.body,json_query('$.request.object.spec.size','int') -m int 13 }
      {{ answer('"allowed":true,"patchType":"JSONPatch","patch":"' ~ ('[{"op":"add","path":"/spec/note","value":"seen"}]' | b64encode) ~ '"') }}
"#;

const APP: &str = r#"apiVersion: apps/v1
kind: Deployment
metadata: {name: my-app}
spec:
  replicas: {{ replicas }}
  selector: {matchLabels: {app: my-app}}
  template:
    metadata: {labels: {app: my-app}}
    spec:
      terminationGracePeriodSeconds: 0
      containers:
        - name: app
          image: {{ values.image | default('docker.io/library/busybox:lab') }}
          imagePullPolicy: Never
          command: [sh, -c, {{ values.script | default('touch /ready; sleep 9999') | to_json }}]
          envFrom: [{secretRef: {name: my-app}}]
          readinessProbe: {exec: {command: [test, -e, /ready]}, periodSeconds: 1}
---
apiVersion: v1
kind: List
items:
  - {apiVersion: v1, kind: Secret, metadata: {name: my-app}, stringData: {PASSWORD: correct-horse-battery}}
  - {apiVersion: example.org/v1, kind: Widget, metadata: {name: my-app}, spec: {size: {{ values.size | default(values.replicas) }} } }
"#;

/// A cluster that is yet to be installed, and its settings, with the addon `hook`.
fn with_hook(name: &str, hosts: usize, shape: &Shape) -> (Cluster, Value) {
    let cluster = Cluster::blank(name, hosts, shape);
    let authority = Ca::create("hook").unwrap();
    let profile = Profile {
        names: vec!["hook.hooks.svc".into()],
        ..Profile::client("hook", None)
    };
    let pair = authority
        .issue(&profile, None, Duration::from_secs(3600))
        .unwrap();
    let index = std::fs::read_to_string(Lab::bundle().join("images/index.json")).unwrap();
    let image = index
        .split('"')
        .find(|word| word.contains("/haproxy:"))
        .unwrap();
    let widgets = definition("Widget", &[("v1", json!({"type": "object"}))]);
    cluster.write("addons/hook/hook.yaml", HOOK);
    cluster.write(
        "addons/hook/widgets.json",
        &serde_json::to_string_pretty(&widgets).unwrap(),
    );
    cluster.write("addons/my-app/all.yaml.j2", APP);
    let values = json!({"image": image, "ca": authority.certificate(), "pem": pair.certificate + pair.key.expose()});
    let settings = json!({
        "kubernetes": {"audit": {"policy": audit_policy()}},
        "addons": {"hook": {"manifests": ["addons/hook"], "namespace": "hooks", "version": "1.2", "values": values}},
    });
    cluster.configure(settings.clone());
    (cluster, settings)
}

fn with_app(settings: &Value, more: Value) -> Value {
    let mut settings = settings.clone();
    let app = &mut settings["addons"]["my-app"];
    *app = json!({"manifests": ["addons/my-app"], "values": {"replicas": 2}, "needs": ["hook"]});
    json_patch::merge(app, &more);
    settings
}

fn kubectl(cluster: &Cluster, words: &str) -> String {
    cluster.kubectl(&Vec::from_iter(words.split(' ')))
}

#[test]
#[ignore = "needs the lab: run make test"]
fn addons_are_planned_applied_watched_and_removed() {
    let (cluster, base) = with_hook("addons", 1, &Shape::new(&[1], &[1]));
    let lab = &cluster.lab;
    cluster.write("addons/hook/bad.yaml", "a: 1\nb: {{ imgae }}\n");
    cluster.provision(&["validate"]).exits(2).says("bad.yaml:2");
    std::fs::remove_file(cluster.path("addons/hook/bad.yaml")).unwrap();
    cluster.install();
    assert_eq!(
        kubectl(&cluster, "-n hooks get widget own -o jsonpath={.spec.note}"),
        "seen"
    );
    lab.load_test_image(1);

    // One addon's fault keeps back another's sound change.
    let mut refused = with_app(&base, json!({"values": {"size": 13}}));
    refused["addons"]["sound"] = json!({"manifests": {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "sound"}}});
    cluster.configure(refused);
    take_writes(lab);
    cluster
        .provision(&["apply"])
        .exits(1)
        .says("Widget default/my-app")
        .says("unlucky")
        .says("all.yaml.j2:23");
    cluster.configure(with_app(&base, json!({})));
    let plan = cluster.provision(&["plan", "--exit-code", "-D"]).exits(3);
    let plan = plan
        .says("my-app create Deployment default/my-app")
        .says("3 to create")
        .says("+ replicas: 2");
    assert!(!plan.text().contains(PASSWORD) && !plan.text().contains("Y29ycmVjdC1ob3JzZ"));
    assert_eq!(take_stored(lab), [""; 0]);

    // As a cluster of an earlier release has it: the built-in objects, and no record of them.
    kubectl(
        &cluster,
        "-n kube-system delete configmap provision-addon-coredns provision-addon-kube-proxy",
    );
    cluster.provision(&["apply"]).exits(0);
    let ours = Vec::from_iter(
        take_stored(lab)
            .into_iter()
            .filter(|write| !write.contains("provision-addon-") && !write.contains("verify")),
    );
    assert!(
        ours.len() == 3 && ours.iter().all(|write| write.contains("/my-app?")),
        "{ours:#?}"
    );
    assert_eq!(
        kubectl(
            &cluster,
            "get deployment my-app -o jsonpath={.status.availableReplicas}"
        ),
        "2"
    );
    cluster.assert_converged();
    assert_eq!(take_writes(lab), [""; 0]);

    let status = cluster
        .provision(&["status", "--output", "json"])
        .exits(0)
        .summary();
    let addons = status["addons"].as_array().unwrap();
    let row = |addon: &Value| {
        format!(
            "{} {} {} {}",
            addon["name"], addon["version"], addon["revision"], addon["ready"]
        )
        .replace('"', "")
    };
    let rows = Vec::from_iter(addons.iter().map(row));
    assert_eq!(
        rows,
        [
            "access null 1 true",
            "coredns 1.8.4 1 true",
            "hook 1.2 1 true",
            "kube-proxy 1.34.3 1 true",
            "my-app null 1 true",
            "network.policy null 1 true"
        ]
    );
    assert_eq!(
        addons[4]["images"],
        json!(["docker.io/library/busybox:lab"])
    );
    assert_eq!(addons[4]["objects"].as_array().unwrap().len(), 3);

    // With a day's patience, only seeing that it is hopeless ends the run.
    cluster.configure(with_app(
        &base,
        json!({"timeout": "1d", "values": {"image": "example.org/Misspelt:1"}}),
    ));
    let failed = cluster
        .provision(&["apply"])
        .exits(1)
        .says("the addon my-app is not ready: Deployment default/my-app");
    failed
        .says("on node1 (example.org/Misspelt:1)")
        .says("event InspectFailed");
    cluster
        .provision(&["status"])
        .exits(1)
        .says("my-app - 2 NotReady 3")
        .says("Deployment default/my-app (not ready)");

    cluster.configure(json!({"kubernetes": base["kubernetes"]}));
    let refused = cluster.provision(&["apply"]).exits(1);
    refused.says("the removal of the addons hook, my-app");
    kubectl(&cluster, "get secret/my-app");
    take_writes(lab);
    cluster
        .provision(&["apply", "--yes"])
        .exits(0)
        .says("widgets.example.org is kept");
    let deleted = take_stored(lab)
        .into_iter()
        .filter(|write| write.starts_with("delete ") && !write.contains("provision-addon-"));
    let deleted = Vec::from_iter(deleted.map(|write| write.rsplit('/').nth(1).unwrap().to_owned()));
    assert_eq!(
        deleted[..6],
        [
            "widgets",
            "deployments",
            "secrets",
            "mutatingwebhookconfigurations",
            "widgets",
            "deployments"
        ]
    );
    assert_eq!(
        kubectl(
            &cluster,
            "get deployments,services,secrets,widgets -n hooks -o name"
        ),
        ""
    );
    kubectl(&cluster, "get namespace/hooks crd/widgets.example.org");
}

#[test]
#[ignore = "needs the lab: run make e2e"]
fn e2e_addons_survive_kills_limits_and_crashes() {
    let (cluster, base) = with_hook("addons-e2e", 2, &Shape::new(&[1], &[2]));
    let lab = &cluster.lab;
    cluster.configure(with_app(&base, json!({})));
    cluster
        .provision(&["plan"])
        .exits(0)
        .says("hook create Deployment hooks/hook");
    cluster.configure(base.clone());
    cluster.install();
    lab.load_test_image(2);

    cluster.configure(with_app(&base, json!({})));
    cluster.provision(&["apply", "--limit", "node2"]).exits(0);
    assert_eq!(cluster.try_kubectl(&["get", "secret", "my-app"]), None);
    let mut run = cluster
        .command(&["apply"])
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    eventually("the record is written", PATIENCE, || {
        cluster.try_kubectl(&[
            "-n",
            "kube-system",
            "get",
            "configmap",
            "provision-addon-my-app",
        ])
    });
    run.kill().unwrap();
    run.wait().unwrap();

    let crashing =
        json!({"timeout": "1d", "values": {"script": "echo cannot log in with $PASSWORD; exit 3"}});
    cluster.configure(with_app(&base, crashing));
    let failed = eventually("the killed run's lock has gone", PATIENCE, || {
        Some(cluster.provision(&["apply"])).filter(|ran| ran.text().contains("my-app"))
    });
    failed
        .exits(1)
        .says("keeps crashing")
        .says("exit code 3")
        .says("cannot log in with ********");
    cluster.configure(with_app(
        &base,
        json!({"timeout": "3s", "values": {"script": "sleep 9999"}}),
    ));
    cluster
        .provision(&["apply"])
        .exits(1)
        .says("the addon my-app is not ready");
    cluster.configure(with_app(
        &base,
        json!({"wait": false, "values": {"script": "sleep 9999"}}),
    ));
    cluster.provision(&["apply"]).exits(0);

    // A removed addon's dead webhook does not stand in the way, and the rest of it outlasts a failure.
    let rules = json!([{"apiGroups": [""], "apiVersions": ["v1"], "resources": ["secrets"], "operations": ["*"]}]);
    let dead = json!({
        "apiVersion": "admissionregistration.k8s.io/v1", "kind": "ValidatingWebhookConfiguration", "metadata": {"name": "dead"},
        "webhooks": [{"name": "dead.example.org", "admissionReviewVersions": ["v1"], "sideEffects": "None", "rules": rules,
            "clientConfig": {"service": {"name": "gone", "namespace": "default"}}}],
    });
    let of_kind =
        |kind: &str| json!({"apiVersion": "v1", "kind": kind, "metadata": {"name": "extra"}});
    let mut more = with_app(&base, json!({}));
    more["addons"]["old"] = json!({"manifests": [dead, of_kind("ConfigMap")]});
    cluster.configure(more.clone());
    cluster.provision(&["apply"]).exits(0);
    more["addons"].as_object_mut().unwrap().shift_remove("old");
    more["addons"]["new"] = json!({"manifests": [of_kind("Service")]});
    cluster.configure(more.clone());
    cluster
        .provision(&["apply", "--yes"])
        .exits(1)
        .says("Service default/extra");
    kubectl(
        &cluster,
        "get configmap/extra validatingwebhookconfiguration/dead",
    );
    more["addons"]["new"] = json!({"manifests": [of_kind("Secret")]});
    cluster.configure(more);
    cluster.provision(&["apply", "--yes"]).exits(0);
    assert_eq!(cluster.try_kubectl(&["get", "configmap", "extra"]), None);
}

#[test]
#[ignore = "needs the lab: run make e2e"]
fn e2e_an_upgrade_tries_addons_first_and_applies_them_last() {
    let (cluster, mut base) = with_hook("addons-upgrade", 1, &Shape::new(&[1], &[1]));
    base["artifacts"] = json!({"bundle": Lab::bundle_with(&["1.33.4", "1.34.3"])});
    base["kubernetes"]["version"] = json!("1.33.4");
    cluster.configure(with_app(&base, json!({"wait": false})));
    cluster.install();
    cluster.lab.load_test_image(1);
    cluster.kubectl(&["rollout", "status", "deployment/my-app"]);

    base["kubernetes"]["version"] = json!("1.34.3");
    let selector = json!({"matchLabels": {"app": null, "new": "1"}});
    let spec = json!({"selector": selector, "template": {"metadata": {"labels": {"new": "1"}}}});
    let patches = json!([{"kind": "Deployment", "metadata": {"name": "my-app"}, "spec": spec}]);
    cluster.configure(with_app(&base, json!({"patches": patches})));
    let before = cluster.lab.sh(1, "ls -R /opt/provision");
    cluster
        .provision(&["upgrade", "--yes"])
        .exits(1)
        .says("field is immutable");
    assert_eq!(cluster.lab.sh(1, "ls -R /opt/provision"), before);
    cluster.configure(with_app(
        &base,
        json!({"patches": patches, "replace": true}),
    ));
    cluster.provision(&["upgrade", "--yes"]).exits(0);
    assert_eq!(
        kubectl(
            &cluster,
            "get deployment my-app -o jsonpath={.spec.selector.matchLabels.new},{.status.availableReplicas}"
        ),
        "1,2"
    );
    cluster.assert_converged();
}
