//! The values of connection settings, wherever they are set.

use std::net::IpAddr;

use crate::base::problem::{Location, Problem};
use crate::config::reader::Findings;
use crate::config::values;
use crate::ssh::{self, Target};

pub(crate) fn become_method(text: &str) -> Result<(), Problem> {
    only(text, &["sudo"])
}

/// A command line such as `sudo su -` takes none of sudo's options, so sudo itself is tried.
pub(crate) fn become_exe(text: &str, at: &Location, findings: &Findings) -> Option<String> {
    if !text.contains(char::is_whitespace) {
        return Some(text.into());
    }
    let problem = Problem::at(at, "`become_exe` is not one binary, so plain sudo is used");
    findings.warn(problem.help("name one that takes sudo's options, such as /opt/bin/sudo"));
    None
}

/// Without those about the prompt, the shell and the home folder, which are set anyway.
pub(crate) fn become_flags(text: &str) -> Result<Vec<String>, Problem> {
    let mut flags = shell_words(text)?;
    flags.retain(|flag| match flag.strip_prefix('-') {
        Some("-login" | "-shell" | "-stdin" | "-non-interactive") => false,
        Some(letters) => !letters.chars().all(|letter| "HSnis".contains(letter)),
        None => true,
    });
    Ok(flags)
}

fn shell_words(text: &str) -> Result<Vec<String>, Problem> {
    shlex::split(text)
        .ok_or_else(|| Problem::new("a quote is never closed").help("quote as in a shell"))
}

pub(crate) fn only(text: &str, supported: &[&str]) -> Result<(), Problem> {
    match supported.contains(&text.trim_start_matches("ansible.builtin.")) {
        true => Ok(()),
        false => Err(values::refuse(text, "is not supported")
            .help("remove it: provision connects with SSH and escalates with sudo")),
    }
}

pub(crate) fn ssh_options(text: &str) -> Result<Vec<String>, Problem> {
    // Tried by themselves, so that a bad option is blamed on its own line.
    let trial = Target {
        address: "host".into(),
        user: Some("user".into()),
        args: shell_words(text)?,
        ..Target::default()
    };
    let settings = ssh::Settings {
        config_file: Some("/dev/null".into()),
        ..ssh::Settings::default()
    };
    ssh::config::resolve(&trial, &settings).map(|_| trial.args)
}

/// An address, a DNS name, or an alias from ssh's configuration.
pub(crate) fn address(text: &str) -> Result<String, Problem> {
    let bare = text.trim_start_matches('[').trim_end_matches(']');
    let without_zone = bare.split('%').next().unwrap_or(bare);
    if without_zone.parse::<IpAddr>().is_ok() && is_plain(&bare.replace([':', '%'], ""), "") {
        return Ok(bare.into());
    }
    match is_plain(text, "+") && !values::is_numeric(text) {
        true => Ok(text.into()),
        // What precedes an `@` may hold a password.
        false => Err(values::refuse(
            text.rsplit('@').next().unwrap_or(text),
            match text.contains('@') {
                true => "has a user in front of it",
                false => "is not an address or a host name",
            },
        )
        .help(
            "write the address alone: the port goes in `ansible_port`, the user in `ansible_user`",
        )),
    }
}

pub(crate) fn user(text: &str) -> Result<String, Problem> {
    let is_fit = !text.starts_with('-') && !text.contains('#');
    values::line(text).and_then(|name| match is_fit {
        true => Ok(name),
        false => Err(values::refuse(text, "is not a user name")
            .help("write the name alone: under [GROUP:vars], a comment needs a line of its own")),
    })
}

fn is_plain(text: &str, also: &str) -> bool {
    let fits = |c: char| c.is_alphanumeric() || "-_.".contains(c) || also.contains(c);
    !text.is_empty() && !text.starts_with('-') && text.chars().all(fits)
}
