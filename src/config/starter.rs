//! The first `cluster.yaml` and inventory of a new cluster, and more hosts for an existing one.

mod addresses;
mod cluster_file;
mod existing;
mod fresh;
mod naming;
mod terraform;

use std::collections::HashSet;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use self::addresses::Given;
use super::groups::{CONTROL_PLANE, add_inventory_of};
use super::values;
use crate::ansible::cfg::Config;
use crate::ansible::inventory::{self, Addition, Inventory, Loader};
use crate::base::problem::{Location, Problem, Problems};
use crate::base::yaml::{Document, Node};

#[derive(Clone, Debug, Default)]
pub(crate) struct Options {
    pub name: Option<String>,
    pub version: Option<String>,
    pub user: Option<String>,
    /// Written as given, so a relative path starts at the new file's folder.
    pub bundle: Option<PathBuf>,
    /// The public keys that backups are to be encrypted to.
    pub recipients: Vec<String>,
}

/// Where the hosts come from, and where they go.
#[derive(Clone, Default)]
pub(crate) struct Request {
    /// Each `[NAME=][USER@]ADDRESS[:PORT]`, or a range.
    pub addresses: Vec<String>,
    /// The groups of those hosts, if not the usual ones.
    pub groups: Vec<String>,
    /// The name and text of `terraform output -json`.
    pub terraform: Option<(PathBuf, String)>,
    /// By default the cluster file's, or else `hosts.ini`.
    pub inventory: Option<PathBuf>,
    pub config: Config,
}

#[derive(Debug, Default)]
pub(crate) struct Written {
    pub files: Vec<PathBuf>,
    pub added: Vec<Addition>,
    pub had_inventory: bool,
    pub warnings: Vec<Problem>,
}

/// Writes `cluster.yaml` and an inventory where they are missing, and adds the hosts that an
/// existing inventory lacks. If anything is wrong, nothing is written.
pub(crate) fn init(
    folder: &Path,
    request: &Request,
    options: &Options,
) -> Result<Written, Problems> {
    let (mut problems, mut done) = (Problems::default(), Written::default());
    let mut given = given_hosts(request, &mut done.warnings, &mut problems);
    let file = folder.join("cluster.yaml");
    let hosts_file = (request.inventory.clone()).unwrap_or_else(|| folder.join("hosts.ini"));
    let (mut new_files, mut edit) = (Vec::new(), None);
    let cluster = (file.symlink_metadata().is_ok())
        .then(|| Document::load(&file))
        .transpose();
    let cluster = cluster
        .map_err(|_| exists(&file))?
        .map(|document| document.root);
    match &cluster {
        Some(root) => drop(problems.take(follow_cluster(root, options, &mut given))),
        None => {
            let text = cluster_file::text(
                options,
                folder,
                &reference(&hosts_file, folder),
                &mut problems,
            );
            new_files.push((file.clone(), text));
        }
    }
    let is_named_by_file = cluster.is_some() && request.inventory.is_none();
    done.had_inventory = is_named_by_file || hosts_file.symlink_metadata().is_ok();
    if done.had_inventory {
        let source = if is_named_by_file { &file } else { &hosts_file };
        let Some(inventory) = problems.take(load(source, is_named_by_file, request)) else {
            return Err(problems);
        };
        let port = cluster
            .as_ref()
            .and_then(|root| text_at(root, "ssh.port")?.parse().ok());
        done.added = existing::additions(&inventory, given, port, &mut problems);
        if !done.added.is_empty() {
            let target = existing::file_to_edit(&inventory).unwrap_or(hosts_file);
            let hosts = [
                existing::implied_members(&inventory, &done.added),
                done.added.clone(),
            ];
            let key = (target == file).then_some("inventory");
            edit = problems
                .take(existing::edited(&target, key, &hosts.concat()))
                .map(|text| (target, text));
        } else if request.terraform.is_none() && request.inventory.is_none() && problems.is_empty()
        {
            problems
                .push(exists(source).help("give hosts that it lacks, or start in another folder"));
        }
    } else {
        let (hosts, mut text) = fresh::inventory(given, &mut problems);
        if hosts_file
            .extension()
            .is_some_and(|ending| ending == "yml" || ending == "yaml")
        {
            text = inventory::append("all:\n", &hosts_file, None, &hosts)?;
        }
        done.added = hosts;
        new_files.push((hosts_file, text));
    }
    problems.or(())?;
    done.files = save(new_files, edit)?;
    Ok(done)
}

fn exists(path: &Path) -> Problem {
    let problem = Problem::at(&Location::new(path, 0), "already exists");
    problem.help("edit it, or start in another folder")
}

