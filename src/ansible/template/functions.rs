//! The functions that every template can call.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use minijinja::value::{Kwargs, Object, ObjectRepr};
use minijinja::{Environment, State, Value};

use super::args::Args;
use super::evaluation::Evaluation;
use super::filters::time;
use super::hooks::{Given, storable};
use super::missing::undefined;
use super::value::{R, dict, int, invalid, list, ok};
use super::{budget, lookups, methods};

pub(crate) const NAMES: [&str; 10] = [
    "range",
    "dict",
    "namespace",
    "undef",
    "now",
    "lookup",
    "query",
    "q",
    "cycler",
    "joiner",
];

pub(crate) fn register(env: &mut Environment) {
    for name in NAMES {
        env.add_function(name, move |state: &mut State, given: Given| {
            budget::spend(0)?;
            call(state, name, Args::new(given.into_values()))
        });
    }
}

fn call(state: &State, name: &str, mut args: Args) -> R {
    if matches!(name, "lookup" | "query" | "q") {
        if name != "lookup" {
            args.named.insert("wantlist".to_owned(), true.into());
        }
        return lookups::call(&Evaluation::of(state)?, args);
    }
    if let Some(fault) = args.first_fault() {
        return Ok(fault.clone());
    }
    match name {
        "range" => {
            let [first, second, step] = args.bind(["start", "stop", "step"])?;
            match second.given() {
                Some(_) => range(first.int()?, second.int()?, step.int_or(1)?),
                None => range(0, first.int()?, 1),
            }
            .map(|numbers| list(numbers.map(int)))
        }
        "dict" => methods::pairs(args).map(dict),
        "namespace" => {
            let field = |(name, value): (Value, Value)| Ok((name.to_string(), storable(&value)?));
            let fields: Kwargs = methods::pairs(args)?
                .into_iter()
                .map(field)
                .collect::<R<_>>()?;
            minijinja::functions::namespace(Some(Value::from(fields).into()))
        }
        "undef" => {
            let [hint] = args.bind(["hint"])?;
            Ok(undefined(hint.text_or(
                "a mandatory variable has not been given a value",
            )?))
        }
        "now" => time::now(args),
        "cycler" => ok(Value::from_object(Cycler(
            list(args.rest()?),
            AtomicUsize::new(0),
        ))),
        _ => {
            let [separator] = args.bind(["sep"])?;
            ok(Value::from_object(Joiner(
                separator.text_or(", ")?.into(),
                AtomicBool::new(false),
            )))
        }
    }
}

/// Python's `range`, charged to the budget.
pub(crate) fn range(start: i128, stop: i128, step: i128) -> R<impl Iterator<Item = i128>> {
    let length = range_length(start, stop, step)?;
    budget::count(length.try_into().unwrap_or(usize::MAX))?;
    Ok((0..length).map(move |index| start + index * step))
}

pub(crate) fn range_length(start: i128, stop: i128, step: i128) -> R<i128> {
    let distance = stop
        .checked_sub(start)
        .and_then(|d| d.checked_mul(step.signum()));
    match distance {
        _ if step == 0 => Err(invalid("the step of a range cannot be zero")),
        Some(distance) => Ok(distance.max(0).unsigned_abs().div_ceil(step.unsigned_abs()) as i128),
        None => Err(invalid("the range is too large")),
    }
}

#[derive(Debug)]
struct Cycler(Value, AtomicUsize);

impl Object for Cycler {
    fn repr(self: &Arc<Self>) -> ObjectRepr {
        ObjectRepr::Plain
    }

    fn get_value(self: &Arc<Self>, key: &Value) -> Option<Value> {
        let index = self.1.load(Ordering::Relaxed).checked_rem(self.0.len()?)?;
        self.0
            .get_item_by_index(index)
            .ok()
            .filter(|_| key.as_str() == Some("current"))
    }

    fn call_method(self: &Arc<Self>, _: &mut State<'_, '_>, name: &str, _: &[Value]) -> R {
        let current = self.get_value(&"current".into());
        match name {
            "next" => self.1.fetch_add(1, Ordering::Relaxed),
            "reset" => self.1.swap(0, Ordering::Relaxed),
            _ => return Err(minijinja::ErrorKind::UnknownMethod.into()),
        };
        ok(current.filter(|_| name == "next"))
    }
}

/// Gives nothing when first called, and its separator from then on.
#[derive(Debug)]
struct Joiner(Value, AtomicBool);

impl Object for Joiner {
    fn repr(self: &Arc<Self>) -> ObjectRepr {
        ObjectRepr::Plain
    }

    fn call(self: &Arc<Self>, _: &mut State<'_, '_>, _: &[Value]) -> R {
        Ok(if self.1.swap(true, Ordering::Relaxed) {
            self.0.clone()
        } else {
            "".into()
        })
    }
}
