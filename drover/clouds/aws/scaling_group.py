"""The Auto Scaling group behind a node group. Its sizes are the true ones: EKS copies them late."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import islice

from drover.clouds.aws.api import Api, Json, tags_of
from drover.clouds.aws.errors import classify_launch_failure
from drover.model.clouds.pools import ProvisionFailure

WITHDRAWN_TAG = "gpu-drover.io/withdrawn"  # the time of the last failed launch whose request was taken back
_NOT_MEMBERS = re.compile("Terminated|Detach|(Entering)?Standby|Warmed")  # none counts toward the desired capacity
_ENDED = ("Successful", "Failed", "Cancelled")
_FAILURES_READ = 20


@dataclass(frozen=True)
class ScalingGroup:
    described: Json

    @classmethod
    def read(cls, api: Api, name: str) -> "ScalingGroup | None":
        found = api.paginate("autoscaling:DescribeAutoScalingGroups", "AutoScalingGroups", AutoScalingGroupNames=[name])
        return next(map(cls, found), None)

    @property
    def name(self) -> str:
        return str(self.described["AutoScalingGroupName"])

    @property
    def desired(self) -> int:
        return int(self.described["DesiredCapacity"])

    @property
    def tags(self) -> dict[str, str]:
        return tags_of(self.described)

    @property
    def members(self) -> list[Json]:
        return [each for each in self.described.get("Instances", []) if not _NOT_MEMBERS.match(each["LifecycleState"])]

    @property
    def live_count(self) -> int:
        return sum(not each["LifecycleState"].startswith("Terminating") for each in self.members)

    @property
    def rebalances_zones(self) -> bool:
        return all(each["ProcessName"] != "AZRebalance" for each in self.described.get("SuspendedProcesses", []))

    def in_service_ids(self, *, protected: bool) -> list[str]:
        return [
            each["InstanceId"]
            for each in self.members
            if each["LifecycleState"] == "InService" and each["ProtectedFromScaleIn"] is protected
        ]

    def tag_ref(self, key: str) -> Json:
        return {"ResourceId": self.name, "ResourceType": "auto-scaling-group", "Key": key}

    def read_failures(self, api: Api) -> list[ProvisionFailure]:
        """The latest of each kind, oldest first."""
        latest: dict[str, ProvisionFailure] = {}
        for activity in islice(self._failed_launches(api), _FAILURES_READ):
            prose = activity.get("StatusMessage") or activity["Description"]
            latest.setdefault(prose, ProvisionFailure(classify_launch_failure(prose), prose, activity["StartTime"]))
        return list(reversed(latest.values()))

    def _failed_launches(self, api: Api) -> Iterator[Json]:
        """Since the last launch that worked and the last withdrawal: AWS does not say when a size was asked for."""
        since = self._withdrawn_at()
        # Those in progress come first, then the newest.
        for activity in api.paginate(
            "autoscaling:DescribeScalingActivities", "Activities", AutoScalingGroupName=self.name
        ):
            status, description = activity["StatusCode"], activity.get("Description", "")
            if status in _ENDED and activity["StartTime"] <= since:
                return
            if description.startswith("Launching") and status in ("Failed", "Cancelled"):
                yield activity
            elif description.startswith("Launching a new EC2 instance: i-"):
                since = max(since, activity["StartTime"])

    def _withdrawn_at(self) -> datetime:
        try:
            return datetime.fromisoformat(self.tags.get(WITHDRAWN_TAG, "")).astimezone(UTC)
        except ValueError:
            return datetime.min.replace(tzinfo=UTC)
