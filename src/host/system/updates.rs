//! The updates of a host's operating system, by apt or dnf.

use std::collections::BTreeSet;
use std::time::Duration;

use super::packages::Family;
use crate::base::event::{Failure, Mode};
use crate::base::shell::Script;
use crate::base::wait;
use crate::sh;
use crate::ssh::{self, User};

const UNIT: &str = "provision-patch";
const JOB: &str = "/run/provision-patch.sh";
const STATUS: &str = "/run/provision-patch.status";
const LOG: &str = "/var/log/provision-patch.log";

#[derive(Debug, Default, PartialEq, Eq)]
pub(crate) struct Updates {
    pub packages: BTreeSet<String>,
    pub kept_back: usize,
    /// Why the host needs a reboot as it is.
    pub reboot: Option<String>,
}

impl Updates {
    fn parse(output: &str) -> Self {
        let mut found = Self::default();
        for (key, value) in output.lines().filter_map(|line| line.split_once(' ')) {
            match key {
                "update" => found.packages.extend([value.to_owned()]),
                "kept" => found.kept_back = value.parse().unwrap_or_default(),
                "reboot" => found.reboot = Some(value.to_owned()),
                _ => {}
            }
        }
        found
    }
}

pub(crate) struct Updater<'a> {
    pub host: &'a ssh::Host,
    pub family: Family,
    /// The HTTP proxy's variables.
    pub exports: Script,
    /// For one update.
    pub limit: Duration,
}

fn script(family: Family, calls: Script) -> Script {
    let manager = match family {
        Family::Debian => "apt",
        Family::RedHat => "dnf",
    };
    let functions = Script::code(include_str!("updates.sh"));
    sh!("manager={}\n{}\n{}", manager, functions, calls)
}

impl Updater<'_> {
    fn script(&self, calls: Script) -> Script {
        Script::from_iter([self.exports.clone(), script(self.family, calls)])
    }

    async fn run(&self, what: &str, script: Script) -> Result<String, Failure> {
        let output = self.host.run(&User::Root, &script).await?;
        Ok(output.checked(what)?.text())
    }

    /// Fetches the package lists. A plan throws them away again.
    pub(crate) async fn look(&self, mode: Mode) -> Result<Updates, Failure> {
        let calls = match mode {
            Mode::Plan => sh!("plan_updates && find_reboot"),
            Mode::Apply => sh!("find_updates '' && find_reboot"),
        };
        let output = self.run("looking for updates", self.script(calls)).await?;
        Ok(Updates::parse(&output))
    }

    pub(crate) async fn reboot_reason(&self) -> Result<Option<String>, Failure> {
        let script = self.script(sh!("find_reboot"));
        let output = self.run("asking whether to reboot", script).await?;
        Ok(Updates::parse(&output).reboot)
    }

    /// Returns once no update runs. One may restart systemd or sshd, so a failed question is repeated.
    pub(crate) async fn await_end(&self) -> Result<(), Failure> {
        let ended = wait::until(self.limit, || async {
            let script = sh!("systemctl show --value -p ActiveState {}", UNIT);
            match self.run("systemctl show", script).await {
                Ok(state) if matches!(state.trim(), "inactive" | "failed") => Ok(()),
                Ok(_) => Err("it is still running".to_owned()),
                Err(failure) => Err(failure.message.clone()),
            }
        });
        ended.await.map_err(|why| {
            failure!("the update has not ended: {why}").with_help(format!("see {LOG} on the host"))
        })
    }

    /// Runs as a unit of its own, so that a dropped connection does not leave packages half installed.
    pub(crate) async fn install(&self) -> Result<(), Failure> {
        // The job is a file, since the proxy's credentials must stay off command lines.
        let job = self.script(sh!(
            "rm -f {}\ninstall_updates >{} 2>&1\necho $? >{}",
            JOB,
            LOG,
            STATUS
        ));
        let start = sh!(
            "umask 077 && rm -f {status} && printf '%s\\n' {text} >{job} &&
systemd-run --quiet --collect --unit {unit} /bin/sh {job}",
            status = STATUS,
            text = job.as_str(),
            job = JOB,
            unit = UNIT,
        );
        self.run("starting the update", start).await?;
        self.await_end().await?;
        let result = sh!(
            r#"tail -n 20 {} >&2; exit "$(cat {} || echo 1)""#,
            LOG,
            STATUS
        );
        let help = format!(
            "see {LOG} on the host, mend the cause and run this again; the node stays cordoned"
        );
        let ended = self.run("the update", result).await;
        ended.map(drop).map_err(|failure| failure.with_help(help))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The PATH has only sed and stand-ins for the package managers.
    fn find(family: Family, prints: &str, status: i32) -> Option<(String, usize)> {
        let folder = tempfile::tempdir().unwrap();
        let whole = sh!(
            r#"cd {folder} && ln -s "$(command -v sed)" sed && printf '%s\n' {answer} >dnf &&
chmod +x dnf && ln -s dnf apt-get || exit
PATH=$PWD
{script}"#,
            folder = folder.path().display(),
            answer = sh!("#!/bin/sh\nprintf '%s\\n' {}; exit {}", prints, status).as_str(),
            script = script(family, sh!("find_updates ''")),
        );
        let mut shell = std::process::Command::new("sh");
        let ran = shell.args(["-c", whole.as_str()]).output().unwrap();
        let found = Updates::parse(&String::from_utf8(ran.stdout).unwrap());
        let names = Vec::from_iter(found.packages).join(" ");
        ran.status.success().then_some((names, found.kept_back))
    }

    #[test]
    fn both_managers_lists_are_read() {
        let apt = "1 upgraded, 0 newly installed, 0 to remove and 2 not upgraded.
Inst hello [1] (2 Debian [amd64])
Conf hello (2 Debian [amd64])
Conf tree (1 Debian [amd64])";
        let dnf = "
kernel-core.x86_64   5.14.0-2.el9   baseos
python3.11-with-a-long-name.noarch
                     3.11.9-1.el9   appstream
Security: kernel-core-5.14.0-1.el9.x86_64 is an installed security update";
        for (family, prints, status, expected) in [
            (Family::Debian, apt, 0, Some(("hello tree", 2))),
            (Family::Debian, "", 100, None),
            (
                Family::RedHat,
                dnf,
                100,
                Some(("kernel-core python3.11-with-a-long-name", 0)),
            ),
            (Family::RedHat, "", 0, Some(("", 0))),
            (Family::RedHat, "", 1, None),
        ] {
            let expected = expected.map(|(names, kept)| (names.to_owned(), kept));
            assert_eq!(find(family, prints, status), expected, "{prints}");
        }
    }
}
