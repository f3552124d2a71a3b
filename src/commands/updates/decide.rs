//! Which releases are offered, as a pure function of what runs, the catalogue and the bundle.

use std::collections::BTreeMap;

use semver::Version;

use super::running::{Host, Running};
use super::{Update, Updates};
use crate::artifacts::release::rules::{self, Minor, plain};
use crate::artifacts::release::{Catalogue, Marks, Release};
use crate::base::problem::Problem;

const NAMED_HOSTS: usize = 3;

struct Candidate<'a> {
    version: &'a Version,
    components: BTreeMap<String, Version>,
    marks: &'a Marks,
    /// If the bundle has it.
    release: Option<&'a Release>,
}

/// Oldest first. The bundle's account of a release counts before the catalogue's.
fn candidates<'a>(catalogue: &'a Catalogue, bundled: &'a [Release]) -> Vec<Candidate<'a>> {
    let catalogued = catalogue.entries().map(|entry| Candidate {
        version: &entry.version,
        components: entry.components.clone(),
        marks: &entry.marks,
        release: None,
    });
    let bundled = bundled.iter().map(|release| Candidate {
        version: &release.version,
        components: (release.components.iter())
            .map(|(name, part)| (name.clone(), part.version.clone()))
            .collect(),
        marks: &release.marks,
        release: Some(release),
    });
    let all = catalogued.chain(bundled).map(|c| (c.version, c));
    let all = BTreeMap::from_iter(all).into_values();
    all.filter(|c| c.version.pre.is_empty()).collect()
}

/// `faults` gives what else stands in a release's way, in the cluster's file or the bundle.
pub(crate) fn updates(
    running: &Running,
    catalogue: &Catalogue,
    bundled: &[Release],
    faults: impl Fn(&Version, Option<&Release>) -> Vec<Problem>,
) -> Updates {
    let (current, unfinished) = (running.current_build(), running.is_unfinished());
    let is_update = |candidate: &&Candidate<'_>| {
        let is_newer = |name: &str| {
            let wanted = candidate.components.get(name).map(plain);
            running.versions(name).any(|runs| Some(runs) < wanted)
        };
        *candidate.version > current
            || (*candidate.version == current
                && candidate.release.is_some()
                && (unfinished || is_newer("etcd") || is_newer("containerd") || is_newer("cri-o")))
    };
    let all = candidates(catalogue, bundled);
    let (mut available, mut not_offered) = (Vec::new(), Vec::new());
    for minor in [Minor::of(&current), Minor::of(&current).next()] {
        let of_minor = all
            .iter()
            .filter(|candidate| Minor::of(candidate.version) == minor);
        for candidate in of_minor.filter(is_update).rev() {
            let mut reasons = reasons(running, candidate, bundled);
            let faults = faults(candidate.version, candidate.release).into_iter();
            reasons.extend(faults.map(|mut fault| {
                fault.help = None;
                fault.to_string()
            }));
            let update = Update {
                version: candidate.version.clone(),
                changes: running.changes(&candidate.components, candidate.release, bundled),
                warnings: candidate.release.map(Release::advice).unwrap_or_default(),
                reasons,
            };
            if update.reasons.is_empty() {
                available.push(update);
                break;
            }
            not_offered.push(update);
        }
    }
    not_offered.sort_by(|a, b| a.version.cmp(&b.version));
    Updates {
        current,
        unfinished,
        available,
        not_offered,
    }
}

fn reasons(running: &Running, candidate: &Candidate<'_>, bundled: &[Release]) -> Vec<String> {
    let mut reasons = Vec::from_iter(candidate.marks.withdrawn(candidate.version));
    let mut by_objection = BTreeMap::<String, Vec<&str>>::new();
    for host in &running.hosts {
        for why in objections(host, candidate) {
            by_objection.entry(why).or_default().push(&host.record.name);
        }
    }
    let of_hosts = by_objection.iter();
    reasons.extend(of_hosts.map(|(why, hosts)| format!("{}: {why}", some_of(hosts))));
    let Some(release) = candidate.release else {
        reasons.push("not in the bundle".to_owned());
        return reasons;
    };
    reasons.extend(etcd_gap(running, release, bundled));
    if !running.silent.is_empty() {
        let silent = some_of(&Vec::from_iter(running.silent.iter().map(String::as_str)));
        reasons.push(format!(
            "{silent} did not answer, so it may not suit every host"
        ));
    }
    reasons
}

fn objections(host: &Host, candidate: &Candidate<'_>) -> Vec<String> {
    let (facts, minor) = (&host.facts, Minor::of(candidate.version));
    let mut found = match candidate.release {
        Some(release) => release.objections(&facts.machine, &facts.os),
        None => candidate
            .marks
            .objections(candidate.version, &facts.machine, &facts.os),
    };
    let on_v1 = host.record.is_node() && !facts.cgroup_v2;
    if on_v1 && !host.allows_cgroup_v1 && rules::refuses_cgroup_v1(minor) {
        found.push(format!(
            "Kubernetes {minor} refuses cgroup v1, unless the kubelet's failCgroupV1 is false"
        ));
    }
    let newest = ["kube-apiserver", "kubelet"].map(|name| host.version(name));
    let of_units = ["etcd", "containerd", "cri-o"]
        .map(|name| (name, host.version(name), candidate.components.get(name)));
    let of_kubernetes = (
        "Kubernetes",
        newest.into_iter().flatten().max(),
        Some(candidate.version),
    );
    for (what, runs, wanted) in [of_kubernetes].into_iter().chain(of_units) {
        if let Some((runs, wanted)) = runs.zip(wanted)
            && plain(&runs) > plain(wanted)
        {
            found.push(format!("it would be a downgrade from {what} {runs}"));
        }
    }
    found
}

/// etcd moves one minor at a time, from a least patch. Any usable release may lend that step.
fn etcd_gap(running: &Running, release: &Release, bundled: &[Release]) -> Option<String> {
    let etcd = |release: &Release| Some(plain(&release.component("etcd")?.version));
    let (oldest, goal) = (running.versions("etcd").min()?, etcd(release)?);
    let usable = bundled.iter().filter(|other| other.withdrawn().is_none());
    let within_reach = Vec::from_iter(usable.filter_map(etcd).chain([oldest.clone()]));
    // The search ends at the first line that nothing covers.
    let lines = std::iter::successors(Some(Minor::of(&oldest)), |line| Some(line.next()));
    lines.take_while(|line| *line < Minor::of(&goal)).find_map(|line| {
        let floor = rules::etcd_floor(line.next()).unwrap_or(Version::new(line.0, line.1, 0));
        let serves = |version: &Version| Minor::of(version) == line && *version >= floor;
        (!within_reach.iter().any(serves)).then(|| {
            format!("etcd {goal} needs {floor} or a later {line} first, and no usable release in the bundle has that")
        })
    })
}

fn some_of(hosts: &[&str]) -> String {
    match hosts.split_at_checked(NAMED_HOSTS) {
        Some((named, rest)) if !rest.is_empty() => {
            format!("{} and {} more", named.join(", "), rest.len())
        }
        _ => hosts.join(", "),
    }
}
