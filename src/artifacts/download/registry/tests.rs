//! Against a registry on loopback that hands out tokens, and misbehaves on request.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use serde_json::json;

use super::*;
use crate::artifacts::download::tests::{Server, cut, downloads_in, reply};
use crate::artifacts::download::{Credentials, Registry, Settings};
use crate::base::hash::sha256;

const IMAGE: &str = "docker.io/library/web:1";
const REPOSITORY: &str = "/v2/hub/library/web/";

#[derive(Default)]
struct State {
    /// By the path below the repository.
    content: BTreeMap<String, Vec<u8>>,
    /// Each replaces one answer for its path.
    faults: Vec<(String, Vec<u8>)>,
    /// The one that is accepted.
    token: u32,
}

struct Hub {
    server: Server,
    state: Arc<Mutex<State>>,
}

fn blob_path(content: &str) -> String {
    format!("blobs/sha256:{}", sha256(content.as_bytes()))
}

impl State {
    fn keep(&mut self, kind: &str, content: String) -> Value {
        let digest = format!("sha256:{}", sha256(content.as_bytes()));
        let descriptor = json!({"digest": digest, "size": content.len()});
        self.content
            .insert(format!("{kind}/{digest}"), content.into());
        descriptor
    }

    /// Each platform's only layer is `edition` and the platform's name.
    fn publish(&mut self, edition: &str, platforms: &[&str]) -> Vec<Value> {
        let entry = |name: &&str| {
            let parts = Vec::from_iter(name.split('/'));
            let platform =
                json!({"os": parts[0], "architecture": parts[1], "variant": parts.get(2)});
            let config = self.keep("blobs", platform.to_string());
            let layer = self.keep("blobs", format!("{edition} {name}"));
            let manifest = json!({"config": config, "layers": [layer, layer]});
            let mut entry = self.keep("manifests", manifest.to_string());
            entry["platform"] = platform;
            entry
        };
        let entries = Vec::from_iter(platforms.iter().map(entry));
        let index = json!({"manifests": entries}).to_string();
        self.content.insert("manifests/1".into(), index.into());
        entries
    }

    fn answer(&mut self, head: &str) -> Vec<u8> {
        let (path, token) = (head.split(' ').nth(1).unwrap(), self.token);
        if let Some(query) = path.strip_prefix("/token?") {
            assert_eq!(query, "service=hub&scope=repository%3Aweb%3Apull%2Cpush");
            return match head.contains("authorization: Basic") && !head.contains("Basic dTpw\r") {
                true => reply("401 Unauthorized", "", b""),
                false => reply(
                    "200 OK",
                    "",
                    format!(r#"{{"access_token": "t{token}"}}"#).as_bytes(),
                ),
            };
        }
        if !head.contains(&format!("authorization: Bearer t{token}\r")) {
            let host = head
                .lines()
                .find_map(|line| line.strip_prefix("host: "))
                .unwrap();
            let challenge = format!(
                "www-authenticate: Bearer realm=\"http://{host}/token\",service=hub,scope=\"repository:web:pull,push\"\r\n"
            );
            return reply("401 Unauthorized", &challenge, b"");
        }
        let path = path.strip_prefix(REPOSITORY).unwrap_or_default();
        let path = path.trim_end_matches("?ns=docker.io");
        if let Some(at) = self.faults.iter().position(|(faulty, _)| faulty == path) {
            return self.faults.remove(at).1;
        }
        match self.content.get(path) {
            Some(content) => reply("200 OK", "", content),
            None => reply(
                "404 Not Found",
                "",
                br#"{"errors": [{"message": "manifest unknown"}]}"#,
            ),
        }
    }
}

impl Hub {
    async fn start(platforms: &[&str]) -> Self {
        let state = Arc::new(Mutex::new(State::default()));
        lock(&state).publish("first", platforms);
        let shared = state.clone();
        let server = Server::start(None, move |_, head| lock(&shared).answer(head)).await;
        Self { server, state }
    }

