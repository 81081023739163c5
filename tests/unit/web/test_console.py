"""Tests the parts of the console that need no server."""

import asyncio
import re
from datetime import UTC, datetime
from itertools import product
from pathlib import Path
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st
from starlette.datastructures import FormData

from drover.control.cached_read import CachedRead, CachedResult
from drover.control.cluster_watch import ClusterView, HaltAndBudgets
from drover.control.node_filter import Condition
from drover.control.operations import OperationView
from drover.control.runbooks import CLUSTER_RUNBOOKS, RUNBOOKS, find_runbook
from drover.control.subject_change import ChangeOutcome
from drover.model.budgets.rules import BudgetRules
from drover.model.cluster.fleet import Fleet
from drover.model.common.enums import Cloud, Stage
from drover.model.common.errors import Code, DroverError
from drover.model.common.results import Result
from drover.model.common.status import Status
from drover.model.drain.results import DrainResult
from drover.model.groups.spec import GroupSpec
from drover.model.groups.status import Group
from drover.model.jobs.job import Outage
from drover.plan.views.groups import describe_groups
from tests.support.clients.web import every_route
from tests.support.fakes import fleet as fakes
from workers.web.console import actions, available_actions, badges, new_group, rendering
from workers.web.console.options import form_options, runbook_form

CONSOLE = Path(rendering.__file__).parent
NEEDED = {"count": "2", "comment": "Please", "spec": "nodeSelector: {a: b}"}


def filled(form, **typed):
    form.prefill(typed)
    return form


@pytest.mark.parametrize("book", RUNBOOKS, ids=lambda book: f"{book.subject_kind} {book.name}")
def test_no_runbook_offers_its_subject_or_an_internal_field_as_an_option(book):
    subjects = {"node", "group", "groups", "all", "account"}
    internal = {"by", "dry_run", "automatic", "alongside", "adopt_only", "down_to", "run", "idle_only", "but_for"}
    internal |= {"trial", "pending", "empty", "at_most", "closed"}
    assert set(book.options) == book.request.model_fields.keys() - subjects - internal


def test_a_defragmentation_of_the_whole_cluster_has_a_route_and_names_no_group():
    [book] = [book for book in CLUSTER_RUNBOOKS if book.name == "defrag"]
    assert {("POST", "/api/defrag"), ("GET", "/defrag"), ("POST", "/defrag")} <= set(every_route())
    assert book.options == find_runbook("group", "defrag").options
    assert book.build_change({}, by="sam", subject="cluster").request_for("cluster").group is None


@pytest.mark.parametrize("book", RUNBOOKS, ids=lambda each: f"{each.subject_kind} {each.name}")
def test_a_form_that_is_left_alone_asks_for_what_the_command_does(book):
    form = filled(runbook_form(book), **NEEDED)
    options = form_options(form)
    asked = book.parse_request(options, by="", subject="a", among=book.options)
    assert asked == book.parse_request(
        {name: options[name] for name in NEEDED & options.keys()}, by="", subject="a", among=book.options
    )
    assert not form.has_advanced_values
    assert [field.name for field in form.fields.values() if field.kind == "files"] == ["attachments"] * (
        book.name == "request"
    )


@pytest.mark.parametrize(
    ("name", "typed", "field", "fault"),
    [
        ("node drain", {"timeout": "30"}, "timeout", "'30' is not a duration"),
        ("node drain", {"allow": "all"}, "allow", "Should be 'bare-pods'"),
        ("node drain", {"approve_within": "1h"}, "approve_within", "needs `require_approval`"),
        ("node production", {"override": "on"}, "reason", "An override needs a `reason`"),
        ("node pause", {"reason": "x" * 301}, "reason", "at most 300"),
        ("group scale", {"count": " "}, "count", "This field is required"),
        ("group scale", {"count": "2.5"}, "count", "Should be a whole number"),
        ("group apply", {"spec": "disk: {size: 3}"}, "spec", "no field `spec.disk.size`"),
        ("group apply", {"spec": "a: [\r\n\tb"}, "spec", "line 3"),
        ("group apply", {"spec": "- a"}, "spec", "must be a YAML mapping, but it is a list"),
    ],
)
def test_a_form_error_appears_beside_its_field_and_the_input_is_kept(name, typed, field, fault):
    book = find_runbook(*name.split())
    form = runbook_form(book)
    form.prefill(FormData(typed))
    try:
        book.build_change(form_options(form), by="")
    except DroverError as error:
        form.attach_error(error)
    assert (form.first_invalid_field, form.errors) == (field, [])
    assert fault in form[field].errors[0]
    assert {field_name: form[field_name].value for field_name in typed} == {
        field_name: text.replace("\r", "") for field_name, text in typed.items()
    }


