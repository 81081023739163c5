import pytest

from drover.lab import lab_marks
from drover.lab.kube import objects
from drover.lab.kube.mirror import Mirror


@pytest.mark.parametrize(("text", "amount"), [("250m", 250), ("2", 2000), ("1Ki", 1_024_000), ("1e3", 1_000_000)])
def test_quantities_are_read_in_thousandths(text, amount):
    assert objects.thousandths(text) == amount


def test_a_pod_needs_its_largest_init_step_or_its_containers_with_their_sidecars():
    def asking(cpu, **more):
        return {"resources": {"requests": {"cpu": cpu}}, **more}

    steps = [asking("1", restartPolicy="Always"), asking("4")]
    assert objects.requests({"spec": {"initContainers": steps, "containers": [asking("2")]}})["cpu"] == 5000
    assert objects.requests({"spec": {"initContainers": steps, "containers": [asking("6")]}})["cpu"] == 7000


@pytest.mark.parametrize("text", ["soon", "-1", "nan", ""])
def test_an_annotation_that_is_no_number_is_ignored(text):
    assert (
        lab_marks.number({"metadata": {"annotations": {lab_marks.STOP_SECONDS: text}}}, lab_marks.STOP_SECONDS) is None
    )


def test_a_fresh_list_reports_what_a_broken_watch_missed():
    def item(name, uid, version):
        return {"metadata": {"name": name, "uid": uid, "resourceVersion": str(version)}}

    told = []
    mirror = Mirror(None, "", lambda changed, deleted: told.append((objects.uid(changed), deleted)))
    mirror.on_list_page(
        [item("same", "a", 1), item("gone", "b", 2), item("reborn", "c", 3)], first=True, last_version="3"
    )
    told.clear()
    mirror.on_list_page([item("same", "a", 1), item("reborn", "d", 8)], first=True, last_version="9")
    assert told == [("c", True), ("d", False), ("b", True)]
