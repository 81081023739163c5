"""Lambda's request bodies and errors."""

from typing import Annotated, TypeVar

from aiohttp import web
from pydantic import BaseModel, ConfigDict, Field, ValidationError


class LambdaApiError(Exception):
    def __init__(self, status: int, code: str, message: str, suggestion: str = "") -> None:
        super().__init__(message)
        self.status = status
        self.error = {"code": code, "message": message} | ({"suggestion": suggestion} if suggestion else {})

    def response(self) -> web.Response:
        return web.json_response({"error": self.error}, status=self.status)


def invalid_parameters(message: str) -> LambdaApiError:
    return LambdaApiError(400, "global/invalid-parameters", message)


def not_found(what: str, status: int = 404) -> LambdaApiError:
    message = f"Specified {what} does not exist."
    return LambdaApiError(status, "global/object-does-not-exist", message, "Check the request.")


class _Body(BaseModel):
    model_config = ConfigDict(strict=True, extra="forbid")


class Tag(_Body):
    key: Annotated[str, Field(pattern=r"^[a-z][a-z0-9:-]+$", max_length=55)]
    value: Annotated[str, Field(max_length=128)]


class ById(_Body):
    id: str


class ByFamily(_Body):
    family: str


class LaunchBody(_Body):
    region_name: str
    instance_type_name: str
    ssh_key_names: Annotated[list[str], Field(min_length=1, max_length=1)]
    name: Annotated[str, Field(max_length=64)] = ""
    hostname: Annotated[str, Field(pattern=r"^[a-z0-9][0-9a-z-]{0,62}$")] = ""
    image: ById | ByFamily = ByFamily(family="lambda-stack-24-04")
    user_data: Annotated[str, Field(max_length=1_000_000)] = ""
    tags: list[Tag] = []
    file_system_names: list[str] = []
    firewall_rulesets: list[ById] = []


class InstanceIdsBody(_Body):
    instance_ids: Annotated[list[str], Field(min_length=1)]


Body = TypeVar("Body", bound=_Body)


def parse_body(kind: type[Body], body: bytes) -> Body:
    try:
        return kind.model_validate_json(body)
    except ValidationError as error:
        fault = error.errors()[0]
        raise invalid_parameters(f"Invalid request data: {'.'.join(map(str, fault['loc']))}: {fault['msg']}") from None
