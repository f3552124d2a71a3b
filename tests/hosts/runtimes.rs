//! Clusters on CRI-O and on crun. `RUNTIME_PROGRAMS` names a folder with crio, conmon, pinns and
//! crictl for Kubernetes 1.34, and crun. Its `lib/` holds the libraries that a lab host lacks for them.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use provision::artifacts::release::{Arch, Image};
use provision::artifacts::{Bundle, load_images};
use provision::base::event::Events;
use provision::base::graph::Step;
use serde_json::{Value, json};

use crate::cluster::{Cluster, Shape};
use crate::lab::{Lab, succeed};
use crate::nodes_witness::{assert_as_before, contents, run};
use crate::reconfigure_servers::{PASSWORD, REGISTRY, Servers};
use crate::upstream_servers::Upstream;

const COMPONENTS: [(&str, &str, &[&str]); 3] = [
    ("cri-o", "1.34.11", &["crio", "conmon", "pinns"]),
    ("crictl", "1.34.0", &["crictl"]),
    ("crun", "1.21.0", &["crun"]),
];

fn programs() -> PathBuf {
    PathBuf::from(std::env::var_os("RUNTIME_PROGRAMS").expect("set RUNTIME_PROGRAMS"))
}

/// The lab's bundle with the programs added. Each ends in `padding`, which makes it another build.
fn bundle(cluster: &Cluster, name: &str, padding: &[u8]) -> PathBuf {
    let folder = cluster.path(name);
    succeed(
        Command::new("cp")
            .arg("-al")
            .arg(Lab::bundle())
            .arg(&folder),
    );
    let file = folder.join("releases/1.34.3.yaml");
    let mut release = fs::read_to_string(&file).unwrap();
    for (component, version, names) in COMPONENTS {
        release += &format!("  {component}:\n    version: {version}\n    files:\n");
        for name in names {
            let bytes = [fs::read(programs().join(name)).unwrap(), padding.to_vec()].concat();
            fs::write(folder.join(name), &bytes).unwrap();
            let entry = json!({"name": name, "arch": "amd64", "path": name,
                "size": bytes.len(), "sha256": provision::base::hash::sha256(&bytes)});
            release += &format!("      - {entry}\n");
        }
    }
    // It is a link to the shared one.
    fs::remove_file(&file).unwrap();
    fs::write(file, release).unwrap();
    folder
}

fn prepare(lab: &Lab, i: usize) {
    // With cgroup v1, a lab host lacks the hugetlb controller that its kernel has. CRI-O would use it.
    let hide = "echo tmpfs /sys/kernel/mm/hugepages tmpfs ro >>/etc/fstab && mount /sys/kernel/mm/hugepages";
    lab.sh(
        i,
        &format!("[ ! -d /sys/kernel/mm/hugepages ] || {{ {hide}; }}"),
    );
    for library in fs::read_dir(programs().join("lib")).into_iter().flatten() {
        let library = library.unwrap();
        let path = format!("/usr/lib/{}", library.file_name().to_str().unwrap());
        let mut copy = lab.exec(i, &["dd", "status=none", &format!("of={path}")]);
        succeed(copy.stdin(fs::File::open(library.path()).unwrap()));
    }
}

fn send(cluster: &Cluster, i: usize, bundle: &Bundle, image: &Image) {
    let step = Step::detached(None, "images", Events::channel().0);
    let load = async { load_images(bundle, &cluster.lab.host(i), &step, &[image]).await };
    let runtime = tokio::runtime::Runtime::new().unwrap();
    runtime.block_on(load).unwrap();
}

