//! `bundle create` and `bundle list`, from a small bundle of format 1, with tar as a witness.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};

use crate::cli::{CLUSTER, Folder, holds};

const FILES: [(&str, &str); 7] = [
    ("kubeadm", "kubeadm"),
    ("kubelet", "kubelet"),
    ("kubectl", "kubectl"),
    ("containerd", "containerd containerd-shim-runc-v2 ctr"),
    ("runc", "runc"),
    ("cni-plugins", "bridge host-local loopback portmap"),
    ("etcd", "etcd etcdctl etcdutl"),
];
pub(crate) const IMAGES: &str =
    "kube-apiserver kube-controller-manager kube-scheduler kube-proxy pause coredns haproxy";
const KUBELET: &str = "files/kubelet/1.34.3/amd64/kubelet";

pub(crate) fn sha256(text: &str) -> String {
    provision::base::hash::sha256_of(text.as_bytes()).unwrap()
}

fn image(folder: &Folder, name: &str, arch: &str) -> Value {
    let blob = |kind: &str, text: String| {
        let sum = sha256(&text);
        folder.write(&format!("source/images/blobs/sha256/{sum}"), &text);
        let kind = format!("application/vnd.oci.image.{kind}");
        json!({"mediaType": kind, "digest": format!("sha256:{sum}"), "size": text.len()})
    };
    let config = json!({"os": "linux", "architecture": arch});
    let manifest = json!({
        "schemaVersion": 2, "mediaType": "application/vnd.oci.image.manifest.v1+json",
        "config": blob("config.v1+json", config.to_string()),
        "layers": [blob("layer.v1.tar", format!("layer of {name} {arch}"))],
    });
    let digest = &blob("manifest.v1+json", manifest.to_string())["digest"];
    json!({"name": name, "arch": arch, "digest": digest})
}

/// A project, and in `source` three releases for both architectures.
pub(crate) fn project(more: &str) -> Folder {
    let folder = Folder::new(&[
        ("cluster.yaml", &format!("{CLUSTER}{more}")),
        ("hosts.ini", "[kube_control_plane]\ncp1\n[kube_node]\nw1\n"),
        ("source/bundle.yaml", "format: 1\n"),
    ]);
    for version in ["1.32.9", "1.33.4", "1.34.3"] {
        let mut components = json!({});
        for (component, names) in FILES {
            let own = if component == "etcd" {
                "3.6.5"
            } else {
                version
            };
            let file = |name: &str, arch: &str| {
                let (path, text) = (
                    format!("bin/{name}-{own}-{arch}"),
                    format!("{name} {own} {arch}"),
                );
                folder.write(&format!("source/{path}"), &text);
                json!({"name": name, "arch": arch, "path": path, "size": text.len(), "sha256": sha256(&text)})
            };
            let files = names
                .split(' ')
                .flat_map(|name| [file(name, "amd64"), file(name, "arm64")]);
            components[component] = json!({"version": own, "files": Vec::from_iter(files)});
        }
        for component in IMAGES.split(' ') {
            let name = format!("images.invalid/k8s/{component}:v{version}");
            let images = ["amd64", "arm64"].map(|arch| image(&folder, &name, arch));
            components[component] = json!({"version": version, "images": images});
        }
        let release =
            json!({"format": 1, "version": version, "os": ["debian"], "components": components});
        folder.write(
            &format!("source/releases/{version}.yaml"),
            &format!("{release:#}"),
        );
    }
    folder
}

#[track_caller]
pub(crate) fn listed(folder: &Folder, name: &str) -> Value {
    let ran = folder
        .run(&format!("bundle list {name} --output json"))
        .exited(0);
    assert_eq!(ran.summary()["failed"], 0);
    ran.events()
        .into_iter()
        .find(|own| own["event"] == "bundle")
        .unwrap()
}

#[track_caller]
fn tar(folder: &Folder, arguments: &str) {
    let mut command = Command::new("tar");
    let status = command
        .args(arguments.split(' '))
        .current_dir(folder.path(""))
        .status();
    assert!(status.unwrap().success());
}

#[test]
fn the_file_may_name_the_bundle_before_it_exists() {
    for out in ["gap", "gap.tar", "gap.tar.gz"] {
        let folder = project(&format!("artifacts: {{bundle: {out}}}\n"));
        let create = format!("bundle create cluster.yaml --source source --out {out}");
        folder.run(&format!("{create} --from 1.32")).exited(0);
        let both = ["amd64", "arm64"];
        let releases =
            ["1.32.9", "1.33.4", "1.34.3"].map(|own| json!({"version": own, "archs": both}));
        assert_eq!(listed(&folder, out)["releases"], json!(releases));

        folder.run(&format!("{create} --arch arm64")).exited(0);
        fs::remove_dir_all(folder.path("source")).unwrap();
        folder.run("validate").exited(0);
        let list = listed(&folder, "cluster.yaml");
        assert_eq!(list, listed(&folder, out));
        assert_eq!(
            list["releases"],
            json!([{"version": "1.34.3", "archs": ["arm64"]}])
        );
        assert_eq!(list["images"].as_array().unwrap().len(), 7);
        let text = folder.run(&format!("bundle list {out}")).exited(0).out;
        for wanted in [
            "iptables-nft",
            "apparmor",
            "k8s/pause:v1.34.3",
            &sha256("runc 1.34.3 arm64")[..12],
        ] {
            holds(&text, wanted);
        }
    }
}

