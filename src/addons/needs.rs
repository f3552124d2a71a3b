//! The order that `needs` puts addons in.

use std::collections::HashSet;

use crate::base::problem::{Problem, Problems};
use crate::config::addon::{Addon, BUILT_IN, Start};

/// Groups of `items`, each needing only earlier ones, and then those that wait for a cycle.
pub fn waves<T>(items: &[T], about: impl Fn(&T) -> (&str, &[String])) -> (Vec<Vec<&T>>, Vec<&T>) {
    let (mut waves, mut rest) = (Vec::new(), Vec::from_iter(items));
    loop {
        let names: HashSet<&str> = rest.iter().map(|item| about(item).0).collect();
        let waits = |item: &&T| about(item).1.iter().any(|need| names.contains(&**need));
        let (waiting, free): (Vec<&T>, Vec<&T>) = rest.iter().copied().partition(waits);
        if free.is_empty() {
            return (waves, waiting);
        }
        waves.push(free);
        rest = waiting;
    }
}

impl Addon {
    pub fn name_and_needs(&self) -> (&str, &[String]) {
        (&self.name, &self.needs)
    }

    pub(super) fn problem(&self, cause: String) -> Problem {
        Problem {
            location: self.location.clone(),
            ..Problem::new(cause)
        }
    }
}

/// `addons` are the enabled ones.
pub(crate) fn check(addons: &[Addon]) -> Result<(), Problems> {
    let mut problems = Problems::default();
    let find = |name: &String| addons.iter().find(|addon| addon.name == *name);
    for addon in addons {
        for need in addon
            .needs
            .iter()
            .filter(|need| !BUILT_IN.contains(&need.as_str()))
        {
            let fault =
                |cause| addon.problem(format!("the addon {} needs `{need}`, {cause}", addon.name));
            match find(need) {
                None => {
                    let meant =
                        problems.suggest(need, addons.iter().map(|addon| addon.name.as_str()));
                    let help = meant.map_or("add it to `addons`".to_owned(), |name| {
                        format!("did you mean `{name}`?")
                    });
                    problems.push(fault("which is not enabled").help(help));
                }
                Some(needed)
                    if addon.start == Start::WithApi && needed.start == Start::WithNodes =>
                {
                    let help = format!("set `before_nodes: true` on {need} too");
                    problems.push(fault("which waits for the nodes").help(help));
                }
                Some(_) => {}
            }
        }
    }
    let (_, stuck) = waves(addons, Addon::name_and_needs);
    // Each of these needs another, so a walk among them must meet itself.
    let mut path: Vec<&Addon> = Vec::new();
    let mut next = stuck.first().copied();
    while let Some(addon) = next {
        if let Some(start) = path.iter().position(|seen| seen.name == addon.name) {
            let names = Vec::from_iter(
                path.iter()
                    .skip(start)
                    .chain([&addon])
                    .map(|link| link.name.as_str()),
            );
            let cause = format!(
                "these addons form a cycle, each needing the next: {}",
                names.join(" -> ")
            );
            problems.push(addon.problem(cause).help("remove one of their `needs`"));
            break;
        }
        path.push(addon);
        next = stuck
            .iter()
            .copied()
            .find(|other| addon.needs.contains(&other.name));
    }
    problems.or(())
}
