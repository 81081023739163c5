"""Unit tests start no server, try the same examples on every run, and never see the user's own settings."""

import os

import pytest
from hypothesis import HealthCheck, settings

from drover.servers.process import clean_environment

settings.register_profile(
    "repeatable",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=100,
    suppress_health_check=[HealthCheck.too_slow, HealthCheck.function_scoped_fixture],
)
settings.load_profile("repeatable")


@pytest.fixture
def environment(monkeypatch, tmp_path):
    """Clear the variables that point to a cluster, change the home folder, and return a setter for variables."""
    for name in os.environ.keys() - clean_environment().keys():
        monkeypatch.delenv(name)

    def set_variables(**variables):
        for name, value in variables.items():
            monkeypatch.setenv(name, str(value))

    set_variables(HOME=tmp_path, TEMPORAL_CONFIG_FILE=os.devnull)
    return set_variables