#[test]
fn an_archive_is_plain_tar_and_the_same_each_time() {
    let folder = project("artifacts: {bundle: source}\n");
    for out in ["one.tar.gz", "two.tar.gz"] {
        folder.run(&format!("bundle create --out {out}")).exited(0);
    }
    let [one, two] = ["one.tar.gz", "two.tar.gz"].map(|own| fs::read(folder.path(own)).unwrap());
    assert!(one == two);
    folder.write("out/.keep", "");
    tar(&folder, "-xzf one.tar.gz -C out");
    let read = |name: &str| fs::read_to_string(folder.path("out").join(name)).unwrap();
    assert_eq!(read(KUBELET), "kubelet 1.34.3 amd64");
    holds(&read("releases/1.34.3.yaml"), "debian");
    // The user's own archive, of a bundle of either kind.
    for name in ["out", "source"] {
        tar(&folder, &format!("-cf {name}.tar {name}"));
        assert_eq!(
            listed(&folder, &format!("{name}.tar")),
            listed(&folder, name)
        );
    }
}

#[test]
fn damage_is_named_with_the_file_and_its_checksum() {
    let folder = project("artifacts: {bundle: gap}\n");
    let create = || {
        folder
            .run("bundle create --source source --out gap --from 1.33.4")
            .exited(0)
    };
    let layer = sha256("layer of images.invalid/k8s/pause:v1.33.4 arm64");
    let layer = format!("images/blobs/sha256/{layer}");
    for name in [KUBELET, &layer, "releases/1.33.4.yaml", "contents.json"] {
        create();
        let path = folder.path("gap").join(name);
        let text = fs::read_to_string(&path).unwrap();
        let refused = |fault: &str| {
            let said = folder.run("bundle list").exited(2).err;
            [name, fault, &sha256(&text)]
                .iter()
                .for_each(|own| holds(&said, own));
        };
        fs::write(&path, text.replacen('1', "2", 1)).unwrap();
        refused("is damaged");
        fs::remove_file(&path).unwrap();
        refused("is missing");
    }
    folder.run("validate").exited(2);
}

#[test]
fn a_cut_archive_is_refused() {
    let folder = project("artifacts: {bundle: gap.tar}\n");
    folder
        .run("bundle create --source source --out gap.tar")
        .exited(0);
    folder.run("validate").exited(0);
    let whole = fs::read(folder.path("gap.tar")).unwrap();
    let wanted = b"kubelet 1.34.3 amd64";
    let at = whole
        .windows(wanted.len())
        .position(|own| own == wanted)
        .unwrap();
    // Within a file, and between two, where tar itself sees no fault.
    for length in [at + 3, at - 512] {
        fs::write(folder.path("gap.tar"), &whole[..length]).unwrap();
        let said = folder.run("validate").exited(2).err;
        for wanted in ["gap.tar", KUBELET, &sha256("kubelet 1.34.3 amd64")] {
            holds(&said, wanted);
        }
    }
}

#[test]
fn no_archive_writes_outside_its_folder() {
    use tar::EntryType::{Fifo, Link, Regular, Symlink};
    let folder = Folder::new(&[("outside/kept", "mine")]);
    let outside = folder.path("outside").display().to_string();
    let (new, kept) = (format!("{outside}/new"), format!("{outside}/kept"));
    // From the cache's folder for this archive to the test's own.
    let up = "../../../../../outside";
    for entries in [
        vec![(Regular, &*format!("{up}/new"), "")],
        vec![(Regular, &*new, "")],
        vec![(Symlink, "link", &*outside), (Regular, "link/new", "")],
        vec![(Symlink, "link", &*kept), (Regular, "link", "")],
        vec![(Link, "link", &*kept), (Regular, "link", "")],
        vec![
            (Link, "link", &*format!("{up}/kept")),
            (Regular, "link", ""),
        ],
        vec![(Fifo, "pipe", "")],
    ] {
        let mut builder = tar::Builder::new(Vec::new());
        for (kind, name, target) in &entries {
            let mut header = tar::Header::new_old();
            let fields = header.as_old_mut();
            fields.name[..name.len()].copy_from_slice(name.as_bytes());
            fields.linkname[..target.len()].copy_from_slice(target.as_bytes());
            header.set_entry_type(*kind);
            header.set_size(0);
            header.set_cksum();
            builder.append(&header, std::io::empty()).unwrap();
        }
        fs::write(folder.path("bad.tar"), builder.into_inner().unwrap()).unwrap();
        let said = folder.run("bundle list bad.tar").exited(2).err;
        holds(&said, "is not a sound bundle");
        holds(&said, entries[0].1);
        assert!(!Path::new(&new).exists());
        assert_eq!(fs::read_to_string(&kept).unwrap(), "mine");
    }
}

