//! What a plan's changes do to a running cluster. A change is an imperative phrase, and its verb tells.

use indexmap::{IndexMap, IndexSet};

use super::tally::Tally;
use crate::base::event::{Change, NO_RETURN, Outcome, Overview};

const API_SERVER: &str = "API server";
const EVERY_POD: &str = "every pod";
/// What a new host starts for the first time, though a handler calls that a restart.
const INSTALLED: [&str; 9] = [
    API_SERVER,
    "controller manager",
    "scheduler",
    "kube-vip",
    "etcd",
    "kubelet",
    "runtime",
    "containerd",
    "crio",
];
/// What a promoted node starts for the first time.
const CONTROL_PLANE: [&str; 4] = [API_SERVER, "controller manager", "scheduler", "kube-vip"];
const WORKLOADS: [&str; 3] = ["Deployment ", "DaemonSet ", "StatefulSet "];

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Kind {
    Restart,
    Stop,
    Reboot,
    Drain,
    Evict,
    /// Of a workload, whose pods may then be replaced.
    Update,
    Delete,
    /// Of data.
    Lose,
}

/// `text` up to the first of `marks`.
fn before<'a>(text: &'a str, marks: &[&str]) -> &'a str {
    let end = marks.iter().filter_map(|mark| text.find(mark)).min();
    end.and_then(|end| text.get(..end)).unwrap_or(text)
}

/// The names in "the kubelet, the API server and the scheduler, for some reason".
fn components(list: &str) -> Vec<String> {
    let mut parts = list.split(", ").flat_map(|part| part.split(" and "));
    let first = parts.next();
    let others = parts.take_while(|part| part.starts_with("the ") || *part == EVERY_POD);
    let name = |part: &str| {
        let part = part.trim_start_matches("the ").trim_end_matches(" again");
        match part.trim_end_matches(".service") {
            "kube-apiserver" => API_SERVER.to_owned(),
            name => name.to_owned(),
        }
    };
    first.into_iter().chain(others).map(name).collect()
}

/// `pod` may end with what is lost, in brackets.
fn eviction(pod: &str) -> Vec<(Kind, String)> {
    let name = before(pod, &[" ("]).to_owned();
    let mut all = vec![(Kind::Drain, String::new()), (Kind::Evict, name)];
    all.extend(pod.contains(" (").then(|| (Kind::Lose, pod.to_owned())));
    all
}

/// Each effect of one change, with what it acts on.
pub(super) fn of(task: &str, change: &Change) -> Vec<(Kind, String)> {
    // What a command does, only the name of its task says.
    let phrase = match change.summary.starts_with("run ") {
        true => task.rsplit(" : ").next().unwrap_or(task),
        false => change.summary.as_str(),
    };
    if let Some(pod) = phrase.strip_prefix("ignore the PodDisruptionBudget and delete ") {
        let mut all = eviction(pod);
        let name = before(pod, &[" ("]);
        all.push((Kind::Delete, format!("{name} past its PodDisruptionBudget")));
        return all;
    }
    let (verb, rest) = phrase.split_once(' ').unwrap_or((phrase, ""));
    let one = |kind, what: &str| vec![(kind, what.to_owned())];
    let each = |kind: Kind, list: &str| {
        Vec::from_iter(components(list).into_iter().map(|name| (kind, name)))
    };
    match verb.to_lowercase().as_str() {
        "reboot" => one(Kind::Reboot, ""),
        "drain" => one(Kind::Drain, ""),
        "cordon" if task.starts_with("drain") => one(Kind::Drain, ""),
        _ if rest.is_empty() => Vec::new(),
        "restart" => each(Kind::Restart, rest),
        "stop" => each(Kind::Stop, rest),
        "move" => match rest.rsplit_once(" to ") {
            // An addon moves from one version to another, and its objects say the rest.
            Some((what, to)) if semver::Version::parse(to).is_ok() && !what.contains(" from ") => {
                each(Kind::Restart, what)
            }
            _ => Vec::new(),
        },
        "evict" => eviction(rest),
        "update" if WORKLOADS.iter().any(|kind| rest.starts_with(kind)) => one(Kind::Update, rest),
        "remove" if rest.starts_with("the data in ") => one(Kind::Lose, rest),
        "delete" | "remove" | "uninstall" => one(Kind::Delete, before(rest, &[", ", "; "])),
        "replace" => one(Kind::Delete, &format!("{rest} (to create it again)")),
        "lose" | "discard" => one(Kind::Lose, rest),
        "leave" => match rest.strip_prefix("behind ") {
            Some(what) => one(Kind::Lose, before(what, &[": "])),
            None => Vec::new(),
        },
        _ => Vec::new(),
    }
}

/// The effects of a whole plan, in the order of its steps.
pub(super) struct Effects<'a> {
    pub cluster: &'a Overview,
    tally: &'a Tally,
    /// With no host, it is the cluster's as a whole.
    found: IndexMap<(Kind, String), IndexSet<&'a str>>,
}

