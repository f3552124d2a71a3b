//! Turns queries into as few scripts as possible, and their output into answers.

use indexmap::{IndexMap, IndexSet};

use super::observed::{Answer, FileType, Inode, Kind, Observed, Query, Stat};
use crate::base::shell::Script;
use crate::sh;
use crate::ssh::Output;

/// Keeps a command line well under the kernel's limit.
const MAX_SUBJECTS: usize = 400;
/// The largest file that is fetched to be edited.
const MAX_EDIT_SIZE: usize = 16 << 20;

pub(crate) const STAT_FIELDS: &str = r"%n\0%f\0%u\0%U\0%g\0%G\0%s\0%i %d %h %b %o %.6X %.6Y %.6Z\0";
const UNIT_FIELDS: &str = "LoadState,ActiveState,UnitFileState,NeedDaemonReload";

/// The probes of one round trip.
pub(crate) struct Batch(Vec<(Kind, Vec<String>)>);

impl Batch {
    pub(crate) fn new(queries: impl IntoIterator<Item = Query>) -> Self {
        let mut kinds: IndexMap<Kind, IndexSet<String>> = IndexMap::new();
        for query in queries {
            kinds.entry(query.kind).or_default().insert(query.subject);
        }
        let mut groups = Vec::new();
        for (kind, subjects) in kinds {
            let size = match kind {
                Kind::Content | Kind::Script => 1,
                _ => MAX_SUBJECTS,
            };
            let subjects = Vec::from_iter(subjects);
            groups.extend(subjects.chunks(size).map(|group| (kind, group.to_vec())));
        }
        Self(groups)
    }

    pub(crate) fn scripts(&self) -> Vec<Script> {
        self.0
            .iter()
            .map(|(kind, all)| script(*kind, all))
            .collect()
    }

    /// One bad subject can spoil a group's output. The group then stays unanswered, so that each
    /// can be asked alone.
    pub(crate) fn record(self, outputs: &[Output], observed: &mut Observed) {
        for ((kind, subjects), output) in self.0.into_iter().zip(outputs) {
            let answers = answers(kind, &subjects, output).filter(|a| a.len() == subjects.len());
            let answers = answers.unwrap_or_else(|| match subjects.len() {
                1 => vec![Answer::Failed(complaint(output))],
                _ => Vec::new(),
            });
            let queries = subjects.iter().map(|subject| kind.of(subject));
            for (query, answer) in queries.zip(answers) {
                observed.answers.entry(query).or_insert(answer);
            }
        }
    }
}

fn complaint(output: &Output) -> String {
    match String::from_utf8_lossy(&output.stderr).trim() {
        "" => format!("a probe ended with status {}", output.status),
        text => text.to_owned(),
    }
}

fn script(kind: Kind, subjects: &[String]) -> Script {
    let all = Script::words(subjects);
    match kind {
        Kind::Stat => sh!("exec stat --printf {} -- {}", STAT_FIELDS, all),
        Kind::Followed => sh!("exec stat -L --printf {} -- {}", STAT_FIELDS, all),
        Kind::LinkTarget => for_those(all, "-L", "readlink -z"),
        Kind::Sha256 => for_those(all, "-f", "sha256sum"),
        Kind::FirstLine => for_those(all, "-f", "head -q -n 1"),
        Kind::Content => for_those(all, "-f", &format!("head -c {}", MAX_EDIT_SIZE + 1)),
        Kind::Unit => sh!("exec systemctl show -p {} -- {}", UNIT_FIELDS, all),
        Kind::Script => Script::code(subjects.concat()),
    }
}

