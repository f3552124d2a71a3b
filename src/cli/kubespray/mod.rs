//! Turns a Kubespray inventory and its variables into a cluster file.

mod addons;
mod advice;
mod control_plane;
mod dns;
mod draft;
mod etcd;
mod handlers;
mod idle;
mod kube_proxy;
mod kubelet;
mod ledger;
mod metallb;
mod network;
mod refused;
mod report;
mod runtime;
mod sources;
mod system;
mod variables;

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde_json::{Value, json};

use self::draft::merge;
use self::variables::Variables;
use crate::ansible::template::{text_of, to_yaml};
use crate::base::problem::{Location, Problem, Problems};
use crate::base::yaml;
use crate::config::{self, Overrides, values};
use crate::steps::project::Project;

pub(crate) use idle::warnings;
pub(crate) use report::{Entry, Part, Report};

const CLUSTER_FILE: &str = "cluster.yaml";
/// All that an import may write.
const WRITTEN: [&str; 3] = [
    CLUSTER_FILE,
    kubelet::HOST_SETTINGS,
    control_plane::AUDIT_POLICY,
];

const HEAD: &str = "\
# Imported from Kubespray. From now on this file decides, and Kubespray's variables do not.
# `provision schema` describes every key. Paths are relative to this file.
";

pub(crate) struct Request {
    pub inventory: PathBuf,
    pub out: PathBuf,
    /// Whether files that exist in `out` may be replaced.
    pub overwrite: bool,
    pub name: Option<String>,
    pub version: Option<String>,
    /// From the working directory.
    pub bundle: Option<PathBuf>,
}

pub(crate) struct Imported {
    pub cluster_file: PathBuf,
    pub files: Vec<PathBuf>,
    pub report: Report,
    /// Faults of the result that loading it would not show.
    pub problems: Vec<Problem>,
    pub warnings: Vec<Problem>,
    /// For loading the result without running a lookup: the variables that have one are unset.
    pub overrides: Overrides,
}

pub(crate) fn import(request: &Request, overrides: &Overrides) -> Result<Imported, Problems> {
    config::check_hash_behaviour(&overrides.config)?;
    let extra_vars = config::parse_extra_vars(&overrides.extra_vars)?;
    let version = request
        .version
        .as_deref()
        .map(values::version)
        .transpose()?;
    let sources = sources::load(&request.inventory, &overrides.config)?;
    let mut warnings = sources.warnings;
    warnings.extend_from_slice(sources.inventory.warnings());
    let variables = Variables::new(Arc::new(sources.inventory), &extra_vars);
    let (draft, mut entries) = ledger::translate(&variables).ok_or_else(|| {
        let at = Location::new(&request.inventory, 0);
        Problem::at(
            &at,
            "the inventory has no host in `kube_control_plane` or `kube-master`",
        )
        .help("name the inventory that you give to Kubespray's cluster.yml")
    })?;
    let (mut tree, mut files) = (draft.tree, draft.files);
    if let Some(name) = &request.name {
        merge(&mut tree, json!({ "name": name }));
    }
    if let Some(version) = &version {
        merge(
            &mut tree,
            json!({"kubernetes": {"version": version.to_string()}}),
        );
    }
    let cluster_file = request.out.join(CLUSTER_FILE);
    let problems = check_version(&tree, &mut entries, version.is_some(), &cluster_file);

    let names = files.iter().map(|(name, _)| *name).chain([CLUSTER_FILE]);
    let paths = Vec::from_iter(names.map(|name| request.out.join(name)));
    check_free(&paths, &sources.files, request.overwrite)?;
    let failed = |error: io::Error| {
        problem!(
            &Location::new(&request.out, 0),
            "cannot write here: {error}"
        )
    };
    std::fs::create_dir_all(&request.out).map_err(failed)?;
    let seen = |file: &Path| match sources::seen_from(&request.out, file) {
        Ok(path) => Ok(Value::from(path.to_string_lossy())),
        Err(error) => Err(Problem::at(&Location::new(file, 0), error.to_string())),
    };
    let mut inventory =
        (sources.files.iter().map(|file| seen(file))).collect::<Result<Vec<_>, _>>()?;
    if files
        .iter()
        .any(|(name, _)| *name == kubelet::HOST_SETTINGS)
    {
        inventory.push(kubelet::HOST_SETTINGS.into());
    }
    match inventory.as_slice() {
        [only] => merge(&mut tree, json!({ "inventory": only })),
        several => merge(&mut tree, json!({ "inventory": several })),
    }
    if let Some(bundle) = &request.bundle {
        merge(&mut tree, json!({"artifacts": {"bundle": seen(bundle)?}}));
    }
    // The cluster file comes last, so that it never names a file that is not there.
    let text_of_file = |tree: &Value| format!("{HEAD}{}", to_yaml(&ordered(tree.clone())));
    files.push((CLUSTER_FILE, text_of_file(&tree)));
    for (name, text) in &files {
        write(&request.out, name, text).map_err(failed)?;
    }

    let unset: Value = (variables
        .withheld
        .iter()
        .map(|name| (name.clone(), Value::Null)))
    .collect();
    let overrides = Overrides {
        extra_vars: vec![unset.to_string()],
        ..overrides.clone()
    };
    // One fault can hide another. Each round that goes on has made the tree smaller.
    while let Err(found) = Project::load(&cluster_file, &overrides)
        && let Ok(file) = yaml::load(&cluster_file)
    {
        let mut has_shrunk = false;
        for problem in &found.0 {
            has_shrunk |= refused::leave_out(problem, &file, &mut tree, &mut entries);
        }
        if !has_shrunk {
            break;
        }
        write(&request.out, CLUSTER_FILE, &text_of_file(&tree)).map_err(failed)?;
    }
    Ok(Imported {
        cluster_file,
        files: paths,
        report: Report(entries),
        problems,
        warnings,
        overrides,
    })
}

