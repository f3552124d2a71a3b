//! The keywords that a play, role, block or import passes down to its tasks.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;

use super::task::{Written, is_identifier};
use crate::ansible::modules::Type;
use crate::ansible::template::{Error, Layer, Scope, boolean, text_of};
use crate::base::problem::Location;
use crate::base::shell::Script;
use crate::sh;
use crate::ssh::User;

#[derive(Clone, Default)]
pub(crate) struct Context {
    pub search_path: Option<Arc<[PathBuf]>>,
    pub layers: Vec<Layer>,
    pub when: Vec<Written>,
    pub environment: Vec<Written>,
    pub tags: Vec<String>,
    /// By module. The last for a module counts.
    pub module_defaults: Vec<(String, Written)>,
    /// Keywords of which the innermost counts, such as `become`.
    pub settings: HashMap<&'static str, Written>,
}

impl Context {
    pub(crate) fn enter(&self, inner: &Context) -> Context {
        let mut context = self.clone();
        context.search_path = inner.search_path.clone().or(context.search_path);
        context.layers.extend_from_slice(&inner.layers);
        context.when.extend_from_slice(&inner.when);
        context.environment.extend_from_slice(&inner.environment);
        context.tags.extend_from_slice(&inner.tags);
        (context.module_defaults).extend_from_slice(&inner.module_defaults);
        context.settings.extend(inner.settings.clone());
        context
    }

    pub(crate) fn set(&mut self, keyword: &'static str, value: Value, at: &Location) {
        let at = at.clone();
        self.settings.insert(keyword, Written { value, at });
    }

    /// Where files are looked for, nearest first.
    pub(crate) fn folders(&self) -> &[PathBuf] {
        self.search_path.as_deref().unwrap_or_default()
    }

    pub(crate) fn scope(&self, outer: &Scope) -> Scope {
        let outer = outer.with_search_path(self.folders().to_vec());
        (self.layers.iter()).fold(outer, |scope, layer| scope.with(layer))
    }

    pub(crate) fn setting(
        &self,
        name: &str,
        kind: Type,
        scope: &Scope,
    ) -> Result<Option<Value>, Error> {
        self.settings
            .get(name)
            .map_or(Ok(None), |value| value.read(name, kind, scope))
    }

    pub(crate) fn flag(&self, name: &str, scope: &Scope) -> Result<Option<bool>, Error> {
        Ok(self
            .setting(name, Type::Bool, scope)?
            .and_then(|value| value.as_bool()))
    }

    pub(crate) fn seconds(&self, name: &str, scope: &Scope) -> Result<Option<Duration>, Error> {
        let written = self.settings.get(name);
        written.map_or(Ok(None), |written| written.seconds(name, scope))
    }

    /// A `no_log` that cannot be rendered hides too.
    pub(crate) fn is_hidden(&self, scope: &Scope) -> bool {
        !matches!(self.flag("no_log", scope), Ok(None | Some(false)))
    }

    /// As in Ansible, `ansible_become` and `ansible_become_user` beat the keywords.
    pub(crate) fn user(&self, default: &User, scope: &Scope) -> Result<User, Error> {
        let variable = |name| scope.get(name).map_err(Error::Invalid);
        let escalates = match variable("ansible_become")?.as_ref().and_then(boolean) {
            None => self.flag("become", scope)?,
            set => set,
        };
        if !escalates.unwrap_or(*default != User::Login) {
            return Ok(User::Login);
        }
        let name = match variable("ansible_become_user")? {
            None => self.setting("become_user", Type::Text, scope)?,
            set => set,
        };
        Ok(match name {
            Some(Value::String(name)) if name == "root" => User::Root,
            Some(Value::String(name)) if !name.is_empty() => User::Named(name),
            _ if *default == User::Login => User::Root,
            _ => default.clone(),
        })
    }

    pub(crate) fn exports(&self, scope: &Scope) -> Result<Script, Error> {
        let mut script = Script::default();
        for written in &self.environment {
            let maps = match scope.resolve(&written.value, &written.at)? {
                Some(Value::Array(maps)) => maps,
                map => Vec::from_iter(map),
            };
            for map in maps.into_iter().filter(|map| !map.is_null() && map != "") {
                let Value::Object(variables) = map else {
                    return Err(written.invalid("`environment` must be a map".into()));
                };
                for (name, value) in variables {
                    if !is_identifier(&name) {
                        return Err(written.invalid(format!("`{name}` cannot name a variable")));
                    }
                    script.push(sh!("export {}", format!("{name}={}", text_of(&value))));
                }
            }
        }
        Ok(script)
    }
}
