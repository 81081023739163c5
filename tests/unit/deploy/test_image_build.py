"""Tests which host settings the image build uses. tests/real/test_chart.py runs the build itself."""

import configparser
import os
from pathlib import Path

import pytest

from drover.model.common.errors import DroverError
from tools.image.build import build_image
from tools.image.package_sources import pip_download_settings, pip_mounts


def test_the_build_gets_only_pips_download_settings_and_the_environment_wins():
    listing = "\n".join(
        [
            ":env:.index-url='https://first.test/simple?key=1'",
            "global.constraint='/etc/constraints.txt'",
            "global.index-url='https://second.test/simple'",
            "global.timeout='5'",
            "install.timeout='60'",
            "install.user='true'",
        ]
    )
    assert pip_download_settings(listing) == {"index-url": "https://first.test/simple?key=1", "timeout": "60"}


def test_the_local_paths_that_pip_names_are_mounted(tmp_path):
    index, wheels, file = tmp_path / "mirror" / "simple", tmp_path / "wheels", tmp_path / "pip.conf"
    index.mkdir(parents=True)
    wheels.mkdir()
    settings = {
        "index-url": f"https://user:100%25@remote.test{tmp_path}/remote",
        "extra-index-url": index.as_uri(),
        "find-links": f"{wheels} {tmp_path / 'missing'}",
        "cert": "/etc/ssl/ours.crt",
    }
    mounts = pip_mounts(settings, file)

    written = configparser.RawConfigParser()
    written.read(mounts.pop(Path("/etc/pip.conf")))
    assert dict(written["global"]) == settings | {"cert": "/run/pip-cert"}
    assert mounts == {index.parent: index.parent, wheels: wheels, Path("/run/pip-cert"): Path("/etc/ssl/ours.crt")}


@pytest.mark.parametrize(("user", "words"), [(1000, "requires root"), (0, "requires Debian's buildah and mmdebstrap")])
def test_a_machine_that_cannot_build_gets_an_error_with_the_cause(monkeypatch, tmp_path, user, words):
    monkeypatch.setattr(os, "geteuid", lambda: user)
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(DroverError, match=words):
        build_image(tmp_path / "image.tar")
