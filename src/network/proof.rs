//! Real traffic as evidence that the pod network and cluster DNS work.

use std::net::{IpAddr, Ipv4Addr};
use std::time::Duration;

use ipnet::IpNet;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::timeout;

use crate::spec::Network;
use crate::{layout, ssh};

const PATIENCE: Duration = Duration::from_secs(3);
const DNS_PORT: u16 = 53;

/// Connects to the kubelet of the node that owns `block`, at that node's address in the block.
///
/// The routes give the connection a pod address as its source too, so whatever drops pod
/// traffic between the two nodes drops this.
pub async fn reaches_block(host: &ssh::Host, block: IpNet) -> Result<(), String> {
    let address = super::gateway(block).to_string();
    match timeout(PATIENCE, host.dial(&address, layout::KUBELET_PORT)).await {
        Ok(Ok(_)) => Ok(()),
        Ok(Err(error)) => Err(error.to_string()),
        Err(_) => Err(format!("no answer from {address}")),
    }
}

/// One recursive question for the A record of `name`, framed for TCP (RFC 1035).
fn question(name: &str) -> Vec<u8> {
    let mut message = vec![0, 1, 1, 0, 0, 1, 0, 0, 0, 0, 0, 0];
    for label in name.split('.') {
        message.push(label.len() as u8);
        message.extend(label.bytes());
    }
    message.extend([0, 0, 1, 0, 1]);
    [&(message.len() as u16).to_be_bytes(), message.as_slice()].concat()
}

/// The address in a reply whose only record is the answer.
fn answer(reply: &[u8]) -> Option<IpAddr> {
    match reply {
        [_, _, _, flags, _, _, 0, 1, .., 0, 4, a, b, c, d] if flags & 0xf == 0 => {
            Some(Ipv4Addr::new(*a, *b, *c, *d).into())
        }
        _ => None,
    }
}

/// Asks cluster DNS, at `server`, for the API's Service.
pub async fn resolves(host: &ssh::Host, server: IpAddr, network: &Network) -> Result<(), String> {
    let server = server.to_string();
    let name = format!("kubernetes.default.svc.{}", network.dns_domain);
    let exchange = async {
        let mut stream = host
            .dial(&server, DNS_PORT)
            .await
            .map_err(std::io::Error::other)?;
        stream.write_all(&question(&name)).await?;
        stream.flush().await?;
        let mut reply = vec![0; usize::from(stream.read_u16().await?)];
        stream.read_exact(&mut reply).await?;
        Ok::<_, std::io::Error>(reply)
    };
    match timeout(PATIENCE, exchange).await {
        Ok(Ok(reply)) if answer(&reply) == Some(super::api_service_address(network)) => Ok(()),
        Ok(Ok(_)) => Err(format!("{server} does not know {name}")),
        Ok(Err(error)) => Err(error.to_string()),
        Err(_) => Err(format!("no answer from {server}")),
    }
}
