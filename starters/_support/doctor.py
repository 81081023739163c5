"""Runs `drover doctor` on a worker, whose credentials are the ones that matter, or locally if no worker answers."""

import asyncio

from rich.text import Text

from drover.control.polling import wait_with_progress
from drover.control.session import TemporalSession
from drover.model.common.errors import Code, DroverError
from drover.model.common.text import printable
from drover.model.views.doctor import Diagnosis, Grade, Symptom
from drover.settings import Settings, load_settings
from starters._output.progress import ProgressDisplay
from starters._output.terminal import out, print_line

_STYLES = {Grade.OK: "green", Grade.WARNING: "yellow", Grade.FAILED: "bold red"}


def diagnose(context: str | None) -> list[Symptom]:
    try:
        settings = load_settings()
    except DroverError as error:
        return [Symptom.from_error("settings", error)]
    found: list[Symptom] = []

    async def ask_a_worker(session: TemporalSession) -> Diagnosis:
        run = await session.start_diagnosis()
        address = session.client.service_client.config.target_host
        found.append(Symptom(check="temporal", detail=f"Namespace {session.client.namespace} at {address}"))
        with ProgressDisplay() as progress:
            result = await wait_with_progress(run, run.result(), lambda status: progress.update("doctor", status))
        return Diagnosis.model_validate(result)

    try:
        checks = TemporalSession.run_command(ask_a_worker).checks
    except DroverError as error:
        if error.code is Code.NO_WORKER:
            error.way_out = "Start one with `drover worker`."
        failure = Symptom.from_error("workers" if found else "temporal", error)
        failure.detail += " The checks below use this machine's settings and credentials."
        return [*found, failure, *asyncio.run(_diagnose_locally(settings, context))]
    detail = f"A worker serves task queue {settings.task_queue}. The checks below use its settings and credentials"
    return [*found, Symptom(check="workers", detail=detail), *checks]


async def _diagnose_locally(settings: Settings, context: str | None) -> list[Symptom]:
    from activities.views.doctor import run_doctor_checks
    from drover.clouds.cloud_accounts import CloudAccounts
    from drover.kube.client import KubeClient

    try:
        client = KubeClient.from_kubeconfig(context=context or settings.context)
    except DroverError as error:
        return [Symptom.from_error("cluster", error), *await run_doctor_checks(settings, None, CloudAccounts(settings))]
    async with client:
        return await run_doctor_checks(settings, client, CloudAccounts(settings))


def show_diagnosis(symptoms: list[Symptom]) -> None:
    width = max(len(symptom.check) for symptom in symptoms)
    for symptom in symptoms:
        text = printable(f"{symptom.check:<{width}}  {symptom.detail}")
        out.print(Text.assemble((f"{symptom.state:<9}", _STYLES[symptom.state]), text), soft_wrap=True)
        if symptom.way_out:
            print_line(f"{'':<{width + 11}}Fix: {symptom.way_out}")
