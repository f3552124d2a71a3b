//! Rebuilds when embedded files change, tells the tests whether they can start an sshd, and finds
//! where `main.rs` can read the commit.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs, io};

const SSHD: &str = "/usr/sbin/sshd";
const PACKAGE_INFO: &str = ".cargo_vcs_info.json";

fn main() -> io::Result<()> {
    println!("cargo::rustc-check-cfg=cfg(has_sshd)");
    for path in ["build.rs", "roles", "templates", SSHD, PACKAGE_INFO] {
        watch(path);
    }
    if Path::new(SSHD).exists() {
        println!("cargo::rustc-cfg=has_sshd");
    } else {
        watch("/usr/sbin");
    }
    println!("cargo::rustc-env=COMMIT_LOG={}", commit_log()?.display());
    Ok(())
}

/// Cargo would rerun this on every build while a watched path is missing.
fn watch(path: &str) {
    if Path::new(path).exists() {
        println!("cargo::rerun-if-changed={path}");
    }
}

/// A file in the form of git's reflog, whose last line has the commit as its second word.
///
/// A rerun of this script rebuilds the library. So in a checkout the file is HEAD's own reflog:
/// `main.rs` includes it, and nothing else is compiled again after a commit.
fn commit_log() -> io::Result<PathBuf> {
    let commit = if let Ok(info) = fs::read_to_string(PACKAGE_INFO) {
        packaged_commit(&info)
    } else {
        let head = git(&["rev-parse", "--verify", "HEAD"]);
        let reflog = git_path("logs/HEAD").unwrap_or_else(|| ".git/logs/HEAD".to_owned());
        if last_logged(&reflog).is_some_and(|last| head.as_ref().is_none_or(|head| *head == last)) {
            // Neither ever changes, but they go when the repository does.
            watch(".git/description");
            if Path::new(".git").is_file() {
                watch(".git");
            }
            return std::path::absolute(reflog);
        }
        let moving = ["HEAD", "refs/heads", "packed-refs", "reftable"];
        for path in moving.into_iter().filter_map(git_path) {
            watch(&path);
        }
        head
    };
    let file = PathBuf::from(env::var_os("OUT_DIR").unwrap_or_default()).join("commit");
    fs::write(&file, format!("- {}\n", commit.unwrap_or_default()))?;
    Ok(file)
}

/// None if the package was made from a copy inside some other project's repository.
fn packaged_commit(info: &str) -> Option<String> {
    let value = |key: &str| info.split('"').skip_while(|word| *word != key).nth(2);
    let commit = value("sha1").filter(|_| value("path_in_vcs") == Some(""))?;
    Some(commit.to_owned())
}

fn last_logged(reflog: &str) -> Option<String> {
    let text = String::from_utf8_lossy(&fs::read(reflog).ok()?).into_owned();
    Some(text.lines().last()?.split(' ').nth(1)?.to_owned())
}

fn git_path(name: &str) -> Option<String> {
    git(&["rev-parse", "--git-path", name])
}

/// Asks this folder's own repository, and never one that encloses it.
fn git(arguments: &[&str]) -> Option<String> {
    let mut command = Command::new("git");
    let output = command.arg("--git-dir=.git").args(arguments).output();
    let output = output.ok().filter(|output| output.status.success())?;
    Some(String::from_utf8(output.stdout).ok()?.trim().to_owned())
}