/// A version that is unknown stays in the file: choosing another is the user's decision.
fn check_version(tree: &Value, entries: &mut [Entry], is_given: bool, file: &Path) -> Vec<Problem> {
    let version = tree
        .pointer("/kubernetes/version")
        .map(text_of)
        .unwrap_or_default();
    let objection = control_plane::objection(&version);
    let is_version =
        |entry: &&mut Entry| entry.variable == "kube_version" && !entry.keys.is_empty();
    for entry in entries.iter_mut().filter(is_version) {
        if is_given {
            (entry.part, entry.note) = (Part::Unneeded, "--kubernetes takes its place".into());
            entry.keys.clear();
        } else if let Some(objection) = &objection {
            (entry.part, entry.note) = (Part::Unsupported, objection.clone());
        }
    }
    let problem =
        |cause| Problem::at(&Location::new(file, 0), cause).help("change `kubernetes.version`");
    Vec::from_iter(objection.map(problem))
}

fn check_free(paths: &[PathBuf], sources: &[PathBuf], overwrite: bool) -> Result<(), Problems> {
    let mut problems = Problems::default();
    for path in paths.iter().filter(|path| path.symlink_metadata().is_ok()) {
        let at = Location::new(path, 0);
        let real = path.canonicalize().ok();
        if real.is_some()
            && sources
                .iter()
                .any(|source| source.canonicalize().ok() == real)
        {
            problems.push(Problem::at(&at, "this is your inventory").help("give another --out"));
        } else if !overwrite {
            let help = "give another --out, or --force to replace it";
            problems.push(Problem::at(&at, "the file exists already").help(help));
        }
    }
    problems.or(())
}

/// With the sections in the order of the documentation.
fn ordered(tree: Value) -> Value {
    let Value::Object(map) = tree else {
        return tree;
    };
    let mut sections = Vec::from_iter(map);
    sections.sort_by_key(|(name, _)| config::keys::KEYS.iter().position(|key| key.path == name));
    sections.into_iter().collect()
}

fn write(folder: &Path, name: &str, text: &str) -> io::Result<()> {
    use std::os::unix::fs::PermissionsExt;
    let mut file = (tempfile::Builder::new().permissions(std::fs::Permissions::from_mode(0o666)))
        .tempfile_in(folder)?;
    file.write_all(text.as_bytes())?;
    file.persist(folder.join(name))
        .map(drop)
        .map_err(|error| error.error)
}
