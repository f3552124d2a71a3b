//! `proxy`: carries local connections to an API server through SSH. TLS stays end to end.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use tokio::net::{TcpListener, TcpStream};
use tokio::time::{sleep, timeout};

use super::kubeconfig::observe;
use crate::base::lock;
use crate::config::layout;
use crate::ssh;
use crate::steps::project::Project;
use crate::steps::state::ClusterState;

/// Three of these fit in the 10 s that kubectl gives a TLS handshake.
const ANSWER_LIMIT: Duration = Duration::from_secs(3);
/// A control plane that gave no survey is not used until it has given one.
const SURVEY_WHILE_ABSENT: Duration = Duration::from_secs(15);
/// Renews the certificate with which readiness is asked, and finds rotated CAs.
const SURVEY_OTHERWISE: Duration = Duration::from_secs(600);
const PAUSE_AFTER_ERROR: Duration = Duration::from_millis(200);

struct Proxy {
    state: Mutex<Arc<ClusterState>>,
    /// The control plane that took the last connection.
    current: Mutex<Option<String>>,
}

/// Serves until it is dropped.
pub(crate) async fn serve(project: &Project, state: ClusterState, listener: TcpListener) {
    let proxy = Proxy {
        state: Mutex::new(Arc::new(state)),
        current: Mutex::default(),
    };
    tokio::select! {
        () = proxy.accept(&listener) => {}
        () = proxy.keep_surveying(project) => {}
    }
}

async fn dial(state: &ClusterState, name: &str) -> Result<ssh::Stream, String> {
    let member = state.present.get(name);
    let member = member.ok_or_else(|| format!("{name} does not answer"))?;
    let address = member.record.address.to_string();
    let dialling = member.host.dial(&address, layout::API_PORT);
    dialling.await.map_err(|error| error.to_string())
}

impl Proxy {
    fn state(&self) -> Arc<ClusterState> {
        lock(&self.state).clone()
    }

    async fn accept(&self, listener: &TcpListener) {
        let mut connections = FuturesUnordered::new();
        loop {
            tokio::select! {
                accepted = listener.accept() => match accepted {
                    Ok((client, _)) => connections.push(self.carry(client)),
                    Err(error) => {
                        tracing::warn!("cannot accept a connection: {error}");
                        sleep(PAUSE_AFTER_ERROR).await;
                    }
                },
                Some(()) = connections.next() => {}
            }
        }
    }

    async fn keep_surveying(&self, project: &Project) {
        loop {
            let state = self.state();
            let is_whole =
                state.control_planes().count() == state.membership.control_planes().count();
            sleep(if is_whole {
                SURVEY_OTHERWISE
            } else {
                SURVEY_WHILE_ABSENT
            })
            .await;
            match observe(project).await {
                Ok(state) => *lock(&self.state) = Arc::new(state),
                Err(failure) => tracing::warn!("cannot look at the control planes: {failure}"),
            }
        }
    }

    async fn carry(&self, mut client: TcpStream) {
        let _ = client.set_nodelay(true);
        match self.connect().await {
            Ok(mut server) => {
                if let Err(error) = tokio::io::copy_bidirectional(&mut client, &mut server).await {
                    tracing::debug!("a connection broke: {error}");
                }
            }
            Err(reason) => tracing::warn!("no API server can be reached: {reason}"),
        }
    }

    /// The last API server while it is ready, or else the first to say that it is.
    async fn ready(&self, state: &ClusterState) -> Option<String> {
        let current = lock(&self.current).clone();
        if let Some(name) = current
            && let Ok(Ok(())) = timeout(ANSWER_LIMIT, state.api.ready_on(&name)).await
        {
            return Some(name);
        }
        let found = timeout(ANSWER_LIMIT, state.api.any_ready()).await;
        Some(found.ok()?.ok()?.to_owned())
    }

    async fn connect(&self) -> Result<ssh::Stream, String> {
        let state = self.state();
        let state = &*state;
        if let Some(name) = self.ready(state).await
            && let Ok(stream) = dial(state, &name).await
        {
            let before = lock(&self.current).replace(name.clone());
            if let Some(before) = before.filter(|before| *before != name) {
                tracing::warn!("the API server on {before} is not ready: using that on {name}");
            }
            return Ok(stream);
        }
        // One that is not ready still answers some requests, and can say what is wrong.
        let dials = state.control_planes();
        let mut dials =
            FuturesUnordered::from_iter(dials.map(|host| dial(state, &host.record.name)));
        let mut reasons = Vec::new();
        while let Some(end) = dials.next().await {
            match end {
                Ok(stream) => return Ok(stream),
                Err(reason) => reasons.push(reason),
            }
        }
        Err(reasons.join("; "))
    }
}
