//! Tells Vault what filters, methods and lookups make of their arguments.

use minijinja::Value;

use super::args::Args;
use super::value::{Dict, List, R};
use super::variables::LazyMap;
use crate::base::{lock, vault};

/// Ends the walk of a value that holds itself.
const MOST_VALUES: usize = 200_000;

/// Runs `work`, and masks what it makes of the secrets in `subject` and `args`.
pub(super) fn followed(subject: &Value, args: Args, work: impl FnOnce(Args) -> R) -> R {
    if !vault::has_secrets() {
        return work(args);
    }
    let given = args.list.iter().chain(args.named.values());
    let given = Vec::from_iter(given.chain([subject]).cloned());
    let result = work(args)?;
    let output = texts(vec![result.clone()]);
    if !output.is_empty() {
        vault::mask_derived(&texts(given), &output);
    }
    Ok(result)
}

/// Every text in these values, each on lines of its own. It renders no variable.
fn texts(mut open: Vec<Value>) -> String {
    let (mut all, mut count) = (String::new(), 0);
    while let Some(value) = open.pop() {
        let before = open.len();
        if let Some(text) = value.as_str() {
            all.extend([text, "\n"]);
        } else if count > MOST_VALUES {
            continue;
        } else if let Some(list) = value.downcast_object_ref::<List>() {
            open.extend(lock(&list.items).iter().cloned());
        } else if let Some(dict) = value.downcast_object_ref::<Dict>() {
            let entries = lock(&dict.entries);
            open.extend(entries.keys().chain(entries.values()).cloned());
        } else if let Some(map) = value.downcast_object_ref::<LazyMap>() {
            open.extend(map.so_far());
        }
        count += open.len() - before;
    }
    all
}