/// Sends an image that is named by the digest of its index, as addons name theirs. Gives the name.
fn send_by_index(cluster: &Cluster, folder: &Path) -> String {
    let (bundle, blobs) = (
        Bundle::open(folder).unwrap(),
        folder.join("images/blobs/sha256"),
    );
    let image = bundle.releases()[0].image("busybox", Arch::Amd64).unwrap();
    let size = fs::metadata(blobs.join(&image.digest["sha256:".len()..]))
        .unwrap()
        .len();
    let index = json!({"schemaVersion": 2, "mediaType": "application/vnd.oci.image.index.v1+json", "manifests": [{
        "mediaType": "application/vnd.oci.image.manifest.v1+json", "digest": image.digest, "size": size,
        "platform": {"os": "linux", "architecture": "amd64"},
    }]});
    let sum = provision::base::hash::sha256(index.to_string());
    fs::write(blobs.join(&sum), index.to_string()).unwrap();
    let name = format!("addons.test:5000/tools/box@sha256:{sum}");
    send(
        cluster,
        1,
        &bundle,
        &Image {
            name: name.clone(),
            ..image.clone()
        },
    );
    name
}

/// As [`Cluster::deploy_web`], with the image sent as the product sends its own.
fn deploy_web(cluster: &Cluster, hosts: &[usize]) {
    let bundle = Bundle::open(&Lab::bundle()).unwrap();
    let image = bundle.releases()[0].image("busybox", Arch::Amd64).unwrap();
    for i in hosts {
        send(cluster, *i, &bundle, image);
        cluster.create(&json!({
            "apiVersion": "v1", "kind": "Pod",
            "metadata": {"name": format!("web-{i}"), "labels": {"app": "web"}},
            "spec": {"nodeName": format!("node{i}"), "terminationGracePeriodSeconds": 0, "containers": [{
                "name": "web", "image": "busybox:lab", "ports": [{"containerPort": 8080, "hostPort": 8080}],
                "command": ["sh", "-c", "mkdir -p /www; hostname >/www/index.html; exec httpd -f -p 8080 -h /www"],
            }]},
        }));
    }
    cluster.deploy_web(&[]);
}

/// Puts the bundle's pause image in the lab's registry as `hub/lab/pause:1`.
fn push_an_image(cluster: &Cluster) {
    let bundle = Bundle::open(&Lab::bundle()).unwrap();
    let image = bundle.releases()[0].image("pause", Arch::Amd64).unwrap();
    let blob = |digest: &str| {
        Lab::bundle()
            .join("images/blobs")
            .join(digest.replace(':', "/"))
    };
    let curl = |arguments: &[&str]| {
        let mut curl = cluster.lab.command("curl");
        curl.args([
            "-fsS",
            "--noproxy",
            "*",
            "-u",
            &format!("puller:{PASSWORD}"),
            "--cacert",
        ]);
        succeed(curl.arg(cluster.path("ca.crt")).args(arguments))
    };
    let put = |kind: &str, digest: &str, url: &str| {
        let (kind, file) = (format!("Content-Type: {kind}"), blob(digest));
        curl(&["-H", &kind, "-T", file.to_str().unwrap(), url]);
    };
    let base = format!("https://{REGISTRY}/v2/hub/lab/pause");
    let manifest: Value = serde_json::from_slice(&fs::read(blob(&image.digest)).unwrap()).unwrap();
    for part in [&manifest["config"], &manifest["layers"][0]] {
        let (digest, uploads) = (
            part["digest"].as_str().unwrap(),
            format!("{base}/blobs/uploads/"),
        );
        let at = curl(&["-X", "POST", "-w", "%header{location}", &uploads]);
        put(
            "application/octet-stream",
            digest,
            &format!("{at}&digest={digest}"),
        );
    }
    let kind = manifest["mediaType"].as_str().unwrap();
    put(kind, &image.digest, &format!("{base}/manifests/1"));
}

fn settings(bundle: &Path, runtime: Value) -> Value {
    json!({"artifacts": {"bundle": bundle}, "runtime": runtime})
}

/// The ids of a host's running containers.
fn containers(cluster: &Cluster, i: usize) -> String {
    cluster.lab.sh(i, "crictl ps --quiet | sort")
}

fn stage(name: &str) {
    println!("== {name}");
}

