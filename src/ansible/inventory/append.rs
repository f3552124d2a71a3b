//! Adds hosts to an inventory's text, and leaves every other line as it is.

use std::path::Path;

use indexmap::IndexMap;
use serde_json::{Value, json};

use super::python::scalar;
use super::{ALL, ini, source};
use crate::base::problem::{Location, Problem};
use crate::base::yaml::{Document, Node};

/// A host to list in some groups. Its name and values need no quotes in INI.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Addition {
    pub name: String,
    pub groups: Vec<String>,
    pub vars: Vec<(&'static str, Value)>,
}

impl Addition {
    /// Its line in an INI file.
    pub(crate) fn line(&self) -> String {
        let word = |(name, value): &(&str, Value)| match value {
            Value::String(text) => format!(" {name}={text}"),
            other => format!(" {name}={other}"),
        };
        self.name.clone() + &String::from_iter(self.vars.iter().map(word))
    }
}

/// `text` with `hosts` added. `key` is where the inventory is, if it is part of a YAML file.
pub(crate) fn append(
    text: &str,
    file: &Path,
    key: Option<&str>,
    hosts: &[Addition],
) -> Result<String, Problem> {
    // The rewritten file keeps its byte order mark and its line ends.
    let body = text.trim_start_matches('\u{feff}');
    let mut lines: Vec<String> = body.lines().map(String::from).collect();
    if key.is_some() || source::is_yaml(body, file) {
        to_yaml(&mut lines, file, key, hosts)?;
    } else {
        to_ini(&mut lines, hosts);
    }
    let end = if body.contains("\r\n") { "\r\n" } else { "\n" };
    Ok(format!(
        "{}{}{end}",
        text.strip_suffix(body).unwrap_or_default(),
        lines.join(end)
    ))
}

/// Each group's new hosts. A host's variables stand once: under `all`, if the file has hosts there.
fn by_group(hosts: &[Addition], uses_all: bool) -> IndexMap<&str, Vec<Addition>> {
    let mut groups: IndexMap<&str, Vec<Addition>> = IndexMap::new();
    for host in hosts {
        let all = (uses_all && !host.vars.is_empty()).then_some(ALL);
        let mut entry = host.clone();
        for group in all
            .into_iter()
            .chain(host.groups.iter().map(String::as_str))
        {
            groups.entry(group).or_default().push(entry.clone());
            entry.vars.clear();
        }
    }
    groups
}

fn to_ini(lines: &mut Vec<String>, hosts: &[Addition]) {
    let uses_all = section_end(lines, ALL).is_some();
    for (group, hosts) in by_group(hosts, uses_all) {
        let end = section_end(lines, group).unwrap_or_else(|| {
            lines.extend([String::new(), format!("[{group}]")]);
            lines.len()
        });
        lines.splice(end..end, hosts.iter().map(Addition::line));
    }
}

/// The position after the last host of `[group]`.
fn section_end(lines: &[String], group: &str) -> Option<usize> {
    let (mut end, mut is_inside) = (None, false);
    for (line, number) in lines.iter().map(|line| line.trim()).zip(1..) {
        if let Some(header) = ini::header(line) {
            is_inside = header == (group, None);
        }
        if is_inside && !ini::is_blank(line) {
            end = Some(number);
        }
    }
    end
}

