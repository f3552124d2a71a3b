//! Gathers the passwords that flags and `ansible.cfg` ask for.

use std::path::{Path, PathBuf};

use super::flags::{Login, Vault};
use super::prompt;
use crate::ansible::cfg::{Config, Setting, resolve_path};
use crate::base::problem::{Problem, Problems};
use crate::base::secret::Secret;
use crate::base::vault;
use crate::config::Overrides;

const PROMPT: &str = "prompt";

/// A key of `[defaults]`, or the variable that is named after it.
fn setting(config: &Config, name: &str) -> Option<Setting> {
    let variable = format!("ANSIBLE_{}", name.to_uppercase());
    config.get(&[&format!("defaults.{name}")], &[&variable])
}

/// Sets the passwords for SSH and sudo.
pub(crate) fn for_login(login: &Login, overrides: &mut Overrides) -> Result<(), Problem> {
    let config = &overrides.config;
    let kept = |given: &Option<PathBuf>, name| {
        let file = (given.clone()).or_else(|| Some(setting(config, name)?.path()));
        let password = file
            .map(|file| vault::read_password(&file, None))
            .transpose();
        password.map(|bytes| bytes.map(|bytes| Secret::new(String::from_utf8_lossy(&bytes))))
    };
    let asks = |key, variable| {
        // A setting that every command finds must not swallow a script's standard input.
        Ok::<_, Problem>(config.is_on(key, variable)? && prompt::is_attended())
    };
    let password = if login.ask_pass || asks("defaults.ask_pass", "ANSIBLE_ASK_PASS")? {
        Some(Secret::new(prompt::password("SSH password", "-k")?))
    } else {
        kept(&login.connection_password_file, "connection_password_file")?
    };
    let asks_for_sudo = asks(
        "privilege_escalation.become_ask_pass",
        "ANSIBLE_BECOME_ASK_PASS",
    )?;
    overrides.become_password = if login.ask_become_pass || asks_for_sudo {
        let answer = prompt::password("sudo password", "-K")?;
        match answer.is_empty() {
            // As in Ansible, no answer means the SSH password.
            true => password.clone(),
            false => Some(Secret::new(answer)),
        }
    } else {
        kept(&login.become_password_file, "become_password_file")?
    };
    overrides.password = password;
    Ok(())
}

/// Gives Vault its passwords, in Ansible's order. Returns warnings: a password that cannot be read
/// is an error only if a flag names it and there is no other.
pub(crate) fn for_vault(flags: &Vault, config: &Config) -> Result<Vec<Problem>, Problems> {
    if config.is_on("defaults.vault_id_match", "ANSIBLE_VAULT_ID_MATCH")? {
        vault::require_matching_labels();
    }
    let usual = setting(config, "vault_identity");
    let usual = usual.map_or(vault::DEFAULT_LABEL.into(), |label| label.text);
    let listed = setting(config, "vault_identity_list");
    let listed = listed.map(|list| list.list()).unwrap_or_default();
    let mut sources: Vec<(&str, PathBuf)> = (listed.iter().chain(&flags.vault_id))
        .map(|id| id.split_once('@').unwrap_or(("", id)))
        .map(|(label, source)| (label, resolve_path(source, Path::new(""))))
        .collect();
    let configured = setting(config, "vault_password_file");
    let given = flags.vault_password_file.iter();
    let given = given.map(|file| resolve_path(file, Path::new("")));
    sources.extend((given.chain(configured.map(|file| file.path()))).map(|file| (&*usual, file)));
    let asks = config.is_on("defaults.ask_vault_pass", "ANSIBLE_ASK_VAULT_PASS")?;
    if flags.ask_vault_pass || (asks && prompt::is_attended()) {
        sources.push((&usual, PROMPT.into()));
    }
    let mut unread = Problems::default();
    for (label, source) in &sources {
        let named = Some(*label).filter(|label| !label.is_empty());
        let label = named.unwrap_or(&usual);
        let password = match source == Path::new(PROMPT) {
            true => Ok(ask_for_vault(label)?),
            false => vault::read_password(source, named),
        };
        if let Some(password) = unread.take(password) {
            vault::add_password(label, password);
        }
    }
    let is_asked_for = !(flags.vault_id.is_empty() && flags.vault_password_file.is_empty());
    match is_asked_for && unread.0.len() == sources.len() {
        true => Err(unread),
        false => Ok(unread.0),
    }
}

fn ask_for_vault(label: &str) -> Result<Vec<u8>, Problem> {
    let answer = match label {
        vault::DEFAULT_LABEL => prompt::password("Vault password", "--ask-vault-pass")?,
        _ => prompt::password(&format!("Vault password ({label})"), "--vault-id")?,
    };
    match answer.trim() {
        "" => Err(Problem::new("the Vault password is empty")),
        password => Ok(password.into()),
    }
}
