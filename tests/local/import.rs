//! `import kubespray`, and what `validate` says of Kubespray's variables.

use std::fs;

use serde_json::{Value, json};

use crate::cli::{CLUSTER, Folder, holds};
use crate::inventory::inline;

pub(crate) const PARTS: [&str; 4] = [
    "carried_over",
    "equal_to_default",
    "no_longer_needed",
    "not_supported",
];
const HOSTS: &str = "[kube_control_plane]\ncp1\n[etcd:children]\nkube_control_plane\n\
                     [kube_node]\nw1\nw2\n[kube_node:children]\ngpu\n[gpu]\ng1\n";
const VARIABLES: &str = "inv/group_vars/k8s_cluster/k8s-cluster.yml";
const IMPORT: &str = "import kubespray inv/hosts.ini --out new";
/// Variables, with what each set has to become.
const CASES: &str = include_str!("../fixtures/kubespray.yaml");

fn inventory(variables: &str) -> Folder {
    Folder::new(&[("inv/hosts.ini", HOSTS), (VARIABLES, variables)])
}

fn import(folder: &Folder, flags: &str) -> Value {
    let ran = folder.run(&format!("{IMPORT} --output json {flags}"));
    ran.exited(0).events().pop().unwrap()
}

fn yaml(folder: &Folder, name: &str) -> Value {
    provision::base::yaml::load(&folder.path(name))
        .unwrap()
        .to_value()
}

/// The parts of the report that name the variable.
pub(crate) fn parts(report: &Value, name: &str) -> Vec<&'static str> {
    let has =
        |part: &&str| (report[*part].as_array().unwrap().iter()).any(|own| own["variable"] == name);
    PARTS.into_iter().filter(has).collect()
}

/// The variables that `validate` warns of, each with its place.
fn idle(folder: &Folder, file: &str) -> Vec<String> {
    let said = folder.run(&format!("validate {file}")).exited(0).err;
    let lines = said.lines().filter(|line| line.contains("Kubespray's `"));
    lines.map(String::from).collect()
}

#[test]
fn settings_keep_their_meaning() {
    let cases = provision::base::yaml::parse(CASES, "kubespray.yaml".as_ref()).unwrap();
    let mut faults = Vec::new();
    for (title, _, case) in cases.entries() {
        let case = case.to_value();
        let folder = inventory(&case["given"].to_string());
        let report = import(&folder, "");
        let file = yaml(&folder, "new/cluster.yaml");
        for (key, wanted) in case["wanted"].as_object().unwrap() {
            let found = key.split('.').fold(&file, |value, name| &value[name]);
            if found != wanted {
                faults.push(format!("{title}: {key} is {found}, not {wanted}"));
            }
        }
        if report["problems"] != json!([]) {
            faults.push(format!("{title}: {}", report["problems"]));
            continue;
        }
        let warned = idle(&folder, "new/cluster.yaml").join("\n");
        for name in case["given"].as_object().unwrap().keys() {
            let lists = |part: &&str| {
                case[*part]
                    .as_array()
                    .is_some_and(|all| all.contains(&json!(name)))
            };
            let wanted = PARTS.into_iter().find(lists).unwrap_or(PARTS[0]);
            if parts(&report, name) != [wanted] {
                faults.push(format!("{title}: {name} is in {:?}", parts(&report, name)));
            }
            if warned.contains(&format!("`{name}`")) != PARTS[2..].contains(&wanted) {
                faults.push(format!(
                    "{title}: {name} is {wanted}, and validate says {warned:?}"
                ));
            }
        }
    }
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}

#[test]
fn the_samples_weaker_defaults_are_reported_and_not_carried_over() {
    let folder = inventory(
        "kube_encrypt_secret_data: false\nkubernetes_audit: false\nkube_api_anonymous_auth: true\n",
    );
    let report = import(&folder, "");
    for name in [
        "kube_encrypt_secret_data",
        "kubernetes_audit",
        "kube_api_anonymous_auth",
    ] {
        assert_eq!(parts(&report, name), ["no_longer_needed"], "{name}");
    }
    let file = yaml(&folder, "new/cluster.yaml");
    for key in ["encrypt_secrets", "audit", "apiserver"] {
        assert!(file["kubernetes"][key].is_null(), "{file}");
    }
    assert_eq!(idle(&folder, "new/cluster.yaml"), [""; 0]);
}

