//! What every layer shares. Nothing here knows a host or a cluster.

/// A [`Failure`](event::Failure) with a formatted message.
macro_rules! failure {
    ($($message:tt)+) => { $crate::base::event::Failure::new(format!($($message)+)) };
}

/// A [`Problem`](problem::Problem) with a formatted message, after its location if it has one.
macro_rules! problem {
    ($text:literal $($rest:tt)*) => { $crate::base::problem::Problem::new(format!($text $($rest)*)) };
    ($at:expr, $($message:tt)+) => { $crate::base::problem::Problem::at($at, format!($($message)+)) };
}

pub(crate) mod age;
pub(crate) mod consent;
pub mod event;
pub mod graph;
pub mod hash;
pub(crate) mod http;
pub(crate) mod json;
pub(crate) mod pattern;
pub mod problem;
pub(crate) mod program;
pub mod secret;
pub mod shell;
pub(crate) mod table;
pub(crate) mod timeline;
pub(crate) mod tls;
pub(crate) mod toml;
pub(crate) mod untar;
pub(crate) mod vault;
pub(crate) mod wait;
pub mod x509;
pub mod yaml;

use std::sync::{Mutex, MutexGuard, PoisonError};

/// Nothing here panics, so no mutex is poisoned.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
