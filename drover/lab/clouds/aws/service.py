"""What the emulated services have in common."""

from collections.abc import Callable, Sequence
from typing import ClassVar

from drover.kube.client import Json
from drover.lab.clouds.aws.protocol import AwsApiError
from drover.lab.clouds.fake_api import FakeCloudApi, Item

Action = Callable[[Json], Json]


class FakeAwsService:
    """Each public method of a subclass that `actions` names answers the action of that name."""

    actions: ClassVar[tuple[str, ...]]
    invalid: ClassVar[str]  # its code for a bad parameter
    throttled: ClassVar[tuple[str, int]] = ("Throttling", 400)
    denied: ClassVar[tuple[str, int]] = ("AccessDenied", 403)
    token_name: ClassVar[str] = "NextToken"  # in a reply

    def __init__(self, api: FakeCloudApi) -> None:
        self.api, self.model = api, api.model

    def action(self, name: str) -> Action:
        if name not in self.actions:
            raise AwsApiError("InvalidAction", f"The action {name} is not valid for this web service.")
        method: Action = getattr(self, "".join(f"_{c.lower()}" if c.isupper() else c for c in name).lstrip("_"))
        return method

    def paged(self, key: str, items: Sequence[Item], params: Json, describe: Callable[[Item], object]) -> Json:
        page, token = self.api.page(items, params.get("NextToken"))
        return {key: [describe(item) for item in page], self.token_name: token}

    def require(self, condition: object, message: str) -> None:
        if not condition:
            raise AwsApiError(self.invalid, message)
