//! The images that an addon's objects need, for a cluster that cannot pull them.

use std::collections::BTreeSet;

use semver::Version;
use serde_json::Value;

use super::catalogue::{kube_vip, tools};
use super::{Faults, Part, Rendered, images};
use crate::artifacts::download::registry::Name;
use crate::artifacts::release::Arch;
use crate::artifacts::{Bundle, Contents};
use crate::base::event::Failure;
use crate::cluster::api::{items, text};
use crate::config::ChartSource;
use crate::config::Declared;
use crate::config::addon::Source;
use crate::config::entry::Facts;

const AGAIN: &str =
    "run `provision bundle create` for this file again, with the flags that made this bundle";

/// Whether the kubelet asks a registry even if the node has the image.
fn always_pulls(container: &Value) -> bool {
    match text(container, "/imagePullPolicy") {
        "" => Name::parse(text(container, "/image"))
            .is_ok_and(|name| name.tag.as_deref() == Some("latest")),
        policy => policy == "Always",
    }
}

/// The images of the containers that `wanted` picks.
fn images_of(object: &Value, wanted: fn(&Value) -> bool) -> BTreeSet<String> {
    let mut found = BTreeSet::new();
    images::visit_containers(&mut object.clone(), &mut |container| {
        let image = text(container, "/image");
        found.extend((wanted(container) && !image.is_empty()).then(|| image.to_owned()));
    });
    found
}

/// Those that a kubelet pulls if it lacks them.
pub(crate) fn pulled(object: &Value) -> BTreeSet<String> {
    images_of(object, |spec| text(spec, "/imagePullPolicy") != "Never")
}

pub(crate) fn always_pulled(object: &Value) -> BTreeSet<String> {
    images_of(object, always_pulls)
}

/// Images of pods that a controller makes later: in an argument such as `--solver-image=NAME`, or in
/// a pod that a ConfigMap holds.
pub(crate) fn hinted(object: &Value) -> BTreeSet<String> {
    let mut found = BTreeSet::new();
    images::visit_containers(&mut object.clone(), &mut |container| {
        let words = items(container, "/args").iter();
        let flags = words.filter_map(|word| word.as_str()?.split_once("-image="));
        let full = flags.filter(|(_, image)| image.contains('/') && image.contains(':'));
        found.extend(full.map(|(_, image)| image.to_owned()));
    });
    let data = object.get("data").and_then(Value::as_object);
    for held in data.iter().flat_map(|data| data.values()) {
        let held = held.as_str().filter(|yaml| yaml.contains("containers"));
        let held = held.and_then(|yaml| serde_yaml::from_str::<Value>(yaml).ok());
        let pod = held.filter(|body| text(body, "/kind") == "Pod");
        found.extend(pod.iter().flat_map(images::named_by));
    }
    found
}

fn holds(bundle: &Bundle, image: &str) -> bool {
    Name::parse(image).is_ok_and(|name| bundle.has_image(&name))
}

/// The images that a node would have to pull, though the user has not said so.
pub(crate) fn lacking(object: &Value, bundle: &Bundle) -> BTreeSet<String> {
    let Some(contents) = bundle.contents() else {
        return BTreeSet::new();
    };
    let mut images = pulled(object);
    images.retain(|image| {
        let name = Name::parse(image);
        name.is_ok_and(|name| !contents.skipped.contains(&name.to_string()))
            && !holds(bundle, image)
    });
    images
}

/// Makes the containers whose image the bundle brings do without a registry. Says whether any changed.
fn spare_pulls(object: &mut Value, bundle: &Bundle) -> bool {
    let mut has_changed = false;
    images::visit_containers(object, &mut |container| {
        if always_pulls(container)
            && holds(bundle, text(container, "/image"))
            && let Some(fields) = container.as_object_mut()
        {
            fields.insert("imagePullPolicy".into(), "IfNotPresent".into());
            has_changed = true;
        }
    });
    has_changed
}

/// Refuses an addon that `bundle` does not cover, and makes one that it does pull nothing.
pub(crate) fn fit(
    mut rendered: Rendered,
    facts: &Facts,
    bundle: Option<&Bundle>,
) -> Result<Rendered, Faults> {
    let Some((bundle, contents)) = bundle.and_then(|bundle| Some((bundle, bundle.contents()?)))
    else {
        return Ok(rendered);
    };
    let (name, mut messages) = (&rendered.addon.name, BTreeSet::new());
    let cluster = facts.cluster;
    let absent = |object: &Value| {
        let images = lacking(object, bundle).into_iter();
        images.map(|image| format!("the bundle lacks the image {image}"))
    };
    let version = &rendered.addon.version;
    if (cluster.entry::<tools::Krew>()).is_some_and(|(_, addon)| addon.name == *name) {
        let urls = Arch::ALL.map(|arch| tools::krew_archive(version, arch).0.url);
        if !contents.downloads.iter().any(|f| urls.contains(&f.url)) {
            messages.insert(format!("the bundle lacks krew {version}"));
        }
    }
    // Nodes pull from that registry, whoever loaded it.
    let has_registry = cluster.image_registry.is_some();
    if let Some(pod) = kube_vip::outline(facts).filter(|pod| pod.name == *name && !has_registry) {
        let pod = Rendered::with(pod, facts, &Default::default())?;
        messages.extend(pod.objects().flat_map(|object| absent(&object.body)));
    }
    for part in rendered.parts.iter_mut().filter(|_| !has_registry) {
        match part {
            Part::Chart(_) if contents.addons.contains(name) => {}
            Part::Chart(_) => {
                messages.insert(format!("the bundle was made without the addon {name}"));
            }
            Part::Objects(objects) => {
                for object in objects {
                    messages.extend(absent(&object.body));
                    if spare_pulls(&mut object.body, bundle) {
                        object.stamp(name);
                    }
                }
            }
        }
    }
    let fault = |message| Failure::new(message).with_help(AGAIN);
    Faults(messages.into_iter().map(fault).collect()).or(rendered)
}

