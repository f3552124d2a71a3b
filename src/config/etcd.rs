//! The `etcd` section, and its scheduled backups.

use super::data_dir::{self, UNFIT_FOLDERS};
use super::etcd_flags::{self, EtcdFlags};
use super::reader::Reader;
use super::{Machine, layout, password, values};
use crate::artifacts::download::{Bucket, is_exposed};
use crate::artifacts::release::BACKUP_TOOLS;
use crate::base::age;
use crate::base::problem::Problem;

const SHORTHANDS: [&str; 9] = [
    "minutely",
    "hourly",
    "daily",
    "weekly",
    "monthly",
    "quarterly",
    "semiannually",
    "yearly",
    "annually",
];
const WEEKDAYS: [&str; 7] = ["mon", "tue", "wed", "thu", "fri", "sat", "sun"];

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Etcd {
    pub(crate) flags: EtcdFlags,
    /// `None` for the usual one.
    pub(crate) data_dir: Option<String>,
    pub(crate) backup: EtcdBackup,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct EtcdBackup {
    pub enabled: bool,
    /// A calendar event of systemd's.
    pub schedule: String,
    pub keep: u32,
    /// An absolute path on each host that takes them.
    pub folder: String,
    /// Public keys.
    pub recipients: Vec<String>,
    pub s3: Option<Bucket>,
}

impl EtcdBackup {
    /// An encrypted backup holds every key, and only a control plane has them all.
    pub(crate) fn runs_on(&self, machine: &Machine) -> bool {
        self.enabled
            && match self.recipients.is_empty() {
                true => machine.etcd,
                false => machine.control_plane,
            }
    }

    /// The components of a release that the job needs, besides etcdctl.
    pub(crate) fn tools(&self) -> impl Iterator<Item = &'static str> + use<> {
        let needs = [!self.recipients.is_empty(), self.s3.is_some()];
        let needs = needs.map(|is_needed| is_needed && self.enabled);
        (BACKUP_TOOLS.into_iter().zip(needs))
            .filter_map(|(name, is_needed)| is_needed.then_some(name))
    }
}

fn recipient(text: &str) -> Result<String, Problem> {
    let key = values::line(text.trim())?;
    age::check(std::slice::from_ref(&key)).map(|()| key)
}

/// The characters that S3 calls safe, without those that a pattern gives a meaning.
fn object_path(text: &str) -> Result<String, Problem> {
    let is_name = |part: &str| values::is_word(part, "-_.");
    let (path, help) = (
        text.trim_matches('/'),
        "use letters, digits, `-`, `_` and `.`",
    );
    values::text_if(
        path.split('/').all(is_name),
        path,
        "is not a name in S3",
        help,
    )
}

fn bucket(reader: &Reader) -> Option<Bucket> {
    let key = |name: &str| format!("etcd.backup.s3.{name}");
    reader.node("etcd.backup.s3")?;
    let endpoint = reader.value(&key("endpoint"), |text| {
        let (url, help) = (
            text.trim_end_matches('/'),
            "write it as https://s3.example.org",
        );
        let is_bare = matches!(values::url(url), Some((_, _, "")));
        is_bare.then(|| url.to_owned()).ok_or_else(|| {
            Problem::new("expected a URL with no path, query or credentials").help(help)
        })
    });
    let word = |text: &str| {
        let help = "use letters, digits, `-`, `_` and `.`";
        values::text_if(
            values::is_word(text, "-_."),
            text,
            "is not a name in S3",
            help,
        )
    };
    let (name, region) = (
        reader.value(&key("bucket"), word),
        reader.value(&key("region"), word),
    );
    let prefix = reader.value(&key("prefix"), object_path);
    let [id, secret] =
        ["access_key_env", "secret_key_env"].map(|name| password(reader, &key(name)));
    let ca = reader.certificates(&key("ca_file"));
    if endpoint.as_deref().is_some_and(is_exposed) {
        let cause =
            "over plain HTTP, whoever is on the path can put another backup in place of yours";
        let problem = Problem::at(&reader.location(&key("endpoint")), cause);
        reader
            .findings
            .warn(problem.help("use HTTPS, with `ca_file` for a private CA"));
    }
    Some(Bucket {
        endpoint: endpoint?,
        name: name?,
        region: region?,
        prefix: prefix.or_else(|| Some(reader.node("name")?.as_text()?.to_owned()))?,
        credentials: (id.zip(secret)).map(|(id, secret)| Ok((id?, secret?)))?,
        ca,
    })
}

