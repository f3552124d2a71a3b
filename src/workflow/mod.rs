//! What each command does. A workflow that changes hosts is one function that builds a graph.

pub mod apply;
pub mod kubeconfig;
mod observe;
mod project;
mod run;
pub mod status;
mod steps;
mod turn;
mod user_roles;
mod variables;

pub use project::Project;
pub use run::Options;
