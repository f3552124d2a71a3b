//! The entries that patch another project's manifest, against a real API server. No pod of theirs runs.
//!
//! The `outside_*` tests read `UPSTREAM_MIRROR`: a folder that holds each download at `HOST/PATH`.

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use crate::cluster::{Cluster, Shape};
use crate::mirror::Mirror;

const REGISTRY: &str = "registry.example.org/mirror";

#[track_caller]
fn apply(cluster: &Cluster, addons: &Value) -> String {
    let artifacts = json!({"mirrors": Mirror::settings(), "image_registry": REGISTRY});
    cluster.configure(json!({"artifacts": artifacts, "addons": addons}));
    let ran = cluster.provision(&["apply", "--yes", "--diff"]).exits(0);
    cluster.fetch_kubeconfig();
    ran.text()
}

#[track_caller]
fn pod(cluster: &Cluster, namespace: &str, workload: &str) -> Value {
    cluster.get(&["-n", namespace, workload])["spec"]["template"]["spec"].take()
}

#[track_caller]
fn assert_holds(value: &Value, parts: &[&str]) {
    let text = value.to_string();
    let missing = Vec::from_iter(parts.iter().filter(|part| !text.contains(**part)));
    assert!(missing.is_empty(), "no {missing:?} in {text}");
}

