//! A bundle made from upstream's servers, a cluster once they are gone, and a registry loaded from it.

use std::fs;
use std::path::PathBuf;

use serde_json::{Value, json};

use crate::cluster::{Cluster, Ran, Shape};
use crate::lab::{Lab, succeed};
use crate::upgrade::assert_runs;
use crate::upstream_servers::{PASSWORD, REGISTRY, USER, Upstream};

const BUSYBOX: &str = "docker.io/library/busybox";

fn deployment(name: &str, image: &str, policy: &str) -> String {
    let container = json!({
        "name": name, "image": image, "imagePullPolicy": policy, "command": ["sleep", "9999"],
    });
    let (labels, tolerations) = (json!({"app": name}), json!([{"operator": "Exists"}]));
    let pod = json!({"containers": [container], "tolerations": tolerations});
    let template = json!({"metadata": {"labels": labels}, "spec": pod});
    let spec = json!({"selector": {"matchLabels": labels}, "template": template});
    json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": name}, "spec": spec})
        .to_string()
}

/// A path in docker-registry's own files.
fn stored(cluster: &Cluster, path: &str) -> PathBuf {
    (cluster
        .lab
        .dir()
        .join("upstream/registry/docker/registry/v2"))
    .join(path)
}

fn digest_of(cluster: &Cluster, repository: &str, tag: &str) -> String {
    let link = format!("repositories/{repository}/_manifests/tags/{tag}/current/link");
    fs::read_to_string(stored(cluster, &link)).unwrap()
}

fn read_json(path: PathBuf) -> Value {
    serde_json::from_slice(&fs::read(path).unwrap()).unwrap()
}

