import pytest


@pytest.fixture
def plan_to_zero(runbooks, pool):
    """The plan that takes the pool to zero, which is also what each round of releases gets."""

    def plan(request):
        release = pool.candidates(skip=request.failed)
        group = {"group": "h100", "has_pool": True, "pools": ["h100-a"], "size": len(pool.nodes)}
        return {"groups": [group | {"going": len(release), "release": release, "blocked": len(request.failed)}]}

    pool.nodes = ["gpu-1", "gpu-2"]
    runbooks.fakes |= dict.fromkeys(("prepare_round", "plan_deletion", "plan_hibernation"), plan)
    return plan
