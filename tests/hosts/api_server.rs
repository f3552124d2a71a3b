//! A real API server with no node and no controller, and the addon engine to drive against it.
//!
//! It starts in a few seconds. No pod runs, so nothing is waited for, and a deleted namespace stays.

use std::fs::{self, File};
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use provision::addons::{
    Claims, Context, Faults, Pass, Record, Rendered, Report, helm_binary, needs,
};
use provision::base::event::{Events, Failure, Mode};
use provision::base::graph::Step;
use provision::base::x509::{Ca, Profile};
use provision::cluster::api::Api;
use provision::cluster::pki::kubeconfig;
use provision::config::Overrides;
use provision::config::addon::Addon;
use provision::config::entry::Facts;
use provision::host::membership::MemberRecord;
use provision::steps::project::Project;
use serde_json::{Value, json};
use tokio::runtime::Runtime;

use crate::cluster::{Cluster, PATIENCE, Shape};
use crate::lab::{Lab, eventually, script, succeed};

/// Logs each request of provision's that is not a read, dry runs included.
pub(crate) fn audit_policy() -> Value {
    let verbs = ["create", "update", "patch", "delete", "deletecollection"];
    json!({
        "apiVersion": "audit.k8s.io/v1", "kind": "Policy", "omitStages": ["RequestReceived"],
        "rules": [{"level": "Metadata", "users": ["provision"], "verbs": verbs}],
    })
}

/// What [`audit_policy`] has logged since the last call, as `VERB URI`.
pub(crate) fn take_writes(lab: &Lab) -> Vec<String> {
    let log = lab.sh(
        1,
        "cd /var/log/kubernetes/audit; touch audit.log; cat audit.log; : >audit.log",
    );
    let line = |line: &str| {
        let event: Value = serde_json::from_str(line).unwrap();
        format!(
            "{} {}",
            event["verb"].as_str().unwrap(),
            event["requestURI"].as_str().unwrap()
        )
    };
    log.lines().map(line).collect()
}

/// [`take_writes`], without the dry runs.
pub(crate) fn take_stored(lab: &Lab) -> Vec<String> {
    let mut writes = take_writes(lab);
    writes.retain(|write| !write.contains("dryRun=All"));
    writes
}

pub(crate) struct ApiServer {
    /// As by `--yes`.
    pub is_confirmed: AtomicBool,
    api: Api,
    runtime: Runtime,
    /// Has the project's files, and kubectl.
    pub cluster: Cluster,
}

fn json_file(path: &Path) -> Value {
    serde_json::from_slice(&fs::read(path).unwrap()).unwrap()
}

fn send_programs(name: &str) {
    let images = Lab::bundle().join("images");
    let blob = |of: &Value| {
        images
            .join("blobs")
            .join(of["digest"].as_str().unwrap().replace(':', "/"))
    };
    let index = json_file(&images.join("index.json"));
    let mut all = index["manifests"].as_array().unwrap().iter();
    let image = all.find(|one| one["annotations"].to_string().contains("kube-apiserver"));
    let manifest = json_file(&blob(image.unwrap()));
    let layer = blob(manifest["layers"].as_array().unwrap().last().unwrap());
    let etcd = Lab::bundle()
        .join("files/etcd")
        .read_dir()
        .unwrap()
        .next()
        .unwrap()
        .unwrap()
        .path();
    for (file, receive) in [
        (
            layer,
            "cat >/var/tmp/layer && tar -xf /var/tmp/layer -C / ./usr/local/bin/kube-apiserver",
        ),
        (
            etcd.join("amd64/etcd"),
            "cat >/usr/local/bin/etcd && chmod +x /usr/local/bin/etcd",
        ),
    ] {
        let mut command = script("hosts");
        command
            .env("LAB_NAME", name)
            .args(["exec", "1", "sh", "-c", receive]);
        succeed(command.stdin(File::open(file).unwrap()));
    }
}

