//! Replacing the certificates of a host that is in service: in its turn, with the old ones kept,
//! and not over until its ports serve the new ones.

use std::collections::BTreeMap;
use std::time::Duration;

use serde_json::{Value, json};
use time::OffsetDateTime;

use crate::event::Failure;
use crate::health::{self, Component, State};
use crate::held::{Held, Wanted};
use crate::pki::{self, Details, Leaf, kubeconfig};
use crate::shell::Script;
use crate::workflow::run::Site;
use crate::{layout, sh, wait};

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

/// Waits until each of `files` that belongs on a port is what that port serves.
pub async fn served<'a>(
    site: &Site,
    files: impl IntoIterator<Item = &'a Wanted>,
) -> Result<(), Failure> {
    for file in Vec::from_iter(files) {
        let leaf = Leaf::all().find(|leaf| leaf.path() == file.path);
        let Some((port, issued)) = leaf.and_then(Leaf::port).zip(Details::read(&file.text)) else {
            continue;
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
        })?;
    }
    Ok(())
}

/// Files that have taken the place of others, and have yet to prove themselves.
pub struct Replaced {
    server: Component,
    new: Vec<Wanted>,
    old: Vec<Wanted>,
    /// Only a server that worked has files worth going back to.
    worked: bool,
}

impl Replaced {
    /// Writes those of `files` that differ, in the host's turn.
    async fn write(
        site: &Site,
        task: &str,
        server: Component,
        held: &Held,
        files: &[Wanted],
    ) -> Result<Self, Failure> {
        let (host, health) = (&site.here.host, site.view.health(&site.here));
        let mut new = Vec::from_iter(files.iter().filter(|file| !held.has(file)).cloned());
        let old = Vec::from_iter(new.iter().filter_map(|file| held.copy(&file.path)));
        let mut worked = false;
        if old.is_empty() || site.is_plan() {
            new.clear();
        } else {
            // Connections that were made before the expiry can keep it looking healthy.
            worked = !has_expired(site, Some(&server))
                && health.state(&[server]).await == State::Healthy;
            if worked {
                site.step.hold(&site.run.turns.keepers).await?;
                if site.run.turns.halted.is_cancelled() {
                    return Err(Failure::stopped("a change failed on another host"));
                }
            }
            let paths = files.iter().map(|file| &file.path);
            let keep = sh!(
                "umask 077 && mkdir -p {kept} && cp -p --parents {paths} {kept}",
                kept = layout::REPLACED,
                paths = Script::words(paths.filter(|path| held.get(path).is_some())),
            );
            site.shell("keeping the old certificates", keep).await?;
        }
        held.converge(host, &site.step, site.mode(), task, files)
            .await?;
        Ok(Self {
            server,
            new,
            old,
            worked,
        })
    }

    /// Waits until the server, if it is up, serves the new files.
    pub async fn prove(&self, site: &Site) -> Result<(), Failure> {
        let health = site.view.health(&site.here);
        if self.new.is_empty() || !(self.worked || health.check(self.server).await.is_ok()) {
            return Ok(());
        }
        served(site, &self.new).await
    }

    /// Proves the files after a `restart` that has worked, and otherwise undoes them.
    pub async fn conclude(&self, site: &Site, restart: Result<(), Failure>) -> Result<(), Failure> {
        let proven = match restart {
            Ok(()) => self.prove(site).await,
            failed => failed,
        };
        if proven.as_ref().is_err_and(|failure| !failure.stopped) && self.undo(site).await {
            site.run.turns.halted.cancel();
        }
        proven
    }

    /// Puts the old files back, and says whether there were any to go back to.
    pub async fn undo(&self, site: &Site) -> bool {
        for file in self.old.iter().filter(|_| self.worked) {
            if let Err(failure) = file.write(&site.here.host).await {
                site.step
                    .warn(format!("the old file is not back: {failure}"));
            }
        }
        self.worked
    }
}

/// etcd reads its own certificates again for each connection, so they need no restart.
pub async fn etcd(site: &Site, renewal: pki::Renewal) -> Result<(), Failure> {
    let (member, held) = (&site.here.member, &site.here.survey.held);
    let files = pki::etcd_files(member, held, &site.view.trust, renewal)?;
    let task = "issue etcd's certificates";
    let replaced = Replaced::write(site, task, Component::Etcd, held, &files).await?;
    // Such a member may not serve until all have new files, which the step `quorum` waits for.
    if has_expired(site, Some(&Component::Etcd)) {
        return Ok(());
    }
    replaced.conclude(site, Ok(())).await
}

type Stamps = BTreeMap<&'static str, String>;

/// The host's own files, and the stamp that each static pod has with them.
pub fn control_plane_files(
    site: &Site,
    held: &Held,
    renewal: pki::Renewal,
) -> Result<(Vec<Wanted>, Stamps), Failure> {
    let (member, trust) = (&site.here.member, &site.view.trust);
    let files = pki::control_plane_files(site.cluster(), member, held, trust, renewal)?;
    let all = [files.clone(), trust.files(true)?].concat();
    let stamp = |pod: Component| (pod.name(), pki::stamp::of(pod.name(), &all));
    Ok((files, Component::CONTROL_PLANE.map(stamp).into()))
}

/// Writes the files. [`Site::converge_renewed`] then restarts what reads them.
pub async fn control_plane(
    site: &Site,
    held: &Held,
    files: &[Wanted],
) -> Result<Replaced, Failure> {
    let task = "issue the control plane's certificates";
    Replaced::write(site, task, Component::ApiServer, held, files).await
}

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
    let mut trusted = Vec::from_iter(pki::pem::certificates(site.view.trust.etcd.certificate()));
    trusted.sort();
    pki::revision(trusted.concat())
}
