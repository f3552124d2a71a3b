//! The cap on how many hosts work at once.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

/// A host has a fork while any of its steps works. `T` is what waits for one.
pub(super) struct Forks<T> {
    limit: usize,
    /// Working steps, for each host that has a fork.
    working: HashMap<Arc<str>, usize>,
    waiting: HashMap<Arc<str>, Vec<T>>,
    /// May name a host twice or too late; such entries find nothing in `waiting`.
    queue: VecDeque<Arc<str>>,
}

impl<T> Forks<T> {
    pub(crate) fn new(limit: usize) -> Self {
        Self {
            limit: limit.max(1),
            working: HashMap::new(),
            waiting: HashMap::new(),
            queue: VecDeque::new(),
        }
    }

    pub(crate) fn limit(&self) -> usize {
        self.limit
    }

    /// Gives `item` back if it may work now, and otherwise queues it.
    pub(crate) fn ask(&mut self, host: &Arc<str>, item: T, urgent: bool) -> Option<T> {
        if self.working.contains_key(host) || self.working.len() < self.limit {
            *self.working.entry(host.clone()).or_default() += 1;
            return Some(item);
        }
        self.waiting.entry(host.clone()).or_default().push(item);
        if urgent {
            self.queue.push_front(host.clone());
        } else {
            self.queue.push_back(host.clone());
        }
        None
    }

    /// A step of `host` has ended or paused. Returns the waiters that get its fork.
    pub(crate) fn release(&mut self, host: &Arc<str>) -> Vec<T> {
        if let Some(steps @ 2..) = self.working.get_mut(host) {
            *steps -= 1;
            return Vec::new();
        }
        self.working.remove(host);
        while let Some(next) = self.queue.pop_front() {
            if let Some(items) = self.waiting.remove(&next) {
                self.working.insert(next, items.len());
                return items;
            }
        }
        Vec::new()
    }
}
