use futures::FutureExt;

use super::*;

/// Notes each call, and fails those that are named in `failing`.
struct Fake {
    failing: &'static str,
    calls: Mutex<Vec<String>>,
    canary: Arc<tokio::sync::Mutex<bool>>,
}

impl Fake {
    fn new(failing: &'static str) -> Arc<Self> {
        let (calls, canary) = Default::default();
        Arc::new(Self {
            failing,
            calls,
            canary,
        })
    }

    fn call(&self, name: &str) -> Result<(), Failure> {
        self.calls.lock().unwrap().push(name.to_owned());
        match self.failing.split(' ').any(|failing| failing == name) {
            true => Err(failure!("{name} fails")),
            false => Ok(()),
        }
    }

    fn calls(&self) -> String {
        self.calls.lock().unwrap().join(" ")
    }
}

impl Host for Fake {
    fn queue<'a>(&'a self, _: &'a str) -> Done<'a, Option<Canary>> {
        async {
            self.call("queue")
                .and(Ok(Some(self.canary.clone().lock_owned().await)))
        }
        .boxed()
    }

    fn check_quorum<'a>(&'a self, _: &'a [Component]) -> Done<'a> {
        async { self.call("quorum") }.boxed()
    }

    fn verify<'a>(&'a self, _: &'a [Component]) -> Done<'a> {
        async { self.call("recover") }.boxed()
    }

    fn halt(&self) {
        if !self.calls().contains("halt") {
            self.call("halt").unwrap();
        }
    }
}

struct Files(Arc<Fake>, &'static str);

impl Previous for Files {
    fn forget(&self) -> Done<'_> {
        async { self.0.call(&format!("forget{}", self.1)) }.boxed()
    }

    fn restore(&self) -> Done<'_, bool> {
        async { self.0.call(&format!("restore{}", self.1)).map(|()| true) }.boxed()
    }

    fn put_back(&self) -> Done<'_, bool> {
        async { self.0.call(&format!("put-back{}", self.1)).map(|()| true) }.boxed()
    }
}

#[tokio::test]
async fn only_a_stopped_component_is_changed_without_a_slot() {
    use State::*;
    let whole = "queue quorum change verify forget";
    for (before, failing, calls, message) in [
        (Healthy, "", whole, ""),
        (Unknown, "", whole, ""),
        (Unhealthy, "", whole, ""),
        (Stopped, "quorum", "change verify forget", ""),
        (Healthy, "queue", "queue put-back", "queue fails"),
        (
            Unknown,
            "quorum",
            "queue quorum put-back halt",
            "quorum fails",
        ),
        (
            Healthy,
            "change",
            "queue quorum change restore halt recover",
            "healthy again",
        ),
        (
            Healthy,
            "verify",
            "queue quorum change verify restore halt recover",
            "healthy again",
        ),
        (
            Healthy,
            "change recover",
            "queue quorum change restore halt recover",
            "back, but recover fails",
        ),
        (
            Healthy,
            "change restore",
            "queue quorum change restore halt",
            "failed too: restore fails",
        ),
    ] {
        let host = Fake::new(failing);
        let transaction = Transaction::begin(host.clone(), "etcd", [(Component::Etcd, before)]);
        transaction.include("etcd", Arc::new(Files(host.clone(), "")), KeptBy::ThisRun);
        let result = async {
            transaction.before_restart().await?;
            transaction.before_restart().await?;
            host.call("change")?;
            host.call("verify")?;
            transaction.commit().await
        };
        let end = transaction.end(result.await).await;
        assert_eq!(host.calls(), calls, "{before:?} {failing}");
        let is_proven = *host.canary.try_lock().unwrap();
        assert_eq!(is_proven, end.is_ok() && before != Stopped);
        match end {
            Ok(()) => assert_eq!(message, ""),
            Err((failure, rollback)) => {
                assert!(
                    !message.is_empty() && failure.message.ends_with(message),
                    "{failure}"
                );
                assert_eq!(rollback == Rollback::Unfinished, failing.contains(" re"));
            }
        }
    }
}

#[tokio::test]
async fn a_rollback_goes_last_first_and_restarts_only_with_a_slot() {
    for (failing, by, calls) in [
        (
            "",
            KeptBy::KilledRun,
            "queue quorum restore2 restore1 halt recover",
        ),
        ("quorum", KeptBy::KilledRun, "queue quorum halt"),
        (
            "quorum",
            KeptBy::ThisRun,
            "put-back2 put-back1 halt recover",
        ),
        ("", KeptBy::None, ""),
    ] {
        let host = Fake::new(failing);
        let before = [(Component::Kubelet, State::Unhealthy)];
        let transaction = Transaction::begin(host.clone(), "kubelet", before);
        for role in ["1", "2", "1"] {
            transaction.include(role, Arc::new(Files(host.clone(), role)), by);
        }
        assert!(transaction.end(Err(Failure::new("broken"))).await.is_err());
        assert_eq!(host.calls(), calls);
    }
}

#[test]
fn what_may_have_served_must_serve_afterwards() {
    use Component::*;
    let before = [
        (Etcd, State::Healthy),
        (Kubelet, State::Unknown),
        (Scheduler, State::Unhealthy),
        (ApiServer, State::Stopped),
    ];
    assert_eq!(
        Transaction::begin(Fake::new(""), "", before).worked(),
        [Etcd, Kubelet]
    );
}