/// Publishes helm, a chart and a manifest, and gives the addons that use them.
fn publish_addons(cluster: &Cluster, upstream: &Upstream) -> Value {
    cluster.write(
        "chart/Chart.yaml",
        "apiVersion: v2\nname: web\nversion: 1.2.0\n",
    );
    let web = deployment("web", "busybox:{{ .Values.tag }}", "IfNotPresent");
    cluster.write("chart/templates/web.yaml", &web);
    let pinned = format!("busybox@{}", digest_of(cluster, BUSYBOX, "lab"));
    cluster.write("pinned.yaml", &deployment("pinned", &pinned, "Always"));
    let script = r#"mkdir -p "$2"/{github.com/acme,get.helm.sh}; mv pinned.yaml "$2/github.com/acme"
        "$1" package chart -d "$2/github.com/acme" >&2; "$1" repo index "$2/github.com/acme"; rm -r chart
        mkdir linux-{amd64,arm64}; ln -s "$1" linux-amd64/helm; echo stand-in >linux-arm64/helm
        store='import gzip, sys; sys.stdout.buffer.write(gzip.compress(sys.stdin.buffer.read(), 0))'
        for own in linux-*; do tar -ch "$own" | python3 -c "$store" >"$2/get.helm.sh/helm-v4.2.0-$own.tar.gz"; done
        sha256sum "$2"/get.helm.sh/* | cut -d ' ' -f 1"#;
    let mut shell = cluster.lab.command("bash");
    shell
        .args(["-ec", script, "bash"])
        .arg(Lab::bundle().join("files/helm/4.2.0/amd64/helm"));
    let sums = succeed(
        shell
            .arg(upstream.files())
            .current_dir(cluster.path(""))
            .env("HOME", cluster.path("home")),
    );
    let (amd64, arm64) = sums.trim().split_once('\n').unwrap();
    let file = cluster.lab.dir().join("upstream/catalogue.yaml");
    let mut catalogue = read_json(file.clone());
    catalogue["checksums"]["helm"] = json!({"4.2.0": {"amd64": amd64, "arm64": arm64}});
    fs::write(file, catalogue.to_string()).unwrap();
    json!({
        "web": {"chart": "web", "repo": "https://github.com/acme", "version": "1.x", "values": {"tag": "lab"}},
        "pinned": {"url": "https://github.com/acme/pinned.yaml"},
    })
}

fn run(cluster: &Cluster, line: &str) -> Ran {
    cluster.provision(&Vec::from_iter(line.split(' ')))
}

#[track_caller]
fn assert_addons_run(cluster: &Cluster) {
    for name in ["web", "pinned"] {
        let said = cluster.kubectl(&["exec", &format!("deploy/{name}"), "--", "echo", name]);
        assert_eq!(said.trim(), name);
    }
}

fn assert_pushes(cluster: &Cluster, upstream: &Upstream) {
    let push = format!(
        "bundle push gap --to {REGISTRY}/inside --username {USER} --password-file password"
    );
    let trusting = format!("{push} --ca-file {}", upstream.ca_file().display());
    cluster.write("password", "a-wrong-one");
    run(cluster, &push).exits(1).says("--ca-file");
    run(cluster, &trusting).exits(1).says("401");
    cluster.write("password", PASSWORD);
    assert!(!run(cluster, &trusting).exits(0).text().contains(PASSWORD));
    let digest = digest_of(cluster, "inside/kube-proxy", "v1.34.3");
    let index = read_json(stored(
        cluster,
        &format!("blobs/sha256/{}/{}/data", &digest[7..9], &digest[7..]),
    ));
    let entries = index["manifests"].as_array().unwrap().iter();
    assert_eq!(
        Vec::from_iter(entries.map(|own| &own["platform"]["architecture"])),
        ["amd64", "arm64"]
    );
    let pinned = &digest_of(cluster, BUSYBOX, "lab")[7..];
    let revision =
        format!("repositories/inside/library/busybox/_manifests/revisions/sha256/{pinned}");
    assert!(stored(cluster, &revision).exists());
    assert!(
        stored(
            cluster,
            "repositories/inside/networking/kube-network-policies"
        )
        .exists()
    );

    upstream.take_requests();
    run(cluster, &format!("bundle push --to {REGISTRY}/inside"))
        .exits(0)
        .says("0 pushed");
    let requests = upstream.take_requests();
    assert!(
        requests.contains("HEAD") && !requests.contains("PUT"),
        "{requests}"
    );
}

#[test]
#[ignore = "needs the lab"]
fn e2e_two_commands_cross_an_air_gap() {
    let cluster = Cluster::blank("airgap", 1, &Shape::new(&[1], &[]));
    let upstream = Upstream::serve(&cluster.lab, &Lab::bundle());
    let (mut artifacts, addons) = (upstream.artifacts(), publish_addons(&cluster, &upstream));
    artifacts["bundle"] = json!("gap");
    let configure = |artifacts: &Value, addons: &Value| {
        let network = Upstream::network();
        cluster.configure(json!({"artifacts": artifacts, "addons": addons, "network": network}));
    };
    // By default, the bundle has the enforcer of NetworkPolicies too.
    cluster.configure(json!({"artifacts": artifacts, "addons": addons}));
    let create = "bundle create cluster.yaml --out gap --arch amd64 --arch arm64";
    run(
        &cluster,
        &format!("{create} --image quay.io/absent/image:1"),
    )
    .exits(1)
    .says("absent/image");
    assert!(!cluster.path("gap").exists());
    run(&cluster, create).exits(0);
    assert_pushes(&cluster, &upstream);
    run(&cluster, "bundle create --out gap.tar").exits(0);

    // The lab's network leads nowhere else.
    drop(upstream);
    fs::remove_dir_all(cluster.path("cache")).unwrap();
    fs::remove_file(cluster.path("cluster.lock")).unwrap();
    let (folder, archive) = (json!({"bundle": "gap"}), json!({"bundle": "gap.tar"}));
    let mut more = addons.clone();
    more["other"] = json!({"manifests": ["other.yaml"]});
    more["absent"] = json!({"url": "https://absent.invalid/objects.yaml"});
    cluster.write(
        "other.yaml",
        &deployment("other", "images.invalid/other:1", "IfNotPresent"),
    );
    configure(&folder, &more);
    let refused = run(&cluster, "cluster.yaml").exits(1);
    (refused.says("the bundle lacks the image images.invalid/other:1"))
        .says("the bundle lacks https://absent.invalid");

    configure(&folder, &addons);
    let downloads = read_json(cluster.path("gap/contents.json"))["downloads"].take();
    let sha256 = downloads[1]["sha256"].as_str().unwrap();
    let chart = cluster.path("gap/downloads").join(sha256);
    fs::write(&chart, vec![0; chart.metadata().unwrap().len() as usize]).unwrap();
    (run(&cluster, "cluster.yaml")
        .exits(1)
        .says("web-1.2.0.tgz is damaged"))
    .says(sha256);
    cluster.lab.sh(
        1,
        "test ! -e /var/lib/provision/identity.json && test ! -e /opt/provision",
    );

    fs::remove_dir_all(cluster.path("gap")).unwrap();
    configure(&archive, &addons);
    cluster.install();
    assert_addons_run(&cluster);
    cluster.assert_converged();
}

#[test]
#[ignore = "needs the lab"]
fn e2e_one_bundle_loads_a_registry_installs_and_upgrades() {
    let cluster = Cluster::blank("airgap-registry", 1, &Shape::new(&[1], &[]));
    let upstream = Upstream::serve(&cluster.lab, &Lab::bundle_with(&["1.33.4", "1.34.3"]));
    let (mut artifacts, addons) = (upstream.artifacts(), publish_addons(&cluster, &upstream));
    artifacts["bundle"] = json!("gap");
    artifacts["image_registry"] = json!(format!("{REGISTRY}/inside"));
    let registry = json!({"name": REGISTRY, "ca_file": upstream.ca_file(), "username": USER, "password": PASSWORD});
    let configure = |version: &str| {
        cluster.configure(json!({
            "artifacts": artifacts, "addons": addons, "runtime": {"registries": [registry]},
            "kubernetes": {"version": version}, "network": Upstream::network(),
        }));
    };
    configure("1.34.3");
    run(
        &cluster,
        "bundle create --out gap --from 1.33.4 --arch amd64,arm64",
    )
    .exits(0);
    run(&cluster, "bundle push").exits(0);
    fs::remove_dir_all(cluster.path("cache")).unwrap();
    upstream.take_requests();

    configure("1.33.4");
    cluster.install();
    assert_addons_run(&cluster);
    configure("1.34.3");
    run(&cluster, "upgrade --yes").exits(0);
    assert_runs(&cluster, 1, "1.34.3");
    let requests = upstream.take_requests();
    assert!(
        requests.contains("/v2/inside/library/busybox/blobs/"),
        "{requests}"
    );
    assert!(
        requests
            .lines()
            .all(|line| line.starts_with(&cluster.lab.address(1))),
        "{requests}"
    );
}
