//! Files and images from the lab's bundle, on a real host with a real containerd.

use std::fs;
use std::path::Path;
use std::time::{Duration, Instant};

use provision::artifacts::release::{Arch, File, Image, Release};
use provision::artifacts::{Bundle, load_images, missing_files, missing_images, stage_files};
use provision::base::event::Events;
use provision::base::graph::Step;

use crate::lab::{Lab, eventually, script, succeed};

fn step() -> Step {
    Step::detached(Some("node1"), "artifacts", Events::channel().0)
}

fn files<'a>(release: &'a Release, components: &[&str]) -> Vec<&'a File> {
    components
        .iter()
        .flat_map(|name| release.files(name, Arch::Amd64))
        .collect()
}

/// The graph moves steps between threads.
fn sendable<T: Send>(work: T) -> T {
    work
}

fn bytes_received(lab: &Lab) -> u64 {
    lab.sh(1, "cat /sys/class/net/eth0/statistics/rx_bytes")
        .parse()
        .unwrap()
}

#[tokio::test]
#[ignore = "needs the lab: run make test"]
async fn files_are_staged_and_damage_on_the_host_is_found() {
    let bundle = Bundle::open(&Lab::bundle()).unwrap();
    let wanted = files(&bundle.releases()[0], &["cni-plugins", "runc"]);
    let lab = Lab::up("artifact-files", 1);
    let host = lab.host(1);
    assert_eq!(missing_files(&host, &wanted).await.unwrap(), wanted);
    lab.sh(1, "test ! -e /opt/provision");

    stage_files(&bundle, &host, &step(), &wanted).await.unwrap();
    for file in &wanted {
        assert!(
            lab.sh(1, &format!("sha256sum {}", file.staged_path()))
                .starts_with(&file.sha256)
        );
    }

    // With no working sha256sum, only the records can vouch for the files.
    lab.power_off(1);
    lab.power_on(1);
    let host = lab.host(1);
    lab.sh(1, "mount --bind /usr/bin/false /usr/bin/sha256sum");
    assert!(missing_files(&host, &wanted).await.unwrap().is_empty());
    lab.sh(1, "umount /usr/bin/sha256sum");

    let [altered, removed, unrunnable, touched] = [0, 1, 2, 3].map(|i| wanted[i].staged_path());
    lab.sh(
        1,
        &format!(
            "touch -r {altered} /tmp/then; printf x | dd of={altered} conv=notrunc; touch -r /tmp/then {altered}
             rm {removed}; chmod -x {unrunnable}; touch {touched}"
        ),
    );
    let before = host.round_trips();
    let damaged = sendable(missing_files(&host, &wanted)).await.unwrap();
    assert_eq!(host.round_trips() - before, 1);
    assert_eq!(damaged, wanted[..3]);
    stage_files(&bundle, &host, &step(), &damaged)
        .await
        .unwrap();
    assert!(missing_files(&host, &wanted).await.unwrap().is_empty());
}

#[tokio::test]
#[ignore = "needs the lab: run make test"]
async fn a_file_that_does_not_arrive_whole_never_gets_its_name() {
    let lab = Lab::up("artifact-damage", 1);
    let copy = lab.dir().join("bundle");
    let runc =
        "cd \"$0\" && mkdir \"$1\" && cp -r --parents bundle.yaml releases files/runc \"$1\"";
    succeed(
        lab.command("sh")
            .args(["-c", runc])
            .args([Lab::bundle(), copy.clone()]),
    );
    let bundle = Bundle::open(&copy).unwrap();
    let wanted = files(&bundle.releases()[0], &["runc"]);
    let host = lab.host(1);

    lab.sh(1, "mount -t tmpfs -o size=1m small /opt");
    let failure = stage_files(&bundle, &host, &step(), &wanted)
        .await
        .unwrap_err();
    assert!(failure.output.contains("No space left"), "{failure:?}");
    assert_eq!(lab.sh(1, "find /opt -type f; umount /opt"), "");

    // Changed after the operator's side has verified it, so that only the host can notice.
    fs::write(copy.join(&wanted[0].path), vec![0; wanted[0].size as usize]).unwrap();
    let failure = stage_files(&bundle, &host, &step(), &wanted)
        .await
        .unwrap_err();
    assert!(failure.output.contains(&wanted[0].sha256), "{failure:?}");
    assert_eq!(lab.sh(1, "find /opt -type f"), "");
}

