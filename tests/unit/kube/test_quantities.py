import pytest
from hypothesis import given
from hypothesis import strategies as st

from drover.kube.quantities import format_resources, parse_resources, pod_requests

GPU = "nvidia.com/gpu"


def asking(cpu=None, gpus=None, **more):
    requests = {name: str(amount) for name, amount in (("cpu", cpu), (GPU, gpus)) if amount is not None}
    return {"resources": {"requests": requests}, **more}


def sidecar(cpu):
    return asking(cpu, restartPolicy="Always")


@pytest.mark.parametrize(
    ("name", "text", "amount"),
    [
        ("cpu", "2", 2000),
        ("cpu", "250m", 250),
        ("cpu", "0.1", 100),
        ("cpu", "100u", 1),
        ("memory", "1.5Gi", 3 * 2**29),
        ("memory", "129M", 129_000_000),
        ("memory", "129e6", 129_000_000),
        ("memory", "1E3", 1000),
        ("memory", "1E", 10**18),
        ("memory", "7Ei", 7 * 2**60),
        ("memory", "1500m", 2),
        (GPU, "1k", 1000),
        (GPU, 8, 8),
    ],
)
def test_a_quantity_is_rounded_up_to_millicores_or_whole_units(name, text, amount):
    assert parse_resources({name: text}) == {name: amount}


@given(st.dictionaries(st.sampled_from(["cpu", "memory", GPU]), st.integers(0, 2**63 - 1)))
def test_formatted_resources_read_back_as_themselves(resources):
    assert dict(parse_resources(format_resources(resources))) == resources


@pytest.mark.parametrize(
    ("spec", "cpus", "gpus"),
    [
        pytest.param({}, 3, 1, id="containers add up"),
        pytest.param({"initContainers": [asking(2, 4), asking(2)]}, 3, 4, id="init containers run one by one"),
        pytest.param({"initContainers": [sidecar(1)]}, 4, 1, id="a sidecar runs beside the containers"),
        pytest.param({"initContainers": [sidecar(1), asking(5)]}, 6, 1, id="and beside later init containers"),
        pytest.param({"initContainers": [asking(5), sidecar(1)]}, 5, 1, id="but not beside earlier ones"),
        pytest.param({"initContainers": [asking(5)], "overhead": {"cpu": "1"}}, 6, 1, id="overhead comes on top"),
        pytest.param(asking(8, overhead={"cpu": "1"}), 9, 1, id="the pod's own requests replace its containers'"),
    ],
)
def test_the_requests_of_a_pod_are_computed_as_the_scheduler_computes_them(spec, cpus, gpus):
    containers = [asking(1, 1), asking(2, 0), {}]
    assert pod_requests({"containers": containers, **spec}) == {"cpu": cpus * 1000, GPU: gpus, "pods": 1}
