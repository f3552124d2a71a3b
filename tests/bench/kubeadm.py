"""The floor of an install: kubeadm.sh, on hosts like those of the cluster's rows."""

from cluster import OLD, bundle, kubectl_get
from lab import HERE, booted
from measure import Bench, expect


def run(bench: Bench) -> None:
    if not (bench.has_peers and bench.wants("install")):
        return
    size = bench.control_planes + bench.workers
    for _ in range(bench.runs):
        with booted(size) as lab:
            shape = [str(bench.control_planes), *lab.address.values()]
            ran = lab.operator.timed([HERE / "kubeadm.sh", bundle(), OLD, *shape])
            nodes = kubectl_get(lab.operator, "nodes")["items"]
            expect(len(nodes), size, "nodes that joined")
            for i in range(1, bench.control_planes + 1):
                server = f"--server=https://{lab.address[i]}:6443"
                expect(len(kubectl_get(lab.operator, server, "nodes")["items"]), size, server)
            bench.record("install", ran, "kubeadm script")
