//! Maps whose entries are rendered only when they are asked for.

use std::sync::Arc;

use minijinja::Value as Jinja;
use minijinja::value::{Enumerator, Object};

use super::Vars;
use super::convert::to_jinja;
use super::evaluation::Evaluation;
use crate::base::problem::Location;

pub(crate) fn is_variables(value: &Jinja) -> bool {
    value.downcast_object_ref::<Variables>().is_some()
        || value.downcast_object_ref::<HostVars>().is_some()
        || value.downcast_object_ref::<LazyMap>().is_some()
}

/// `vars`, and one host of `hostvars`.
#[derive(Debug)]
pub(crate) struct Variables(pub Evaluation);

impl Object for Variables {
    fn get_value(self: &Arc<Self>, key: &Jinja) -> Option<Jinja> {
        self.0.variable(key.as_str()?)
    }

    fn enumerate(self: &Arc<Self>) -> Enumerator {
        Enumerator::Values(self.0.scope.names().into_iter().map(Jinja::from).collect())
    }
}

/// `hostvars`: each host's variables, rendered as that host sees them outside any play.
#[derive(Debug)]
pub(crate) struct HostVars(pub Evaluation);

impl Object for HostVars {
    fn get_value(self: &Arc<Self>, key: &Jinja) -> Option<Jinja> {
        let (name, (templar, _)) = (key.as_str()?, self.0.scope.host.as_ref()?);
        if !templar.0.inventory.has_host(name) && !["localhost", "127.0.0.1"].contains(&name) {
            return None;
        }
        let mut scope = templar.scope(name).current();
        scope.search_path = self.0.scope.search_path.clone();
        scope.is_plan = self.0.scope.is_plan;
        scope.is_guess = self.0.scope.is_guess;
        let (scope, visited) = (Arc::new(scope), Some(name.into()));
        Some(Jinja::from_object(Variables(Evaluation {
            scope,
            visited,
            ..self.0.clone()
        })))
    }

    fn enumerate(self: &Arc<Self>) -> Enumerator {
        let hosts = self
            .0
            .scope
            .host
            .iter()
            .flat_map(|(templar, _)| templar.0.inventory.hosts());
        Enumerator::Values(hosts.map(Jinja::from).collect())
    }
}

/// A variable's map, in which one entry may use another.
#[derive(Debug)]
pub(crate) struct LazyMap {
    pub evaluation: Evaluation,
    pub path: Vec<String>,
    pub map: Vars,
    pub at: Option<Location>,
}

impl LazyMap {
    /// Its keys and values, with those that are not rendered yet as they are written.
    pub(crate) fn so_far(&self) -> Vec<Jinja> {
        let mut all = Vec::new();
        for (name, written) in &self.map {
            let path = [self.path.as_slice(), std::slice::from_ref(name)].concat();
            let rendered = self.evaluation.remembered(path);
            all.extend([
                Jinja::from(name.as_str()),
                rendered.unwrap_or_else(|| to_jinja(written)),
            ]);
        }
        all
    }
}

impl Object for LazyMap {
    fn get_value(self: &Arc<Self>, key: &Jinja) -> Option<Jinja> {
        let name = key.to_string();
        let value = self.map.get(&name)?;
        let path = [self.path.as_slice(), &[name]].concat();
        Some(self.evaluation.force(path, value, self.at.as_ref()))
    }

    fn enumerate(self: &Arc<Self>) -> Enumerator {
        Enumerator::Values(self.map.keys().map(Jinja::from).collect())
    }
}
