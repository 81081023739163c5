"""A seeded day of workloads, which arrive fastest at noon."""

import math
from dataclasses import dataclass
from random import Random

HOUR = 3600
DAY = 24 * HOUR
WARM_UP = 6 * HOUR  # The cluster starts empty this long before the day that is measured.
_ARRIVALS_PER_HOUR = 8
_SWING = 0.7  # The rate of arrivals is this much above its mean at noon, and below it at midnight.
_MEDIAN_LIFE = 2.5 * HOUR
_SHARE_OF_JOBS = 0.2


@dataclass(frozen=True)
class Arrival:
    name: str
    kind: str  # A Job cannot move without downtime, so consolidation leaves it alone.
    replicas: int
    gpus: int  # Like `cpus` and `memory_gib`, this is for each replica.
    cpus: int
    memory_gib: int
    starts: float
    ends: float


def day_of_churn(seed: int) -> list[Arrival]:
    random, arrivals, now = Random(seed), list[Arrival](), float(-WARM_UP)
    while (now := now + random.expovariate(_ARRIVALS_PER_HOUR * (1 + _SWING) / HOUR)) < DAY:
        if random.random() * (1 + _SWING) > 1 - _SWING * math.cos(2 * math.pi * now / DAY):
            continue
        gpus, is_job = random.choices((1, 2, 4, 8), (45, 25, 18, 12))[0], random.random() < _SHARE_OF_JOBS
        arrival = Arrival(
            name=f"work-{len(arrivals)}",
            kind="Job" if is_job else "Deployment",
            replicas=1 if is_job else random.randint(1, 3),
            gpus=gpus,
            cpus=gpus * random.randint(4, 11),
            memory_gib=gpus * random.randint(32, 120),
            starts=now,
            ends=now + random.lognormvariate(math.log(_MEDIAN_LIFE), 1),
        )
        arrivals.append(arrival)
    return arrivals
