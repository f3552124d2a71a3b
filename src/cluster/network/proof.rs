//! A DNS question as evidence that traffic passes. Unlike a refusal, no firewall can give its answer.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::timeout;

use crate::config::{Network, addresses};
use crate::ssh;

const TIMEOUT: Duration = Duration::from_secs(3);
pub(crate) const DNS_PORT: u16 = 53;
const NAME_ERROR: u8 = 3;

/// The name of the API's Service, which every cluster has.
pub(crate) fn name(network: &Network) -> String {
    format!("kubernetes.default.svc.{}", network.dns_domain)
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

/// Whether the reply's only record gives the `expected` address.
fn judge(reply: &[u8], expected: IpAddr) -> Result<(), String> {
    match reply {
        [_, _, _, flags, _, _, 0, 1, .., 0, 4, a, b, c, d] if flags & 0xf == 0 => {
            match Ipv4Addr::new(*a, *b, *c, *d) {
                given if given == expected => Ok(()),
                given => Err(format!("the answer is {given}, not {expected}")),
            }
        }
        [_, _, _, flags, ..] if matches!(flags & 0xf, 0 | NAME_ERROR) => {
            Err("the server does not know the name".to_owned())
        }
        _ => Err("no answer".to_owned()),
    }
}

/// Asks `server`, from `host`, for [`name`].
pub(crate) async fn resolves(
    host: &ssh::Host,
    server: SocketAddr,
    network: &Network,
) -> Result<(), String> {
    let name = name(network);
    let exchange = async {
        let mut stream = host
            .dial(&server.ip().to_string(), server.port())
            .await
            .map_err(std::io::Error::other)?;
        stream.write_all(&question(&name)).await?;
        stream.flush().await?;
        let mut reply = vec![0; usize::from(stream.read_u16().await?)];
        stream.read_exact(&mut reply).await?;
        Ok::<_, std::io::Error>(reply)
    };
    match timeout(TIMEOUT, exchange).await {
        Ok(Ok(reply)) => judge(&reply, addresses::api_service_address(network)),
        Ok(Err(error)) => Err(error.to_string()),
        Err(_) => Err("no answer".to_owned()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_right_address_is_an_answer() {
        let reply = |code, address: &[u8]| {
            let records = u8::from(!address.is_empty());
            [
                &[0, 1, 0x85, code, 0, 1, 0, records, 0, 0, 0, 0, 0, 4],
                address,
            ]
            .concat()
        };
        for (reply, verdict) in [
            (reply(0, &[10, 0, 0, 1]), Ok(())),
            (
                reply(0, &[10, 0, 0, 9]),
                Err("the answer is 10.0.0.9, not 10.0.0.1"),
            ),
            (
                reply(NAME_ERROR, &[]),
                Err("the server does not know the name"),
            ),
            (reply(2, &[]), Err("no answer")),
            (Vec::new(), Err("no answer")),
        ] {
            assert_eq!(
                judge(&reply, [10, 0, 0, 1].into()),
                verdict.map_err(str::to_owned)
            );
        }
    }
}
