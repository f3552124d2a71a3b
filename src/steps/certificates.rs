//! The certificates that a host is to get, and the proof that its ports serve them.

use std::collections::BTreeMap;
use std::time::Duration;

use serde_json::{Value, json};
use time::OffsetDateTime;

use super::context::HostContext;
use crate::base::event::Failure;
use crate::base::shell::Script;
use crate::base::x509::{Details, pem};
use crate::base::{hash, wait};
use crate::cluster::health::{self, Component};
use crate::cluster::pki::{self, Leaf, kubeconfig};
use crate::config::layout;
use crate::host::files::{DesiredFile, HostFiles};
use crate::sh;

/// A server that is up takes a new certificate within seconds, or never.
const SERVED_LIMIT: Duration = Duration::from_secs(60);

/// Whether expired certificates keep `component` from serving, so that a restart disrupts nothing.
pub(crate) fn has_expired(ctx: &HostContext, component: Option<&Component>) -> bool {
    let leaf = match component {
        Some(Component::ApiServer) => Leaf::ApiServer,
        Some(Component::Etcd) => Leaf::EtcdPeer,
        Some(Component::Kubelet) => Leaf::KubeletClient,
        _ => return false,
    };
    let (host_files, trust) = (&ctx.member.survey.host_files, &ctx.state.trust);
    let is_over = |path: &str| {
        let found = host_files.get(path).and_then(Details::read);
        found.is_some_and(|cert| cert.not_after < OffsetDateTime::now_utc())
    };
    // Only the rotation of an expired CA drops it before all is issued again.
    let is_disowned = trust.rotation.stage() == pki::Stage::Drop
        && (leaf.found(host_files))
            .is_some_and(|pair| !trust.ca(leaf.signer()).signed(&pair.certificate));
    // etcd takes a new certificate of its own as it runs, and may be serving throughout.
    (leaf != Leaf::EtcdPeer && is_over(&leaf.path()))
        || is_over(&layout::pki(&format!("{}.crt", leaf.signer().stem())))
        || is_disowned
}

/// Waits until `port` serves `file`.
async fn served(ctx: &HostContext, file: &DesiredFile, port: u16) -> Result<(), Failure> {
    let Some(issued) = Details::read(&file.text) else {
        return Ok(());
    };
    ctx.step.progress(format!("checking port {port}"));
    let seen = wait::until(SERVED_LIMIT.min(ctx.timeout()), || async {
        let seen = health::served(&ctx.member.host, ctx.member.record.address, port).await?;
        // A kubelet may have got itself a newer one already.
        match seen.serial == issued.serial || seen.not_before > issued.not_before {
            true => Ok(()),
            false => Err(format!("it serves serial {}", seen.serial)),
        }
    });
    seen.await.map_err(|why| {
        failure!("port {port} does not serve the new {}: {why}", file.path)
            .with_help("see whether a setting points the server at another file")
    })
}

/// The new certificates and keys that go with a role's change.
#[derive(Default)]
pub(crate) struct Certificates {
    /// The task that writes them, unless the role does.
    task: Option<&'static str>,
    new: Vec<DesiredFile>,
    /// If any takes the place of another: the paths of the whole old set.
    old: Vec<String>,
}

impl Certificates {
    /// Those of `files` that differ from what the host holds.
    fn differing(task: &'static str, host_files: &HostFiles, files: &[DesiredFile]) -> Self {
        let new = Vec::from_iter(files.iter().filter(|file| !host_files.has(file)).cloned());
        let exists = |file: &&DesiredFile| host_files.get(&file.path).is_some();
        let old = match new.iter().any(|file| exists(&file)) {
            true => Vec::from_iter(files.iter().filter(exists).map(|file| file.path.clone())),
            false => Vec::new(),
        };
        Self {
            task: Some(task),
            new,
            old,
        }
    }

    /// etcd reads these again for each connection, so they need no restart.
    pub(crate) fn of_etcd(ctx: &HostContext, renewal: pki::Renewal) -> Result<Self, Failure> {
        let (member, host_files) = (&ctx.member.record, &ctx.member.survey.host_files);
        let files = pki::etcd_files(member, host_files, &ctx.state.trust, renewal)?;
        Ok(Self::differing(
            "issue etcd's certificates",
            host_files,
            &files,
        ))
    }

    /// With the stamp that each static pod has once they are written.
    pub(crate) fn of_control_plane(
        ctx: &HostContext,
        host_files: &HostFiles,
        renewal: pki::Renewal,
    ) -> Result<(Self, Stamps), Failure> {
        let (member, trust) = (&ctx.member.record, &ctx.state.trust);
        let files = pki::control_plane_files(ctx.cluster(), member, host_files, trust, renewal)?;
        let differing =
            Self::differing("issue the control plane's certificates", host_files, &files);
        let all = [files, trust.files(true)?].concat();
        let stamp = |pod: Component| (pod.name(), pki::stamp::of(pod.name(), &all));
        Ok((differing, Component::CONTROL_PLANE.map(stamp).into()))
    }

