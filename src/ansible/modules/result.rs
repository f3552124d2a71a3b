//! Return values that many modules share, and those that only a script can tell.

use serde_json::Value;

use super::observed::{Answer, FileType, Kind};
use super::{Args, Decision, Observed};
use crate::base::shell::Script;
use crate::sh;
use crate::ssh::Output;

/// Reads lines of the form `\037name=text` and `\037name#number`.
fn read_reports(output: &Output, decision: &mut Decision) {
    let text = output.text();
    for line in text.lines().filter_map(|line| line.strip_prefix('\x1f')) {
        let (name, value) = line.split_at(line.find(['=', '#']).unwrap_or(0));
        match value.split_at_checked(1) {
            Some(("#", number)) => decision.returns(name, number.parse::<u64>().ok()),
            Some(("=", text)) => decision.returns(name, text),
            _ => {}
        }
    }
}

impl Decision {
    /// Code that makes the shell word `value` the return value `name`.
    pub(super) fn reports(&mut self, name: &str, value: &str) -> Script {
        self.reader = Some(Box::new(read_reports));
        sh!(r"printf '\n\037%s=%s\n' {} {}", name, Script::code(value))
    }

    pub(super) fn reports_number(&mut self, name: &str, value: &str) -> Script {
        self.reader = Some(Box::new(read_reports));
        sh!(r"printf '\n\037%s#%s\n' {} {}", name, Script::code(value))
    }

    pub(super) fn returns_all(&mut self, values: Value) {
        if let Value::Object(values) = values {
            self.result.extend(values);
        }
    }

    pub(super) fn returns_output(&mut self, output: &Output) {
        for (name, bytes) in [("stdout", &output.stdout), ("stderr", &output.stderr)] {
            let text = String::from_utf8_lossy(bytes);
            self.returns(&format!("{name}_lines"), Vec::from_iter(text.lines()));
            self.returns(name, text);
        }
    }

    /// Returns the owner, mode, size and kind that `path` has once the changes so far are made.
    pub(super) fn describes(&mut self, path: &str, args: &Args, host: &Observed) {
        if !args.is_registered {
            return;
        }
        let answer = |kind: Kind| {
            let query = kind.of(path);
            let effect = self.effects.iter().rev().find(|(q, _)| *q == query);
            effect
                .map(|(_, answer)| answer)
                .or(host.answers.get(&query))
        };
        if let Some(Answer::Stat(stat)) = answer(Kind::Stat).or(answer(Kind::Followed)).cloned() {
            let state = match stat.kind {
                FileType::Directory => "directory",
                FileType::Link => "link",
                _ if stat.inode.is_some_and(|inode| inode.links > 1) => "hard",
                _ => "file",
            };
            self.returns_all(serde_json::json!({
                "uid": stat.uid.parse::<u32>().ok(),
                "gid": stat.gid.parse::<u32>().ok(),
                "owner": stat.user,
                "group": stat.group,
                "mode": format!("{:04o}", stat.mode),
                "state": state,
                "size": stat.size,
            }));
        }
        if !self.changes.is_empty() {
            let fields = r"\n\037uid#%u\n\037gid#%g\n\037owner=%U\n\037group=%G\n\037mode=%04a\n\037size#%s\n";
            self.then(sh!("stat --printf {} -- {} || :", fields, path));
            self.reader = Some(Box::new(read_reports));
        }
    }
}
