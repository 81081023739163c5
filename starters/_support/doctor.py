"""`drover doctor`: asks a worker, whose credentials are the ones that count; with none, looks from here."""

import asyncio

from rich.text import Text

from drover.control.attending import attend
from drover.control.session import Session
from drover.model.common.errors import Code, DroverError
from drover.model.common.text import printable
from drover.model.views.doctor import Diagnosis, Grade, Symptom
from drover.settings import Settings, load_settings
from starters._output.progress import Progress
from starters._output.terminal import out, say

_STYLES = {Grade.OK: "green", Grade.WARNING: "yellow", Grade.FAILED: "bold red"}


def diagnose(context: str | None) -> list[Symptom]:
    try:
        settings = load_settings()
    except DroverError as error:
        return [Symptom.of("settings", error)]
    found: list[Symptom] = []

    async def ask_a_worker(session: Session) -> Diagnosis:
        run = await session.start_diagnosis()
        address = session.client.service_client.config.target_host
        found.append(Symptom(check="temporal", detail=f"Namespace {session.client.namespace} at {address}"))
        with Progress() as progress:
            return Diagnosis.model_validate(await attend(run, run.result(), lambda it: progress.update("doctor", it)))

    try:
        checks = Session.run(ask_a_worker).checks
    except DroverError as error:
        if error.code is Code.NO_WORKER:
            error.way_out = "Start one with `drover worker`."
        failure = Symptom.of("workers" if found else "temporal", error)
        failure.detail += " What follows is with this machine's settings and credentials."
        return [*found, failure, *asyncio.run(_from_here(settings, context))]
    detail = f"One serves task queue {settings.task_queue}. What follows is with its settings and credentials"
    return [*found, Symptom(check="workers", detail=detail), *checks]


async def _from_here(settings: Settings, context: str | None) -> list[Symptom]:
    from activities.views.doctor import examine
    from drover.clouds.access import Clouds
    from drover.kube.client import KubeClient

    try:
        client = KubeClient.from_kubeconfig(context=context or settings.context)
    except DroverError as error:
        return [Symptom.of("cluster", error), *await examine(settings, None, Clouds(settings))]
    async with client:
        return await examine(settings, client, Clouds(settings))


def show_symptoms(symptoms: list[Symptom]) -> None:
    width = max(len(each.check) for each in symptoms)
    for each in symptoms:
        line = Text.assemble(
            (f"{each.state:<9}", _STYLES[each.state]), printable(f"{each.check:<{width}}  {each.detail}")
        )
        out.print(line, soft_wrap=True)
        if each.way_out:
            say(f"{'':<{width + 11}}Fix: {each.way_out}")
