"""Times provision and its peers in the lab. docs/performance.md has the method."""

import argparse
import fcntl
import os
import signal
import sys
from collections.abc import Callable
from pathlib import Path

import cluster
import kubeadm
import offline
import playbook
import scale
from lab import script
from measure import Bench, Failed
from results import ROWS, write

GROUPS: dict[str, Callable[[Bench], None]] = {
    "offline": offline.run,
    "play": playbook.run,
    "scale": scale.run,
    "cluster": cluster.run,
    "kubeadm": kubeadm.run,
}


def positive(text: str) -> int:
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def parse() -> Bench:
    parser = argparse.ArgumentParser(
        prog="tests/bench",
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        epilog="rows:\n" + "\n".join(f"  {row.name:15}{row.title}" for row in ROWS),
    )
    add = parser.add_argument
    add("rows", nargs="*", metavar="ROW", help="default: all")
    add("--binary", type=Path, required=True, help="the provision to time")
    add("--runs", type=positive, default=1, help="how often to repeat each row (default: 1)")
    add("--no-peers", action="store_true", help="leave out Ansible, kubeadm and ssh")
    add("--out", type=Path, default=Path("target/bench"), help="default: target/bench")
    add("--control-planes", type=positive, default=3, help="default: 3")
    add("--workers", type=positive, default=2, help="default: 2")
    add("--rounds", type=positive, default=10, help="of the playbook's five tasks (default: 10)")
    given = parser.parse_args()
    names = [row.name for row in ROWS]
    if unknown := [name for name in given.rows if name not in names]:
        parser.error(f"no row is named {', '.join(unknown)}; choose from {', '.join(names)}")
    if not given.binary.is_file() or not os.access(given.binary, os.X_OK):
        parser.error(f"{given.binary} is not a program")
    if os.geteuid() != 0:
        parser.error("the lab needs root: use make bench, or sudo")
    return Bench(
        binary=given.binary.resolve(),
        rows=set(given.rows or names),
        runs=given.runs,
        has_peers=not given.no_peers,
        out=given.out.resolve(),
        control_planes=given.control_planes,
        workers=given.workers,
        rounds=given.rounds,
    )


def entries(folder: Path) -> set[Path]:
    return {folder, *folder.iterdir()} if folder.is_dir() else set()


def hand_back(paths: set[Path]) -> None:
    """The results belong to whoever called sudo."""
    if "SUDO_UID" in os.environ:
        for path in paths:
            os.lchown(path, int(os.environ["SUDO_UID"]), int(os.environ["SUDO_GID"]))


def main() -> int:
    bench = parse()
    # Unwinds, so that the lab is removed.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    home = Path(script("hosts", "dir").strip()).parent.parent
    home.mkdir(parents=True, exist_ok=True)
    earlier = entries(bench.out)
    bench.out.mkdir(parents=True, exist_ok=True)
    with open(home / "bench.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        try:
            for name, run in GROUPS.items():
                try:
                    run(bench)
                except Failed as failure:
                    print(f"FAILED {name}: {failure}", file=sys.stderr)
                    bench.failures.append(f"{name}: {failure}")
        finally:
            table = write(bench)
            hand_back(entries(bench.out) - earlier)
    print(f"\n{table}\nThe results are in {bench.out}")
    return 1 if bench.failures else 0


if __name__ == "__main__":
    sys.exit(main())