impl<'a> Effects<'a> {
    /// `None` unless the plan has come as far as to know its cluster.
    pub(super) fn gather(tally: &'a Tally) -> Option<Self> {
        let cluster = tally.overview.as_ref()?;
        let mut found: IndexMap<(Kind, String), IndexSet<&str>> = IndexMap::new();
        for (step, task, outcome) in tally.in_order() {
            let Outcome::Changed(changes) = outcome else {
                continue;
            };
            let host = step.host.as_deref();
            let is_among = |hosts: &[String]| hosts.iter().any(|it| Some(it.as_str()) == host);
            for (kind, what) in changes.iter().flat_map(|change| of(task, change)) {
                let is_ours = INSTALLED.contains(&what.as_str()) || what.starts_with("provision-");
                let is_new = (is_ours && is_among(&cluster.new_hosts))
                    || (what == "etcd" && is_among(&cluster.new_etcd))
                    || (CONTROL_PLANE.contains(&what.as_str())
                        && is_among(&cluster.new_control_planes));
                let is_first_start = is_new && kind == Kind::Restart;
                if !is_first_start {
                    found.entry((kind, what)).or_default().extend(host);
                }
            }
        }
        Some(Self {
            cluster,
            tally,
            found,
        })
    }

    /// What `kind` acts on, each with its hosts.
    pub(super) fn list(&self, kind: Kind) -> Vec<(&str, Vec<&str>)> {
        let mut all = Vec::new();
        for ((_, what), hosts) in self.found.iter().filter(|(key, _)| key.0 == kind) {
            all.push((what.as_str(), Vec::from_iter(hosts.iter().copied())));
        }
        all
    }

    pub(super) fn hosts(&self, kind: Kind) -> Vec<&str> {
        let all = self.list(kind).into_iter().flat_map(|(_, hosts)| hosts);
        IndexSet::<&str>::from_iter(all).into_iter().collect()
    }

    pub(super) fn points_of_no_return(&self) -> Vec<&str> {
        let all = self.tally.warnings.iter();
        all.filter_map(|text| text.strip_prefix(NO_RETURN))
            .collect()
    }

    pub(super) fn warnings(&self) -> Vec<&str> {
        let all = self.tally.warnings.iter().map(String::as_str);
        all.filter(|text| !text.starts_with(NO_RETURN)).collect()
    }

    /// Whether a step failed or never ran, so that there may be more.
    pub(super) fn is_incomplete(&self) -> bool {
        !self.tally.is_whole()
    }

    pub(super) fn unknown(&self) -> usize {
        self.tally.total.unknown
    }

    /// The hosts whose reboot hangs on what an update brings.
    pub(super) fn may_reboot(&self) -> Vec<&str> {
        let mut hosts = Vec::new();
        for (step, task, outcome) in self.tally.in_order() {
            if matches!(outcome, Outcome::Unknown(_)) && task == "reboot" {
                hosts.extend(step.host.as_deref());
            }
        }
        hosts
    }

    /// Whether one of `names` is down on `host` at some time.
    fn interrupts(&self, host: &str, names: &[&str]) -> bool {
        self.found.iter().any(|((kind, what), hosts)| {
            let is_it =
                matches!(kind, Kind::Restart | Kind::Stop) && names.contains(&what.as_str());
            (is_it || *kind == Kind::Reboot) && hosts.contains(host)
        })
    }

    fn stops_everywhere(&self, name: &str, among: &[&str]) -> bool {
        let stopped = self.found.get(&(Kind::Stop, name.to_owned()));
        stopped.is_some_and(|hosts| {
            hosts.is_empty() || (!among.is_empty() && among.iter().all(|it| hosts.contains(*it)))
        })
    }

    /// Those of `hosts` that serve before the run, and so can stand in for another.
    fn serving<'h>(&self, hosts: &'h [String], promoted: &[String]) -> Vec<&'h str> {
        let new = &self.cluster.new_hosts;
        let old = (hosts.iter()).filter(|host| !new.contains(host) && !promoted.contains(host));
        old.map(String::as_str).collect()
    }

    fn api_outage(&self) -> Option<String> {
        let cluster = self.cluster;
        let servers = self.serving(&cluster.control_planes, &cluster.new_control_planes);
        let members = self.serving(&cluster.etcd, &cluster.new_etcd);
        if self.stops_everywhere(EVERY_POD, &servers) {
            return Some("the API and the pods stop".to_owned());
        }
        if self.stops_everywhere(API_SERVER, &servers) {
            return Some("the API is down while every API server is stopped".to_owned());
        }
        let why = match servers.as_slice() {
            [only] if self.interrupts(only, &[API_SERVER, "control plane's pods", EVERY_POD]) => {
                "the only API server restarts"
            }
            _ if !members.iter().any(|host| self.interrupts(host, &["etcd"])) => return None,
            _ if members.len() == 1 => "the only etcd member restarts",
            _ if members.len() == 2 => "either of the two etcd members restarts",
            _ => return None,
        };
        Some(format!("the API is down while {why}"))
    }

    /// What cannot be done host by host with the others standing in.
    pub(super) fn outages(&self) -> Vec<String> {
        let cluster = self.cluster;
        if cluster.is_new {
            return Vec::new();
        }
        let mut outages = Vec::from_iter(self.api_outage());
        for host in self.hosts(Kind::Evict) {
            let is_alone = match cluster.workers.as_slice() {
                [] => {
                    cluster.control_planes == [host]
                        || cluster.leaving.iter().any(|name| name == host)
                }
                workers => workers == [host],
            };
            if is_alone {
                outages.push(format!("no other worker takes the pods of {host}"));
            }
        }
        let drained = self.hosts(Kind::Drain);
        for host in self.hosts(Kind::Reboot) {
            if !drained.contains(&host) && cluster.workers.iter().any(|name| name == host) {
                outages.push(format!("the pods of {host} stop while it reboots"));
            }
        }
        outages
    }
}
