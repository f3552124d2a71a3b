//! Builds nodes from parser events, without recursion and within fixed limits.

use std::borrow::Cow;
use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;

use indexmap::IndexMap;
use saphyr_parser::{Event, Parser, ScalarStyle, ScanError, Tag};

use super::{Document, Kind, Node, Scalar, repair, syntax, text};
use crate::base::problem::{Location, Problem};

/// Levels of nesting, with aliases expanded. Code that walks a node may recurse this far.
pub(crate) const MAX_DEPTH: usize = 64;
/// Values in one document, with aliases expanded.
pub(crate) const MAX_NODES: usize = 1_000_000;
/// A long scalar counts as one more value for each this many bytes.
const BYTES_PER_NODE: usize = 64;
/// Each repair parses the text again, so they are limited in bytes parsed, and in number.
const MAX_REPAIR_EFFORT: usize = 16 << 20;
const MIN_REPAIR_EFFORT: usize = MAX_REPAIR_EFFORT / 500;

const SCALAR_TAGS: [&str; 10] = [
    "!vault",
    "!vault-encrypted",
    "!unsafe",
    "!!str",
    "!!int",
    "!!float",
    "!!bool",
    "!!null",
    "!!timestamp",
    "!!binary",
];

/// A list or map whose end has not been seen.
struct Open {
    location: Location,
    is_map: bool,
    anchor: usize,
    /// Within `!unsafe`, which covers all the text below it.
    is_unsafe: bool,
    children: Vec<Node>,
    weight: usize,
    depth: usize,
}

#[derive(Default)]
struct Builder {
    open: Vec<Open>,
    /// Each node with its weight and its depth.
    anchors: HashMap<usize, (Node, usize, usize)>,
    spent: usize,
    root: Option<Node>,
    duplicates: Vec<Problem>,
}

enum Refusal {
    Syntax(ScanError),
    Content(Problem),
}

pub(super) fn document(source: &str, file: &Path) -> Result<Document, Problem> {
    text::check_size(source.len(), file)?;
    // As in Ansible, `lookup('file')` keeps a byte order mark, and `from_yaml` skips it.
    let source = source.trim_start_matches('\u{feff}');
    let mut text = Cow::Borrowed(source);
    let mut effort = 0;
    // The error that began the latest run of repairs, and the line that they reached.
    let mut repairing: Option<(ScanError, usize)> = None;
    loop {
        let error = match attempt(&text, file) {
            Ok(document) => return Ok(document),
            Err(Refusal::Content(problem)) => return Err(problem),
            Err(Refusal::Syntax(error)) => error,
        };
        effort += text.len().max(MIN_REPAIR_EFFORT);
        let repaired = repair::indent(&text, &error).filter(|_| effort <= MAX_REPAIR_EFFORT);
        // A bracket or quote that is never closed fails again right after each repair.
        let blamed = match repairing {
            Some((first, reached)) if error.marker().line() <= reached + 1 => first,
            _ => error,
        };
        let Some((mended, reached)) = repaired else {
            return Err(syntax::explain(&blamed, source, file));
        };
        text = Cow::Owned(mended);
        repairing = Some((blamed, reached));
    }
}

fn attempt(source: &str, file: &Path) -> Result<Document, Refusal> {
    let shared: Arc<Path> = file.into();
    let mut builder = Builder::default();
    let mut parser = Parser::new_from_str(source);
    while let Some(next) = parser.next_event() {
        let (event, span) = next.map_err(Refusal::Syntax)?;
        let (file, line) = (shared.clone(), span.start.line());
        let accepted = builder.accept(event, Location { file, line });
        accepted.map_err(Refusal::Content)?;
    }
    let root = builder.root.unwrap_or_else(|| Node {
        location: Location::new(file, 1),
        kind: Kind::Scalar(Scalar {
            text: String::new(),
            plain: true,
            tag: None,
        }),
    });
    let duplicates = builder.duplicates;
    Ok(Document { root, duplicates })
}

pub(super) fn too_deep(origin: &Location) -> Problem {
    problem!(origin, "nested deeper than the limit of {MAX_DEPTH} levels")
        .help("check for brackets that are never closed")
}

fn tag_name(tag: &Tag) -> String {
    match tag.is_yaml_core_schema() {
        true => format!("!!{}", tag.suffix),
        false => format!("{}{}", tag.handle, tag.suffix),
    }
}

fn unknown_tag(origin: &Location) -> Problem {
    // The tag is not shown, since it is often an unquoted password.
    Problem::at(origin, "unknown YAML tag").help("quote a value that starts with `!`")
}

impl Builder {
    fn accept(&mut self, event: Event, origin: Location) -> Result<(), Problem> {
        match event {
            Event::Scalar(text, style, anchor, tag) => {
                let scalar = Scalar {
                    text: text.into_owned(),
                    plain: style == ScalarStyle::Plain,
                    tag: tag.as_deref().map(tag_name),
                };
                self.scalar(scalar, anchor, origin)
            }
            Event::SequenceStart(anchor, tag) => self.begin(false, anchor, tag.as_deref(), origin),
            Event::MappingStart(anchor, tag) => self.begin(true, anchor, tag.as_deref(), origin),
            Event::SequenceEnd | Event::MappingEnd => self.end(),
            Event::Alias(anchor) => self.alias(anchor, origin),
            _ => Ok(()),
        }
    }

    fn spend(&mut self, weight: usize, origin: &Location) -> Result<(), Problem> {
        self.spent += weight;
        if self.spent <= MAX_NODES {
            return Ok(());
        }
        let cause = format!("more than the limit of {MAX_NODES} values, with aliases expanded");
        Err(Problem::at(origin, cause).help("repeat less through aliases, or split the file"))
    }

