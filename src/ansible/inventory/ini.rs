//! Ansible's INI inventory format.

use std::path::Path;

use indexmap::IndexMap;

use super::limits::MAX_PROBLEMS;
use super::{Inventory, Layer, UNGROUPED, Variable, literal};
use crate::base::problem::{Location, Problem, Problems, closest};

#[derive(Clone, Copy, PartialEq)]
enum Section {
    Hosts,
    Children,
    Vars,
    /// Under a refused header, where more errors would only be noise.
    Broken,
}

/// A mention of a group that no section has defined yet.
struct Mention {
    /// Set if it is listed as a child, and unset if it has a `:vars` section.
    parent: Option<String>,
    location: Location,
}

struct Reader<'a> {
    inventory: &'a mut Inventory,
    group: String,
    section: Section,
    undefined: IndexMap<String, Vec<Mention>>,
}

pub(super) fn read(text: &str, file: &Path, inventory: &mut Inventory) -> Problems {
    let mut problems = Problems::default();
    let mut reader = Reader {
        inventory,
        group: UNGROUPED.into(),
        section: Section::Hosts,
        undefined: IndexMap::new(),
    };
    let mut origin = Location::new(file, 0);
    for line in text.lines().map(str::trim) {
        origin.line += 1;
        if !is_blank(line) {
            problems.take(reader.line(line, &origin));
        }
        if reader.inventory.budget.is_spent() || problems.0.len() >= MAX_PROBLEMS {
            return problems;
        }
    }
    problems.0.extend(reader.undefined_groups());
    problems.0.sort_by(|a, b| a.location.cmp(&b.location));
    problems
}

/// Whether a trimmed line is empty or a comment.
pub(super) fn is_blank(line: &str) -> bool {
    line.is_empty() || line.starts_with(['#', ';'])
}

fn is_group_name(name: &str) -> bool {
    !name.is_empty() && !name.contains(|c: char| c == ':' || c == ']' || c.is_whitespace())
}

/// The group and the suffix of `[group]` or `[group:suffix]`.
pub(super) fn header(line: &str) -> Option<(&str, Option<&str>)> {
    let (inside, after) = line.strip_prefix('[')?.split_once(']')?;
    let after = after.trim_start();
    let (name, suffix) = match inside.split_once(':') {
        Some((name, suffix)) => (name, Some(suffix)),
        None => (inside, None),
    };
    let is_word = |s: &str| !s.is_empty() && s.chars().all(|c| c.is_alphanumeric() || c == '_');
    let fits = is_group_name(name) && suffix.is_none_or(is_word);
    (fits && (after.is_empty() || after.starts_with('#'))).then_some((name, suffix))
}

