//! The certificates that a host is to get, and the proof that its ports serve them.

use std::collections::BTreeMap;
use std::time::Duration;

use serde_json::{Value, json};
use time::OffsetDateTime;

use super::context::Site;
use crate::base::event::Failure;
use crate::base::shell::Script;
use crate::base::x509::{Details, pem};
use crate::base::{hash, wait};
use crate::cluster::health::{self, Component};
use crate::cluster::pki::{self, Leaf, kubeconfig};
use crate::config::layout;
use crate::host::files::{Held, Wanted};
use crate::sh;

/// A server that is up takes a new certificate within seconds, or never.
const SERVED_LIMIT: Duration = Duration::from_secs(60);

/// Whether the host's `component` can serve nobody, and so has no service to be careful of.
pub fn has_expired(site: &Site, component: Option<&Component>) -> bool {
    let leaf = match component {
        Some(Component::ApiServer) => Leaf::ApiServer,
        Some(Component::Etcd) => Leaf::EtcdPeer,
        Some(Component::Kubelet) => Leaf::KubeletClient,
        _ => return false,
    };
    let (held, trust) = (&site.here.survey.held, &site.view.trust);
    let is_over = |path: &str| {
        let found = held.get(path).and_then(Details::read);
        found.is_some_and(|own| own.not_after < OffsetDateTime::now_utc())
    };
    // Only the rotation of an expired authority drops it before all is issued again.
    let is_disowned = trust.rotation.stage() == pki::Stage::Drop
        && (leaf.found(held))
            .is_some_and(|own| !trust.authority(leaf.signer()).signed(&own.certificate));
    // etcd takes a new certificate of its own as it runs, and may be serving throughout.
    (leaf != Leaf::EtcdPeer && is_over(&leaf.path()))
        || is_over(&layout::pki(&format!("{}.crt", leaf.signer().stem())))
        || is_disowned
}

/// Waits until `port` serves `file`.
async fn served(site: &Site, file: &Wanted, port: u16) -> Result<(), Failure> {
    let Some(issued) = Details::read(&file.text) else {
        return Ok(());
    };
    site.step.progress(format!("checking port {port}"));
    let seen = wait::until(SERVED_LIMIT.min(site.timeout()), || async {
        let seen = health::served(&site.here.host, site.here.member.address, port).await?;
        // A kubelet may have got itself a newer one already.
        match seen.serial == issued.serial || seen.not_before > issued.not_before {
            true => Ok(()),
            false => Err(format!("it serves serial {}", seen.serial)),
        }
    });
    seen.await.map_err(|why| {
        Failure::new(format!(
            "port {port} does not serve the new {}: {why}",
            file.path
        ))
        .with_help("see whether a setting points the server at another file")
    })
}

/// The new certificates and keys that go with a role's change.
#[derive(Default)]
pub struct Certificates {
    /// The task that writes them, unless the role does.
    task: Option<&'static str>,
    new: Vec<Wanted>,
    /// If any takes the place of another: the paths of the whole old set.
    old: Vec<String>,
}

impl Certificates {
    /// Those of `files` that differ from what the host holds.
    fn differing(task: &'static str, held: &Held, files: &[Wanted]) -> Self {
        let new = Vec::from_iter(files.iter().filter(|file| !held.has(file)).cloned());
        let exists = |file: &&Wanted| held.get(&file.path).is_some();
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
    pub fn of_etcd(site: &Site, renewal: pki::Renewal) -> Result<Self, Failure> {
        let (member, held) = (&site.here.member, &site.here.survey.held);
        let files = pki::etcd_files(member, held, &site.view.trust, renewal)?;
        Ok(Self::differing("issue etcd's certificates", held, &files))
    }

    /// With the stamp that each static pod has once they are written.
    pub fn of_control_plane(
        site: &Site,
        held: &Held,
        renewal: pki::Renewal,
    ) -> Result<(Self, Stamps), Failure> {
        let (member, trust) = (&site.here.member, &site.view.trust);
        let files = pki::control_plane_files(site.cluster(), member, held, trust, renewal)?;
        let differing = Self::differing("issue the control plane's certificates", held, &files);
        let all = [files, trust.files(true)?].concat();
        let stamp = |pod: Component| (pod.name(), pki::stamp::of(pod.name(), &all));
        Ok((differing, Component::CONTROL_PLANE.map(stamp).into()))
    }

    pub fn written_by_role(new: Vec<Wanted>) -> Self {
        Self {
            new,
            ..Self::default()
        }
    }

    pub fn replace_others(&self) -> bool {
        !self.old.is_empty()
    }

    pub fn paths(&self) -> Vec<String> {
        self.new.iter().map(|file| file.path.clone()).collect()
    }

    pub async fn write(&self, site: &Site) -> Result<(), Failure> {
        let Some(task) = self.task else {
            return Ok(());
        };
        if self.replace_others() && !site.is_plan() {
            let copy = sh!(
                "umask 077 && mkdir -p {kept} && cp -p --parents {paths} {kept}",
                kept = layout::REPLACED,
                paths = Script::words(&self.old),
            );
            site.shell("keeping the old certificates", copy).await?;
        }
        (Held::default())
            .converge(&site.here.host, &site.step, site.mode(), task, &self.new)
            .await
    }

    /// Waits until each of `components` serves those that belong on its ports.
    pub async fn are_served(&self, site: &Site, components: &[Component]) -> Result<(), Failure> {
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
                Box::pin(served(site, file, port)).await?;
            }
        }
        Ok(())
    }
}

type Stamps = BTreeMap<&'static str, String>;

/// What the role `kubelet` must write so that the kubelet has good certificates and authorities.
pub struct KubeletCredentials {
    pub issued: Vec<Wanted>,
    /// On a worker, where `kubeadm join` wrote these first.
    trust: Vec<Wanted>,
}

impl KubeletCredentials {
    pub fn of(site: &Site) -> Result<Self, Failure> {
        let (member, survey, trust) = (&site.here.member, &site.here.survey, &site.view.trust);
        let (cluster, held, mut issued) = (site.cluster(), &survey.held, Vec::new());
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
                    held,
                    trust,
                    site.renewal(),
                )?);
            }
        }
        let (bundle, mut files) = (trust.kubernetes.certificate(), Vec::new());
        if !member.control_plane && survey.joined() {
            let own = held.get(layout::KUBELET_KUBECONFIG).unwrap_or_default();
            let text = kubeconfig::trusting(own, bundle);
            files.push(Wanted::public(layout::pki("ca.crt"), bundle));
            files.extend(text.map(|text| Wanted::private(layout::KUBELET_KUBECONFIG, text)));
            files.retain(|file| !held.has(file));
        }
        Ok(Self {
            issued,
            trust: files,
        })
    }

    pub fn variables(&self) -> Value {
        let entry = |file: &Wanted| json!({"path": file.path, "text": file.text, "mode": format!("0{:o}", file.mode), "label": file.label()});
        let entries = |files: &[Wanted]| Vec::from_iter(files.iter().map(entry));
        json!({"issued": entries(&self.issued), "trust": entries(&self.trust)})
    }
}

/// Changes when etcd must restart, since it reads its authorities only once.
pub fn etcd_trust(site: &Site) -> String {
    let mut trusted = Vec::from_iter(pem::certificates(site.view.trust.etcd.certificate()));
    trusted.sort();
    hash::revision(trusted.concat())
}
