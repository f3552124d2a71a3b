//! Package managers, firewalls and resolvers as other systems have them, behind a proxy.

use std::fs;
use std::process::{Child, Command, Stdio};

use serde_json::{Value, json};

use crate::cluster::{Cluster, PATIENCE, Ran, Shape};
use crate::lab::{Lab, eventually};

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
        crate::lab::succeed(unpack.args(["-xf", "../served.tar"]));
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
    cluster
        .provision(&["plan"])
        .exits(1)
        .says("cannot reach port 2380");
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
        "pod-network.conf\nrenewal.conf"
    );
    cluster.assert_converged();

    cluster.provision(&["reset", "--yes"]).exits(0);
    assert_eq!(own_state(), before);
}