fn to_yaml(
    lines: &mut Vec<String>,
    file: &Path,
    key: Option<&str>,
    hosts: &[Addition],
) -> Result<(), Problem> {
    let parse =
        |lines: &[String]| Document::parse(&(lines.join("\n") + "\n"), file).map(|d| d.root);
    let original = parse(lines)?;
    let top = key.and_then(|key| original.get(key)).unwrap_or(&original);
    let listed = top.get(ALL).and_then(|all| all.get("hosts"));
    let uses_all = listed.is_some_and(|hosts| hosts.entries().next().is_some());
    for (group, hosts) in by_group(hosts, uses_all) {
        let mut path = path_of(top, group).unwrap_or_else(|| match top.get(ALL) {
            Some(_) => vec![ALL, "children", group],
            None => vec![group],
        });
        path.splice(..0, key);
        path.push("hosts");
        let root = parse(lines)?;
        let mut expected = root.to_value();
        let is_extended = extend(&mut expected, &path, &hosts).is_some();
        if serde_json::from_str::<Value>(&lines.join("\n")).is_ok() {
            *lines = format!("{expected:#}").lines().map(String::from).collect();
        } else {
            insert(lines, &root, &path, &hosts);
        }
        // Flow style and aliases are not edited by line, which reading the result back shows.
        if !is_extended || !parse(lines).is_ok_and(|edited| edited.to_value() == expected) {
            let cause = format!("cannot add hosts to `{group}` without rewriting the file");
            let problem = Problem::at(&Location::new(file, 0), cause);
            return Err(problem.help("write the group's `hosts:` with one host on each line"));
        }
    }
    Ok(())
}

/// The keys that lead to the group: to where it lists hosts, if it is mentioned in several places.
fn path_of<'a>(top: &'a Node, group: &str) -> Option<Vec<&'a str>> {
    let (mut pending, mut found) = (vec![(Vec::new(), top)], None);
    while let Some((above, groups)) = pending.pop() {
        for (name, _, body) in groups.entries() {
            let path = [above.as_slice(), &[name]].concat();
            if name == group && (found.is_none() || body.get("hosts").is_some()) {
                found = Some(path.clone());
            }
            let children = body.get("children");
            pending
                .extend(children.map(|below| ([path.as_slice(), &["children"]].concat(), below)));
        }
    }
    found
}

fn extend(root: &mut Value, path: &[&str], hosts: &[Addition]) -> Option<()> {
    fn map(value: &mut Value) -> Option<&mut super::Vars> {
        if value.is_null() {
            *value = json!({});
        }
        value.as_object_mut()
    }
    let mut value = root;
    for key in path {
        value = map(value)?.entry(*key).or_insert(Value::Null);
    }
    for host in hosts {
        let vars = (!host.vars.is_empty()).then(|| Value::from_iter(host.vars.clone()));
        map(value)?.insert(host.name.clone(), vars.unwrap_or_default());
    }
    Some(())
}

/// Writes the hosts, and the keys of `path` that are missing, below the last key that exists.
fn insert(lines: &mut Vec<String>, root: &Node, path: &[&str], hosts: &[Addition]) {
    let indent_of = |line: &String| line.len() - line.trim_start().len();
    let (mut node, mut key_line, mut missing) = (root, None, path);
    while let Some((key, rest)) = missing.split_first()
        && let Some((_, origin, value)) = node.entries().find(|(name, ..)| name == key)
    {
        (node, key_line, missing) = (value, origin.line.checked_sub(1), rest);
    }
    let (mut end, mut indent) = (lines.len(), 0);
    if let Some(at) = key_line
        && let Some(line) = lines.get_mut(at)
    {
        if node.entries().next().is_none() {
            let empty = [": {}", ": null", ": ~"].into_iter();
            *line = empty.fold(line.clone(), |line, empty| line.replacen(empty, ":", 1));
        }
        let outer = indent_of(line);
        let below = lines.iter().zip(1..).skip(at + 1);
        let below = below.filter(|(line, _)| !ini::is_blank(line.trim()));
        let inner = Vec::from_iter(below.take_while(|(line, _)| indent_of(line) > outer));
        indent = inner.first().map_or(outer + 2, |(line, _)| indent_of(line));
        end = inner.last().map_or(at + 1, |(_, number)| *number);
    }
    let mut new = Vec::new();
    for key in missing {
        new.push(format!("{:indent$}{}:", "", scalar(key)));
        indent += 2;
    }
    for host in hosts {
        new.push(format!("{:indent$}{}:", "", scalar(&host.name)));
        for (name, value) in &host.vars {
            let value = value.as_str().map_or_else(|| value.to_string(), scalar);
            new.push(format!("{:indent$}  {name}: {value}", ""));
        }
    }
    lines.splice(end..end, new);
}