/// The addresses, charts and images that an entry is made from, as far as the files tell.
fn parts_of(declared: &Declared, facts: &Facts) -> Vec<String> {
    if declared.name == tools::KREW.name {
        return Arch::ALL
            .map(|arch| tools::krew_archive(&declared.version, arch).0.url)
            .into();
    }
    let pod = kube_vip::outline(facts).filter(|pod| pod.name == declared.name);
    let Some(addon) = pod.or_else(|| declared.addon(facts).ok()) else {
        return Vec::new();
    };
    let downloads = Vec::from_iter(addon.sources.iter().filter_map(|source| match source {
        Source::Upstream { url, .. } => Some(url.clone()),
        Source::Chart(chart) => match &chart.source {
            ChartSource::Repository { name, .. } => Some(format!("/{name} {}", addon.version)),
            _ => None,
        },
        Source::Manifests(_) => None,
    }));
    if !downloads.is_empty() {
        return downloads;
    }
    let rendered = Rendered::with(addon, facts, &Default::default()).unwrap_or_default();
    let images = rendered.objects().flat_map(|object| pulled(&object.body));
    // The registry may have been replaced.
    images
        .filter_map(|image| Some(format!("/{}", image.rsplit('/').next()?)))
        .collect()
}

/// The version of an entry that a bundle was made with, where that is not the default.
/// A bundle does not state it, but the names of its downloads and images do.
pub(crate) fn bundled_version(
    declared: &Declared,
    facts: &Facts,
    contents: &Contents,
) -> Option<String> {
    let files = contents.downloads.iter();
    let files = files.map(|file| file.chart.as_ref().map_or(&file.url, |chart| &chart.asked));
    let names = Vec::from_iter(files.chain(contents.images.keys()));
    let mut found = BTreeSet::new();
    for part in parts_of(declared, facts) {
        let Some((before, after)) = part.split_once(&declared.version) else {
            continue;
        };
        let between =
            |name: &&String| Version::parse(name.strip_suffix(after)?.rsplit_once(before)?.1).ok();
        found.extend(names.iter().filter_map(between));
    }
    let is_default = |version: &Version| version.to_string() == declared.version;
    (found.last().filter(|_| !found.iter().any(is_default))).map(Version::to_string)
}

/// For a chart, whose objects are helm's to make.
pub(crate) fn pull_warning(release: &impl std::fmt::Display, image: &str) -> String {
    format!(
        "the release {release} always pulls {image}, which fails without a registry: \
         set its pull policy to IfNotPresent in the chart's values"
    )
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn finds_pulls_that_are_stated_or_implied() {
        let pod = json!({"spec": {"containers": [
            {"image": "a"}, {"image": "b:latest"}, {"image": "c:1", "imagePullPolicy": "Always"},
            {"image": "d:1"}, {"image": "e", "imagePullPolicy": "IfNotPresent"}, 7,
        ]}});
        assert_eq!(
            Vec::from_iter(always_pulled(&pod)),
            ["a", "b:latest", "c:1"]
        );
    }

    #[test]
    fn finds_the_versions_that_a_bundle_was_made_with() {
        let settings = "network: {plugin: cilium}\nartifacts: {image_registry: 'localhost:5000'}\naddons: \
            {gateway-api: {}, metrics-server: {}, krew: {}, kube-vip: {address: 192.0.2.200}, local-path: {}}";
        let cluster =
            crate::config::tests::load_with(&crate::addons::catalogue::SCHEMA, settings, "")
                .unwrap();
        let file = |url: String| json!({"url": url, "sha256": "", "size": 0});
        let github = |path| file(format!("https://github.com/kubernetes-sigs/{path}"));
        let mut chart = file(String::new());
        chart["chart"] =
            json!({"asked": "https://helm.cilium.io/cilium 1.19.6", "version": "1.19.6"});
        let image = json!({"addons": [], "manifests": {}});
        let contents = Contents {
            downloads: serde_json::from_value(json!([
                chart,
                github("gateway-api/releases/download/v1.4.1/standard-install.yaml"),
                github("krew/releases/download/v0.4.5/krew-linux_arm64.tar.gz"),
            ]))
            .unwrap(),
            images: serde_json::from_value(json!({
                "registry.k8s.io/metrics-server/metrics-server:v0.7.2": image,
                "ghcr.io/kube-vip/kube-vip:v1.0.3": image,
            }))
            .unwrap(),
            ..Contents::default()
        };
        let facts = Facts::offline(&cluster);
        let version = |declared| bundled_version(declared, &facts, &contents).unwrap_or_default();
        let found = Vec::from_iter(cluster.addons.iter().map(version));
        assert_eq!(found, ["1.19.6", "1.4.1", "0.7.2", "0.4.5", "1.0.3", ""]);
    }

    #[test]
    fn finds_images_in_arguments_and_held_pods() {
        let object = json!({
            "containers": [{"args": ["--solver-image=quay.io/a/b:1", "--pull-image=true"]}],
            "data": {"pod": "kind: Pod\nspec: {containers: [{image: busybox}]}", "x": "containers: ["},
        });
        assert_eq!(
            Vec::from_iter(hinted(&object)),
            ["busybox", "quay.io/a/b:1"]
        );
    }
}
