//! The text of the runtime's configuration: ours, the handlers, and then the user's.

use std::collections::BTreeMap;

use semver::Version;
use serde_json::{Map, Value, json};

use crate::artifacts::release::rules;
use crate::base::json::merge;
use crate::base::toml;
use crate::config::{RuntimeHandler, RuntimeLayout};

fn text(mut ours: Value, users: &Map<String, Value>) -> String {
    merge(&mut ours, &json!(users));
    format!("# Managed by provision.\n{}", toml::document(&ours))
}

pub(super) struct Containerd<'a> {
    pub layout: RuntimeLayout,
    pub version: &'a Version,
    pub oci: &'a str,
    pub pause: &'a str,
    pub restrict_oom_score: bool,
    /// By registry.
    pub logins: BTreeMap<&'a str, String>,
}

impl Containerd<'_> {
    /// The folder of its state, if the host's own containerd has the usual one.
    fn own_state(&self) -> Option<&'static str> {
        let (folder, _) = self.layout.socket().rsplit_once('/')?;
        (self.layout == RuntimeLayout::SecondContainerd).then_some(folder)
    }

    fn runc_shim(&self, binary: Option<&str>) -> Value {
        let ours = format!("{}/{}", self.layout.links(), self.oci);
        json!({
            "runtime_type": "io.containerd.runc.v2",
            "options": {
                "BinaryName": binary.unwrap_or(&ours),
                "SystemdCgroup": true,
                "Root": self.own_state().map(|state| format!("{state}/runc")),
            },
        })
    }

    fn handler(&self, handler: &RuntimeHandler) -> Value {
        let mut table = match &handler.shim {
            Some(shim) => json!({"runtime_type": shim, "runtime_path": handler.binary}),
            None => self.runc_shim(handler.binary.as_deref()),
        };
        if !handler.options.is_empty() {
            merge(&mut table, &json!({"options": handler.options}));
        }
        table
    }

    pub(super) fn text(&self, handlers: &[&RuntimeHandler], users: &Map<String, Value>) -> String {
        let mut runtimes = Map::from_iter([("runc".to_owned(), self.runc_shim(None))]);
        runtimes.extend((handlers.iter()).map(|it| (it.name.clone(), self.handler(it))));
        // Named, since some builds have other defaults.
        let cni = match rules::containerd_lists_bin_dirs(self.version) {
            true => json!({"bin_dirs": ["/opt/cni/bin"], "conf_dir": "/etc/cni/net.d"}),
            false => json!({"bin_dir": "/opt/cni/bin", "conf_dir": "/etc/cni/net.d"}),
        };
        let mut cri = json!({
            "restrict_oom_score_adj": self.restrict_oom_score,
            "containerd": {"runtimes": runtimes},
            "cni": cni,
        });
        let mut images = json!({"registry": {"config_path": self.layout.registries()}});
        for (&registry, login) in &self.logins {
            let configs = json!({registry: {"auth": {"auth": login}}});
            merge(&mut images, &json!({"registry": {"configs": configs}}));
        }
        let version = rules::containerd_config_version(self.version);
        let mut plugins = if version == 2 {
            merge(&mut cri, &json!({"sandbox_image": self.pause}));
            merge(&mut cri, &images);
            json!({"io.containerd.grpc.v1.cri": cri})
        } else {
            merge(
                &mut images,
                &json!({"pinned_images": {"sandbox": self.pause}}),
            );
            json!({"io.containerd.cri.v1.images": images, "io.containerd.cri.v1.runtime": cri})
        };
        if let Some(state) = self.own_state() {
            let apart = json!({
                "io.containerd.nri.v1.nri": {"socket_path": format!("{state}/nri.sock")},
                "io.containerd.internal.v1.opt": {"path": format!("{}/opt", self.layout.data())},
            });
            merge(&mut plugins, &apart);
        }
        let imports = [format!("{}/*.toml", self.layout.drop_ins())];
        text(
            json!({"version": version, "imports": imports, "plugins": plugins}),
            users,
        )
    }
}

