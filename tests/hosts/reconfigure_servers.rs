//! A registry and an OpenID provider on the operator's side of the lab.

use std::process::{Child, Command, Stdio};

use aws_lc_rs::rand::SystemRandom;
use aws_lc_rs::signature::{ECDSA_P256_SHA256_FIXED_SIGNING, EcdsaKeyPair, KeyPair};
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD as BASE64;
use provision::base::x509::{Ca, Profile};
use serde_json::json;

use crate::cluster::Cluster;
use crate::lab::succeed;

pub(crate) const REGISTRY: &str = "10.77.0.1:5443";
pub(crate) const ISSUER: &str = "https://10.77.0.1:8443";
pub(crate) const PASSWORD: &str = "lab-registry-pass";
/// The user `puller`, with the bcrypt of `PASSWORD`.
const USERS: &str = "puller:$2b$05$abcdefghijklmnopqrstuu.LhPbk/Hz5ZW1fHEH/BUEX.AlcMoO26\n";

/// Both serve a certificate of the authority in `ca.crt`, and stop on drop.
pub(crate) struct Servers {
    processes: Vec<Child>,
    signer: EcdsaKeyPair,
}

impl Servers {
    pub(crate) fn start(cluster: &Cluster) -> Servers {
        let authority = Ca::create("lab servers").unwrap();
        let profile = Profile::server("operator", ["10.77.0.1".to_owned()]);
        let day = std::time::Duration::from_secs(24 * 3600);
        let pair = authority.issue(&profile, None, day).unwrap();
        cluster.write("ca.crt", authority.certificate());
        cluster.write("servers/tls.crt", &pair.certificate);
        cluster.write("servers/tls.key", pair.key.expose());

        // Unpacked, not installed, since the package would start a service on this machine.
        let unpack = "apt-get -qq download docker-registry && dpkg -x docker-registry_*.deb .";
        let folder = cluster.path("servers");
        succeed(Command::new("sh").args(["-c", unpack]).current_dir(&folder));
        cluster.write("servers/users", USERS);
        let config = json!({
            "version": "0.1",
            "storage": {"inmemory": {}},
            "http": {"addr": REGISTRY, "tls": {"certificate": "tls.crt", "key": "tls.key"}},
            "auth": {"htpasswd": {"realm": "lab", "path": "users"}},
        });
        cluster.write(
            "servers/registry.yml",
            &provision::ansible::template::to_yaml(&config),
        );

        let signer = EcdsaKeyPair::generate(&ECDSA_P256_SHA256_FIXED_SIGNING).unwrap();
        let (x, y) = signer.public_key().as_ref()[1..].split_at(32);
        let key =
            json!({"kty": "EC", "crv": "P-256", "x": BASE64.encode(x), "y": BASE64.encode(y)});
        let discovery = json!({"issuer": ISSUER, "jwks_uri": format!("{ISSUER}/keys")});
        cluster.write("servers/keys", &json!({"keys": [key]}).to_string());
        cluster.write(
            "servers/.well-known/openid-configuration",
            &discovery.to_string(),
        );

        let start = |line: &str| {
            let (program, arguments) = line.split_once(' ').unwrap();
            let mut command = cluster.lab.command(program);
            command.args(arguments.split(' ')).current_dir(&folder);
            command
                .stdin(Stdio::null())
                .stdout(Stdio::null())
                .stderr(Stdio::null());
            command.spawn().unwrap()
        };
        let processes = vec![
            start("usr/bin/docker-registry serve registry.yml"),
            start("openssl s_server -WWW -accept 10.77.0.1:8443 -cert tls.crt -key tls.key"),
        ];
        Servers { processes, signer }
    }

    /// A token for the user `ada` of the group `ops`.
    pub(crate) fn token(&self) -> String {
        let expiry = time::OffsetDateTime::now_utc().unix_timestamp() + 3600;
        let claims =
            json!({"iss": ISSUER, "aud": "lab", "sub": "ada", "groups": ["ops"], "exp": expiry});
        let parts = [json!({"alg": "ES256"}), claims].map(|part| BASE64.encode(part.to_string()));
        let signed = parts.join(".");
        let signature = self.signer.sign(&SystemRandom::new(), signed.as_bytes());
        format!("{signed}.{}", BASE64.encode(signature.unwrap()))
    }
}

impl Drop for Servers {
    fn drop(&mut self) {
        for process in &mut self.processes {
            let _ = process.kill();
            let _ = process.wait();
        }
    }
}
