//! Moves a model of the cluster to the target, and records each move as a wave.

use std::collections::BTreeMap;

use semver::Version;

use super::{At, Host, Observed, PlannedWave, Refusal, Versions, Work};
use crate::artifacts::release::rules::{self, Minor, NODE_LAG, plain};
use crate::host::installed::Part;

const GAP_HELP: &str = "add such a release to the bundle or to artifacts.catalogue";

fn refuse<T>(reason: String, help: &str) -> Result<T, Refusal> {
    let help = help.to_owned();
    Err(Refusal { reason, help })
}

fn minor(at: &At) -> Minor {
    Minor::of(&at.version)
}

/// A killed move has put `line` in place, and nobody has seen it work.
fn is_unproven(at: &At, line: Minor) -> bool {
    minor(at) == line && at.moving_to.as_ref().map(Minor::of) == Some(line)
}

fn version_for(release: &Versions, part: Part) -> &Version {
    match part {
        Part::Etcd => &release.etcd,
        _ => &release.kubernetes,
    }
}

struct Planner<'a> {
    runtime: &'a str,
    cluster: Observed,
    target: &'a Versions,
    available: &'a [Versions],
    waves: Vec<PlannedWave>,
}

/// The waves that take `observed` to `target`, by way of `available` releases where the rules
/// allow no direct move. `runtime` is the name of the nodes' container runtime.
pub(crate) fn plan(
    runtime: &str,
    observed: &Observed,
    target: &Versions,
    available: &[Versions],
) -> Result<Vec<PlannedWave>, Refusal> {
    refuse_downgrades(runtime, observed, target)?;
    let mut planner = Planner {
        runtime,
        cluster: observed.clone(),
        target,
        available,
        waves: Vec::new(),
    };
    planner.etcd()?;
    planner.control_plane()?;
    planner.nodes()?;
    Ok(planner.waves)
}

fn refuse_downgrades(runtime: &str, observed: &Observed, target: &Versions) -> Result<(), Refusal> {
    for host in &observed.hosts {
        let version = |part| host.part(part).map(|at| &at.version);
        for (what, runs, wanted) in [
            ("Kubernetes", version(Part::ApiServer), &target.kubernetes),
            ("Kubernetes", version(Part::Controllers), &target.kubernetes),
            ("the kubelet", version(Part::Node), &target.kubernetes),
            ("etcd", version(Part::Etcd), &target.etcd),
            (runtime, host.runtime.as_ref(), &target.runtime),
        ] {
            if let Some(runs) = runs.filter(|runs| plain(runs) > plain(wanted)) {
                let name = &host.name;
                return refuse(
                    format!("{name} runs {what} {runs}, so {wanted} would be a downgrade"),
                    "the file, its bundle or this version of provision is stale: choose a later release; only `reset`, then restoring a file from `etcd backup`, leads back",
                );
            }
        }
    }
    Ok(())
}

