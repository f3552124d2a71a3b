"""`validate` and `graph` for large inventories, with no network at all."""

import re
import tempfile
from pathlib import Path

from measure import Bench, Place, expect

SIZES = (500, 5000)
CLUSTER = """apiVersion: provision/v1
name: bench
kubernetes: {version: 1.34.3}
inventory: hosts.ini
network: {pods: 10.128.0.0/10, services: 10.96.0.0/16}
"""


def describe(folder: Path, size: int) -> None:
    lines = [f"node{i} ansible_host=10.77.{i // 250}.{i % 250 + 1} rack=r{i // 40}" for i in range(size)]
    groups = ["[kube_control_plane]", *lines[:3], "[kube_node]", *lines[3:]]
    (folder / "hosts.ini").write_text("\n".join(groups) + "\n")
    (folder / "cluster.yaml").write_text(CLUSTER)


def run(bench: Bench) -> None:
    for command, size in ((command, size) for command in ("validate", "graph") for size in SIZES):
        row = f"{command}-{size}"
        if not bench.wants(row):
            continue
        with tempfile.TemporaryDirectory() as folder:
            place = Place(["unshare", "--net"], Path(folder))
            describe(place.folder, size)
            for _ in range(max(bench.runs, 3)):
                ran = place.timed([bench.binary, command])
                if command == "validate":
                    expect(f"{size} hosts" in ran.stdout, True, f"every host in {ran.stdout!r}")
                else:
                    expect(len(re.findall(r'"node\d+: kubelet"', ran.stdout)), size, "hosts drawn")
                bench.record(row, ran)
