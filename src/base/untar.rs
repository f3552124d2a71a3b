//! Reads a tar that anyone may have made. The `tar` crate keeps a long name or a PAX header in
//! memory whatever its size, and fills a sparse file's holes whatever theirs.

use std::cell::Cell;
use std::io::{self, Read};
use std::ops::ControlFlow;

/// Of one entry: long names, PAX records and the map of a sparse file.
const MAX_HEADER_BYTES: u64 = 1 << 20;
/// Linux's `PATH_MAX`.
const LONGEST_NAME: usize = 4096;
const MAX_ENTRIES: usize = 100_000;
const MAX_HOLE_BYTES: u64 = 256 << 20;

pub(crate) type Entry<'a, 'b, R> = tar::Entry<'a, Limited<'b, R>>;

pub(crate) struct Limited<'a, R> {
    reader: R,
    /// Set while headers are read.
    room: &'a Cell<Option<u64>>,
}

impl<R: Read> Read for Limited<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.reader.read(buffer)?;
        if let Some(room) = self.room.get() {
            let left = room.checked_sub(count as u64).ok_or_else(|| {
                let most = MAX_HEADER_BYTES >> 20;
                io::Error::other(format!(
                    "an entry's name and headers are larger than the limit of {most} MiB"
                ))
            })?;
            self.room.set(Some(left));
        }
        Ok(count)
    }
}

/// Shows each entry to `visit`, until that breaks off with a result.
pub(crate) fn each<R: Read, T>(
    reader: R,
    mut visit: impl FnMut(&mut Entry<R>) -> io::Result<ControlFlow<T>>,
) -> io::Result<Option<T>> {
    let room = &Cell::new(None);
    let mut archive = tar::Archive::new(Limited { reader, room });
    let (mut entries, mut holes) = (archive.entries()?, 0_u64);
    for number in 1.. {
        room.set(Some(MAX_HEADER_BYTES));
        let next = entries.next().transpose();
        room.set(None);
        let Some(mut entry) = next? else { break };
        if entry.header().entry_type().is_gnu_sparse() {
            let stored = entry.header().entry_size()?;
            holes = holes.saturating_add(entry.size().saturating_sub(stored));
        }
        check(&entry, number, holes).map_err(io::Error::other)?;
        if let ControlFlow::Break(result) = visit(&mut entry)? {
            return Ok(Some(result));
        }
        // What is left unread would count as the next entry's headers.
        io::copy(&mut entry, &mut io::sink())?;
    }
    Ok(None)
}

fn check(entry: &Entry<impl Read>, number: usize, holes: u64) -> Result<(), String> {
    let link = entry.link_name_bytes().unwrap_or_default();
    if entry.path_bytes().len().max(link.len()) > LONGEST_NAME {
        Err(format!(
            "entry {number} has a name or link longer than the limit of {LONGEST_NAME} bytes"
        ))
    } else if number > MAX_ENTRIES {
        Err(format!(
            "it has more than the limit of {MAX_ENTRIES} entries"
        ))
    } else if holes > MAX_HOLE_BYTES {
        Err(format!(
            "with entry {number}, sparse files have more than the limit of {} MiB of holes",
            MAX_HOLE_BYTES >> 20
        ))
    } else {
        Ok(())
    }
}

#[cfg(test)]
pub(crate) mod tests {
    use std::io::Write;

    use tar::{EntryType, Header};

    use super::*;

    pub(crate) const TOO_LARGE: &str = "headers are larger than the limit of 1 MiB";

    fn header(kind: EntryType, size: u64) -> Header {
        let mut header = Header::new_gnu();
        header.set_path("entry").unwrap();
        header.set_entry_type(kind);
        header.set_size(size);
        header.set_cksum();
        header
    }

    /// The start of a `.tar.gz` whose first entry has a name of 3 GiB.
    pub(crate) fn with_huge_name() -> Vec<u8> {
        let mut packed = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
        let header = header(EntryType::GNULongName, 3 << 30);
        packed.write_all(header.as_bytes()).unwrap();
        packed.write_all(&vec![b'a'; 2 << 20]).unwrap();
        packed.finish().unwrap()
    }

    fn names(reader: impl Read) -> Result<Vec<String>, String> {
        let mut names = Vec::new();
        let read = each(reader, |entry| {
            names.push(entry.path()?.display().to_string());
            Ok(ControlFlow::<()>::Continue(()))
        });
        read.map(|_| names).map_err(|error| error.to_string())
    }

    #[test]
    fn no_kind_of_header_is_read_without_end() {
        use EntryType::{GNULongLink, GNULongName, XHeader};
        for kind in [GNULongName, GNULongLink, XHeader] {
            let header = header(kind, 1 << 60);
            let found = names(header.as_bytes().chain(io::repeat(b'a'))).unwrap_err();
            assert!(found.contains(TOO_LARGE), "{kind:?}: {found}");
        }
    }

    #[test]
    fn long_names_and_large_files_pass_up_to_the_limit() {
        let archive = |name: &str, target: &str| {
            let mut tar = tar::Builder::new(Vec::new());
            let (size, content) = (3 << 20, io::repeat(0));
            let mut file = header(EntryType::Regular, size);
            tar.append_data(&mut file, name, content.take(size))
                .unwrap();
            tar.append_link(&mut header(EntryType::Link, 0), "link", target)
                .unwrap();
            names(tar.into_inner().unwrap().as_slice())
        };
        let (long, longer) = ("n".repeat(4096), "n".repeat(4097));
        assert_eq!(archive(&long, &long).unwrap(), [&long, "link"]);
        assert!(archive(&longer, "a").unwrap_err().contains("entry 1 has"));
        assert!(archive("a", &longer).unwrap_err().contains("entry 2 has"));
    }

    #[test]
    fn holes_and_entries_are_counted() {
        let mut sparse = header(EntryType::GNUSparse, 0);
        let gnu = sparse.as_gnu_mut().unwrap();
        gnu.set_real_size(1 << 50);
        gnu.sparse[0].set_offset(1 << 50);
        gnu.sparse[0].set_length(0);
        sparse.set_cksum();
        let found = names(sparse.as_bytes().as_slice()).unwrap_err();
        assert!(found.contains("limit of 256 MiB of holes"), "{found}");
        let many = header(EntryType::Regular, 0).as_bytes().repeat(100_001);
        let found = names(many.as_slice()).unwrap_err();
        assert!(found.contains("limit of 100000 entries"), "{found}");
    }
}
