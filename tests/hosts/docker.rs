//! Nodes that also run Debian's Docker, with Docker's own client as the witness.

use serde_json::json;

use crate::cluster::{Cluster, PATIENCE, Shape};
use crate::lab::{Lab, eventually};
use crate::nodes_witness::{contents, run};

/// Its data goes where the lab allows overlays.
const INSTALL: &str = r#"mkdir -p /etc/docker
echo '{"data-root": "/var/lib/containers/docker"}' >/etc/docker/daemon.json
DEBIAN_FRONTEND=noninteractive dpkg --force-confold -i /srv/docker/*.deb >&2
systemctl start docker
tar -chC / usr/bin/sleep usr/bin/perl $(ldd /usr/bin/perl /usr/bin/sleep | grep -o '/lib[^ ]*' | sort -u) \
  $(dpkg -L perl-base | grep -E '/perl-base/.*\.(pm|so)$') | docker import - mine"#;
const SERVE: &str = r#"docker run -d --name site --restart always --stop-timeout 0 -p 8080:80 mine perl -MIO::Socket::INET \
-e '$s = IO::Socket::INET->new(LocalPort => 80, Listen => 5); while ($c = $s->accept) { print $c "docker\n"; close $c }'"#;
const PROCESSES: &str =
    "systemctl show --value -p MainPID containerd docker; docker inspect -f '{{.State.Pid}}' site";

/// Its published port answers from outside, and it can start another container.
#[track_caller]
fn assert_docker_works(lab: &Lab, i: usize) {
    let ask = format!("exec 3<>/dev/tcp/{}/8080 && cat <&3", lab.address(i));
    eventually("the published port answers", PATIENCE / 10, || {
        let answer = lab
            .command("timeout")
            .args(["3", "bash", "-c", &ask])
            .output();
        (answer.unwrap().stdout == b"docker\n").then_some(())
    });
    lab.sh(i, "docker run --rm mine sleep 0");
}

/// node1 and node2 have Docker first. node3 has a stopped containerd, and node4 gets Docker later.
#[test]
#[ignore = "needs the lab: run make e2e"]
fn e2e_docker_keeps_working_through_install_removal_and_reset() {
    let cluster = Cluster::on(
        Lab::up_with_docker("docker", 4),
        &Shape::new(&[1], &[2, 3, 4]),
    );
    let lab = &cluster.lab;
    let registry = json!({"name": "registry.example", "plain_http": true});
    cluster.configure(json!({"runtime": {"registries": [registry]}}));
    for i in [1, 2, 3] {
        lab.sh(i, INSTALL);
        lab.sh(i, SERVE);
        assert_docker_works(lab, i);
    }
    lab.sh(2, "iptables -P FORWARD DROP");
    lab.sh(3, "systemctl disable --now docker.socket docker containerd");
    let theirs = || {
        let files = "find /etc/containerd /var/lib/containerd -type f -exec sha256sum {} +";
        [lab.sh(1, PROCESSES), lab.sh(2, PROCESSES), lab.sh(3, files)]
    };
    let (before, blank) = (theirs(), [1, 2, 3].map(|i| contents(&cluster, i)));
    let assert_as_before = |i: usize| {
        let now = contents(&cluster, i);
        let is_dockers = |line: &&String| {
            line.starts_with("/var/lib/containers/docker/")
                || line.starts_with("/var/lib/containerd/")
                // The route of a stopped Docker gains `linkdown` a moment later.
                || line.contains(" dev docker0 ")
        };
        let differing = now.symmetric_difference(&blank[i - 1]);
        let differing = Vec::from_iter(differing.filter(|line| !is_dockers(line)));
        assert!(differing.is_empty(), "node{i}: {differing:?}");
    };

    cluster.install().says("a containerd of its own");
    cluster.assert_converged();
    cluster.deploy_web(&[1, 2, 3]);
    cluster.assert_web_answers(&[1, 2, 3]);
    for i in [1, 2] {
        assert_docker_works(lab, i);
    }
    let found = lab.sh(
        2,
        "for name in containerd containerd-shim-runc-v2 ctr runc; do command -v $name; done",
    );
    assert!(!found.contains("/usr/local"), "{found}");
    assert_eq!(lab.sh(2, "ctr namespaces ls --quiet"), "moby");
    eventually("cAdvisor knows the pod's containers", PATIENCE / 5, || {
        let metrics =
            cluster.try_kubectl(&["get", "--raw", "/api/v1/nodes/node2/proxy/metrics/cadvisor"])?;
        metrics.contains("container=\"web\"").then_some(())
    });

    lab.sh(4, INSTALL);
    lab.sh(4, SERVE);
    assert_docker_works(lab, 4);
    cluster.assert_converged();

    cluster.kubectl(&["delete", "pods", "--selector", "app=web"]);
    run(&cluster, "node remove node2 --yes", 0);
    assert_as_before(2);
    run(&cluster, "reset --yes", 0).says("/var/lib/containerd stays");
    assert_eq!(theirs(), before);
    for i in [1, 3] {
        assert_as_before(i);
    }
    lab.sh(3, "systemctl start docker");
    for i in 1..=4 {
        assert_docker_works(lab, i);
    }
    let daemon = "readlink /proc/$(systemctl show --value -p MainPID containerd)/exe";
    assert_eq!(lab.sh(4, daemon), "/usr/bin/containerd");
}
