//! The items of a task's loop.

use serde_json::Value;

use super::task::Task;
use crate::secret::redact;
use crate::template::{Error, Layer, Rank, Scope, Vars, text_of};

/// One turn of a loop, or the only turn of a task without one.
pub struct Turn {
    /// The loop's variables.
    pub vars: Vars,
    pub layer: Layer,
}

pub fn turns(task: &Task, scope: &Scope) -> Result<Vec<Turn>, Error> {
    let turn = |vars| Turn {
        layer: Layer::data(Rank::Data, &vars),
        vars,
    };
    let Some(items) = &task.items else {
        return Ok(vec![turn(Vars::new())]);
    };
    let spread = |item| match item {
        Value::Array(inner) if items.flattens => inner,
        item => vec![item],
    };
    let list = match scope.resolve(&items.list.value, &items.list.at)? {
        Some(Value::Array(list)) => list.into_iter().flat_map(spread).collect(),
        Some(Value::Object(map)) if items.flattens => {
            map.keys().cloned().map(Value::from).collect()
        }
        lone if items.flattens => Vec::from_iter(lone.filter(|item| !item.is_null())),
        _ => {
            return Err(items
                .list
                .invalid("`loop` needs a list (for a map, add `| dict2items`)".into()));
        }
    };
    let vars = |(index, item): (usize, Value)| {
        let index = items
            .index_variable
            .clone()
            .map(|name| (name, index.into()));
        [(items.variable.clone(), item)]
            .into_iter()
            .chain(index)
            .collect()
    };
    Ok(list.into_iter().enumerate().map(vars).map(turn).collect())
}

impl Turn {
    /// A few words that tell this turn from the others.
    pub fn label(&self, task: &Task, scope: &Scope) -> Option<String> {
        let items = task.items.as_ref()?;
        let label = match &items.label {
            Some(label) => scope.resolve(&label.value, &label.at).ok()??,
            None => self.vars.get(&items.variable)?.clone(),
        };
        Some(
            redact(&text_of(&label))
                .chars()
                .take_while(|c| *c != '\n')
                .take(60)
                .collect(),
        )
    }
}
