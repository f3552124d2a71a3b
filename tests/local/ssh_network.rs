//! Jump hosts, forwarding, and connections that break.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use futures::future::join_all;
use provision::sh;
use provision::ssh::{Connector, ErrorKind, Host, Settings, Target, User};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::sync::Notify;

use crate::ssh::{run, until};
use crate::sshd::Sshd;

/// Serves each connection with `serve`, and counts them.
async fn server<F>(serve: impl Fn(TcpStream) -> F + Send + 'static) -> (u16, Arc<AtomicUsize>)
where
    F: Future<Output = ()> + Send + 'static,
{
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let (port, accepted) = (
        listener.local_addr().unwrap().port(),
        Arc::new(AtomicUsize::new(0)),
    );
    let count = accepted.clone();
    tokio::spawn(async move {
        while let Ok((socket, _)) = listener.accept().await {
            count.fetch_add(1, Ordering::SeqCst);
            tokio::spawn(serve(socket));
        }
    });
    (port, accepted)
}

/// A host behind a relay whose connections break, or with `silently` go quiet, when notified.
async fn breakable(sshd: &Sshd, silently: bool, settings: Settings) -> (Host, Arc<Notify>) {
    let (real, cut) = (sshd.port, Arc::new(Notify::new()));
    let signal = cut.clone();
    let relay = move |mut near: TcpStream| {
        let cut = signal.clone();
        async move {
            let mut far = TcpStream::connect(("127.0.0.1", real)).await.unwrap();
            tokio::select! {
                _ = tokio::io::copy_bidirectional(&mut near, &mut far) => {}
                () = cut.notified() => if silently { std::future::pending().await },
            }
        }
    };
    let port = Some(server(relay).await.0);
    let args = vec![format!("-oHostKeyAlias=[127.0.0.1]:{real}")];
    (
        Connector::new(settings).host(Target {
            port,
            args,
            ..sshd.target()
        }),
        cut,
    )
}

/// A port that is ours, and on which nothing listens.
fn closed_port() -> (TcpSocket, u16) {
    let socket = TcpSocket::new_v4().unwrap();
    socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let port = socket.local_addr().unwrap().port();
    (socket, port)
}

#[tokio::test]
#[cfg_attr(not(has_sshd), ignore = "needs /usr/sbin/sshd")]
async fn a_lost_reply_is_an_error_for_a_change_and_repeated_for_a_probe() {
    let sshd = Sshd::start();
    let (host, cut) = breakable(&sshd, false, sshd.settings()).await;
    for probing in [false, true] {
        let runs = sshd.path(&format!("runs-{probing}"));
        let count = || std::fs::read(&runs).unwrap_or_default().len();
        let script = [sh!(
            "echo >>{f}; while [ $(wc -l <{f}) = 1 ]; do sleep 0.05; done",
            f = runs.display()
        )];
        let call = async {
            match probing {
                true => host.probe(&User::Login, &script).await,
                false => host.batch(&User::Login, &script).await,
            }
        };
        let breaking = async {
            until(|| count() == 1).await;
            cut.notify_waiters();
        };
        let lost = tokio::join!(call, breaking).0.err().map(|error| error.kind);
        assert_eq!(
            (lost, count()),
            if probing {
                (None, 2)
            } else {
                (Some(ErrorKind::Lost), 1)
            }
        );
    }
    host.close().await;
    assert_eq!(run(&host, "echo again").await.text(), "again\n");
}

#[tokio::test]
#[cfg_attr(not(has_sshd), ignore = "needs /usr/sbin/sshd")]
async fn a_silent_peer_fails_pending_calls() {
    let sshd = Sshd::start();
    let settings = Settings {
        silence_timeout: Duration::from_secs(2),
        ..sshd.settings()
    };
    let (host, cut) = breakable(&sshd, true, settings).await;
    let mut session = host.session(&User::Login, &sh!("cat")).await.unwrap();
    cut.notify_waiters();
    let error = session.read_line().await.unwrap_err();
    assert!(error.message.contains("stopped answering"), "{error}");
    assert!(run(&host, "true").await.success());
}

#[tokio::test]
async fn a_host_that_never_speaks_is_waited_for_once() {
    let hold = |socket| async move {
        let _open = socket;
        std::future::pending().await
    };
    let (port, accepted) = server(hold).await;
    let settings = Settings {
        config_file: Some("none".into()),
        home: None,
        connect_timeout: Duration::from_millis(300),
        ..Settings::default()
    };
    let target = |port| Target {
        address: "127.0.0.1".into(),
        port: Some(port),
        ..Target::default()
    };
    let connector = Connector::new(settings);
    let host = connector.host(target(port));
    for connected in join_all((0..10).map(|_| host.connect())).await {
        assert!(
            connected
                .unwrap_err()
                .message
                .contains("no answer within 300ms")
        );
    }
    assert_eq!(accepted.load(Ordering::SeqCst), 1);

    let (_held, closed) = closed_port();
    let refused = connector.host(target(closed)).connect().await.unwrap_err();
    assert!(
        refused.is_unreachable() && refused.message.contains("refused"),
        "{refused}"
    );
}

#[tokio::test]
#[cfg_attr(not(has_sshd), ignore = "needs /usr/sbin/sshd")]
async fn dialling_works_with_and_without_forwarding() {
    let echo_a_megabyte = |mut socket: TcpStream| async move {
        let (from, mut to) = socket.split();
        tokio::io::copy(&mut from.take(1 << 20), &mut to)
            .await
            .unwrap();
    };
    let (port, _) = server(echo_a_megabyte).await;
    let (_held, closed) = closed_port();
    let sent: Vec<u8> = (0..=255).cycle().take(1 << 20).collect();
    for allowed in ["yes", "no"] {
        let sshd = Sshd::with(&format!("AllowTcpForwarding {allowed}"), |_| {});
        let host = sshd.host();
        let (mut from, mut to) = tokio::io::split(host.dial("127.0.0.1", port).await.unwrap());
        let mut echoed = Vec::new();
        tokio::try_join!(to.write_all(&sent), from.read_to_end(&mut echoed)).unwrap();
        assert!(echoed == sent, "{allowed}");

        // No resolver looks up a name with an empty label.
        let addresses = ["127.0.0.1", "a..b", "127.0.0.1", "a..b"];
        let dials = join_all(addresses.map(|address| host.dial(address, closed))).await;
        let kinds: Vec<_> = dials
            .into_iter()
            .map(|dial| dial.unwrap_err().kind)
            .collect();
        assert_eq!(
            kinds,
            [ErrorKind::Refused, ErrorKind::Dial].repeat(2),
            "{allowed}"
        );
    }
}

#[tokio::test]
#[cfg_attr(not(has_sshd), ignore = "needs /usr/sbin/sshd")]
async fn hosts_behind_a_chain_of_jump_hosts_share_its_connections() {
    let (first, second, inner) = (
        Sshd::start(),
        Sshd::with("AllowTcpForwarding no", |_| {}),
        Sshd::start(),
    );
    let block = |name: &str, sshd: &Sshd| {
        let (port, dir) = (sshd.port, sshd.path("").display().to_string());
        format!(
            "Host {name}\nHostName 127.0.0.1\nPort {port}\nIdentityFile {dir}key\nUserKnownHostsFile {dir}known_hosts\n"
        )
    };
    let config = [
        block("first", &first),
        block("second", &second),
        block("inner*", &inner),
    ];
    std::fs::write(
        inner.path("ssh_config"),
        config.concat() + "ProxyJump first,second",
    )
    .unwrap();
    let connector = Connector::new(inner.settings());
    let hosts: Vec<Host> = (0..5)
        .map(|i| {
            connector.host(Target {
                address: format!("inner{i}"),
                ..Target::default()
            })
        })
        .collect();
    for reply in join_all(hosts.iter().map(|host| run(host, "echo in"))).await {
        assert_eq!(reply.text(), "in\n");
    }
    let logins = [&first, &second, &inner].map(|sshd| sshd.log().matches("Accepted").count());
    assert_eq!(logins, [1, 1, 5]);

    let jump = Some(Box::new(Target {
        name: "gate".into(),
        keys: vec![],
        ..first.target()
    }));
    let error = connector
        .host(Target {
            jump,
            ..inner.target()
        })
        .connect()
        .await
        .unwrap_err();
    assert!(
        error.message.starts_with("jump host gate: cannot log in"),
        "{error}"
    );
}

#[tokio::test]
#[cfg_attr(not(has_sshd), ignore = "needs /usr/sbin/sshd")]
async fn a_proxy_command_carries_the_connection_or_says_why_not() {
    let (gate, sshd) = (Sshd::start(), Sshd::start());
    let through = |command: &str| {
        let args = vec!["-o".into(), format!("ProxyCommand={command}")];
        Connector::new(sshd.settings()).host(Target {
            args,
            ..sshd.target()
        })
    };
    let (port, dir) = (gate.port, gate.path("").display().to_string());
    let ssh = format!(
        "ssh -F none -oIdentityAgent=none -i {dir}key -oUserKnownHostsFile={dir}known_hosts -p {port} -W %h:%p 127.0.0.1"
    );
    assert_eq!(run(&through(&ssh), "echo in").await.text(), "in\n");
    let error = through("sh -c 'echo token expired >&2'")
        .connect()
        .await
        .unwrap_err();
    assert!(error.message.ends_with("token expired"), "{error}");
}

#[tokio::test(flavor = "multi_thread")]
async fn many_tunnels_are_spread_over_connections() {
    rlimit::increase_nofile_limit(u64::MAX).unwrap();
    let sshd = Sshd::start();
    let (port, _) = server(|mut socket| async move { drop(socket.read_u8().await) }).await;
    let (host, mut open) = (sshd.host(), Vec::new());
    for (more, logins) in [(9, 1), (2, 2)] {
        for _ in 0..more {
            let dials = join_all((0..50).map(|_| host.dial("127.0.0.1", port))).await;
            open.extend(dials.into_iter().map(Result::unwrap));
        }
        assert_eq!(sshd.log().matches("Accepted publickey").count(), logins);
    }
}
