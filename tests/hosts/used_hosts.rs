//! Hosts that are not blank: each becomes a node whose pods work, or is refused untouched.

use std::io::Read;
use std::process::Stdio;

use serde_json::json;

use crate::cluster::{Cluster, PATIENCE, Shape};
use crate::distributions::neighbour_reaches_pod;
use crate::lab::eventually;
use crate::nodes_witness::{assert_as_before, contents, run};

const PACKAGED_CONTAINERD: &str = r"mkdir -p /var/lib/containerd && echo mine >/var/lib/containerd/image
printf '[Service]\nExecStart=/usr/bin/containerd\n' >/usr/lib/systemd/system/containerd.service";
const KUBELET_DROP_IN: &str = r"mkdir -p /usr/lib/systemd/system/kubelet.service.d
printf '[Service]\nExecStart=\nExecStart=/usr/bin/kubelet\n' >/usr/lib/systemd/system/kubelet.service.d/10-kubeadm.conf";

#[test]
#[ignore = "needs the lab: run make test"]
fn what_a_used_host_must_shed_is_named_before_any_change() {
    let shape = Shape::new(&[1], &[2, 3]).with(2, "ip=10.77.0.12");
    let cluster = Cluster::blank("used", 3, &shape);
    let _server = NameServer::start(&cluster);
    #[rustfmt::skip]
    let cases = [
        (1, ": >/etc/hosts; sysctl -qw net.ipv6.conf.lo.disable_ipv6=1", "localhost does not resolve"),
        (1, "mkdir -p /var/lib/etcd/default && touch /var/lib/etcd/default/db", "such as /var/lib/etcd/default/db"),
        (1, "mount --bind /usr/local /usr/local && mount -o remount,bind,ro /usr/local", "/usr/local/bin is read-only"),
        (1, "mkdir -p /var/lib/containerd && mount -t tmpfs -o size=2200m small /var/lib/containerd", "evicts pods below 330 (imagefs.available)"),
        (2, KUBELET_DROP_IN, "kubelet.service.d/10-kubeadm.conf would replace the command"),
        (2, "mkdir -p /etc/cni/net.d && echo {} >/etc/cni/net.d/10-flannel.conflist", "/etc/cni/net.d/10-flannel.conflist would give"),
        (2, "ip link add cni0 type bridge && ip address add 10.244.1.1/24 dev cni0", "cni0 has an earlier address, 10.244.1.1/24"),
        (2, "ip route add blackhole 10.233.66.0/26", "a route to 10.233.66.0/26"),
        (2, "echo 'search plain.example wild.example' >>/etc/resolv.conf", "search domain wild.example resolves"),
        (3, PACKAGED_CONTAINERD, "a containerd of its own"),
        (3, "systemctl enable --now nftables", "in /etc/nftables.conf, replace `flush ruleset`"),
        (3, "nft 'add chain inet filter forward { policy drop; }'", "chain `inet filter forward` drops all"),
        (3, r"printf ' -net/ipv4/ip_forward = 0\r\n' >/etc/sysctl.d/cis.conf", "/etc/sysctl.d/cis.conf sets net.ipv4.ip_forward to 0"),
    ];
    for (host, script, _) in cases {
        cluster.lab.sh(host, script);
    }
    let disks = || [1, 2, 3].map(|i| cluster.disk(i));
    let before = disks();
    let ran = (cases.iter()).fold(run(&cluster, "apply", 1), |ran, case| ran.says(case.2));
    assert!(!ran.text().contains("plain.example"), "{}", ran.text());
    assert_eq!(disks(), before);
}

/// On the lab's gateway. It answers for the names under wild.example and for www.example.net.
struct NameServer(std::process::Child);

impl NameServer {
    fn start(cluster: &Cluster) -> Self {
        let program = r"
import socket
server = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
server.bind(('10.77.0.1', 53))
print(flush=True)
while True:
    query, client = server.recvfrom(512)
    question = query[12:query.index(0, 12) + 5]
    wild = b'\x04wild\x07example' in question
    known = wild or question.startswith(b'\x03www\x07example\x03net\x00')
    found = known and question.endswith(bytes([0, 1, 0, 1]))
    header = query[:2] + bytes([0x81, 0x80 if known else 0x83, 0, 1, 0, found, 0, 0, 0, 0])
    record = bytes([0xC0, 12, 0, 1, 0, 1, 0, 0, 0, 9, 0, 4, 10, 77, 0, 99 if wild else 1])
    server.sendto(header + question + record * found, client)
";
        let mut command = cluster.lab.command("python3");
        let command = command.args(["-c", program]).stdout(Stdio::piped());
        let mut server = Self(command.spawn().unwrap());
        let listening = server.0.stdout.as_mut().unwrap().read_exact(&mut [0]);
        listening.unwrap();
        server
    }
}

