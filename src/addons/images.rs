//! The images that objects name, and moving them to a private registry.

use std::collections::BTreeSet;

use serde_json::Value;

const CONTAINER_LISTS: [&str; 3] = ["containers", "initContainers", "ephemeralContainers"];

/// `image` with `registry`, which may have a path, in place of its own. Moving twice changes nothing.
pub(crate) fn relocate(image: &str, registry: Option<&str>) -> String {
    let Some(registry) = registry.filter(|to| !image.starts_with(&format!("{to}/"))) else {
        return image.to_owned();
    };
    let (host, path) = match image.split_once('/') {
        Some((host, path)) if host.contains(['.', ':']) || host == "localhost" => (host, path),
        _ => ("docker.io", image),
    };
    match host == "docker.io" && !path.contains('/') {
        true => format!("{registry}/library/{path}"),
        false => format!("{registry}/{path}"),
    }
}

fn visit(value: &mut Value, found: &mut impl FnMut(&mut String)) {
    visit_containers(value, &mut |container| {
        if let Some(Value::String(image)) = container.get_mut("image") {
            found(image);
        }
    });
}

/// Visits each container, at any depth, so that custom resources' pods count too.
pub(super) fn visit_containers(value: &mut Value, found: &mut impl FnMut(&mut Value)) {
    match value {
        Value::Array(items) => items
            .iter_mut()
            .for_each(|item| visit_containers(item, found)),
        Value::Object(fields) => {
            for (key, field) in fields {
                match field {
                    Value::Array(list) if CONTAINER_LISTS.contains(&key.as_str()) => {
                        list.iter_mut().for_each(&mut *found);
                    }
                    _ => visit_containers(field, found),
                }
            }
        }
        _ => {}
    }
}

/// Moves the image of every container in `object`.
pub(crate) fn relocate_all(object: &mut Value, registry: Option<&str>) {
    visit(object, &mut |image| *image = relocate(image, registry));
}

pub(crate) fn named_by(object: &Value) -> BTreeSet<String> {
    let mut images = BTreeSet::new();
    visit(&mut object.clone(), &mut |image| {
        images.insert(image.clone());
    });
    images
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_image_keeps_its_path_tag_and_digest() {
        for (image, moved) in [
            (
                "quay.io/calico/node:v3",
                "r.example:5000/k8s/calico/node:v3",
            ),
            ("busybox", "r.example:5000/k8s/library/busybox"),
            (
                "docker.io/busybox:1.3",
                "r.example:5000/k8s/library/busybox:1.3",
            ),
            (
                "rancher/a@sha256:00",
                "r.example:5000/k8s/rancher/a@sha256:00",
            ),
            ("localhost/a", "r.example:5000/k8s/a"),
            ("registry.k8s.io/pause:3", "r.example:5000/k8s/pause:3"),
        ] {
            assert_eq!(relocate(image, Some("r.example:5000/k8s")), moved);
            assert_eq!(relocate(moved, Some("r.example:5000/k8s")), moved);
            assert_eq!(relocate(image, None), image);
        }
    }
}