impl ApiServer {
    pub(crate) fn up(name: &str) -> ApiServer {
        let cluster = Cluster::blank(name, 1, &Shape::new(&[1], &[1]));
        let (lab, address) = (&cluster.lab, cluster.lab.address(1));
        send_programs(name);
        let authority = Ca::create("test").unwrap();
        let issue = |profile: &Profile| {
            authority
                .issue(profile, None, Duration::from_secs(3600))
                .unwrap()
        };
        let serving = issue(&Profile {
            names: vec!["kubernetes".into(), address.clone()],
            ..Profile::client("kube-apiserver", None)
        });
        let (ca, certificate, key) = (
            authority.certificate(),
            &serving.certificate,
            serving.key.expose(),
        );
        let policy = audit_policy();
        lab.sh(1, &format!(
            "mkdir -p /var/log/kubernetes/audit /srv/api; cd /srv/api
echo '{ca}' >ca.crt; echo '{certificate}' >tls.crt; echo '{key}' >tls.key; echo '{policy}' >audit.json
systemd-run --quiet --same-dir --unit etcd /usr/local/bin/etcd --unsafe-no-fsync
systemd-run --quiet --same-dir --unit api /usr/local/bin/kube-apiserver --etcd-servers http://127.0.0.1:2379 \
--client-ca-file ca.crt --tls-cert-file tls.crt --tls-private-key-file tls.key --advertise-address {address} \
--service-account-key-file tls.crt --service-account-signing-key-file tls.key --service-account-issuer https://kubernetes \
--service-cluster-ip-range 10.233.0.0/18 --authorization-mode RBAC --allow-privileged \
--audit-policy-file audit.json --audit-log-path /var/log/kubernetes/audit/audit.log"
        ));
        let servers = [kubeconfig::Server::new(
            "lab",
            &format!("https://{address}:6443"),
        )];
        let admin = kubeconfig::embedded(&issue(&Profile::client("admin", Some("system:masters"))));
        cluster.write(
            "admin.conf",
            &kubeconfig::render(&servers, ca, "admin", admin),
        );
        eventually("the API server is ready", PATIENCE, || {
            cluster.try_kubectl(&["get", "--raw", "/readyz"])?;
            cluster.try_kubectl(&["get", "namespace", "default", "kube-system", "kube-public"])
        });
        let member: MemberRecord = serde_json::from_value(json!({
            "name": "node1", "address": address, "access": address, "subnet": "10.77.0.0/24",
            "control_plane": true, "worker": true,
        }))
        .unwrap();
        let runtime = Runtime::new().unwrap();
        let api =
            runtime.block_on(async { Api::new(&authority, [(&member, &lab.host(1))]).unwrap() });
        ApiServer {
            is_confirmed: AtomicBool::new(true),
            api,
            runtime,
            cluster,
        }
    }

    /// Applies the addons and the pod network of a cluster.yaml with `settings`, and removes all others.
    /// Gives a line for each change, warning and unknown result, or else the failures.
    pub(crate) fn apply(&self, settings: Value) -> Result<Vec<String>, String> {
        self.runtime.block_on(self.run(settings, Mode::Apply))
    }

    /// Like `apply`, with each change's diff after its line.
    pub(crate) fn plan(&self, settings: Value) -> Result<Vec<String>, String> {
        self.runtime.block_on(self.run(settings, Mode::Plan))
    }

    /// Drops the run once `limit` has passed, as a kill would. Says whether it had finished.
    pub(crate) fn apply_for(&self, settings: Value, limit: Duration) -> bool {
        let run = async { tokio::time::timeout(limit, self.run(settings, Mode::Apply)).await };
        self.runtime.block_on(run).map(Result::unwrap).is_ok()
    }

