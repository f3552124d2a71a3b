//! Ansible's facts, for a run that gathers them before its first task.

use crate::ansible::modules::facts;
use crate::ansible::template::Vars;
use crate::base::event::Failure;
use crate::ssh::{Host, User};

/// Observes the host in one round trip. The result has each fact as `ansible_NAME`, and all of
/// them in `ansible_facts`.
pub async fn gather(host: &Host) -> Result<Vars, Failure> {
    let outputs = host.probe(&User::Login, &[facts::script_for_all()]).await?;
    let output = outputs.into_iter().next().unwrap_or_default();
    let found = facts::parse(&output.checked("gathering facts")?.text());
    Ok(facts::variables(&found, Vars::new()))
}