/// Prints a line with a 1 for each path that passes `test` and a 0 for each other, then runs
/// `command` once on those that passed. The line is one write, since each becomes a packet.
fn for_those(paths: Script, test: &str, command: &str) -> Script {
    sh!(
        r#"set -- {paths}
passed=
for p do
  shift
  if [ {test} "$p" ]; then passed=${{passed}}1; set -- "$@" "$p"; else passed=${{passed}}0; fi
done
echo "$passed"
[ $# = 0 ] || exec {command} -- "$@""#,
        paths = paths,
        test = Script::code(test),
        command = Script::code(command),
    )
}

fn answers(kind: Kind, subjects: &[String], output: &Output) -> Option<Vec<Answer>> {
    match kind {
        Kind::Stat | Kind::Followed => return stats(subjects, output),
        _ if !output.success() => return None,
        Kind::Script => return Some(vec![Answer::Bytes(output.stdout.clone())]),
        Kind::Unit => return Some(output.text().split("\n\n").map(Answer::text).collect()),
        _ => {}
    }
    let mut parts = output.stdout.splitn(2, |byte| *byte == b'\n');
    let (passed, body) = (parts.next()?, parts.next()?);
    let end = if kind == Kind::LinkTarget { 0 } else { b'\n' };
    let mut records = body.split(|byte| *byte == end);
    let mut next = || {
        Some(match kind {
            Kind::Content if body.len() > MAX_EDIT_SIZE => {
                Answer::Failed(format!("{} is larger than 16 MiB", subjects.concat()))
            }
            Kind::Content => Answer::Bytes(body.to_vec()),
            Kind::Sha256 => {
                // A backslash marks a line whose file name is escaped.
                let line = records.next()?;
                Answer::Bytes(line.strip_prefix(b"\\").unwrap_or(line).get(..64)?.to_vec())
            }
            _ => Answer::Bytes(records.next()?.to_vec()),
        })
    };
    let answer = |flag: &u8| {
        if *flag == b'1' {
            next()
        } else {
            Some(Answer::Absent)
        }
    };
    passed.iter().map(answer).collect()
}

/// `stat` prints a record or an error for each path, both in order.
fn stats(paths: &[String], output: &Output) -> Option<Vec<Answer>> {
    let (text, complaints) = (output.text(), String::from_utf8_lossy(&output.stderr));
    let fields: Vec<&str> = text.split('\0').collect();
    let mut records = fields.as_chunks::<8>().0.iter().peekable();
    let mut complaints = complaints.lines();
    let answer = |path: &String| {
        let Some(record) = records.next_if(|[name, ..]| name == path) else {
            let complaint = complaints.next()?;
            let (_, cause) = complaint.rsplit_once(": ")?;
            let is_absent =
                cause.starts_with("No such file") || cause.starts_with("Not a directory");
            return Some(if is_absent {
                Answer::Absent
            } else {
                Answer::Failed(complaint.into())
            });
        };
        stat_of(record).map(Answer::Stat)
    };
    paths.iter().map(answer).collect()
}

/// Reads one record of [`STAT_FIELDS`].
pub(crate) fn stat_of([_, mode, uid, user, gid, group, size, inode]: &[&str; 8]) -> Option<Stat> {
    let mode = u32::from_str_radix(mode, 16).ok()?;
    let word = |at| inode.split(' ').nth(at).unwrap_or_default();
    let number = |at| word(at).parse().unwrap_or(0);
    let time = |at| (word(at).replace(',', ".").parse().unwrap_or(0.0_f64) * 1e6).round() as i64;
    Some(Stat {
        kind: match mode & 0o170_000 {
            0o100_000 => FileType::File,
            0o040_000 => FileType::Directory,
            0o120_000 => FileType::Link,
            _ => FileType::Other,
        },
        mode: mode & 0o7777,
        uid: uid.to_string(),
        user: user.to_string(),
        gid: gid.to_string(),
        group: group.to_string(),
        size: size.parse().ok()?,
        inode: Some(Inode {
            format: mode & 0o170_000,
            number: number(0),
            device: number(1),
            links: number(2),
            blocks: number(3),
            block_size: number(4),
            times: [5, 6, 7].map(time),
        }),
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ansible::modules::write;

    #[test]
    fn many_files_cost_two_processes() {
        let queries = (0..100).flat_map(|n| write::probe(&format!("/etc/{n}")));
        assert_eq!(Batch::new(queries).scripts().len(), 2);
    }

    #[test]
    fn a_spoilt_group_stays_unanswered() {
        let units = ["a", "b@"].map(|unit| Kind::Unit.of(unit));
        let failed = [Output {
            status: 1,
            stdout: b"ActiveState=active\n".to_vec(),
            stderr: b"bad".to_vec(),
        }];
        let mut observed = Observed::default();
        Batch::new(units.clone()).record(&failed, &mut observed);
        assert!(observed.answers.is_empty());
        Batch::new([units[1].clone()]).record(&failed, &mut observed);
        assert_eq!(observed.answers[&units[1]], Answer::Failed("bad".into()));
    }
}