#[test]
#[ignore = "needs the lab, and RUNTIME_PROGRAMS"]
fn outside_e2e_cri_o_is_installed_repaired_and_reset() {
    let cluster = Cluster::blank("cri-o", 2, &Shape::new(&[1], &[1, 2]));
    let (lab, bundle) = (&cluster.lab, bundle(&cluster, "bundle", b""));
    let cri_o = json!({"name": "cri-o", "oci": "crun"});
    let blank = [1, 2].map(|i| {
        prepare(lab, i);
        contents(&cluster, i)
    });

    cluster.configure(json!({"runtime": cri_o}));
    run(&cluster, "plan", 2).says("lacks the component cri-o");
    cluster.configure(settings(&bundle, cri_o.clone()));
    lab.sh(2, "touch /usr/bin/crio");
    run(&cluster, "plan", 1).says("already has a CRI-O");
    lab.sh(2, "rm /usr/bin/crio");

    stage("install");
    println!("{:.0} s", cluster.install().took.as_secs_f64());
    let node = cluster.get(&["node", "node2"]);
    let said = &node["status"]["nodeInfo"]["containerRuntimeVersion"];
    assert_eq!(said, "cri-o://1.34.11");
    lab.sh(
        2,
        "test ! -e /usr/local/bin/containerd && test ! -e /usr/local/bin/runc",
    );
    lab.sh(2, "crun --root /run/crio/crun list | grep -q running");
    let pins = "crictl images --verbose | grep -c -e ^ID:; crictl images --verbose | grep -c '^Pinned: true'";
    assert_eq!(lab.sh(2, pins), "4\n4");
    deploy_web(&cluster, &[1, 2]);
    cluster.assert_web_answers(&[1, 2]);

    stage("nothing to change");
    let before = [1, 2].map(|i| (cluster.disk(i), containers(&cluster, i)));
    cluster.assert_converged();
    assert_eq!(
        [1, 2].map(|i| (cluster.disk(i), containers(&cluster, i))),
        before
    );
    run(&cluster, "status", 0).says("1.34.11");
    for other in [json!({"oci": "crun"}), json!({"name": "cri-o"})] {
        cluster.configure(settings(&bundle, other));
        run(&cluster, "apply --yes", 1).says("chosen at install");
    }
    cluster.configure(settings(&bundle, cri_o));

    stage("repair");
    lab.sh(2, "systemctl stop crio");
    cluster.provision(&["status"]).says("crio");
    run(&cluster, "apply --yes", 0);
    assert_eq!(containers(&cluster, 2), before[1].1);

    stage("a power cut, which costs the worker its images");
    lab.sh(2, "systemctl disable crio kubelet; sync");
    for i in [1, 2] {
        lab.power_off(i);
        lab.power_on(i);
    }
    lab.sh(
        2,
        "rm -r /var/lib/containers/cri-o; systemctl enable --now crio kubelet",
    );
    cluster.assert_web_answers(&[1, 2]);

    stage("reset");
    run(&cluster, "reset --yes", 0);
    for i in [1, 2] {
        // Podman may share the cache of what is known about blobs.
        lab.sh(
            i,
            "rm -rf /var/lib/containers/cache; ! pgrep -x 'conmon|crio'",
        );
        assert_as_before(&cluster, i, &blank[i - 1]);
    }
}

