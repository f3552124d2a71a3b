//! Waiting for an object to reach a state.

use std::time::Duration;

use http::Method;
use serde_json::Value;
use tokio::io::AsyncBufReadExt;
use tokio::time::{sleep, timeout_at};

use super::{Api, Error, open, text};
use crate::base::http::reader;
use crate::base::wait;

const WATCH_SECONDS: u32 = 30;

impl Api {
    /// Watches the object at `path` until `check` accepts it. After `limit`, gives its last objection.
    pub(crate) async fn watch_until(
        &self,
        path: &str,
        limit: Duration,
        check: impl Fn(&Value) -> Result<(), String>,
    ) -> Result<Value, String> {
        let mut objection = "it does not exist".to_owned();
        let mut accepts = |object: &Value| check(object).map_err(|why| objection = why).is_ok();
        let (collection, name) = path.rsplit_once('/').unwrap_or_default();
        let watch = format!(
            "{collection}?watch=1&timeoutSeconds={WATCH_SECONDS}&fieldSelector=metadata.name%3D{name}"
        );
        let watching = async {
            loop {
                if let Some(object) = self.get(path).await?.filter(&mut accepts) {
                    return Ok::<_, Error>(object);
                }
                // A watch starts with the present state, so nothing is missed after the read above.
                let (_, client) = self.server()?;
                if let Ok(response) = open(client, Method::GET, &watch, None).await {
                    let mut lines = reader(response.into_body()).lines();
                    while let Ok(Some(line)) = lines.next_line().await {
                        let event: Value = serde_json::from_str(&line).unwrap_or_default();
                        let present = matches!(text(&event, "/type"), "ADDED" | "MODIFIED");
                        if let Some(object) = event
                            .get("object")
                            .filter(|object| present && accepts(object))
                        {
                            return Ok(object.clone());
                        }
                    }
                }
                sleep(Duration::from_millis(200)).await;
            }
        };
        match timeout_at(wait::deadline(limit), watching).await {
            Ok(result) => result.map_err(|error| error.to_string()),
            Err(_) => Err(objection),
        }
    }
}
