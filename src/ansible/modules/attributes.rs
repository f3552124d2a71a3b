//! A file's mode, owner and group.

use serde_json::Value;

use super::observed::{Answer, FileType, Kind, Stat};
use super::{Args, Decision, Param, Type};
use crate::ansible::template::text_of;
use crate::base::shell::Script;
use crate::sh;

pub(crate) const MODE: Param = Param::optional(&["mode"], Type::Mode);
pub(crate) const OWNER: Param = Param::optional(&["owner"], Type::Text);
pub(crate) const GROUP: Param = Param::optional(&["group"], Type::Text);

/// The given parameters, and those of every module that makes a file. `mode` is not among them.
macro_rules! with_attributes {
    ($($param:expr),* $(,)?) => {
        &[
            $($param,)*
            $crate::ansible::modules::attributes::OWNER,
            $crate::ansible::modules::attributes::GROUP,
            $crate::ansible::modules::param::text(&["seuser"]),
            $crate::ansible::modules::param::text(&["serole"]),
            $crate::ansible::modules::param::text(&["setype"]),
            $crate::ansible::modules::param::text(&["selevel"]),
            $crate::ansible::modules::param::text(&["attributes", "attr"]),
            $crate::ansible::modules::param::flag(&["unsafe_writes"]),
        ]
    };
}
pub(super) use with_attributes;

/// A mode as octal digits or in `chmod`'s symbols.
pub(crate) fn read_mode(value: &Value) -> Result<String, String> {
    let mode = match value.as_u64() {
        // YAML has made 420 of 0644, but has left 644 as it is: only one reading is a usual mode.
        Some(number) => {
            let digits = u64::from_str_radix(&number.to_string(), 8).ok();
            let digits = digits.filter(|digits| is_usual(*digits) && !is_usual(number));
            format!("{:04o}", digits.unwrap_or(number))
        }
        None => text_of(value),
    };
    match apply_mode(&mode, 0, false) {
        Some(_) => Ok(mode),
        None => Err(format!(
            "must be like \"0644\" or \"u=rw,go=r\", not `{mode}`"
        )),
    }
}

/// Nobody has more rights than the owner, and nobody may write without reading.
fn is_usual(mode: u64) -> bool {
    let [user, group, other] = [6, 3, 0].map(|shift| (mode >> shift) & 7);
    let reads = [user, group, other].iter().all(|rights| rights & 6 != 2);
    mode <= 0o7777 && user >= 4 && group & !user == 0 && other & !group == 0 && reads
}

pub(crate) fn apply_mode(wanted: &str, mut mode: u32, is_directory: bool) -> Option<u32> {
    if wanted.starts_with(|c: char| c.is_ascii_digit()) {
        let mode = u32::from_str_radix(wanted.trim_start_matches("0o"), 8).ok();
        return mode.filter(|mode| *mode <= 0o7777);
    }
    for clause in wanted.split(',') {
        let (who, actions) = clause.split_at(clause.find(['=', '+', '-'])?);
        let mut mask = if who.is_empty() { 0o7777 } else { 0 };
        for class in who.chars() {
            mask |= [0o4700, 0o2070, 0o1007, 0o7777].get("ugoa".find(class)?)?;
        }
        let operators = actions.matches(['=', '+', '-']);
        for (operator, rights) in operators.zip(actions.split(['=', '+', '-']).skip(1)) {
            let searchable = if is_directory || mode & 0o111 != 0 {
                0o111
            } else {
                0
            };
            let [user, group, other] = [6, 3, 0].map(|shift| (mode >> shift & 7) * 0o111);
            let meanings = [
                0o444, 0o222, 0o111, searchable, 0o6000, 0o1000, user, group, other,
            ];
            let mut bits = 0;
            for right in rights.chars() {
                bits |= meanings.get("rwxXstugo".find(right)?)?;
            }
            mode = match operator {
                "=" => mode & !mask | bits & mask,
                "+" => mode | bits & mask,
                _ => mode & !(bits & mask),
            };
        }
    }
    Some(mode)
}

/// What a task asks for. What it leaves out stays as it is.
#[derive(Clone, Copy, Default)]
pub(crate) struct Attributes<'a> {
    pub mode: Option<&'a str>,
    pub owner: Option<&'a str>,
    pub group: Option<&'a str>,
}

impl<'a> Attributes<'a> {
    pub(crate) fn of(args: &'a Args) -> Self {
        Self {
            mode: args.given("mode"),
            owner: args.given("owner"),
            group: args.given("group"),
        }
    }

    /// `stat` with these attributes.
    pub(crate) fn applied(&self, stat: &Stat) -> Stat {
        let mut new = stat.clone();
        if let Some(mode) = self.mode.filter(|_| stat.kind != FileType::Link) {
            let is_directory = stat.kind == FileType::Directory;
            new.mode = apply_mode(mode, stat.mode, is_directory).unwrap_or(stat.mode);
        }
        let differing = self.differing_from(stat);
        if let Some(owner) = differing.owner {
            (new.user, new.uid) = (owner.into(), owner.into());
        }
        if let Some(group) = differing.group {
            (new.group, new.gid) = (group.into(), group.into());
        }
        new
    }

