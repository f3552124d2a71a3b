//! Retries requests while an admission webhook is being replaced.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use crate::base::wait;
use crate::cluster::api::{Api, Error};

/// How long a webhook may have no pods: the controllers may be electing a leader.
const WEBHOOK_TIMEOUT: Duration = Duration::from_secs(30);

/// Repeats a request while a webhook does not answer, as when its pods are replaced.
pub(crate) async fn retrying<T, F>(
    api: &Api,
    limit: Duration,
    request: impl Fn() -> F,
) -> Result<T, Error>
where
    F: Future<Output = Result<T, Error>>,
{
    let (deadline, suspect_at) = (wait::deadline(limit), wait::deadline(WEBHOOK_TIMEOUT));
    loop {
        let error = match request().await {
            Ok(answer) => return Ok(answer),
            Err(error) => error,
        };
        let (message, now) = (error.to_string(), Instant::now());
        if !message.contains("failed calling webhook")
            || now >= deadline
            || (now >= suspect_at && api.is_of_dead_webhook(&message).await)
        {
            return Err(error);
        }
        sleep(PAUSE).await;
    }
}

pub(crate) const PAUSE: Duration = Duration::from_millis(300);
