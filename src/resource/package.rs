//! `package`, `apt` and `dnf`.

use std::time::Duration;

use super::{Answer, Args, Decision, Module, Observed, Param, Patience, Query, Stop, Type};
use crate::event::Change;
use crate::sh;
use crate::shell::Script;
use crate::ssh::Output;

const STATES: &[&str] = &["present", "installed", "latest", "absent", "removed"];

pub const PACKAGE: Module = Module {
    names: &["package", "apt", "dnf"],
    params: &[
        Param::optional(&["name", "pkg", "package"], Type::List),
        Param::optional(&["deb"], Type::Path),
        Param::optional(&["state"], Type::Choice(STATES)),
        Param::optional(&["update_cache", "update-cache"], Type::Bool),
        Param::optional(&["cache_valid_time"], Type::Count),
        Param::optional(&["install_recommends", "install-recommends"], Type::Bool),
        Param::optional(&["purge"], Type::Bool),
        Param::optional(&["lock_timeout"], Type::Count),
    ],
    one_of: &["name", "deb", "update_cache", "cache_valid_time"],
    probe,
    compare,
};

/// Prints the package manager, then a line for each package: status, name, architecture, version
/// and what it provides.
const LIST: &str = r#"if command -v apt-get >/dev/null; then
  echo apt
  dpkg-query -W -f '${db:Status-Status}\t${Package}\t${Architecture}\t${Version}\t${Provides}\n'
elif command -v dnf >/dev/null; then
  echo dnf
  rpm -qa --qf 'installed\t%{NAME}\t%{ARCH}\t%{VERSION}-%{RELEASE}\t[%{PROVIDENAME},]\n'
else
  echo 'the host has neither apt-get nor dnf' >&2
  exit 1
fi"#;

const UPGRADED: &str = "provision: packages changed";

fn installed() -> Query {
    Query::script(&Script::code(LIST))
}

fn deb_identity(path: &str) -> Query {
    let format = "${Package}=${Version}";
    Query::script(&sh!(
        "[ ! -f {p} ] || dpkg-deb -W --showformat {f} {p}",
        p = path,
        f = format
    ))
}

fn lists_age() -> Query {
    Query::script(&sh!(
        "echo $(($(date +%s) - $(stat -c %Y /var/lib/apt/lists || echo 0)))"
    ))
}

fn asks_for_nothing(args: &Args) -> bool {
    args.values.contains_key("name") && args.list("name").is_empty() && args.text("deb").is_none()
}

fn probe(args: &Args) -> Vec<Query> {
    if asks_for_nothing(args) {
        return Vec::new();
    }
    let age = args.count("cache_valid_time").map(|_| lists_age());
    let deb = args.text("deb").map(deb_identity);
    [Some(installed()), age, deb]
        .into_iter()
        .flatten()
        .collect()
}

/// Whether `wanted`, with or without a version or architecture, is in the listing.
fn is_installed(wanted: &str, listing: &str, or_provided: bool) -> bool {
    let matches =
        |pattern: &str, text: &str| glob::Pattern::new(pattern).is_ok_and(|p| p.matches(text));
    let (wanted, wanted_version) = wanted.split_once('=').unwrap_or((wanted, "*"));
    let is_rpm = listing.starts_with("dnf");
    listing.lines().any(|line| {
        let fields: Vec<&str> = line.split('\t').collect();
        let ["installed", name, arch, version, provides] = fields.as_slice() else {
            return false;
        };
        let spellings = match is_rpm {
            true => {
                let upstream = version.split('-').next().unwrap_or(version);
                vec![
                    format!("{name}.{arch}"),
                    format!("{name}-{version}"),
                    format!("{name}-{upstream}"),
                ]
            }
            false => vec![format!("{name}:{arch}")],
        };
        let is_named = *name == wanted
            || spellings.iter().any(|spelling| spelling == wanted)
            || (wanted.contains('*') && matches(wanted, name));
        let mut provided = provides
            .split(',')
            .filter_map(|p| p.split_whitespace().next());
        (is_named && matches(wanted_version, version))
            || (or_provided && wanted_version == "*" && provided.any(|name| name == wanted))
    })
}