#[test]
#[ignore = "needs the lab, and RUNTIME_PROGRAMS"]
fn outside_e2e_cri_o_is_reconfigured_and_upgraded() {
    let cluster = Cluster::blank("cri-o-changes", 1, &Shape::new(&[1], &[1]));
    let (lab, first) = (&cluster.lab, bundle(&cluster, "first", b""));
    let _servers = Servers::start(&cluster);
    prepare(lab, 1);
    let plain = json!({"name": "cri-o"});
    cluster.configure(settings(&first, plain.clone()));
    cluster.install();
    lab.sh(1, "runc --root /run/crio/runc list | grep -q running");

    let name = send_by_index(&cluster, &first);
    lab.sh(1, &format!("crictl inspecti {name}"));

    stage("a mirror with a login and an authority, and a proxy");
    push_an_image(&cluster);
    let mirror = format!("https://{REGISTRY}/v2/hub");
    let mut changed = settings(
        &first,
        json!({"name": "cri-o", "registries": [
            {"name": "registry.test", "mirrors": mirror},
            {"name": "registry.k8s.io", "mirrors": mirror},
            {"name": REGISTRY, "ca_file": "ca.crt", "username": "puller", "password": PASSWORD},
        ]}),
    );
    changed["proxy"] = json!({"http": "http://10.77.0.1:3128", "no_proxy": ["10.77.0.1"]});
    cluster.configure(changed);
    let before = containers(&cluster, 1);
    assert!(!run(&cluster, "apply --yes", 0).text().contains(PASSWORD));
    assert_eq!(containers(&cluster, 1), before);
    lab.sh(1, "grep -qaF 10.77.0.1:3128 /proc/$(pgrep -x crio)/environ");
    lab.sh(1, "crictl pull registry.test/lab/pause:1");
    cluster.assert_converged();

    stage("none of them, and another mode of kube-proxy");
    let mut changed = settings(&first, plain);
    changed["network"] = json!({"proxy": {"mode": "nftables"}});
    cluster.configure(changed.clone());
    run(&cluster, "apply --yes", 0);
    lab.sh(
        1,
        "! grep -r 10.77.0.1: /etc/containers /etc/crio && ! ls /etc/containers/certs.d/*",
    );
    lab.sh(
        1,
        "! iptables -t nat -S | grep KUBE-SVC && nft list table ip kube-proxy",
    );

    stage("an upgrade to another build");
    changed["artifacts"]["bundle"] = json!(bundle(&cluster, "second", b"\0"));
    cluster.configure(changed);
    let program = || lab.sh(1, "readlink /proc/$(pgrep -x crio)/exe");
    let before = program();
    run(&cluster, "upgrade --yes", 0).says("cri-o");
    assert_ne!(program(), before);
    cluster.assert_converged();
}

#[test]
#[ignore = "needs the lab, and RUNTIME_PROGRAMS"]
fn outside_e2e_containerd_runs_pods_with_crun() {
    let cluster = Cluster::blank("crun", 1, &Shape::new(&[1], &[1]));
    prepare(&cluster.lab, 1);
    let blank = contents(&cluster, 1);
    let bundle = bundle(&cluster, "bundle", b"");
    cluster.configure(settings(&bundle, json!({"oci": "crun"})));
    cluster.install();
    cluster.deploy_web(&[1]);
    cluster.assert_web_answers(&[1]);
    let listed = "test ! -e /usr/local/bin/runc && crun --root /run/containerd/runc/k8s.io list";
    assert!(cluster.lab.sh(1, listed).contains("running"));
    cluster.assert_converged();
    run(&cluster, "reset --yes", 0);
    assert_as_before(&cluster, 1, &blank);
}

#[test]
#[ignore = "needs the lab, and RUNTIME_PROGRAMS"]
fn outside_e2e_a_host_downloads_cri_o_and_its_images() {
    let cluster = Cluster::on(Lab::up_with_curl("cri-o-pull", 1), &Shape::new(&[1], &[1]));
    prepare(&cluster.lab, 1);
    let upstream = Upstream::serve(&cluster.lab, &bundle(&cluster, "bundle", b""));
    let mut artifacts = upstream.artifacts();
    artifacts["delivery"] = json!("pull");
    let runtime = json!({"name": "cri-o", "oci": "crun"});
    cluster.configure(
        json!({"artifacts": artifacts, "runtime": runtime, "network": Upstream::network()}),
    );
    cluster.install();
    let requests = upstream.take_requests();
    let is_own =
        |line: &str| line.starts_with(&cluster.lab.address(1)) && line.contains("/cri-o.amd64.");
    assert!(
        requests.lines().any(is_own) && !requests.contains("containerd"),
        "{requests}"
    );
    assert_eq!(cluster.ready_nodes(), ["node1"]);
    cluster.assert_converged();
}
