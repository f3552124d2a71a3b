/// Worked out by the compiler, so that the rest of the log stays out of the binary. See build.rs.
const COMMIT: Option<[u8; 12]> = last_commit(include_bytes!(env!("COMMIT_LOG")));

fn main() -> std::process::ExitCode {
    if let Some(commit) = COMMIT {
        provision::cli::set_commit(&String::from_utf8_lossy(&commit));
    }
    provision::cli::main()
}

/// The start of the second word of the last line, if that is a commit's id.
const fn last_commit(log: &[u8]) -> Option<[u8; 12]> {
    let mut at = log.len().saturating_sub(1);
    while at > 0 && log[at - 1] != b'\n' {
        at -= 1;
    }
    while at < log.len() && log[at] != b' ' {
        at += 1;
    }
    let (mut commit, mut length) = ([0; 12], 0);
    while length < commit.len() {
        at += 1;
        if at >= log.len() || !log[at].is_ascii_hexdigit() {
            return None;
        }
        commit[length] = log[at];
        length += 1;
    }
    Some(commit)
}

#[cfg(test)]
mod tests {
    use super::last_commit;

    #[test]
    fn the_commit_is_the_last_that_was_logged() {
        let two =
            "000 aaaaaaaaaaaaaaaa A <a> 1\tclone\naaa 0123456789abcdef A <a> 2\tcommit: b c\n";
        for (log, commit) in [
            (two, Some(*b"0123456789ab")),
            (two.trim_end(), Some(*b"0123456789ab")),
            ("- 0123456789abcdef\n", Some(*b"0123456789ab")),
            ("- 0123\n", None),
            ("- \n", None),
            ("", None),
        ] {
            assert_eq!(last_commit(log.as_bytes()), commit, "{log}");
        }
    }
}
