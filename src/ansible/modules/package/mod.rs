//! `package`, `apt` and `dnf`.

mod listing;
mod manager;
mod params;
mod work;

use std::time::Duration;

use self::listing::{deb_identity, installed, lists_age};
use self::manager::{Manager, NEW_LISTS, lock_holder};
use self::work::Work;
use super::net::http;
use super::{
    ActionContext, ActionError, Args, Decision, LockWait, Module, ModuleKind, Observed, Query, Stop,
};
use crate::sh;
use crate::ssh::Output;

pub(crate) const PACKAGE: Module = Module {
    names: &["package"],
    kind: ModuleKind::Other,
    params: params::ALL,
    one_of: &[
        "name",
        "deb",
        "update_cache",
        "cache_valid_time",
        "upgrade",
        "autoremove",
        "autoclean",
        "clean",
        "state",
    ],
    probe,
    compare,
};

pub(crate) const APT: Module = Module {
    names: &["apt"],
    params: params::APT,
    ..PACKAGE
};

pub(crate) const DNF: Module = Module {
    names: &["dnf", "dnf5", "yum"],
    params: params::DNF,
    one_of: &["name", "update_cache", "autoremove"],
    ..PACKAGE
};

fn asks_for_nothing(args: &Args) -> bool {
    args.has("name")
        && args.list("name").is_empty()
        && !["deb", "upgrade", "autoremove"]
            .iter()
            .any(|name| args.has(name))
}

fn wants_update(args: &Args) -> bool {
    args.is("update_cache") || args.count("cache_valid_time").is_some_and(|time| time > 0)
}

fn probe(args: &Args) -> Vec<Query> {
    if asks_for_nothing(args) {
        return Vec::new();
    }
    let age = wants_update(args).then(lists_age);
    [Some(installed()), age, args.text("deb").map(deb_identity)]
        .into_iter()
        .flatten()
        .collect()
}

fn compare(args: &Args, host: &Observed) -> Result<Decision, Stop> {
    if asks_for_nothing(args) {
        return Ok(Decision::default());
    }
    if let Some(url) = args.text("deb").filter(|deb| deb.contains("://")) {
        return Ok(Decision::deferred(
            format!("download {}", http::shown(url)),
            args,
            with_downloaded_deb,
        ));
    }
    let names = args.list("name");
    if let Some(bad) = names
        .iter()
        .find(|name| name.starts_with('-') || name.ends_with('-'))
    {
        bail!("`{bad}` is not the name of a package");
    }
    let listing = host.output(installed())?;
    let is_apt = listing.starts_with("apt");
    let (tool, known) = if is_apt {
        ("apt", params::APT)
    } else {
        ("dnf", params::DNF)
    };
    if let Some(name) = args
        .values
        .keys()
        .find(|name| known.iter().all(|param| param.name() != *name))
    {
        bail!("{tool} has no `{name}`");
    }
    let age = if is_apt && wants_update(args) {
        host.output(lists_age())?
    } else {
        String::new()
    };
    let seconds = age.lines().next().and_then(|age| age.parse::<u64>().ok());
    let is_stale = age.contains("stale");
    let is_fresh = seconds
        .zip(args.count("cache_valid_time"))
        .is_some_and(|(age, valid)| age < valid);
    let updates = wants_update(args) && (is_stale || !is_fresh);
    let mut work = Work {
        manager: Manager { is_apt, args },
        host,
        listing: &listing,
        updates,
        decision: Decision::default(),
    };
    if args.is("clean") {
        work.decision
            .change("empty the package cache", sh!("apt-get clean"));
    }
    let only_updates = !work.packages(names)?;
    let mut decision = work.decision;
    if work.updates && only_updates {
        decision.change("update the package lists", work.manager.update());
    } else if work.updates && is_stale {
        // Nothing here needs the lists, but a later task may count on this update.
        decision.then(work.manager.update());
    }
    let is_all = only_updates && !args.is("clean");
    decision.returns("cache_updated", false);
    decision.reader = Some(Box::new(move |output: &Output, decision: &mut Decision| {
        let is_updated = output.text().contains(NEW_LISTS);
        decision.returns_output(output);
        decision.returns("cache_updated", is_updated);
        if is_all && !is_updated {
            decision.changes.clear();
        }
    }));
    decision.retry = Some(LockWait {
        limit: Duration::from_secs(args.count("lock_timeout").unwrap_or(300)),
        obstacle: lock_holder,
    });
    Ok(decision)
}

async fn with_downloaded_deb(args: Args, ctx: ActionContext) -> Result<Decision, ActionError> {
    let staged = http::download(args.required("deb")?, &args, &ctx).await?;
    let args = args.with("deb", staged.path.as_str());
    let decided = ctx.decide(probe(&args), |host| compare(&args, host)).await;
    staged.used_by(decided, &ctx).await
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ansible::modules::table::{Host, check};

    #[test]
    fn acts_only_on_what_differs() {
        let listing =
            "apt\ninstalled\tmawk\tamd64\t1.3-4\tawk (= 1), x\nconfig-files\tsocat\tamd64\t1\t\n";
        let host = (Host::default().answer(installed(), listing))
            .answer(deb_identity("/old.deb"), "mawk=1.3-4")
            .answer(deb_identity("/new.deb"), "mawk=1.4-1")
            .answer(lists_age(), "50\n");
        let plain = super::super::table::args(&APT, "{}");
        let simulation = Manager {
            is_apt: true,
            args: &plain,
        }
        .simulation(&["install", "mawk"]);
        let host = host.answer(simulation, "Inst mawk [1.3-4] (1.4-1)\n");
        check(
            &PACKAGE,
            &host,
            &[
                (
                    "{name: [mawk, awk, 'mawk=1.3*', 'mawk:amd64'], update_cache: yes}",
                    "",
                ),
                ("{name: 'mawk, socat, mawk=2'}", "install socat, mawk=2"),
                ("{name: [mawk, socat, awk], state: absent}", "remove mawk"),
                ("{deb: /old.deb}", ""),
                ("{deb: /new.deb}", "install mawk=1.4-1"),
                ("{name: socat, state: absent, purge: yes}", "remove socat"),
                ("{name: socat, only_upgrade: yes}", ""),
                ("{name: mawk, state: latest}", "upgrade mawk"),
                (
                    "{name: mawk, enablerepo: epel}",
                    "fails: apt has no `enablerepo`",
                ),
                ("{cache_valid_time: 60}", ""),
                ("{cache_valid_time: 40}", "update the package lists"),
                (
                    "{name: --purge}",
                    "fails: `--purge` is not the name of a package",
                ),
            ],
        );
        let host = Host::default().answer(
            installed(),
            "dnf\ninstalled\tgawk\tx86_64\t5.1-6.el9\tawk,\n",
        );
        check(
            &PACKAGE,
            &host,
            &[(
                "{name: [gawk-5.1, gawk.x86_64, awk, socat]}",
                "install socat",
            )],
        );
    }

    #[test]
    fn an_empty_list_needs_no_package_manager() {
        check(
            &PACKAGE,
            &Host::default(),
            &[("{name: [], update_cache: yes}", "")],
        );
    }
}
