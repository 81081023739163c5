"""Made-up traces of node faults."""

import json

GPU = {"Level": "Hardware Failure", "Class": "GPU", "Desc": "Double bit error"}
CABLE = {"Level": "Hardware Failure", "Class": "Cable", "Desc": "Link down"}
FAN = {"Level": "Hardware Failure", "Class": "Fan", "Desc": "Too slow"}
UNKNOWN = {"Level": "Other Failure", "Class": "Unknown", "Desc": "Nobody knows"}


def event(node, day, what, kind=GPU):
    return {"node_id": node, "event_time": day, "event_type": f"fault_{what}", "fault_type": kind}


def events_of(*faults):
    """Return the faults' events in order. Each fault is a node, a first day, a last day and a type."""
    events = [
        event(node, day, what, kind)
        for node, *days, kind in faults
        for day, what in zip(days, ("start", "end"), strict=True)
    ]
    return sorted(events, key=lambda entry: entry["event_time"])


def write_trace(folder, events):
    path = folder / "trace.json"
    path.write_text(json.dumps(events, indent=1))
    return path
