//! What is installed.

use crate::ansible::modules::Query;
use crate::base::shell::Script;
use crate::sh;

/// Prints the package manager, then a line for each package: status, name, architecture, version
/// and what it provides.
pub(crate) const LIST: &str = r#"if command -v apt-get >/dev/null &&
  ! { command -v dnf >/dev/null && grep -Eqs '^ID(_LIKE)?=.*(rhel|fedora|centos)' /etc/os-release; }; then
  echo apt
  dpkg-query -W -f '${db:Status-Status}\t${Package}\t${Architecture}\t${Version}\t${Provides}\n'
elif command -v dnf >/dev/null; then
  echo dnf
  rpm -qa --qf 'installed\t%{NAME}\t%{ARCH}\t%{VERSION}-%{RELEASE}\t[%{PROVIDENAME},]\n'
else
  echo 'the host has neither apt-get nor dnf' >&2
  exit 1
fi"#;

pub(crate) fn installed() -> Query {
    Query::script(&Script::code(LIST))
}

pub(crate) fn deb_identity(path: &str) -> Query {
    let format = "${Package}=${Version}";
    Query::script(&sh!(
        "[ ! -f {p} ] || dpkg-deb -W --showformat {f} {p}",
        p = path,
        f = format
    ))
}

/// Prints the age of apt's lists in seconds, and `stale` if a source is newer.
pub(crate) fn lists_age() -> Query {
    Query::script(&Script::code(
        r#"echo $(($(date +%s) - $(stat -c %Y /var/lib/apt/lists || echo 0)))
for source in /etc/apt/sources.list /etc/apt/sources.list.d/*; do
  [ ! "$source" -nt /var/lib/apt/lists ] || echo stale
done"#,
    ))
}

/// Prints something if the installed version of `name` is `least` or later.
pub(crate) fn is_at_least(name: &str, least: &str) -> Query {
    Query::script(&sh!(
        r#"! dpkg --compare-versions "$(dpkg-query -W -f '${{Version}}' {})" ge {} || echo yes"#,
        name,
        least
    ))
}

/// Whether `wanted`, with or without a version or architecture, is in the listing.
pub(crate) fn is_installed(wanted: &str, listing: &str, or_provided: bool) -> bool {
    let matches =
        |pattern: &str, text: &str| glob::Pattern::new(pattern).is_ok_and(|p| p.matches(text));
    let (wanted, wanted_version) = wanted.split_once('=').unwrap_or((wanted, "*"));
    let is_rpm = listing.starts_with("dnf");
    listing.lines().any(|line| {
        let fields: Vec<&str> = line.split('\t').collect();
        let ["installed", name, arch, version, provides] = fields.as_slice() else {
            return false;
        };
        let spellings = match is_rpm {
            true => {
                let upstream = version.split('-').next().unwrap_or(version);
                vec![
                    format!("{name}.{arch}"),
                    format!("{name}-{version}"),
                    format!("{name}-{upstream}"),
                ]
            }
            false => vec![format!("{name}:{arch}")],
        };
        let is_named = *name == wanted
            || spellings.iter().any(|spelling| spelling == wanted)
            || (wanted.contains('*') && matches(wanted, name));
        let mut provided = provides
            .split(',')
            .filter_map(|p| p.split_whitespace().next());
        (is_named && matches(wanted_version, version))
            || (or_provided && wanted_version == "*" && provided.any(|name| name == wanted))
    })
}
