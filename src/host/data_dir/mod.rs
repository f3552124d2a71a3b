//! The data folder of etcd or of the runtime, and the scripts that move it.

use crate::base::shell::Script;
use crate::config::{RuntimeLayout, layout};
use crate::sh;

/// Whose data it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum DataOf {
    Etcd,
    Runtime(RuntimeLayout),
}

impl DataOf {
    pub(crate) fn unit(self) -> &'static str {
        match self {
            Self::Etcd => "etcd",
            Self::Runtime(runtime) => runtime.unit(),
        }
    }

    pub(crate) fn usual(self) -> &'static str {
        match self {
            Self::Etcd => layout::ETCD_FOLDER,
            Self::Runtime(runtime) => runtime.data(),
        }
    }

    /// What a reboot would clear.
    fn state(self) -> &'static str {
        match self {
            Self::Etcd => "",
            Self::Runtime(RuntimeLayout::Containerd) => "/run/containerd",
            Self::Runtime(RuntimeLayout::SecondContainerd) => "/run/provision-containerd",
            Self::Runtime(RuntimeLayout::CriO) => "/run/crio /run/containers/cri-o",
        }
    }

    /// Replaces each line of the role's unit that names the usual folder.
    fn drop_in(self, folder: &str) -> String {
        let service = match self {
            Self::Etcd => format!(
                "ExecStartPre=
ExecStartPre=/bin/sh -c 'test -d {folder}/member/wal || test -e {first_start}'
ExecStartPre=+/bin/chown -R etcd: {folder}/
BindPaths={folder}
ExecStart=/usr/local/bin/etcd --data-dir={folder} $EXTRA_ARGS",
                first_start = layout::ETCD_FIRST_START
            ),
            Self::Runtime(second @ RuntimeLayout::SecondContainerd) => format!(
                "ExecStart={}/containerd --config {} --address {} --root {folder} --state {}",
                second.links(),
                second.settings(),
                second.socket(),
                self.state()
            ),
            Self::Runtime(runtime) => {
                format!(
                    "ExecStart={}/{} --root {folder}",
                    runtime.links(),
                    runtime.unit()
                )
            }
        };
        format!(
            "# Managed by provision.\n[Unit]\nRequiresMountsFor={folder}\n\n[Service]\nExecStart=\n{service}"
        )
    }

    fn script(self, calls: Script) -> Script {
        sh!(
            "mode=apply unit={} usual={} state={}\n{}\n{}",
            self.unit(),
            self.usual(),
            self.state(),
            Script::code(concat!(
                include_str!("../clean/tools.sh"),
                include_str!("../clean/containerd.sh"),
                include_str!("record.sh"),
                include_str!("move.sh")
            )),
            calls
        )
    }

    /// Prints what [`Target::parse`] reads, and changes nothing.
    pub(crate) fn look_at(self, folder: &str) -> Script {
        self.script(sh!("room {to} && obstacle {to}", to = folder))
    }

    /// Ends a move that was killed, on the data that counts.
    pub(crate) fn settle(self) -> Script {
        self.script(sh!("begin"))
    }

    /// If it fails, the unit is started again where it was.
    pub(crate) fn move_to(self, folder: &str) -> Script {
        self.script(sh!("begin\nmove {} {}", folder, self.drop_in(folder)))
    }
}

/// A folder that is to take the data.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Target {
    pub free_mib: u64,
    pub size_mib: u64,
    pub needed_mib: u64,
    pub obstacle: Option<String>,
}

impl Target {
    pub(crate) fn parse(output: &str) -> Option<Self> {
        let mut lines = output.lines();
        let mut numbers = lines
            .next()?
            .split(' ')
            .map(|word| word.parse::<u64>().ok());
        Some(Self {
            free_mib: numbers.next()??,
            size_mib: numbers.next()??,
            needed_mib: numbers.next()??,
            obstacle: lines.next().map(str::to_owned),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn etcds_drop_in_keeps_up_with_its_unit() {
        let unit = include_str!("../../../roles/etcd/templates/etcd.service.j2");
        let drop_in = DataOf::Etcd.drop_in(layout::ETCD_FOLDER);
        let is_replaced =
            |line: &&str| line.starts_with("ExecStart") || line.contains(layout::ETCD_FOLDER);
        for line in unit.lines().filter(is_replaced) {
            let line = line.split("{{").next().unwrap();
            assert!(drop_in.contains(line), "{line}");
        }
    }
}
