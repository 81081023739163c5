"""Tests the manual against the code. The walk-through has its own test, which runs on the lab."""

import json
import re
import shlex
from importlib.metadata import version
from types import UnionType
from typing import get_args

import pytest
import yaml
from pydantic import BaseModel
from typer.main import get_command

from drover.control.runbooks import RUNBOOKS, find_runbook
from drover.health.checks import CHECKS
from drover.lab.agents.fault_injection import FAULT_KINDS
from drover.manifests.reading import read_manifests
from drover.model.alerts.rules import Automation, AutomationRules
from drover.model.autoscaling.spec import AutoscalingTimes, ResolvedTimes
from drover.model.common import temporal_names
from drover.model.common.enums import Cloud
from drover.model.common.errors import Code
from drover.model.groups.spec import GroupSpec
from drover.plan.autoscaling.validation import gpu_pool_blockers
from drover.plan.groups.validation import adoption_blockers, selection_blockers
from drover.plan.health.node_health import CLUSTER_CHECKS
from drover.settings import Settings, load_settings
from starters.cli import app
from tests.support.manual import DOCS, PAGES, ROOT, blocks, broken_links, code_in, links, section, sources
from tools.reference.files import generated_files
from tools.reference.settings import description

COMMANDS = get_command(app)
RUNBOOK_PAGES = [page for page in sorted(DOCS.glob("runbooks/*.md")) if page.name != "README.md"]
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


def missing(names, *pages):
    text = "".join((DOCS / page).read_text() for page in pages)
    return [name for name in names if f"`{name}`" not in text]


def paths(model):
    """List the model's fields as a manifest spells them, such as `disk.sizeGb`."""
    for field in model.model_fields.values():
        kinds = [field.annotation, *(get_args(field.annotation) if isinstance(field.annotation, UnionType) else ())]
        part = next((kind for kind in kinds if type(kind) is type(BaseModel)), None)
        yield from (f"{field.alias}.{path}" for path in paths(part)) if part else [field.alias]


def command_named(words):
    """Return the command that the leading arguments name, and the remaining arguments."""
    command, words = COMMANDS, list(words)
    while words and words[0] in getattr(command, "commands", ()):
        command = command.commands[words.pop(0)]
    return command, words


def ways_to_start(page):
    """List the command, the Temporal input and the API request in each row of the page's table."""
    rows = re.findall(r"^\| (`drover .*) \|$", section(page, "Start"), re.M)
    return [[re.findall(r"`(.*?)`", cell) for cell in row.split(" | ")] for row in rows]


def runbook_at(route):
    _, _, nouns, subject, name = route.split("/")
    return find_runbook(nouns.removesuffix("s"), name), subject


def test_what_is_generated_is_current():
    stale = [str(path.relative_to(ROOT)) for path, text in generated_files().items() if path.read_text() != text]
    assert stale == [], "Run `make docs`."


@pytest.mark.parametrize(
    ("written", "in_force"), [(Automation, AutomationRules()), (AutoscalingTimes, ResolvedTimes())]
)
def test_a_default_that_only_a_docstring_states_is_the_one_in_force(written, in_force):
    said = {name: re.search(r"Default: (\w+)\.$", description(written, name)) for name in written.model_fields}
    stated = written(**{name: found[1] if found else [] for name, found in said.items()})
    assert dict(stated) == dict(in_force)


def test_every_error_code_is_listed_under_its_exit_status():
    headings = re.findall(r"^## (.*status (\d))$", (DOCS / "reference/errors.md").read_text(), re.M)
    listed = [
        (code, int(status))
        for heading, status in headings
        for cell in re.findall(r"^\| (`.*?) \|", section(DOCS / "reference/errors.md", heading), re.M)
        for code in re.findall(r"`(\w+)`", cell)
    ]
    assert sorted(listed) == sorted((code, code.exit) for code in Code)


def test_every_check_and_fault_of_the_lab_is_documented():
    assert (
        missing(
            [*(check.name for check in CHECKS), *CLUSTER_CHECKS],
            "concepts/health.md",
            *DOCS.glob("reference/*-checks.md"),
        )
        == []
    )
    assert missing(FAULT_KINDS, "start/lab.md") == []


def test_every_field_of_a_manifest_is_on_its_page():
    absent = []
    for path in paths(GroupSpec):
        first, _, rest = path.partition(".")
        if first in ("budget", "automation"):
            absent += missing([rest], "reference/settings.md", "concepts/budgets.md")
        elif first in ("autoscaling", "gpuPool"):
            absent += missing([rest], "guides/autoscaling.md")
        else:
            absent += missing(
                [path], f"reference/clouds/{first}.md" if first in list(Cloud) else "reference/manifests.md"
            )
    assert absent == []


def test_every_workflow_is_in_the_index_and_every_runbook_on_one_page():
    types = [name for name in vars(temporal_names).values() if re.fullmatch(r"([A-Z][a-z]+)+", str(name))]
    assert temporal_names.SCALE_GROUP in types
    assert missing(types, "runbooks/README.md") == []
    shown = [runbook_at(api[0])[0] for page in RUNBOOK_PAGES for _, _, api in ways_to_start(page)]
    assert sorted(shown, key=RUNBOOKS.index) == list(RUNBOOKS)


