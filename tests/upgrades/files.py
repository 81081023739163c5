"""Collects the files that people write, and what Drover reads each one to mean."""

import os
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest import mock

from pydantic_core import to_jsonable_python

from drover.lab.runtime.sign_in import lab_token, write_tokens
from drover.manifests.reading import read_manifests
from drover.model.settings.users import Role
from drover.settings import load_settings
from drover.sign_in.tokens import read_tokens
from tests.upgrades.saved import ROOT

_MANIFESTS = ("*.yaml", "more/adopted.yaml", "more/selected.yaml", "more/autoscaled.yaml", "more/gpu-pool.yaml")


def meaning(kind, text):
    with TemporaryDirectory() as folder:
        path = Path(folder) / "file.yaml"
        path.write_text(text)
        if kind == "manifest":
            return read_manifests([str(path)]).groups
        if kind == "tokens":
            return read_tokens(path)
        with mock.patch.dict(os.environ, {"DROVER_CONFIG": str(path), "HOME": "/operator"}, clear=True):
            return load_settings().model_dump(mode="json", exclude={"placeholder_image"})


def written_files():
    examples = ROOT / "examples"
    texts = [
        ("manifest", path.name, path.read_text()) for pattern in _MANIFESTS for path in sorted(examples.glob(pattern))
    ]
    texts.append(("settings", "settings.yaml", (examples / "more" / "settings.yaml").read_text()))
    with TemporaryDirectory() as folder:
        write_tokens(path := Path(folder) / "tokens.yaml", *(lab_token(role, f"{role}-example" * 3) for role in Role))
        texts.append(("tokens", path.name, path.read_text()))
    return [
        {"kind": kind, "name": name, "text": text, "means": to_jsonable_python(meaning(kind, text), by_alias=True)}
        for kind, name, text in texts
    ]