@given(st.text(alphabet="`<>&\"'a/\x1b\u202e\ud800 ", max_size=30))
def test_no_text_becomes_markup(text):
    html = str(rendering._prose(text))
    assert re.fullmatch(r"([^<>\"'\x1b\u202e]|<code>[^<>\"'\x1b\u202e]+</code>)*", html)
    assert re.fullmatch(r"/nodes/[-\w%.]*(\?q=[-\w%.+]+)?", rendering.page_url("nodes", text, q=text))


def test_no_template_turns_escaping_off_or_has_anything_inline():
    for template in (CONSOLE / "templates").iterdir():
        assert not re.search(r"\|\s*safe|autoescape|<style|<script>| style=| on[a-z]+=", template.read_text()), template


def test_each_node_state_has_its_own_label_and_icon():
    marks = [*map(badges.state, [*Condition, *Stage]), badges.HELD, badges.DRAINING]
    assert len({mark.label for mark in marks}) == len({mark.icon for mark in marks}) == len(marks)
    icons = (CONSOLE / "templates" / "icons.html").read_text()
    assert [mark.icon for mark in marks if f'id="i-{mark.icon}"' not in icons] == []


@pytest.mark.parametrize("scheme", [0, 1], ids=["light", "dark"])
def test_all_text_has_the_contrast_that_wcag_aa_asks(scheme):
    block = re.findall(r":root \{(.*?)\}", (CONSOLE / "static" / "console.css").read_text(), re.DOTALL)[scheme]
    colours = dict(re.findall(r"--([-\w]+): #(\w+)", block))

    def light(name):
        digits = colours[name] if len(colours[name]) == 6 else "".join(digit * 2 for digit in colours[name])
        parts = [channel / 255 for channel in bytes.fromhex(digits)]
        linear = [channel / 12.92 if channel <= 0.04045 else ((channel + 0.055) / 1.055) ** 2.4 for channel in parts]
        return 0.05 + sum(share * channel for share, channel in zip((0.2126, 0.7152, 0.0722), linear, strict=True))

    tones = ["good", "warn", "bad", "odd", "busy"]
    pairs = [*product(["ink", "muted", "accent", *tones], ["page", "card", "sunk", *(f"{tone}-bg" for tone in tones)])]
    pairs += [("on-accent", "accent"), ("on-accent", "bad")]
    assert [pair for pair in pairs if max(map(light, pair)) / min(map(light, pair)) < 4.5] == []


async def test_a_shared_read_is_made_once_outlives_its_source_and_is_repeated_after_a_change():
    answers, gate = [1, DroverError(Code.TEMPORAL_UNREACHABLE, "Away."), 2, 3], asyncio.Event()

    async def read():
        answer = answers.pop(0)
        if answer == 2:
            await gate.wait()
        if isinstance(answer, DroverError):
            raise answer
        return answer

    recent = CachedRead(read, fresh_seconds=3600)
    assert [seen.require() for seen in await asyncio.gather(recent.get(), recent.get())] == [1, 1]
    recent.invalidate()
    away = await recent.get()
    assert (away.value, away.error.cause) == (1, "Away.")

    recent.invalidate()
    slow = asyncio.create_task(recent.get())
    while len(answers) > 1:  # noqa: ASYNC110
        await asyncio.sleep(0)
    recent.invalidate()
    assert (await recent.get()).require() == 3
    gate.set()
    assert [(await slow).value, (await recent.get()).value] == [3, 3]


def test_an_ended_drain_and_a_recall_show_the_outage_that_they_caused():
    outage = Outage(workload="Job ml/train", seconds=412, gpu_seconds=26368, ongoing=True)
    result, parts = (
        DrainResult(node="n", message="Drained.", outages=[outage]),
        rendering._templates.get_template("macros.html").module,
    )
    ended = parts.outcome({"error": None, "result": result.model_dump(mode="json")})
    for shown in (ended, parts.progress(Status(summary="", emptied=result))):
        assert re.search(r"ml/train, not back yet.*412.0 s.*26368.0 s", shown, re.DOTALL)


