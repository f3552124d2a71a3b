use std::collections::BTreeSet;
use std::fs;

use serde_json::{Value, json};

use super::*;
use crate::addons::helm_binary;
use crate::artifacts::chart::Package;
use crate::artifacts::download::Credentials;
use crate::artifacts::download::tests::{Server, downloads_in, reply, tls};
use crate::artifacts::release::Arch;
use crate::base::graph::Step;
use crate::base::hash::sha256;
use crate::base::secret::Secret;
use crate::config::{Chart, ChartSource};

fn chart_of(version: &str, note: &str) -> Package {
    let text = format!("name: web\nversion: {version}\n# {note}\n");
    Package([("Chart.yaml".to_owned(), text.into_bytes())].into())
}

fn path_of(head: &str) -> &str {
    head.split([' ', '?']).nth(1).unwrap()
}

#[test]
fn a_folder_is_read_as_helm_reads_it() {
    let folder = tempfile::tempdir().unwrap();
    let kept = [
        ".helmignore",
        "Chart.yaml",
        "files/build",
        "files/top.txt",
        "templates/a.yaml",
    ];
    let ignored = [
        ".git/x",
        "build/y",
        "files/a.bak",
        "templates/.a.swp",
        "top.txt",
    ];
    for name in kept.iter().chain(&ignored) {
        let path = folder.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, "\u{feff}name: web\r\nversion: 1.10").unwrap();
    }
    let rules = "# no\r\n.git\r\nbuild/\r\n*.bak\r\n/top.txt";
    fs::write(folder.path().join(".helmignore"), rules).unwrap();
    let package = Package::open(folder.path()).unwrap();
    assert_eq!(Vec::from_iter(package.0.keys()), kept);
    assert_eq!(package.metadata().unwrap().version, "1.10");
    let packed = package.archive().unwrap();
    assert_eq!(Package::from_archive(&packed[..]).unwrap(), package);
    assert!(Package::from_archive(&b"<html>"[..]).is_err());
    std::os::unix::fs::symlink(".", folder.path().join("files/again")).unwrap();
    let error = Package::open(folder.path()).unwrap_err();
    assert!(error.to_string().contains("loop"), "{error}");
}

#[tokio::test]
async fn a_charts_own_checksum_is_enforced_and_plain_http_needs_one() {
    let folder = tempfile::tempdir().unwrap();
    let archive = || chart_of("1.0.0", "first").archive().unwrap();
    let index = json!({"entries": {"web": [{"version": "1.0.0", "urls": ["web.tgz"]}]}});
    let server = Server::start(None, move |_, head| match path_of(head).ends_with(".tgz") {
        true => reply("200 OK", "", &archive()),
        false => reply("200 OK", "", index.to_string().as_bytes()),
    });
    let server = server.await;
    let (right, wrong) = (sha256(archive()), sha256("other"));
    for (url, sha256, fault) in [
        (server.url.as_str(), Some(&right), ""),
        (server.url.as_str(), Some(&wrong), "has the checksum"),
        ("http://charts.invalid", None, "plain HTTP with no checksum"),
    ] {
        let chart = Chart {
            sha256: sha256.cloned(),
            ..Chart::repository(url, "web")
        };
        let downloads = downloads_in(folder.path(), |_| {});
        let failure = fetch::package(&downloads, &chart, "", &drop).await.err();
        let found = failure.map(|error| error.to_string()).unwrap_or_default();
        assert!(
            found.contains(fault) && found.is_empty() == fault.is_empty(),
            "{found}"
        );
    }
}

#[tokio::test]
async fn a_repositorys_chart_is_pinned_in_version_and_content() {
    let folder = tempfile::tempdir().unwrap();
    let offer = std::sync::Arc::new(std::sync::Mutex::new((vec!["1.0.0", "1.1.0"], "first")));
    let offered = offer.clone();
    let server = Server::start(None, move |_, head| {
        let (versions, note) = offered.lock().unwrap().clone();
        let archive = |version: &str| chart_of(version, note).archive().unwrap();
        let entry = |version: &&str| json!({"version": version, "urls": [format!("all/{version}")], "digest": sha256(archive(version))});
        let index = json!({"entries": {"web": Vec::from_iter(versions.iter().map(entry))}});
        match path_of(head).strip_prefix("/charts/all/") {
            Some(version) => reply("200 OK", "", &archive(version)),
            None => reply("200 OK", "", index.to_string().as_bytes()),
        }
    });
    let server = server.await;
    let get = async |name: &str, asked: &str| {
        let downloads = downloads_in(folder.path(), |_| {});
        downloads.keep_pins().unwrap();
        let chart = Chart::repository(&format!("{}/charts/", server.url), name);
        let package = fetch::package(&downloads, &chart, asked, &drop).await;
        (package.map(|chart| chart.metadata().unwrap().version))
            .map_err(|error| format!("{error:?}"))
    };
    assert_eq!(get("web", "1.x").await.unwrap(), "1.1.0");
    offer.lock().unwrap().0.push("1.2.0");
    assert_eq!(get("web", "1.x").await.unwrap(), "1.1.0");
    assert_eq!(server.heads().len(), 2);
    let empty_cache = || fs::remove_dir_all(folder.path().join("cache")).unwrap();
    empty_cache();
    assert_eq!(get("web", "1.x").await.unwrap(), "1.1.0");
    assert_eq!(get("web", "").await.unwrap(), "1.2.0");
    assert!(get("web", "3").await.unwrap_err().contains("1.2.0, 1.1.0"));
    assert!(
        get("wbe", "")
            .await
            .unwrap_err()
            .contains("did you mean `web`")
    );
    empty_cache();
    offer.lock().unwrap().1 = "replaced";
    assert!(
        get("web", "1.x")
            .await
            .unwrap_err()
            .contains("since it was pinned")
    );
}

