//! Scripts, streams and sessions through a real sshd.

use std::time::Duration;

use futures::future::join_all;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestRunner};
use provision::base::shell::Script;
use provision::sh;
use provision::ssh::{Connector, ErrorKind, Host, Output, Settings, User};
use tokio::io::{empty, repeat, sink};

use crate::sshd::Sshd;

pub(crate) async fn run(host: &Host, code: &str) -> Output {
    host.run(&User::Login, &Script::code(code)).await.unwrap()
}

pub(crate) async fn until(condition: impl Fn() -> bool) {
    let wait = async {
        while !condition() {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    };
    tokio::time::timeout(Duration::from_secs(60), wait)
        .await
        .unwrap();
}

fn every_byte(length: usize) -> Vec<u8> {
    (0..=255).cycle().take(length).collect()
}

#[tokio::test]
#[cfg_attr(not(has_sshd), ignore = "needs /usr/sbin/sshd")]
async fn a_batch_is_one_round_trip_and_no_script_disturbs_the_next() {
    let sshd = Sshd::start();
    let host = sshd.host();
    let cases = [
        ("printf a; printf b >&2; exit 3", 3, "a"),
        ("if then", 2, ""),
        ("echo 'unclosed", 2, ""),
        ("cd /tmp; x=1; umask 077; set -ex; exec >/dev/null", 0, ""),
        (
            "echo \"$PWD $x $# $LC_ALL $(umask) $SSH_CONNECTION\"",
            0,
            "/  0 C 0022 \n",
        ),
        ("cat", 0, ""),
        ("", 0, ""),
        ("cat <<E\nhere\nE", 0, "here\n"),
        ("sh -c 'kill -9 $$'", 137, ""),
        (r"printf '\0\036\n'; : & wait", 0, "\0\x1e\n"),
    ];
    let scripts: Vec<Script> = cases
        .iter()
        .cycle()
        .take(50)
        .map(|c| Script::code(c.0))
        .collect();
    let replies = host.batch(&User::Login, &scripts).await.unwrap();
    assert_eq!((replies.len(), host.round_trips()), (50, 1));
    for ((code, status, stdout), reply) in cases.iter().cycle().zip(&replies) {
        assert_eq!((reply.status, &*reply.text()), (*status, *stdout), "{code}");
    }
    assert_eq!(replies[0].stderr, b"b");
    assert_eq!(replies[0].clone().checked("it").unwrap_err().output, "a\nb");
    assert_eq!(run(&host, "echo $$").await, run(&host, "echo $$").await);
    let nul = host.run(&User::Login, &sh!("echo {}", "a\0")).await;
    assert_eq!(nul.unwrap_err().kind, ErrorKind::Local);
}

#[tokio::test]
#[cfg_attr(not(has_sshd), ignore = "needs /usr/sbin/sshd")]
async fn a_background_child_neither_blocks_nor_writes_into_later_replies() {
    let sshd = Sshd::start();
    let (go, done) = (sshd.path("go"), sshd.path("done"));
    let (go, done) = (go.display(), done.display());
    let scripts = [
        sh!(
            "mkfifo {go} {done}; (trap '' PIPE; read x <{go}; echo stray; echo stray >&2; echo >{done}) & echo first",
            go = go,
            done = done
        ),
        sh!("echo >{}; read x <{}; echo second", go, done),
    ];
    let replies = sshd.host().batch(&User::Login, &scripts).await.unwrap();
    assert_eq!(replies[0].text(), "first\n");
    assert_eq!(
        (&*replies[1].text(), &*replies[1].stderr),
        ("second\n", &[][..])
    );
}

#[test]
#[cfg_attr(not(has_sshd), ignore = "needs /usr/sbin/sshd")]
fn any_value_and_any_input_arrive_unchanged() {
    let sshd = Sshd::start();
    let (host, runtime) = (sshd.host(), tokio::runtime::Runtime::new().unwrap());
    let config = Config {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Config::default()
    };
    let text = r#"(['"`$(){}\\ \n\t;&|<>*?~#!=%/a-c\x01\x1e\x7f\x{81}-]|\$\(|[^\x00]){0,24}"#;
    let input = proptest::collection::vec(any::<u8>(), 0..40);
    let arrives = |(text, input): (String, Vec<u8>)| {
        let script = sh!("printf '[%s]' {}; cat >&2", text);
        let reply = runtime
            .block_on(host.run_with_input(&User::Login, &script, &input))
            .unwrap();
        prop_assert_eq!((reply.text(), reply.stderr), (format!("[{text}]"), input));
        Ok(())
    };
    TestRunner::new(config)
        .run(&(text, input), arrives)
        .unwrap();
}

#[tokio::test]
#[cfg_attr(not(has_sshd), ignore = "needs /usr/sbin/sshd")]
async fn input_of_any_size_is_echoed_or_left_unread() {
    let sshd = Sshd::with("RekeyLimit 2M", |_| {});
    let host = sshd.host();
    for length in [1, 100_000, 9_000_000] {
        let input = every_byte(length);
        let echoed = host
            .run_with_input(&User::Login, &sh!("cat"), &input)
            .await
            .unwrap();
        assert!(echoed.stdout == input, "{length}");
        let commands = "echo taken for code\n".repeat(length / 20);
        let unread = host
            .run_with_input(&User::Login, &sh!("exit 4"), commands.as_bytes())
            .await;
        assert_eq!(
            unread.unwrap(),
            Output {
                status: 4,
                ..Output::default()
            }
        );
    }
}

#[tokio::test]
#[cfg_attr(not(has_sshd), ignore = "needs /usr/sbin/sshd")]
async fn a_stream_that_is_not_read_gives_up() {
    let sshd = Sshd::start();
    let stall_timeout = Duration::from_millis(200);
    let host = Connector::new(Settings {
        stall_timeout,
        ..sshd.settings()
    })
    .host(sshd.target());
    let deaf = sh!(
        "while [ -e {} ]; do sleep 0.1; done",
        sshd.path("key").display()
    );
    let stalled = host.stream(&User::Login, &deaf, repeat(0), sink()).await;
    assert_eq!(stalled.unwrap_err().kind, ErrorKind::Stalled);
    let after = host
        .stream(&User::Login, &sh!("echo no >&2; exit 1"), empty(), sink())
        .await;
    assert_eq!(after.unwrap().stderr, b"no\n");
}

#[tokio::test]
#[cfg_attr(not(has_sshd), ignore = "needs /usr/sbin/sshd")]
async fn a_cancelled_call_leaves_no_reply_for_the_next() {
    let sshd = Sshd::start();
    let (host, started) = (sshd.host(), sshd.path("started"));
    let slow = sh!(
        "echo early; : >{f}; while [ -e {f} ]; do sleep 0.05; done; echo late",
        f = started.display()
    );
    tokio::select! {
        reply = host.run(&User::Login, &slow) => panic!("{reply:?}"),
        () = until(|| started.exists()) => {}
    }
    std::fs::remove_file(&started).unwrap();
    assert_eq!(run(&host, "echo next").await.text(), "next\n");
}

#[tokio::test]
#[cfg_attr(not(has_sshd), ignore = "needs /usr/sbin/sshd")]
async fn calls_run_side_by_side_whatever_max_sessions_is() {
    for limit in [1, 2, 10] {
        let sshd = Sshd::with(&format!("MaxSessions {limit}"), |_| {});
        let (host, meeting) = (sshd.host(), sshd.path("meeting"));
        // None ends until four are running, and the rest must queue or connect.
        let meet = sh!(
            "echo >>{f}; until [ $(wc -l <{f}) -ge 4 ]; do sleep 0.05; done",
            f = meeting.display()
        );
        for reply in join_all((0..14).map(|_| host.run(&User::Login, &meet))).await {
            assert!(reply.unwrap().success());
        }
    }
    let sshd = Sshd::with("MaxSessions 0", |_| {});
    let refused = sshd.host().run(&User::Login, &sh!("true")).await;
    assert_eq!(refused.unwrap_err().kind, ErrorKind::NoShell);
}

#[tokio::test]
#[cfg_attr(not(has_sshd), ignore = "needs /usr/sbin/sshd")]
async fn a_session_talks_line_by_line() {
    let sshd = Sshd::start();
    let host = sshd.host();
    let script =
        Script::code("while read -r l; do echo \"got $l\"; done; printf bye; echo e >&2; exit 5");
    let mut session = host.session(&User::Login, &script).await.unwrap();
    for line in ["one", "it's $two"] {
        session.write_line(line).await.unwrap();
        assert!(run(&host, "true").await.success());
        assert_eq!(
            session.read_line().await.unwrap(),
            Some(format!("got {line}"))
        );
    }
    let end = session.finish().await.unwrap();
    assert_eq!(
        (end.status, &*end.text(), &*end.stderr),
        (5, "bye", &b"e\n"[..])
    );

    let mut short = host
        .session(&User::Login, &sh!("printf last"))
        .await
        .unwrap();
    assert_eq!(short.read_line().await.unwrap().as_deref(), Some("last"));
    assert_eq!(short.read_line().await.unwrap(), None);

    let released = sshd.path("released");
    drop(
        host.session(&User::Login, &sh!("cat; : >{}", released.display()))
            .await
            .unwrap(),
    );
    until(|| released.exists()).await;
}
