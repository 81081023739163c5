"""Implements `halt` and `unhalt`. They write directly to the cluster, so they work while Temporal is down."""

from collections.abc import Awaitable, Callable

from drover.kube.budgets.halt import Halt, HaltStore
from drover.kube.client import ApiError, KubeClient
from drover.model.common.errors import Code, DroverError
from drover.model.common.requests import AttributedRequest
from drover.settings import load_settings
from starters._output.terminal import confirm, is_interactive, show_confirmation
from starters._support.connect import with_kube_client
from starters._support.identity import current_username

_Write = Callable[[HaltStore], Awaitable[object]]


def set_halt(reason: str, context: str | None, *, dry_run: bool, as_json: bool) -> None:
    request = AttributedRequest.parse({"reason": reason, "by": current_username()})
    write: _Write | None = None if dry_run else lambda store: store.set(request.by, request.reason)
    _write_and_report(context, write, "halted" if dry_run else "", as_json)


def lift_halt(reason: str, context: str | None, *, dry_run: bool, yes: bool, as_json: bool) -> None:
    AttributedRequest.parse({"reason": reason, "by": current_username()})  # validates the reason
    write: _Write | None = None if dry_run else lambda store: store.lift(None)
    if is_interactive() and not (dry_run or yes):
        shown = with_kube_client(context, lambda client: HaltStore(client, load_settings().namespace).read())
        if shown:
            confirm(f"{shown}. Let every operation go on?")
        write = (lambda store: store.lift(shown)) if shown else None  # never lift a halt that the user has not seen
    _write_and_report(context, write, "running" if dry_run else "", as_json)


def _write_and_report(context: str | None, write: _Write | None, dry_run_state: str, as_json: bool) -> None:
    namespace = load_settings().namespace

    async def write_and_read(client: KubeClient) -> tuple[str, Halt | None]:
        store = HaltStore(client, namespace)
        try:
            if write:
                await write(store)
        except ApiError as error:
            if error.status != 404:
                raise
            cause = f"Context {client.context.name} has no namespace {namespace}, which was deleted or never made."
            way_out = "Check --context and the setting `namespace`, or install Drover again."
            raise DroverError(Code.BAD_SETTINGS, cause, way_out) from None
        return client.context.name, await store.read()

    name, halt = with_kube_client(context, write_and_read)
    if dry_run_state:
        message = f"Drover would be {dry_run_state} in context {name}."
    elif halt:
        message = (
            f"{halt}. In context {name}, operations stop before their next destructive step until `drover unhalt`."
        )
    else:
        message = f"Drover is running in context {name}."
    show_confirmation(message, {"halted": halt is not None, "context": name, "dry_run": bool(dry_run_state)}, as_json)
