use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use serde_json::json;
use tokio::io::AsyncReadExt;

use super::*;
use crate::base::hash;

const KEY: &str = "/etc/kubernetes/pki/ca.key";

/// Has a snapshot's magic and trailing checksum, and `text` at `offset`.
fn snapshot_with(text: &str, offset: usize) -> Vec<u8> {
    let mut bytes = vec![0; (offset + text.len()).next_multiple_of(BLOCK)];
    bytes[16..20].copy_from_slice(&[0xED, 0xDA, 0x0C, 0xED]);
    bytes[offset..][..text.len()].copy_from_slice(text.as_bytes());
    bytes.extend(hex::decode(hash::sha256(&bytes)).unwrap());
    bytes
}

/// A backup as format 1 was first written, made without the code under test.
fn fixture(format: u32, snapshot: &[u8]) -> Vec<u8> {
    let sum = |bytes: &[u8]| json!({"size": bytes.len(), "sha256": hash::sha256(bytes)});
    let manifest = json!({
        "format": format, "cluster": "demo", "cluster_id": "x1", "created": "2026-01-02T03:04:05Z",
        "versions": {"etcd": "3.5.30"}, "revision": 42,
        "entries": {"files/etc/kubernetes/pki/ca.key": sum(b"key\n"), "snapshot.db": sum(snapshot)},
    })
    .to_string();
    let manifest_sum = format!("{}  manifest.json\n", hash::sha256(&manifest));
    let mut tar = tar::Builder::new(Vec::new());
    for (name, bytes) in [
        ("manifest.json", manifest.as_bytes()),
        ("manifest.sha256", manifest_sum.as_bytes()),
        ("files/etc/kubernetes/pki/ca.key", b"key\n"),
        ("snapshot.db", snapshot),
    ] {
        let mut header = tar::Header::new_ustar();
        header.set_size(bytes.len() as u64);
        tar.append_data(&mut header, name, bytes).unwrap();
    }
    tar.into_inner().unwrap()
}

async fn verify(folder: &Path, bytes: &[u8]) -> Result<Backup, String> {
    let path = folder.join("backup");
    fs::write(&path, bytes).unwrap();
    let verifying = async { Backup::verify(Source::new("backup", &path, &[])?).await };
    verifying.await.map_err(|problem| problem.message)
}

async fn snapshot_of(backup: &Backup) -> Vec<u8> {
    let mut bytes = Vec::new();
    backup
        .open_snapshot()
        .await
        .unwrap()
        .read_to_end(&mut bytes)
        .await
        .unwrap();
    bytes
}

#[tokio::test]
async fn format_1_opens_and_is_what_is_written() {
    let (folder, snapshot) = (tempfile::tempdir().unwrap(), snapshot_with("data", 600));
    let old = verify(folder.path(), &fixture(1, &snapshot)).await.unwrap();
    let about = old.about.clone().unwrap();
    assert_eq!((about.cluster_id.as_str(), about.revision), ("x1", 42));
    assert_eq!(old.files.get(KEY), Some("key\n"));
    assert_eq!(snapshot_of(&old).await, snapshot);

    let (mut written, files) = (Vec::new(), [DesiredFile::private(KEY, "key\n")]);
    write(
        &mut written,
        &about,
        &files,
        &old.snapshot,
        snapshot.as_slice(),
    )
    .await
    .unwrap();
    let new = verify(folder.path(), &written).await.unwrap();
    assert_eq!(snapshot_of(&new).await, snapshot);
    assert_eq!(
        (new.about.as_ref(), new.files.get(KEY)),
        (Some(&about), Some("key\n"))
    );
    assert_eq!(
        tar::Archive::new(written.as_slice())
            .entries()
            .unwrap()
            .map(Result::unwrap)
            .count(),
        4
    );

    for wrong in [&snapshot[..600], &snapshot_with("else", 600)] {
        assert!(
            write(&mut Vec::new(), &about, &files, &old.snapshot, wrong)
                .await
                .is_err()
        );
    }
}

#[tokio::test]
async fn no_truncation_or_damage_passes() {
    let (folder, snapshot) = (tempfile::tempdir().unwrap(), snapshot_with("data", 600));
    for whole in [fixture(1, &snapshot), snapshot.clone()] {
        for length in (0..whole.len()).step_by(64).chain([whole.len() - 1]) {
            assert!(
                verify(folder.path(), &whole[..length]).await.is_err(),
                "{length}"
            );
        }
        // A zero may be padding, which means nothing.
        for at in (0..whole.len()).filter(|at| whole[*at] != 0).step_by(3) {
            let mut damaged = whole.clone();
            damaged[at] ^= 0x40;
            assert!(verify(folder.path(), &damaged).await.is_err(), "{at}");
        }
    }
}

