//! Which tests `make test` and `make e2e` run, told by a `cargo` that only prints its arguments.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use crate::cli::{Folder, Ran, holds};

const CARGO: &str = r#"#!/bin/sh
case "$*" in
  *--list) printf '%s: test\n' a::short a::shared_x a::e2e_1 b::e2e_2 c::e2e_3 c::outside_e2e_4 vms::e2e_5 ;;
  *) all=$*; echo "ran${all#*--exact}"; exit 101 ;;
esac"#;

/// Runs a copy of the script, so that `../shared` is the test's to make.
fn suite(folder: &Folder, arguments: &str) -> Ran {
    folder.write("bin/cargo", CARGO);
    fs::set_permissions(folder.path("bin/cargo"), Permissions::from_mode(0o755)).unwrap();
    folder.write("p/tests/lab/suite", include_str!("../lab/suite"));
    folder.write(
        "p/tests/lab/lib/common.sh",
        include_str!("../lab/lib/common.sh"),
    );
    let mut command = Command::new("bash");
    command
        .arg(folder.path("p/tests/lab/suite"))
        .args(arguments.split(' '));
    let path = format!("{}:/usr/bin:/bin", folder.path("bin").display());
    command.env("PATH", path).output().unwrap().into()
}

#[test]
#[cfg_attr(not(target_os = "linux"), ignore = "the lab's scripts need Linux")]
fn shards_share_the_tests_and_skipped_ones_are_named() {
    let folder = Folder::new(&[]);
    let first = suite(&folder, "e2e 1/2").exited(101).out;
    holds(
        &first,
        "ran a::e2e_1 c::e2e_3\ntest c::outside_e2e_4 ... SKIPPED",
    );
    holds(&suite(&folder, "e2e 2/2").out, "ran b::e2e_2\n");
    holds(&suite(&folder, "e2e 4/4").exited(1).err, "has no test");
    suite(&folder, "e2e 3/2").exited(2);

    holds(
        &suite(&folder, "test").out,
        "ran a::short\ntest a::shared_x ... SKIPPED",
    );
    folder.write("shared/file", "");
    assert_eq!(suite(&folder, "test").out, "ran a::shared_x a::short\n");
}
