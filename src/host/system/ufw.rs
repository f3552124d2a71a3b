//! ufw's rules. Ours carry a comment, and no other is ever changed.

use std::collections::HashSet;
use std::net::IpAddr;

use ipnet::IpNet;

use super::firewall::{Openings, Traffic, protocol_name, range_text};
use crate::base::event::Change;
use crate::base::shell::Script;

const COMMENT: &str = "provision";
/// The comment as ufw records it. `clean/system.sh` has it too.
const RECORDED_COMMENT: &str = "comment=70726f766973696f6e";
/// A rule holds 15 ports, and a range counts twice.
const PORTS_IN_A_RULE: usize = 14;
const ANY: &str = "any";

/// What a rule matches, spelled as ufw records it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct Rule {
    is_route: bool,
    protocol: String,
    ports: String,
    to: String,
    from: String,
}

fn spelled(cidr: IpNet) -> String {
    match cidr.prefix_len() == cidr.max_prefix_len() {
        true => cidr.addr().to_string(),
        false => cidr.to_string(),
    }
}

fn anywhere(like: IpNet) -> IpNet {
    IpNet::new(like.addr(), 0).map_or(like, |all| all.trunc())
}

impl Rule {
    fn between(from: IpNet, to: IpNet) -> Self {
        Self {
            is_route: false,
            protocol: ANY.to_owned(),
            ports: ANY.to_owned(),
            to: spelled(to),
            from: spelled(from),
        }
    }

    /// With whether it is ours. A rule about a device, an application or a source port never is.
    fn recorded(line: &str) -> Option<(Self, bool)> {
        let words = Vec::from_iter(line.split_whitespace());
        let [action, protocol, ports, to, ANY, from, "in", comment @ ..] = words.as_slice() else {
            return None;
        };
        let rule = Self {
            is_route: action.starts_with("route:"),
            protocol: (*protocol).to_owned(),
            ports: (*ports).to_owned(),
            to: (*to).to_owned(),
            from: (*from).to_owned(),
        };
        Some((rule, comment == [RECORDED_COMMENT]))
    }

    fn words<'a>(&'a self, verb: Option<&'a str>) -> Vec<&'a str> {
        let mut words = vec!["ufw"];
        words.extend(self.is_route.then_some("route").into_iter().chain(verb));
        words.extend(["allow", "from", &self.from, "to", &self.to]);
        if self.ports != ANY {
            words.extend(["port", &self.ports, "proto", &self.protocol]);
        }
        words.extend(["comment", COMMENT]);
        words
    }
}

fn rules(openings: &Openings) -> Vec<Rule> {
    let mut rules = Vec::new();
    for (from, traffic) in &openings.incoming {
        let any = Rule::between(*from, anywhere(*from));
        match traffic {
            Traffic::Ports(protocol, ports) => {
                let ports = Vec::from_iter(ports.iter().map(|range| range_text(*range, ':')));
                rules.extend(ports.chunks(PORTS_IN_A_RULE).map(|ports| Rule {
                    protocol: protocol_name(*protocol).to_owned(),
                    ports: ports.join(","),
                    ..any.clone()
                }));
            }
            Traffic::To(range) => rules.push(Rule::between(*from, *range)),
            Traffic::Any => rules.push(any),
            // ufw has no name for it. Calico lets it in itself, ahead of ufw's chains.
            Traffic::Ipip => {}
        }
    }
    // ufw cannot match a translated address, so what may reach pods is in the chain of `forwarding`.
    for pods in &openings.pods {
        let inward = openings.exposes_pods.then_some((anywhere(*pods), *pods));
        let ways = [(*pods, anywhere(*pods))].into_iter().chain(inward);
        rules.extend(ways.map(|(from, to)| Rule {
            is_route: true,
            ..Rule::between(from, to)
        }));
    }
    rules
}

fn has_rule_for_all(recorded: &[String], is_route: bool) -> bool {
    let mut rules = recorded.iter().filter_map(|line| Rule::recorded(line));
    rules.any(|(rule, ours)| ours && rule.is_route == is_route && rule.from.ends_with("/0"))
}

/// Whether one of our `recorded` rules opens a port to all.
pub(crate) fn is_open_to_all(recorded: &[String]) -> bool {
    has_rule_for_all(recorded, false)
}

/// Whether one of them forwards to pods from anywhere.
pub(crate) fn exposes_pods(recorded: &[String]) -> bool {
    has_rule_for_all(recorded, true)
}

/// The commands that lead from the `recorded` rules to `openings`.
pub(crate) fn changes(openings: &Openings, recorded: &[String]) -> Vec<(Change, Script)> {
    commands(&rules(openings), recorded)
}

/// The commands that leave each of our `recorded` rules the sources that `narrow` makes of its own.
pub(crate) fn narrowing(
    recorded: &[String],
    narrow: impl Fn(IpNet) -> Vec<IpNet>,
) -> Vec<(Change, Script)> {
    let mut wanted = Vec::new();
    let rules = recorded.iter().filter_map(|line| Rule::recorded(line));
    for (rule, _) in rules.filter(|(_, ours)| *ours) {
        let single = rule.from.parse::<IpAddr>().ok().map(IpNet::from);
        match single.or(rule.from.parse::<IpNet>().ok()) {
            Some(source) => wanted.extend(narrow(source).into_iter().map(|from| Rule {
                from: spelled(from),
                ..rule.clone()
            })),
            None => wanted.push(rule),
        }
    }
    commands(&wanted, recorded)
}

/// Rules are added before stale ones are deleted.
fn commands(wanted: &[Rule], recorded: &[String]) -> Vec<(Change, Script)> {
    let existing = Vec::from_iter(recorded.iter().filter_map(|line| Rule::recorded(line)));
    // ufw would put ours in the place of a rule of the user's that matches the same.
    let present: HashSet<&Rule> = existing.iter().map(|(rule, _)| rule).collect();
    let added = wanted.iter().filter(|rule| !present.contains(rule));
    // What is open to all comes after the user's own rules, which may deny it.
    let added = added.map(|rule| rule.words((!rule.from.ends_with("/0")).then_some("prepend")));
    let stale = existing
        .iter()
        .filter(|(rule, ours)| *ours && !wanted.contains(rule));
    let all = added.chain(stale.map(|(rule, _)| rule.words(Some("delete"))));
    all.map(|words| (Change::new(words.join(" ")), Script::words(words)))
        .collect()
}
