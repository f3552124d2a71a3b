//! The releases that an upgrade passes through, by the planner's rules.

use std::collections::BTreeMap;

use semver::Version;

use crate::artifacts::release::Release;
use crate::artifacts::release::rules::{Minor, etcd_floor, plain};
use crate::base::problem::Problem;

/// What a cluster runs now.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Start {
    minor: Minor,
    pub exact: Option<Version>,
}

impl std::str::FromStr for Start {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let text = text.strip_prefix('v').unwrap_or(text);
        let exact = Version::parse(text).ok();
        let first = exact.clone().or_else(|| format!("{text}.0").parse().ok());
        let minor = Minor::of(&first.ok_or("write a version such as 1.33 or 1.33.4")?);
        Ok(Self { minor, exact })
    }
}

fn etcd(release: &Release) -> Option<&Version> {
    Some(&release.component("etcd")?.version)
}

/// Oldest first: the start itself, a release for each minor between, any that etcd needs, and `target`.
pub(crate) fn releases<'a>(
    available: &'a [Release],
    start: Option<&Start>,
    target: &'a Release,
) -> Result<Vec<&'a Release>, Problem> {
    let Some(start) = start else {
        return Ok(vec![target]);
    };
    let (goal, line) = (&target.version, start.minor);
    let is_later = |exact: &Version| plain(exact) > plain(goal);
    if line > Minor::of(goal) || start.exact.as_ref().is_some_and(is_later) {
        let message = format!("--from names a later release than {goal}");
        return Err(Problem::new(message).help("give the version that the cluster runs now"));
    }
    let gap = |what: String| {
        problem!("the way to {goal} leads through {what}, and no usable release has that")
            .help("use a source or an artifacts.catalogue that has one")
    };
    let is_usable =
        |release: &&Release| release.version.pre.is_empty() && release.withdrawn().is_none();
    let usable = || available.iter().filter(is_usable);
    let newest = |line| usable().rfind(|release| Minor::of(&release.version) == line);
    let exact = available
        .iter()
        .find(|release| Some(&release.version) == start.exact.as_ref());
    let is_vague = start.exact.is_none() && line < Minor::of(goal);
    let mut chosen = vec![target];
    chosen.extend(exact.or(newest(line).filter(|_| is_vague)));
    let mut between = line.next();
    while between < Minor::of(goal) {
        chosen.push(newest(between).ok_or_else(|| gap(format!("Kubernetes {between}")))?);
        between = between.next();
    }
    // Without the very release, the cluster may have any etcd that its minor came with.
    let of_minor = available
        .iter()
        .filter(|release| Minor::of(&release.version) == line);
    let possible = of_minor.chain(chosen.iter().copied()).filter_map(etcd);
    let runs = exact.and_then(etcd).or(possible.min());
    if let Some((runs, wanted)) = runs.zip(etcd(target)) {
        let mut line = Minor::of(runs);
        while line < Minor::of(wanted) {
            let floor = etcd_floor(line.next()).unwrap_or(Version::new(line.0, line.1, 0));
            let suits = |etcd: &Version| Minor::of(etcd) == line && plain(etcd) >= floor;
            let has_it = |release: &&Release| etcd(release).is_some_and(suits);
            if !suits(runs) && !chosen.iter().any(has_it) {
                let found = usable()
                    .filter(has_it)
                    .max_by_key(|release| release.version <= *goal);
                chosen.push(found.ok_or_else(|| gap(format!("etcd {floor} or a later {line}")))?);
            }
            line = line.next();
        }
    }
    let by_version = chosen.into_iter().map(|r| (&r.version, r));
    Ok(BTreeMap::from_iter(by_version).into_values().collect())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::artifacts::release::tests::release_text;

    #[test]
    fn upstream_has_a_route_from_each_of_its_releases() {
        let (catalogue, at) = (
            crate::artifacts::release::Catalogue::built_in().unwrap(),
            crate::base::problem::Location::new("", 0),
        );
        let all = crate::artifacts::upstream::releases(&catalogue, &Default::default(), &[], &at);
        for from in &all {
            let start = from.version.to_string().parse().unwrap();
            let route = releases(&all, Some(&start), all.last().unwrap()).unwrap();
            assert!(route.contains(&from), "{}", from.version);
        }
    }

    #[test]
    fn a_route_has_each_minor_and_the_etcd_that_the_next_demands() {
        let release = |(version, etcd): (&str, &str)| {
            let (sum, digest) = ("a".repeat(64), format!("sha256:{}", "a".repeat(64)));
            let text = release_text(version, &sum, 1, &digest);
            let mut release = Release::parse(&text, "r.yaml".as_ref()).unwrap();
            release.components.get_mut("etcd").unwrap().version = etcd.parse().unwrap();
            release
        };
        let available = [
            ("1.32.1", "3.5.16"),
            ("1.32.9", "3.5.32"),
            ("1.33.1", "3.5.21"),
            ("1.33.4", "3.5.21"),
            ("1.34.1", "3.6.4"),
            ("1.34.3", "3.6.5"),
        ]
        .map(release);
        for (from, expected) in [
            ("1.34.1", "1.34.1 1.34.3"),
            ("1.34", "1.34.3"),
            ("v1.32.9", "1.32.9 1.33.4 1.34.3"),
            ("1.32", "1.32.9 1.33.4 1.34.3"),
            ("1.33.1", "1.32.9 1.33.1 1.34.3"),
            ("1.33.2", "1.32.9 1.34.3"),
            ("1.30.0", "leads through Kubernetes 1.31"),
            ("1.34.4", "a later release"),
            ("2.0", "a later release"),
        ] {
            match releases(&available, Some(&from.parse().unwrap()), &available[5]) {
                Ok(all) => {
                    let versions =
                        Vec::from_iter(all.iter().map(|release| release.version.to_string()));
                    assert_eq!(versions.join(" "), expected, "{from}");
                }
                Err(problem) => assert!(problem.message.contains(expected), "{from}: {problem}"),
            }
        }
    }
}
