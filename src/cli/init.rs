//! `init`.

use std::io::Read;
use std::path::{Path, PathBuf};

use clap::{Args, ValueHint};
use serde_json::json;

use super::flags::{DEFAULT_FILE, HostFlags, Vault};
use super::report::counted;
use super::session::Session;
use super::{Error, Exit};
use crate::base::problem::Problem;
use crate::base::yaml;
use crate::config::{age_ssh_keys, starter};
use crate::ssh;

#[derive(Debug, Args)]
#[command(after_help = "\
With three hosts or more, the first three become the control plane. Where there
is an inventory already, new hosts are added to it and the rest stays as it is.

Examples:
  provision init 10.0.0.11
  provision init --name prod -u ops --bundle ../bundle 10.0.0.11-15
  provision init gpu1=10.0.0.21 --group kube_node --group gpu
  terraform output -json | provision init --terraform -")]
pub(crate) struct Init {
    /// The hosts, as [NAME=][USER@]ADDRESS[:PORT], or ranges
    #[arg(value_name = "ADDRESS", value_hint = ValueHint::Hostname)]
    addresses: Vec<String>,
    /// Take hosts from `terraform output -json`; - is stdin
    #[arg(long, alias = "from-terraform", value_name = "FILE", value_hint = ValueHint::FilePath)]
    terraform: Option<PathBuf>,
    /// Put the ADDRESS hosts in this group; repeatable
    #[arg(short, long)]
    group: Vec<String>,
    /// The inventory to write or add to
    #[arg(short, long, value_name = "PATH")]
    inventory: Option<PathBuf>,
    /// The folder to write to
    #[arg(long, value_name = "DIR", default_value = ".", value_hint = ValueHint::DirPath)]
    out: PathBuf,
    /// The cluster's name
    #[arg(long)]
    name: Option<String>,
    /// The version of Kubernetes
    #[arg(long, value_name = "VERSION")]
    kubernetes: Option<String>,
    /// The user to log in as
    #[arg(short, long)]
    user: Option<String>,
    /// The bundle's folder or archive, from the new file's folder
    #[arg(long, value_name = "DIR", value_hint = ValueHint::DirPath)]
    bundle: Option<PathBuf>,
    #[command(flatten)]
    vault: Vault,
}

impl Init {
    pub(super) fn run(&self, session: &mut Session) -> Result<Exit, Error> {
        let flags = HostFlags {
            vault: self.vault.clone(),
            ..HostFlags::default()
        };
        let config = session.overrides(&flags, None, Some(&self.out))?.config;
        let any_host = ssh::Target {
            address: "host".to_owned(),
            ..ssh::Target::default()
        };
        let keys = age_ssh_keys([&any_host].into_iter(), &ssh::Settings::default());
        let options = starter::Options {
            recipients: keys.into_iter().map(|(_, public)| public).collect(),
            name: self.name.clone(),
            version: self.kubernetes.clone(),
            user: self.user.clone(),
            bundle: self.bundle.clone(),
        };
        let request = starter::Request {
            addresses: self.addresses.clone(),
            groups: self.group.clone(),
            terraform: self.terraform.as_deref().map(read).transpose()?,
            inventory: self.inventory.clone(),
            config,
        };
        let done = starter::init(&self.out, &request, &options)?;
        session.warn(&done.warnings);
        let shown = |path: &PathBuf| path.strip_prefix(".").unwrap_or(path).display().to_string();
        let files: Vec<String> = done.files.iter().map(shown).collect();
        let file = shown(&self.out.join(DEFAULT_FILE));
        let file = shlex::try_quote(&file).unwrap_or_default();
        let mut text = String::new();
        if done.had_inventory && !done.added.is_empty() {
            text += &format!("Added {}:\n", counted(done.added.len(), "host"));
            for host in &done.added {
                text += &format!("  {} ({})\n", host.line(), host.groups.join(", "));
            }
        }
        text += &match files.is_empty() {
            true => "The inventory has these hosts already.".into(),
            false => format!(
                "Wrote {}. Read {} over, then:\n  provision plan {file}\n  provision {file}",
                files.join(" and "),
                if files.len() == 1 { "it" } else { "them" },
            ),
        };
        let added = Vec::from_iter(done.added.iter().map(|host| &host.name));
        session.print("written", &text, json!({"files": files, "added": added}))?;
        Ok(Exit::Done)
    }
}

fn read(file: &Path) -> Result<(PathBuf, String), Problem> {
    if file != Path::new("-") {
        return Ok((file.into(), yaml::read_text(file)?));
    }
    let (name, mut bytes) = (Path::new("standard input"), Vec::new());
    (std::io::stdin()
        .take(yaml::MAX_FILE_BYTES as u64)
        .read_to_end(&mut bytes))
    .map_err(|error| problem!("cannot read standard input: {error}"))?;
    Ok((name.into(), yaml::decode(&bytes, name)?))
}
