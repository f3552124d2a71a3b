//! The command lines of apt and dnf.

use super::listing::LIST;
use crate::ansible::modules::{Args, Query};
use crate::base::shell::Script;
use crate::sh;
use crate::ssh::Output;

pub(crate) const CHANGED: &str = "provision: packages changed";
pub(crate) const NEW_LISTS: &str = "provision: lists changed";

const APT_FLAGS: [(&str, &str); 7] = [
    ("force", "--force-yes"),
    ("autoremove", "--auto-remove"),
    ("fail_on_autoremove", "--no-remove"),
    ("only_upgrade", "--only-upgrade"),
    ("allow_unauthenticated", "--allow-unauthenticated"),
    ("allow_downgrade", "--allow-downgrades"),
    ("allow_change_held_packages", "--allow-change-held-packages"),
];

const DNF_FLAGS: [(&str, &str); 7] = [
    ("disable_gpg_check", "--nogpgcheck"),
    ("allowerasing", "--allowerasing"),
    ("nobest", "--nobest"),
    ("skip_broken", "--skip-broken"),
    ("security", "--security"),
    ("bugfix", "--bugfix"),
    ("cacheonly", "--cacheonly"),
];

const DNF_VALUES: [(&str, &str); 8] = [
    ("disablerepo", "--disablerepo"),
    ("enablerepo", "--enablerepo"),
    ("exclude", "--exclude"),
    ("disable_excludes", "--disableexcludes"),
    ("releasever", "--releasever"),
    ("conf_file", "--config"),
    ("install_weak_deps", "--setopt=install_weak_deps"),
    ("sslverify", "--setopt=sslverify"),
];

pub(crate) struct Manager<'a> {
    pub is_apt: bool,
    pub args: &'a Args,
}

impl Manager<'_> {
    fn options(&self, words: &[&str]) -> Script {
        let args = self.args;
        let flags = if self.is_apt { APT_FLAGS } else { DNF_FLAGS };
        let flags = flags.iter().filter(|(name, _)| args.is(name));
        let mut options = Vec::from_iter(flags.map(|flag| flag.1.to_owned()));
        if self.is_apt {
            if args.is("purge") && matches!(words.first(), Some(&("remove" | "autoremove"))) {
                options.push("--purge".to_owned());
            }
            let for_dpkg = args
                .text("dpkg_options")
                .unwrap_or("force-confdef,force-confold");
            let for_dpkg = for_dpkg
                .split(',')
                .map(str::trim)
                .filter(|option| !option.is_empty());
            options.extend(for_dpkg.map(|option| format!("-oDpkg::Options::=--{option}")));
            options.extend(
                args.flag("install_recommends")
                    .map(|wanted| format!("-oAPT::Install-Recommends={wanted}")),
            );
            options.extend(
                args.given("default_release")
                    .map(|release| format!("--target-release={release}")),
            );
        } else {
            for (name, option) in DNF_VALUES {
                let flag = args
                    .flag(name)
                    .map(|flag| if flag { "True" } else { "False" });
                let values = args
                    .list(name)
                    .into_iter()
                    .chain(args.given(name))
                    .chain(flag);
                options.extend(
                    values
                        .filter(|value| !value.is_empty())
                        .map(|value| format!("{option}={value}")),
                );
            }
        }
        Script::words(options)
    }

    pub(crate) fn run(&self, words: &[&str]) -> Script {
        let (options, words) = (self.options(words), Script::words(words));
        if !self.is_apt {
            return sh!("dnf -y --setopt=exit_on_lock=True {} {}", options, words);
        }
        sh!(
            r#"(
export DEBIAN_FRONTEND=noninteractive NEEDRESTART_MODE=l
{}
# apt refuses to work until what a killed dpkg began is finished.
set -- /var/lib/dpkg/updates/[0-9]*
[ ! -e "$1" ] || dpkg --force-confdef --force-confold --configure -a || exit
apt-get -qy {} {}
)"#,
            self.policy(),
            options,
            words
        )
    }

    /// Decides, until its shell ends, whether packages may start their services.
    fn policy(&self) -> Script {
        self.args.count("policy_rc_d").map_or(Script::default(), |status| {
            sh!(
                r#"policy=/usr/sbin/policy-rc.d
# One that a killed run left is not the host's own.
if [ -e $policy ] && ! grep -q 'for one task of provision' $policy; then mv $policy $policy.provision-old || exit; fi
trap 'rm -f $policy; [ ! -e $policy.provision-old ] || mv $policy.provision-old $policy' EXIT
trap 'exit 1' HUP INT PIPE TERM
printf '#!/bin/sh\n# for one task of provision\nexit %s\n' {} >$policy && chmod 755 $policy || exit"#,
                status
            )
        })
    }

    /// What apt would do, without writing its caches.
    pub(crate) fn simulation(&self, words: &[&str]) -> Query {
        Query::script(&sh!(
            "LC_ALL=C apt-get -qsy -oDir::Cache::pkgcache= -oDir::Cache::srcpkgcache= -oDir::Log::Planner= {} {} || echo Fails",
            self.options(words),
            Script::words(words)
        ))
    }

    /// Prints [`NEW_LISTS`] if any arrived.
    pub(crate) fn update(&self) -> Script {
        if !self.is_apt {
            return self.run(&["makecache", "--refresh"]);
        }
        sh!(
            r#"(
stamp() {{ stat -c %Y /var/lib/apt/periodic/update-success-stamp 2>/dev/null || stat -c %Y /var/lib/apt/lists; }}
before=$(stamp) tries={tries} pause=1
until apt-get -q update; do
  tries=$((tries - 1))
  [ $tries -gt 0 ] || exit 1
  sleep $pause
  pause=$((pause * 2 > {longest} ? {longest} : pause * 2))
done
[ "$before" = "$(stamp)" ] || echo {mark}
touch /var/lib/apt/lists
)"#,
            mark = NEW_LISTS,
            tries = self.args.count("update_cache_retries").unwrap_or(1),
            longest = Script::code(
                self.args
                    .count("update_cache_retry_max_delay")
                    .unwrap_or(12)
                    .to_string()
            ),
        )
    }

    /// Lists that are missing or stale show in a failed command, so only that updates them.
    pub(crate) fn run_with_update(&self, words: &[&str], update_first: bool) -> Script {
        let (run, update) = (self.run(words), self.update());
        if update_first {
            return sh!("{} && {}", update, run);
        }
        if !self.is_apt {
            return run;
        }
        sh!(
            r#"said=$( {run} 2>&1) && {{ printf '%s\n' "$said"; exit; }}
case $said in
  *'Could not get lock'* | *'locked by another process'*) printf '%s\n' "$said" >&2; exit 1 ;;
esac
{update} && {run}"#,
            run = run,
            update = update,
        )
    }
}

/// Runs `script`, and prints [`CHANGED`] if any package did.
pub(crate) fn watched(script: Script) -> Script {
    sh!(
        "before=$({list})\n({script}\n) || exit\n[ \"$before\" = \"$({list})\" ] || echo {mark}",
        list = Script::code(LIST),
        script = script,
        mark = CHANGED,
    )
}

/// The line in which apt, dpkg or dnf names the lock and the process that holds it.
pub(crate) fn lock_holder(output: &Output) -> Option<String> {
    let stderr = String::from_utf8_lossy(&output.stderr);
    let signs = ["Could not get lock", "locked by"];
    let line = stderr
        .lines()
        .find(|line| signs.iter().any(|sign| line.contains(sign)))?;
    Some(line.trim_start_matches("E: ").to_owned())
}
