from datetime import timedelta

import pytest

from drover.model.common.errors import Code, DroverError
from drover.settings import load_settings


@pytest.fixture
def load(environment, tmp_path):
    def load(content, **variables):
        (tmp_path / "drover.yaml").write_text(content)
        environment(DROVER_CONFIG="~/drover.yaml", **variables)
        return load_settings()

    return load


def test_no_file_is_needed(environment):
    settings = load_settings()
    assert (settings.task_queue, settings.namespace, settings.context) == ("drover", "gpu-drover", None)


@pytest.mark.parametrize("key", ["task_queue", "taskQueue", "Task-Queue", "TASK_QUEUE"])
def test_a_key_is_read_however_it_is_spelt(load, key):
    assert load(f"{key}: east").task_queue == "east"


def test_a_variable_overrides_the_file_unless_it_is_empty(load):
    settings = load("task_queue: east\ngive_up_after: 90\n", DROVER_TASK_QUEUE="west", DROVER_GIVE_UP_AFTER="")
    assert (settings.task_queue, settings.give_up_after) == ("west", timedelta(seconds=90))


def test_the_variables_that_kubernetes_sets_for_a_service_named_drover_are_ignored(load):
    assert load("", DROVER_PORT="tcp://198.19.0.7:80", DROVER_SERVICE_HOST="198.19.0.7").task_queue == "drover"


@pytest.mark.parametrize("name", ["007", "1.10", "2026"])
def test_a_context_keeps_a_name_made_of_digits(load, name):
    assert load(f"context: {name}").context == name


@pytest.mark.parametrize(
    ("content", "said"),
    [
        ("task_qeue: east", "drover.yaml: There is no field `task_qeue`. Did you mean task_queue?"),
        ("taskQueue: a\ntask_queue: b", "drover.yaml: task_queue is given twice."),
        ("give_up_after: soon", "drover.yaml: `give_up_after`: 'soon' is not a duration"),
        ("give_up_after: 1:30", "'1:30' is not a duration"),
        ("namespace: GPU Drover", "'GPU Drover' is not a namespace's name"),
        ("ui_url: temporal.example", "begins with http://"),
        ("_env_file: other.env", "There is no field `env_file`"),
        ("task_queue: [a", "drover.yaml, line"),
    ],
)
def test_a_mistake_in_the_file_names_the_file_and_the_field(load, content, said):
    with pytest.raises(DroverError) as caught:
        load(content)
    assert caught.value.code is Code.BAD_SETTINGS
    assert said in caught.value.cause


def test_each_settings_error_names_its_own_source(load):
    with pytest.raises(DroverError) as caught:
        load("namespace: A B", DROVER_CLEANUP_INTERVAL="15")
    assert "drover.yaml: `namespace`" in caught.value.cause
    assert "DROVER_CLEANUP_INTERVAL: `cleanup_interval`" in caught.value.cause


@pytest.mark.parametrize("path", ["~/missing.yaml", "~no-such-user/drover.yaml"])
def test_a_named_file_must_exist(environment, path):
    environment(DROVER_CONFIG=path)
    with pytest.raises(DroverError, match="Cannot read"):
        load_settings()


@pytest.mark.parametrize(
    ("content", "said"),
    [
        ("alert_rules: [{match: {a: '('}, action: drain}]", "`alert_rules[0].match.a`: is not a regular expression"),
        ("alert_rules: [{match: {}, action: drian}]", "`alert_rules[0].action`: should be"),
        ("alert_rules: [{match: {}, action: drain, remedy: reboot}]", "`remedy` needs the action repair"),
        ("automation: {enable: true}", "Did you mean enabled?"),
        ("automation: {allow: everything}", "'no-room'"),
        ("automation: {allowAfter: soon}", "is not a duration"),
    ],
)
def test_a_bad_rule_or_automation_names_its_field(load, content, said):
    with pytest.raises(DroverError) as raised:
        load(content)
    assert (raised.value.code, said in raised.value.cause) == (Code.BAD_SETTINGS, True), raised.value.cause


@pytest.mark.parametrize("written", ["0", "0s", "0 m"])
def test_a_wait_can_be_zero(load, written):
    assert load(f"Automation: {{Boot-Grace: {written}}}").automation.boot_grace == timedelta(0)
