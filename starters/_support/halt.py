"""What `halt` and `unhalt` share. They go straight to the cluster, so they work while Temporal is down."""

from drover.kube.budgets.halt import Halt, HaltStore
from drover.kube.client import ApiError, KubeClient
from drover.model.common.errors import Code, DroverError
from drover.model.common.requests import AttributedRequest
from drover.settings import load_settings
from starters._output.terminal import confirm, is_interactive, print_line, show_json
from starters._support.connect import with_kube_client
from starters._support.identity import current_username


def set_halt(reason: str, context: str | None, *, halted: bool, dry_run: bool, yes: bool, as_json: bool) -> None:
    verdict, namespace = (
        AttributedRequest.parse({"reason": reason, "by": current_username()}),
        load_settings().namespace,
    )
    asks = not (halted or dry_run or yes) and is_interactive()  # stopping never needs a second thought
    shown = with_kube_client(context, lambda client: HaltStore(client, namespace).read()) if asks else None
    if shown:
        confirm(f"{shown}. Let every operation go on?")

    async def switch(client: KubeClient) -> tuple[str, Halt | None]:
        halt = HaltStore(client, namespace)
        try:
            if not dry_run and (shown or not asks):
                await (halt.set(verdict.by, verdict.reason) if halted else halt.lift(shown))
        except ApiError as error:
            if error.status != 404:
                raise
            cause = f"Context {client.context.name} has no namespace {namespace}, which was deleted or never made."
            raise DroverError(
                Code.BAD_SETTINGS, cause, "Check --context and the setting `namespace`, or install Drover again."
            ) from None
        return client.context.name, await halt.read()

    where, found = with_kube_client(context, switch)
    if dry_run:
        message = f"Drover would be {'halted' if halted else 'running'} in context {where}."
    elif found:
        message = (
            f"{found}. In context {where}, operations stop before their next destructive step until `drover unhalt`."
        )
    else:
        message = f"Drover is running in context {where}."
    if as_json:
        show_json({"halted": found is not None, "context": where, "dry_run": dry_run, "message": message})
    else:
        print_line(message, "bold green")
