//! The first `cluster.yaml` and inventory of a new cluster.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use serde_json::Value;

use super::{connection, names, values};
use crate::problem::{Location, Problem, Problems};

const DEFAULT_NAME: &str = "demo";
const DEFAULT_VERSION: &str = "1.34";
/// Reserved for documentation, so they are nobody's hosts.
const PLACEHOLDERS: [&str; 3] = ["192.0.2.11", "192.0.2.12", "192.0.2.13"];

#[derive(Clone, Debug, Default)]
pub struct Options {
    pub name: Option<String>,
    pub version: Option<String>,
    pub user: Option<String>,
    /// Written as given, so a relative path starts at the new file's folder.
    pub bundle: Option<PathBuf>,
}

/// Writes `cluster.yaml` and `hosts.ini` for hosts given as `[USER@]ADDRESS[:PORT]`.
/// If either file exists or anything is wrong, nothing is written.
pub fn write(
    folder: &Path,
    addresses: &[String],
    options: &Options,
) -> Result<Vec<PathBuf>, Problems> {
    let mut problems = Problems::default();
    let files = [
        (
            folder.join("cluster.yaml"),
            cluster_file(options, &mut problems),
        ),
        (
            folder.join("hosts.ini"),
            inventory(addresses, &mut problems),
        ),
    ];
    for (path, _) in files
        .iter()
        .filter(|(path, _)| path.symlink_metadata().is_ok())
    {
        let problem = Problem::at(&Location::new(path, 0), "already exists");
        problems.push(problem.help("edit it, or start in another folder"));
    }
    problems.or(())?;
    let mut written = Vec::new();
    for (path, text) in files {
        if let Err(error) = create(folder, &path, &text, &mut written) {
            for path in written {
                // The first error is the one to report.
                let _ = fs::remove_file(path);
            }
            return Err(
                Problem::at(&Location::new(path, 0), format!("cannot write: {error}")).into(),
            );
        }
    }
    Ok(written)
}

fn create(folder: &Path, path: &Path, text: &str, written: &mut Vec<PathBuf>) -> io::Result<()> {
    fs::create_dir_all(folder)?;
    let mut file = File::create_new(path)?;
    written.push(path.into());
    file.write_all(text.as_bytes())
}

/// The text as a YAML scalar, quoted unless it is plainly safe.
fn scalar(text: &str) -> String {
    let is_plain = text.starts_with(|c: char| c.is_ascii_alphanumeric() || "./".contains(c))
        && text
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || "-_./+".contains(c))
        && !text.eq_ignore_ascii_case("null");
    match is_plain {
        true => text.into(),
        false => Value::from(text).to_string(),
    }
}

fn cluster_file(options: &Options, problems: &mut Problems) -> String {
    let name = names::cluster_name(options.name.as_deref().unwrap_or(DEFAULT_NAME));
    let name = scalar(&problems.take(name).unwrap_or_default());
    let version = values::version(options.version.as_deref().unwrap_or(DEFAULT_VERSION));
    let version = problems
        .take(version)
        .map(|v| v.to_string())
        .unwrap_or_default();
    let user = match options
        .user
        .as_deref()
        .and_then(|user| problems.take(connection::user(user)))
    {
        Some(user) => format!("user: {}", scalar(&user)),
        None => "# user: ops  # root, or a user who can use sudo".into(),
    };
    let bundle = options
        .bundle
        .as_ref()
        .and_then(|path| problems.take(values::line(&path.to_string_lossy())));
    let artifacts = match bundle {
        Some(path) => format!("artifacts:\n  bundle: {}", scalar(&path)),
        None => "# artifacts:\n#   bundle: ./bundle".into(),
    };
    format!(
        r#"# Check with `provision validate`, then build with `provision cluster.yaml`.
# `provision schema` describes every key. Paths are relative to this file.
apiVersion: provision/v1
name: {name}
kubernetes:
  version: "{version}"
inventory: hosts.ini

# What is not set here comes from ~/.ssh/config and your agent.
ssh:
  {user}
  # key: ~/.ssh/id_ed25519
  host_keys: strict  # or accept-new, to trust a host's key on first sight

# The folder of Kubernetes' programs and images, which `apply` needs.
{artifacts}

# Change these if your own networks use 10.233.0.0/17.
# network:
#   pods: 10.233.64.0/18
#   services: 10.233.0.0/18
"#
    )
}

fn inventory(addresses: &[String], problems: &mut Problems) -> String {
    let (addresses, note) = match addresses {
        [] => (
            PLACEHOLDERS.to_vec(),
            "# Replace these addresses with your hosts'.\n",
        ),
        given => (given.iter().map(String::as_str).collect(), ""),
    };
    let names: Vec<String> = (1..=addresses.len())
        .map(|n| format!("node{n}\n"))
        .collect();
    let mut seen = HashSet::new();
    let mut hosts = String::new();
    for (name, address) in names.iter().zip(addresses) {
        let Some((place, user)) = problems.take(host_variables(address)) else {
            continue;
        };
        if !seen.insert(place.to_lowercase()) {
            problems.push(values::refuse(address, "is given twice").help("list each host once"));
        }
        hosts += &format!("{} {place}{user}\n", name.trim_end());
    }
    let (control_planes, rest) = names
        .split_at_checked(if names.len() < 3 { 1 } else { 3 })
        .unwrap_or_default();
    let workers = if names.len() <= 3 { &names } else { rest };
    format!(
        "# An Ansible inventory. A host's name here becomes its node's name.\n\
         # On a host with several networks, add ip=ADDRESS to choose the cluster's.\n\
         {note}[all]\n{hosts}\n\
         # One host, or three to survive a failure. They also run etcd.\n\
         [kube_control_plane]\n{}\n\
         # The hosts that run your pods.\n\
         [kube_node]\n{}",
        control_planes.concat(),
        workers.concat(),
    )
}

/// The variables that say where the host is, and the one that names the user.
fn host_variables(text: &str) -> Result<(String, String), Problem> {
    let parse = || {
        let (user, rest) = text.rsplit_once('@').unwrap_or(("", text));
        let (address, port) = values::split_port(rest);
        let mut place = format!("ansible_host={}", connection::address(address).ok()?);
        if let Some(port) = port {
            place += &format!(" ansible_port={}", values::port(port).ok()?);
        }
        let is_plain = user
            .chars()
            .all(|c| c.is_alphanumeric() || "-_.@".contains(c));
        match user {
            "" => Some((place, String::new())),
            _ => (is_plain && connection::user(user).is_ok())
                .then(|| (place, format!(" ansible_user={user}"))),
        }
    };
    parse().ok_or_else(|| {
        // What precedes an `@` may hold a password.
        let shown = text
            .rsplit_once('@')
            .map_or(text.into(), |(_, host)| format!("...@{host}"));
        values::refuse(&shown, "is not a host").help("write ADDRESS, ADDRESS:PORT or USER@ADDRESS")
    })
}