@pytest.mark.parametrize("page", RUNBOOK_PAGES, ids=lambda page: page.stem)
def test_a_runbook_page_has_its_sections_its_input_and_three_valid_ways_to_start(page):
    for heading in ("Start", "Steps", "Refusals", "Cancel"):
        assert re.search(rf"^## {heading}", page.read_text(), re.M), heading
    for [line], (name, payload), (route, *body) in ways_to_start(page):
        its, subject = runbook_at(route)
        command, words = command_named(shlex.split(line)[1:])
        assert its.name in (command.name, *(word.lstrip("-") for word in words))
        command.make_context(command.name, words)
        assert name in (its.workflow_type, its.name)  # the second is a signal's
        its.request.parse(json.loads(payload))
        its.build_change(json.loads(*body or ["{}"]), by="sam", subject=subject)
        shared = ["runbooks/README.md", *["runbooks/drain.md"] * ("(drain.md#start)" in page.read_text())]
        assert missing(its.request.model_fields, page, *shared) == []


def test_the_chart_is_of_this_version():
    assert yaml.safe_load((ROOT / "deploy" / "chart" / "Chart.yaml").read_text())["appVersion"] == version("gpu-drover")


def test_the_examples_that_the_lab_does_not_apply_can_be_read(monkeypatch):
    folder = ROOT / "examples" / "more"
    adopted, selected = read_manifests([str(folder / "adopted.yaml"), str(folder / "selected.yaml")]).groups
    assert [*adoption_blockers(adopted.spec), *selection_blockers(selected.spec)] == []
    scaled, pool = read_manifests([str(folder / "autoscaled.yaml"), str(folder / "gpu-pool.yaml")]).groups
    assert (scaled.spec.scaler, list(gpu_pool_blockers("research", pool.spec, None))) == ("drover", [])
    monkeypatch.setenv("DROVER_CONFIG", str(folder / "settings.yaml"))
    assert {account.provider for account in load_settings().accounts.values()} == set(Cloud)


def test_the_settings_and_manifests_that_pages_show_can_be_read():
    shown = [yaml.safe_load(text) for page in PAGES for language, text in blocks(page) if language == "yaml"]
    specs = [GroupSpec.model_validate(document["spec"]) for document in shown if document and "spec" in document]
    settings = [
        Settings(**document) for document in shown if document and next(iter(document)) in Settings.model_fields
    ]
    assert specs
    assert settings


@each_page
def test_every_link_has_a_target(page):
    assert broken_links(page.parent, links(page), itself=page) == []


def test_a_link_to_no_file_or_no_heading_is_found():
    good = ["reference/errors.md#failed-status-1", "reference/settings.md#healthgpu", "runbooks", "../Makefile"]
    bad = ["nowhere.md", "reference/errors.md#failed", "#nothing", "../Makefile#docs"]
    assert broken_links(DOCS, good + bad, itself=DOCS / "reference/errors.md") == bad


def test_the_pages_that_code_messages_and_the_chart_name_exist():
    named = {link for text in sources() for link in re.findall(r"(?<![\w/])docs/[-\w/]+\.md(?:#[-\w]+)?", text)}
    assert "docs/reference/clouds/gcp.md" in named
    assert broken_links(ROOT, sorted(named)) == []


def test_every_page_is_at_most_two_links_from_the_readme():
    def linked(pages):
        return {(page.parent / link.partition("#")[0]).resolve() for page in pages for link in links(page)} & {*PAGES}

    first = linked([ROOT / "README.md"])
    assert {*PAGES} - {ROOT / "README.md", *first, *linked(first)} == set()


@each_page
def test_the_commands_options_and_files_that_a_page_names_exist(page):
    targets = re.findall(r"^([-\w]+):", (ROOT / "Makefile").read_text(), re.M)
    folders = "activities|benchmarks|deploy(?!/drover-worker)|drover|examples|starters|tests|tools|workers|workflows"
    ours, unknown = rf"(?<![-\w/.])(?:{folders})", []
    for code in code_in(page):
        for found in re.findall(r"(?:^|\$\()drover ([^|>#&)]*)", code):
            command, words = command_named(found.split())
            known = {
                "--help",
                *(name for parameter in command.params for name in (*parameter.opts, *parameter.secondary_opts)),
            }
            unknown += [f"{code}: {word}" for word in words if re.fullmatch(r"--?\w[-\w]*", word) and word not in known]
            unknown += [code] * bool(hasattr(command, "commands") and words and re.fullmatch("[a-z]+", words[0]))
        unknown += [code for target in re.findall(r"^make ([-a-z]+)", code) if target not in targets]
        unknown += [path for path in re.findall(rf"{ours}/[-\w/.]*(?![-\w/.$])", code) if not (ROOT / path).exists()]
        for module in re.findall(rf"(?:^|-m )({ours}(?:\.[a-z_]+)+)(?: |$)", code):
            unknown += [module] * (not any((ROOT / (module.replace(".", "/") + end)).exists() for end in ("", ".py")))
    assert unknown == []
