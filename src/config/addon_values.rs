//! Renders the addons' `values` with the control planes' variables, before they are read.

use std::collections::BTreeMap;

use serde_json::Value;

use super::Machine;
use super::reader::place;
use crate::ansible::template::{self, Error, Scope, Templar};
use crate::base::problem::{Location, Problem};
use crate::base::yaml::{Kind, Node, Scalar};

const PASS_THROUGH: &str = "to pass braces through to a chart, write `!unsafe \"{{ .Release.Name }}\"`, \
    or put {% raw %} and {% endraw %} around them";

/// By section, such as `addons.web`. They stop only the commands that render addons, so that
/// `status` or a backup needs neither the variables nor Vault's password.
pub(super) type Faults = BTreeMap<String, Vec<Problem>>;

/// The file, with the `values` of each addon and CNI plugin rendered.
pub(super) fn render(
    root: &Node,
    templar: Option<&Templar>,
    machines: &[Machine],
) -> (Node, Faults) {
    let folder = root.location.file.parent().map(ToOwned::to_owned);
    let mut scopes = Vec::new();
    for machine in machines.iter().filter(|machine| machine.control_plane) {
        let name = machine.inventory_name.as_str();
        // A lookup writes nothing, since any command loads the file.
        let scope = templar.map(|templar| templar.scope(name).planning(true));
        scopes.extend(
            scope.map(|scope| (name, scope.with_search_path(Vec::from_iter(folder.clone())))),
        );
    }
    let (mut root, mut faults) = (root.clone(), Faults::new());
    for (section, addons) in entries(&mut root) {
        if !matches!(section.as_str(), "addons" | "network") {
            continue;
        }
        for (name, addon) in entries(addons) {
            let section = format!("{section}.{name}");
            let found = faults.entry(section.clone()).or_default();
            for (key, node) in entries(addon) {
                let mut walk = Walk {
                    scopes: &scopes,
                    subject: format!("{section}.{key}"),
                    faults: &mut *found,
                };
                match key.as_str() {
                    "values" if node.as_map().is_some() => drop(walk.render(node)),
                    "set" | "set_string" => walk.refuse_templates(node),
                    _ => {}
                }
            }
        }
    }
    (root, faults)
}

fn entries(node: &mut Node) -> Vec<(String, &mut Node)> {
    let Kind::Map(entries) = &mut node.kind else {
        return Vec::new();
    };
    let each = entries.iter_mut();
    each.map(|(key, value)| (key.as_text().unwrap_or_default().to_owned(), value))
        .collect()
}

/// `{#` alone is far more often a shell's `${#list}` than a comment.
fn is_template(scalar: &Scalar) -> bool {
    scalar.tag.as_deref() != Some("!unsafe")
        && (scalar.text.contains("{{") || scalar.text.contains("{%"))
}

struct Walk<'a> {
    scopes: &'a [(&'a str, Scope)],
    subject: String,
    faults: &'a mut Vec<Problem>,
}