async fn images_load_into(folder: &Path, containerd_major: u64) {
    let bundle = Bundle::open(folder).unwrap();
    let release = &bundle.releases()[0];
    assert_eq!(
        release.component("containerd").unwrap().version.major,
        containerd_major
    );
    let image = |name: &str| release.image(name, Arch::Amd64).unwrap();
    let wanted: [&Image; 4] = ["haproxy", "pause", "coredns", "kube-proxy"].map(image);
    let lab = Lab::up("artifact-images", 1);
    let host = lab.host(1);
    assert_eq!(missing_images(&host, &wanted).await.unwrap(), wanted);

    let runtime = files(release, &["containerd", "runc", "kubeadm"]);
    sendable(stage_files(&bundle, &host, &step(), &runtime))
        .await
        .unwrap();
    lab.sh(1, "ln -s /opt/provision/bin/*/* /usr/local/bin; systemd-run -u containerd -p Type=notify containerd");

    // What a killed run leaves: one import cut off in a layer, and one never unpacked.
    let export = |name: &str| {
        let export = ". \"$0/tests/lab/lib/oci.sh\"; oci_export \"$1/images\" \"$2\" >\"$3\"";
        let to = lab.dir().join("image.tar");
        let repository = Path::new(env!("CARGO_MANIFEST_DIR"));
        succeed(lab.command("bash").args(["-c", export]).args([
            repository,
            folder,
            Path::new(name),
            &to,
        ]));
        fs::File::open(to).unwrap()
    };
    for (image, import) in [
        (
            wanted[0],
            "! head -c 9000000 | ctr -n k8s.io images import --local -",
        ),
        (
            wanted[1],
            "ctr -n k8s.io images import --local --no-unpack -",
        ),
    ] {
        let mut exec = script("hosts");
        exec.env("LAB_NAME", "artifact-images")
            .args(["exec", "1", "sh", "-c", import]);
        succeed(exec.stdin(export(&image.name)));
    }
    lab.sh(
        1,
        &format!(
            "ctr -n k8s.io images label {} io.cri-containerd.pinned=pinned",
            wanted[1].name
        ),
    );
    assert_eq!(missing_images(&host, &wanted).await.unwrap(), wanted);

    let started = Instant::now();
    sendable(load_images(&bundle, &host, &step(), &wanted))
        .await
        .unwrap();
    println!(
        "containerd {containerd_major}: loaded in {:.1?}",
        started.elapsed()
    );
    let before = host.round_trips();
    assert!(
        sendable(missing_images(&host, &wanted))
            .await
            .unwrap()
            .is_empty()
    );
    assert_eq!(host.round_trips() - before, 1);

    // busybox is haproxy's first two layers, of 3 MiB.
    let before = bytes_received(&lab);
    load_images(&bundle, &host, &step(), &[image("busybox")])
        .await
        .unwrap();
    assert!(bytes_received(&lab) - before < 200_000);

    let run = |name: &str, command: &str| {
        lab.sh(
            1,
            &format!(
                "ctr -n k8s.io run --rm --net-host {} {name} {command}",
                image(name).name
            ),
        )
    };
    assert!(run("haproxy", "sh -c 'id -u; haproxy -v'").starts_with("99\nHAProxy version"));
    assert!(run("coredns", "/coredns -version").contains("CoreDNS-1.8.4"));
    assert!(run("pause", "/pause -v").contains("pause"));
    assert!(run("kube-proxy", "kube-proxy --version").contains("1.34.3"));
    assert!(run("kube-proxy", "iptables -m conntrack --help").contains("--ctstate"));
    assert!(run("kube-proxy", "nft --version").contains("nftables"));

    // kubeadm asks the CRI for each image. It looks for the others on the host's own loopback.
    let asked = lab.sh(
        1,
        "cat >/tmp/kubeadm.yaml <<END
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
kubernetesVersion: v1.34.3
imageRepository: 127.0.0.1:1
dns: {imageRepository: registry.k8s.io/coredns, imageTag: v1.8.4}
END
kubeadm init phase preflight --config /tmp/kubeadm.yaml --ignore-preflight-errors all -v 1 2>&1",
    );
    assert!(
        asked.contains(&format!("image exists: {}", wanted[2].name)),
        "{asked}"
    );

    lab.load_test_image(1);
    lab.sh(1, &format!("ctr -n k8s.io images rm {}", wanted[1].name));
    assert_eq!(missing_images(&host, &wanted).await.unwrap(), [wanted[1]]);
    lab.sh(1, "systemctl kill -s KILL containerd");
    eventually("containerd's end", Duration::from_secs(30), || {
        lab.try_sh(1, "! pgrep -x containerd")
    });
    assert_eq!(missing_images(&host, &wanted).await.unwrap(), wanted);
}

#[tokio::test]
#[ignore = "needs the lab: run make test"]
async fn images_load_into_containerd_2() {
    images_load_into(&Lab::bundle(), 2).await;
}

#[tokio::test]
#[ignore = "needs the lab: run make e2e"]
async fn e2e_images_load_into_containerd_1_7() {
    images_load_into(
        &Lab::bundle_with(&["--containerd", "1.7", "--etcd", "3.5.16", "1.34.3"]),
        1,
    )
    .await;
}

#[tokio::test]
#[ignore = "needs the lab: run make e2e"]
async fn e2e_the_bundle_script_gives_the_same_bytes_again_and_spares_other_folders() {
    let folder = tempfile::tempdir().unwrap();
    let build = |out| {
        script("bundle")
            .current_dir(&folder)
            .args([out, "v1.34.3"])
            .output()
            .unwrap()
    };
    assert!(build("a bundle").status.success());
    let built = folder.path().join("a bundle");
    let release = |bundle: &Path| fs::read_to_string(bundle.join("releases/1.34.3.yaml")).unwrap();
    assert_eq!(release(&built), release(&Lab::bundle()));

    let bundle = Bundle::open(&built).unwrap();
    let components = bundle.releases()[0].components.values();
    let files: Vec<_> = components.clone().flat_map(|c| &c.files).collect();
    let images: Vec<_> = components.flat_map(|c| &c.images).collect();
    assert_eq!(bundle.verify(&files, &images).await, Ok(()));
    assert!(String::from_utf8_lossy(&build(".").stderr).contains("is not a bundle"));
}
