//! Package managers, firewalls, resolvers and network daemons as other systems have them, behind a proxy.

use std::fs;
use std::process::{Child, Command, Stdio};

use serde_json::{Value, json};

use crate::cluster::{Cluster, PATIENCE, Ran, Shape};
use crate::lab::{Lab, eventually, succeed};
use crate::nodes_witness::run;

const PROXY: &str = "http://ops:open%20se%24ame@10.77.0.1:3128";

/// The only way to `packages.example.org`, which no name server knows.
struct Proxy<'a>(&'a Cluster, Child);

impl Proxy<'_> {
    fn start(cluster: &Cluster) -> Proxy<'_> {
        fs::create_dir_all(cluster.path("served")).unwrap();
        let mut command = cluster.lab.command("python3");
        command.args(["-c", include_str!("../fixtures/http-proxy.py")]);
        command.args(["10.77.0.1", "3128", "ops:open se$ame"]);
        command.arg(cluster.path("served"));
        command.stdout(fs::File::create(cluster.path("requests")).unwrap());
        let proxy = Proxy(cluster, command.spawn().unwrap());
        proxy.await_request("listening");
        proxy
    }

    #[track_caller]
    fn await_request(&self, words: &str) {
        eventually(words, PATIENCE, || self.has_seen(words).then_some(()));
    }

    fn has_seen(&self, words: &str) -> bool {
        let requests = fs::read_to_string(self.0.path("requests"));
        requests.unwrap().contains(words)
    }

    /// Serves what `script` leaves in its working directory on host `i`.
    fn publish(&self, i: usize, script: &str) {
        let lab = &self.0.lab;
        lab.sh(i, &format!("mkdir /root/out; cd /root/out\n{script}"));
        let archive = lab.sh_output(i, "tar -C /root/out -c .").stdout;
        fs::write(self.0.path("served.tar"), archive).unwrap();
        let mut unpack = Command::new("tar");
        unpack.current_dir(self.0.path("served"));
        succeed(unpack.args(["-xf", "../served.tar"]));
    }
}

impl Drop for Proxy<'_> {
    fn drop(&mut self) {
        let _ = self.1.kill();
        let _ = self.1.wait();
    }
}

#[track_caller]
fn discreet(ran: Ran) -> Ran {
    let text = ran.text();
    assert!(
        !text.contains("se%24ame") && !text.contains("se$ame"),
        "{text}"
    );
    ran
}

/// Takes `nft` from the host, and offers it in a package that recommends another.
const APT_REPOSITORY: &str = r#"
for name in nftables recommended wanted; do
  mkdir -p "../$name/DEBIAN" "../$name/usr/sbin"
  printf 'Package: %s\nVersion: 9\nArchitecture: all\nMaintainer: lab\nDescription: test\n' "$name" >"../$name/DEBIAN/control"
done
echo 'Recommends: recommended' >>../nftables/DEBIAN/control
cp /usr/sbin/nft ../nftables/usr/sbin
dpkg --purge nftables
for name in nftables recommended wanted; do
  dpkg-deb --build "../$name" "$name.deb" >&2
  dpkg-deb --field "$name.deb"
  printf 'Filename: %s.deb\nSize: %s\nSHA256: %s\n\n' "$name" "$(stat -c %s "$name.deb")" "$(sha256sum <"$name.deb" | cut -c1-64)"
