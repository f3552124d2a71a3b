//! Holds the code to the table of layers in the manual.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;

use regex::Regex;

const SOURCE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/src/");

type Path = Vec<String>;

/// The folders of `src/`, from the top.
fn layers() -> Vec<&'static str> {
    let manual = include_str!("../../docs/architecture.md");
    let section = manual
        .split("\n## ")
        .find(|text| text.starts_with("Layers"));
    let rows = section.unwrap().lines();
    rows.filter_map(|row| Some(row.strip_prefix("| `")?.split_once("/`")?.0))
        .collect()
}

/// The paths that `source` spells out, with `a::{b, c}` as `a::b` and `a::c`.
fn paths(source: &str) -> Vec<Path> {
    let token = Regex::new(r#"//.*|"(?:\\.|[^"\\\n])*"|::\s*\{|::|\w+|\S"#).unwrap();
    let (mut found, mut groups, mut path) = (Vec::new(), Vec::<Path>::new(), Path::new());
    let mut continues = false;
    for token in token.find_iter(source).map(|token| token.as_str()) {
        let is_word = token.chars().all(|c| c.is_alphanumeric() || c == '_');
        match token {
            "::" => {}
            _ if token.starts_with("::") => groups.push(path.clone()),
            _ if is_word && continues => path.push(token.to_owned()),
            _ => {
                found.push(std::mem::take(&mut path));
                match token {
                    "," => path = groups.last().cloned().unwrap_or_default(),
                    "}" => drop(groups.pop()),
                    _ if is_word => path.push(token.to_owned()),
                    _ => {}
                }
            }
        }
        continues = token.starts_with("::") || (token == "," && !groups.is_empty());
    }
    found.retain(|path| path.len() > 1);
    found
}

/// `path` from the crate's root, if it is relative to `module` or to that root.
fn absolute(module: &[String], path: &[String]) -> Option<Path> {
    let up = path.iter().take_while(|part| *part == "super").count();
    match path[0].as_str() {
        "crate" => Some(path[1..].to_vec()),
        "super" => Some([&module[..module.len().checked_sub(up)?], &path[up..]].concat()),
        _ => None,
    }
}

/// Each module with a path that it names, and whether only its tests do.
fn imports() -> Vec<(Path, Path, bool)> {
    let mut all = Vec::new();
    for file in glob::glob(&format!("{SOURCE}*/**/*.rs")).unwrap() {
        let file = file.unwrap().display().to_string();
        let name = file[SOURCE.len()..]
            .trim_end_matches(".rs")
            .trim_end_matches("/mod");
        let module = Vec::from_iter(name.split('/').map(str::to_owned));
        let source = fs::read_to_string(&file).unwrap();
        let (code, tests) = source.split_once("mod tests {").unwrap_or((&source, ""));
        let of_tests = [&module[..], &["tests".to_owned()]].concat();
        for (module, text) in [(module, code), (of_tests, tests)] {
            let is_test = module.iter().any(|part| part.ends_with("tests"));
            let used = paths(text)
                .into_iter()
                .filter_map(|path| absolute(&module, &path));
            all.extend(used.map(|used| (module.clone(), used, is_test)));
        }
    }
    all
}

/// The module of `folder` that `name` is, or that the folder takes `name` from.
fn home(folder: &str, name: &str) -> Option<String> {
    let is_module = |name: &str| {
        let path = format!("{SOURCE}{folder}/{name}");
        fs::exists(&path).unwrap() || fs::exists(path + ".rs").unwrap()
    };
    if is_module(name) {
        return Some(name.to_owned());
    }
    let root = fs::read_to_string(format!("{SOURCE}{folder}/mod.rs")).unwrap();
    let named = paths(&root)
        .into_iter()
        .filter(|path| path.last().unwrap() == name);
    named
        .filter_map(|path| path.into_iter().find(|part| part != "self"))
        .find(|first| is_module(first))
}

#[test]
fn paths_are_found_in_groups_and_in_code_but_not_in_text() {
    let source =
        "use crate::a::{self, b::{C, D as E}, f};\n// crate::g\nh(super::i::J, \"crate::k\");";
    let found = Vec::from_iter(paths(source).iter().map(|path| path.join("::")));
    let wanted = [
        "crate::a::self",
        "crate::a::b::C",
        "crate::a::b::D",
        "crate::a::f",
        "super::i::J",
    ];
    assert_eq!(found, wanted);
}

#[test]
fn every_folder_is_a_layer_and_imports_only_from_those_below() {
    let layers = layers();
    let entries = fs::read_dir(SOURCE).unwrap();
    let entries = entries.map(|entry| entry.unwrap().file_name().into_string().unwrap());
    let listed = layers
        .iter()
        .chain(&["lib.rs", "main.rs"])
        .map(|name| name.to_string());
    assert_eq!(BTreeSet::from_iter(entries), BTreeSet::from_iter(listed));

    let row = |name: &str| layers.iter().position(|layer| *layer == name);
    let mut faults = Vec::new();
    for (module, used, _) in imports() {
        // The macro `sh!` is the only name at the root that the crate itself may use.
        if used[0] != "sh" && row(&used[0]) < row(&module[0]) {
            faults.push(format!("{} uses {}", module.join("::"), used.join("::")));
        }
    }
    assert!(faults.is_empty(), "{faults:#?}");
}

#[test]
fn the_modules_of_a_folder_form_no_cycle() {
    let mut named = BTreeMap::<_, BTreeSet<_>>::new();
    for (module, used, is_test) in imports() {
        if let ([folder, from, ..], [same, name, ..]) = (&module[..], &used[..])
            && folder == same
            && !is_test
        {
            named
                .entry((folder.clone(), name.clone()))
                .or_default()
                .insert(from.clone());
        }
    }
    let mut edges = BTreeSet::new();
    for ((folder, name), users) in named {
        if let Some(to) = home(&folder, &name) {
            let others = users.iter().filter(|from| **from != to);
            edges.extend(
                others.map(|from| (format!("{folder}::{from}"), format!("{folder}::{to}"))),
            );
        }
    }
    assert!(edges.len() > 100, "{edges:#?}");
    let names = Vec::from_iter(BTreeSet::from_iter(edges.iter().flat_map(|(a, b)| [a, b])));
    let index = |name| names.binary_search(&name).unwrap() as u32;
    let edges = edges.iter().map(|(from, to)| (index(from), index(to)));
    let graph = petgraph::Graph::<(), ()>::from_edges(edges);
    let cycles = petgraph::algo::tarjan_scc(&graph)
        .into_iter()
        .filter(|nodes| nodes.len() > 1);
    let cycles = cycles.map(|nodes| Vec::from_iter(nodes.iter().map(|node| names[node.index()])));
    assert_eq!(Vec::from_iter(cycles), Vec::<Vec<&String>>::new());
}
