"""I11: local data that is lost, or left behind."""

from drover.lab.manifests import volumes
from drover.model.common import marks
from tests.support.planted import plants
from tests.support.planted.scenarios import database, job_move_history, release

DATA = {"host_paths": ["/data"]}


@plants("I11", "work/db-0 was stopped and parted from the data in hostPath /data")
def a_pod_is_moved_away_from_its_host_path(history):
    database(history, **DATA)
    history.claim("evict")
    history.evict("db-0")


@plants("I11", "work/rank-0 was stopped and parted from")
def a_job_is_moved_away_from_its_host_path(_history):
    return job_move_history(pod_options=DATA)


@plants("I11", "work/db-0 was freed from dead source, away from")
def a_dead_nodes_pods_are_freed(history):
    database(history, **DATA)
    history.claim()
    history.drover_edits("source", {"spec": {"taints": [marks.OUT_OF_SERVICE_TAINT]}})


@plants("I11", "machine i-1 was ended with the data in volume disk")
def a_machine_is_released_with_a_volume(history):
    for manifest in volumes.local_disk("disk", "source"):
        history.add(manifest)
    release(history)
