//! The archive of `--out`. It takes only the files that are listed here, and masks each.

use std::io::{self, Write};

use flate2::Compression;
use flate2::write::GzEncoder;
use serde_json::{Map, Value};

use super::components::manifest;
use super::finding::{Check, Content, Diagnosis};
use super::scrub::{self, Scrubber};
use crate::base::shell::Script;
use crate::base::{vault, yaml};
use crate::cluster::health::Component;
use crate::config::{Cluster, RuntimeLayout, layout};
use crate::sh;
use crate::steps::registries;

const SETTINGS: &str = "/etc/etcd/etcd.conf /var/lib/kubelet/config.yaml \
    /var/lib/kubelet/kubeadm-flags.env /etc/kubernetes/api-balancer/haproxy.cfg \
    /etc/cni/net.d/*.conflist /etc/resolv.conf /etc/os-release";
const SYSTEM: [&str; 10] = [
    "date -u",
    "uname -a",
    "cat /proc/loadavg /proc/meminfo",
    "df -lh",
    "df -li",
    "ip address",
    "ip route",
    "ss -ltnu",
    "systemctl --no-pager --failed",
    "iptables -w 1 -S INPUT",
];
/// The keys of `cluster.yaml` that say what the cluster is. The rest hold logins and users' values.
const SECTIONS: [&str; 8] = [
    "apiVersion",
    "name",
    "kubernetes",
    "etcd",
    "runtime",
    "network",
    "certificates",
    "system",
];

/// What was gathered, with its secrets still in it.
pub(crate) struct Contents {
    pub(super) files: Vec<(String, Content)>,
    pub(super) secrets: Vec<String>,
}

/// Each file of a host's folder, with the script that prints it.
pub(super) fn of_host(components: &[Component], runtime: RuntimeLayout) -> Vec<(String, Script)> {
    let journal = |of: Script| {
        sh!(
            "journalctl --no-pager --quiet --output short-iso --lines 1000 {} 2>&1",
            of
        )
    };
    let pod_log = |pod: &str| {
        sh!(
            "tail -v -n 500 /var/log/pods/kube-system_{}-*/*/*.log 2>&1",
            pod
        )
    };
    let shown = |command: &str| {
        sh!(
            "echo; echo '$' {}; timeout 10 {} 2>&1",
            command,
            Script::code(command)
        )
    };
    // CRI-O's settings are one of its drop-ins.
    let apart = Some(runtime.settings()).filter(|file| !file.starts_with(runtime.drop_ins()));
    let settings = sh!(
        r#"for file in {} {} {}/* {}; do [ ! -f "$file" ] || tail -v -n +1 "$file"; done"#,
        Script::code(SETTINGS),
        Script::words(apart),
        runtime.drop_ins(),
        layout::MEMBERSHIP
    );
    let mut files: Vec<(String, Script)> = vec![
        (
            "system.txt".to_owned(),
            SYSTEM.into_iter().map(shown).collect(),
        ),
        ("settings.txt".to_owned(), settings),
        ("logs/kernel.log".to_owned(), journal(sh!("--dmesg"))),
    ];
    for component in components {
        let log = format!("logs/{component}.log");
        if component.is_unit() {
            files.push((log, journal(sh!("--unit {}", component.name()))));
            let unit = sh!("systemctl --no-pager cat {} 2>&1", component.name());
            files.push((format!("units/{component}.txt"), unit));
        } else {
            files.push((log, pod_log(component.name())));
            let read = sh!("cat {}", manifest(*component));
            files.push((format!("manifests/{component}.json"), read));
        }
    }
    if components.contains(&Component::Kubelet) {
        files
            .extend(["kube-proxy", "coredns"].map(|pod| (format!("logs/{pod}.log"), pod_log(pod))));
    }
    files
}

/// A manifest is masked as an object, so one that cannot be read as such is left out.
pub(super) fn content(file: &str, text: String) -> Content {
    if !file.starts_with("manifests/") {
        return Content::Text(text);
    }
    Content::Json(match serde_yaml::from_str::<Value>(&text) {
        Ok(pod @ Value::Object(_)) => scrub::object(&pod, true, &mut Vec::new()),
        _ => "left out: the manifest is missing, or is not YAML".into(),
    })
}

/// Read again, so that a `!vault` value is still marked as one.
fn cluster_file(cluster: &Cluster) -> Option<Value> {
    if vault::is_encrypted(&std::fs::read(&cluster.file).ok()?) {
        return None;
    }
    let file = yaml::Document::load(&cluster.file).ok()?.root.to_value();
    let section = |key: &str| Some((key.to_owned(), file.get(key)?.clone()));
    let sections: Map<String, Value> = SECTIONS.into_iter().filter_map(section).collect();
    Some(scrub::object(
        &Value::Object(sections),
        false,
        &mut Vec::new(),
    ))
}

impl Contents {
    /// As a compressed tar.
    pub(crate) fn write(
        self,
        cluster: &Cluster,
        diagnosis: &Diagnosis,
        out: impl Write,
    ) -> io::Result<()> {
        // Encoding credentials makes that form of them known as a secret too.
        for registry in &cluster.registries {
            let _ = registries::auth(registry);
        }
        let scrubber = Scrubber::new(self.secrets);
        let mut diagnosis = diagnosis.clone();
        // A user's program may log anything.
        for finding in diagnosis
            .findings
            .iter_mut()
            .filter(|it| it.check == Check::Pod)
        {
            finding.evidence.clear();
        }
        // Before the text cuts a long line, and with it a secret.
        for line in diagnosis
            .findings
            .iter_mut()
            .flat_map(|it| &mut it.evidence)
        {
            *line = scrubber.text(line);
        }
        let settings =
            cluster_file(cluster).unwrap_or_else(|| "left out: the file is encrypted".into());
        let own = [
            ("diagnosis.txt", Content::Text(format!("{diagnosis}\n"))),
            (
                "diagnosis.json",
                Content::Json(serde_json::to_value(&diagnosis)?),
            ),
            ("cluster.json", Content::Json(settings)),
        ];
        let own = own.map(|(path, content)| (path.to_owned(), content));
        let now = jiff::Timestamp::now().as_second().unsigned_abs();
        let mut tar = tar::Builder::new(GzEncoder::new(out, Compression::fast()));
        for (path, content) in own.into_iter().chain(self.files) {
            let text = match content {
                Content::Text(text) => scrubber.text(&text),
                Content::Json(mut value) => {
                    scrubber.json(&mut value);
                    format!("{value:#}\n")
                }
            };
            let mut header = tar::Header::new_gnu();
            header.set_size(text.len() as u64);
            header.set_mode(0o600);
            header.set_mtime(now);
            header.set_uid(0);
            header.set_gid(0);
            tar.append_data(&mut header, format!("diagnose/{path}"), text.as_bytes())?;
        }
        tar.into_inner()?.finish()?.flush()
    }
}
