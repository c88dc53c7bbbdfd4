"""The faults that a test can inject. An empty string matches everything."""

from dataclasses import dataclass
from typing import Any

# Of the calls that match `action` (a name, or "write" for any that changes something) and the access
# `key`, a wire fault passes over `skip` and then hits `count`, one in `every`.
WIRE = {"action": "", "key": "", "skip": 0, "count": 10**6, "every": 1}

INJECTED = "The test injected this failure."

KNOWN: dict[str, dict[str, Any]] = {
    # The call is refused; with `after`, only once it has taken effect.
    "error": WIRE | {"code": "InternalError", "message": INJECTED, "after": False},
    # The call works, and the connection closes with no reply.
    "lost-reply": WIRE | {"count": 1},
    # The call waits, before or after it takes effect, until the test releases it.
    "hold": WIRE | {"count": 1, "after": False},
    # A pool holds `room` instances.
    "no-capacity": {"type": "", "zone": "", "market": "", "region": "", "room": 0},
    "quota": {"family": "", "market": "", "region": "", "vcpus": 0},
    # A spot request counts against the quota for this long after its instance has ended, unless it is cancelled.
    "late-close": {"seconds": 30.0},
    # Every spot instance has the launch index 0.
    "same-index": {},
    # A zone has this spot placement score; the others have 1.
    "spot-score": {"zone": "", "score": 9},
    # A capacity reservation, or a block that ends at this Unix time.
    "reservation": {"id": "", "type": "", "zone": "", "count": 1, "state": "active", "block_ends": 0},
    "on-demand-price": {"type": "", "price": 1.0},
    # The account is on AWS's Free plan.
    "free-plan": {},
    # New instances and groups are unknown and unlisted for a while.
    "lag": {"seconds": 3.0, "groups": True},
    # Listings start with an empty page that has a token.
    "pages": {"size": 2},
    # Instances claim to have been launched `backdate` seconds ago; replies are dated `ahead`.
    "clock": {"backdate": 0, "ahead": 0},
    "slow-shutdown": {"seconds": 3.0},
    # A volume stays attached to its terminated instance.
    "stuck-volumes": {},
    # On Google Cloud, spot GPUs cost this many times their usual price.
    "spot-rise": {"factor": 2.0},
    # Google's alone: an organisation forces OS Login; a launch is done but has failed, or takes its time;
    # the guest attributes name a host key that is not the node's; the startup script runs this long after sshd;
    # the guest agent replaces cloud-init's host key this long after sshd, if it may; a quota has this limit.
    "os-login": {},
    "failed-operation": {"code": "INTERNAL_ERROR", "message": INJECTED, "status": 400, "zone": ""},
    "slow-launch": {"seconds": 3.0},
    "wrong-guest-key": {},
    "late-script": {"seconds": 12.0},
    "second-key": {"seconds": 3.0, "obeys_settings": True},
    "google-quota": {"metric": "", "limit": 0},
    # Nodes count from 1 in launch order; 0 is every node.
    "missing-gpu": {"node": 1},
    "die-pending": {"node": 1, "code": "Server.InsufficientInstanceCapacity"},
    # sshd starts this long after the launch.
    "slow-boot": {"seconds": 5.0},
    # Nodes have only sshd: no systemd, and so no guard.
    "bare": {},
    # Runs as root at each boot, after the user data and before sshd. A lasting one is never cleared.
    "boot-script": {"node": 0, "script": "", "lasting": False},
}


@dataclass
class Fault:
    name: str
    options: dict[str, Any]
    seen: int = 0
    fired: int = 0

    def __getitem__(self, key: str) -> Any:
        return self.options[key]

    def matches(self, name: str, **facts: object) -> bool:
        return self.name == name and all(self[key] in ("", 0, value) for key, value in facts.items())

    def hits(self, action: str, key: str) -> bool:
        """Counts a call against a wire fault."""
        wanted = self.options.get("action")
        if wanted not in ("", action) and not (wanted == "write" and is_write(action)):
            return False
        if self["key"] not in ("", key):
            return False
        self.seen += 1
        turn = self.seen - 1 - self["skip"]
        if turn < 0 or turn % self["every"] or self.fired >= self["count"]:
            return False
        self.fired += 1
        return True


def is_write(action: str) -> bool:
    return (
        not action.rpartition(".")[2]
        .lower()
        .startswith(("describe", "get", "list", "aggregatedlist", "wait", "capacityhistory", "testiam"))
    )


def make(name: str, **options: Any) -> Fault:
    if unknown := set(options) - set(KNOWN[name]):
        raise ValueError(f"{name} does not take {sorted(unknown)}")
    return Fault(name, KNOWN[name] | options)