    pub(crate) fn written_by_role(new: Vec<DesiredFile>) -> Self {
        Self {
            new,
            ..Self::default()
        }
    }

    pub(crate) fn replace_others(&self) -> bool {
        !self.old.is_empty()
    }

    pub(crate) fn paths(&self) -> Vec<String> {
        self.new.iter().map(|file| file.path.clone()).collect()
    }

    pub(crate) async fn write(&self, ctx: &HostContext) -> Result<(), Failure> {
        let Some(task) = self.task else {
            return Ok(());
        };
        if self.replace_others() {
            let copy = sh!(
                "umask 077 && mkdir -p {kept} && cp -p --parents {paths} {kept}",
                kept = layout::REPLACED,
                paths = Script::words(&self.old),
            );
            let keeping = ctx.shell("keeping the old certificates", copy);
            ctx.unless_plan(keeping).await?;
        }
        // Emptied, so that each new file differs, and yet is known to replace another.
        let old = Vec::from_iter(self.old.iter().map(|path| DesiredFile::public(path, "")));
        (HostFiles::from_iter(&old))
            .converge(&ctx.member.host, &ctx.step, ctx.mode(), task, &self.new)
            .await
    }

    /// Waits until each of `components` serves those that belong on its ports.
    pub(crate) async fn are_served(
        &self,
        ctx: &HostContext,
        components: &[Component],
    ) -> Result<(), Failure> {
        // A server that starts for the first time has no others to serve.
        if self.task.is_some() && !self.replace_others() {
            return Ok(());
        }
        for file in &self.new {
            let leaf = Leaf::all().find(|leaf| leaf.path() == file.path);
            let server = match leaf {
                Some(Leaf::ApiServer) => Component::ApiServer,
                Some(Leaf::KubeletServer) => Component::Kubelet,
                _ => Component::Etcd,
            };
            if let Some(port) = leaf
                .and_then(Leaf::port)
                .filter(|_| components.contains(&server))
            {
                Box::pin(served(ctx, file, port)).await?;
            }
        }
        Ok(())
    }
}

type Stamps = BTreeMap<&'static str, String>;

/// What the role `kubelet` must write so that the kubelet has good certificates and CAs.
pub(crate) struct KubeletCredentials {
    pub issued: Vec<DesiredFile>,
    /// On a worker, where `kubeadm join` wrote these first.
    trust: Vec<DesiredFile>,
}

impl KubeletCredentials {
    pub(crate) fn of(ctx: &HostContext) -> Result<Self, Failure> {
        let (member, survey, trust) = (&ctx.member.record, &ctx.member.survey, &ctx.state.trust);
        let (cluster, host_files, mut issued) = (ctx.cluster(), &survey.host_files, Vec::new());
        for leaf in Leaf::of(cluster, member) {
            // A worker gets its first client certificate by joining.
            let is_ours = match leaf {
                Leaf::KubeletClient => member.control_plane || survey.joined(),
                _ => leaf == Leaf::KubeletServer,
            };
            if is_ours {
                issued.extend(pki::kubelet_file(
                    leaf,
                    cluster,
                    member,
                    host_files,
                    trust,
                    ctx.renewal(),
                )?);
            }
        }
        let (bundle, mut files) = (trust.kubernetes.certificate(), Vec::new());
        if !member.control_plane && survey.joined() {
            let current = host_files
                .get(layout::KUBELET_KUBECONFIG)
                .unwrap_or_default();
            let text = kubeconfig::trusting(current, bundle);
            files.push(DesiredFile::public(layout::pki("ca.crt"), bundle));
            files.extend(text.map(|text| DesiredFile::private(layout::KUBELET_KUBECONFIG, text)));
            files.retain(|file| !host_files.has(file));
        }
        Ok(Self {
            issued,
            trust: files,
        })
    }

    pub(crate) fn variables(&self) -> Value {
        let entry = |file: &DesiredFile| json!({"path": file.path, "text": file.text, "mode": format!("0{:o}", file.mode), "label": file.label()});
        let entries = |files: &[DesiredFile]| Vec::from_iter(files.iter().map(entry));
        json!({"issued": entries(&self.issued), "trust": entries(&self.trust)})
    }
}

/// Changes when etcd must restart, since it reads its CAs only once.
pub(crate) fn etcd_trust(ctx: &HostContext) -> String {
    let mut trusted = Vec::from_iter(pem::certificates(ctx.state.trust.etcd.certificate()));
    trusted.sort();
    hash::revision(trusted.concat())
}