    /// Applies, and demands that a second run neither changes nor sends anything.
    #[track_caller]
    pub(crate) fn converge(&self, settings: Value) -> Vec<String> {
        let changes = self
            .apply(settings.clone())
            .unwrap_or_else(|faults| panic!("{faults}"));
        take_writes(&self.cluster.lab);
        assert_eq!(self.apply(settings), Ok(Vec::new()), "after {changes:#?}");
        assert_eq!(
            take_writes(&self.cluster.lab),
            [""; 0],
            "after {changes:#?}"
        );
        changes
    }

    async fn run(&self, mut settings: Value, mode: Mode) -> Result<Vec<String>, String> {
        settings["artifacts"]["cache"] = json!("./cache");
        self.cluster.configure(settings);
        let project = Project::load(&self.cluster.path("cluster.yaml"), &Overrides::default());
        let project = project.map_err(|problems| problems.to_string())?;
        let mut report = Report::default();
        Box::pin(self.pass(&project, mode, &mut report))
            .await
            .map_err(|faults| {
                let line = |fault: &Failure| {
                    let place = fault
                        .source
                        .as_ref()
                        .map(ToString::to_string)
                        .unwrap_or_default();
                    format!(
                        "{place}: {fault}\n{}\n",
                        fault.help.as_deref().unwrap_or_default()
                    )
                };
                faults.0.iter().map(line).collect::<String>()
            })?;
        let changes = report.changes.into_iter().map(|change| match change.diff {
            Some(diff) if mode == Mode::Plan => format!("{}\n{diff}", change.summary),
            _ => change.summary,
        });
        let unknown = report
            .unknown
            .iter()
            .map(|(what, _)| format!("unknown {what}"));
        Ok(changes.chain(unknown).chain(report.warnings).collect())
    }

    async fn pass(&self, project: &Project, mode: Mode, report: &mut Report) -> Result<(), Faults> {
        let facts = Facts::offline(&project.cluster);
        let (mut all, mut claims) = (Vec::new(), Claims::default());
        for declared in project.cluster.enabled_addons() {
            let mut addon: Addon = declared.addon(&facts).map_err(Failure::from)?;
            addon.policy.wait = false;
            let rendered = Rendered::load(addon, &facts, project.downloads()).await?;
            claims.add(&rendered)?;
            all.push(rendered);
        }
        let context = &Context {
            api: &self.api,
            downloads: project.downloads(),
            mode,
            may_destroy: self.is_confirmed.load(Ordering::Relaxed),
            timeout: Duration::from_secs(20),
            registry: project.cluster.image_registry.as_deref(),
            control_planes: Vec::new(),
            helm: helm_binary::Supply {
                version: semver::Version::new(0, 0, 0),
                catalogue: &Default::default(),
                binaries: &helm_binary::Binaries::default(),
                downloads: project.downloads(),
                bundled: None,
                step: &Step::detached(None, "addons", Events::channel().0),
                mode,
            },
        };
        let (waves, _) = needs::waves(&all, |rendered| rendered.addon.name_and_needs());
        let mut pass = Pass {
            context,
            claims: &claims,
            is_behind: false,
        };
        for rendered in waves.into_iter().flatten() {
            pass.is_behind = !rendered.addon.needs.is_empty() && !report.is_current();
            let mut own = Report::default();
            pass.converge(rendered, &mut own).await?;
            add(report, own);
        }
        for record in Record::read_all(&self.api).await? {
            let mut policy = record.policy();
            match project
                .cluster
                .addons
                .iter()
                .find(|own| own.name == record.name)
            {
                Some(declared) if declared.enabled => continue,
                Some(disabled) => policy.delete.clone_from(&disabled.policy.delete),
                None => {}
            }
            let mut own = Report::default();
            pass.remove(&record, policy, &mut own).await?;
            add(report, own);
        }
        Ok(())
    }
}

fn add(all: &mut Report, one: Report) {
    all.changes.extend(one.changes);
    all.unknown.extend(one.unknown);
    all.warnings.extend(one.warnings);
}