pub(super) fn read(reader: &Reader) -> Option<Etcd> {
    let enabled = reader.value("etcd.backup.enabled", values::boolean);
    let schedule = reader.value("etcd.backup.schedule", schedule);
    let keep = reader.value("etcd.backup.keep", |text| values::integer(text, 1..=10_000));
    let folder = reader.value("etcd.backup.folder", folder);
    const RECIPIENTS: &str = "etcd.backup.recipients";
    let (recipients, s3) = (reader.values(RECIPIENTS, recipient), bucket(reader));
    if recipients.len() > 1 {
        reader.accept(
            RECIPIENTS,
            &reader.location(RECIPIENTS),
            age::check(&recipients),
        );
    }
    let has_none = reader
        .node(RECIPIENTS)
        .is_none_or(|node| node.is_null() || node.as_seq().is_some_and(<[_]>::is_empty));
    if s3.is_some() && has_none {
        let problem = Problem::new(
            "needs `etcd.backup.recipients`, since no backup leaves a host unencrypted",
        );
        let help = "list a public key there, such as the line in ~/.ssh/id_ed25519.pub";
        reader.refuse("etcd.backup.s3", problem.help(help));
    }
    let hidden = ["/home", "/root"];
    Some(Etcd {
        flags: etcd_flags::read(reader),
        data_dir: data_dir::read(reader, "etcd.data_dir", layout::ETCD_FOLDER, &hidden),
        backup: EtcdBackup {
            enabled: enabled?,
            schedule: schedule?,
            keep: keep?,
            folder: folder?,
            recipients,
            s3,
        },
    })
}

/// Catches the usual mistakes. The host's own systemd has the last word, before the timer changes.
fn schedule(text: &str) -> Result<String, Problem> {
    const FORM: &str =
        "write a systemd calendar event, such as `daily`, `03:30` or `Mon *-*-* 03:30`";
    let words: Vec<&str> = text.split_whitespace().collect();
    let first = words.first().copied().unwrap_or_default().to_lowercase();
    if words.len() >= 5 || first.starts_with('@') {
        return Err(values::refuse(text, "looks like cron's syntax").help(FORM));
    }
    if ["off", "never", "none", "no", "false"].contains(&first.as_str()) {
        return Err(
            values::refuse(text, "is not a schedule").help("set etcd.backup.enabled to false")
        );
    }
    let plain = text
        .chars()
        .all(|c| c.is_ascii_alphanumeric() || " *:/,.~+_-".contains(c));
    let shaped = SHORTHANDS.contains(&first.as_str())
        || WEEKDAYS.iter().any(|day| first.starts_with(day))
        || first.starts_with(|c: char| c == '*' || c.is_ascii_digit())
            && first.contains([':', '-', '~']);
    match plain && shaped {
        true => Ok(words.join(" ")),
        false => Err(values::refuse(text, "is not a schedule").help(FORM)),
    }
}

fn folder(text: &str) -> Result<String, Problem> {
    const EXAMPLE: &str = "name a folder on the etcd hosts, such as /var/backups/provision-etcd";
    let path = values::absolute(&values::line(text)?)
        .filter(|path| path != "/")
        .ok_or_else(|| {
            values::refuse(text, "is not the absolute path of a folder").help(EXAMPLE)
        })?;
    match UNFIT_FOLDERS
        .iter()
        .any(|unfit| std::path::Path::new(&path).starts_with(unfit))
    {
        true => Err(values::refuse(text, "is no safe place for a backup").help(EXAMPLE)),
        false => Ok(path),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn schedules_are_calendar_events() {
        for good in [
            "daily",
            "03:30",
            "*:0/15",
            "Mon..Fri *-*-* 03:30 Europe/Oslo",
            "*-*-01",
        ] {
            assert_eq!(schedule(good).unwrap(), good);
        }
        for bad in [
            "",
            "dayly",
            "6h",
            "0 3 * * *",
            "@daily",
            "off",
            "daily\nUnit=x",
            "03:%h",
        ] {
            assert!(schedule(bad).is_err(), "{bad}");
        }
    }

    #[test]
    fn no_folder_that_reset_erases_takes_backups() {
        let lines = include_str!("../host/clean/clean.sh").lines();
        let erased: Vec<&str> = lines
            .filter_map(|line| line.trim().strip_prefix("erase ")?.split(' ').next())
            .collect();
        assert!(erased.contains(&"/var/lib/provision"));
        for path in erased {
            assert!(folder(&format!("{path}/snapshots")).is_err(), "{path}");
        }
    }

    #[test]
    fn the_folder_is_absolute_and_outside_the_data() {
        assert_eq!(folder("/srv//a b/./").unwrap(), "/srv/a b");
        assert!(folder("/var/lib/etcd-backups").is_ok());
        for bad in [
            "backups",
            "~/x",
            "/",
            "/a/../b",
            "/var/lib//etcd/old",
            "/run/x",
        ] {
            assert!(folder(bad).is_err(), "{bad}");
        }
    }
}
