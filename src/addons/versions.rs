//! Which version each entry of the catalogue gets: the file's, or else the one that the cluster has,
//! until an upgrade moves it.

use std::collections::BTreeMap;

use semver::Version;
use serde_json::Value;

use super::record::{Record, State};
use super::{Faults, helm, prune, together};
use crate::artifacts::release::rules::{self, Minor};
use crate::base::event::Failure;
use crate::base::problem::Problem;
use crate::cluster::api::{Api, text};
use crate::config::Cluster;
use crate::config::Declared;

/// An entry that the cluster has.
#[derive(Debug)]
pub(crate) struct Installed {
    /// `None` if neither its record nor its objects tell.
    pub version: Option<Version>,
    /// Where a move began that has not ended well yet.
    moving_from: Option<Version>,
}

fn parse(text: &str) -> Option<Version> {
    Version::parse(text.trim_start_matches('v')).ok()
}

/// What an object says in a label, an annotation or its first container's tag.
fn shown_by(live: &Value) -> Option<Version> {
    let maps = ["/metadata/labels", "/metadata/annotations"].map(|at| live.pointer(at));
    let marks = maps
        .into_iter()
        .filter_map(|map| map?.as_object())
        .flatten();
    let marks = marks.filter(|(key, _)| {
        *key == "app.kubernetes.io/version"
            || key.ends_with("/bundle-version")
            || key.ends_with(".carvel.dev/version")
    });
    let image = text(live, "/spec/template/spec/containers/0/image");
    let tag = image
        .split('@')
        .next()
        .and_then(|name| name.rsplit(':').next());
    marks
        .filter_map(|(_, value)| value.as_str())
        .chain(tag)
        .find_map(parse)
}

impl Installed {
    /// Of the file's entries, by name.
    pub(crate) async fn read_all(
        api: &Api,
        cluster: &Cluster,
    ) -> Result<BTreeMap<String, Self>, Failure> {
        let mut all = BTreeMap::new();
        for record in Record::read_all(api).await? {
            let is_it = |declared: &Declared| declared.is_entry && declared.name == record.name;
            if record.state != State::Removed && cluster.enabled_addons().any(is_it) {
                all.extend(
                    Self::read(api, &record)
                        .await?
                        .map(|found| (record.name.clone(), found)),
                );
            }
        }
        Ok(all)
    }

    async fn read(api: &Api, record: &Record) -> Result<Option<Self>, Failure> {
        // The record may hold a range, and someone may have run helm by hand.
        let release = match record.releases.first() {
            Some(release) => helm::newest(api, release).await?,
            None => None,
        };
        let mut version = (release.and_then(|revision| parse(revision.chart_version())))
            .or_else(|| parse(&record.version))
            .or_else(|| rules::unrecorded_version(&record.name));
        if version.is_none() {
            let reads = Vec::from_iter(record.objects.iter().map(|entry| prune::find(api, entry)));
            let mut exists = false;
            for found in together(api, reads).await {
                if let Some((_, _, live)) = found? {
                    (exists, version) = (true, version.max(shown_by(&live)));
                }
            }
            if !exists {
                return Ok(None);
            }
        }
        let moving_from = record.moving_from.as_deref().and_then(parse);
        Ok(Some(Self {
            version,
            moving_from,
        }))
    }

    /// Refuses a move to `to` that the entry's project does not support.
    pub(crate) fn check(&self, declared: &Declared, to: &str) -> Result<(), Problem> {
        let (name, key) = (&declared.name, declared.version_key());
        let Some(version) = &self.version else {
            let problem = problem!("the cluster does not tell which version of {name} it has");
            return match declared.has_default_version {
                true => Err(problem.help(format!("set `{key}` to the one that it is to have"))),
                false => Ok(()),
            };
        };
        let Some(to) = parse(to) else { return Ok(()) };
        let mut starts = [version].into_iter().chain(&self.moving_from);
        // Staying is no move, and one that has failed can be taken back.
        if starts.clone().any(|from| Minor::of(from) == Minor::of(&to)) {
            return Ok(());
        }
        starts.try_for_each(|from| check_move(declared, from, &to))
    }
}

