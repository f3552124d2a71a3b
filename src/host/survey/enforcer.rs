//! What a node's kernel says about the enforcer of NetworkPolicies.

use crate::base::event::Failure;
use crate::base::shell::Script;
use crate::config::layout;
use crate::ssh;

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Enforcer {
    /// The kernel has nftables' `queue`: loaded, loadable or built in.
    pub can_run: bool,
    /// A process takes the packets of our queue.
    pub listens: bool,
    /// Whether rules send packets there. Unknown without `nft`.
    pub has_table: Option<bool>,
}

impl Enforcer {
    pub(super) fn probe() -> Script {
        crate::sh!(
            "queue={}\n{}",
            layout::ENFORCER_QUEUE,
            Script::code(include_str!("enforcer.sh"))
        )
    }

    /// For a run that may have changed the node since its survey.
    pub(crate) async fn read(host: &ssh::Host) -> Result<Self, Failure> {
        let output = host.run(&ssh::User::Root, &Self::probe()).await?;
        let text = output.checked("reading the enforcer's state")?.text();
        let mut found = Self::default();
        for (_, word) in text.lines().filter_map(|line| line.split_once(' ')) {
            found.note(word);
        }
        Ok(found)
    }

    pub(super) fn note(&mut self, word: &str) {
        match word {
            "can_run" => self.can_run = true,
            "listens" => self.listens = true,
            "has_table" => self.has_table = Some(true),
            "lacks_table" => self.has_table = Some(false),
            _ => {}
        }
    }

    pub(crate) fn works(self) -> Result<(), String> {
        match (self.listens, self.has_table) {
            (false, _) => Err("the enforcer does not run".to_owned()),
            (true, Some(false)) => Err("the enforcer's nftables table is missing".to_owned()),
            (true, _) => Ok(()),
        }
    }
}