#[test]
fn groups_and_hosts_keep_their_own_settings() {
    let folder = inventory("kubelet_max_pods: 50\nkubelet_logfiles_max_nr: 9\n");
    folder.write(
        "inv/group_vars/gpu.yml",
        "kubelet_max_pods: '{{ 5 * 2 }}'\nkube_proxy_mode: nftables\n",
    );
    folder.write(
        "inv/group_vars/kube-node.yml",
        "node_labels: {tier: work}\n",
    );
    folder.write(
        "inv/group_vars/k8s-cluster/old.yml",
        "helm_enabled: yes\nkubelet_max_pods: 1\n",
    );
    folder.write(
        "inv/host_vars/w2.yml",
        "kubelet_max_pods: 20\nnode_taints: ['a=b:NoSchedule']\n",
    );
    let report = import(&folder, "");
    assert_eq!(
        parts(&report, "kube_proxy_mode"),
        ["carried_over", "not_supported"]
    );
    assert_eq!(
        yaml(&folder, "new/cluster.yaml")["addons"]["helm"],
        json!({})
    );

    folder.write("inv/hosts.ini", &format!("{HOSTS}g2\n"));
    let cluster = provision::config::load(
        &provision::addons::catalogue::SCHEMA,
        &folder.path("new/cluster.yaml"),
        &Default::default(),
    )
    .unwrap();
    let shown = |own: &provision::config::Machine| {
        let pods = &own.kubelet_config["maxPods"];
        format!(
            "{} {pods} {} {}",
            own.name,
            own.labels.len(),
            own.taints.len()
        )
    };
    assert_eq!(
        Vec::from_iter(cluster.machines.iter().map(shown)),
        [
            "cp1 50 0 0",
            "g1 10 1 0",
            "g2 10 1 0",
            "w1 50 1 0",
            "w2 20 1 1"
        ]
    );
    let warned = idle(&folder, "new/cluster.yaml");
    assert_eq!(warned.len(), 1, "{warned:?}");
    holds(&warned[0], "gpu.yml:2");
}

#[test]
fn everyday_settings_all_have_an_answer() {
    let folder = inventory(include_str!("../fixtures/kubespray-everyday.yml"));
    let report = import(&folder, "");
    assert_eq!(report["not_supported"], json!([]));
    assert_eq!(report["problems"], json!([]));
    assert_eq!(parts(&report, "etcd_metrics_port"), ["no_longer_needed"]);
    let warned = idle(&folder, "new/cluster.yaml");
    assert_eq!(warned.len(), 1, "{warned:?}");
    let file = yaml(&folder, "new/cluster.yaml");
    let limit = "/network/dns_patches/0/spec/template/spec/containers/0/resources/limits/memory";
    #[rustfmt::skip]
    let rows = [
        ("/etcd/data_dir", json!("/data/etcd")),
        ("/etcd/extra_args/quota-backend-bytes", json!(8_589_934_592_u64)),
        ("/runtime/data_dir", json!("/data/containerd")),
        ("/runtime/handlers/nvidia", json!({"binary": "/usr/bin/nvidia-container-runtime"})),
        ("/system/ntp", json!(true)),
        ("/network/proxy/config", json!({"metricsBindAddress": "0.0.0.0:10249", "ipvs": {"scheduler": "lc"}})),
        ("/network/dns_replicas", json!(3)),
        (limit, json!("500Mi")),
        ("/kubernetes/kubelet/extra_args", json!({"v": "4"})),
        ("/kubernetes/cloud_provider", json!("external")),
        ("/kubernetes/patches/0/target", json!("kube-apiserver")),
        ("/addons/traefik", json!({"nginx_class": "nginx"})),
    ];
    for (pointer, wanted) in rows {
        assert_eq!(file.pointer(pointer), Some(&wanted), "{pointer}");
    }
}

