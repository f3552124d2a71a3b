//! Polling, for a condition that cannot be watched.

use std::time::Duration;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use tokio::time::{Instant, MissedTickBehavior, interval, sleep, timeout_at};

const FIRST_PAUSE: Duration = Duration::from_millis(100);
pub(crate) const LONGEST_PAUSE: Duration = Duration::from_millis(500);

/// Retries until `attempt` succeeds. After `limit`, gives its last error.
pub(crate) async fn until<T, F>(
    limit: Duration,
    mut attempt: impl FnMut() -> F,
) -> Result<T, String>
where
    F: Future<Output = Result<T, String>>,
{
    let deadline = deadline(limit);
    let mut reason = "no answer".to_owned();
    let mut pause = FIRST_PAUSE;
    while let Ok(result) = timeout_at(deadline, attempt()).await {
        match result {
            Ok(value) => return Ok(value),
            Err(why) => reason = why,
        }
        if Instant::now() + pause >= deadline {
            break;
        }
        sleep(pause).await;
        pause = (pause * 2).min(LONGEST_PAUSE);
    }
    Err(reason)
}

/// As [`until`], for an attempt that may hang: the next starts while it is still under way.
pub(crate) async fn until_any<T, F>(
    limit: Duration,
    mut attempt: impl FnMut() -> F,
) -> Result<T, String>
where
    F: Future<Output = Result<T, String>>,
{
    let mut reason = "no answer".to_owned();
    let (mut under_way, mut ticks) = (FuturesUnordered::new(), interval(LONGEST_PAUSE));
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let asking = async {
        loop {
            tokio::select! {
                _ = ticks.tick() => under_way.push(attempt()),
                Some(result) = under_way.next() => match result {
                    Ok(value) => return value,
                    Err(why) => reason = why,
                },
            }
        }
    };
    let answer = timeout_at(deadline(limit), asking).await;
    answer.map_err(|_| reason)
}

/// `limit` from now. A limit too large for the clock counts as a year.
pub(crate) fn deadline(limit: Duration) -> Instant {
    Instant::now() + limit.min(Duration::from_secs(365 * 24 * 3600))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn an_attempt_that_hangs_holds_up_no_later_one() {
        let mut attempts = 0..;
        let answer = until_any(Duration::MAX, || {
            let number = attempts.next();
            async move {
                if number == Some(0) {
                    std::future::pending::<()>().await;
                }
                Ok(number)
            }
        });
        assert_eq!(answer.await, Ok(Some(1)));
    }
}
