"""This release reads, without loss, what any release wrote on Kubernetes objects and the files that people wrote."""

import json
import re
from copy import deepcopy
from dataclasses import fields

import pytest

from drover.kube.budgets.halt import HaltStore
from drover.kube.budgets.slots import NodeBudgetStore
from drover.kube.decode.meta import read_mark
from drover.kube.decode.nodes import RECORD_ANNOTATIONS
from drover.kube.drain.ledger import CapacityLedger
from drover.kube.jobs.hibernated_jobs import HibernationMark
from drover.kube.kinds import GROUPS, JOB_RECORDS, JOBS, NODES, PODS
from drover.kube.recovery.group_copies import GroupCopies
from drover.lab.clouds.fake_api import SECRET
from drover.model.common import marks
from drover.model.drain.pod_marks import OperationMark
from drover.model.jobs.moves import job_record_name
from tests.upgrades import record
from tests.upgrades.files import meaning
from tests.upgrades.saved import ROOT, files_of, releases, section, text_of
from tests.upgrades.taking import written_on
from tests.upgrades.wholeness import lost


def saved(name):
    return [entry for release in releases() for part in section(release, name) for entry in part]


class Holding:
    """An API server with one object."""

    def __init__(self, item):
        self._item = item

    async def find(self, path):
        return self._item if path.endswith(f"/{self._item['metadata']['name']}") else None

    async def items(self, _, labelSelector):
        return [self._item] if labelSelector in self._item["metadata"].get("labels", {}) else []


def of_node(item):
    node = NODES.decode(item)
    record = node.record
    read = {name: getattr(record, field) for field, name in RECORD_ANNOTATIONS.items()}
    read |= {marks.FENCE_PREFIX + fence.key: fence for fence in record.fences}
    read |= {marks.STAGE: record.stage, marks.PROTECTION: str(record.protected).lower()}
    read |= {marks.OUR_CORDON: str(node.cordon_is_ours).lower(), marks.OUR_VETOES: ",".join(node.our_keep_marks)}
    return {**node.labels, **read}


def of_marked(decoded, item, *more):
    """Match each annotation that is a JSON object to the decoded mark that loses the least of it."""
    read = [mark for field in fields(decoded) if isinstance(mark := getattr(decoded, field.name), OperationMark)]
    read += filter(None, more)
    return {
        key: min(read, key=lambda mark: len(lost(value, mark)), default=None) if isinstance(value, dict) else value
        for key, value in written_on("", item).items()
    }


async def of_config_map(item):
    server, meta = Holding(item), item["metadata"]
    read = dict(meta.get("labels", {}))
    read["slots"] = (await NodeBudgetStore(server, "").all()).get(read.get(marks.BUDGET_OF))
    read |= {booking.operation.key: booking for booking in (await CapacityLedger(server, "").read()).bookings}
    if copy := (await GroupCopies(server, "").all()).get(read.get(marks.COPY_OF)):
        read |= {**item["data"], "group": copy}
    if halt := await HaltStore(server, "").read():
        read |= vars(halt)
    if (move := JOB_RECORDS.decode(item).move) and job_record_name(move.job) == meta["name"]:
        read |= {"move": move, marks.JOB_MOVE: move.mark.key}
    return read


async def lost_of(resource, item):
    match resource:
        case "nodes":
            read = of_node(item)
        case "pods":
            read = of_marked(PODS.decode(item), item)
        case "jobs":
            read = of_marked(JOBS.decode(item).job, item, read_mark(item, marks.HIBERNATED, HibernationMark))
        case "configmaps":
            read = await of_config_map(item)
        case _:
            group = GROUPS.decode(item)
            read = {"spec": group.spec, "status": group.status}
    return [f"{resource}/{item['metadata']['name']}: {problem}" for problem in lost(written_on(resource, item), read)]


async def test_every_saved_object_is_read_whole():
    assert [fault for entry in saved("objects") for fault in await lost_of(**entry)] == []


def test_the_saved_objects_have_each_kind_of_record():
    found = {key for entry in saved("objects") for key in written_on(**entry)}
    on_nodes = [*RECORD_ANNOTATIONS.values(), marks.STAGE, marks.PROTECTION, marks.OUR_CORDON, marks.OUR_VETOES]
    on_pods = [marks.DETACHED, marks.RESERVATION, marks.PULL, marks.VALIDATION, marks.CHECKPOINT_REQUESTED]
    others = [marks.SUSPENDED_BY, marks.HIBERNATED, "slots", "move", "reason", "status"]
    newer_than_every_release = {marks.LOCAL_DATA}
    assert {key for key in (*on_nodes, *on_pods, *others) if key not in found} == newer_than_every_release
    assert any(key.startswith(marks.FENCE_PREFIX) for key in found)


def test_every_saved_file_means_what_it_meant():
    files = saved("files")
    assert {entry["kind"] for entry in files} == {"manifest", "settings", "tokens"}
    assert [
        fault for entry in files for fault in lost(entry["means"], meaning(entry["kind"], entry["text"]), entry["name"])
    ] == []


def test_a_recording_says_nothing_of_the_machine_that_made_it():
    folders = r"(?<![\w/])/(tmp|home|root|Users)/(?!kubernetes/)\w"  # GKE keeps the driver in /home/kubernetes
    private = re.compile(rf'{SECRET}|"identity": |{folders}|site-packages')
    paths = [path for release in releases() for path in files_of(release)]
    assert [(path.name, found[0]) for path in paths if (found := private.search(text_of(path)))] == []
    assert record.leaks(json.dumps({"trace": f"File {ROOT}/x.py", "key": SECRET})) != []


@pytest.mark.parametrize(("words", "refusal"), [([], "is recorded already"), (["--only", "holds"], "recorded already")])
def test_a_release_is_not_recorded_twice_unasked(capsys, words, refusal):
    with pytest.raises(SystemExit):
        record.main([releases()[0].name, *words])
    assert refusal in capsys.readouterr().err


@pytest.mark.parametrize(
    ("resource", "old", "new", "fault"),
    [
        ("nodes", r"\"stage_since\"", r"\"staged\"", "is read as null"),
        ("nodes", r"\"provisional\"", r"\"for_now\"", "Hold does not know `for_now`"),
        ("nodes", marks.REPAIRS, f"{marks.REPAIRS}-tried", "repairs-tried is dropped"),
        ("pods", marks.DETACHED, f"{marks.DETACHED}-by", "is read as null"),
        ("configmaps", r"\"holders\"", r"\"owners\"", "NodeBudgetState does not know `owners`"),
        ("nodegroups", '"hibernation"', '"sleep"', "GroupStatus does not know `sleep`"),
        ("nodegroups", '"minNodes"', '"least"', "least is dropped"),
    ],
)
async def test_a_field_that_this_release_no_longer_read_would_be_found(resource, old, new, fault):
    item = next(
        entry["item"]
        for entry in saved("objects")
        if entry["resource"] == resource and old in json.dumps(entry["item"])
    )
    earlier = json.loads(json.dumps(item).replace(old, new))
    assert any(fault in problem for problem in await lost_of(resource, earlier))


def test_a_file_whose_meaning_had_changed_would_be_found():
    file = deepcopy(next(entry for entry in saved("files") if entry["kind"] == "manifest"))
    file["means"][0]["spec"]["autoRepair"] = "sometimes"
    [fault] = lost(file["means"], meaning("manifest", file["text"]))
    assert "autoRepair was" in fault