#[tokio::test]
async fn a_chart_is_pulled_from_a_registry_with_tls_and_tokens() {
    let folder = tempfile::tempdir().unwrap();
    let (acceptor, ca) = tls();
    let archive = chart_of("1.2.0+b", "").archive().unwrap();
    let digest = format!("sha256:{}", sha256(&archive));
    let layer = |kind: &str| json!({"mediaType": kind, "digest": digest, "size": archive.len()});
    let manifest = json!({
        "schemaVersion": 2, "config": layer("application/vnd.cncf.helm.config.v1+json"),
        "layers": [layer("application/vnd.cncf.helm.chart.content.v1.tar+gzip")],
    });
    let is_busy = std::sync::atomic::AtomicBool::new(true);
    let server = Server::start(Some(acceptor), move |_, head| {
        let ok = |body: Value| reply("200 OK", "", body.to_string().as_bytes());
        let host = head
            .lines()
            .find_map(|line| line.strip_prefix("host: "))
            .unwrap();
        let challenge = format!("www-authenticate: Bearer realm=\"https://{host}/token\"\r\n");
        match path_of(head) {
            "/token" if head.contains("Basic bWU6cHc=") => ok(json!({"token": "granted"})),
            _ if !head.contains("Bearer granted") => reply("401 No", &challenge, b""),
            "/v2/up/charts/web/tags/list" => {
                ok(json!({"name": "web", "tags": ["1.0.0", "1.2.0_b", "x"]}))
            }
            "/v2/up/charts/web/manifests/1.2.0_b" => ok(manifest.clone()),
            _ if is_busy.swap(false, std::sync::atomic::Ordering::Relaxed) => {
                reply("503 Busy", "", b"")
            }
            path if path.ends_with(&digest) => reply("200 OK", "", &archive),
            _ => reply("404 No", "", b""),
        }
    });
    let mirror = server.await.url.replace("https", "oci") + "/up";
    let get = async |password: &str| {
        let downloads = downloads_in(folder.path(), |settings| {
            settings.cas = Some(ca.clone());
            settings.mirrors = vec![("oci://up.invalid".into(), mirror.clone())];
            settings.logins.push(Credentials {
                url: mirror.clone(),
                username: "me".into(),
                password: Ok(Secret::new(password)),
            });
        });
        downloads.keep_pins().unwrap();
        fetch::package(
            &downloads,
            &Chart::new(ChartSource::Oci("oci://up.invalid/charts/web".into())),
            "^1",
            &drop,
        )
        .await
    };
    let refusal = get("no").await.unwrap_err();
    assert!(
        refusal.help.as_ref().unwrap().contains("logins"),
        "{refusal}"
    );
    assert_eq!(
        get("pw").await.unwrap().metadata().unwrap().version,
        "1.2.0+b"
    );
    let lock = fs::read_to_string(folder.path().join("cluster.lock")).unwrap();
    assert!(
        lock.contains("oci://up.invalid/charts/web:1.2.0_b"),
        "{lock}"
    );
    // Pinned and cached, so the registry is not asked.
    get("no").await.unwrap();
}

#[tokio::test]
async fn helm_comes_out_of_an_archive_laid_out_as_upstreams() {
    let mut packer = tar::Builder::new(flate2::write::GzEncoder::new(
        Vec::new(),
        Default::default(),
    ));
    for name in ["linux-arm64/LICENSE", "linux-arm64/helm"] {
        let mut header = tar::Header::new_gnu();
        header.set_size(name.len() as u64);
        packer
            .append_data(&mut header, name, name.as_bytes())
            .unwrap();
    }
    let archive = packer.into_inner().unwrap().finish().unwrap();
    let published = format!("{}  helm-v4.9.9-linux-arm64.tar.gz\n", sha256(&archive));
    let server = Server::start(None, move |_, head| {
        match path_of(head).ends_with(".sha256sum") {
            true => reply("200 OK", "", published.as_bytes()),
            false => reply("200 OK", "", &archive),
        }
    })
    .await;
    let folder = tempfile::tempdir().unwrap();
    let downloads = downloads_in(folder.path(), |settings| {
        settings.mirrors = vec![("https://get.helm.sh".into(), server.url.clone())];
    });
    let supply = helm_binary::Supply {
        version: semver::Version::new(4, 9, 9),
        catalogue: &crate::artifacts::release::Catalogue::built_in().unwrap(),
        binaries: &Default::default(),
        downloads: &downloads,
        bundled: None,
        step: &Step::detached(None, "helm", crate::base::event::Events::channel().0),
        mode: crate::base::event::Mode::Plan,
    };
    let binary = supply.binary(Arch::Arm64).await.unwrap();
    let path = supply.local(&binary).await.unwrap();
    assert_eq!(fs::read(path).unwrap(), b"linux-arm64/helm");
    assert_eq!(binary.file.sha256, sha256(b"linux-arm64/helm"));
    assert_eq!(
        path_of(&server.heads()[0]),
        "/helm-v4.9.9-linux-arm64.tar.gz.sha256sum"
    );

    // The catalogue has this one's checksum.
    let version = semver::Version::new(3, 18, 4);
    let older = helm_binary::Supply { version, ..supply };
    let impostor = older.binary(Arch::Arm64).await.map(drop);
    assert!(impostor.unwrap_err().message.contains("has the checksum"));
}