#[test]
fn handlers_and_flags_stay_with_their_group_and_etcd_reads_its_own_hosts() {
    let folder = inventory("");
    let hosts = HOSTS.replace("[etcd:children]\nkube_control_plane", "[etcd]\ne1\ne2\ne3");
    folder.write("inv/hosts.ini", &hosts);
    folder.write(
        "inv/group_vars/gpu.yml",
        "kubelet_custom_flags: [--v=5]\n\
         containerd_additional_runtimes: [{name: nvidia, options: {BinaryName: /bin/nv}}]\n",
    );
    folder.write(
        "inv/group_vars/etcd.yml",
        "etcd_data_dir: /srv/etcd\netcd_listen_metrics_urls: 'http://{{ inventory_hostname }}:2381'\n",
    );
    let report = import(&folder, "");
    assert_eq!(report["problems"], json!([]));
    assert_eq!(
        parts(&report, "etcd_listen_metrics_urls"),
        ["not_supported"]
    );
    let file = yaml(&folder, "new/cluster.yaml");
    assert_eq!(file["etcd"], json!({"data_dir": "/srv/etcd"}));
    assert_eq!(
        file["runtime"]["handlers"],
        json!({"nvidia": {"binary": "/bin/nv", "hosts": "gpu"}})
    );
    assert_eq!(
        yaml(&folder, "new/host-settings.yaml"),
        json!({"gpu": {"vars": {"kubelet_extra_args": {"v": "5"}}}})
    );
    assert_eq!(idle(&folder, "new/cluster.yaml").len(), 1);
}

#[test]
fn a_setting_that_the_loader_refuses_is_left_out_with_its_reason() {
    let folder = inventory(
        "kube_proxy_healthz_bind_address: 127.0.0.1:10300\nkube_proxy_client_burst: 33\n\
         coredns_external_zones: [{zones: [cluster.local, corp.example], nameservers: [192.0.2.1]}]\n",
    );
    let report = import(&folder, "");
    assert_eq!(report["problems"], json!([]));
    for (name, reason) in [
        ("kube_proxy_healthz_bind_address", "the readiness probe"),
        ("coredns_external_zones", "the cluster's own names"),
    ] {
        assert_eq!(parts(&report, name), ["not_supported"], "{name}");
        holds(&report["not_supported"].to_string(), reason);
    }
    let file = yaml(&folder, "new/cluster.yaml");
    assert_eq!(
        file["network"]["proxy"]["config"],
        json!({"clientConnection": {"burst": 33}})
    );
    assert_eq!(
        file["network"]["dns_zones"],
        json!({"corp.example": ["192.0.2.1"]})
    );
}

#[test]
fn a_version_that_is_too_old_gives_way_to_the_oldest() {
    let folder = inventory("kube_version: v1.22.8\n");
    let report = import(&folder, "");
    assert_eq!(report["problems"], json!([]));
    holds(
        &report.to_string(),
        "1.32 is the oldest that can be installed",
    );
    let file = yaml(&folder, "new/cluster.yaml");
    assert_eq!(file["kubernetes"]["version"], "1.32");
}

#[test]
fn no_lookup_with_effects_runs_and_no_secret_is_copied() {
    let variables = format!(
        r#"
touch: "{{{{ lookup('pi' ~ 'pe', 'touch ran') }}}}"
made: "{{{{ lookup('password', inventory_dir ~ '/made') }}}}"
ansible_password: "{{{{ lookup('ansible.builtin.password', inventory_dir ~ '/made') }}}}"
event_ttl_duration: "{{{{ hostvars.w1.touch | default('1h') }}}}"
kubelet_max_pods: "{{{{ made | length }}}}"
cert_manager_enabled: true
cert_manager_http_proxy: http://me:hunter22@proxy.example.org
containerd_registry_auth:
  - {{registry: "reg.example.org:5000", username: puller, password: hunter22}}
  - {{registry: other.example.org, username: puller, password: "{{{{ made }}}}"}}
vsphere_password: hunter22
kube_apiserver_request_timeout: {}
"#,
        inline(include_str!("../fixtures/vault/sesame"))
    );
    let folder = inventory(&variables);
    folder.write("key", "correct horse");
    let report = import(&folder, "--vault-password-file key");
    for name in [
        "event_ttl_duration",
        "kubelet_max_pods",
        "cert_manager_http_proxy",
        "kube_apiserver_request_timeout",
    ] {
        assert_eq!(parts(&report, name), ["not_supported"], "{name}");
    }
    let ran = folder
        .run(&format!("{IMPORT} --force --vault-password-file key"))
        .exited(0);
    let file = fs::read_to_string(folder.path("new/cluster.yaml")).unwrap();
    holds(
        &file,
        "password_env: REGISTRY_REG_EXAMPLE_ORG_5000_PASSWORD",
    );
    holds(&file, "password_env: REGISTRY_OTHER_EXAMPLE_ORG_PASSWORD");
    for text in [file, ran.out, ran.err, report.to_string()] {
        assert!(
            !text.contains("hunter22") && !text.contains("open sesame"),
            "{text}"
        );
    }
    for name in ["ran", "inv/ran", "new/ran", "inv/made"] {
        assert!(!folder.path(name).exists(), "{name}");
    }
}