/// What CRI-O reads after our own file, if there is anything.
pub(super) fn cri_o(handlers: &[&RuntimeHandler], users: &Map<String, Value>) -> Option<String> {
    let mut all = json!({});
    for handler in handlers {
        let name = handler.name.as_str();
        let mut table = json!({
            "runtime_path": handler.binary,
            "runtime_root": format!("/run/crio/{name}"),
        });
        let kind = match handler.shim {
            Some(_) => json!({"runtime_type": "vm"}),
            None => json!({"monitor_path": "/usr/local/bin/conmon", "monitor_cgroup": "pod"}),
        };
        merge(&mut table, &kind);
        merge(&mut table, &json!(handler.options));
        merge(
            &mut all,
            &json!({"crio": {"runtime": {"runtimes": {name: table}}}}),
        );
    }
    (!handlers.is_empty() || !users.is_empty()).then(|| text(all, users))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::tests::load;

    const HANDLERS: &str = "handlers: {gpu: {binary: /bin/gpu, options: {a: 1}}, \
        kata: {type: io.containerd.kata.v2, binary: /bin/shim}}";

    #[test]
    fn each_containerd_gets_its_own_layout_with_the_users_settings_over_it() {
        let config =
            "config: {plugins: {io.containerd.grpc.v1.cri: {restrict_oom_score_adj: true}}}";
        let cluster = load(&format!("runtime: {{{HANDLERS}, {config}}}\n"), "").unwrap();
        let settings = &cluster.runtime_settings;
        let (old, new) = ("io.containerd.grpc.v1.cri", "io.containerd.cri.v1.runtime");
        for (version, cri, own) in [
            (Version::new(1, 7, 0), old, "\nsandbox_image = \"pause\"\n"),
            (
                Version::new(2, 1, 0),
                new,
                ".pinned_images]\nsandbox = \"pause\"\n",
            ),
        ] {
            let containerd = Containerd {
                layout: RuntimeLayout::Containerd,
                version: &version,
                oci: "crun",
                pause: "pause",
                restrict_oom_score: false,
                logins: BTreeMap::from([("a.example.org", "login".to_owned())]),
            };
            let text = containerd.text(&Vec::from_iter(&settings.handlers), &settings.config);
            let runtimes = format!("[plugins.\"{cri}\".containerd.runtimes");
            for part in [
                own.to_owned(),
                "\nimports = [\"/etc/containerd/conf.d/*.toml\"]\n".to_owned(),
                ".registry.configs.\"a.example.org\".auth]\nauth = \"login\"\n".to_owned(),
                format!("[plugins.\"{old}\"]\nrestrict_oom_score_adj = true\n"),
                format!("{runtimes}.runc.options]\nBinaryName = \"/usr/local/bin/crun\"\n"),
                format!(
                    "{runtimes}.gpu.options]\nBinaryName = \"/bin/gpu\"\nSystemdCgroup = true\na = 1\n"
                ),
                format!(
                    "{runtimes}.kata]\nruntime_type = \"io.containerd.kata.v2\"\nruntime_path = \"/bin/shim\"\n"
                ),
            ] {
                assert!(text.contains(&part), "{part} is not in {text}");
            }
        }
    }

    #[test]
    fn cri_o_gets_a_further_file_only_for_further_settings() {
        assert_eq!(cri_o(&[], &Map::new()), None);
        let cluster = load(&format!("runtime: {{name: cri-o, {HANDLERS}}}\n"), "").unwrap();
        let settings = &cluster.runtime_settings;
        let text = cri_o(&Vec::from_iter(&settings.handlers), &settings.config).unwrap();
        for part in [
            "[crio.runtime.runtimes.gpu]\nruntime_path = \"/bin/gpu\"\n",
            "monitor_cgroup = \"pod\"\na = 1\n",
            "runtime_root = \"/run/crio/kata\"\nruntime_type = \"vm\"\n",
        ] {
            assert!(text.contains(part), "{part} is not in {text}");
        }
    }
}
