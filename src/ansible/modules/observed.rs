//! What is known about a host: the only thing that a comparison sees of it.

use std::collections::HashMap;

use super::Stop;
use crate::base::shell::Script;

/// A read-only question. Those of one kind are answered together, by one process.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Query {
    pub(super) kind: Kind,
    pub(super) subject: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Kind {
    Stat,
    /// The stat of what a path leads to.
    Followed,
    LinkTarget,
    Sha256,
    FirstLine,
    Content,
    Unit,
    /// The subject is a script, and the answer is its output.
    Script,
}

impl Kind {
    pub(crate) fn of(self, subject: &str) -> Query {
        Query {
            kind: self,
            subject: subject.to_owned(),
        }
    }

    fn is_about_a_path(self) -> bool {
        !matches!(self, Self::Unit | Self::Script)
    }
}

impl Query {
    /// The output of a script that changes nothing.
    pub(crate) fn script(script: &Script) -> Self {
        Kind::Script.of(script.as_str())
    }

    /// The home of `user`, or with an empty name of the user who asks.
    pub(crate) fn home(user: &str) -> Self {
        let is_name = user
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || "_-.@".contains(c));
        // The shell expands only a bare name. To bash, `~0` and `~-` are working folders.
        let is_folder = !user.is_empty() && user.chars().all(|c| c.is_ascii_digit() || c == '-');
        let word = if is_name && !is_folder {
            format!("~{user}")
        } else {
            "''".to_owned()
        };
        Self::script(&Script::code(format!("printf %s {word}")))
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Answer {
    Absent,
    Stat(Stat),
    Bytes(Vec<u8>),
    /// The probe failed, which matters only if a task comes to need it.
    Failed(String),
    /// It depends on something that a plan did not do.
    Unknown(String),
}

impl Answer {
    pub(super) fn text(text: impl Into<String>) -> Self {
        Self::Bytes(text.into().into_bytes())
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum FileType {
    #[default]
    File,
    Directory,
    Link,
    Other,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Stat {
    pub kind: FileType,
    pub mode: u32,
    pub uid: String,
    pub user: String,
    pub gid: String,
    pub group: String,
    pub size: u64,
    /// Missing for what a plan has only foreseen.
    pub inode: Option<Inode>,
}

impl Stat {
    /// Of a path that is yet to be made.
    pub(super) fn new(kind: FileType, mode: u32) -> Self {
        Self {
            kind,
            mode,
            ..Self::default()
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Inode {
    /// The bits of `st_mode` that tell the kind.
    pub format: u32,
    pub number: u64,
    pub device: u64,
    pub links: u64,
    pub blocks: u64,
    pub block_size: u64,
    /// Of access, modification and change, in microseconds.
    pub times: [i64; 3],
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Observed {
    pub(super) answers: HashMap<Query, Answer>,
    /// This role has changed something on the host.
    pub after_change: bool,
}

impl Observed {
    pub(crate) fn knows(&self, query: &Query) -> bool {
        self.answers.contains_key(query)
    }

    /// Takes a planned change as made.
    pub(crate) fn assume(&mut self, query: &Query, answer: &Answer) {
        if query.kind == Kind::Stat && *answer == Answer::Absent {
            let folder = format!("{}/", query.subject);
            for (known, answer) in &mut self.answers {
                if known.kind.is_about_a_path() && known.subject.starts_with(&folder) {
                    *answer = Answer::Absent;
                }
            }
        }
        self.answers.insert(query.clone(), answer.clone());
    }

    fn answer(&self, query: Query) -> Result<&Answer, Stop> {
        match self.answers.get(&query) {
            None => Err(Stop::Needs(query)),
            Some(Answer::Failed(reason)) => Err(Stop::failed(reason)),
            Some(Answer::Unknown(reason)) => Err(Stop::Unknown(reason.clone())),
            Some(answer) => Ok(answer),
        }
    }

    pub(super) fn stat(&self, query: Query) -> Result<Option<&Stat>, Stop> {
        Ok(match self.answer(query)? {
            Answer::Stat(stat) => Some(stat),
            _ => None,
        })
    }

    pub(super) fn bytes(&self, query: Query) -> Result<Option<&[u8]>, Stop> {
        Ok(match self.answer(query)? {
            Answer::Bytes(bytes) => Some(bytes),
            _ => None,
        })
    }

    /// What a probe printed, or nothing.
    pub(super) fn output(&self, query: Query) -> Result<String, Stop> {
        Ok(self.text(query)?.unwrap_or_default())
    }

    pub(super) fn is_directory(&self, path: &str) -> Result<bool, Stop> {
        let kind = match self.stat(Kind::Stat.of(path))?.map(|stat| stat.kind) {
            Some(FileType::Link) => self.stat(Kind::Followed.of(path))?.map(|stat| stat.kind),
            kind => kind,
        };
        Ok(kind == Some(FileType::Directory))
    }

    /// `path`, or where it leads if it is a link.
    pub(super) fn real_path(&self, path: &str) -> Result<String, Stop> {
        let stat = self.stat(Kind::Stat.of(path))?;
        if stat.is_none_or(|stat| stat.kind != FileType::Link) {
            return Ok(path.to_owned());
        }
        let real = self.output(Query::script(&crate::sh!("exec realpath -mz -- {}", path)))?;
        Ok(real.trim_end_matches('\0').to_owned())
    }

    pub(crate) fn text(&self, query: Query) -> Result<Option<String>, Stop> {
        let bytes = self.bytes(query)?;
        Ok(bytes.map(|bytes| String::from_utf8_lossy(bytes).into_owned()))
    }
}

/// The effect of `path` becoming a file or directory, or with `None` of its removal.
pub(super) fn becomes(path: &str, stat: Option<Stat>) -> Vec<(Query, Answer)> {
    let stat = stat.map_or(Answer::Absent, Answer::Stat);
    let absent =
        [Kind::LinkTarget, Kind::Sha256, Kind::Content].map(|k| (k.of(path), Answer::Absent));
    let stats = [Kind::Stat, Kind::Followed].map(|kind| (kind.of(path), stat.clone()));
    absent.into_iter().chain(stats).collect()
}

/// The effect of something unforeseeable happening to `path`.
pub(super) fn becomes_unknown(path: &str, reason: &str) -> Vec<(Query, Answer)> {
    let unknown = |(query, _)| (query, Answer::Unknown(reason.to_owned()));
    becomes(path, None).into_iter().map(unknown).collect()
}
