"""The form that creates or requests a group. It offers the catalog's choices, and shows blockers beside fields."""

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
_TEXT_FIELDS = ("account", "region", "capacityType", "minNodes", "maxNodes", "machineTypes")
_NESTED_FIELDS = ("accelerator", "availabilityZones", "labels", "taints", "driver")
_FIELD_BY_PATH = {"spec": "more", **{f"spec.{name}": name for name in (*_TEXT_FIELDS, *_NESTED_FIELDS)}}
_CODES_BY_FIELD = {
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
_CREATING_ACTIONS = (ApplyAction.CREATE, ApplyAction.ADOPT, ApplyAction.SELECT)
_CAPACITIES = {Capacity.ON_DEMAND: "On demand", Capacity.CAPACITY_BLOCK: "Capacity Block"}
_DRIVERS = [("", "The cloud"), ("gpu-operator", "The GPU Operator"), ("self", "Your own image or script")]


@routes.api_route("/new-group", methods=["GET", "POST"])
async def new_group(request: Request, deps: InjectedDeps, person: CurrentUser) -> Response:
    frame, form, preview, status = await PageFrame.load(deps), _initial_form(deps.settings), None, 200
    sent = await read_form(request) if request.method == "POST" else None
    if sent is None:
        form.prefill(request.query_params)
    else:
        form.fill(sent)
    reloads_catalog = bool(sent and sent.get("step") == "catalog")
    catalog = await read_catalog(deps, form["account"].value, form["region"].value) if deps.settings.accounts else None
    _set_choices(form, catalog.value if catalog else None)
    for field in form["accelerator"], form["availabilityZones"]:
        choices = dict(field.choices)
        if reloads_catalog:
            field.values = [value for value in field.values if value in choices]
        # A value that the catalog lacks stays a choice, so that its refusal appears beside it.
        field.choices = list((choices | {value: value for value in field.values if value not in choices}).items())
    if sent and not reloads_catalog:
        try:
            preview = await _submit(deps, person, form, sent)
        except DroverError as error:
            status = http_status_of(error)
            _attach_error(form, error)
        if isinstance(preview, str):
            return see_other(page_url("operations", preview))
    status = 400 if form.has_errors and status == 200 else status
    focus, field_codes = "account" if reloads_catalog else "", list(chain(*_CODES_BY_FIELD.values()))
    context = {"catalog": catalog, "preview": preview, "focus": focus, "field_codes": field_codes}
    return render_page(request, "new_group", frame, status, form=form, live=False, **context)


async def _submit(deps: WebDependencies, person: Person, form: Form, sent: FormData) -> PlanPreview | str | None:
    name, step, spec = form["group"].value.strip(), sent.get("step"), _spec(form)
    options = {"spec": spec, "reason": form["reason"].value, "require_approval": step == "request"}
    change = find_runbook("group", "apply").build_change(options, by=person.name, subject=name)
    if form.has_errors:
        return None
    # The plan is also made before a start, because the name may have been taken since.
    preview = await preview_change(deps, change, name, options | {"group": name})
    result = preview.outcome.result
    assert isinstance(result, ApplyResult)
    if result.action not in _CREATING_ACTIONS:
        form["group"].errors.append(f"There is a group named {name} already. Change it from its own page.")
        return None
    for blocker in preview.blockers:
        if field := _field_for(blocker["code"]):
            form[field].errors.append(f"{blocker['cause']} {blocker['way_out']}".strip())
    if step in ("start", "request") and preview.can_proceed and sent.get("seal") == preview.fingerprint:
        return await start_change(deps, change, name)
    preview.has_changed = step in ("start", "request") and sent.get("seal") != preview.fingerprint
    return preview


def _attach_error(form: Form, error: DroverError) -> None:
    messages: dict[str, str] = error.details.get("fields", {})
    if "minNodes" in messages.get("spec", ""):  # The rule that compares the two bounds has no field of its own.
        messages["spec.maxNodes"] = messages.pop("spec").replace("`spec`: ", "It must be at least the minimum: ")
    if field := _field_for(error.code):
        form[field].errors.append(str(error))
    else:
        form.attach_error(error, _FIELD_BY_PATH)


def _field_for(code: str) -> str:
    return next((name for name, codes in _CODES_BY_FIELD.items() if code in codes), "")


def _spec(form: Form) -> dict[str, Any]:
    spec: dict[str, Any] = {name: form[name].value.strip() for name in _TEXT_FIELDS}
    model, _, count = form["accelerator"].value.rpartition(":")
    spec["accelerator"] = model and {"gpu": {"model": model, "countPerNode": count}}
    spec["availabilityZones"] = form["availabilityZones"].values
    spec["driver"] = form["driver"].value and {"owner": form["driver"].value}
    spec["autoscaling"] = form["autoscale"].values and {"enabled": True}
    if form["consolidate"].values:
        if not form["autoscale"].values:
            form["consolidate"].errors.append("Only an autoscaled group consolidates. Tick Autoscale too.")
        spec["autoscaling"] = {"consolidate": True}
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
    if duplicate := next((name for name in more if normalise_name(name) in map(normalise_name, spec)), None):
        form["more"].errors.append(f"`{duplicate}` is set by a field of this form. Give it once.")
    elif not (model or form["machineTypes"].value.strip() or more):
        form["accelerator"].errors.append("Choose one, or name a machine type.")
    return spec if duplicate else spec | more


def _items(field: FormField) -> Iterator[str]:
    return filter(None, map(str.strip, re.split(r"[,\n]", field.value)))


def _initial_form(settings: Settings) -> Form:
    accounts = [(name, f"{name} ({account.provider}, {account.region})") for name, account in settings.accounts.items()]
    capacities = [(capacity.value, _CAPACITIES.get(capacity, capacity.value)) for capacity in Capacity]
    return Form(
        FormField("account", "Account", "choice", choices=accounts, values=[default_account_name(settings)]),
        FormField("group", "Name", hint="Lower-case letters, digits and hyphens.", required=True),
        FormField("accelerator", "Each node has", "choice", "Each is shown with a node's lowest on-demand price."),
        FormField("capacityType", "Capacity", "choice", choices=capacities, values=[Capacity.ON_DEMAND.value]),
        FormField("minNodes", "Minimum nodes", "number", "The group is created at this size.", values=["0"]),
        FormField("maxNodes", "Maximum nodes", "number", values=["10"]),
        FormField("autoscale", "Autoscale", "tick", "Buy nodes for pending pods, and release idle nodes."),
        FormField("consolidate", "Consolidate", "tick", "Move pods without downtime, so that fewer nodes are needed."),
        FormField("availabilityZones", "Zones", "ticks", "If none is ticked, the cluster's zones are used."),
        FormField("reason", "Reason", hint="Kept in the history, with your name."),
        FormField("region", "Region", hint="Leave empty for the account's region.", advanced=True),
        FormField("machineTypes", "Machine types", hint="Comma-separated. Defaults to the cheapest.", advanced=True),
        FormField("driver", "Who installs the driver", "choice", choices=_DRIVERS, advanced=True),
        FormField("labels", "Labels", hint="Such as team=research, joined by commas.", advanced=True),
        FormField("taints", "Taints", hint="Such as nvidia.com/gpu=present:NoSchedule.", advanced=True),
        FormField("more", "Other fields", "yaml", "Any other part of a manifest's spec, as YAML.", advanced=True),
    )


def _set_choices(form: Form, catalog: CatalogView | None) -> None:
    machines = [machine for view in catalog.accelerators for machine in view.machine_types] if catalog else []
    cheapest = {accelerator_choice(machine): machine for machine in reversed(machines)}
    labels = {key: _machine_label(cheapest[key]) for key in map(accelerator_choice, machines) if key}
    zones = sorted({zone for machine in machines for zone in machine.zones})
    form["accelerator"].choices = [("", "Choose"), *labels.items()]
    form["availabilityZones"].choices = [(zone, zone) for zone in zones]
    if catalog and not conventions_of(catalog.provider).installs_drivers:
        form["driver"].advanced = False


def _machine_label(machine: MachineType) -> str:
    price = machine.on_demand_price
    return str(machine.gpu) + (f", from {dollars(price)} an hour" if price is not None else "")
