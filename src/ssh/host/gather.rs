//! Batches concurrent short calls through one shell.

use std::time::Duration;

use tokio::sync::oneshot;

use crate::base::lock;
use crate::ssh::{Error, ErrorKind, Host, Output, User};

/// For calls that started together to catch up with the first.
const PAUSE: Duration = Duration::from_millis(2);

struct Call {
    commands: String,
    count: usize,
    reply: oneshot::Sender<Result<Vec<Output>, Error>>,
}

#[derive(Default)]
pub(crate) struct Queue {
    guards: usize,
    waiting: Vec<Call>,
    is_served: bool,
}

/// While this lives, root's calls queue for one shell, which saves a sudo for each. A call that
/// blocks holds up the rest.
pub(crate) struct BatchGuard(Host);

impl Drop for BatchGuard {
    fn drop(&mut self) {
        lock(&self.0.0.queue).guards -= 1;
    }
}

impl Host {
    pub(crate) fn gather(&self) -> BatchGuard {
        lock(&self.0.queue).guards += 1;
        BatchGuard(self.clone())
    }

    pub(crate) async fn exchange(
        &self,
        user: &User,
        commands: &str,
        count: usize,
    ) -> Result<Vec<Output>, Error> {
        if *user != User::Root || lock(&self.0.queue).guards == 0 {
            return self.exchange_alone(user, commands, count).await;
        }
        let (reply, replied) = oneshot::channel();
        self.enqueue(Call {
            commands: commands.to_owned(),
            count,
            reply,
        });
        let dropped = |_| Error::new(ErrorKind::Local, "the command was never sent");
        replied.await.map_err(dropped)?
    }

    fn enqueue(&self, call: Call) {
        let mut queue = lock(&self.0.queue);
        queue.waiting.push(call);
        if !std::mem::replace(&mut queue.is_served, true) {
            tokio::spawn(self.clone().serve());
        }
    }

    fn next_calls(&self) -> Option<Vec<Call>> {
        let mut queue = lock(&self.0.queue);
        queue.waiting.retain(|call| !call.reply.is_closed());
        queue.is_served = !queue.waiting.is_empty();
        queue.is_served.then(|| std::mem::take(&mut queue.waiting))
    }

    async fn serve(self) {
        loop {
            tokio::time::sleep(PAUSE).await;
            let Some(calls) = self.next_calls() else {
                return;
            };
            let commands: String = calls.iter().map(|call| call.commands.as_str()).collect();
            let count = calls.iter().map(|call| call.count).sum();
            let replies = self.exchange_alone(&User::Root, &commands, count).await;
            let mut replies = replies.map(Vec::into_iter);
            for call in calls {
                let _ = call.reply.send(match &mut replies {
                    Ok(all) => Ok(all.take(call.count).collect()),
                    Err(error) => Err(error.clone()),
                });
            }
        }
    }
}