#[test]
fn a_version_that_cannot_be_installed_is_said_plainly() {
    for (version, said) in [
        ("v1.22.8", "Kubernetes 1.22.8 is too old"),
        ("1.30", "Kubernetes 1.30 is too old"),
        ("1.99.0", "Kubernetes 1.99.0 is unknown"),
        ("latest", "Kubernetes latest is not a version"),
    ] {
        let folder = inventory(&format!("kube_version: {version}\n"));
        holds(&folder.run(IMPORT).exited(0).out, said);
        let is_refused = folder
            .run("validate new/cluster.yaml")
            .err
            .contains("error");
        assert_eq!(
            import(&folder, "--force")["valid"],
            !is_refused,
            "{version}"
        );
        assert_eq!(
            import(&folder, "--force --kubernetes 1.34.3")["problems"],
            json!([])
        );
    }
}

#[test]
fn nothing_is_overwritten_unasked_and_bad_input_writes_nothing() {
    let folder = inventory("");
    holds(
        &folder
            .run("import kubespray nowhere --out new")
            .exited(2)
            .err,
        "no such inventory",
    );
    folder.write("other.ini", "[web]\na\n");
    holds(
        &folder
            .run("import kubespray other.ini --out new")
            .exited(2)
            .err,
        "kube_control_plane",
    );
    folder.write(VARIABLES, "a: 1\nb: [\n");
    holds(&folder.run(IMPORT).exited(2).err, "k8s-cluster.yml:");
    assert!(!folder.path("new").exists());

    folder.write(VARIABLES, "kubernetes_audit: true\n");
    folder.write("new/cluster.yaml", "mine");
    holds(&folder.run(IMPORT).exited(2).err, "--force");
    assert_eq!(
        fs::read_to_string(folder.path("new/cluster.yaml")).unwrap(),
        "mine"
    );
    assert!(!folder.path("new/audit-policy.yaml").exists());
    folder.write("own/cluster.yaml", HOSTS);
    holds(
        &folder
            .run("import kubespray own/cluster.yaml --out own --force")
            .exited(2)
            .err,
        "your inventory",
    );
}

#[test]
fn a_folder_is_imported_into_itself_with_extra_variables() {
    let folder = inventory("kube_network_plugin: flannel\n");
    folder.write("inv/credentials/token.creds", "not an inventory <>");
    folder.write("inv/patches/pod.yaml", "kind: Pod");
    for _ in 0..2 {
        folder
            .run("import kubespray inv --out inv --force -e kube_network_plugin=cilium")
            .exited(0);
        let file = yaml(&folder, "inv/cluster.yaml");
        assert_eq!(
            (&file["inventory"], &file["network"]["plugin"]),
            (&json!("hosts.ini"), &json!("cilium"))
        );
    }
}

#[test]
fn validate_warns_of_changed_variables_that_nothing_uses() {
    let variables = "bin_dir: /usr/local/bin\nkube_version: v1.33.1\nmetrics_server_enabled: true\n\
                     ntp_enabled: true\nntp_timezone: UTC\nkube_log_level: 4\nmine: '{{ kube_log_level }}'\n";
    let folder = Folder::new(&[
        (
            "cluster.yaml",
            &format!("{CLUSTER}roles: [{{role: clock}}]\n"),
        ),
        ("hosts.ini", HOSTS),
        ("group_vars/all.yml", variables),
        (
            "roles/clock/tasks/main.yml",
            "- debug: {msg: '{{ ntp_timezone }}'}\n",
        ),
    ]);
    let warned = idle(&folder, "cluster.yaml");
    assert_eq!(warned.len(), 3, "{warned:?}");
    for (line, wanted) in warned.iter().zip([
        "2: Kubespray's `kube_version`",
        "3: Kubespray's `metrics_",
        "4: Kubespray's `ntp_enabled`",
    ]) {
        holds(line, &format!("all.yml:{wanted}"));
    }
    holds(&folder.run("validate").err, "`kubernetes.version`");
}
