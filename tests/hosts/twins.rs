//! Runs a playbook with Ansible in one lab and with `provision play` in its twin, which has the
//! same names and addresses, and compares exit status, counts and files after each run.
//!
//! A case is a folder of `tests/playbooks` with `site.yml`, and a test that calls [`agree`]. It may
//! have a `hosts.ini` of `node1`, `node2`, ... and a `twins.yaml` with the fields of [`Case`].
//! To compare a value, write it to a file. Files written beside the playbook are compared too.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Instant;

use serde::Deserialize;
use serde_json::{Value, json};

use crate::lab::{Lab, script, succeed};

/// What differs between any two hosts, and each tool's own records.
const NOISE: &str = "^/(tmp|run|var/(log|tmp|cache|backups|lib/(apt|dpkg|systemd|provision|wtmpdb|lastlog|sudo)))(/|$)\
    |/\\.ansible(/|$)|/\\.local(/state(/provision.*)?)?$|/__pycache__(/|$)\
    |^/etc/(machine-id|ssh/ssh_host_.*|\\.pwd\\.lock|ld\\.so\\.cache|[a-z]+-)$|^/usr/bin/python3$";

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Case {
    /// One, if left out.
    hosts: usize,
    /// The arguments of each run. Left out: two runs with none.
    runs: Vec<Vec<String>>,
    /// A shell script for root on every host, before the first run.
    prepare: String,
    /// Regular expressions for paths not to compare.
    ignore: Vec<String>,
    /// Leaves Python on `provision`'s hosts, for packages that need it.
    python: bool,
    /// Ansible is meant to fail. Otherwise two failures would agree, and prove nothing.
    fails: bool,
}

struct Side {
    lab: Lab,
    folder: PathBuf,
}

struct Ended {
    succeeded: bool,
    /// By host, then by the names of Ansible's recap.
    counts: Value,
    output: String,
}

impl Side {
    fn new(lab: Lab, source: &Path, case: &Case) -> Side {
        let folder = lab.dir().join("play");
        succeed(Command::new("cp").arg("-aL").arg(source).arg(&folder));
        let mut inventory = String::from("[all]\n");
        for i in 1..=case.hosts {
            lab.sh(i, &case.prepare);
            inventory += &format!("node{i} ansible_host={}\n", lab.address(i));
        }
        inventory += &fs::read_to_string(folder.join("hosts.ini")).unwrap_or_default();
        let known_hosts = lab.known_hosts();
        inventory += &format!(
            "\n[all:vars]\nansible_python_interpreter=/usr/bin/python3\n\
             ansible_ssh_common_args='-o UserKnownHostsFile={}'\n",
            known_hosts.display()
        );
        fs::write(folder.join("hosts.ini"), inventory).unwrap();
        fs::create_dir(lab.dir().join("home")).unwrap();
        Side { lab, folder }
    }

    fn run(&self, mut command: Command, arguments: &[String]) -> (bool, String, String) {
        command.args(["-i", "hosts.ini", "site.yml", "-u", "ops", "--private-key"]);
        command.arg(self.lab.key()).args(arguments);
        command.env("HOME", self.lab.dir().join("home"));
        command.env_remove("SSH_AUTH_SOCK").env("LC_ALL", "C.UTF-8");
        let start = Instant::now();
        let output = command
            .current_dir(&self.folder)
            .stdin(Stdio::null())
            .output()
            .unwrap();
        println!("{}: {:.1?}", self.lab.dir().display(), start.elapsed());
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        let succeeded = output.status.success();
        (succeeded, text(&output.stdout), text(&output.stderr))
    }

    fn ansible(&self, arguments: &[String]) -> Ended {
        let programs = PathBuf::from(succeed(&mut script("ansible")));
        let mut command = self.lab.command(programs.join("ansible-playbook"));
        command.env("ANSIBLE_PIPELINING", "1");
        command.env("ANSIBLE_NOCOLOR", "1");
        command.env("ANSIBLE_SSH_CONTROL_PATH_DIR", self.lab.dir());
        command.env("ANSIBLE_SSH_CONTROL_PATH", "%(directory)s/%%h");
        let (succeeded, stdout, stderr) = self.run(command, arguments);
        let recap = stdout.rsplit_once("PLAY RECAP").unwrap_or_default().1;
        let mut counts = json!({});
        for (host, fields) in recap.lines().filter_map(|line| line.split_once(" : ")) {
            for (name, count) in fields.split_whitespace().filter_map(|f| f.split_once('=')) {
                counts[host.trim()][name] = count.parse::<u64>().unwrap().into();
            }
        }
        Ended {
            succeeded,
            counts,
            output: stdout + &stderr,
        }
    }

    fn provision(&self, arguments: &[String]) -> Ended {
        let mut command = self.lab.command(env!("CARGO_BIN_EXE_provision"));
        command.args(["play", "--output", "json"]);
        let (succeeded, stdout, stderr) = self.run(command, arguments);
        let summary: Value =
            serde_json::from_str(stdout.lines().last().unwrap_or_default()).unwrap_or_default();
        Ended {
            succeeded,
            counts: summary["hosts"].clone(),
            output: stdout + &stderr,
        }
    }

    /// The folder that holds what was written on host `i`, or for 0 beside the playbook.
    fn written(&self, i: usize) -> PathBuf {
        match i {
            0 => self.folder.clone(),
            _ => self.lab.dir().join(format!("node{i}/disk/upper")),
        }
    }