fn check_move(declared: &Declared, from: &Version, to: &Version) -> Result<(), Problem> {
    let (name, key) = (&declared.name, declared.version_key());
    let (start, end) = (Minor::of(from), Minor::of(to));
    let reach = rules::addon_reach(name, end);
    let distance = match start.0 == end.0 {
        true => start.1.abs_diff(end.1),
        // Nothing tells how many minors the earlier major had.
        false if start < end && end == Minor(start.0.saturating_add(1), 0) => 1,
        false => u64::MAX,
    };
    let (most, furthest) = match start < end {
        true => (reach.up, start.plus(reach.up)),
        false => (
            reach.down,
            Minor(start.0, start.1.saturating_sub(reach.down)),
        ),
    };
    if distance <= most {
        return Ok(());
    }
    let stay = format!("set `{key}: {from}` to stay");
    if most > 0 {
        let problem = problem!(
            "{name} cannot go from {from} to {to} at once: that skips a minor which it needs"
        );
        return Err(problem.help(format!(
            "set `{key}` to the last patch of {furthest} and apply, then go on; or {stay}"
        )));
    }
    let way_back = match declared.is_network {
        true => "only a backup from before its upgrade brings the older one back",
        false => {
            "or remove the addon with `delete: [crds]`, which deletes its resources, and add it again"
        }
    };
    let problem = problem!("{name} cannot go back from {from} to {to}: it supports no downgrade");
    Err(problem.help(format!("{stay}; {way_back}")))
}

/// Whether an upgrade would move an entry that is at `version`. It never moves one back.
pub(crate) fn is_behind(declared: &Declared, version: &str) -> bool {
    let both = parse(version).zip(parse(&declared.version));
    declared.has_default_version && both.is_some_and(|(version, default)| version < default)
}

pub(crate) fn choose(
    declared: &Declared,
    installed: Option<&Installed>,
    is_upgrade: bool,
) -> String {
    let held = installed.and_then(|installed| Some(installed.version.as_ref()?.to_string()));
    held.filter(|held| declared.has_default_version && !(is_upgrade && is_behind(declared, held)))
        .unwrap_or_else(|| declared.version.clone())
}

