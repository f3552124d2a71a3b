"""The playbook on many small hosts, directly and through a bastion.

Each is an sshd of its own inside node1, with its own address and mounts. They share node1's
systemd. The bastion is node2, with sshd's default limits.
"""

import playbook
from lab import Lab, bare_ssh, booted
from measure import Bench, Place, expect

SIZES = (20, 200)
PORT = 2222
FIRST_ADDRESS = 30
FLEET = "/var/fleet"


def start(lab: Lab, count: int) -> dict[str, str]:
    """Gives each host's address."""
    network = lab.address[1].rpartition(".")[0]
    hosts = {f"host{i}": f"{network}.{FIRST_ADDRESS + i}" for i in range(count)}
    key = (lab.folder / "node1/host_key.pub").read_text()
    code = f"{playbook.INSTALL_UNIT}\nmkdir -p {playbook.ROOT} /var/lib/provision\n"
    for name, address in hosts.items():
        code += f"""
ip address add {address}/24 dev eth0
echo {address} {name} >>/etc/hosts  # or sudo asks DNS, and waits
mkdir -p {FLEET}/{name}
unshare --mount --uts sh -ec 'hostname {name}
  mount --bind {FLEET}/{name} {playbook.ROOT}
  mount -t tmpfs tmpfs /tmp
  mount -t tmpfs tmpfs /var/lib/provision
  /usr/sbin/sshd -o ListenAddress={address}:{PORT} -o PidFile=none' </dev/null >/dev/null
"""
    code += f"""
for _ in $(seq 300); do
  [ "$(ss -Hltn sport = :{PORT} | wc -l)" != {count} ] || exit 0
  sleep 0.1
done
echo "not every sshd listens" >&2
exit 1
"""
    lab.sh(1, code)
    with lab.known_hosts.open("a") as known:
        known.writelines(f"[{address}]:{PORT} {key}" for address in hosts.values())
    return hosts


def logins(lab: Lab, machine: int) -> list[str]:
    """Where each login so far came from, by sshd's log."""
    log = lab.sh(machine, "journalctl --sync; journalctl -o cat -t sshd -t sshd-session")
    dropped = [line for line in log.splitlines() if "drop connection" in line]
    expect(dropped, [], "connections that sshd dropped")
    return [line.split()[5] for line in log.splitlines() if line.startswith("Accepted publickey")]


def play(bench: Bench, lab: Lab, row: str, place: Place, hosts: dict[str, str]) -> None:
    inventory = "".join(f"{name} ansible_host={address}\n" for name, address in hosts.items())
    playbook.write(place.folder, bench.rounds, inventory)
    lab.sh(1, f"{playbook.STOP_UNITS}; find {FLEET} -mindepth 2 -delete")
    roots = {name: f"{FLEET}/{name}" for name in hosts}
    for name, changed in ((row, playbook.changes(bench.rounds)), (f"{row}-noop", 0)):
        before = len(logins(lab, 2))
        ran = playbook.by_provision(bench, name, place, list(hosts), changed)
        playbook.check(lab, 1, roots, bench.rounds, len(hosts))
        logins(lab, 1)
        expect(len(logins(lab, 2)) - before, int("bastion" in row), "logins to the bastion")
        bench.record(name, ran)


def run(bench: Bench) -> None:
    rows = {f"{way}-{size}": size for way in ("scale", "bastion") for size in SIZES}
    rows = {row: size for row, size in rows.items() if bench.wants(row, f"{row}-noop")}
    if not rows:
        return
    with booted(2) as lab:
        fleet = start(lab, max(rows.values()))
        bastion = f"Host {lab.address[2]}\n  Port 22\n  ProxyJump none\n"
        for row, size in rows.items():
            hosts = dict(list(fleet.items())[:size])
            jump = f"  ProxyJump {lab.address[2]}\n" if "bastion" in row else ""
            place = lab.place(row, f"{bastion}Host *\n  Port {PORT}\n{jump}")
            for _ in range(bench.runs):
                play(bench, lab, row, place, hosts)
                if bench.has_peers and not jump and bench.wants(f"{row}-noop"):
                    bench.record(f"{row}-noop", bare_ssh(place, list(hosts.values())), "ssh true")
