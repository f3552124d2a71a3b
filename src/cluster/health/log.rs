//! Finding the cause of a crash in a component's log.

const LINES_SHOWN: usize = 15;

/// The end of `log`. If it holds a Go panic, the end is that panic's message, since what follows
/// is a stack trace and then the next start.
pub(crate) fn cause(log: &str) -> String {
    let mut lines = Vec::from_iter(log.lines());
    let is_panic = |line: &&str| line.starts_with("panic: ") || line.starts_with("fatal error: ");
    if let Some(panic) = lines.iter().rposition(is_panic) {
        lines.truncate(panic + 1);
    }
    lines
        .split_off(lines.len().saturating_sub(LINES_SHOWN))
        .join("\n")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stack_trace_does_not_hide_its_cause() {
        let trace = "go.etcd.io/raft.(*raftLog).commitTo(0xc0)\n\tlog.go:237 +0x1\n".repeat(40);
        let panic = "panic: tocommit(912) is out of range [lastIndex(700)]";
        let log = format!("starting\n{panic}\n\ngoroutine 1 [running]:\n{trace}starting\n");
        assert_eq!(cause(&log), format!("starting\n{panic}"));
        let plain = format!("{}unknown flag: --x", "usage\n".repeat(30));
        assert_eq!(
            cause(&plain),
            format!("{}unknown flag: --x", "usage\n".repeat(14))
        );
        assert_eq!(cause(""), "");
    }
}