/// `faults`, with the ways out where the bundle lacks the version that the cluster holds.
pub(crate) fn lacking_held(mut faults: Faults, declared: &Declared, held: &str) -> Faults {
    let (name, key) = (&declared.name, declared.version_key());
    let mut help = format!(
        "the cluster has {name} {held}: to stay, set `{key}: {held}` and create the bundle again"
    );
    if is_behind(declared, held) {
        help += &format!("; `provision upgrade` moves it to {}", declared.version);
    }
    for fault in (faults.0.iter_mut()).filter(|fault| fault.message.starts_with("the bundle lacks"))
    {
        fault.help = Some(help.clone());
    }
    faults
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::addons::catalogue::SCHEMA;
    use crate::config::tests::load_with;

    /// The version, or the refusal. In `has`, `A>B` is an unfinished move; `*` before `wants` makes it the default.
    fn outcome(name: &str, has: &str, wants: &str, is_upgrade: bool) -> String {
        let settings = match name {
            "calico" | "cilium" | "antrea" | "flannel" => format!("network: {{plugin: {name}}}"),
            _ => format!("addons: {{{name}: {{}}}}"),
        };
        let mut declared = load_with(&SCHEMA, &settings, "").unwrap().addons.remove(0);
        declared.has_default_version = wants.starts_with('*');
        declared.version = wants.trim_start_matches('*').to_owned();
        let (from, version) = has.split_once('>').unwrap_or(("", has));
        let installed = (!has.is_empty()).then(|| Installed {
            version: parse(version),
            moving_from: parse(from),
        });
        let chosen = choose(&declared, installed.as_ref(), is_upgrade);
        let checked = installed.map_or(Ok(()), |installed| installed.check(&declared, &chosen));
        checked.map_or_else(|problem| problem.help.unwrap(), |()| chosen)
    }

    #[test]
    fn a_version_holds_until_an_upgrade_or_the_file_moves_it_as_far_as_it_may() {
        #[rustfmt::skip]
        let rows = [
            ("cilium", "", "*1.20.0", false, "1.20.0"),
            ("cilium", "1.18.2", "*1.20.0", false, "1.18.2"),
            ("cilium", "1.19.2", "*1.20.0", true, "1.20.0"),
            ("cilium", "1.21.0", "*1.20.0", true, "1.21.0"),
            ("cilium", "1.18.2", "*1.20.0", true, "set `network.cilium.version` to the last patch of 1.19 "),
            ("cilium", "1.18.2", "1.20.0", false, "set `network.cilium.version` to the last patch of 1.19 "),
            ("cilium", "1.20.0", "1.19.6", false, "1.19.6"),
            ("cilium", "1.21.0", "1.19.6", false, "set `network.cilium.version` to the last patch of 1.20 "),
            ("cilium", "1.18.2>1.19.0", "1.20.0", false, "set `network.cilium.version` to the last patch of 1.19 "),
            ("cilium", "1.22.0", "2.0.0", false, "2.0.0"),
            ("cilium", "1.22.0", "2.1.0", false, "set `network.cilium.version` to the last patch of 1.23 "),
            ("calico", "3.28.0", "3.32.1", false, "3.32.1"),
            ("calico", "3.30.0", "3.33.0", false, "set `network.calico.version` to the last patch of 3.32 "),
            ("calico", "3.32.1", "3.32.0", false, "3.32.0"),
            ("calico", "3.32.1", "3.31.7", true, "set `network.calico.version: 3.32.1` to stay; only a backup"),
            ("calico", "3.31.7>3.32.1", "3.31.7", false, "3.31.7"),
            ("calico", "3.31.7>3.32.1", "*3.33.0", false, "3.32.1"),
            ("antrea", "2.3.0", "2.7.0", false, "2.7.0"),
            ("antrea", "2.2.0", "2.7.0", false, "set `network.antrea.version` to the last patch of 2.6 "),
            ("flannel", "0.28.9", "0.25.0", false, "0.25.0"),
            ("cert-manager", "1.19.0", "1.21.1", false, "set `addons.cert-manager.version` to the last patch of 1.20 "),
            ("metallb", "0.16.1", "0.15.3", false, "set `addons.metallb.version: 0.16.1` to stay; or remove"),
            ("metallb", "?", "*0.16.1", false, "set `addons.metallb.version` to the one"),
            ("metallb", "?", "0.15.3", false, "0.15.3"),
        ];
        for (name, has, wants, is_upgrade, expected) in rows {
            let found = outcome(name, has, wants, is_upgrade);
            assert!(
                found.starts_with(expected),
                "{name} {has} to {wants}: {found}"
            );
        }
    }

    #[test]
    fn objects_tell_a_version_that_was_not_recorded() {
        let pod = |image: &str| json!({"spec": {"template": {"spec": {"containers": [{"image": image}]}}}});
        let marked = |key: &str| json!({"metadata": {"annotations": {key: "v1.5.1"}}});
        for (live, expected) in [
            (pod("registry:5000/calico/node:v3.31.7@sha256:ab"), "3.31.7"),
            (pod("busybox:lab"), ""),
            (marked("gateway.networking.k8s.io/bundle-version"), "1.5.1"),
            (marked("controller-gen.kubebuilder.io/version"), ""),
        ] {
            assert_eq!(shown_by(&live), parse(expected), "{live}");
        }
    }
}