#[test]
fn secret_values_are_masked_wherever_a_chart_puts_them() {
    let secret = json!({"db": {"password": "new-pass", "pin": 42, "key": "line-one\nline-two\n"}});
    let mut config = secret.clone();
    config["tag"] = json!("v2");
    let earlier = json!({"db": {"password": "old-pass"}, "tag": "v1", "dropped": "gone-token"});
    let secrets: BTreeSet<_> = values::leaves(&secret);
    let mask = mask::Mask::new(&secrets, &[&earlier], &config);
    let mut object = json!({"kind": "42", "data": [
        "db://u:new-pass@h", "old-pass", "gone-token", "bmV3LXBhc3M=", 42, "pin=42", "k: |\n  line-two", "1420 v1 v2",
    ]});
    mask.object(&mut object);
    let expected = json!({"kind": "42", "data": [
        "db://u:********@h", "******** (earlier)", "******** (earlier)", "********", "********",
        "pin=********", "k: |\n  ********", "1420 v1 v2",
    ]});
    assert_eq!(object, expected);
}

#[test]
fn a_manifest_is_typed_as_kubernetes_types_it() {
    let manifest = "---\n# Source: a\n---\n# Source: b\nkind: A\nv: [0644, 1e+06, 22:22, y, '1', 2001-01-01]\nt: |\n  ---\n\
                    ---\nkind: List\nitems: [{kind: B}]\n";
    let expected = [
        json!({"kind": "A", "v": [420, 1e6, "22:22", true, "1", "2001-01-01"], "t": "---\n"}),
        json!({"kind": "B"}),
    ];
    assert_eq!(history::documents(manifest).unwrap(), expected);
}

#[test]
fn a_chart_with_a_huge_name_is_refused() {
    use crate::base::untar::tests::{TOO_LARGE, with_huge_name};
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, with_huge_name()).unwrap();
    let found = Package::open(file.path()).unwrap_err();
    assert!(found.to_string().contains(TOO_LARGE), "{found}");
}

#[tokio::test]
async fn a_chart_or_an_index_that_is_not_utf8_is_refused() {
    let text = b"name: web\nversion: 1.0.0\nentries: {}\nnote: caf\xe9\n";
    let package = Package([("Chart.yaml".to_owned(), text.to_vec())].into());
    let found = package.metadata().unwrap_err().to_string();
    assert!(
        found.contains("Chart.yaml:4: this line is not UTF-8"),
        "{found}"
    );
    let server = Server::start(None, move |_, _| reply("200 OK", "", text)).await;
    let folder = tempfile::tempdir().unwrap();
    let downloads = downloads_in(folder.path(), |_| {});
    downloads.keep_pins().unwrap();
    let chart = Chart::repository(&server.url, "web");
    let found = fetch::package(&downloads, &chart, "", &drop).await;
    let found = found.unwrap_err().to_string();
    assert!(
        found.contains("index.yaml:4: this line is not UTF-8"),
        "{found}"
    );
}

#[tokio::test]
async fn plain_http_is_suggested_only_for_a_registry_that_gives_no_answer() {
    let (acceptor, ca) = tls();
    for acceptor in [None, Some(acceptor)] {
        let is_plain = acceptor.is_none();
        let server = Server::start(acceptor, |_, _| reply("503 Busy", "", b"")).await;
        let folder = tempfile::tempdir().unwrap();
        let downloads = downloads_in(folder.path(), |settings| {
            settings.cas = Some(ca.clone());
            settings.retry.attempts = 2;
            if is_plain {
                settings.retry.stall = std::time::Duration::from_millis(200);
            }
        });
        let reference = format!("oci://{}/web", server.url.split_once("://").unwrap().1);
        let pulled = oci::pull(&downloads, &reference, "1.0.0", false, &drop).await;
        let help = pulled.err().unwrap().help.clone().unwrap();
        assert_eq!(help.contains("`plain_http: true`"), is_plain, "{help}");
    }
}
