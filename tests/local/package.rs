//! What a package holds beside the program: its version and its manual.

use std::fs;
use std::process::Command;

use crate::cli::Folder;

#[test]
fn the_version_names_the_commit_of_a_checkout() {
    let root = env!("CARGO_MANIFEST_DIR");
    let shown = Folder::new(&[]).run("--version").exited(0).out;
    let version = concat!("provision ", env!("CARGO_PKG_VERSION"));
    let mut git = Command::new("git");
    git.current_dir(root);
    let head = git.args(["--git-dir=.git", "rev-parse", "HEAD"]).output();
    match head.ok().filter(|head| head.status.success()) {
        Some(head) => {
            let commit = String::from_utf8_lossy(&head.stdout[..12]);
            assert_eq!(shown, format!("{version} ({commit})\n"));
        }
        None => assert!(shown.starts_with(version), "{shown}"),
    }
}

#[test]
fn every_page_that_the_manual_names_is_written() {
    let folder = Folder::new(&[("taken", "")]);
    folder.run("man --out new/man1").exited(0);
    let read = |name: &str| {
        let page = fs::read_to_string(folder.path(&format!("new/man1/{name}.1")));
        page.unwrap_or_else(|error| panic!("{name}: {error}"))
    };
    assert_eq!(folder.run("man").exited(0).out, read("provision"));
    let mut names = vec!["provision".to_owned()];
    let mut seen = 0;
    while let Some(name) = names.pop() {
        let page = read(&name).replace(r"\-", "-");
        let named = page.lines().filter_map(|line| line.strip_suffix("(1)"));
        names.extend(named.map(str::to_owned));
        seen += 1;
    }
    assert_eq!(fs::read_dir(folder.path("new/man1")).unwrap().count(), seen);
    assert!(read("provision-etcd-backup").contains(r"\-\-out"));
    assert!(read("provision").contains(".nf\nExamples:"));

    let refused = folder.run("man --out taken").exited(1).err;
    assert!(refused.contains("cannot write to taken"), "{refused}");
}
