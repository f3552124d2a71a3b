//! Which hosts a play is for, and in which batches.

use std::collections::HashSet;
use std::sync::Arc;

use super::Play;
use super::read::{ORDERS, STRATEGIES};
use crate::ansible::modules::Type;
use crate::ansible::role::task::texts;
use crate::ansible::role::{Controller, PlayHosts};
use crate::ansible::template::Scope;
use crate::base::event::Mode;
use crate::base::problem::Problem;

/// The sizes that `serial` gives to the batches of `total` hosts. Its last item repeats.
fn sizes(serial: &[String], total: usize) -> Option<Vec<usize>> {
    let size = |text: &String| match text.trim().strip_suffix('%') {
        Some(share) => Some((share.trim().parse::<usize>().ok()?.min(100) * total / 100).max(1)),
        None => match text.trim().parse::<i64>().ok()? {
            ..=0 => Some(total),
            count => usize::try_from(count).ok(),
        },
    };
    let given: Vec<usize> = serial.iter().map(size).collect::<Option<_>>()?;
    let last = given.last().copied().unwrap_or(total);
    let mut left = total;
    let taken = |size: usize| {
        let size = size.min(left);
        left -= size;
        (size > 0).then_some(size)
    };
    let endless = given.into_iter().chain(std::iter::repeat(last));
    Some(endless.map_while(taken).collect())
}

impl Play {
    /// The variables that a play's own keywords see.
    pub(super) fn scope(&self, controller: &Controller, mode: Mode) -> Scope {
        let base = (self.role).base(&controller.templar().without_host(), Some(controller), mode);
        self.role.context.scope(&base)
    }

    pub(super) fn title(&self, scope: &Scope) -> String {
        let title = self.name.as_ref().unwrap_or(&self.hosts);
        let rendered = title.read("name", Type::Any, scope).ok().flatten();
        texts(rendered.or(Some(title.value.clone()))).join(",")
    }

    pub(super) fn patterns(&self, scope: &Scope) -> Result<Vec<String>, Problem> {
        Ok(texts(self.hosts.read("hosts", Type::Any, scope)?))
    }

    /// The hosts that have not failed, and a warning for each part of the pattern that has none.
    pub(super) fn select(
        &self,
        controller: &Controller,
        limit: Option<&str>,
        scope: &Scope,
    ) -> Result<(Vec<String>, Vec<Problem>), Problem> {
        let placed = |mut problem: Problem| {
            problem.location.get_or_insert(self.hosts.at.clone());
            problem
        };
        let (inventory, patterns) = (controller.inventory(), self.patterns(scope)?);
        if patterns.is_empty() {
            return Ok(Default::default());
        }
        let chosen = inventory.select_leniently(&patterns.join(","));
        let chosen = chosen.map_err(placed)?;
        let allowed = limit.map(|limit| inventory.select_leniently(limit));
        let allowed = allowed.transpose()?;
        let allowed = allowed.map(|a| HashSet::<&str>::from_iter(a.hosts));
        let hosts = chosen.hosts.into_iter();
        let hosts = hosts.filter(|host| allowed.as_ref().is_none_or(|all| all.contains(host)));
        let mut hosts: Vec<String> = hosts.map(String::from).collect();
        let order = texts(self.batching.setting("order", ORDERS, scope)?).concat();
        if order.ends_with("sorted") {
            hosts.sort();
        }
        if order.starts_with("reverse") {
            hosts.reverse();
        } else if order == "shuffle" {
            fastrand::shuffle(&mut hosts);
        }
        Ok((hosts, chosen.unmatched.into_iter().map(placed).collect()))
    }

    pub(super) fn batches(
        &self,
        hosts: &[String],
        scope: &Scope,
    ) -> Result<Vec<PlayHosts>, Problem> {
        let read = |key, kind| self.batching.setting(key, kind, scope);
        let fault = |key: &str, fault: &str| {
            let written = self.batching.settings.get(key);
            problem!(written.map_or(&self.location, |w| &w.at), "`{key}` {fault}")
        };
        let sizes = sizes(&texts(read("serial", Type::Any)?), hosts.len());
        let sizes =
            sizes.ok_or_else(|| fault("serial", "takes numbers of hosts, or percentages"))?;
        let most = read("max_fail_percentage", Type::Text)?.unwrap_or_default();
        let most = most.as_str().map(|text| text.trim_end_matches('%').parse());
        let max_fail_percentage = most
            .transpose()
            .map_err(|_| fault("max_fail_percentage", "must be a number"))?;
        let strategy = read("strategy", STRATEGIES)?.unwrap_or_default();
        let (all, mut rest) = (Arc::from(hosts), hosts.iter().cloned());
        let play_hosts = |size| PlayHosts {
            all: Arc::clone(&all),
            batch: rest.by_ref().take(size).collect(),
            is_free: strategy.as_str().is_some_and(|s| !s.ends_with("linear")),
            max_fail_percentage,
        };
        Ok(sizes.into_iter().map(play_hosts).collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn serial_makes_ansibles_batches() {
        for (serial, total, expected) in [
            ("", 3, Some(vec![3])),
            ("2", 5, Some(vec![2, 2, 1])),
            ("1 30%", 8, Some(vec![1, 2, 2, 2, 1])),
            ("1%", 2, Some(vec![1, 1])),
            ("1 0", 4, Some(vec![1, 3])),
            ("2", 0, Some(vec![])),
            ("two", 2, None),
        ] {
            let serial: Vec<String> = serial.split_whitespace().map(String::from).collect();
            assert_eq!(sizes(&serial, total), expected, "{serial:?}");
        }
    }
}
