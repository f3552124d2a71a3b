//! Files of variables: `include_vars`, and a play's `vars_files`.

use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use super::keywords::value_of;
use super::task::Written;
use crate::ansible::modules::{Args, Sources, Stop, Type};
use crate::ansible::template::{Error, Layer, Rank, Scope, Vars, is_template, text_of};
use crate::base::json::merge;
use crate::base::problem::{Location, Problem};
use crate::base::yaml::{Document, UNSAFE_KEY};

const EXTENSIONS: [&str; 3] = ["yml", "yaml", "json"];
const MAX_FOLDER_DEPTH: u64 = 16;

type Variables = Vec<(String, Value, Location)>;

/// The files in and below `folder`, down to `depth` levels: a folder's own first, each sorted.
fn files_below(folder: &Path, depth: u64) -> Vec<PathBuf> {
    let entries = folder.read_dir().into_iter().flatten().flatten();
    let mut paths: Vec<PathBuf> = entries.map(|entry| entry.path()).collect();
    paths.sort();
    let (folders, mut files): (Vec<_>, Vec<_>) = paths.into_iter().partition(|p| p.is_dir());
    for inner in folders.iter().filter(|_| depth > 1) {
        files.extend(files_below(inner, depth - 1));
    }
    files
}

fn extension(path: &Path) -> &str {
    let end = path.extension().and_then(|end| end.to_str());
    end.unwrap_or_default()
}

/// The YAML files in and below a role's `folder`.
pub(crate) fn under(sources: &Sources, folder: &str) -> Vec<String> {
    let names = match sources {
        Sources::Embedded(_) => sources.list(folder),
        Sources::Folder(_) if folder.is_empty() => Vec::new(),
        Sources::Folder(_) => {
            let root = sources.path(folder);
            let name = |path: &PathBuf| Some(path.strip_prefix(&root).ok()?.to_str()?.to_owned());
            let files = files_below(&root, MAX_FOLDER_DEPTH);
            files.iter().filter_map(name).collect()
        }
    };
    let is_yaml = |name: &&String| match extension(Path::new(name)) {
        "" => !name.starts_with('.') && !name.ends_with('~'),
        end => EXTENSIONS.contains(&end),
    };
    let files = names.iter().filter(is_yaml);
    files.map(|name| format!("{folder}/{name}")).collect()
}

fn find(name: &str, path: &[PathBuf], fits: fn(&Path) -> bool) -> Option<PathBuf> {
    let in_home = name.strip_prefix("~/").zip(std::env::home_dir());
    let places = path.iter();
    let places = places.flat_map(|folder| [folder.join("vars").join(name), folder.join(name)]);
    let mut places = (in_home.map(|(rest, home)| home.join(rest)).into_iter())
        .chain(places)
        .chain(name.starts_with('/').then(|| name.into()));
    places.find(|place| fits(place))
}

fn read(file: &Path) -> Result<Variables, Problem> {
    let root = Document::load(file)?.root;
    if root.as_map().is_none() && !root.is_null() {
        let message = format!("expected variables, found {}", root.describe());
        return Err(Problem::at(&root.location, message));
    }
    let each = root.entries();
    let each = each.map(|(name, _, node)| (name.to_owned(), value_of(node), node.location.clone()));
    Ok(each.collect())
}

/// One item of `vars_files`: a file, or a list of which the first that exists counts.
pub(crate) fn of_play(item: &Written, path: &[PathBuf], scope: &Scope) -> Result<Layer, Error> {
    let names = match item.read("vars_files", Type::Any, scope)? {
        Some(Value::Array(names)) => names,
        name => Vec::from_iter(name),
    };
    let names: Vec<String> = names.iter().map(text_of).collect();
    let found = names.iter().find_map(|n| find(n, path, Path::is_file));
    let missing = || item.invalid(format!("there is no file `{}`", names.join("` or `")));
    let variables = read(&found.ok_or_else(missing)?).map_err(Error::Invalid)?;
    Ok(Layer::located(Rank::PlayVars, variables))
}

