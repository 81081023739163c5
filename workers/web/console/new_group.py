"""The form that creates a group, or asks for one: the catalog's choices, and the dry run's findings in place."""

import re
from collections.abc import Iterator
from itertools import chain
from typing import Any

from fastapi import APIRouter, Request
from fastapi.responses import Response
from starlette.datastructures import FormData

from drover.control.runbooks import find_runbook
from drover.model.clouds.conventions import conventions_of
from drover.model.clouds.hardware import MachineType
from drover.model.common.enums import Capacity
from drover.model.common.errors import Code, DroverError
from drover.model.common.text import dollars, shorten
from drover.model.common.validation import normalise_name
from drover.model.groups.results import ApplyAction, ApplyResult
from drover.model.settings.users import Person
from drover.model.views.clouds import CatalogView
from drover.settings import Settings
from workers.web.bodies import read_form
from workers.web.console.actions import PlanPreview, preview_change, start_change
from workers.web.console.clouds import accelerator_choice, default_account_name, read_catalog
from workers.web.console.forms import Form, FormField
from workers.web.console.options import parse_yaml_field
from workers.web.console.rendering import PageFrame, page_url, render_page, see_other
from workers.web.dependencies import CurrentUser, InjectedDeps, WebDependencies
from workers.web.statuses import http_status_of

routes = APIRouter()
_OF_THE_SPEC = ("account", "region", "capacityType", "minNodes", "maxNodes", "machineTypes")
_PATHS = {
    "spec": "more",
    **{f"spec.{name}": name for name in (*_OF_THE_SPEC, "accelerator", "availabilityZones", "labels", "taints")},
    "spec.driver": "driver",
}
_FINDINGS = {
    "group": (Code.NAME_NOT_ACCEPTED, Code.POOL_EXISTS, Code.GROUPS_OVERLAP, Code.GROUP_BUSY),
    "account": (Code.UNKNOWN_ACCOUNT,),
    "accelerator": (
        *(Code.UNKNOWN_ACCELERATOR, Code.AMBIGUOUS_ACCELERATOR, Code.ACCELERATOR_UNAVAILABLE),
        *(Code.UNKNOWN_GPU_COUNT, Code.FRACTIONAL_GPU),
    ),
    "capacityType": (Code.CAPACITY_TYPE_NOT_OFFERED,),
    "minNodes": (Code.QUOTA_EXCEEDED, Code.QUOTA_TOO_LOW),
    "availabilityZones": (Code.UNKNOWN_ZONE,),
    "machineTypes": (Code.UNKNOWN_MACHINE_TYPE, Code.MACHINE_MISMATCH, Code.TOO_MANY_MACHINE_TYPES),
    "driver": (Code.DRIVER_OWNER_MISSING,),
}
_MAKES_A_GROUP = (ApplyAction.CREATE, ApplyAction.ADOPT, ApplyAction.SELECT)
_CAPACITIES = {Capacity.ON_DEMAND: "On demand", Capacity.CAPACITY_BLOCK: "Capacity Block"}
_DRIVERS = [("", "The cloud"), ("gpu-operator", "The GPU Operator"), ("self", "Your own image or script")]


@routes.api_route("/new-group", methods=["GET", "POST"])
async def new_group(request: Request, desk: InjectedDeps, person: CurrentUser) -> Response:
    frame, form, planned, status = await PageFrame.load(desk), _blank(desk.settings), None, 200
    sent = await read_form(request) if request.method == "POST" else None
    form.fill(request.query_params if sent is None else sent, whole=sent is not None)
    catalog = await read_catalog(desk, form["account"].value, form["region"].value) if desk.settings.accounts else None
    _offer(form, catalog.value if catalog else None, keep=not sent or sent.get("step") != "catalog")
    if sent and sent.get("step") != "catalog":
        try:
            planned = await _submit(desk, person, form, sent)
        except DroverError as error:
            status = http_status_of(error)
            _blame(form, error)
        if isinstance(planned, str):
            return see_other(page_url("operations", planned))
    status = 400 if form.has_errors and status == 200 else status
    focus = "account" if sent and sent.get("step") == "catalog" else ""
    about = {"catalog": catalog, "planned": planned, "focus": focus, "beside": list(chain(*_FINDINGS.values()))}
    return render_page(request, "new_group", frame, status, form=form, live=False, **about)


async def _submit(desk: WebDependencies, person: Person, form: Form, sent: FormData) -> PlanPreview | str | None:
    name, step, spec = form["group"].value.strip(), sent.get("step"), _spec(form)
    options = {"spec": spec, "reason": form["reason"].value, "require_approval": step == "request"}
    change = find_runbook("group", "apply").build_change(options, by=person.name, subject=name)
    if form.has_errors:
        return None
    planned = await preview_change(
        desk, change, name, options | {"group": name}
    )  # even to start: the name may be taken by now
    result = planned.outcome.result
    assert isinstance(result, ApplyResult)
    if result.action not in _MAKES_A_GROUP:
        form["group"].errors.append(f"There is a group named {name} already. Its own page changes it.")
        return None
    for blocker in planned.blockers:
        if place := _place_of(blocker["code"]):
            form[place].errors.append(f"{blocker['cause']} {blocker['way_out']}".strip())
    if step in ("start", "request") and planned.can_proceed and sent.get("seal") == planned.fingerprint:
        return await start_change(desk, change, name)
    planned.has_changed = step in ("start", "request") and sent.get("seal") != planned.fingerprint
    return planned