    /// Without the owner and group that `stat` has already.
    pub(crate) fn differing_from(&self, stat: &Stat) -> Self {
        Self {
            mode: self.mode,
            owner: self.owner.filter(|o| *o != stat.user && *o != stat.uid),
            group: self.group.filter(|g| *g != stat.group && *g != stat.gid),
        }
    }

    /// Gives `path`, a shell word, the owner and group that were asked for.
    pub(crate) fn chown(&self, path: &Script, kind: FileType) -> Script {
        let flag = Script::code(if kind == FileType::Link {
            "-h --"
        } else {
            "--"
        });
        let owner = self
            .owner
            .map(|o| sh!("chown {} {} {} || exit", flag, o, path));
        let group = self
            .group
            .map(|g| sh!("chgrp {} {} {} || exit", flag, g, path));
        owner.into_iter().chain(group).collect()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.mode.or(self.owner).or(self.group).is_none()
    }

    /// Gives them to any number of paths. Links get no mode, and are not followed.
    pub(crate) fn give_to_all(&self, paths: &[&str]) -> Script {
        let mut script = sh!("set -- {}", Script::words(paths));
        for (tool, name) in [("chown", self.owner), ("chgrp", self.group)] {
            if let Some(name) = name {
                let give = sh!(
                    r#"printf '%s\0' "$@" | xargs -0 {} -h -- {} || exit"#,
                    tool,
                    name
                );
                script.push(give);
            }
        }
        if let Some(mode) = self.mode {
            let is_octal = mode.starts_with(|c: char| c.is_ascii_digit());
            let digits = apply_mode(mode, 0, false).filter(|_| is_octal);
            script.push(sh!(
                r#"for p do [ -L "$p" ] || printf '%s\0' "$p"; done | xargs -0r chmod -- {} || exit"#,
                digits.map_or(mode.to_owned(), |mode| format!("{mode:05o}"))
            ));
        }
        script
    }

    /// Adds what it takes to give them to each of `found`, which are inside `folder`.
    pub(crate) fn enforce_on_all(
        &self,
        folder: &str,
        found: &[(String, Stat)],
        decision: &mut Decision,
    ) {
        let differing = found.iter().filter(|(_, stat)| self.applied(stat) != *stat);
        let paths: Vec<&str> = differing.map(|(path, _)| path.as_str()).collect();
        if !paths.is_empty() {
            let summary = format!("change the owner or mode of {} in {folder}", paths.len());
            decision.change(summary, self.give_to_all(&paths));
        }
    }

    /// Adds what it takes to give them to the existing `path`.
    pub(crate) fn enforce(&self, path: &str, stat: &Stat, decision: &mut Decision) {
        let new = self.applied(stat);
        let mut differences = Vec::new();
        if new.mode != stat.mode {
            differences.push(format!("mode {:04o} to {:04o}", stat.mode, new.mode));
        }
        if new.user != stat.user {
            differences.push(format!("owner {} to {}", stat.user, new.user));
        }
        if new.group != stat.group {
            differences.push(format!("group {} to {}", stat.group, new.group));
        }
        if differences.is_empty() {
            return;
        }
        // Even a `chown` that changes nothing clears a file's capabilities.
        let mut script = self.differing_from(stat).chown(&sh!("{}", path), stat.kind);
        if stat.kind != FileType::Link {
            // Last, since a change of owner clears the set-id bits.
            if self.mode.is_some() {
                script.push(chmod(new.mode, &sh!("{}", path)));
            }
            decision.predicts(Kind::Followed.of(path), Answer::Stat(new.clone()));
        }
        decision.change(format!("change {path}: {}", differences.join(", ")), script);
        decision.touches.push(path.to_owned());
        decision.predicts(Kind::Stat.of(path), Answer::Stat(new));
    }
}

pub(crate) fn chmod(mode: u32, path: &Script) -> Script {
    // With fewer than five digits, chmod keeps a directory's set-id bits.
    sh!("chmod {} -- {} || exit", format!("{mode:05o}"), path)
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    #[test]
    fn modes_are_octal_however_they_arrive() {
        for mode in [
            0o644, 0o600, 0o400, 0o440, 0o444, 0o755, 0o700, 0o750, 0o1777, 0o2755, 0o4755,
        ] {
            let digits = format!("{mode:o}");
            for value in [
                json!(mode),
                json!(digits),
                json!(digits.parse::<u32>().unwrap()),
            ] {
                let read = read_mode(&value).unwrap();
                assert_eq!(apply_mode(&read, 0, false), Some(mode), "{value}");
            }
        }
        for bad in [
            json!("0999"),
            json!("rw"),
            json!("u=z"),
            json!(99999),
            json!(true),
        ] {
            assert!(read_mode(&bad).is_err(), "{bad}");
        }
    }

    #[test]
    fn symbols_follow_chmod() {
        for (wanted, before, after) in [
            ("u=rw,go=r", 0o777, 0o644),
            ("go-w+x", 0o666, 0o655),
            ("g=u", 0o604, 0o664),
            ("a+X", 0o644, 0o644),
            ("a+X", 0o744, 0o755),
            ("g+s,o=,+t", 0o755, 0o3750),
        ] {
            assert_eq!(apply_mode(wanted, before, false), Some(after), "{wanted}");
        }
    }
}