fn compare(args: &Args, host: &Observed) -> Result<Decision, Stop> {
    let mut decision = Decision::default();
    if asks_for_nothing(args) {
        return Ok(decision);
    }
    let mut names = args.list("name");
    if let Some(bad) = names
        .iter()
        .find(|name| name.starts_with('-') || name.ends_with('-'))
    {
        return Err(Stop::failed(format!(
            "`{bad}` is not the name of a package"
        )));
    }
    let listing = host.text(installed())?.unwrap_or_default();
    let manager = Manager {
        is_apt: listing.starts_with("apt"),
        args,
    };
    let wants_update = match args.count("cache_valid_time") {
        Some(valid) if manager.is_apt => {
            let age = host
                .text(lists_age())?
                .and_then(|age| age.trim().parse::<u64>().ok());
            age.is_none_or(|age| age >= valid)
        }
        _ => args.is("update_cache"),
    };
    decision.patience = Some(Patience {
        limit: Duration::from_secs(args.count("lock_timeout").unwrap_or(300)),
        obstacle: lock_holder,
    });
    match (args.text("state"), args.text("deb")) {
        (None | Some("present" | "installed"), Some(path)) if names.is_empty() => {
            match host
                .text(deb_identity(path))?
                .filter(|found| !found.is_empty())
            {
                None => return Err(Stop::Lacks(format!("there is no file {path}"))),
                Some(package) if is_installed(&package, &listing, false) => {}
                Some(package) => {
                    decision.change(
                        format!("install {package}"),
                        manager.install(&[path], wants_update),
                    );
                }
            }
        }
        (_, Some(_)) => {
            return Err(Stop::failed(
                "`deb` goes with no `name` and only `state: present`",
            ));
        }
        _ if names.is_empty() => {
            if wants_update {
                decision.change("update the package lists", manager.update());
            }
        }
        (Some("absent" | "removed"), _) => {
            names.retain(|name| is_installed(name, &listing, false));
            if !names.is_empty() {
                let verb = if manager.is_apt && args.is("purge") {
                    "purge"
                } else {
                    "remove"
                };
                decision.change(
                    format!("remove {}", names.join(", ")),
                    manager.run(verb, &names),
                );
            }
        }
        (Some("latest"), _) => {
            decision
                .changes
                .push(Change::new(format!("upgrade {}", names.join(", "))));
            decision.script = manager.upgrade(&names, wants_update);
            decision.changed_if = Some(|output| output.text().contains(UPGRADED));
        }
        _ => {
            names.retain(|name| !is_installed(name, &listing, true));
            if !names.is_empty() {
                decision.change(
                    format!("install {}", names.join(", ")),
                    manager.install(&names, wants_update),
                );
                let added = names
                    .iter()
                    .map(|name| format!("installed\t{name}\t\t\t\n"));
                let after = listing.clone() + &added.collect::<String>();
                decision.effects.push((installed(), Answer::text(after)));
            }
        }
    }
    Ok(decision)
}

struct Manager<'a> {
    is_apt: bool,
    args: &'a Args,
}

impl Manager<'_> {
    fn run(&self, verb: &str, names: &[&str]) -> Script {
        let names = Script::words(names);
        if !self.is_apt {
            return sh!("dnf -y --setopt=exit_on_lock=True {} {}", verb, names);
        }
        let recommends = self.args.flag("install_recommends");
        let recommends = recommends.map(|wanted| format!("-oAPT::Install-Recommends={wanted}"));
        sh!(
            r#"(
export DEBIAN_FRONTEND=noninteractive NEEDRESTART_MODE=l
# apt refuses to work until what a killed dpkg began is finished.
set -- /var/lib/dpkg/updates/[0-9]*
[ ! -e "$1" ] || dpkg --force-confdef --force-confold --configure -a || exit
apt-get -qy -oDpkg::Options::=--force-confdef -oDpkg::Options::=--force-confold {} {} {}
)"#,
            Script::words(recommends),
            verb,
            names
        )
    }

    fn update(&self) -> Script {
        match self.is_apt {
            true => sh!("apt-get -q update && touch /var/lib/apt/lists"),
            false => self.run("makecache", &[]),
        }
    }

    /// Lists that are missing or stale show in a failed install, so only that updates them.
    fn install(&self, names: &[&str], update_first: bool) -> Script {
        let (install, update) = (self.run("install", names), self.update());
        if update_first {
            return sh!("{} && {}", update, install);
        }
        if !self.is_apt {
            return install;
        }
        sh!(
            r#"said=$( {install} 2>&1) && exit
case $said in
  *'Could not get lock'* | *'locked by another process'*) printf '%s\n' "$said" >&2; exit 1 ;;
esac
{update} && {install}"#,
            install = install,
            update = update,
        )
    }

    fn upgrade(&self, names: &[&str], update_first: bool) -> Script {
        let mut upgrade = sh!("({}) || exit", self.install(names, update_first));
        if !self.is_apt {
            upgrade.push(sh!("{} || exit", self.run("upgrade", names)));
        }
        sh!(
            "before=$({list})\n{upgrade}\n[ \"$before\" = \"$({list})\" ] || echo {mark}",
            list = Script::code(LIST),
            upgrade = upgrade,
            mark = UPGRADED,
        )
    }
}

/// The line in which apt, dpkg or dnf names the lock and the process that holds it.
fn lock_holder(output: &Output) -> Option<String> {
    let said = String::from_utf8_lossy(&output.stderr);
    let signs = ["Could not get lock", "locked by"];
    let line = said
        .lines()
        .find(|line| signs.iter().any(|sign| line.contains(sign)))?;
    Some(line.trim_start_matches("E: ").to_owned())
}

#[cfg(test)]
mod tests {
    use super::super::table::{Host, check};
    use super::*;

    #[test]
    fn acts_only_on_what_differs() {
        let listing =
            "apt\ninstalled\tmawk\tamd64\t1.3-4\tawk (= 1), x\nconfig-files\tsocat\tamd64\t1\t\n";
        let host = (Host::default().answer(installed(), listing))
            .answer(deb_identity("/old.deb"), "mawk=1.3-4")
            .answer(deb_identity("/new.deb"), "mawk=1.4-1")
            .answer(lists_age(), "50\n");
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