impl Drop for NameServer {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

#[test]
#[ignore = "needs the lab: run make e2e"]
fn e2e_pods_work_on_hardened_hosts_and_reset_spares_what_is_theirs() {
    let cluster = Cluster::blank("hardened", 2, &Shape::new(&[1], &[2]));
    let (lab, _server) = (&cluster.lab, NameServer::start(&cluster));
    let theirs = [
        "-A FORWARD -d 192.0.2.7/32 -j DROP",
        "-A FORWARD -m comment --comment \"the rest\" -j REJECT --reject-with icmp-host-prohibited",
    ];
    for i in [1, 2] {
        lab.sh(
            i,
            &format!(
                r"mkdir /etc/systemd/system/service.d
            printf '[Service]\nUMask=0077\n' >/etc/systemd/system/service.d/zz-umask.conf
            systemctl daemon-reload; iptables {}; iptables {}
            echo 'net.ipv4.ip_forward = 0' >>/etc/sysctl.conf
            cp /etc/resolv.conf /etc/pods.conf; echo 'search wild.example' >>/etc/resolv.conf",
                theirs[0], theirs[1]
            ),
        );
    }
    // A masked drop-in is no obstacle.
    lab.sh(2, KUBELET_DROP_IN);
    lab.sh(2, "cd /etc/systemd/system; mkdir kubelet.service.d; ln -s /dev/null kubelet.service.d/10-kubeadm.conf");
    lab.sh(
        2,
        "mkdir /var/log/containers && touch /var/log/containers/mine.log",
    );
    let before = contents(&cluster, 2);

    run(&cluster, "plan", 0).says("set kubernetes.kubelet.config.resolvConf to a file without it");
    cluster.configure(
        json!({"kubernetes": {"kubelet": {"config": {"resolvConf": "/etc/pods.conf"}}}}),
    );
    let ran = (cluster.install()).says("/etc/sysctl.conf sets net.ipv4.ip_forward to 0");
    assert!(!ran.text().contains("wild.example"), "{}", ran.text());
    cluster.assert_converged();
    run(&cluster, "status", 0);
    cluster.deploy_web(&[1, 2]);
    cluster.assert_web_answers(&[1, 2]);
    let outside = "timeout 3 wget -O- http://www.example.net:1 2>&1; true";
    let tried = cluster.kubectl(&["exec", "web-2", "--", "sh", "-c", outside]);
    assert!(tried.contains("(10.77.0.1:1)"), "{tried}");
    // From each host, so that the endpoint on the other sees a masqueraded source.
    let service = cluster.get(&["service", "web"])["spec"]["clusterIP"].clone();
    let ask = format!(
        r#"timeout 3 bash -c 'exec 3<>/dev/tcp/{service}/80; printf "GET / HTTP/1.0\r\n\r\n" >&3; cat <&3'"#
    );
    for (from, pod) in [(1, "web-2"), (2, "web-1")] {
        eventually("a host reaches the other's endpoint", PATIENCE, || {
            lab.try_sh(from, &ask).filter(|answer| answer.contains(pod))
        });
    }
    let umask =
        "grep Umask /proc/$(pgrep -x containerd)/status /proc/$(pgrep -x kubelet)/status -h";
    assert_eq!(lab.sh(2, umask), "Umask:\t0022\nUmask:\t0022");

    assert_eq!(lab.try_sh(2, "ip link show provision.vx"), None);

    // Their narrower rule still counts, and nobody gains a way in to the pods.
    let jump = "-A FORWARD -m comment --comment provision -j PROVISION-FORWARD";
    let rules = lab.sh(2, "iptables -S FORWARD");
    assert!(
        rules.ends_with(&[theirs[0], jump, theirs[1]].join("\n")),
        "{rules}"
    );
    assert!(!neighbour_reaches_pod(&cluster, 2));

    // The rules of earlier releases go.
    lab.sh(
        2,
        "systemctl stop provision-network.timer provision-network.service",
    );
    lab.sh(
        2,
        "iptables -I FORWARD -d 10.233.64.0/18 -m comment --comment provision -j ACCEPT",
    );
    assert!(neighbour_reaches_pod(&cluster, 2));
    run(&cluster, "apply", 0);
    assert_eq!(lab.sh(2, "iptables -S FORWARD"), rules);

    // As the baseline's next run does.
    lab.sh(
        2,
        "sysctl -qp /etc/sysctl.conf; iptables -I FORWARD -j DROP",
    );
    eventually("the timer has mended both", PATIENCE, || {
        lab.try_sh(
            2,
            "grep -qx 1 /proc/sys/net/ipv4/ip_forward && iptables -S FORWARD 1 | grep -q provision",
        )
    });
    run(&cluster, "verify", 0);
    lab.sh(2, "iptables -D FORWARD -j DROP");

    lab.sh(1, PACKAGED_CONTAINERD);
    run(&cluster, "reset -y", 0).says("/var/lib/containerd stays");
    assert_eq!(lab.sh(1, "cat /var/lib/containerd/image"), "mine");
    assert_as_before(&cluster, 2, &before);
}
