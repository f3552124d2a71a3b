//! `proxy`: the API on a port of this machine.

use std::net::Ipv4Addr;

use clap::Args;
use serde_json::json;
use tokio::net::TcpListener;

use super::flags::{Login, Source};
use super::inspect::KubeconfigFlags;
use super::report::{Format, Stream};
use super::session::Session;
use super::{Error, Exit};
use crate::commands::proxy;

#[derive(Debug, Args)]
#[command(after_help = "\
It prints a kubeconfig, and serves on 127.0.0.1 until Ctrl-C. Each connection
goes to a control plane that is ready, the way that SSH goes. The kubeconfig
holds a key: keep it private. The SSH login is -u.

Examples:
  provision proxy --out proxy.conf
  provision proxy cluster.yaml --port 16443 --user alice --group developers")]
#[command(mut_arg("user", |login| login.long(None)))]
pub(crate) struct Proxy {
    #[command(flatten)]
    source: Source,
    /// The local port [default: any that is free]
    #[arg(long)]
    port: Option<u16>,
    #[command(flatten)]
    kubeconfig: KubeconfigFlags,
    #[command(flatten)]
    login: Login,
}

impl Proxy {
    pub(super) async fn run(&self, session: &mut Session) -> Result<Exit, Error> {
        // First, so that the kubeconfig works from the moment that it exists.
        let port = self.port.unwrap_or(0);
        let refused = |error: std::io::Error| {
            failure!("cannot listen on port {port} of 127.0.0.1: {error}")
                .with_help("give another --port, or none")
        };
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await;
        let listener = listener.map_err(refused)?;
        let url = format!("https://{}", listener.local_addr().map_err(refused)?);
        let server = Some(url.clone());
        let issuing = (self.kubeconfig).issue(session, &self.source, &self.login, server);
        let (project, state) = issuing.await?;
        match session.global.output {
            Format::Json => session.print("proxy", "", json!({"url": url}))?,
            // Standard output may be the kubeconfig.
            Format::Text => {
                let _ = Stream::Err.write(&format!("Serving the API at {url} until Ctrl-C.\n"));
            }
        }
        let serving = proxy::serve(&project, state, listener);
        session.interrupts.first.run_until_cancelled(serving).await;
        Ok(Exit::Done)
    }
}
