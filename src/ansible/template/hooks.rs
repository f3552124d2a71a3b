//! What a rewritten template calls in place of minijinja's own operations.

use minijinja::value::{Rest, ValueOrKwargs};
use minijinja::{Environment, State, Value};

use super::args::Args;
use super::check::short_name;
use super::convert::is_omit;
use super::derived::followed;
use super::engine::Form;
use super::evaluation::Evaluation;
use super::missing::{Missing, deferred, sure, undefined};
use super::value::{
    Dict, R, View, dict, expected, get, items, key, list, map_items, ok, string, truth, tuple, view,
};
use super::{budget, filters, methods, operators, predicates, print};

pub(crate) type Given = Rest<ValueOrKwargs>;

/// What a template has put out so far.
#[derive(Default)]
pub(crate) struct Output {
    only: Option<Value>,
    text: Option<String>,
}

impl Output {
    fn add(&mut self, value: Value) -> R<()> {
        if value.is_none() {
            return Ok(());
        }
        if self.text.is_none() && self.only.is_none() {
            self.only = Some(if value.is_undefined() {
                "".into()
            } else {
                value
            });
            return Ok(());
        }
        let text = self.text.get_or_insert_default();
        let mut parts = self
            .only
            .take()
            .into_iter()
            .chain([value])
            .filter(|part| !is_omit(part));
        parts.try_for_each(|part| print::append(text, &print::output(&part)?))
    }

    /// A lone value keeps its type, and no output at all is `None`.
    pub(crate) fn value(&self) -> Value {
        self.only
            .clone()
            .unwrap_or_else(|| self.text.as_deref().into())
    }
}

type Unary = fn(&Value) -> R;

/// These have one type, so minijinja's glue is compiled once for all.
const UNARY: [(&str, Unary); 8] = [
    ("__sure", |value| sure(value).cloned()),
    ("__not", |value| ok(!truth(value)?)),
    ("__negative", |value| match view(value)? {
        View::Float(number) => ok(-number),
        _ => operators::apply("-", &0.into(), value),
    }),
    ("__items", |value| items(value).map(list)),
    ("__list", |value| items(value).map(list)),
    ("__tuple", |value| items(value).map(tuple)),
    ("__storable", storable),
    ("__unpackable", |value| map_items(value, storable).map(list)),
];

pub(crate) fn register(env: &mut Environment) {
    env.add_function("__spend", |length: usize| budget::spend(length));
    env.add_function("__out", |state: &mut State, value: Value| {
        state
            .get_or_insert_extension_with(Output::default)
            .add(value)
    });
    for (name, filter) in UNARY {
        env.add_filter(name, filter);
    }
    env.add_filter("__dict", |keys: &Value, values: &Value| {
        let keys = map_items(keys, key)?;
        ok(dict(keys.into_iter().zip(items(values)?)))
    });
    env.add_filter("__get", step);
    env.add_filter(
        "__slice",
        |value: &Value, start: &Value, stop: &Value, step: &Value| match Missing::of(value) {
            Some(_) => Ok(value.clone()),
            None => followed(value, Args::default(), |_| {
                operators::slice(value, start, stop, step)
            }),
        },
    );
    env.add_filter("__apply", |first: &Value, rest: Rest<Value>| {
        let (mut left, mut result) = (first, Value::from(true));
        for [operator, right] in rest.as_chunks().0 {
            if result.is_true() {
                result = operators::apply(string(operator)?, left, right)?;
                left = right;
            }
        }
        ok(result)
    });
    env.add_filter(
        "__filter",
        |state: &mut State, value: &Value, name: &str, given: Given| {
            let mut args = Args::new(given.into_values());
            // The built-in roles and manifests, which have no host, write YAML and TOML with it.
            if name == "to_json" && Evaluation::of(state)?.scope.host.is_none() {
                args.named.insert("surrogates".to_owned(), false.into());
            }
            ok(filters::apply(name, value, args))
        },
    );
    env.add_filter("__test", |value: &Value, name: &str, given: Given| {
        let holds = predicates::apply(name, value, Args::new(given.into_values()));
        holds.map_or_else(|error| deferred(short_name(name), &error), Value::from)
    });
    env.add_filter(
        "__method",
        |state: &mut State, value: &Value, name: &str, given: Given| {
            let args = Args::new(given.into_values());
            match value.as_str() {
                Some(_) => followed(value, args, |args| methods::call(state, value, name, args)),
                None => methods::call(state, value, name, args),
            }
        },
    );
    // The rewriter puts this after constants only, so it never sees a host's text.
    env.add_filter("__embedded", |state: &mut State, text: &str| {
        Evaluation::of(state).map(|evaluation| evaluation.run_or_defer(Form::Value, text, None))
    });
    env.add_filter(
        "__template",
        |state: &mut State, names: &Value, may_lack: bool| {
            let names = if names.as_str().is_some() {
                vec![names.clone()]
            } else {
                items(names)?
            };
            let evaluation = Evaluation::of(state)?;
            for name in &names {
                if let Some(found) = evaluation.include(string(name)?)? {
                    return ok(found);
                }
            }
            match may_lack {
                true => Ok(list::<Value>([])),
                false => Err(invalid!(
                    "there is no template `{}`",
                    print::join(&names, "` or `")?
                )),
            }
        },
    );
}

/// `value.name` and `value[name]`. `path` is how `value` was written.
pub(crate) fn step(value: &Value, name: &Value, path: &str) -> R {
    budget::spend(0)?;
    if let Some(fault) = [value, name].into_iter().find(|v| Missing::of(v).is_some()) {
        return Ok(fault.clone());
    }
    Ok(match (get(value, name)?, name.as_str()) {
        (Some(found), _) => found,
        (None, Some(name)) => undefined(format!("`{path}.{name}` is undefined")),
        (None, None) => undefined(format!("`{path}[{}]` is undefined", print::repr(name)?)),
    })
}

/// Keeps namespaces and loops out of namespaces, where their nesting would have no bound.
pub(crate) fn storable(value: &Value) -> R {
    let is_data = !super::value::is_dict(value)
        || value.downcast_object_ref::<Dict>().is_some()
        || super::variables::is_variables(value);
    match is_data {
        true => Ok(value.clone()),
        false => Err(expected("plain data to store", value)),
    }
}