fn text_at<'a>(root: &'a Node, path: &str) -> Option<&'a str> {
    path.split('.').try_fold(root, Node::get)?.as_text()
}

fn given_hosts(
    request: &Request,
    warnings: &mut Vec<Problem>,
    problems: &mut Problems,
) -> Vec<Given> {
    let mut given = addresses::parse_all(&request.addresses, problems);
    let groups = indexmap::IndexSet::<&String>::from_iter(&request.groups);
    for group in &groups {
        let is_plain = group
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || "_-".contains(c));
        if !is_plain || matches!(group.as_str(), "" | "all" | "ungrouped") {
            let problem = values::refuse(group, "is not a group to add hosts to");
            problems.push(problem.help("name one such as kube_node, in letters, digits and `_`"));
        }
    }
    for host in &mut given {
        host.groups.extend(groups.iter().copied().cloned());
    }
    if let Some((file, text)) = &request.terraform
        && let Some((found, left_out)) = problems.take(terraform::read(text, file))
    {
        let typed: HashSet<_> = given.iter().flat_map(|host| host.places(None)).collect();
        let is_new = |host: &Given| !host.places(None).any(|place| typed.contains(&place));
        given.extend(found.into_iter().filter(is_new));
        warnings.extend(left_out);
    }
    given
}

/// An existing cluster file's settings stay. Another user becomes the new hosts' own.
fn follow_cluster(root: &Node, options: &Options, given: &mut [Given]) -> Result<(), Problem> {
    let bundle = options.bundle.as_ref().and_then(|path| path.to_str());
    let version = options
        .version
        .as_deref()
        .map(|text| text.trim_start_matches('v'));
    for (key, wanted) in [
        ("name", options.name.as_deref()),
        ("kubernetes.version", version),
        ("artifacts.bundle", bundle),
    ] {
        if wanted.is_some() && wanted != text_at(root, key) {
            let help = format!("change `{key}` in it, or start in another folder");
            return Err(exists(&root.location.file).help(help));
        }
    }
    let user = options.user.as_deref();
    if let Some(user) = user.filter(|_| user != text_at(root, "ssh.user")) {
        if !addresses::is_plain_user(user) {
            return Err(values::refuse(user, "is not a plain user name")
                .help("set `ansible_user` in the inventory"));
        }
        for host in given {
            host.user.get_or_insert_with(|| user.into());
        }
    }
    Ok(())
}

fn load(
    source: &Path,
    is_cluster_file: bool,
    request: &Request,
) -> Result<Arc<Inventory>, Problems> {
    let mut loader = Loader::configured(&request.config);
    match is_cluster_file {
        true => add_inventory_of(source, &mut loader).map_err(|mut found| {
            found.0.insert(0, exists(source));
            found
        })?,
        false => loader.add_source(source),
    }
    let inventory = loader.finish()?;
    // A file that merely has the usual name may be for something else.
    match request.inventory.is_some()
        || inventory.has_group(existing::group_name(&inventory, CONTROL_PLANE))
    {
        true => Ok(Arc::new(inventory)),
        false => Err(exists(source)
            .help("to add hosts to an inventory with no control plane, name it with -i")
            .into()),
    }
}

/// How a cluster file in `folder` names `path`.
fn reference(path: &Path, folder: &Path) -> PathBuf {
    let absolute = |path: &Path| std::path::absolute(path).unwrap_or_else(|_| path.into());
    let path = absolute(path);
    path.strip_prefix(absolute(folder)).unwrap_or(&path).into()
}

/// Writes all, or takes back what was written.
fn save(
    new_files: Vec<(PathBuf, String)>,
    edit: Option<(PathBuf, String)>,
) -> Result<Vec<PathBuf>, Problem> {
    let failed = |path: &Path, error| problem!(&Location::new(path, 0), "cannot write: {error}");
    let mut written = Vec::new();
    let mut attempt = || {
        for (path, text) in &new_files {
            create(path, text, &mut written).map_err(|error| failed(path, error))?;
        }
        if let Some((path, text)) = &edit {
            existing::replace(path, text).map_err(|error| failed(path, error))?;
            written.push(path.clone());
        }
        Ok(())
    };
    if let Err(problem) = attempt() {
        for path in written {
            // The first error is the one to report.
            let _ = fs::remove_file(path);
        }
        return Err(problem);
    }
    Ok(written)
}

fn create(path: &Path, text: &str, written: &mut Vec<PathBuf>) -> io::Result<()> {
    path.parent().map(fs::create_dir_all).transpose()?;
    let mut file = File::create_new(path)?;
    written.push(path.into());
    file.write_all(text.as_bytes())
}