    fn host(&self) -> &str {
        self.server.url.trim_start_matches("http://")
    }

    fn client(&self, folder: &Path, adjust: impl FnOnce(&mut Settings)) -> Downloads {
        downloads_in(folder, |settings| {
            settings.mirrors = vec![(
                "oci://docker.io".into(),
                format!("oci://{}/hub", self.host()),
            )];
            settings.registries = vec![Registry {
                host: self.host().into(),
                ca: None,
                plain_http: true,
            }];
            adjust(settings);
        })
    }
}

async fn layer(downloads: &Downloads, arch: &str) -> Result<String, Failure> {
    let pulled = downloads.pull_image(None, IMAGE, arch, &drop).await?;
    Ok(fs::read_to_string(downloads.blobs_folder()?.join(&pulled.blobs[1])).unwrap())
}

#[test]
fn names_are_completed_as_a_runtime_completes_them() {
    for (image, expected) in [
        ("haproxy", Some("docker.io library/haproxy latest")),
        ("index.docker.io/a/b:1", Some("docker.io a/b 1")),
        ("localhost:5000/a/b", Some("localhost:5000 a/b latest")),
        (
            "registry.k8s.io/kube-proxy:v1.34.3_a.1",
            Some("registry.k8s.io kube-proxy v1.34.3_a.1"),
        ),
        ("a.org/../b:1", None),
        ("a.org/b:1?c", None),
        ("a.org/b@sha256:12", None),
        ("", None),
    ] {
        let text = |name: Name| format!("{} {} {}", name.host, name.path, name.tag.unwrap());
        assert_eq!(
            Name::parse(image).ok().map(text).as_deref(),
            expected,
            "{image}"
        );
    }
    let downloads = Downloads::new(Settings::default(), "cluster.lock".into());
    let url = downloads
        .repository("docker.io/library/a")
        .url("manifests/1");
    assert_eq!(url, "https://registry-1.docker.io/v2/library/a/manifests/1");
}

#[tokio::test]
async fn each_architecture_gets_its_own_image_and_keeps_it_when_the_tag_moves() {
    let all = [
        "unknown/unknown",
        "windows/amd64",
        "linux/amd64/v3",
        "linux/amd64",
        "linux/arm64/v8",
    ];
    let (hub, folder) = (Hub::start(&all).await, tempfile::tempdir().unwrap());
    let (first, lock_file) = (
        hub.client(folder.path(), |_| {}),
        folder.path().join("cluster.lock"),
    );
    assert_eq!(layer(&first, "amd64").await.unwrap(), "first linux/amd64");
    assert!(!lock_file.exists());
    first.keep_pins().unwrap();
    assert_eq!(
        layer(&first, "arm64").await.unwrap(),
        "first linux/arm64/v8"
    );

    lock(&hub.state).publish("second", &all);
    let (next, asked) = (hub.client(folder.path(), |_| {}), hub.server.heads().len());
    assert_eq!(layer(&next, "amd64").await.unwrap(), "first linux/amd64");
    assert_eq!(hub.server.heads().len(), asked);
    fs::remove_dir_all(folder.path().join("cache")).unwrap();
    lock(&hub.state).token += 1;
    assert_eq!(
        layer(&first, "arm64").await.unwrap(),
        "first linux/arm64/v8"
    );
    fs::remove_file(lock_file).unwrap();
    assert_eq!(layer(&next, "amd64").await.unwrap(), "second linux/amd64");
}

#[tokio::test]
async fn passing_faults_are_outlasted_and_wrong_content_is_refused() {
    let (hub, folder) = (
        Hub::start(&["linux/amd64"]).await,
        tempfile::tempdir().unwrap(),
    );
    let (blob, tag) = (blob_path("first linux/amd64"), "manifests/1".to_owned());
    let downloads = hub.client(folder.path(), |_| {});
    lock(&hub.state).faults = vec![(blob.clone(), reply("200 OK", "", b"forged"))];
    let failure = layer(&downloads, "amd64").await.unwrap_err();
    assert!(failure.message.contains(&sha256(b"forged")), "{failure}");

    let entries = lock(&hub.state).publish("first", &["linux/amd64"]);
    let manifest = format!("manifests/{}", entries[0]["digest"].as_str().unwrap());
    lock(&hub.state).faults = vec![(manifest, reply("200 OK", "", b"{}"))];
    let downloads = hub.client(folder.path(), |_| {});
    let failure = layer(&downloads, "amd64").await.unwrap_err();
    assert!(
        failure.message.contains("the manifest has the checksum"),
        "{failure}"
    );

    let rest = reply(
        "206 Partial Content",
        "content-range: bytes 12-16/17\r\n",
        b"amd64",
    );
    lock(&hub.state).faults = vec![
        (
            tag.clone(),
            reply("429 Too Many Requests", "retry-after: 0\r\n", b""),
        ),
        (tag.clone(), reply("502 Bad Gateway", "", b"")),
        (tag, cut(reply("200 OK", "", b"{}"), 1)),
        (blob.clone(), reply("503 Service Unavailable", "", b"")),
        (
            blob.clone(),
            cut(reply("200 OK", "", b"first linux/amd64"), 5),
        ),
        (blob, rest),
    ];
    assert_eq!(
        layer(&downloads, "amd64").await.unwrap(),
        "first linux/amd64"
    );
    assert!(lock(&hub.state).faults.is_empty());
}

#[tokio::test]
async fn refusals_name_their_cause() {
    let (hub, folder) = (
        Hub::start(&["linux/amd64"]).await,
        tempfile::tempdir().unwrap(),
    );
    let logged_in = |password: &str| {
        hub.client(folder.path(), |settings| {
            settings.logins = vec![Credentials {
                url: format!("oci://{}", hub.host()),
                username: "u".into(),
                password: Ok(Secret::new(password.to_owned())),
            }];
        })
    };
    let outcome = async |password: &str, image: &str, arch: &str| {
        let pulled = logged_in(password)
            .pull_image(None, image, arch, &drop)
            .await;
        pulled.map_or_else(|failure| failure.message.clone(), |_| "pulled".into())
    };
    assert_eq!(outcome("p", IMAGE, "amd64").await, "pulled");
    assert!(outcome("other", IMAGE, "amd64").await.contains("401"));
    assert!(
        outcome("p", "web:2", "amd64")
            .await
            .contains("manifest unknown")
    );
    assert!(
        outcome("p", IMAGE, "arm64")
            .await
            .contains("no image for linux/arm64")
    );
    {
        // A tag with no index.
        let mut state = lock(&hub.state);
        let entries = state.publish("first", &["linux/amd64"]);
        let manifest =
            state.content[&format!("manifests/{}", entries[0]["digest"].as_str().unwrap())].clone();
        state.content.insert("manifests/1".into(), manifest);
    }
    assert_eq!(outcome("p", IMAGE, "amd64").await, "pulled");
    assert!(
        outcome("p", IMAGE, "arm64")
            .await
            .contains("no image for linux/arm64")
    );
}

#[tokio::test]
async fn the_runtimes_mirrors_come_first_and_a_private_registry_replaces_the_images_own() {
    let (hub, folder) = (
        Hub::start(&["linux/amd64"]).await,
        tempfile::tempdir().unwrap(),
    );
    let empty = Server::start(None, |_, _| reply("404 Not Found", "", b"")).await;
    let downloads = hub.client(folder.path(), |settings| {
        settings.registry_mirrors = vec![(hub.host().into(), empty.url.clone())];
    });
    let private = format!("{}/hub", hub.host());
    let pulling = downloads.pull_image(Some(&private), "a.invalid/library/web:1", "amd64", &drop);
    pulling.await.unwrap();
    let expected = format!("GET {REPOSITORY}manifests/1?ns={} ", hub.host());
    assert!(
        empty.heads()[0].starts_with(&expected),
        "{:?}",
        empty.heads()
    );
}