#[test]
fn a_create_that_ends_early_leaves_the_old_bundle_or_none() {
    for out in ["gap", "gap.tar"] {
        let folder = project("");
        let create = format!("bundle create --source source --out {out}");
        // The kernel kills it once a file outgrows the limit, which is in blocks of 512 bytes.
        let killed = || {
            let mut command = Command::new("sh");
            command.args(["-c", r#"ulimit -c 0; ulimit -f 4; exec "$@""#, "sh"]);
            command
                .arg(env!("CARGO_BIN_EXE_provision"))
                .args(create.split(' '));
            command
                .current_dir(folder.path(""))
                .env("HOME", folder.path(""));
            assert_eq!(command.output().unwrap().status.code(), None);
        };
        killed();
        folder.run(&format!("bundle list {out}")).exited(2);
        folder.run(&format!("{create} --arch amd64")).exited(0);
        let before = listed(&folder, out);
        killed();
        folder.write("source/bin/runc-1.34.3-arm64", "runc 1.34.3 ARM64");
        let said = folder.run(&create).exited(1).err;
        holds(&said, "runc-1.34.3-arm64 is damaged");
        holds(&said, &sha256("runc 1.34.3 arm64"));
        assert_eq!(listed(&folder, out), before);
    }
}

#[test]
fn what_is_the_users_is_not_replaced() {
    let folder = project("");
    folder.write("notes/a", "mine");
    folder.write("notes.tar", "mine");
    for (flags, cause) in [
        ("--out notes", "did not make it"),
        ("--out notes.tar", "did not make it"),
        ("--out source", "did not make it"),
        ("--out hosts.ini", "did not make it"),
        ("--out gap --arch mips", "amd64 or arm64"),
        ("--out gap --from 1.35", "a later release"),
        ("--out gap --from 1.30", "leads through Kubernetes 1.31"),
        ("--out gap --image a/../b", "is not an image's name"),
    ] {
        let ran = folder.run(&format!("bundle create --source source {flags}"));
        holds(&ran.exited(2).err, cause);
    }
    assert!(!folder.path("gap").exists());

    let create = "bundle create --source source --out gap";
    folder.run(create).exited(0);
    for own in [
        "files/app.yaml",
        "downloads/a.deb",
        "releases/9.yaml",
        "images/a.tar",
    ] {
        let own = format!("gap/{own}");
        folder.write(&own, "mine");
        holds(&folder.run(create).exited(2).err, &own);
        std::fs::remove_file(folder.path(&own)).unwrap();
    }
    folder.write("gap/notes", "mine");
    folder.run(create).exited(0);
    assert!(folder.path("gap/notes").exists());

    let refused = folder.run("bundle push gap --to https://ops:hidden@registry.invalid");
    let said = refused.exited(2).err;
    assert!(
        said.contains("--username") && !said.contains("hidden"),
        "{said}"
    );
}

#[test]
fn an_addons_manifest_and_images_pass_from_bundle_to_bundle() {
    let pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "a"}, "spec": {"containers": [
        {"name": "a", "image": "images.invalid/k8s/pause:v1.32.9"},
        {"name": "b", "image": "inside.invalid/own:1"},
    ]}})
    .to_string();
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}/pod.yaml", listener.local_addr().unwrap());
    let reply = format!(
        "HTTP/1.1 200 OK\r\ncontent-length: {}\r\n\r\n{pod}",
        pod.len()
    );
    let (sender, requests) = std::sync::mpsc::channel();
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let lines = BufReader::new(&stream).lines().map_while(Result::ok);
            lines.take_while(|line| !line.is_empty()).count();
            sender.send(()).unwrap();
            stream.write_all(reply.as_bytes()).unwrap();
        }
    });
    let folder = project(&format!("addons: {{own: {{url: '{url}'}}}}\n"));
    let create = |source: &str, out: &str| {
        let flags = format!("--source {source} --out {out} --skip-image inside.invalid/*");
        folder.run(&format!("bundle create {flags}")).exited(0);
        listed(&folder, out)
    };
    let first = create("source", "one.tar");
    assert_eq!(
        first["downloads"],
        json!([{"url": url, "sha256": sha256(&pod), "size": pod.len()}])
    );
    assert_eq!(first["skipped"], json!(["inside.invalid/own:1"]));
    let mut images = first["images"].as_array().unwrap().iter();
    let own = images.find(|own| own["name"] == "images.invalid/k8s/pause:v1.32.9");
    assert_eq!(own.unwrap()["addons"], json!(["own"]));

    fs::remove_dir_all(folder.path(".cache")).unwrap();
    fs::remove_file(folder.path("cluster.lock")).unwrap();
    assert_eq!(create("one.tar", "two"), first);
    assert_eq!(requests.try_iter().count(), 1);
}
