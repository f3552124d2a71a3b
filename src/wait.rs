//! Waiting for a condition that offers nothing to watch.

use std::time::Duration;

use tokio::time::{Instant, sleep, timeout_at};

const FIRST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_millis(500);

/// Asks until `attempt` succeeds. After `limit`, gives the last reason that it did not.
pub async fn until<T, F>(limit: Duration, mut attempt: impl FnMut() -> F) -> Result<T, String>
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

/// `limit` from now. A limit too large for the clock counts as a year.
pub fn deadline(limit: Duration) -> Instant {
    Instant::now() + limit.min(Duration::from_secs(365 * 24 * 3600))
}
