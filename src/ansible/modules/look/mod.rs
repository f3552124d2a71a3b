//! Modules that describe files.

pub(crate) mod find;
pub(crate) mod stat;

use serde_json::json;

use super::observed::{FileType, Stat};
use crate::ansible::template::Vars;

/// What `stat` and `find` both say about a file.
fn describe(path: &str, stat: &Stat) -> Vars {
    let inode = stat.inode.clone().unwrap_or_default();
    let [atime, mtime, ctime] = inode.times.map(|micros| micros as f64 / 1e6);
    let found = json!({
        "path": path,
        "mode": format!("{:04o}", stat.mode),
        "isreg": stat.kind == FileType::File,
        "isdir": stat.kind == FileType::Directory,
        "islnk": stat.kind == FileType::Link,
        "ischr": inode.format == 0o020_000,
        "isblk": inode.format == 0o060_000,
        "isfifo": inode.format == 0o010_000,
        "issock": inode.format == 0o140_000,
        "uid": stat.uid.parse::<u32>().ok(),
        "gid": stat.gid.parse::<u32>().ok(),
        "size": stat.size,
        "inode": inode.number,
        "dev": inode.device,
        "nlink": inode.links,
        "blocks": inode.blocks,
        "block_size": inode.block_size,
        "atime": atime,
        "mtime": mtime,
        "ctime": ctime,
    });
    let mut found = found.as_object().cloned().unwrap_or_default();
    let bits = "xoth woth roth xgrp wgrp rgrp xusr wusr rusr - isgid isuid".split(' ');
    for (bit, name) in bits.enumerate().filter(|(_, name)| *name != "-") {
        found.insert(name.into(), (stat.mode >> bit & 1 == 1).into());
    }
    for (name, value) in [("pw_name", &stat.user), ("gr_name", &stat.group)] {
        if value != "UNKNOWN" {
            found.insert(name.into(), value.as_str().into());
        }
    }
    found
}
