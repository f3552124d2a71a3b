//! Modules that change a part of a text file that others own.

pub(crate) mod blockinfile;
pub(crate) mod cron;
pub(crate) mod ini_file;
pub(crate) mod lineinfile;
pub(crate) mod locale_gen;
pub(crate) mod pam_limits;
pub(crate) mod pamd;
pub(crate) mod replace;

use super::attributes::Attributes;
use super::observed::{FileType, Kind, Stat};
use super::{Args, Decision, Observed, Param, Query, Stop, Type, write};
use crate::sh;

const PATH: Param = Param::required(&["path", "dest", "destfile", "name"], Type::Path);

fn probe(args: &Args) -> Vec<Query> {
    args.text("path")
        .map(write::probe_for_edit)
        .unwrap_or_default()
}

/// A file as it is now.
pub(crate) struct Original {
    /// Where it really is.
    pub path: String,
    pub text: String,
    pub exists: bool,
}

impl Original {
    pub(crate) fn read(path: &str, host: &Observed) -> Result<Self, Stop> {
        let path = host.real_path(path)?;
        let bytes = host.bytes(Kind::Content.of(&path))?;
        let text = std::str::from_utf8(bytes.unwrap_or_default());
        let text = text.map_err(|_| format!("{path} is not UTF-8 text"))?;
        Ok(Self {
            text: text.to_owned(),
            exists: bytes.is_some(),
            path,
        })
    }

    /// As [`Self::read`], for a module that cannot make the file.
    fn existing(path: &str, host: &Observed) -> Result<Self, Stop> {
        let file = Self::read(path, host)?;
        match file.exists {
            true => Ok(file),
            false => Err(Stop::Lacks(format!("{} does not exist", file.path))),
        }
    }

    /// Refuses a missing file, unless the task may make it.
    fn required(&self, may_create: bool) -> Result<(), Stop> {
        match self.exists || may_create {
            true => Ok(()),
            false => Err(Stop::Lacks(format!(
                "{} does not exist: `create: true` makes it",
                self.path
            ))),
        }
    }

    /// Adds what it takes for the file to hold `text`, with the attributes in `args`.
    pub(crate) fn becomes(
        &self,
        text: &str,
        args: &Args,
        host: &Observed,
        decision: &mut Decision,
    ) -> Result<(), Stop> {
        if !self.exists {
            let folder = write::folder_of(&self.path);
            decision.then(sh!("[ -d {f} ] || mkdir -p -- {f}", f = folder));
        }
        write::ensure_text(&self.path, text, args, host, decision)
    }

    /// As [`Self::becomes`], and returns `msg` if the text differs.
    fn edited(
        &self,
        text: &str,
        msg: &str,
        args: &Args,
        host: &Observed,
        decision: &mut Decision,
    ) -> Result<(), Stop> {
        self.becomes(text, args, host, decision)?;
        let default = Stat::new(FileType::File, 0o644);
        let old = host.stat(Kind::Stat.of(&self.path))?.unwrap_or(&default);
        let parts = [
            (text != self.text || !self.exists).then_some(msg),
            (Attributes::of(args).applied(old) != *old)
                .then_some("ownership, perms or SE linux context changed"),
        ];
        decision.returns(
            "msg",
            Vec::from_iter(parts.into_iter().flatten()).join(" and "),
        );
        Ok(())
    }
}

fn bare(line: &str) -> &str {
    line.trim_end_matches(['\r', '\n'])
}

/// Ends the last line, if it is open.
pub(crate) fn end_line(text: &mut String) {
    if !text.is_empty() && !text.ends_with('\n') {
        text.push('\n');
    }
}

/// Each line with a line end.
pub(crate) fn joined<S: AsRef<str>>(lines: &[S]) -> String {
    lines
        .iter()
        .flat_map(|line| [line.as_ref(), "\n"])
        .collect()
}
