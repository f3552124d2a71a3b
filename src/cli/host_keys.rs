//! Host keys that are not on record: showing all at once, and recording them if the operator agrees.

use std::sync::Arc;

use futures::{StreamExt, stream};

use super::interrupt::Interrupts;
use super::report::{Stream, clean};
use super::{Error, prompt};
use crate::base::event::Failure;
use crate::base::table;
use crate::ssh::{self, Login, UnknownKey};

const LOGINS_AT_ONCE: usize = 100;

/// Tries each of `hosts` that has no key on record, and gives those that are refused for that.
pub(crate) async fn refused(hosts: &[Login]) -> Vec<(Login, ssh::Error)> {
    // In tasks, since searching a hashed known_hosts for each of many hosts keeps a core busy.
    let tries = hosts.iter().cloned().map(|host| {
        tokio::spawn(async move {
            let error = host.unknown_key().await?;
            Some((host, error))
        })
    });
    let ends: Vec<_> = stream::iter(tries).buffered(LOGINS_AT_ONCE).collect().await;
    ends.into_iter().flatten().flatten().collect()
}

fn listing(keys: &[(&str, Arc<UnknownKey>)]) -> String {
    let heading = ["HOST", "ADDRESS", "KEY"].map(str::to_owned);
    let rows = keys
        .iter()
        .map(|(host, key)| [host.to_string(), key.name().to_owned(), key.fingerprint()]);
    let table = table::render([heading].into_iter().chain(rows));
    clean(&format!(
        "These host keys are not on record:\n\n{}\n\nOn a host's console, `ssh-keygen -lf /etc/ssh/ssh_host_TYPE_key.pub` prints its own.\n",
        table.trim_end()
    ))
}

/// On a terminal, offers to record the unknown keys of `hosts`. `--yes` is no answer to that.
///
/// The hosts behind a jump host show their keys only once its own is trusted, hence the rounds.
pub(crate) async fn offer(interrupts: &Interrupts, mut hosts: Vec<Login>) -> Result<(), Error> {
    let mut offered: Vec<Arc<UnknownKey>> = Vec::new();
    while prompt::is_attended() {
        let (found, mut keys) = (
            interrupts.unless_interrupted(refused(&hosts)).await?,
            Vec::new(),
        );
        for (host, error) in &found {
            if let Some(key) = &error.unknown_key
                && !offered.iter().any(|other| other.is_same(key))
            {
                offered.push(key.clone());
                let name = if host.offered(key) {
                    host.name()
                } else {
                    "(jump host)"
                };
                keys.push((name, key.clone()));
            }
        }
        if keys.is_empty() {
            break;
        }
        let _ = Stream::Err.write(&listing(&keys));
        let files = indexmap::IndexSet::<_>::from_iter(
            keys.iter().map(|(_, key)| key.file.display().to_string()),
        );
        let question = format!(
            "Trust them, and add them to {}?",
            Vec::from_iter(files).join(", ")
        );
        if !prompt::confirm(&clean(&question), &interrupts.first).await {
            break;
        }
        for (_, key) in keys {
            key.record().map_err(Failure::from)?;
        }
        hosts = found.into_iter().map(|(host, _)| host).collect();
        for host in &hosts {
            host.forget_failure().await;
        }
    }
    Ok(())
}
