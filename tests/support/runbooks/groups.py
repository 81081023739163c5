"""Fakes for the runbooks on groups: a pool that sells and releases whatever it is asked to."""

from tests.support.runbooks.harness import wait_forever
from tests.support.runbooks.nodes import RELEASE, blocker, node_ref

GROUP = {"group": "h100"}
GROUP_LOOKUP = {
    "find_group": lambda lookup: {"operation": lookup.operation, "group": {"name": lookup.group}, "revision": "r1"},
    "find_groups": lambda lookup: {
        "operation": lookup.operation,
        "groups": [{"name": name} for name in lookup.groups],
        "revision": "r1",
    },
    "note_on_group": None,
    "tell": None,
}


def machine(node, state="ready"):
    return {"id": f"i-{node}", "node": node, "state": state}


def candidate(node, *, joined=True):
    """Return a machine that a scale-down has chosen to release."""
    return {"machine": f"i-{node}", "node": node_ref(node) if joined else None, "why": "it is idle"}


def scaled_up(*nodes, size=None, **fields):
    """Return the progress of a scale-up that has provisioned these nodes, and needs no more."""
    size = len(nodes) if size is None else size
    bought = {"bought": [machine(node) for node in nodes], "bought_count": len(nodes)}
    return {"earlier": [], "size": size, "ready": size, **bought, "enough": True, "done": True, **fields}


def sold_out(*nodes, size=None, code="OutOfStock"):
    """Return the progress of a scale-up that has given up after provisioning these nodes."""
    return scaled_up(*nodes, size=size, enough=False, given_up=True, shortage=blocker(code, "The cloud has no more."))


def history(runbooks):
    """Return the actions that were written to the group's history."""
    return [note.action for note in runbooks.inputs("note_on_group")]


class FakePool:
    def __init__(self, runbooks, size=3):
        self.nodes = [f"gpu-{number}" for number in range(1, size + 1)]
        self.unjoined = set()  # the names of machines that have no Node
        self.batch_size = 100
        runbooks.fakes |= GROUP_LOOKUP | RELEASE
        runbooks.fakes |= {
            "plan_scale": self.plan_scale,
            "take_turn": lambda lock: len(self.nodes) + lock.more if lock.count is None else lock.count,
            "grow_pool": self.grow,
            "stop_growing": lambda round: round.growth,
            "await_replacement": wait_forever,
            "release_machine": lambda release: self.remove(release.machine.id),
            "release_stray": lambda release: self.remove(release.machine),
        }

    def candidates(self, skip=(), only=()):
        chosen = [name for name in self.nodes if f"i-{name}" not in skip and (not only or f"i-{name}" in only)]
        return [candidate(name, joined=name not in self.unjoined) for name in chosen]

    def plan_scale(self, scale):
        surplus = min(max(len(self.nodes) - scale.count, 0), self.batch_size)
        release = self.candidates(scale.skip, scale.only)[:surplus]
        return {"group": scale.target.group.name, "size": len(self.nodes), "count": scale.count, "release": release}

    def grow(self, round):
        new = [f"new-{number + 1}" for number in range(round.size - len(self.nodes))]
        self.nodes += new
        return scaled_up(*new, size=len(self.nodes))

    def remove(self, machine_id):
        self.nodes.remove(machine_id.removeprefix("i-"))


def group_plan(action, *, outdated=False, **fields):
    """Return the plan of an `apply`. With `outdated`, the pool has an in-place change to catch up with."""
    pool = {"name": "h100-b", "account": "aws", "region": "us-east-1", "max_nodes": 10, "spec": {}}
    pool["machine_types"] = [{"name": "p5.48xlarge", "cpus": 192, "memory_gib": 2048}]
    return GROUP | {"action": action, "pool": pool | {"outdated": {} if outdated else None}, **fields}
