"""What the emulated services have in common."""

from collections.abc import Callable, Sequence
from typing import ClassVar

from pydantic.alias_generators import to_pascal

from drover.kube.client import Json
from drover.lab.clouds.aws.protocol import AwsApiError
from drover.lab.clouds.fake_api import FakeCloudApi, Item


class FakeAwsService:
    """Each public method of a subclass answers one action: `create_tags` answers `CreateTags`."""

    actions: ClassVar[dict[str, Callable[..., Json]]]
    invalid: ClassVar[str]  # the service's error code for a bad parameter
    throttled: ClassVar[tuple[str, int]] = ("Throttling", 400)
    denied: ClassVar[tuple[str, int]] = ("AccessDenied", 403)
    token_name: ClassVar[str] = "NextToken"  # in a reply

    def __init_subclass__(cls) -> None:
        methods = {name: member for name, member in vars(cls).items() if callable(member)}
        cls.actions = {to_pascal(name): method for name, method in methods.items() if not name.startswith("_")}

    def __init__(self, api: FakeCloudApi) -> None:
        self.api, self.model = api, api.model

    def run(self, action: str, params: Json) -> Json:
        if action not in self.actions:
            raise AwsApiError("InvalidAction", f"The action {action} is not valid for this web service.")
        return self.actions[action](self, params)

    def paged(self, key: str, items: Sequence[Item], params: Json, describe: Callable[[Item], object]) -> Json:
        page, token = self.api.page(items, params.get("NextToken"))
        return {key: [describe(item) for item in page], self.token_name: token}

    def require(self, condition: object, message: str) -> None:
        if not condition:
            raise AwsApiError(self.invalid, message)
