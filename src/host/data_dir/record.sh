# shellcheck shell=sh
# Where a unit keeps its data. One drop-in tells both systemd and us, so the two cannot disagree.

data_drop_in() { echo "/etc/systemd/system/$1.service.d/00-provision-data.conf"; }

# data_dir UNIT: nothing for the usual folder.
data_dir() { sed -n 's|^RequiresMountsFor=/|/|p' "$(data_drop_in "$1")" 2>/dev/null; }

# From before a move until its end, this file holds `1 FROM TO`.
move_record() { echo "/var/lib/provision/moving-$1"; }
