//! What the hosts of one run share: the inventory, the connections and the counts.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use serde_json::json;
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;

use super::Tags;
use super::connections::Connections;
use crate::ansible::inventory::Inventory;
use crate::ansible::modules::Observed;
use crate::ansible::template::{Layer, Rank, Scope, Templar, Vars};
use crate::base::event::Recap;
use crate::base::lock;
use crate::base::problem::Location;

/// The release of ansible-core whose behaviour is followed.
const ANSIBLE: (u32, u32, u32) = (2, 19, 0);

/// What only a playbook's run has.
pub(crate) struct PlayContext {
    pub forks: Semaphore,
    pub stop: CancellationToken,
    pub force_handlers: bool,
    /// What each command prints is sent as a message.
    pub shows_output: bool,
}

struct CurrentInventory {
    inventory: Arc<Inventory>,
    /// Made again when it is next needed, once the inventory has changed.
    templar: Option<Templar>,
}

pub(crate) struct Controller {
    pub connections: Connections,
    pub tags: Tags,
    pub play_context: Option<PlayContext>,
    /// Variables about the run, beyond those that every run has.
    pub variables: Vars,
    /// Where the facts and results are stored.
    pub(super) templar: Templar,
    /// `playbook_dir`.
    pub(super) folder: PathBuf,
    /// Counts the tasks that changed a host on behalf of another.
    pub(super) delegated_changes: AtomicU64,
    pub(super) inventory_changes: AtomicU64,
    pub(super) ends_play: AtomicBool,
    /// In check mode, what each host's earlier plays would have done.
    pub(super) assumed: Mutex<HashMap<String, Observed>>,
    current: Mutex<CurrentInventory>,
    failed: Mutex<HashSet<String>>,
    recaps: Mutex<BTreeMap<String, Recap>>,
    throttles: Mutex<BTreeMap<(Location, String), Arc<Semaphore>>>,
}

impl Controller {
    /// Forgets what an earlier run stored in `templar`.
    pub(crate) fn new(
        inventory: Arc<Inventory>,
        templar: Templar,
        connections: Connections,
        folder: &Path,
    ) -> Self {
        for host in inventory.hosts().chain(["localhost"]) {
            for rank in [Rank::Facts, Rank::IncludedVars, Rank::Results] {
                templar.forget(host, rank);
            }
        }
        Self {
            connections,
            tags: Tags::default(),
            play_context: None,
            variables: Vars::new(),
            current: Mutex::new(CurrentInventory {
                inventory,
                templar: Some(templar.clone()),
            }),
            templar,
            folder: super::library::absolute(folder),
            delegated_changes: AtomicU64::new(0),
            inventory_changes: AtomicU64::new(0),
            ends_play: AtomicBool::new(false),
            assumed: Mutex::default(),
            failed: Mutex::default(),
            recaps: Mutex::default(),
            throttles: Mutex::default(),
        }
    }

    /// The variables that say how this run was started.
    pub(super) fn magic(&self, is_check: bool) -> Layer {
        let (major, minor, revision) = ANSIBLE;
        let full = format!("{major}.{minor}.{revision}");
        let only = match self.tags.only.is_empty() {
            true => json!(["all"]),
            false => json!(self.tags.only),
        };
        let known = json!({
            "ansible_version": {
                "string": full, "full": full, "major": major, "minor": minor, "revision": revision,
            },
            "playbook_dir": self.folder.to_string_lossy(),
            "ansible_check_mode": is_check,
            "ansible_diff_mode": false,
            "ansible_verbosity": 0,
            "ansible_run_tags": only,
            "ansible_skip_tags": self.tags.skipped,
        });
        let mut vars = known.as_object().cloned().unwrap_or_default();
        vars.extend(self.variables.clone());
        Layer::data(Rank::Data, &vars)
    }

    /// What can be known before any play: `-e`, `groups` and `playbook_dir`.
    pub(crate) fn scope_without_host(&self) -> Scope {
        self.templar().without_host().with(&self.magic(false))
    }

    pub(crate) fn inventory(&self) -> Arc<Inventory> {
        lock(&self.current).inventory.clone()
    }

    /// The variables of the inventory as it is now.
    pub(crate) fn templar(&self) -> Templar {
        let current = &mut *lock(&self.current);
        let made = || self.templar.with_inventory(current.inventory.clone());
        current.templar.get_or_insert_with(made).clone()
    }

    pub(super) fn change_inventory<T>(&self, change: impl FnOnce(&mut Inventory) -> T) -> T {
        let mut current = lock(&self.current);
        current.templar = None;
        self.inventory_changes.fetch_add(1, Ordering::Relaxed);
        change(Arc::make_mut(&mut current.inventory))
    }

    /// Stores what was gathered from `host`. Its `ansible_facts` keeps the earlier ones.
    pub(crate) fn store_facts(&self, host: &str, facts: &Vars) {
        let merged = super::results::with_earlier_facts(facts, &self.templar.scope(host));
        self.templar.store(host, &Layer::data(Rank::Facts, &merged));
    }

    pub(crate) fn has_facts(&self, host: &str) -> bool {
        let fact = self.templar.scope(host).get("ansible_system");
        fact.is_ok_and(|fact| fact.is_some())
    }

    /// What a task has registered as `name` on `host`.
    pub(crate) fn registered(&self, host: &str, name: &str) -> Option<serde_json::Value> {
        self.templar.scope(host).get(name).ok().flatten()
    }

    pub(super) fn mark_failed(&self, host: &str) {
        lock(&self.failed).insert(host.to_owned());
    }

    pub(super) fn clear_failures(&self, hosts: &[String]) {
        lock(&self.failed).retain(|host| !hosts.contains(host));
    }

    pub(super) fn is_stopping(&self) -> bool {
        matches!(&self.play_context, Some(play) if play.stop.is_cancelled())
    }

    pub(crate) fn has_failures(&self) -> bool {
        !lock(&self.failed).is_empty()
    }

    pub(super) fn without_failed(&self, hosts: &[String]) -> Vec<String> {
        let failed = lock(&self.failed);
        let active = hosts.iter().filter(|host| !failed.contains(*host));
        active.cloned().collect()
    }

    pub(super) fn count(&self, host: &str, add: impl FnOnce(&mut Recap)) {
        add(lock(&self.recaps).entry(host.to_owned()).or_default());
    }

    /// Each host's tasks so far, counted as Ansible counts them.
    pub(crate) fn recaps(&self) -> BTreeMap<String, Recap> {
        lock(&self.recaps).clone()
    }

    /// Lets `most` hosts at once through the task at `task`, on their way to `host`.
    pub(super) fn throttle(&self, task: &Location, host: &str, most: usize) -> Arc<Semaphore> {
        let mut throttles = lock(&self.throttles);
        let made = || Arc::new(Semaphore::new(most.min(Semaphore::MAX_PERMITS)));
        let key = (task.clone(), host.to_owned());
        throttles.entry(key).or_insert_with(made).clone()
    }
}
