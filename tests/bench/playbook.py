"""Rounds of file, copy, template, lineinfile and service, by provision and by Ansible."""

import json
import re
from collections.abc import Callable, Sequence
from pathlib import Path

from lab import FORKS, Lab, booted, script
from measure import OURS, Bench, Place, Ran, expect

Tool = Callable[[Bench, str, Place, Sequence[str], int], Ran]

HOSTS = 10
OURS_PER_TURN = 3
ROOT = "/srv/bench"
TEMPLATE = "host={{ inventory_hostname }}\nround={{ number }}\npeers={{ groups['all'] | length }}\n"
INSTALL_UNIT = """
printf '[Service]\\nType=oneshot\\nRemainAfterExit=yes\\nExecStart=/bin/true\\n' \
  >/etc/systemd/system/bench@.service
"""
STOP_UNITS = "systemctl stop 'bench@*'"
LIST_UNITS = "systemctl list-units --plain --no-legend --state=active 'bench@*' | cut -d' ' -f1"


def write(folder: Path, rounds: int, inventory: str) -> None:
    tasks: list[dict[str, object]] = []
    for number in range(rounds):
        own = f"{ROOT}/{number}"
        template = {"dest": f"{own}/template", "src": "bench.j2", "mode": "0640"}
        line = {"path": f"{own}/lines", "line": f"round={number}", "create": True, "mode": "0644"}
        tasks += [
            {"file": {"path": own, "state": "directory", "mode": "0755"}},
            {"copy": {"dest": f"{own}/copy", "content": f"round {number}\n", "mode": "0600"}},
            {"template": template, "vars": {"number": number}},
            {"lineinfile": line},
            # Without facts, Ansible's `service` would gather some before each task.
            {"systemd_service": {"name": "bench@{{ inventory_hostname }}", "state": "started"}},
        ]
    play = {"hosts": "all", "become": True, "gather_facts": False, "tasks": tasks}
    (folder / "site.yml").write_text(json.dumps([play], indent=1))
    (folder / "bench.j2").write_text(TEMPLATE)
    (folder / "hosts.ini").write_text(inventory)


def changes(rounds: int) -> int:
    """On a blank host: every file, and the service once."""
    return 4 * rounds + 1


def check(lab: Lab, machine: int, roots: dict[str, str], rounds: int, peers: int) -> None:
    """`roots` says where, on `machine`, each host's files are."""
    wanted = set()
    for host, root in roots.items():
        wanted.add(f"bench@{host}.service")
        for number in range(rounds):
            own = f"{root}/{number}"
            modes = {"": 755, "/copy": 600, "/template": 640, "/lines": 644}
            wanted |= {f"{own}{name} {mode} root" for name, mode in modes.items()}
            wanted |= {f"{own}/copy:round {number}", f"{own}/lines:round={number}"}
            lines = (f"host={host}", f"round={number}", f"peers={peers}")
            wanted |= {f"{own}/template:{line}" for line in lines}
    folders = " ".join(roots.values())
    listing = f"find {folders} -mindepth 1 -printf '%p %m %u\\n'; grep -r '' {folders}; {LIST_UNITS}"
    found = lab.sh(machine, listing).splitlines()
    expect(sorted(wanted.symmetric_difference(found)), [], "what differs from the playbook")
    expect(len(found), len(wanted), "files and their lines")


def by_provision(bench: Bench, row: str, place: Place, hosts: Sequence[str], changed: int) -> Ran:
    ran = bench.provision(row, place, ["play", "-i", "hosts.ini", "site.yml", f"-f{FORKS}"])
    counts = ran.event("summary")["hosts"]
    found = {host: (own["ok"], own["changed"]) for host, own in counts.items()}
    expect(found, {host: (5 * bench.rounds, changed) for host in hosts}, "ok and changed")
    return ran


def by_ansible(bench: Bench, row: str, place: Place, hosts: Sequence[str], changed: int) -> Ran:
    (place.folder / "ansible.cfg").write_text(
        f"[defaults]\nforks = {FORKS}\ninterpreter_python = /usr/bin/python3\n"
        "[ssh_connection]\npipelining = true\n"
        f"ssh_args = -F {place.folder}/.ssh/config -o ControlMaster=auto -o ControlPersist=60s\n"
    )
    program = Path(script("ansible").strip()) / "ansible-playbook"
    ran = place.timed([program, "-i", "hosts.ini", "site.yml"])
    recap = re.findall(r"^(\S+) +: ok=(\d+) +changed=(\d+)", ran.stdout, re.MULTILINE)
    found = {host: (int(ok), int(count)) for host, ok, count in recap}
    expect(found, {host: (5 * bench.rounds, changed) for host in hosts}, "ok and changed")
    return ran


def run(bench: Bench) -> None:
    if not bench.wants("play", "play-noop"):
        return
    with booted(HOSTS, "roomy" if bench.has_peers else "blank") as lab:
        numbers = list(lab.address)
        hosts = [f"node{i}" for i in numbers]
        write(lab.operator.folder, bench.rounds, lab.lines(numbers))

        def blank() -> None:
            for i in numbers:
                lab.sh(i, f"{INSTALL_UNIT}\n{STOP_UNITS}; rm -rf {ROOT}; mkdir {ROOT}")

        def play(row: str, who: str, tool: Tool, changed: int) -> None:
            ran = tool(bench, row, lab.operator, hosts, changed)
            for i in numbers:
                check(lab, i, {f"node{i}": ROOT}, bench.rounds, HOSTS)
            bench.record(row, ran, who)

        # By turns, since the machine's speed drifts.
        tools = [(OURS, by_provision, OURS_PER_TURN)]
        tools += [("Ansible", by_ansible, 1)] if bench.has_peers else []
        for who, tool, runs in tools * bench.runs:
            for _ in range(runs):
                blank()
                if bench.wants("play") or who == OURS:
                    play("play", who, tool, changes(bench.rounds))
                else:
                    by_provision(bench, "play", lab.operator, hosts, changes(bench.rounds))
                if bench.wants("play-noop"):
                    play("play-noop", who, tool, 0)