done >Packages
rm -f /etc/apt/sources.list.d/* /etc/apt/apt.conf.d/*
echo 'deb [trusted=yes] http://packages.example.org/ ./' >/etc/apt/sources.list"#;

#[test]
#[ignore = "needs the lab: run make test"]
fn apt_installs_what_a_feature_needs_through_the_proxy() {
    let cluster = Cluster::blank("apt-proxy", 1, &Shape::new(&[1], &[1]));
    let (lab, proxy) = (&cluster.lab, Proxy::start(&cluster));
    proxy.publish(1, APT_REPOSITORY);
    let installed = || {
        lab.sh(
            1,
            "for name in nftables recommended wanted; do ! dpkg -s $name >/dev/null 2>&1 || printf '%s ' $name; done",
        )
    };
    let mut settings =
        json!({"network": {"proxy": {"mode": "nftables"}}, "proxy": {"http": PROXY}});
    cluster.configure(settings.clone());

    lab.sh(1, "mount -t tmpfs -o noexec,size=4g tight /opt");
    let refused = cluster.provision(&["apply"]).exits(1);
    refused.says("/opt is mounted noexec");
    lab.sh(1, "umount /opt");

    discreet(cluster.provision(&["plan", "--diff"]).exits(0)).says("install nftables");
    assert!(!proxy.has_seen("GET"));

    // The role ends the run once the system is prepared.
    let tasks = "- package: {name: wanted}\n- fail: {msg: far enough}\n";
    cluster.write("roles/more/tasks/main.yml", tasks);
    settings["roles"] =
        json!([{"role": "more", "become": true, "after": "prepare", "before": "files"}]);
    cluster.configure(settings);
    discreet(cluster.provision(&["apply", "-vv"]).exits(1)).says("far enough");
    assert_eq!(installed(), "nftables wanted");
    assert!(proxy.has_seen("GET http://packages.example.org/nftables.deb"));
    assert_eq!(
        lab.sh(
            1,
            "grep -rls 'se%24ame' /etc /var/log /var/lib/provision || true"
        ),
        ""
    );
}

/// Makes the host pass for Rocky, takes `iptables` from it, and offers that in a package.
const DNF_REPOSITORY: &str = r#"
printf 'ID="rocky"\nID_LIKE="rhel centos fedora"\nVERSION_ID="9.6"\nPRETTY_NAME="Rocky Linux 9.6"\n' >/usr/lib/os-release
printf '#!/bin/sh\ncat /etc/pki/ca-trust/source/anchors/* >/etc/pki/extracted; true\n' >/usr/bin/update-ca-trust
chmod +x /usr/bin/update-ca-trust
rm /usr/sbin/iptables
head='Version: 1\nRelease: 1\nSummary: test\nLicense: MIT\nBuildArch: noarch\nAutoReqProv: no\n%%description\ntest\n'
printf "Name: recommended\n$head%%files\n" >../recommended.spec
printf "Name: iptables-nft\nRecommends: recommended\n$head%%install\nmkdir -p %%{buildroot}/usr/sbin
ln -s xtables-nft-multi %%{buildroot}/usr/sbin/iptables\n%%files\n/usr/sbin/iptables\n" >../iptables.spec
rpmbuild --quiet -bb --define "_rpmdir $PWD" --define '__os_install_post %{nil}' ../*.spec
createrepo_c --quiet .
mkdir -p /etc/yum.repos.d
printf '[lab]\nname=lab\nbaseurl=http://packages.example.org/\ngpgcheck=0\n' >/etc/yum.repos.d/lab.repo"#;

const UFW: &str = "ufw logging off; ufw allow 22/tcp; ufw --force enable; systemctl enable ufw";
const RESOLVED: &str = "printf '[Resolve]\\nDNS=10.77.0.1\\n' >/etc/systemd/resolved.conf
systemctl enable --now systemd-resolved; ln -sf /run/systemd/resolve/stub-resolv.conf /etc/resolv.conf";
const FIREWALLD: &str = "systemctl enable --now firewalld; firewall-cmd --state";

/// Whether the operator's side, from a network that holds no member, gets a connection.
fn stranger_reaches(lab: &Lab, i: usize, port: u16) -> bool {
    let address = format!(
        "TCP:{}:{port},bind=10.78.0.1,connect-timeout=2",
        lab.address(i)
    );
    let mut socat = lab.command("socat");
    let socat = socat.args(["/dev/null", &address]).stderr(Stdio::null());
    socat.status().unwrap().success()
}

/// The name of the pod that answers the operator's side there. `options` are socat's.
fn fetch(cluster: &Cluster, address: &str, options: &str) -> Option<String> {
    cluster.write("request", "GET / HTTP/1.0\r\n\r\n");
    let mut socat = cluster.lab.command("socat");
    socat.args([
        "-t2",
        "-",
        &format!("TCP:{address},connect-timeout=2{options}"),
    ]);
    socat.stdin(fs::File::open(cluster.path("request")).unwrap());
    let answer = String::from_utf8(socat.output().unwrap().stdout).unwrap();
    answer.lines().last().map(str::to_owned)
}

fn route_through(lab: &Lab, i: usize, to: &str) {
    succeed(
        lab.command("ip")
            .args(["route", "replace", to, "via", &lab.address(i)]),
    );
}

/// Whether a machine on the link of host `i`, but no member, reaches the pod `web-I` by routing to it.
pub(crate) fn neighbour_reaches_pod(cluster: &Cluster, i: usize) -> bool {
    let pod = cluster.get(&["pod", &format!("web-{i}")]);
    let address = pod["status"]["podIP"].as_str().unwrap();
    route_through(&cluster.lab, i, address);
    fetch(cluster, &format!("{address}:8080"), "").is_some()
}

/// With the pods of `deploy_web` on three nodes, and their NodePort 30080.
fn forwards_only_what_is_published(cluster: &Cluster) {
    let lab = &cluster.lab;
    // Its clients keep their addresses, so no mark of kube-proxy's lets them pass.
    cluster.create(&json!({
        "apiVersion": "v1", "kind": "Service", "metadata": {"name": "balanced"},
        "spec": {"type": "LoadBalancer", "externalTrafficPolicy": "Local", "selector": {"app": "web"},
            "ports": [{"port": 80, "targetPort": 8080}]},
    }));
    let status = json!({"status": {"loadBalancer": {"ingress": [{"ip": "192.0.2.80"}]}}});
    let patch = "patch service balanced --subresource status --type merge --patch";
    cluster.kubectl(&Vec::from_iter(
        patch.split(' ').chain([status.to_string().as_str()]),
    ));
    for i in 1..=3 {
        let mut spec = cluster.get(&["pod", &format!("web-{i}")])["spec"].take();
        spec["containers"][0]["ports"] = json!([{"containerPort": 8080, "hostPort": 8081}]);
        let metadata = json!({"name": format!("port-{i}")});
        cluster.create(
            &json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}),
        );
    }
    // As flannel does.
    lab.sh(1, "iptables -A FORWARD -d 10.233.64.0/18 -j ACCEPT");
    for i in 1..=3 {
        route_through(lab, i, "192.0.2.80");
        let at = |port: u16| format!("{}:{port}", lab.address(i));
        let node_port = (1..=3).map(|other| (at(30080), format!("web-{other}")));
        let local = [
            (at(8081), format!("port-{i}")),
            ("192.0.2.80:80".into(), format!("web-{i}")),
        ];
        for (address, pod) in node_port.chain(local) {
            eventually(&format!("{pod} answers at {address}"), PATIENCE / 5, || {
                fetch(cluster, &address, ",bind=10.78.0.1").filter(|name| *name == pod)
            });
        }
        assert!(!neighbour_reaches_pod(cluster, i), "node{i}");
    }

    // What an earlier release opened is closed only with a yes.
    lab.sh(
        1,
        "ufw route allow from 0.0.0.0/0 to 10.233.64.0/18 comment provision",
    );
    lab.sh(2, r#"sed -i 's|<source address="10.77.0.11/32"/>||' /etc/firewalld/policies/provision-pods.xml; firewall-cmd --reload"#);
    run(cluster, "apply", 0).says("the firewall forwards to pods from anywhere");
    assert_eq!([1, 2].map(|i| neighbour_reaches_pod(cluster, i)), [true; 2]);
    run(cluster, "apply --yes", 0);
    assert_eq!(
        [1, 2].map(|i| neighbour_reaches_pod(cluster, i)),
        [false; 2]
    );
}

#[test]
#[ignore = "needs the lab: run make e2e"]
fn e2e_a_cluster_lives_behind_ufw_firewalld_and_a_proxy() {
    let cluster = Cluster::on(
        Lab::up_equipped("firewalls", 3, &[3]),
        &Shape::new(&[1, 2], &[1, 2]),
    );
    let (lab, proxy) = (&cluster.lab, Proxy::start(&cluster));
    lab.sh(1, &format!("{UFW}\n{RESOLVED}"));
    lab.sh(2, FIREWALLD);
    lab.sh(3, FIREWALLD);
    // It gets the policies that are meant for firewalld 0.9.
    lab.sh(
        3,
        "sed -i 's/^VERSION_ID=.*/VERSION_ID=11/' /usr/lib/os-release",
    );
    proxy.publish(2, DNF_REPOSITORY);
    let own_state = || {
        let policies =
            "firewall-cmd --get-policies; firewall-cmd --get-zones; firewall-cmd --list-all";
        let of_first =
            "ufw status; readlink /etc/resolv.conf; sha256sum /etc/ssl/certs/ca-certificates.crt";
        [lab.sh(1, of_first), lab.sh(2, policies)]
    };
    let before = own_state();
    let authority = provision::base::x509::Ca::create("proxy").unwrap();
    cluster.write("proxy.crt", authority.certificate());
    let behind = |no_proxy: &str| -> Value {
        json!({"proxy": {"http": PROXY, "no_proxy": [no_proxy], "ca_file": "proxy.crt"}})
    };

    cluster.configure(json!({"system": {"firewall": "keep"}}));
    let strict = |value: &str| {
        let edit = format!("s/^StrictForwardPorts=.*/StrictForwardPorts={value}/");
        lab.sh(2, &format!("sed -i '{edit}' /etc/firewalld/firewalld.conf"));
    };
    strict("yes");
    run(&cluster, "plan", 1)
        .says("cannot reach port 2380")
        .says("with StrictForwardPorts, firewalld rejects");
    strict("no");
    cluster.configure(behind("a.example.org"));
    discreet(cluster.provision(&["plan", "--diff"]).exits(0))
        .says("port 2379,2380,6443,10250 proto tcp")
        .says("provision-host.xml")
        .says("install iptables-nft");
    assert_eq!(own_state(), before);

    discreet(cluster.install());
    assert_eq!(lab.sh(2, "rpm -qa"), "iptables-nft-1-1.noarch");
    let line = authority.certificate().lines().nth(2).unwrap();
    lab.sh(
        1,
        &format!("grep -qF '{line}' /etc/ssl/certs/ca-certificates.crt"),
    );
    lab.sh(2, &format!("grep -qF '{line}' /etc/pki/extracted"));
    lab.sh(
        1,
        "grep 'resolvConf: /run/systemd/resolve/resolv.conf' /var/lib/kubelet/config.yaml",
    );
    let readable = "find /etc /var/lib/provision -type f -perm /044 -exec grep -l se%24ame {} +; \
        systemctl show containerd | grep se%24ame; grep -ril _proxy /etc/kubernetes/manifests; true";
    assert_eq!(lab.sh(1, &format!("set +e; {readable}")), "");
    cluster.kubectl(&["run", "far", "--image", "registry.example.org/far:1"]);
    proxy.await_request("CONNECT registry.example.org:443");

    let runtimes = || [1, 2].map(|i| lab.sh(i, "systemctl show -P MainPID containerd"));
    let first = runtimes();
    lab.sh(2, "firewall-cmd --add-port=1234/tcp");
    cluster.reshape(&Shape::new(&[1, 2], &[1, 2, 3]));
    cluster
        .provision(&["node", "add", "cluster.yaml", "node3", "--yes"])
        .exits(0);
    cluster.assert_converged();
    assert_eq!(runtimes(), first, "a new node restarts no runtime");
    // A reload would have dropped it.
    lab.sh(2, "firewall-cmd --query-port=1234/tcp");
    cluster.deploy_web(&[1, 2, 3]);
    cluster.assert_web_answers(&[1, 2, 3]);
    cluster.assert_web_answers(&[2, 1, 3]);
    cluster.kubectl(&[
        "create",
        "service",
        "nodeport",
        "open",
        "--tcp=80:8080",
        "--node-port=30080",
    ]);
    cluster.kubectl(&["set", "selector", "service", "open", "app=web"]);
    for i in [1, 2] {
        eventually("the NodePort answers", PATIENCE, || {
            stranger_reaches(lab, i, 30080).then_some(())
        });
        let reached = [6443, 2379, 10250, 10256].map(|port| stranger_reaches(lab, i, port));
        assert_eq!(reached, [true, false, false, false], "node{i}");
    }

    // What was opened is in the firewalls' own files.
    lab.sh(1, "ufw reload");
    lab.sh(3, "systemctl restart firewalld");
    cluster.assert_web_answers(&[3, 1, 2]);
    forwards_only_what_is_published(&cluster);

    let environment = |i| {
        lab.sh(
            i,
            "tr '\\0' '\\n' </proc/$(systemctl show -P MainPID containerd)/environ",
        )
    };
    cluster.configure(behind("b.example.org"));
    discreet(cluster.provision(&["apply", "--diff"]).exits(0));
    for entry in ["NO_PROXY=b.example.org,", ",10.77.1.13,node3"] {
        assert!(environment(1).contains(entry), "{entry}");
    }
    cluster.configure(json!({}));
    discreet(cluster.provision(&["apply", "--diff"]).exits(0));
    assert!((1..=3).all(|i| !environment(i).contains("PROXY")));
    assert_eq!(
        lab.sh(2, "cat /etc/pki/extracted; ls /etc/provision"),
        "forwarding.conf\npod-network.conf\nrenewal.conf"
    );
    cluster.assert_converged();

    cluster.provision(&["reset", "--yes"]).exits(0);
    assert_eq!(own_state(), before);
}

