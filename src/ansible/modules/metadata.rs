//! Hands a file's owner, mode, ACL, extended attributes and SELinux context on to another file.
//! Of the tools that every host has, only `cp` can. Every path here is a shell word.

use super::attributes::{Attributes, chmod};
use super::observed::FileType;
use crate::base::shell::Script;
use crate::sh;

/// Makes an empty file that only its owner can open. Any other way gives it the folder's default
/// ACL, which some versions of `cp` leave in place.
pub(crate) fn blank(file: &Script) -> Script {
    sh!("install -m 600 -- /dev/null {} || exit", file)
}

/// `to` was made by [`blank`], and keeps its content. With `all`, unlike with `xattr` and `context`,
/// it is no failure if the user or the file system cannot set an extended attribute.
pub(crate) fn copy(from: &Script, to: &Script) -> Script {
    sh!(
        "cp -T --attributes-only --preserve=all --no-preserve=timestamps -- {} {} || exit",
        from,
        to
    )
}

/// As [`copy`], with another mode or with `owners`. They are set on an empty file first, so that
/// those who lose their rights never see the content of `to`.
pub(crate) fn copy_with(from: &Script, to: &Script, owners: Attributes, mode: u32) -> Script {
    let empty = sh!("{}~", to);
    let steps = Script::from_iter([
        blank(&empty),
        copy(from, &empty),
        owners.chown(&empty, FileType::File),
        // `cp` opens its source.
        chmod(mode | 0o400, &empty),
        copy(&empty, to),
        chmod(mode, to),
    ]);
    let remove = sh!("rm -f -- {}", empty);
    sh!("(trap {} EXIT\n{}\n) || exit", remove.as_str(), steps)
}
