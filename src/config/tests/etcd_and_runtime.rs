//! The settings of etcd and of the runtime.

use super::{assert_one, load};

#[test]
fn what_provision_owns_is_refused_by_name() {
    #[rustfmt::skip]
    let rows = [
        ("etcd: {extra_args: {--data-dir: /a}}", "`data-dir` is set by provision"),
        ("etcd: {extra_args: {log-level: 'a b'}}", "not one plain word"),
        ("etcd: {extra_args: {listen-metrics-urls: 'https://0.0.0.0:2381'}}", "in use"),
        ("etcd: {data_dir: /var/backups}", "overlaps etcd.backup.folder"),
        ("runtime: {data_dir: /var/lib/kubelet/images}", "overlaps /var/lib/kubelet"),
        ("runtime: {config: {root: /srv/a}}", "`runtime.config.root` is set by provision"),
        ("runtime: {config: {plugins: {a.b: {cni: {conf_dir: /a}}}}}", "a.b.cni.conf_dir` is set"),
        ("runtime: {config: {plugins: none}}", "expected a map"),
        ("runtime: {config: {crio: {}}}", "not a setting of containerd"),
        ("runtime: {name: cri-o, config: {crio: {root: /a}}}", "crio.root` is set"),
        ("runtime: {handlers: {runc: {}}}", "`runc` is set by provision"),
        ("runtime: {handlers: {My_GPU: {}}}", "not a handler's name"),
        ("runtime: {handlers: {a: {binry: /a}}}", "unknown key `binry`"),
        ("runtime: {handlers: {a: {binary: a}}}", "`binary` cannot be `a`"),
        ("runtime: {name: cri-o, handlers: {a: {}}}", "CRI-O needs `binary`"),
    ];
    for (settings, words) in rows {
        let problems = load(&format!("{settings}\n"), "").unwrap_err();
        assert_one(&problems.0, "cluster.yaml:6", words);
    }
}

#[test]
fn a_handler_is_on_the_nodes_of_its_pattern() {
    let settings = "runtime: {handlers: {gpu: {hosts: kube_node}, any: {}}}\n";
    let cluster = load(settings, "").unwrap();
    let places = cluster.runtime_settings.handlers.iter().map(|handler| {
        Vec::from_iter(
            cluster
                .machines
                .iter()
                .map(|machine| handler.is_on(machine)),
        )
    });
    assert_eq!(Vec::from_iter(places), [[false, true], [true, true]]);
    assert_eq!(cluster.machines[1].labels["runtime.provision/gpu"], "true");
}
