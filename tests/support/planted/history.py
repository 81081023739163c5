"""A made-up history of a cluster, for the invariant checker to judge."""

import copy
import json
from collections import defaultdict

from drover.lab.clouds.models import LedgerEntry
from drover.lab.invariants.evidence import AuditedWrite, ObjectChange, OtherTools
from drover.lab.invariants.leftovers import find_leftovers
from drover.lab.invariants.replay import find_violations
from drover.lab.kube import objects
from drover.lab.manifests import nodes, workloads
from drover.model.common import marks

START = 1_800_000_000
REFUSED_BY_DROVER = 'admission webhook "evictions.gpu-drover.io" denied the request: Drover is moving the pod.'


def operation_mark(run):
    return {"operation": {"run_id": run}}


def merged(item, patch):
    item = dict(item)
    for key, value in patch.items():
        if value is None:
            item.pop(key, None)
        else:
            item[key] = merged(item.get(key, {}), value) if isinstance(value, dict) else value
    return item


def annotated(values):
    texts = {key: value if isinstance(value, str | None) else json.dumps(value) for key, value in values.items()}
    return {"metadata": {"annotations": texts}}


def owned_by(kind, name, controller=True):
    return {"metadata": {"ownerReferences": [{"kind": kind, "name": name, "uid": name, "controller": controller}]}}


class FakeHistory:
    """A cluster's history, in which each object's name is also its UID."""

    def __init__(self):
        self.changes, self.writes, self.ledger, self.now, self._items = [], [], [], START, {}
        self.evictions_by_others = []
        for name in ("source", "spare"):
            self.add(nodes.node(name))
        self.edit("source", {"spec": {"providerID": "Cloud://1"}})

    def add(self, manifest, *patches, namespace="work"):
        scope = None if manifest["kind"] in ("Node", "PersistentVolume") else namespace
        identity = {"metadata": {"uid": objects.name(manifest), "namespace": scope}}
        identity["metadata"]["creationTimestamp"] = objects.timestamp(self.now)
        for patch in (identity, *patches):
            manifest = merged(manifest, patch)
        self._record(manifest)

    def drover_adds(self, manifest):
        self.add(manifest)
        self._write("create", objects.name(manifest), "", manifest, version=len(self.changes))

    def pod(self, name, *patches, on="source", ready=True, namespace="work", **options):
        manifest = workloads.pod(name, pod_spec={"nodeName": on}, **options)
        self.add(manifest, self.readiness(ready), *patches, namespace=namespace)

    def readiness(self, ready):
        condition = {"type": "Ready", "status": str(ready), "lastTransitionTime": objects.timestamp(self.now)}
        return {"status": {"phase": "Running", "conditions": [condition]}}

    def edit(self, name, *patches):
        item = self._items[name]
        for patch in patches:
            item = merged(item, patch)
        self._record(item)

    def drover_edits(self, name, *patches, subresource=""):
        self.edit(name, *patches)
        self._write("patch", name, subresource, {"metadata": {"uid": name}}, version=len(self.changes))

    def slots(self, *runs, limit=1):
        data = {
            "slots": json.dumps(
                {"limit": limit, "holders": [{**operation_mark(run), "node": "source"} for run in runs]}
            )
        }
        return {"kind": "ConfigMap", "metadata": {"name": "budget", "labels": {marks.BUDGET_OF: ""}}, "data": data}

    def claim(self, policy="graceful", allow=(), run="one", **more):
        self.add(self.slots(run))
        self.drover_edits(
            "source", annotated({marks.CLAIM: {**operation_mark(run), "policy": policy, "allow": allow, **more}})
        )

    def evict(self, name, **fields):
        self._write("create", name, "eviction", {"deleteOptions": {"preconditions": {"uid": name}}}, **fields)
        self.edit(name, {"metadata": {"deletionTimestamp": objects.timestamp(self.now)}})

    def other_tool_evicts(self, name, status=429, message=REFUSED_BY_DROVER, uid=None):
        """Record another tool's request, and the answer that it got. The pod is left as it is."""
        body = {"deleteOptions": {"preconditions": {"uid": uid}}}
        fields = {"status": status, "message": message, "sent_at": self.now, "done_at": self.now}
        self.evictions_by_others.append(AuditedWrite("create", "pods", "eviction", "work", name, body, **fields))

    def delete(self, name):
        self._write("delete", name, "", {"preconditions": {"uid": name}})
        self.remove(name)

    def remove(self, name):
        self._record(self._items[name], deleted=True)

    def record_cloud_action(self, deed, **fields):
        """Record the cloud action on the machine of `source`, one second from now."""
        self.now += 1
        self.ledger.append(
            LedgerEntry(deed, "pool", "i-1", "cloud://1", **{"at": self.now, "requested_at": self.now, **fields})
        )
        self.now += 1

    def violations(self, announced=()):
        """Return the violations. The changes are given to the checker kind by kind, not in order, as watches do."""
        shuffled = sorted(self.changes, key=lambda change: change.resource)
        return find_violations(shuffled, self.writes, announced, self.ledger, OtherTools(self.evictions_by_others))

    def broken(self, announced=()):
        return [violation.invariant for violation in self.violations(announced)]

    def leftovers(self):
        latest = {(change.resource, objects.name(change.item)): change for change in self.changes}
        items = defaultdict(list)
        for change in latest.values():
            if not change.deleted:
                items[change.resource].append(change.item)
        return find_leftovers(items)

    def _record(self, item, deleted=False):
        item = copy.deepcopy(item)
        item["metadata"]["resourceVersion"] = str(len(self.changes) + 1)
        self._items[objects.name(item)] = item
        self.changes.append(ObjectChange(f"{item['kind'].lower()}s", item, deleted, self.now))

    def _write(self, verb, name, subresource, body, **fields):
        item = self._items[name]
        target = (f"{item['kind'].lower()}s", subresource, item["metadata"].get("namespace", ""), name)
        self.writes.append(AuditedWrite(verb, *target, body, **{"sent_at": self.now, "done_at": self.now, **fields}))


def expected_violations(kept, invariant):
    return [] if kept else [invariant]
