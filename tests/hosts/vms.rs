//! What only a kernel of one's own shows: swap, modules, IPVS, cgroup v2 and a real reboot.

use std::fs::File;
use std::path::Path;
use std::process::{Command, Stdio};

use serde_json::json;

use crate::cluster::{Cluster, PATIENCE, Shape};
use crate::etcd::play;
use crate::lab::{Lab, eventually, script, succeed};
use crate::nodes_witness::{assert_as_before, contents, run};

const ACTIVE_SWAP: &str = "swapon --noheadings --show=NAME";
const BOOT_ID: &str = "cat /proc/sys/kernel/random/boot_id";

/// Prints each module, kernel setting and unit that is not as a node needs it.
const KERNEL_FAULTS: &str = r#"
for module in overlay br_netfilter nf_conntrack ip_vs ip_vs_rr; do
  grep -qsx $module /etc/modules-load.d/*.conf || echo "$module is not loaded at boot"
  [ -d /sys/module/$module ] || echo "$module is not loaded"
done
{ grep '^[a-z]' /etc/sysctl.d/99-zz-provision.conf; echo net.ipv4.ip_forward=1; echo net.bridge.bridge-nf-call-iptables=1
  echo fs.inotify.max_user_instances=8192; } |
  while IFS='= ' read -r name value; do
    [ "$(sysctl -n "$name")" = "$value" ] || echo "$name is not $value"
  done
systemctl --failed --plain --no-legend"#;

fn the_kernel_is_a_nodes(cluster: &Cluster) {
    let shown = cluster
        .lab
        .sh(1, &format!("{ACTIVE_SWAP}\n{KERNEL_FAULTS}"));
    assert_eq!(shown, "");
}

fn ipvs_carries_the_service(cluster: &Cluster) {
    cluster.assert_web_answers(&[1]);
    let service = &cluster.get(&["service", "web"])["spec"]["clusterIP"];
    let pod = &cluster.get(&["pod", "web-1"])["status"]["podIP"];
    let (service, pod) = (service.as_str().unwrap(), pod.as_str().unwrap());
    let lab = &cluster.lab;
    let routed = lab.sh(1, &format!("ipvsadm --list -n -t {service}:80"));
    assert!(routed.contains(&format!("-> {pod}:8080")), "{routed}");
    assert_eq!(lab.sh(1, &format!("curl -sS -m 30 {service}")), "web-1");
    let groups = lab.sh(1, "cat /proc/$(pgrep -x httpd | head -n 1)/cgroup");
    assert!(groups.starts_with("0::/kubepods.slice/"), "{groups}");
}

fn a_second_run_changes_nothing(cluster: &Cluster) {
    let took = cluster.assert_converged().took;
    println!("second run: {:.0} s", took.as_secs_f64());
}

fn reboots(cluster: &Cluster) {
    let lab = &cluster.lab;
    let before = lab.sh(1, BOOT_ID);
    lab.try_sh(1, "systemctl reboot");
    eventually("the next boot", PATIENCE, || {
        lab.try_sh(1, BOOT_ID).filter(|id| *id != before)
    });
    eventually("the pod's server", 2 * PATIENCE, || {
        // Each look costs an emulated host a login.
        lab.try_sh(
            1,
            "timeout 20 sh -c 'until pgrep -x httpd; do sleep 2; done'",
        )
    });
}

fn the_plan_is_empty(cluster: &Cluster) {
    run(cluster, "plan --exit-code", 0);
}

#[test]
#[ignore = "needs virtual machines: run make e2e-vm"]
fn e2e_one_machine_with_swap_runs_ipvs_across_a_reboot() {
    let cluster = Cluster::on(Lab::up_vms("vm-single", 1), &Shape::new(&[1], &[1]));
    let lab = &cluster.lab;
    assert_eq!(lab.sh(1, ACTIVE_SWAP), "/dev/vdb");
    lab.sh(1, "test ! -d /sys/module/ip_vs");
    // The pod's server ignores SIGTERM, and the reboot would wait 90 s for it.
    lab.sh(
        1,
        r"mkdir /etc/systemd/system.conf.d
        printf '[Manager]\nDefaultTimeoutStopSec=15s\n' >/etc/systemd/system.conf.d/lab.conf",
    );
    let blank = contents(&cluster, 1);
    cluster.configure(json!({"network": {"proxy": {"mode": "ipvs"}}}));
    run(&cluster, "apply --timeout 10m", 0);
    cluster.fetch_kubeconfig();
    cluster.deploy_web(&[1]);
    play(
        &cluster,
        &[
            ("kernel", the_kernel_is_a_nodes),
            ("service", ipvs_carries_the_service),
            ("second run", a_second_run_changes_nothing),
            ("reboot", reboots),
            ("kernel again", the_kernel_is_a_nodes),
            ("service again", ipvs_carries_the_service),
            ("plan", the_plan_is_empty),
        ],
    );
    run(&cluster, "reset --yes", 0);
    assert_as_before(&cluster, 1, &blank);
}

/// The machine's kernel is older than 6.17, so `aa-exec` gives the label that `kubectl exec` has there.
#[test]
#[ignore = "needs virtual machines: run make e2e-vm"]
fn e2e_the_apparmor_profile_passes_signals_under_a_stacked_label_and_still_confines() {
    const NAME: &str = "cri-containerd.apparmor.d";
    let lab = Lab::up_vms("vm-apparmor", 1);
    let profile = include_str!("../../roles/apparmor/files/containerd.apparmor");
    let unit = include_str!("../../roles/apparmor/files/provision-apparmor.service");
    lab.sh(
        1,
        &format!(
            "mkdir /etc/provision\ncat >/etc/provision/containerd.apparmor <<'END'\n{profile}END
cat >/etc/systemd/system/provision-apparmor.service <<'END'\n{unit}END"
        ),
    );
    let start = "systemctl daemon-reload; systemctl start provision-apparmor";
    let loaded = format!("{start}; grep {NAME} /sys/kernel/security/apparmor/profiles || true");
    assert_eq!(lab.sh(1, &loaded), "");
    let allowed = |action: &str| {
        let script = format!("aa-exec -p '{NAME}//&unconfined' -- sh -c '{action}'");
        lab.try_sh(1, &script).is_some()
    };
    let signal = "sleep 1 & kill $!";

    // The owner's profile has the fault, and stays.
    lab.sh(1, "sed -i s/6.17/6.1/ /etc/systemd/system/provision-apparmor.service
        grep -v '//&' /etc/provision/containerd.apparmor >/etc/apparmor.d/mine; apparmor_parser -K /etc/apparmor.d/mine");
    lab.sh(1, start);
    assert_eq!([allowed("true"), allowed(signal)], [true, false]);

    lab.sh(1, "rm /etc/apparmor.d/mine");
    assert_eq!(lab.sh(1, &loaded), format!("{NAME} (enforce)"));
    for (action, is_allowed) in [
        (signal, true),
        ("echo 1 >/proc/self/oom_score_adj", true),
        ("echo 4096 >/proc/sys/kernel/shmmni", true),
        ("mkdir /sys/fs/cgroup/mine", true),
        ("kill -CONT 1", false),
        ("mount -t tmpfs none /mnt", false),
        ("echo core >/proc/sys/kernel/core_pattern", false),
        ("echo 60 >/proc/sys/vm/swappiness", false),
        ("echo h >/proc/sysrq-trigger", false),
        (
            "echo never >/sys/kernel/mm/transparent_hugepage/enabled",
            false,
        ),
    ] {
        assert_eq!(allowed(action), is_allowed, "{action}");
    }
}

/// Copies `folder` to the same path on the machine.
fn copy_in(lab: &Lab, folder: &Path) {
    let mut pack = Command::new("tar");
    // Nothing that a host needs to boot, and a third of its disk.
    pack.args(["doc", "man", "locale"].map(|name| format!("--exclude=usr/share/{name}")));
    pack.args(["--numeric-owner", "-cPf", "-"]).arg(folder);
    let mut pack = pack.stdout(Stdio::piped()).spawn().unwrap();
    let mut unpack = lab.exec(1, &["tar", "--numeric-owner", "-xPf", "-"]);
    succeed(unpack.stdin(pack.stdout.take().unwrap()));
    assert!(pack.wait().unwrap().success());
}

/// Starts a container with limits, as a runtime does for a kubelet, and prints what it sees of them.
const CONTAINER: &str = r#"
mkdir -p /tmp/box/rootfs && cd /tmp/box && mount --bind / rootfs
cat >config.json <<JSON
{"ociVersion": "1.0.2", "root": {"path": "rootfs"},
 "process": {"cwd": "/", "args": ["/bin/cat", "/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/pids.max",
   "/sys/fs/cgroup/cpu.max", "/sys/fs/cgroup/cpuset.cpus"]},
 "mounts": [{"destination": "/proc", "type": "proc", "source": "proc"},
   {"destination": "/dev", "type": "tmpfs", "source": "tmpfs"},
   {"destination": "/sys/fs/cgroup", "type": "cgroup", "source": "cgroup"}],
 "linux": {"cgroupsPath": "kubepods.slice:lab:box",
   "namespaces": [{"type": "pid"}, {"type": "mount"}, {"type": "network"}, {"type": "cgroup"}],
   "resources": {"memory": {"limit": 67108864}, "pids": {"limit": 50},
     "cpu": {"quota": 90000, "period": 100000, "cpus": "0"}}}}
JSON
runc --systemd-cgroup run box </dev/null
"#;

const LAB_TRACES: &str = "ls /run/netns; pgrep -cx systemd
find /sys/fs/cgroup -name 'provision-lab*' -o -name 'run-*.scope'
findmnt -rno TARGET | grep provision-lab || true";

#[test]
#[ignore = "needs virtual machines: run make e2e-vm"]
fn e2e_the_namespace_lab_runs_on_cgroup_v2_through_sudo() {
    let lab = Lab::up_vms("vm-nested", 1);
    assert_eq!(lab.sh(1, "stat -fc %T /sys/fs/cgroup"), "cgroup2fs");
    let mut disk = script("hosts");
    let disk = succeed(disk.env("LAB_BACKEND", "namespaces").arg("disk"));
    let (disk, program) = (Path::new(&disk), script("hosts"));
    let scripts = Path::new(program.get_program()).parent().unwrap();
    copy_in(&lab, disk);
    copy_in(&lab, scripts);
    lab.sh(1, &format!("mv '{}' /opt/lab", scripts.display()));
    let runc = Lab::bundle().join("files/runc/*/amd64/runc");
    let runc = glob::glob(runc.to_str().unwrap()).unwrap().next().unwrap();
    let receive = format!("install /dev/stdin {}/usr/bin/runc", disk.display());
    let runc = File::open(runc.unwrap()).unwrap();
    succeed(lab.exec(1, &["sh", "-c", &receive]).stdin(runc));

    let home = disk.ancestors().nth(2).unwrap().display();
    let hosts = format!("runuser -u ops -- env LAB_HOME={home} /opt/lab/as-root /opt/lab/hosts");
    let inner = |words: &str| lab.sh(1, &format!("{hosts} {words}"));
    let before = lab.sh(1, LAB_TRACES);
    inner("up 2");
    assert_ne!(lab.sh(1, LAB_TRACES), before);
    assert_eq!(inner("ssh 2 sudo hostname"), "node2");
    assert_eq!(
        inner("exec 1 systemctl is-system-running --wait"),
        "running"
    );
    let limits = inner(&format!("ssh 1 sudo sh -e <<'END'{CONTAINER}END"));
    assert_eq!(limits, "67108864\n50\n90000 100000\n0");

    inner("exec 2 touch /run/lost");
    lab.try_sh(1, &format!("{hosts} exec 2 systemctl reboot"));
    eventually("the inner reboot", PATIENCE, || {
        lab.try_sh(1, &format!("sleep 2; {hosts} ssh 2 test ! -e /run/lost"))
    });
    inner("down");
    eventually("nothing of the lab is left", PATIENCE / 10, || {
        (lab.sh(1, LAB_TRACES) == before).then_some(())
    });
}