#[tokio::test]
async fn each_refusal_names_its_cause() {
    let (folder, snapshot) = (tempfile::tempdir().unwrap(), snapshot_with("data", 600));
    let mut long_name = tar::Header::new_gnu();
    long_name.set_path("manifest.json").unwrap();
    long_name.set_entry_type(tar::EntryType::GNULongName);
    long_name.set_size(3 << 30);
    long_name.set_cksum();
    for (bytes, cause) in [
        (long_name.as_bytes().to_vec(), "too large"),
        (fixture(2, &snapshot), "format 2, which is newer"),
        (fixture(1, &snapshot)[..1000].to_vec(), "truncated"),
        (
            fixture(1, &snapshot[..1024]),
            "does not end with its checksum",
        ),
        (b"age-encryption.org/v1\n".to_vec(), "encrypted"),
        (Vec::new(), "neither"),
    ] {
        let refusal = verify(folder.path(), &bytes).await.err().unwrap();
        assert!(refusal.contains(cause), "{refusal}");
    }
}

#[tokio::test]
async fn text_is_found_across_reads() {
    let (folder, text) = (tempfile::tempdir().unwrap(), "-----A+b\n(c)-----");
    let bytes = snapshot_with(text, snapshot::CHUNK + text.len() - 5);
    let backup = verify(folder.path(), &bytes).await.unwrap();
    assert!(backup.about.is_none() && backup.snapshot_contains(text).await.unwrap());
    assert!(!backup.snapshot_contains("-----AAb").await.unwrap());
}

#[tokio::test]
async fn a_file_is_private_and_replaces_nothing_unasked() {
    let folder = tempfile::tempdir().unwrap();
    let (path, unfinished) = (
        folder.path().join("b"),
        folder.path().join(".b.provision-new"),
    );
    fs::write(&unfinished, "left by a killed run").unwrap();
    let first = Destination::create(&path, &[], false).unwrap();
    assert_eq!(
        unfinished.metadata().unwrap().permissions().mode() & 0o777,
        0o600
    );
    assert!(Destination::create(&path, &[], false).is_err());

    fs::write(&path, "came meanwhile").unwrap();
    assert!(first.finish().unwrap_err().message.contains("exists"));
    assert!(Destination::create(&path, &[], false).is_err());
    assert!(Destination::create(folder.path(), &[], true).is_err());
    assert_eq!(fs::read(&path).unwrap(), b"came meanwhile");

    (Destination::create(&path, &[], true).unwrap().finish()).unwrap();
    assert!(fs::read(&path).unwrap().is_empty() && !unfinished.exists());
}

#[tokio::test]
async fn an_encrypted_backup_opens_only_whole_and_with_a_recipients_key() {
    use ::age::secrecy::ExposeSecret;

    let (folder, snapshot) = (tempfile::tempdir().unwrap(), snapshot_with("data", 200_000));
    let plain = verify(folder.path(), &fixture(1, &snapshot)).await.unwrap();
    let [(right, recipient), (wrong, _)] = ["right", "wrong"].map(|name| {
        let (key, path) = (::age::pq::Identity::generate(), folder.path().join(name));
        fs::write(&path, key.to_string().expose_secret()).unwrap();
        (path, key.to_public().to_string())
    });
    let path = folder.path().join("b.age");
    let destination = Destination::create(&path, &[recipient], false).unwrap();
    let (mut out, about) = (destination.writer().await.unwrap(), plain.about.unwrap());
    let writing = write(&mut out, &about, &[], &plain.snapshot, snapshot.as_slice());
    writing.await.unwrap();
    destination.finish().unwrap();

    let refusal = Source::new("b", &path, std::slice::from_ref(&wrong))
        .err()
        .unwrap();
    assert!(refusal.message.contains("cannot decrypt"), "{refusal}");
    let source = Source::new("b", &path, &[wrong, right]).unwrap();
    let backup = Backup::verify(source.clone()).await.unwrap();
    assert_eq!(snapshot_of(&backup).await, snapshot);
    let bytes = fs::read(&path).unwrap();
    for length in [bytes.len() - 1, bytes.len() / 2] {
        fs::write(&path, &bytes[..length]).unwrap();
        assert!(Backup::verify(source.clone()).await.is_err(), "{length}");
    }
}
