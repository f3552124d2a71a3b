//! Sitting out an admission webhook that is being replaced.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use crate::base::wait;
use crate::cluster::api::{Api, Error};

/// How long a webhook may have no pods: the controllers may be electing a leader.
const WEBHOOK_PATIENCE: Duration = Duration::from_secs(30);

/// Repeats a request for as long as a webhook is silent, as one is while its pods are replaced.
pub async fn insist<T, F>(api: &Api, limit: Duration, request: impl Fn() -> F) -> Result<T, Error>
where
    F: Future<Output = Result<T, Error>>,
{
    let (deadline, doubt) = (wait::deadline(limit), wait::deadline(WEBHOOK_PATIENCE));
    loop {
        let error = match request().await {
            Ok(answer) => return Ok(answer),
            Err(error) => error,
        };
        let (message, now) = (error.to_string(), Instant::now());
        if !message.contains("failed calling webhook")
            || now >= deadline
            || (now >= doubt && api.is_of_dead_webhook(&message).await)
        {
            return Err(error);
        }
        sleep(PAUSE).await;
    }
}

pub const PAUSE: Duration = Duration::from_millis(300);
