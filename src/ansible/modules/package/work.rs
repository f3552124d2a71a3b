//! The commands for the packages that a task names.

use super::listing::{deb_identity, installed, is_at_least, is_installed};
use super::manager::{CHANGED, Manager, watched};
use crate::ansible::modules::{Answer, Decision, Observed, Query, Stop, write};
use crate::sh;

/// One task's work, as it is put together.
pub(crate) struct Work<'a> {
    pub manager: Manager<'a>,
    pub host: &'a Observed,
    pub listing: &'a str,
    /// The lists are to be updated before the next command.
    pub updates: bool,
    pub decision: Decision,
}

impl Work<'_> {
    /// False if the task is about no package at all.
    pub(crate) fn packages(&mut self, mut names: Vec<&str>) -> Result<bool, Stop> {
        let (args, is_apt) = (self.manager.args, self.manager.is_apt);
        let upgrade = args
            .text("upgrade")
            .filter(|how| !["no", "false", "False"].contains(how));
        let state = args.text("state").unwrap_or("present");
        if args.is("only_upgrade") || args.is("update_only") {
            names.retain(|name| {
                *name == "*"
                    || is_installed(name.split('=').next().unwrap_or(name), self.listing, false)
            });
            if names.is_empty() && args.has("name") {
                return Ok(true);
            }
        }
        match (state, args.given("deb")) {
            ("present" | "installed", Some(path)) if names.is_empty() => self.deb(path)?,
            (_, Some(_)) => bail!("`deb` goes with no `name` and only `state: present`"),
            _ if matches!(upgrade, Some("dist" | "full")) => {
                self.attempt("upgrade all packages", &["dist-upgrade"])?
            }
            _ if upgrade.is_some() || state == "latest" && names == ["*"] => {
                let words = if is_apt {
                    &["upgrade", "--with-new-pkgs"][..]
                } else {
                    &["upgrade"]
                };
                self.attempt("upgrade all packages", words)?;
            }
            ("fixed", _) => self.attempt(
                "fix broken packages",
                &[&["install", "--fix-broken"], &names[..]].concat(),
            )?,
            _ if names.is_empty() && args.is("autoremove") => {
                self.attempt("remove unused packages", &["autoremove"])?
            }
            _ if names.is_empty() && args.is("autoclean") => {
                self.attempt("remove outdated downloads", &["autoclean"])?
            }
            _ if names.is_empty() => return Ok(false),
            ("absent" | "removed", _) => self.remove(names),
            ("build-dep", _) => {
                let summary = format!("install what it takes to build {}", names.join(", "));
                self.attempt(&summary, &[&["build-dep"], &names[..]].concat())?;
            }
            ("latest", _) => {
                let verb = if is_apt {
                    &["install"][..]
                } else {
                    &["install", "--best"]
                };
                self.attempt(
                    &format!("upgrade {}", names.join(", ")),
                    &[verb, &names[..]].concat(),
                )?;
            }
            _ => self.install(names)?,
        }
        Ok(true)
    }

    fn run(&mut self, summary: String, words: &[&str]) {
        let script = self
            .manager
            .run_with_update(words, std::mem::take(&mut self.updates));
        self.decision.change(summary, script);
    }

    /// Runs a command whose effect cannot be predicted from the list of installed packages.
    fn attempt(&mut self, summary: &str, words: &[&str]) -> Result<(), Stop> {
        if self.manager.is_apt && !self.updates {
            let output = self.host.output(self.manager.simulation(words))?;
            let has_line = |starts: &[&str]| {
                output
                    .lines()
                    .any(|line| starts.iter().any(|start| line.starts_with(start)))
            };
            if !has_line(&["Fails"]) {
                if has_line(&["Inst ", "Remv ", "Purg ", "Del "]) {
                    self.run(summary.to_owned(), words);
                }
                return Ok(());
            }
        }
        let mut script = self
            .manager
            .run_with_update(words, std::mem::take(&mut self.updates));
        if let (false, ["install", "--best", names @ ..]) = (self.manager.is_apt, words) {
            script = sh!(
                "{} && {}",
                script,
                self.manager.run(&[&["upgrade"], names].concat())
            );
        }
        self.decision.change(summary, watched(script));
        self.decision.changed_if = Some(|output| output.text().contains(CHANGED));
        Ok(())
    }

    fn deb(&mut self, path: &str) -> Result<(), Stop> {
        let path = &match path.starts_with('/') {
            true => path.to_owned(),
            false => write::inside(&self.host.output(Query::home(""))?, path),
        };
        match self.host.output(deb_identity(path))? {
            package if package.is_empty() => {
                return Err(Stop::Lacks(format!("there is no file {path}")));
            }
            package if is_installed(&package, self.listing, false) => {}
            package => self.run(format!("install {package}"), &["install", path]),
        }
        Ok(())
    }

    fn remove(&mut self, mut names: Vec<&str>) {
        // Purging also takes the settings that an earlier removal left.
        let listing = match self.manager.args.is("purge") {
            true => &self.listing.replace("\nconfig-files\t", "\ninstalled\t"),
            false => self.listing,
        };
        names.retain(|name| is_installed(name, listing, false));
        if !names.is_empty() {
            let script = self.manager.run(&[&["remove"], &names[..]].concat());
            self.decision
                .change(format!("remove {}", names.join(", ")), script);
            let stays = |line: &&str| {
                line.split('\t')
                    .nth(1)
                    .is_none_or(|name| !names.contains(&name))
            };
            let after: String = self.listing.split_inclusive('\n').filter(stays).collect();
            self.decision.predicts(installed(), Answer::text(after));
        }
    }

    fn install(&mut self, names: Vec<&str>) -> Result<(), Stop> {
        let mut missing = Vec::new();
        for name in names {
            match name.split_once(">=").filter(|_| self.manager.is_apt) {
                Some((name, least)) => {
                    let (name, is_there) =
                        (name.trim(), is_installed(name.trim(), self.listing, false));
                    let is_enough = is_there
                        && !self
                            .host
                            .output(is_at_least(name, least.trim()))?
                            .is_empty();
                    missing.extend((!is_enough).then_some(name));
                }
                None => missing.extend((!is_installed(name, self.listing, true)).then_some(name)),
            }
        }
        let (summary, words) = (
            format!("install {}", missing.join(", ")),
            [&["install"], &missing[..]].concat(),
        );
        // Groups, files and version ranges are not in the list.
        if missing
            .iter()
            .any(|name| name.contains(['@', '/', '<', '>']))
        {
            return self.attempt(&summary, &words);
        }
        if !missing.is_empty() {
            self.run(summary, &words);
            let added: String = missing
                .iter()
                .map(|name| format!("installed\t{name}\t\t\t\n"))
                .collect();
            self.decision.predicts(
                installed(),
                Answer::text(format!("{}{added}", self.listing)),
            );
        }
        Ok(())
    }
}
