//! Keys and manifests on a host whose role does not call for them.

use std::collections::BTreeSet;

use super::context::HostContext;
use super::state::Member;
use crate::base::event::{Change, Failure};
use crate::base::shell::Script;
use crate::cluster::pki::{self, Part};
use crate::config::layout;
use crate::host::membership::MemberRecord;
use crate::host::survey::Survey;
use crate::sh;

/// Their paths, and the keys that they give away.
fn find(member: &MemberRecord, survey: &Survey) -> (Vec<String>, BTreeSet<Part>) {
    let (mut paths, mut exposed) = (Vec::new(), BTreeSet::new());
    for secret in pki::secrets::all() {
        if !secret.belongs_on(member) && survey.host_files.get(&secret.path).is_some() {
            paths.push(secret.path);
            exposed.extend(secret.exposes);
        }
    }
    let manifests = layout::CONTROL_PLANE_MANIFESTS
        .into_iter()
        .chain([layout::KUBE_VIP_MANIFEST]);
    let manifests = manifests.filter(|path| !member.control_plane && survey.facts.has(path));
    paths.extend(manifests.map(str::to_owned));
    (paths, exposed)
}

fn describe(paths: &[String], exposed: &BTreeSet<Part>) -> String {
    let holds = format!(
        "the host holds {}, which its role does not call for",
        paths.join(", ")
    );
    let command = pki::rotate_command(exposed);
    match exposed.is_empty() {
        true => holds,
        false => {
            format!("{holds}. Anyone with root there may have a copy: rotate with `{command}`")
        }
    }
}

pub(crate) fn problem(host: &Member) -> Option<String> {
    let (paths, exposed) = find(&host.record, &host.survey);
    let cure = "`provision apply` removes the files";
    (!paths.is_empty()).then(|| format!("{}; {cure}", describe(&paths, &exposed)))
}

pub(crate) async fn remove(ctx: &HostContext) -> Result<(), Failure> {
    let (paths, exposed) = find(&ctx.member.record, &ctx.member.survey);
    if paths.is_empty() {
        return Ok(());
    }
    ctx.step.warn(describe(&paths, &exposed));
    let copies = paths
        .iter()
        .map(|path| format!("{}{path}", layout::REPLACED));
    let script = sh!("rm -f {} {}", Script::words(copies), Script::words(&paths));
    let task = "remove misplaced keys and manifests";
    let changes = paths
        .iter()
        .map(|path| Change::new(format!("remove {path}")));
    ctx.change_by(task, changes.collect(), script).await
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cluster::pki::{Renewal, Trust};
    use crate::host::files::HostFiles;
    use crate::host::membership::tests::member;

    #[test]
    fn each_role_keeps_its_own_keys_and_no_others() {
        let mut trust = Trust::gather(&[], true).unwrap();
        trust.ensure_encryption_key().unwrap();
        let both = member("a", "10.0.0.1");
        let renewal = Renewal {
            validity: std::time::Duration::from_secs(60),
            before: std::time::Duration::ZERO,
            now: time::OffsetDateTime::now_utc(),
            key_type: None,
            forced: Default::default(),
        };
        let of_etcd = pki::etcd_files(&both, &HostFiles::default(), &trust, renewal).unwrap();
        let files = [trust.files(true).unwrap(), of_etcd].concat();
        let survey = Survey {
            host_files: files.iter().collect(),
            ..Survey::default()
        };
        let private = files.iter().filter(|file| file.mode == 0o600);
        let private = BTreeSet::from_iter(private.map(|file| file.path.clone()));
        for (control_plane, etcd, exposed, count) in [
            (true, true, "", 0),
            (true, false, "etcd", 3),
            (
                false,
                true,
                "kubernetes,front-proxy,service-account-key,secrets-key",
                private.len() - 4,
            ),
            (
                false,
                false,
                "kubernetes,etcd,front-proxy,service-account-key,secrets-key",
                private.len(),
            ),
        ] {
            let host = MemberRecord {
                control_plane,
                etcd: etcd.then(String::new),
                ..both.clone()
            };
            let (paths, parts) = find(&host, &survey);
            assert_eq!(
                Vec::from_iter(parts.iter().map(|part| part.name())).join(","),
                exposed
            );
            assert_eq!(paths.len(), count, "{paths:?}");
            assert!(paths.iter().all(|path| private.contains(path)));
        }
    }
}
