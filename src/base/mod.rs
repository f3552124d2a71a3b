//! What every layer shares. Nothing here knows a host or a cluster.

pub mod event;
pub mod graph;
pub mod hash;
pub mod json;
pub mod pattern;
pub mod problem;
pub mod program;
pub mod secret;
pub mod shell;
pub mod table;
pub mod timeline;
pub mod tls;
pub mod untar;
pub mod vault;
pub mod wait;
pub mod x509;
pub mod yaml;

use std::sync::{Mutex, MutexGuard, PoisonError};

/// Nothing here panics, so no mutex is poisoned.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