fn files_of_folder(args: &Args, name: &str, path: &[PathBuf]) -> Result<Vec<PathBuf>, Stop> {
    let folder = find(name, path, Path::is_dir);
    let folder = folder.ok_or_else(|| Stop::failed(format!("there is no folder `{name}`")))?;
    let pattern = |text: &str| {
        regex::Regex::new(text).map_err(|_| Stop::failed(format!("`{text}` is not a pattern")))
    };
    let wanted = args.text("files_matching").map(pattern).transpose()?;
    let ignored = args.list("ignore_files").into_iter();
    let ignored = ignored.map(|text| pattern(&format!("{text}$")));
    let ignored = ignored.collect::<Result<Vec<_>, _>>()?;
    let extensions = match args.list("extensions") {
        given if given.is_empty() => EXTENSIONS.to_vec(),
        given => given,
    };
    let depth = args.count("depth").filter(|depth| *depth > 0);
    let mut files = Vec::new();
    for file in files_below(&folder, depth.unwrap_or(u64::MAX).min(MAX_FOLDER_DEPTH)) {
        let name = file.file_name().unwrap_or_default().to_string_lossy();
        if wanted.as_ref().is_some_and(|p| !p.is_match(&name))
            || ignored.iter().any(|p| p.is_match(&name))
        {
            continue;
        }
        if extensions.contains(&extension(&file)) {
            files.push(file);
        } else if !args.is("ignore_unknown_extensions") {
            let (file, all) = (file.display(), extensions.join(", "));
            return Err(Stop::failed(format!("{file} does not end in one of {all}")));
        }
    }
    Ok(files)
}

/// A rendered value, which may have come from a host, marked so that it is not rendered again.
pub(crate) fn literal(value: Value) -> Value {
    match value {
        Value::String(text) if is_template(&text) => json!({UNSAFE_KEY: text}),
        Value::Array(items) => items.into_iter().map(literal).collect(),
        Value::Object(map) if map.keys().any(|key| is_template(key)) => json!({UNSAFE_KEY: map}),
        Value::Object(map) => map.into_iter().map(|(k, v)| (k, literal(v))).collect(),
        plain => plain,
    }
}

/// The variables of an `include_vars`, and its result.
pub(crate) fn included(args: &Args, path: &[PathBuf]) -> Result<(Layer, Vars), Stop> {
    let files = match (args.text("file"), args.text("dir")) {
        (Some(name), None) => {
            let missing = || Stop::failed(format!("there is no file `{name}` of variables"));
            vec![find(name.trim(), path, Path::is_file).ok_or_else(missing)?]
        }
        (None, Some(name)) => files_of_folder(args, name, path)?,
        _ => return Err(Stop::failed("give either `file` or `dir`")),
    };
    let mut variables = Variables::new();
    for file in &files {
        variables.extend(read(file)?);
    }
    let as_map = |variables: &Variables| -> Vars {
        let each = variables.iter().cloned();
        each.map(|(name, value, _)| (name, value)).collect()
    };
    if let Some(name) = args.text("name") {
        let all = as_map(&variables).into();
        variables = vec![(name.to_owned(), all, args.origin.clone())];
    }
    if args.text("hash_behaviour") == Some("merge") {
        for (name, value, _) in &mut variables {
            if let Some(mut old) = args.scope.get(name)?.map(literal) {
                merge(&mut old, value);
                *value = old;
            }
        }
    }
    let files = files.iter().map(|file| file.to_string_lossy()).collect();
    let result = Vars::from_iter([
        ("ansible_included_var_files".to_owned(), files),
        ("ansible_facts".to_owned(), as_map(&variables).into()),
    ]);
    Ok((Layer::located(Rank::IncludedVars, variables), result))
}
