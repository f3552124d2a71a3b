"""The hosts of tests/lab, and the ways of reaching them."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from measure import Place, Ran, Words, expect, output

HERE = Path(__file__).resolve().parent
FORKS = 100


def script(name: str, *words: str, disk: str = "blank", stdin: str = "") -> str:
    settings = ["LAB_NAME=bench", f"LAB_DISK={disk}", "LAB_BACKEND=namespaces", "LAB_ROUTE_OUT="]
    return output(["env", *settings, HERE.parent / "lab" / name, *words], stdin)


class Lab:
    def __init__(self, hosts: int) -> None:
        self.folder = Path(script("hosts", "dir").strip())
        numbers = range(1, hosts + 1)
        self.address = {i: script("hosts", "address", str(i)).strip() for i in numbers}
        self.known_hosts = self.folder / "known_hosts"
        self.operator = self.place("operator")

    def place(self, name: str, ssh_config: str = "") -> Place:
        """A folder on the operator's side. Every tool logs in as its .ssh/config says."""
        folder = self.folder / name
        (folder / ".ssh").mkdir(parents=True)
        (folder / ".ssh/config").write_text(
            f"{ssh_config}Host *\n  User ops\n  IdentityFile {self.folder}/key\n"
            f"  IdentitiesOnly yes\n  UserKnownHostsFile {self.known_hosts}\n  BatchMode yes\n"
        )
        return Place(["nsenter", f"--net={self.folder}/operator.net"], folder)

    def sh(self, host: int, code: str) -> str:
        """As root, and without SSH."""
        return script("hosts", "exec", str(host), "bash", "-euo", "pipefail", stdin=code)

    def lines(self, hosts: Sequence[int]) -> str:
        """The hosts, for an inventory."""
        return "".join(f"node{i} ansible_host={self.address[i]}\n" for i in hosts)


@contextmanager
def booted(hosts: int, disk: str = "blank") -> Iterator[Lab]:
    script("hosts", "down")
    try:
        script("hosts", "up", str(hosts), disk=disk)
        yield Lab(hosts)
    finally:
        script("hosts", "down")


def bare_ssh(place: Place, addresses: Sequence[str]) -> Ran:
    """`ssh HOST true` for all at once: what a run costs before it does anything."""
    (place.folder / "addresses").write_text("\n".join(addresses) + "\n")
    each: Words = ["sh", "-c", 'ssh -n -F .ssh/config "$0" true && echo "$0"']
    ran = place.timed(["xargs", "-a", "addresses", "-n1", f"-P{FORKS}", *each])
    expect(sorted(ran.stdout.split()), sorted(addresses), "hosts that ssh reached")
    return ran
