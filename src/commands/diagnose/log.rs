//! Finding the line of a log that shows why a process does not work.

/// How a Go program, klog, zap, logrus and HAProxy announce their end.
const FATAL_STARTS: [&str; 7] = [
    "panic: ",
    "fatal error: ",
    "Error: ",
    "containerd: ",
    "flag provided but not defined",
    "invalid value ",
    "[ALERT]",
];
const FATAL_WORDS: [&str; 5] = [
    r#""command failed""#,
    r#""level":"fatal""#,
    r#""level":"panic""#,
    "level=fatal",
    "Failed at step",
];

/// What systemd says when a process of the unit has ended by itself.
fn is_exit(line: &str) -> bool {
    line.contains(" process exited, code=")
}

fn weight(line: &str) -> u8 {
    let is_klog = |level: char| {
        let rest = line.strip_prefix(level).and_then(|rest| rest.get(..4));
        rest.is_some_and(|date| date.bytes().all(|byte| byte.is_ascii_digit()))
    };
    let lower = line.to_lowercase();
    if is_klog('F')
        || FATAL_STARTS.iter().any(|start| line.starts_with(start))
        || FATAL_WORDS.iter().any(|words| line.contains(words))
    {
        4
    } else if line.trim().is_empty() || line.contains(".service") {
        0
    } else if is_klog('E') || lower.contains("level=error") || lower.contains(r#""level":"error""#)
    {
        3
    } else if lower.contains("error") || lower.contains("fail") {
        2
    } else {
        1
    }
}

/// The last of the gravest lines.
pub(crate) fn gravest(log: &str) -> Option<&str> {
    log.lines().max_by_key(|line| weight(line))
}

/// From a unit's journal: the gravest line of the last process that ended, and how it ended.
pub(crate) fn last_crash(log: &str) -> Vec<&str> {
    let lines = Vec::from_iter(log.lines());
    let Some(end) = lines.iter().rposition(|line| is_exit(line)) else {
        return Vec::from_iter(gravest(log));
    };
    let before = lines.iter().take(end).rev();
    let own = before.take_while(|line| !is_exit(line) && !line.starts_with("Stopped "));
    // Of equals this takes the first, which in reverse is the latest.
    let cause = own.min_by_key(|line| std::cmp::Reverse(weight(line)));
    let cause = cause.filter(|line| weight(line) > 0);
    cause.into_iter().chain(lines.get(end)).copied().collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    const EXIT: &str = "a.service: Main process exited, code=exited, status=1/FAILURE";

    #[test]
    fn the_cause_is_found_among_noise() {
        for (before, cause, after) in [
            (
                "E0101 10:00 1 a.go:1] retry",
                "Error: unknown flag: --x",
                "  --on-error string",
            ),
            (
                "starting",
                "panic: tocommit is out of range",
                "goroutine 1\n\terrors.go:1",
            ),
            (
                "E0101 10:00 old",
                "E0101 10:01 new",
                "I0101 10:02 failed over",
            ),
            (
                "{\"level\":\"error\"}",
                "{\"level\":\"fatal\"}",
                "{\"level\":\"info\"}",
            ),
            ("first", "last words", ""),
        ] {
            let log = format!("{before}\n{cause}\n{after}\n");
            assert_eq!(gravest(&log), Some(cause));
            let log = format!("panic: long ago\n{EXIT}\n{log}{EXIT}\nStarted a.service\nhello");
            assert_eq!(last_crash(&log), [cause, EXIT]);
        }
        assert_eq!(last_crash(&format!("Started a.service\n{EXIT}")), [EXIT]);
        assert!(last_crash("").is_empty());
    }
}