    fn scalar(
        &mut self,
        mut scalar: Scalar,
        anchor: usize,
        mut location: Location,
    ) -> Result<(), Problem> {
        if (scalar.tag.as_deref()).is_some_and(|tag| !SCALAR_TAGS.contains(&tag)) {
            return Err(unknown_tag(&location));
        }
        if let Some(parent) = self.open.last() {
            let is_value = parent.is_map && parent.children.len() % 2 == 1;
            // The parser places an absent value at whatever follows it.
            if is_value
                && scalar.text.is_empty()
                && let Some(key) = parent.children.last()
            {
                location = key.location.clone();
            }
            if parent.is_unsafe && (is_value || !parent.is_map) && scalar.to_value().is_string() {
                scalar.tag = Some("!unsafe".into());
            }
        }
        let weight = 1 + scalar.text.len() / BYTES_PER_NODE;
        self.spend(weight, &location)?;
        let kind = Kind::Scalar(scalar);
        self.attach(Node { location, kind }, weight, 0, anchor)
    }

    fn begin(
        &mut self,
        is_map: bool,
        anchor: usize,
        tag: Option<&Tag>,
        location: Location,
    ) -> Result<(), Problem> {
        if self.open.len() >= MAX_DEPTH {
            return Err(too_deep(&location));
        }
        let is_unsafe = match tag.map(tag_name).as_deref() {
            Some("!unsafe") => true,
            None | Some("!!map" | "!!seq" | "!!set" | "!!omap" | "!!pairs") => {
                self.open.last().is_some_and(|parent| parent.is_unsafe)
            }
            Some(_) => return Err(unknown_tag(&location)),
        };
        self.spend(1, &location)?;
        self.open.push(Open {
            location,
            is_map,
            anchor,
            is_unsafe,
            children: Vec::new(),
            weight: 1,
            depth: 1,
        });
        Ok(())
    }

    fn end(&mut self) -> Result<(), Problem> {
        let Some(open) = self.open.pop() else {
            return Ok(());
        };
        let kind = match open.is_map {
            true => Kind::Map(self.pair_up(open.children)?),
            false => Kind::Seq(open.children),
        };
        let location = open.location;
        let node = Node { location, kind };
        self.attach(node, open.weight, open.depth, open.anchor)
    }

    fn alias(&mut self, anchor: usize, origin: Location) -> Result<(), Problem> {
        let weight = self
            .anchors
            .get(&anchor)
            .map_or(0, |(_, weight, _)| *weight);
        self.spend(weight, &origin)?;
        let Some((mut copy, _, depth)) = self.anchors.get(&anchor).cloned() else {
            return Err(
                Problem::at(&origin, "this alias is inside the value it names")
                    .help("a value cannot contain itself"),
            );
        };
        if self.open.len() + depth > MAX_DEPTH {
            return Err(too_deep(&origin));
        }
        copy.location = origin;
        self.attach(copy, weight, depth, 0)
    }

    /// Adds a finished node to its parent. Anchor 0 is the parser's "none".
    fn attach(
        &mut self,
        node: Node,
        weight: usize,
        depth: usize,
        anchor: usize,
    ) -> Result<(), Problem> {
        if anchor != 0 {
            self.spend(weight, &node.location)?;
            self.anchors.insert(anchor, (node.clone(), weight, depth));
        }
        match self.open.last_mut() {
            Some(parent) => {
                parent.weight += weight;
                parent.depth = parent.depth.max(depth + 1);
                parent.children.push(node);
            }
            // An empty document, as a stray `---` makes, hides nothing.
            None if node.is_null() => {}
            None if self.root.is_some() => {
                return Err(Problem::at(&node.location, "a second YAML document")
                    .help("the file holds one document: remove the `---` above this line"));
            }
            None => self.root = Some(node),
        }
        Ok(())
    }

    fn pair_up(&mut self, children: Vec<Node>) -> Result<Vec<(Node, Node)>, Problem> {
        let mut explicit: IndexMap<String, (Node, Node)> = IndexMap::new();
        let mut merged = IndexMap::new();
        let mut children = children.into_iter();
        while let (Some(key), Some(value)) = (children.next(), children.next()) {
            let Kind::Scalar(name) = &key.kind else {
                return Err(
                    Problem::at(&key.location, "a key is itself a list or a map")
                        .help(syntax::QUOTE_TEMPLATES),
                );
            };
            if name.plain && name.text == "<<" {
                merge(value, &mut merged)?;
                continue;
            }
            let (name, origin) = (name.text.clone(), key.location.clone());
            if let Some((first, _)) = explicit.insert(name.clone(), (key, value)) {
                let (name, line) = (name.escape_debug(), first.location.line);
                let cause = format!("duplicate key `{name}`: it is also on line {line}");
                let problem = Problem::at(&origin, cause).help("keep one of the two");
                self.duplicates.push(problem);
            }
        }
        if merged.is_empty() {
            return Ok(explicit.into_values().collect());
        }
        merged.extend(explicit);
        Ok(merged.into_values().collect())
    }
}

/// Applies one `<<`. Of a list of maps, the first wins.
fn merge(value: Node, into: &mut IndexMap<String, (Node, Node)>) -> Result<(), Problem> {
    let sources = match value.kind {
        Kind::Seq(items) => items,
        _ => vec![value],
    };
    for source in sources.into_iter().rev() {
        let Kind::Map(entries) = source.kind else {
            return Err(Problem::at(&source.location, "`<<` can merge only maps")
                .help("write `<<: *name` or `<<: [*first, *second]`"));
        };
        for (key, value) in entries {
            into.insert(key.as_text().unwrap_or_default().to_owned(), (key, value));
        }
    }
    Ok(())
}