def new_group_form(**typed):
    form = new_group._initial_form(SimpleNamespace(accounts={}, default_account="aws"))
    return filled(form, group="a", accelerator="H100:8", **typed)


@pytest.mark.parametrize("key", ["2027", "!!binary aGk="])
async def test_a_manifest_whose_keys_are_not_all_text_has_a_plan(key):
    async def perform(change, subject, *, dry_run):
        return ChangeOutcome(subject, result=Result(message="It would."))

    async def seal(value):
        book = find_runbook("group", "apply")
        options = form_options(filled(runbook_form(book), spec=f"labels: {{{key}: {value}, team: a}}"))
        planned = await actions.preview_change(
            SimpleNamespace(perform=perform), book.build_change(options, by=""), "a", options
        )
        return planned.fingerprint

    assert await seal("a") == await seal("a") != await seal("b")


def test_an_error_in_zones_is_shown_even_if_the_catalog_offers_none():
    form = new_group_form(more="availabilityZones: [mars-1]")
    new_group._attach_error(form, DroverError(Code.UNKNOWN_ZONE, "There is no zone mars-1."))
    fields = rendering._templates.get_template("fields.html").module
    assert "There is no zone mars-1." in fields.render(form[form.first_invalid_field], "")
    assert not fields.render(new_group_form()["availabilityZones"], "").strip()


def test_an_error_in_a_hidden_field_is_shown_for_the_whole_form():
    book = find_runbook("node", "pause")
    form = filled(runbook_form(book), uid="u" * 101)
    with pytest.raises(DroverError) as caught:
        book.build_change(form_options(form), by="")
    form.attach_error(caught.value)
    assert (form.first_invalid_field, ["`uid`" in error.cause for error in form.errors]) == ("", [True])


def test_a_label_that_is_given_twice_is_refused():
    form = new_group_form(labels="team=a, tier=b, team =c")
    new_group._spec(form)
    assert form["labels"].errors == ["'team' is given twice."]


async def test_a_groups_manifest_is_found_in_any_letter_case_as_the_group_is():
    async def known_groups():
        return [Group(name="l4", uid="l4", spec=GroupSpec.model_validate({"nodeSelector": {"a": "b"}}))]

    frame = rendering.PageFrame(
        ClusterView(SimpleNamespace(known_groups=known_groups), HaltAndBudgets(), None, None), CachedResult()
    )
    form = await actions._initial_form(find_runbook("group", "apply"), "L4", frame)
    assert form_options(form)["spec"] == {"nodeSelector": {"a": "b"}}


@pytest.mark.parametrize("is_away", [False, True])
def test_the_workers_are_not_blamed_for_a_plan_that_is_missing_while_temporal_is_unreachable(is_away):
    now, trouble = datetime.now(UTC), DroverError(Code.TEMPORAL_UNREACHABLE, "Away.") if is_away else None
    names = dict.fromkeys(("workflow_id", "run_id", "type", "node", "group", "by"), "a")
    waiting = [OperationView(**names, state="running", awaits_approval=True, started_at=now, ended_at=None, link=None)]
    frame = rendering.PageFrame(
        ClusterView(None, HaltAndBudgets(), None, None), CachedResult(value=waiting, read_at=now, error=trouble)
    )
    request = SimpleNamespace(method="GET", state=SimpleNamespace(person=None))
    html = rendering.render_page(
        request, "operations", frame, waiting=waiting, running=[], total=0, ended=[]
    ).body.decode()
    assert "its plan cannot be shown" in html
    assert ("No worker answers" in html) is not is_away


@pytest.mark.parametrize(("pool", "is_offered"), [("gpu", True), ("asg/gpu", True), ("karpenter/gpu", False)])
def test_scale_and_hibernate_are_offered_only_for_a_pool_that_drover_can_resize(pool, is_offered):
    adopted = fakes.group()
    adopted.status.pool.name, adopted.status.provider = pool, Cloud.AWS
    [view] = describe_groups(Fleet([adopted]), BudgetRules(), {}, datetime.now(UTC)).groups
    offered = {runbook.name for runbook in available_actions.for_group(view)}
    assert ("scale" in offered, "hibernate" in offered) == (is_offered, is_offered)