    fn describe(&self, i: usize, path: &str) -> String {
        let layers = [self.written(i), self.lab.dir().join("blank")];
        let found = layers.iter().find_map(|layer| {
            let file = layer.join(&path[1..]);
            Some((fs::symlink_metadata(&file).ok()?, file))
        });
        // A character device is how an overlay marks a deletion.
        let Some((about, file)) = found.filter(|(about, _)| !about.file_type().is_char_device())
        else {
            return "absent\n".to_owned();
        };
        let content = if about.is_symlink() {
            fs::read_link(file).unwrap().display().to_string()
        } else if about.is_file() {
            String::from_utf8(fs::read(file).unwrap())
                .unwrap_or_else(|binary| format!("{:x}", md5::compute(binary.as_bytes())))
        } else {
            String::new()
        };
        let key = fs::read_to_string(self.lab.dir().join("key.pub")).unwrap();
        let content = content
            .replace(key.trim(), "LAB_KEY")
            .replace(self.lab.dir().to_str().unwrap(), "LAB");
        let (mode, user, group) = (about.mode(), about.uid(), about.gid());
        format!("{mode:o} {user}:{group}\n{content}")
    }
}

fn paths_under(folder: &Path) -> BTreeSet<String> {
    let mut find = Command::new("find");
    find.arg(folder)
        .args(["-mindepth", "1", "-printf", "/%P\\n"]);
    succeed(&mut find).lines().map(str::to_owned).collect()
}

fn file_differences(theirs: &Side, ours: &Side, case: &Case) -> BTreeMap<String, String> {
    let noise =
        regex::RegexSet::new(case.ignore.iter().map(String::as_str).chain([NOISE])).unwrap();
    let mut found = BTreeMap::new();
    for i in 0..=case.hosts {
        let paths = &paths_under(&theirs.written(i)) | &paths_under(&ours.written(i));
        for path in paths.iter().filter(|path| !noise.is_match(path)) {
            let (expected, got) = (theirs.describe(i, path), ours.describe(i, path));
            if expected != got {
                let diff = similar::TextDiff::from_lines(&expected, &got);
                let diff = diff
                    .unified_diff()
                    .header("ansible", "provision")
                    .to_string();
                found.insert(format!("host {i}: {path}"), diff);
            }
        }
    }
    found
}

fn count_differences(theirs: &Ended, ours: &Ended) -> Vec<String> {
    let mut found = Vec::new();
    if theirs.succeeded != ours.succeeded {
        found.push(format!("only Ansible has success {}", theirs.succeeded));
    }
    for (host, counts) in theirs.counts.as_object().unwrap() {
        for (name, expected) in counts.as_object().unwrap() {
            let got = &ours.counts[host][name];
            let is_promised = ["ok", "changed", "failed"].contains(&name.as_str());
            if got != expected && (is_promised || !got.is_null()) {
                found.push(format!(
                    "{host}: {name} is {got}, and {expected} in Ansible"
                ));
            }
        }
    }
    found
}

/// Compares the two tools on a folder of `tests/playbooks`, or on an absolute path.
pub fn agree(folder: &str) {
    agree_on(Lab::up_roomy, &[folder]);
}

/// On the hosts that `up` boots.
pub fn agree_on(up: fn(&str, usize) -> Lab, folders: &[&str]) {
    let report = Vec::from_iter(folders.iter().flat_map(|folder| differences(up, folder)));
    assert!(report.is_empty(), "{}", report.join("\n"));
}

fn differences(up: fn(&str, usize) -> Lab, folder: &str) -> Vec<String> {
    let playbooks = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/playbooks");
    let source = playbooks.join(folder);
    let settings = fs::read_to_string(source.join("twins.yaml")).unwrap_or("{}".to_owned());
    let mut case: Case = serde_yaml::from_str(&settings).unwrap();
    case.hosts = case.hosts.max(1);
    if case.runs.is_empty() {
        case.runs = vec![Vec::new(); 2];
    }
    let theirs = Side::new(up("twin-ansible", case.hosts), &source, &case);
    let ours = Side::new(up("twin-provision", case.hosts), &source, &case);
    for i in (1..=case.hosts).filter(|_| !case.python) {
        ours.lab.sh(i, "rm /usr/bin/python3");
    }
    // Kept for a look at single tasks.
    let logs = Path::new(env!("CARGO_TARGET_TMPDIR")).join("twins");
    let logs = logs.join(source.file_name().unwrap());
    fs::create_dir_all(&logs).unwrap();
    let (mut report, mut seen) = (Vec::new(), BTreeSet::new());
    for (run, arguments) in (1..).zip(&case.runs) {
        let (expected, got) = std::thread::scope(|threads| {
            let expected = threads.spawn(|| theirs.ansible(arguments));
            let got = ours.provision(arguments);
            (expected.join().unwrap(), got)
        });
        fs::write(logs.join(format!("{run}.ansible")), &expected.output).unwrap();
        fs::write(logs.join(format!("{run}.provision")), &got.output).unwrap();
        let has_recap = expected.counts != json!({});
        assert!(
            has_recap && (expected.succeeded || case.fails),
            "Ansible failed:\n{}",
            expected.output
        );
        let files = file_differences(&theirs, &ours, &case).into_iter();
        let files = files
            .map(|(path, diff)| format!("{path}\n{diff}"))
            .filter(|difference| seen.insert(difference.clone()));
        let differences = count_differences(&expected, &got).into_iter().chain(files);
        report.extend(differences.map(|difference| format!("run {run}: {difference}")));
    }
    if !report.is_empty() {
        report.push(format!("both outputs are in {}", logs.display()));
    }
    report
}

#[test]
#[ignore = "needs the lab, and a folder with site.yml in TWINS"]
fn outside_playbooks_agree() {
    let folders = std::env::var("TWINS").expect("TWINS names folders, with : between them");
    folders.split(':').for_each(agree);
}
