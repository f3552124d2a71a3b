//! Changes to another project's objects. [`crate::config::addon::Addon::patches`] shows their forms.

use serde_json::Value;

use super::Object;
use super::object::take;
use crate::base::problem::{Location, Problem, closest};
use crate::cluster::api::text;

const DIRECTIVE: &str = "$patch";
/// The first of these that every item of a patch's list has is what joins it. A mount's name is its
/// volume's, which may be mounted twice.
const JOINING_KEYS: [&str; 4] = ["mountPath", "name", "containerPort", "port"];
const TARGET_KEYS: [&str; 3] = ["kind", "name", "namespace"];

pub(super) struct Patch {
    /// By [`TARGET_KEYS`]. An empty one matches anything.
    target: [String; 3],
    edit: Edit,
    origin: Location,
}

enum Edit {
    Merge(Value),
    Json(json_patch::Patch),
    Delete,
}

fn directive(value: &Value) -> Option<&str> {
    value.get(DIRECTIVE)?.as_str()
}

impl Patch {
    pub(crate) fn read(document: Object) -> Result<Self, Problem> {
        let Object {
            mut body, origin, ..
        } = document;
        let refuse = |cause: String| {
            Problem::at(&origin, cause).help(
                "a patch has `kind` and `metadata.name`, or a `target` and one of `merge` and `json`",
            )
        };
        let (target, edit) = match take(&mut body, "", "target") {
            Some(Value::Object(target)) => {
                let is_wrong = |(key, value): &(&String, &Value)| {
                    !TARGET_KEYS.contains(&key.as_str()) || !value.is_string()
                };
                if let Some((key, _)) = target.iter().find(is_wrong) {
                    let cause = format!("`target.{key}` is not a `kind`, `name` or `namespace`");
                    return Err(refuse(cause));
                }
                let rest = Vec::from_iter(body.as_object().into_iter().flatten());
                let edit = match rest.as_slice() {
                    [(key, merge)] if *key == "merge" && merge.is_object() => {
                        Edit::Merge((*merge).clone())
                    }
                    [(key, json)] if *key == "json" => serde_json::from_value((*json).clone())
                        .map(Edit::Json)
                        .map_err(|error| refuse(format!("this is no JSON patch: {error}")))?,
                    [_] if directive(&body) == Some("delete") => Edit::Delete,
                    _ => return Err(refuse("this patch does not say what to do".into())),
                };
                let part = |key| target.get(key).and_then(Value::as_str).unwrap_or_default();
                (TARGET_KEYS.map(|key| part(key).to_owned()), edit)
            }
            _ => {
                let pointers = ["/kind", "/metadata/name", "/metadata/namespace"];
                let target = pointers.map(|pointer| text(&body, pointer).to_owned());
                if target.iter().take(2).any(String::is_empty) {
                    return Err(refuse("this patch names no object".into()));
                }
                take(&mut body, "", "apiVersion");
                (target, Edit::Merge(body))
            }
        };
        let edit = match edit {
            Edit::Merge(body) if directive(&body) == Some("delete") => Edit::Delete,
            other => other,
        };
        Ok(Self {
            target,
            edit,
            origin,
        })
    }

    fn matches(&self, object: &Object) -> bool {
        let id = object.id();
        let mut pairs = self.target.iter().zip([id.kind, id.name, id.namespace]);
        pairs.all(|(wanted, actual)| wanted.is_empty() || *wanted == actual)
    }

    pub(crate) fn apply(&self, sets: &mut [&mut Vec<Object>]) -> Result<(), Problem> {
        let all = || sets.iter().flat_map(|set| set.iter());
        if !all().any(|object| self.matches(object)) {
            let [kind, name, _] = &self.target;
            let titles = Vec::from_iter(
                all()
                    .map(Object::id)
                    .map(|id| format!("{} {}", id.kind, id.name)),
            );
            let title = format!("{kind} {name}");
            let help = match closest(&title, titles.iter().map(String::as_str)) {
                Some(meant) if meant == title => "that one is in another namespace".to_owned(),
                Some(meant) => format!("did you mean {meant}?"),
                None => "this version may have renamed or dropped it".to_owned(),
            };
            let cause = format!("the patch of {} matches no object", title.trim());
            return Err(Problem::at(&self.origin, cause).help(help));
        }
        for set in sets {
            set.retain(|object| !(matches!(self.edit, Edit::Delete) && self.matches(object)));
            for object in set.iter_mut().filter(|object| self.matches(object)) {
                let id = object.id();
                let done = match &self.edit {
                    Edit::Merge(patch) => merge(&mut object.body, patch),
                    Edit::Json(patch) => json_patch::patch(&mut object.body, &patch.0)
                        .map_err(|error| error.to_string()),
                    Edit::Delete => Ok(()),
                };
                done.map_err(|why| problem!(&self.origin, "cannot patch {id}: {why}"))?;
                object.patched_at.push(self.origin.clone());
            }
        }
        Ok(())
    }
}

/// Unlike [`crate::base::json::merge`], a null removes, lists are joined by key, and `$patch` counts.
fn merge(base: &mut Value, patch: &Value) -> Result<(), String> {
    match patch {
        Value::Object(fields) => {
            if let Some(other) = directive(patch).filter(|word| *word != "replace") {
                return Err(format!("`{DIRECTIVE}: {other}` means nothing here"));
            }
            let mut map = match base.take() {
                Value::Object(map) if directive(patch).is_none() => map,
                _ => serde_json::Map::new(),
            };
            for (key, value) in fields.iter().filter(|(key, _)| *key != DIRECTIVE) {
                if value.is_null() || directive(value) == Some("delete") {
                    map.shift_remove(key);
                } else {
                    merge(map.entry(key).or_insert(Value::Null), value)?;
                }
            }
            *base = map.into();
        }
        Value::Array(items) => *base = join(base.take(), items)?.into(),
        single => *base = single.clone(),
    }
    Ok(())
}

fn join(base: Value, patch: &[Value]) -> Result<Vec<Value>, String> {
    let is_marker = |item: &&Value| {
        directive(item) == Some("replace") && item.as_object().is_some_and(|map| map.len() == 1)
    };
    let items = Vec::from_iter(patch.iter().filter(|item| !is_marker(item)));
    let joins = |key: &&str| !items.is_empty() && items.iter().all(|item| item.get(*key).is_some());
    let key = JOINING_KEYS
        .into_iter()
        .find(joins)
        .filter(|_| items.len() == patch.len());
    let mut list = match base {
        Value::Array(list) if key.is_some() => list,
        _ => Vec::new(),
    };
    for item in items {
        // Subjects and the like share a name across kinds.
        let is_same = |old: &Value| {
            let agrees = |field| {
                item.get(field)
                    .is_none_or(|new| old.get(field).is_none_or(|old| old == new))
            };
            key.is_some_and(|key| old.get(key) == item.get(key))
                && (key == Some("mountPath") || agrees("kind"))
                && (key == Some("name") || agrees("protocol"))
        };
        let place = list.iter().position(is_same);
        if directive(item) == Some("delete") {
            list.remove(place.ok_or_else(|| format!("it has no item like {item}"))?);
        } else if let Some(old) = place.and_then(|place| list.get_mut(place)) {
            merge(old, item)?;
        } else {
            let mut new = Value::Null;
            merge(&mut new, item)?;
            list.push(new);
        }
    }
    Ok(list)
}
