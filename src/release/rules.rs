//! Everything that depends on a component's version. No other module compares with a literal one.

use std::fmt;

use semver::Version;

/// A release line, such as 1.34.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Minor(pub u64, pub u64);

impl Minor {
    pub fn of(version: &Version) -> Self {
        Self(version.major, version.minor)
    }

    pub fn next(self) -> Self {
        self.plus(1)
    }

    pub fn plus(self, minors: u64) -> Self {
        Self(self.0, self.1.saturating_add(minors))
    }
}

impl fmt::Display for Minor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.0, self.1)
    }
}

/// Before it, kubeadm needs programs and options that the built-in roles do not give it.
pub const OLDEST_KUBERNETES: Minor = Minor(1, 32);

/// How many minors a kubelet or kube-proxy may be behind an API server, or apart from each other.
pub const NODE_LAG: u64 = 3;

/// The patch that every member must run before the first moves on to `next`. Earlier ones can
/// turn promoted members back into learners, or bring removed ones back.
pub fn etcd_floor(next: Minor) -> Option<Version> {
    match next {
        Minor(3, 6) => Some(Version::new(3, 5, 32)),
        Minor(3, 7) => Some(Version::new(3, 6, 11)),
        _ => None,
    }
}

/// Major, minor and patch: what a program says of itself, whoever built it.
pub fn plain(version: &Version) -> Version {
    Version::new(version.major, version.minor, version.patch)
}