impl Planner<'_> {
    fn lines(&self, part: Part) -> impl Iterator<Item = Minor> {
        let hosts = self.cluster.hosts.iter();
        hosts.filter_map(move |host| host.part(part).map(minor))
    }

    /// The oldest line of a part that is never more than two lines at once.
    fn oldest(&self, part: Part, what: &str) -> Result<Option<Minor>, Refusal> {
        match (self.lines(part).min(), self.lines(part).max()) {
            (Some(oldest), Some(newest)) if newest > oldest.next() => refuse(
                format!("{what} runs as both {oldest} and {newest}, which no rule allows"),
                "replace the hosts that are behind",
            ),
            (oldest, _) => Ok(oldest),
        }
    }

    /// A move that was under way comes first, since that host may be down. etcd's leader is last.
    fn hosts_where(&self, part: Part, wanted: impl Fn(&Host, &At) -> bool) -> Vec<Host> {
        let all = self.cluster.hosts.iter();
        let found = all.filter(|host| host.part(part).is_some_and(|at| wanted(host, at)));
        let mut found: Vec<Host> = found.cloned().collect();
        found.sort_by_key(|host| {
            let waits = host.part(part).is_some_and(|at| at.moving_to.is_none());
            (waits, part == Part::Etcd && host.etcd_leads)
        });
        found
    }

    /// The release to pass through in `line`: the target, or else the newest that downgrades nothing.
    fn release_in(
        &self,
        part: Part,
        line: Minor,
        least: Option<Version>,
    ) -> Result<Versions, Refusal> {
        if line == Minor::of(version_for(self.target, part)) {
            return Ok(self.target.clone());
        }
        let parts: &[Part] = match part {
            Part::Etcd => &[Part::Etcd],
            _ => &[Part::ApiServer, Part::Controllers, Part::Node],
        };
        let hosts = self.cluster.hosts.iter();
        let running = hosts.flat_map(|host| parts.iter().filter_map(|part| host.part(*part)));
        let running = running.filter(|at| minor(at) == line);
        let least = running.map(|at| plain(&at.version)).chain(least).max();
        let fitting = self.available.iter().filter(|release| {
            let version = version_for(release, part);
            Minor::of(version) == line
                && least.as_ref().is_none_or(|least| plain(version) >= *least)
        });
        let Some(release) = fitting.max_by_key(|release| version_for(release, part)) else {
            let what = if part == Part::Etcd {
                "etcd"
            } else {
                "Kubernetes"
            };
            let least = least.map_or(String::new(), |least| format!(", at {least} or later"));
            let goal = version_for(self.target, part);
            return refuse(
                format!(
                    "the way to {what} {goal} leads through {line}{least}, and no usable release has that"
                ),
                GAP_HELP,
            );
        };
        let runtime = self.target.runtime.clone();
        Ok(Versions {
            runtime,
            ..release.clone()
        })
    }

    /// The fewest releases whose containerd leads from `from` to the target's.
    fn runtime_stops(&self, from: &Version) -> Result<Vec<Versions>, Refusal> {
        let goal = &self.target.runtime;
        let (mut line, mut stops) = (Minor::of(from), Vec::new());
        while self.runtime == "containerd" && !rules::containerd_may_follow(line, Minor::of(goal)) {
            let fitting = self.available.iter().filter(|release| {
                let next = Minor::of(&release.runtime);
                next > line && rules::containerd_may_follow(line, next)
            });
            let Some(stop) = fitting.max_by_key(|release| &release.runtime) else {
                return refuse(
                    format!(
                        "containerd cannot go from {line} straight to {goal}, and no usable release has the minor that follows {line}"
                    ),
                    GAP_HELP,
                );
            };
            line = Minor::of(&stop.runtime);
            stops.push(stop.clone());
        }
        Ok(stops)
    }

    fn note(&mut self, work: Work, to: &Versions, hosts: Vec<Host>) -> Result<(), Refusal> {
        let Some(part) = work.part().filter(|_| !hosts.is_empty()) else {
            return Ok(());
        };
        let mut runtime_stops = BTreeMap::new();
        for host in hosts.iter().filter(|_| part == Part::Node) {
            if let Some(runs) = &host.runtime {
                runtime_stops.insert(host.name.clone(), self.runtime_stops(runs)?);
            }
        }
        let (version, before) = (version_for(to, part), self.lines(part).min());
        let line = Minor::of(version);
        let point_of_no_return = match part {
            _ if before >= Some(line) => None,
            Part::Etcd => Some(format!(
                "once its last member runs {line}, etcd moves its data to that version"
            )),
            Part::ApiServer => Some(format!(
                "once an API server of {line} is ready, it writes data that older ones may not read"
            )),
            _ => None,
        };
        let hosts: Vec<String> = hosts.into_iter().map(|host| host.name).collect();
        let moved = std::collections::BTreeSet::from_iter(&hosts);
        for host in &mut self.cluster.hosts {
            if !moved.contains(&host.name) {
                continue;
            }
            let place = match part {
                Part::Etcd => {
                    host.etcd_is_down = false;
                    &mut host.etcd
                }
                Part::ApiServer => &mut host.api_server,
                Part::Controllers => &mut host.controllers,
                Part::Node => {
                    host.runtime = Some(to.runtime.clone());
                    &mut host.node
                }
            };
            *place = Some(At {
                version: version.clone(),
                on_target: to == self.target,
                moving_to: None,
            });
        }
        self.waves.push(PlannedWave {
            work,
            to: to.clone(),
            hosts,
            runtime_stops,
            point_of_no_return,
        });
        Ok(())
    }

    /// A wave that later ones rest on, so that no host can be left out of it.
    fn require(
        &mut self,
        work: Work,
        line: Minor,
        least: Option<Version>,
        wanted: impl Fn(&Host, &At) -> bool,
    ) -> Result<(), Refusal> {
        let Some(part) = work.part() else {
            return Ok(());
        };
        let hosts = self.hosts_where(part, wanted);
        if hosts.is_empty() {
            return Ok(());
        }
        let to = self.release_in(part, line, least)?;
        if let Some(host) = hosts.iter().find(|host| !host.selected) {
            let (name, version) = (&host.name, version_for(&to, part));
            return refuse(
                format!("{name} is left out, but its {part} must move to {version} first"),
                "include that host; `--control-plane-only` selects every control plane and etcd host",
            );
        }
        let first = hosts.first().map(|host| &host.name);
        let mut all = self.cluster.hosts.iter();
        if let Some(down) = all.find(|host| host.etcd_is_down && Some(&host.name) != first)
            && part == Part::Etcd
        {
            return refuse(
                format!(
                    "etcd on {} is down, so no other member can be spared",
                    down.name
                ),
                "repair or remove it first",
            );
        }
        self.note(work, &to, hosts)
    }

    fn etcd(&mut self) -> Result<(), Refusal> {
        let (work, goal) = (Work::Rolling(Part::Etcd), Minor::of(&self.target.etcd));
        let mut line = self.oldest(Part::Etcd, "etcd")?.unwrap_or(goal);
        while line < goal {
            let floor = rules::etcd_floor(line.next());
            let too_old = |at: &At| floor.as_ref().is_some_and(|floor| at.version < *floor);
            self.require(work, line, floor.clone(), |_, at| {
                minor(at) < line || too_old(at) || is_unproven(at, line)
            })?;
            line = line.next();
        }
        self.require(work, goal, None, |_, at| !at.is_done())
    }

    fn control_plane(&mut self) -> Result<(), Refusal> {
        let goal = Minor::of(&self.target.kubernetes);
        let mut line = self
            .oldest(Part::ApiServer, "the API server")?
            .unwrap_or(goal);
        loop {
            for part in [Part::ApiServer, Part::Controllers] {
                self.require(Work::Rolling(part), line, None, |_, at| {
                    match line == goal {
                        true => !at.is_done(),
                        false => minor(at) < line || is_unproven(at, line),
                    }
                })?;
            }
            if line >= goal {
                return Ok(());
            }
            self.catch_up(line)?;
            line = line.next();
        }
    }

    /// Brings to `line` only what the API servers would otherwise leave too far behind.
    fn catch_up(&mut self, line: Minor) -> Result<(), Refusal> {
        let too_old = |runs: Minor| runs.plus(NODE_LAG) < line.next();
        if self
            .cluster
            .proxy
            .as_ref()
            .map(Minor::of)
            .is_some_and(too_old)
        {
            let to = self.release_in(Part::Node, line, None)?;
            self.cluster.proxy = Some(to.kubernetes.clone());
            self.addons(to);
        }
        for (work, control_plane) in [(Work::Rolling(Part::Node), true), (Work::Workers, false)] {
            self.require(work, line, None, |host, at| {
                host.api_server.is_some() == control_plane
                    && (too_old(minor(at)) || (host.selected && is_unproven(at, line)))
            })?;
        }
        Ok(())
    }

    fn addons(&mut self, to: Versions) {
        self.waves.push(PlannedWave {
            work: Work::Addons,
            to,
            hosts: Vec::new(),
            runtime_stops: BTreeMap::new(),
            point_of_no_return: None,
        });
    }

    fn nodes(&mut self) -> Result<(), Refusal> {
        let due = |control_plane: bool| {
            self.hosts_where(Part::Node, |host, at| {
                host.api_server.is_some() == control_plane && host.selected && !at.is_done()
            })
        };
        let (control_planes, workers) = (due(true), due(false));
        self.note(Work::Rolling(Part::Node), self.target, control_planes)?;
        let mut hosts = self.cluster.hosts.iter();
        if hosts.all(|host| host.selected || host.api_server.is_none()) {
            self.addons(self.target.clone());
        }
        self.note(Work::Workers, self.target, workers)
    }
}