const NETWORK_MANAGER: &str = "systemctl enable --now NetworkManager
nmcli connection add con-name uplink type ethernet ifname eth0 ipv6.method disabled \\
  ipv4.method manual ipv4.addresses 10.77.0.11/24 ipv4.gateway 10.77.0.1 ipv4.dns 10.77.0.1
nmcli connection up uplink";
/// The second file claims every other device, as on images that run DHCP wherever they can.
const NETWORKD: &str = r"cd /etc/systemd/network
printf '[Match]\nName=eth0\n[Network]\nAddress=10.77.0.12/24\nGateway=10.77.0.1\n' >10-uplink.network
printf '[Match]\nType=!loopback\n[Network]\nDHCP=yes\n' >90-rest.network
systemctl enable --now systemd-networkd";
/// Only the survey is deceived: the unit's conditions keep the profile out of the shared kernel.
const SEEMS_TO_HAVE_APPARMOR: &str = "mount -t tmpfs modules /sys/module
mkdir -p /sys/module/apparmor/parameters; echo Y >/sys/module/apparmor/parameters/enabled";

#[test]
#[ignore = "needs the lab: run make e2e"]
fn e2e_pods_outlast_a_restart_of_network_manager_and_of_networkd() {
    let lab = Lab::up_equipped("network-daemons", 2, &[]);
    let cluster = Cluster::on(lab, &Shape::new(&[1], &[2]));
    let lab = &cluster.lab;
    lab.sh(1, NETWORK_MANAGER);
    lab.sh(2, &format!("{NETWORKD}\n{SEEMS_TO_HAVE_APPARMOR}"));
    let manage_only_eth0 = || {
        let of_first = "nmcli -g DEVICE,STATE,CONNECTION device | grep -v -e ^lo: -e :unmanaged:";
        let of_second =
            "networkctl --no-legend list | grep -v unmanaged | tr -s ' ' | cut -d ' ' -f 3,6";
        let wanted = [
            (1, of_first, "eth0:connected:uplink"),
            (2, of_second, "eth0 configured"),
        ];
        for (i, list, only) in wanted {
            eventually(only, PATIENCE / 10, || {
                lab.try_sh(i, list).filter(|managed| managed == only)
            });
        }
    };
    manage_only_eth0();
    cluster.install();
    cluster.deploy_web(&[1, 2]);
    cluster.assert_web_answers(&[1, 2]);
    manage_only_eth0();

    // With the timer stopped, so that nothing is lost even for a moment.
    let laid = || {
        let show = "ip route show root 10.233.64.0/18; ip -br link show master cni0";
        [1, 2].map(|i| lab.sh(i, show))
    };
    let before = laid();
    for (i, daemon) in [(1, "NetworkManager"), (2, "systemd-networkd")] {
        lab.sh(i, &format!("systemctl stop provision-network.timer provision-network.service; systemctl restart {daemon}"));
    }
    manage_only_eth0();
    assert_eq!(laid(), before);
    cluster.assert_web_answers(&[1, 2]);
    cluster.assert_web_answers(&[2, 1]);

    // Setting the link up anew takes its routes, which the timer puts back.
    lab.sh(
        1,
        "nmcli connection up uplink; systemctl start provision-network.timer",
    );
    lab.sh(
        2,
        "networkctl reconfigure eth0; systemctl start provision-network.timer",
    );
    cluster.assert_web_answers(&[1, 2]);
    cluster.assert_converged();

    let compile = "apparmor_parser --skip-kernel-load --skip-cache -M /etc/apparmor.d/abi/3.0";
    lab.sh(2, &format!("{compile} /etc/provision/containerd.apparmor"));
    let unit = "provision-apparmor.service";
    let state = format!(
        "systemd-analyze verify {unit} 2>&1; systemctl is-enabled {unit}; systemctl show -P ExecMainPID {unit}"
    );
    assert_eq!(lab.sh(2, &state), "enabled\n0");

    run(&cluster, "reset --yes", 0);
    manage_only_eth0();
    for i in [1, 2] {
        assert_eq!(lab.sh(i, "find /etc -name '*provision*'"), "");
    }
}
