//! The arguments of `apt`, `dnf` and `package`.

use crate::ansible::modules::Param;
use crate::ansible::modules::param::{choice, count, flag, list, loose_path, text};

/// Those of apt alone, the shared ones, then those of dnf alone.
pub(crate) const ALL: &[Param] = &[
    loose_path(&["deb"]),
    choice(
        &["upgrade"],
        &[
            "no", "false", "False", "yes", "true", "True", "safe", "full", "dist",
        ],
    ),
    text(&["default_release", "default-release"]),
    text(&["dpkg_options"]),
    count(&["policy_rc_d"]),
    count(&["update_cache_retries"]),
    count(&["update_cache_retry_max_delay"]),
    flag(&["autoclean"]),
    flag(&["clean"]),
    flag(&["force"]),
    flag(&["force_apt_get"]),
    flag(&["fail_on_autoremove"]),
    flag(&["only_upgrade"]),
    flag(&["allow_unauthenticated", "allow-unauthenticated"]),
    flag(&["allow_change_held_packages"]),
    flag(&["auto_install_module_deps"]),
    // Shared.
    list(&["name", "pkg", "package"]),
    choice(
        &["state"],
        &[
            "present",
            "installed",
            "latest",
            "absent",
            "removed",
            "build-dep",
            "fixed",
        ],
    ),
    flag(&["update_cache", "update-cache", "expire-cache"]),
    count(&["cache_valid_time"]),
    flag(&["install_recommends", "install-recommends"]),
    flag(&["purge"]),
    flag(&["autoremove"]),
    flag(&[
        "allow_downgrade",
        "allow-downgrade",
        "allow_downgrades",
        "allow-downgrades",
    ]),
    count(&["lock_timeout"]),
    choice(
        &["use", "use_backend"],
        &["auto", "apt", "dnf", "dnf4", "dnf5", "yum", "yum4"],
    ),
    // dnf alone.
    list(&["enablerepo"]),
    list(&["disablerepo"]),
    list(&["exclude"]),
    text(&["disable_excludes"]),
    text(&["releasever"]),
    text(&["conf_file"]),
    flag(&["disable_gpg_check"]),
    flag(&["allowerasing"]),
    flag(&["nobest"]),
    flag(&["skip_broken"]),
    flag(&["security"]),
    flag(&["bugfix"]),
    flag(&["cacheonly"]),
    flag(&["install_weak_deps"]),
    flag(&["sslverify"]),
    flag(&["update_only"]),
];

pub(crate) const APT: &[Param] = ALL.split_at(26).0;
pub(crate) const DNF: &[Param] = ALL.split_at(16).1;

#[cfg(test)]
mod tests {
    #[test]
    fn the_list_is_cut_at_the_right_places() {
        assert_eq!(super::DNF.first().unwrap().name(), "name");
        assert_eq!(super::APT.last().unwrap().name(), "use");
    }
}
