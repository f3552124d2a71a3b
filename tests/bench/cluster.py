"""One cluster, installed, left alone, upgraded and grown. kubectl is the witness."""

import json
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import picture
from lab import HERE, Lab, bare_ssh, booted, script
from measure import Bench, Place, Ran, expect, output

OLD, NEW = "1.33.4", "1.34.3"
ROUND_TRIP_SECONDS = 0.1
FIRST_RELAY_PORT = 2200
CHANGING = ("install", "upgrade", "add-worker")
UNCHANGING = {"noop": "apply", "plan": "plan"}


def bundle() -> Path:
    return Path(script("hosts", "bundle-dir", OLD, NEW).strip())


def kubectl_get(place: Place, *words: str) -> Any:
    program = bundle() / "files/kubectl" / NEW / "amd64/kubectl"
    command = place.command([program, "--kubeconfig=admin.conf", "get", "-ojson", *words])
    return json.loads(output(command))


class Cluster:
    def __init__(self, bench: Bench, lab: Lab) -> None:
        self.bench, self.lab, self.place = bench, lab, lab.operator
        self.version, self.size = OLD, bench.control_planes + bench.workers

    def describe(self) -> None:
        hosts, split = range(1, self.size + 1), self.bench.control_planes
        (self.place.folder / "hosts.ini").write_text(
            f"[kube_control_plane]\n{self.lab.lines(hosts[:split])}"
            f"[kube_node]\n{self.lab.lines(hosts[split:])}"
        )
        (self.place.folder / "cluster.yaml").write_text(
            f"apiVersion: provision/v1\nname: bench\nkubernetes: {{version: {self.version}}}\n"
            f"inventory: hosts.ini\nartifacts: {{bundle: {bundle()}}}\n"
        )

    def change(self, row: str, *words: str) -> None:
        self.describe()
        ran = self.bench.provision(row, self.place, [*words, "--yes"])
        kubeconfig = output(self.place.command([self.bench.binary, "kubeconfig"]))
        (self.place.folder / "admin.conf").write_text(kubeconfig)
        self.check()
        self.bench.record(row, ran)

    def check(self) -> None:
        def state(status: Any) -> tuple[str, bool]:
            ready = [c["status"] for c in status["conditions"] if c["type"] == "Ready"]
            return status["nodeInfo"]["kubeletVersion"].split("-")[0], ready == ["True"]

        nodes = kubectl_get(self.place, "nodes")["items"]
        found = {node["metadata"]["name"]: state(node["status"]) for node in nodes}
        wanted = {f"node{i}": (f"v{self.version}", True) for i in range(1, self.size + 1)}
        expect(found, wanted, "the nodes")
        servers = kubectl_get(self.place, "-nkube-system", "pods", "-lcomponent=kube-apiserver")
        tags = [pod["spec"]["containers"][0]["image"].split(":")[-1] for pod in servers["items"]]
        expect(tags, [f"v{self.version}"] * self.bench.control_planes, "the API servers")
        dns = kubectl_get(self.place, "-nkube-system", "deployment/coredns")
        expect(dns["status"].get("readyReplicas", 0) > 0, True, "CoreDNS is ready")

    def unchanged(self, row: str, place: Place, command: str) -> Ran:
        ran = self.bench.provision(row, place, [command, self.place.folder / "cluster.yaml"])
        summary = ran.event("summary")
        expect((summary["changed"], summary.get("unknown", 0)), (0, 0), "changes and unknowns")
        compared = [host for host, counts in summary["hosts"].items() if counts["ok"] > 0]
        expect(len(compared), self.size, "hosts that were compared")
        return ran

    def leave_alone(self, row: str, place: Place, command: str) -> None:
        for _ in range(self.bench.quick_runs):
            self.bench.record(row, self.unchanged(row, place, command))
            if self.bench.has_peers:
                self.bench.record(row, bare_ssh(place, self.addresses()), "ssh true")

    def addresses(self) -> list[str]:
        return list(self.lab.address.values())[: self.size]

    @contextmanager
    def from_afar(self, name: str) -> Iterator[Place]:
        ports = dict(enumerate(self.addresses(), FIRST_RELAY_PORT))
        config = "".join(
            f"Host {address}\n  HostName 127.0.0.1\n  Port {port}\n  HostKeyAlias {address}\n"
            for port, address in ports.items()
        )
        place = self.lab.place(name, config)
        routes = [f"{port}={address}" for port, address in ports.items()]
        words = [sys.executable, str(HERE / "relay.py"), str(ROUND_TRIP_SECONDS), *routes]
        pipe = subprocess.PIPE
        with subprocess.Popen(place.command(words), stdin=pipe, stdout=pipe, text=True) as relay:
            assert relay.stdin and relay.stdout
            expect(relay.stdout.readline(), "ready\n", "the relay")
            yield place
            relay.stdin.close()
            logins = relay.stdout.read().split()
        fewest = self.bench.quick_runs * (1 + self.bench.has_peers)
        relayed = [address for address in ports.values() if logins.count(address) >= fewest]
        expect(relayed, self.addresses(), "hosts that every run reached through the relay")


def run(bench: Bench) -> None:
    if not bench.wants(*CHANGING, *UNCHANGING, *(f"{row}-delay" for row in UNCHANGING)):
        return
    bundle()
    for number in range(bench.runs if bench.wants(*CHANGING) else 1):
        with booted(bench.control_planes + bench.workers + bench.wants("add-worker")) as lab:
            cluster = Cluster(bench, lab)
            cluster.change("install", "apply")
            if bench.can_trace:
                (bench.out / "install.svg").write_text(picture.draw(bench.trace_of("install")))
            for row, command in UNCHANGING.items() if number == 0 else ():
                if bench.wants(row):
                    cluster.leave_alone(row, cluster.place, command)
                if bench.wants(f"{row}-delay"):
                    with cluster.from_afar(row) as place:
                        cluster.leave_alone(f"{row}-delay", place, command)
            if bench.wants("upgrade"):
                cluster.version = NEW
                cluster.change("upgrade", "upgrade")
            if bench.wants("add-worker"):
                cluster.size += 1
                cluster.change("add-worker", "node", "add", f"node{cluster.size}")