def _blame(form: Form, error: DroverError) -> None:
    faults: dict[str, str] = error.details.get("fields", {})
    if "minNodes" in faults.get("spec", ""):  # a rule over both bounds
        faults["spec.maxNodes"] = faults.pop("spec").replace("`spec`: ", "It must be at least the minimum: ")
    if place := _place_of(error.code):
        form[place].errors.append(str(error))
    else:
        form.attach_error(error, _PATHS)


def _place_of(code: str) -> str:
    return next((name for name, codes in _FINDINGS.items() if code in codes), "")


def _spec(form: Form) -> dict[str, Any]:
    spec: dict[str, Any] = {name: form[name].value.strip() for name in _OF_THE_SPEC}
    model, _, count = form["accelerator"].value.rpartition(":")
    spec["accelerator"] = model and {"gpu": {"model": model, "countPerNode": count}}
    spec["availabilityZones"] = form["availabilityZones"].values
    spec["driver"] = form["driver"].value and {"owner": form["driver"].value}
    spec["autoscaling"] = form["autoscale"].values and {"enabled": True}
    spec["taints"] = list(_items(form["taints"]))
    spec["labels"] = {}
    for item in _items(form["labels"]):
        key, is_pair, value = map(str.strip, item.partition("="))
        if not is_pair:
            form["labels"].errors.append(f"{shorten(item, 60)!r} is not a label such as team=research.")
        elif key in spec["labels"]:
            form["labels"].errors.append(f"{shorten(key, 60)!r} is given twice.")
        spec["labels"][key] = value
    spec = {name: value for name, value in spec.items() if value}
    more = parse_yaml_field(form["more"])
    if twice := next((name for name in more if normalise_name(name) in map(normalise_name, spec)), None):
        form["more"].errors.append(f"`{twice}` is set by a field of this form. Give it once.")
    elif not (model or form["machineTypes"].value.strip() or more):
        form["accelerator"].errors.append("Choose one, or name a machine type.")
    return spec if twice else spec | more


def _items(field: FormField) -> Iterator[str]:
    return filter(None, map(str.strip, re.split(r"[,\n]", field.value)))


def _blank(settings: Settings) -> Form:
    accounts = [(name, f"{name} ({each.provider}, {each.region})") for name, each in settings.accounts.items()]
    capacities = [(each.value, _CAPACITIES.get(each, each.value)) for each in Capacity]
    return Form(
        FormField("account", "Account", "choice", choices=accounts, values=[default_account_name(settings)]),
        FormField("group", "Name", hint="Lower-case letters, digits and hyphens.", required=True),
        FormField("accelerator", "Each node has", "choice", "With the lowest price of a node on demand."),
        FormField("capacityType", "Capacity", "choice", choices=capacities, values=[Capacity.ON_DEMAND.value]),
        FormField("minNodes", "Minimum nodes", "number", "It is created at this size.", values=["0"]),
        FormField("maxNodes", "Maximum nodes", "number", values=["10"]),
        FormField("autoscale", "Autoscale", "tick", "Buy nodes for pods that wait, and release idle ones."),
        FormField("availabilityZones", "Zones", "ticks", "With none ticked, the cluster's."),
        FormField("reason", "Reason", hint="Kept in the history, with your name."),
        FormField("region", "Region", hint="Empty: the account's.", advanced=True),
        FormField("machineTypes", "Machine types", hint="Joined by commas. Empty: the cheapest.", advanced=True),
        FormField("driver", "Who installs the driver", "choice", choices=_DRIVERS, advanced=True),
        FormField("labels", "Labels", hint="Such as team=research, joined by commas.", advanced=True),
        FormField("taints", "Taints", hint="Such as nvidia.com/gpu=present:NoSchedule.", advanced=True),
        FormField("more", "Other fields", "yaml", "Any other part of a manifest's spec, as YAML.", advanced=True),
    )


def _offer(form: Form, catalog: CatalogView | None, *, keep: bool) -> None:
    """With `keep`, what was chosen stays a choice though the catalog lacks it, so that its refusal stands beside it."""
    types = [each for view in catalog.accelerators for each in view.machine_types] if catalog else []
    cheapest = {accelerator_choice(each): each for each in reversed(types) if accelerator_choice(each)}
    shapes = {key: _shape(cheapest[key]) for key in map(accelerator_choice, types) if key}
    zones = {zone: zone for zone in sorted({zone for each in types for zone in each.zones})}
    for field, choices in ((form["accelerator"], {"": "Choose", **shapes}), (form["availabilityZones"], zones)):
        field.values = [each for each in field.values if keep or each in choices]
        field.choices = list((choices | {each: each for each in field.values if each not in choices}).items())
    if catalog and not conventions_of(catalog.provider).installs_drivers:
        form["driver"].advanced = False


def _shape(machine: MachineType) -> str:
    price = machine.on_demand_price
    return str(machine.gpu) + (f", from {dollars(price)} an hour" if price is not None else "")