impl Reader<'_> {
    fn line(&mut self, line: &str, origin: &Location) -> Result<(), Problem> {
        if let Some((name, suffix)) = header(line) {
            return self.begin(name, suffix, origin);
        }
        if line.starts_with('[') && (line.ends_with(']') || !line.contains(']')) {
            self.section = Section::Broken;
            return Err(Problem::at(origin, "not a valid section header")
                .help("write [group], [group:children] or [group:vars], with no spaces"));
        }
        match self.section {
            Section::Hosts => self.host(line, origin),
            Section::Children => self.child(line, origin),
            Section::Vars => self.variable(line, origin),
            Section::Broken => Ok(()),
        }
    }

    fn begin(
        &mut self,
        name: &str,
        suffix: Option<&str>,
        origin: &Location,
    ) -> Result<(), Problem> {
        self.group = name.into();
        self.section = match suffix {
            None | Some("hosts") => Section::Hosts,
            Some("children") => Section::Children,
            Some("vars") => Section::Vars,
            Some(_) => Section::Broken,
        };
        if self.section != Section::Vars {
            let mentions = self.undefined.swap_remove(name).unwrap_or_default();
            self.inventory.add_group(name, origin);
            for Mention { parent, location } in mentions {
                if let Some(parent) = parent {
                    self.inventory.add_child(&parent, name, &location);
                }
            }
        } else if !self.inventory.has_group(name) {
            self.mention(name, None, origin);
            self.inventory.add_group(name, origin);
        }
        let Some(suffix) = suffix.filter(|_| self.section == Section::Broken) else {
            return Ok(());
        };
        let help = match closest(suffix, ["children", "vars"]) {
            Some(meant) => format!("did you mean [{name}:{meant}]?"),
            None => "a section is [group], [group:children] or [group:vars]".into(),
        };
        Err(problem!(origin, "unknown kind of section `:{suffix}`").help(help))
    }

    fn mention(&mut self, name: &str, parent: Option<String>, origin: &Location) {
        self.inventory.budget.name_group(name, origin);
        let location = origin.clone();
        let mentions = self.undefined.entry(name.into()).or_default();
        mentions.push(Mention { parent, location });
    }

    fn host(&mut self, line: &str, origin: &Location) -> Result<(), Problem> {
        let words = split_words(line).ok_or_else(|| {
            Problem::at(origin, "a quote is never closed, or the line ends in `\\`")
                .help("keep each host on one line, and quote a value that holds `'` with `\"`")
        })?;
        let Some((pattern, assignments)) = words.split_first() else {
            return Ok(());
        };
        if pattern.ends_with(':') && !pattern.ends_with("::") || pattern == "---" {
            return Err(Problem::at(origin, "this is YAML, in an INI inventory")
                .help("use one form in a file, and name a YAML inventory *.yml"));
        }
        if let Some((name, _)) = pattern.split_once('=') {
            let group = &self.group;
            return Err(
                problem!(origin, "`{name}=` stands where a host name belongs")
                    .help(format!("put it after a host, or under [{group}:vars]")),
            );
        }
        let mut vars = Layer::new();
        for (word, position) in assignments.iter().zip(2..) {
            let Some((name, text)) = word.split_once('=') else {
                // The word is not shown: it may be the second half of a password.
                let cause = format!("word {position} of `{pattern}`'s line is not name=value");
                return Err(
                    Problem::at(origin, cause).help(match word.starts_with(';') {
                        true => "start a comment after a host with `#`",
                        false => "quote a value that holds spaces, and put no spaces around `=`",
                    }),
                );
            };
            vars.insert(name.into(), variable(text, origin));
        }
        self.inventory.add_hosts(&self.group, pattern, vars, origin)
    }

    fn child(&mut self, line: &str, origin: &Location) -> Result<(), Problem> {
        let (name, after) = line.split_once(char::is_whitespace).unwrap_or((line, ""));
        if !is_group_name(name) || !(after.is_empty() || after.trim_start().starts_with('#')) {
            let group = &self.group;
            return Err(Problem::at(origin, "expected one group name").help(format!(
                "[{group}:children] lists groups; hosts go under [{group}]"
            )));
        }
        match self.inventory.has_group(name) {
            true => self.inventory.add_child(&self.group, name, origin),
            false => self.mention(name, Some(self.group.clone()), origin),
        }
        Ok(())
    }

    fn variable(&mut self, line: &str, origin: &Location) -> Result<(), Problem> {
        let group = &self.group;
        let Some((name, text)) = line.split_once('=') else {
            return Err(Problem::at(origin, "expected name=value").help(format!(
                "[{group}:vars] holds variables; hosts go under [{group}]"
            )));
        };
        (self.inventory).set_group_var(group, name.trim(), variable(text.trim(), origin))
    }

    fn undefined_groups(&self) -> Vec<Problem> {
        let defined: Vec<&str> = (self.inventory.group_names())
            .filter(|name| !self.undefined.contains_key(*name))
            .collect();
        let mut problems = Problems::default();
        for (name, mentions) in &self.undefined {
            let help = match problems.suggest(name, defined.iter().copied()) {
                _ if self.inventory.has_host(name) => {
                    format!("`{name}` is a host: list it in a plain [group] section")
                }
                Some(meant) => format!("did you mean `{meant}`?"),
                None => format!("add a [{name}] section, which may be empty"),
            };
            let room = MAX_PROBLEMS.saturating_sub(problems.0.len());
            problems.0.extend(mentions.iter().take(room).map(|mention| {
                problem!(&mention.location, "there is no group `{name}`").help(&help)
            }));
        }
        problems.0
    }
}

fn variable(text: &str, origin: &Location) -> Variable {
    let mut variable = Variable::new(literal::evaluate(text), origin);
    if variable.value.is_number() {
        variable.as_written = text.split('#').next().map(|text| text.trim().into());
    }
    variable
}

/// Splits as Python's `shlex` does, where `#` ends the line even within a word.
fn split_words(line: &str) -> Option<Vec<String>> {
    let mut words = Vec::new();
    let mut word: Option<String> = None;
    let mut chars = line.chars();
    while let Some(next) = chars.next() {
        match next {
            '#' => break,
            ' ' | '\t' | '\r' => words.extend(word.take()),
            '\\' => word.get_or_insert_default().push(chars.next()?),
            quote @ ('\'' | '"') => {
                let word = word.get_or_insert_default();
                loop {
                    match chars.next()? {
                        end if end == quote => break,
                        '\\' if quote == '"' => match chars.next()? {
                            escaped @ ('"' | '\\') => word.push(escaped),
                            other => word.extend(['\\', other]),
                        },
                        other => word.push(other),
                    }
                }
            }
            other => word.get_or_insert_default().push(other),
        }
    }
    words.extend(word);
    Some(words)
}
