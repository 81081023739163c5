"""Fakes for the runbooks on one node. Each answers as the real activity does when nothing goes wrong."""

from tests.support.runbooks.harness import from_now, refusal, wait_forever

NODE = {"node": "gpu-1"}
DRAIN_STEPS = ["admit_drain", "move_pods"]
PASSED = {"boot_id": "boot-2", "by_agent": True}
HALTED = refusal("Halted", "Drover is halted")


def node_ref(name):
    return {"name": name, "uid": f"uid-{name}", "group": "h100"}


def move(pod="web-1", **fields):
    return {"pod": f"default/{pod}", "uid": f"uid-{pod}", "workload": "Deployment web", "method": "label", **fields}


def blocker(code, cause="Something is in the way."):
    return {"code": code, "cause": cause}


def plan(node="gpu-1", **fields):
    return {"node": node, "policy": "graceful", "pods": [move()], **fields}


def admitted(**fields):
    return {"plan": plan(**fields)}


def blocked(code="BarePod"):
    return admitted(blockers=[blocker(code)])


def surge(node="new-1"):
    return {"node": node_ref(node), "group": "h100", "at": from_now()}


def node_result(request, **fields):
    return {"node": request.target.node.name, "message": "Done.", **fields}


def for_node(name, answer, otherwise):
    """Return a fake for an activity that several nodes' workflows run, with a different answer for one node."""
    return lambda request: answer if getattr(request, "order", request).target.node.name == name else otherwise


def _machine(drain):
    return {"id": f"i-{drain.target.node.name}"}


LOOKUP = {
    "find_node": lambda lookup: {"operation": lookup.operation, "node": node_ref(lookup.name), "revision": "r1"},
    "tell": None,
}
DRAIN = LOOKUP | {
    "preview_drain": lambda drain: plan(drain.target.node.name),
    "admit_drain": lambda drain: admitted(node=drain.target.node.name),
    "move_pods": lambda round: {"moved": round.moves},
    "finish_drain": lambda end: node_result(end, cordoned=True),
    "undo_drain": [],
}
ASSIST = DRAIN | {"record_evictions": ["uid-web-1"], "renew_assist": wait_forever, "finish_assist": {}}
READINESS_GATE = {"pass_gate": PASSED, "leave_gate": None}
RELEASE = DRAIN | {"check_release": _machine, "release_machine": None}
REBOOT = DRAIN | {
    "check_reboot": lambda drain: {"order": drain, "machine": _machine(drain)},
    "check_power_cycle": None,
    "cut_power": None,
    "reboot_machine": [],
    "finish_reboot": lambda reboot: node_result(reboot.order),
}
SURGE = {"note_surge": lambda note: surge(note.bought), "is_surplus": True, "forget_surge": None}