impl Walk<'_> {
    /// Whether `node` stays, as it does unless it comes out as `omit`.
    fn render(&mut self, node: &mut Node) -> bool {
        let written = match &mut node.kind {
            Kind::Seq(items) => {
                items.retain_mut(|item| self.render(item));
                return true;
            }
            Kind::Map(entries) => {
                entries.retain_mut(|(key, value)| self.render_key(key) && self.render(value));
                return true;
            }
            Kind::Scalar(scalar) => {
                let tag = scalar.tag.as_deref().unwrap_or_default();
                if tag != "!unsafe" && !tag.starts_with("!vault") && !is_template(scalar) {
                    return true;
                }
                node.to_value()
            }
        };
        match self.agreed(&written, &node.location) {
            Ok(None) => return false,
            Ok(Some(value)) => *node = node_of(&value, &node.location),
            Err(problem) => self.fault(problem, &node.location),
        }
        true
    }

    fn render_key(&mut self, key: &mut Node) -> bool {
        let stays = self.render(key);
        if key.as_text().is_none() {
            self.fault(Problem::new("a key must come out as text"), &key.location);
        }
        stays
    }

    /// What `written` comes to on every control plane.
    fn agreed(&self, written: &Value, at: &Location) -> Result<Option<Value>, Problem> {
        let mut first: Option<(&str, Option<Value>)> = None;
        for (host, scope) in self.scopes {
            let rendered = resolved(scope, written, at).map_err(|mut problem| {
                if first.is_some() {
                    problem.message += &format!(" (on {host})");
                }
                problem
            })?;
            let (earlier, value) = first.get_or_insert_with(|| (*host, rendered.clone()));
            if *value != rendered {
                let problem = problem!("this value differs between {earlier} and {host}");
                return Err(problem.help(
                    "give all control planes the same variables, or choose one's: hostvars['NAME'].VARIABLE",
                ));
            }
        }
        Ok(first.map_or_else(|| Some(written.clone()), |(_, value)| value))
    }

    /// Helm splits these at commas and takes them in its arguments, which is no place for a password.
    fn refuse_templates(&mut self, node: &Node) {
        for item in node.as_seq().unwrap_or(std::slice::from_ref(node)) {
            if matches!(&item.kind, Kind::Scalar(scalar) if is_template(scalar)) {
                let help = "move it to `values`, which is; to pass braces through to a chart, \
                    put `!unsafe` before the item";
                self.fault(Problem::new("is not a template").help(help), &item.location);
            }
        }
    }

    fn fault(&mut self, problem: Problem, at: &Location) {
        self.faults.push(place(problem, &self.subject, at));
    }
}

fn resolved(scope: &Scope, written: &Value, at: &Location) -> Result<Option<Value>, Problem> {
    let Some(text) = written.as_str() else {
        return Ok(scope.resolve(written, at)?);
    };
    // A dashboard's `{{namespace}}` names one of Jinja's functions, which is no value.
    let bare = text.split("{{").skip(1);
    let mut bare = bare.filter_map(|rest| Some(rest.split_once("}}")?.0.trim_matches([' ', '-'])));
    let function = bare.find(|name| template::is_function(name) && scope.get(name) == Ok(None));
    let rendered = match function {
        Some(name) => Err(Error::Undefined(problem!("`{name}` is undefined"))),
        None => scope.resolve(written, at),
    };
    let value = rendered.map_err(|error| {
        let mut problem = Problem::from(error);
        // Braces are not the cause where a variable cannot be decrypted.
        if problem.message.contains("Vault") {
            return problem;
        }
        let first = problem.help.take().map(|help| help + "; ");
        problem.help(first.unwrap_or_default() + PASS_THROUGH)
    })?;
    value.iter().try_for_each(template::refuse_bytes)?;
    Ok(value)
}

/// Tagged, so that it is read back as the same value.
fn node_of(value: &Value, at: &Location) -> Node {
    let scalar = |text: String, tag: Option<&str>| {
        Kind::Scalar(Scalar {
            text,
            plain: false,
            tag: tag.map(str::to_owned),
        })
    };
    let kind = match value {
        Value::Array(items) => Kind::Seq(items.iter().map(|item| node_of(item, at)).collect()),
        Value::Object(map) => {
            let each = map.iter();
            let each = each.map(|(k, v)| (node_of(&Value::from(k.as_str()), at), node_of(v, at)));
            Kind::Map(each.collect())
        }
        Value::String(text) => scalar(text.clone(), None),
        Value::Null => scalar(String::new(), Some("!!null")),
        Value::Bool(flag) => scalar(flag.to_string(), Some("!!bool")),
        Value::Number(number) if number.is_f64() => scalar(number.to_string(), Some("!!float")),
        Value::Number(number) => scalar(number.to_string(), Some("!!int")),
    };
    let location = at.clone();
    Node { location, kind }
}