#[test]
#[ignore = "needs the lab and ../shared: run make e2e"]
fn shared_e2e_metallb_is_accepted_upgraded_and_removed() {
    let cluster = Cluster::blank("metallb", 1, &Shape::new(&[1], &[]));
    let shared = Path::new(env!("CARGO_MANIFEST_DIR")).join("../shared/upstream/manifests");
    for version in ["v0.15.3", "v0.16.1"] {
        cluster.write(
            &format!("mirror/raw.githubusercontent.com/metallb/metallb/{version}/config/manifests/metallb-native.yaml"),
            &fs::read_to_string(shared.join(format!("metallb-native-{version}.yaml"))).unwrap(),
        );
    }
    let _mirror = Mirror::serve(&cluster, &cluster.path("mirror"));
    let spec = |object: &str| cluster.get(&["-n", "metallb-system", object])["spec"].take();
    let is_gone = |object: &str| {
        cluster
            .try_kubectl(&["get", "-n", "metallb-system", object])
            .is_none()
    };
    // Its webhook cannot answer here, and would refuse every pool.
    let unchecked = json!([{"kind": "ValidatingWebhookConfiguration", "metadata": {"name": "metallb-webhook-configuration"}, "$patch": "delete"}]);

    apply(
        &cluster,
        &json!({"metallb": {"wait": false, "patches": unchecked, "version": "0.15.3", "addresses": "10.77.0.200-10.77.0.210"}}),
    );
    assert_eq!(
        spec("l2advertisement/default"),
        json!({"ipAddressPools": ["default"]})
    );
    assert_holds(
        &pod(&cluster, "metallb-system", "daemonset/speaker"),
        &["speaker:v0.15.3", "--ignore-exclude-lb"],
    );

    let said = apply(
        &cluster,
        &json!({"metallb": {
            "wait": false, "patches": unchecked, "version": "0.16.1", "log_level": "debug", "load_balancer_class": "example.org/metallb",
            "controller": {"node_selector": {"pool": "a"}}, "speaker": {"tolerations": "pool:NoExecute"},
            "pools": [
                {"name": "office", "addresses": ["192.0.2.7", "2001:db8::/120"], "advertise": "l2", "interfaces": "eth0", "auto_assign": false},
                {"name": "public", "addresses": "198.51.100.0/24", "avoid_buggy_ips": true, "peers": "edge",
                 "communities": "65535:65282", "aggregation_length": 24, "local_pref": 100},
            ],
            "peers": [{
                "name": "edge", "address": "10.77.0.1", "asn": 64501, "my_asn": 4_200_000_000u32, "port": 1179, "multihop": true,
                "hold_time": "2m", "router_id": "10.77.0.11", "source_address": "10.77.0.11", "password": "between-routers",
            }],
        }}),
    );
    assert!(
        !said.contains("between-routers") && !said.contains("YmV0d2Vlbi1yb3V0ZXJz"),
        "{said}"
    );
    cluster.assert_converged();
    assert!(is_gone("ipaddresspool/default") && is_gone("bgpadvertisement/office"));
    assert_holds(
        &spec("ipaddresspool/office"),
        &["192.0.2.7/32", "2001:db8::/120", r#""autoAssign":false"#],
    );
    assert_holds(
        &spec("bgpadvertisement/public"),
        &["65535:65282", "edge", r#""aggregationLength":24"#],
    );
    assert_holds(
        &spec("bgppeer/edge"),
        &["4200000000", "120s", "peer-edge", "1179"],
    );
    let images = format!("{REGISTRY}/metallb/");
    let arguments = [
        images.as_str(),
        ":v0.16.1",
        "--log-level=debug",
        "--lb-class=example.org/metallb",
        "pool",
    ];
    for workload in ["deployment/controller", "daemonset/speaker"] {
        assert_holds(&pod(&cluster, "metallb-system", workload), &arguments);
    }

    apply(
        &cluster,
        &json!({"metallb": {"wait": false, "patches": unchecked, "speaker": {"enabled": false}, "addresses": "192.0.2.0/28"}}),
    );
    assert!(
        is_gone("daemonset/speaker")
            && is_gone("l2advertisement/default")
            && is_gone("secret/peer-edge")
    );
    assert!(!is_gone("ipaddresspool/default"));
    apply(&cluster, &json!({}));
    assert!(is_gone("deployment/controller") && is_gone("ipaddresspool/default"));

    apply(&cluster, &json!({"metallb": {"wait": false}}));
    assert!(!is_gone(
        "validatingwebhookconfiguration/metallb-webhook-configuration"
    ));
    cluster.assert_converged();
}

#[test]
#[ignore = "needs the lab, and UPSTREAM_MIRROR"]
fn outside_e2e_cert_manager_gateway_api_and_kapp_controller_are_accepted() {
    let folder = PathBuf::from(std::env::var_os("UPSTREAM_MIRROR").expect("UPSTREAM_MIRROR"));
    let cluster = Cluster::blank("upstream-addons", 1, &Shape::new(&[1], &[]));
    let _mirror = Mirror::serve(&cluster, &folder);
    let has = |object: &str| cluster.try_kubectl(&["get", object]).is_some();

    apply(
        &cluster,
        &json!({"cert-manager": {"wait": false}, "gateway-api": {}, "kapp-controller": {"wait": false}}),
    );
    cluster.assert_converged();
    assert!(has("crd/httproutes.gateway.networking.k8s.io") && has("crd/apps.kappctrl.k14s.io"));
    let solver =
        format!("--acme-http01-solver-image={REGISTRY}/jetstack/cert-manager-acmesolver:v1.21.1");
    assert_holds(
        &pod(&cluster, "cert-manager", "deployment/cert-manager"),
        &["--enable-gateway-api", &solver],
    );
    assert!(
        fs::read_to_string(cluster.path("cluster.lock"))
            .unwrap()
            .contains("cert-manager.yaml")
    );

    cluster.write(
        "ca.crt",
        &cluster.lab.sh(1, "cat /etc/kubernetes/pki/ca.crt"),
    );
    let mut addons = json!({
        "gateway-api": {"enabled": false, "delete": ["crds"]},
        "cert-manager": {
            "replicas": 2, "leader_election_namespace": "cert-manager", "extra_args": "--dns01-recursive-nameservers-only",
            "dns_policy": "None", "dns_config": {"nameservers": ["192.0.2.53"], "options": [{"name": "ndots", "value": 1}]},
        },
        "kapp-controller": {"sync_period": "5m"},
    });
    let common = json!({"wait": false, "ca_file": "ca.crt", "https_proxy": "http://proxy.example.org:3128", "node_selector": {"pool": "a"}});
    for name in ["cert-manager", "kapp-controller"] {
        addons[name]
            .as_object_mut()
            .unwrap()
            .extend(common.as_object().unwrap().clone());
    }
    apply(&cluster, &addons);
    cluster.assert_converged();
    assert!(!has("crd/httproutes.gateway.networking.k8s.io"));
    assert_holds(
        &pod(&cluster, "cert-manager", "deployment/cert-manager"),
        &[
            "192.0.2.53",
            "HTTPS_PROXY",
            "10.233.0.0/18",
            "provision.crt",
            "--leader-election-namespace=cert-manager",
            "nameservers-only",
        ],
    );
    for account in ["cert-manager", "cert-manager-cainjector"] {
        let user = format!("--as=system:serviceaccount:cert-manager:{account}");
        assert_eq!(
            cluster.kubectl(&[
                "auth",
                "can-i",
                "create",
                "leases.coordination.k8s.io",
                "-n",
                "cert-manager",
                &user
            ]),
            "yes"
        );
    }
    let config = cluster.get(&["-n", "kapp-controller", "secret", "kapp-controller-config"]);
    assert_holds(
        &config["data"],
        &["caCerts", "httpsProxy", "noProxy", "appDefaultSyncPeriod"],
    );
    assert_eq!(
        pod(&cluster, "kapp-controller", "deployment/kapp-controller")["nodeSelector"]["pool"],
        "a"
    );

    apply(
        &cluster,
        &json!({"gateway-api": {"channel": "experimental"}}),
    );
    assert!(has("crd/xmeshes.gateway.networking.x-k8s.io"));
    assert_eq!(
        cluster.kubectl(&["get", "deployments", "-A", "-o", "name"]),
        "deployment.apps/coredns"
    );
}

#[test]
#[ignore = "needs the lab, and UPSTREAM_MIRROR"]
fn outside_e2e_traefik_and_multus_are_accepted_and_removed() {
    let folder = PathBuf::from(std::env::var_os("UPSTREAM_MIRROR").expect("UPSTREAM_MIRROR"));
    let cluster = Cluster::blank("traefik-multus", 1, &Shape::new(&[1], &[]));
    let _mirror = Mirror::serve(&cluster, &folder);
    let default_class = || {
        let mark = r"ingressclass\.kubernetes\.io/is-default-class";
        let names =
            format!("jsonpath={{.items[?(@.metadata.annotations.{mark}=='true')].metadata.name}}");
        cluster.kubectl(&["get", "ingressclasses", "-o", &names])
    };

    apply(
        &cluster,
        &json!({"traefik": {"wait": false}, "multus": {"wait": false}}),
    );
    cluster.assert_converged();
    assert_eq!(default_class(), "traefik");
    let image = format!("{REGISTRY}/library/traefik:v3.7.11");
    assert_holds(
        &pod(&cluster, "traefik", "daemonset/traefik"),
        &[
            &image,
            r#""hostPort":80,"#,
            r#""hostPort":443,"#,
            "control-plane",
        ],
    );
    let labels = &cluster.get(&["namespace", "traefik"])["metadata"]["labels"];
    assert_eq!(labels["pod-security.kubernetes.io/enforce"], "privileged");
    let multus = pod(&cluster, "kube-system", "daemonset/kube-multus-ds");
    let image = format!("{REGISTRY}/k8snetworkplumbingwg/multus-cni:v4.3.0-thick");
    assert_eq!(multus["containers"][0]["image"], image);
    assert_eq!(multus["initContainers"][0]["image"], image);
    assert_eq!(multus["priorityClassName"], "system-node-critical");
    assert_eq!(
        multus["containers"][0]["resources"],
        json!({"requests": {"cpu": "100m", "memory": "50Mi"}})
    );

    let traefik = json!({"wait": false, "http_port": 8080, "service_type": "NodePort", "nginx_class": "nginx"});
    apply(
        &cluster,
        &json!({"traefik": traefik, "multus": {"wait": false}, "gateway-api": {}}),
    );
    cluster.assert_converged();
    assert_eq!(default_class(), "nginx");
    assert_holds(
        &pod(&cluster, "traefik", "daemonset/traefik"),
        &[
            r#""hostPort":8080,"#,
            "kubernetesingressnginx.ingressClass=nginx",
            "--providers.kubernetesgateway",
        ],
    );
    let spec = |object: &str| cluster.get(&["-n", "traefik", object])["spec"].take();
    assert_eq!(spec("service/traefik")["type"], "NodePort");
    assert_holds(
        &spec("gatewayclass/traefik"),
        &["traefik.io/gateway-controller"],
    );
    assert_holds(
        &spec("gateway/traefik-gateway"),
        &[r#""from":"All""#, r#""port":8000"#],
    );

    apply(&cluster, &json!({"gateway-api": {}}));
    cluster.assert_converged();
    let kinds =
        "daemonsets,services,serviceaccounts,clusterroles,ingressclasses,gatewayclasses,gateways";
    let left = cluster.kubectl(&["get", kinds, "-A", "-o", "name"]);
    let is_theirs = |name: &&str| {
        ["traefik", "multus", "nginx"]
            .iter()
            .any(|word| name.contains(word))
    };
    assert_eq!(Vec::from_iter(left.lines().filter(is_theirs)), [""; 0]);
}
