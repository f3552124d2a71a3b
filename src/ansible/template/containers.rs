//! Python's lists, tuples and dictionaries as minijinja objects.

use std::cell::RefCell;
use std::cmp::Ordering;
use std::fmt;
use std::sync::{Arc, Mutex};

use minijinja::Value;
use minijinja::value::{DynObject, Enumerator, Object, ObjectRepr};

use super::value::Entries;
use super::{operators, print};
use crate::base::lock;

pub(crate) struct List {
    pub items: Mutex<Vec<Value>>,
    pub is_tuple: bool,
    /// Other evaluations see it too, so it must not change.
    pub is_shared: bool,
}

pub(crate) struct Dict {
    pub entries: Mutex<Entries>,
    pub is_shared: bool,
}

impl List {
    pub(crate) fn value(items: Vec<Value>, is_tuple: bool, is_shared: bool) -> Value {
        Value::from_object(Self {
            items: items.into(),
            is_tuple,
            is_shared,
        })
    }
}

impl Dict {
    pub(crate) fn value(entries: Entries, is_shared: bool) -> Value {
        Value::from_object(Self {
            entries: entries.into(),
            is_shared,
        })
    }
}

impl Object for List {
    fn repr(self: &Arc<Self>) -> ObjectRepr {
        ObjectRepr::Seq
    }

    fn get_value(self: &Arc<Self>, key: &Value) -> Option<Value> {
        let index = match key.as_str() {
            // The pairs that `groupby` gives have names.
            Some(name) if self.is_tuple => ["grouper", "list"].iter().position(|n| *n == name)?,
            _ => key.as_usize()?,
        };
        lock(&self.items).get(index).cloned()
    }

    fn enumerate(self: &Arc<Self>) -> Enumerator {
        Enumerator::Seq(lock(&self.items).len())
    }

    fn custom_cmp(self: &Arc<Self>, other: &DynObject) -> Option<Ordering> {
        sameness(Value::from_dyn_object(self.clone()), other)
    }

    fn render(self: &Arc<Self>, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&print::repr(&Value::from_dyn_object(self.clone())).unwrap_or_default())
    }
}

impl Object for Dict {
    fn get_value(self: &Arc<Self>, key: &Value) -> Option<Value> {
        let entries = lock(&self.entries);
        // A variable's keys are all text, even those written as numbers.
        let as_text = || {
            key.is_integer()
                .then(|| entries.get(&Value::from(key.to_string())))?
        };
        entries.get(key).or_else(as_text).cloned()
    }

    fn enumerate(self: &Arc<Self>) -> Enumerator {
        Enumerator::Values(lock(&self.entries).keys().cloned().collect())
    }

    fn enumerator_len(self: &Arc<Self>) -> Option<usize> {
        Some(lock(&self.entries).len())
    }

    fn custom_cmp(self: &Arc<Self>, other: &DynObject) -> Option<Ordering> {
        sameness(Value::from_dyn_object(self.clone()), other)
    }

    fn render(self: &Arc<Self>, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&print::repr(&Value::from_dyn_object(self.clone())).unwrap_or_default())
    }
}

/// Keeps minijinja's own comparison, which has no limit on depth, away from these values.
fn sameness(this: Value, other: &DynObject) -> Option<Ordering> {
    let is_same = operators::equal(&this, &other.into()).unwrap_or(false);
    Some(if is_same {
        Ordering::Equal
    } else {
        Ordering::Less
    })
}

impl fmt::Debug for List {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("[...]")
    }
}

impl fmt::Debug for Dict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("{...}")
    }
}

impl Drop for List {
    fn drop(&mut self) {
        release(std::mem::take(&mut *lock(&self.items)));
    }
}

impl Drop for Dict {
    fn drop(&mut self) {
        release(
            std::mem::take(&mut *lock(&self.entries))
                .into_values()
                .collect(),
        );
    }
}

/// Drops values in a loop, since a template can nest them deeper than any stack.
fn release(values: Vec<Value>) {
    thread_local! {
        static WAITING: RefCell<Option<Vec<Vec<Value>>>> = const { RefCell::new(None) };
    }
    let _ = WAITING.try_with(|waiting| {
        if let Some(queue) = waiting.borrow_mut().as_mut() {
            return queue.push(values);
        }
        waiting.replace(Some(vec![values]));
        let next = || waiting.borrow_mut().as_mut()?.pop();
        std::iter::from_fn(next).for_each(drop);
        waiting.replace(None);
    });
}
