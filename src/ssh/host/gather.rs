//! Short calls that are made side by side, sent together through one shell.

use std::time::Duration;

use tokio::sync::oneshot;

use crate::ssh::{Error, ErrorKind, Host, Output, User, lock};

/// For calls that started together to catch up with the first.
const PAUSE: Duration = Duration::from_millis(2);

struct Order {
    commands: String,
    count: usize,
    reply: oneshot::Sender<Result<Vec<Output>, Error>>,
}

#[derive(Default)]
pub struct Queue {
    guards: usize,
    waiting: Vec<Order>,
    is_served: bool,
}

/// While this lives, root's calls queue for one shell, where each would have cost a sudo of its
/// own. One that waits for something holds up the rest.
pub struct Gathering(Host);

impl Drop for Gathering {
    fn drop(&mut self) {
        lock(&self.0.0.queue).guards -= 1;
    }
}

impl Host {
    pub fn gather(&self) -> Gathering {
        lock(&self.0.queue).guards += 1;
        Gathering(self.clone())
    }

    pub async fn exchange(
        &self,
        user: &User,
        commands: &str,
        count: usize,
    ) -> Result<Vec<Output>, Error> {
        if *user != User::Root || lock(&self.0.queue).guards == 0 {
            return self.exchange_alone(user, commands, count).await;
        }
        let (reply, replied) = oneshot::channel();
        self.enqueue(Order {
            commands: commands.to_owned(),
            count,
            reply,
        });
        let dropped = |_| Error::new(ErrorKind::Local, "the command was never sent");
        replied.await.map_err(dropped)?
    }

    fn enqueue(&self, order: Order) {
        let mut queue = lock(&self.0.queue);
        queue.waiting.push(order);
        if !std::mem::replace(&mut queue.is_served, true) {
            tokio::spawn(self.clone().serve());
        }
    }

    fn next_orders(&self) -> Option<Vec<Order>> {
        let mut queue = lock(&self.0.queue);
        queue.waiting.retain(|order| !order.reply.is_closed());
        queue.is_served = !queue.waiting.is_empty();
        queue.is_served.then(|| std::mem::take(&mut queue.waiting))
    }

    async fn serve(self) {
        loop {
            tokio::time::sleep(PAUSE).await;
            let Some(orders) = self.next_orders() else {
                return;
            };
            let commands: String = orders.iter().map(|order| order.commands.as_str()).collect();
            let count = orders.iter().map(|order| order.count).sum();
            let replies = self.exchange_alone(&User::Root, &commands, count).await;
            let mut replies = replies.map(Vec::into_iter);
            for order in orders {
                let _ = order.reply.send(match &mut replies {
                    Ok(all) => Ok(all.take(order.count).collect()),
                    Err(error) => Err(error.clone()),
                });
            }
        }
    }
}
