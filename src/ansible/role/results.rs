//! What tasks leave for later ones: facts, included variables and results.

use serde_json::Value;

use super::call::Call;
use super::runner::Runner;
use crate::ansible::template::{Layer, Rank, Scope, Vars};

/// `facts`, with an `ansible_facts` that also has those which `scope` knows.
pub(crate) fn with_earlier_facts(facts: &Vars, scope: &Scope) -> Vars {
    let mut all = match scope.get("ansible_facts") {
        Ok(Some(Value::Object(earlier))) => earlier,
        _ => Vars::new(),
    };
    match facts.get("ansible_facts") {
        Some(Value::Object(new)) => all.extend(new.clone()),
        _ => all.extend(facts.iter().map(|(name, value)| {
            let short = name.strip_prefix("ansible_").filter(|n| *n != "local");
            (short.unwrap_or(name).to_owned(), value.clone())
        })),
    }
    let mut facts = facts.clone();
    facts.insert("ansible_facts".into(), all.into());
    facts
}

impl Runner<'_, '_> {
    /// Keeps a result: for the whole run, or without other hosts until the role ends.
    pub(crate) fn remember(&mut self, layer: &Layer) {
        let Some(batch_host) = self.run.batch_host else {
            self.base = self.base.with(layer);
            return;
        };
        for host in self.result_hosts() {
            batch_host.controller().templar.store(host, layer);
        }
    }

    pub(crate) fn set(&mut self, name: &str, value: Value) {
        let vars = Vars::from_iter([(name.to_owned(), value)]);
        self.remember(&Layer::data(Rank::Results, &vars));
    }

    /// Like [`Self::remember`], but `delegate_facts` applies.
    pub(crate) fn remember_facts(&mut self, layer: &Layer) {
        match (self.run.batch_host, &self.target.facts_host) {
            (Some(batch_host), Some(owner)) => batch_host.controller().templar.store(owner, layer),
            _ => self.remember(layer),
        }
    }

    pub(crate) fn keep_facts(&mut self, call: &Call, facts: &Vars, is_cacheable: bool) {
        if facts.is_empty() {
            return;
        }
        if call.name == "set_fact" {
            self.remember_facts(&Layer::data(Rank::Results, facts));
            if !is_cacheable {
                return;
            }
        }
        let Some(controller) = self.controller() else {
            let facts = with_earlier_facts(facts, &self.base);
            return self.remember(&Layer::data(Rank::Facts, &facts));
        };
        let owner = self.target.facts_host.as_deref();
        for host in owner.map_or_else(|| self.result_hosts(), |owner| vec![owner]) {
            controller.store_facts(host, facts);
        }
    }

    /// The hosts that get the present task's results.
    fn result_hosts(&self) -> Vec<&str> {
        match self.run.batch_host {
            Some(batch_host) if self.strategy.is_run_once => {
                Vec::from_iter(batch_host.play_hosts().batch.iter().map(String::as_str))
            }
            Some(batch_host) => vec![batch_host.name()],
            None => Vec::new(),
        }
    }
}
