"""The files of a recorded release: each is JSON, compressed. `xz -dc FILE` shows one."""

import json
import lzma
import re
from base64 import b64decode, b64encode
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path

from google.protobuf.json_format import MessageToDict, ParseDict
from temporalio.api.history.v1 import History
from temporalio.client import WorkflowHistory

ROOT = Path(__file__).parents[2]
RELEASES = ROOT / "tests" / "releases"
SUFFIX = ".json.xz"
ADDITIONS = "-additions"
FORMATS = "formats"  # This is the one file that does not come from a scene.
_MACHINE_SPECIFIC = ("identity", "stackTrace", "binaryChecksum", "autoResetPoints", "prevAutoResetPoints")
_CLOSING = re.compile(r"EVENT_TYPE_WORKFLOW_EXECUTION_(COMPLETED|FAILED|CANCELED|CONTINUED_AS_NEW|TERMINATED)")


def releases():
    return sorted(folder for folder in RELEASES.iterdir() if folder.is_dir() and not folder.name.endswith(ADDITIONS))


def files_of(release):
    """Return a release's files.

    A published release's folder never changes, so later recordings from its commit are kept in a second folder.
    """
    folders = (release, release.with_name(release.name + ADDITIONS))
    return [path for folder in folders for path in sorted(folder.glob(f"*{SUFFIX}"))]


def write(path, content):
    path.write_bytes(lzma.compress(json.dumps(content, indent=1).encode()))


def text_of(path):
    return lzma.decompress(path.read_bytes()).decode()


@cache
def section(release, name):
    """Return the named section from each of the release's files that has one."""
    return [content[name] for content in _contents(release) if name in content]


@cache
def _contents(release):
    return [json.loads(text_of(path)) for path in files_of(release)]


@cache
def runs_of(release):
    return [Run(**run) for scene in section(release, "runs") for run in scene]


@dataclass(frozen=True)
class Run:
    """A history in Temporal's JSON format, except that its payloads are text and not base64."""

    title: str
    workflow_id: str
    events: list

    @classmethod
    def of(cls, title, history):
        events = MessageToDict(History(events=history.events))["events"]
        return cls(title, history.workflow_id, _mapped(events, _as_saved))

    @cached_property
    def history(self):
        parsed = ParseDict({"events": _mapped(self.events, _as_sent)}, History())
        return WorkflowHistory(self.workflow_id, list(parsed.events))

    @property
    def start(self):
        return self.events[0]["workflowExecutionStartedEventAttributes"]

    @property
    def type(self):
        return self.start["workflowType"]["name"]

    @property
    def ending(self):
        """Return how the run ended, or "" if it is still open."""
        closing = _CLOSING.fullmatch(self.events[-1]["eventType"])
        return closing[1].lower() if closing else ""

    def attributes(self, event):
        """Return the attributes of each event of this type, by event id."""
        key = f"{event}EventAttributes"
        return {entry["eventId"]: entry[key] for entry in self.events if key in entry}

    def __str__(self):
        return f"{self.type} {self.workflow_id} ({self.title})"


def values(payloads):
    return [json.loads(payload.get("text", "null")) for payload in payloads.get("payloads", [])]


def _mapped(value, change):
    if isinstance(value, dict):
        return change({key: _mapped(item, change) for key, item in value.items()})
    return [_mapped(item, change) for item in value] if isinstance(value, list) else value


def _as_saved(part):
    if part.get("kind") == "TASK_QUEUE_KIND_STICKY":  # A sticky queue's name includes the host's name.
        return part | {"name": "sticky"}
    if _encoding(part) == b"json/plain" and "data" in part:
        return {"metadata": part["metadata"], "text": b64decode(part["data"]).decode()}
    return {key: item for key, item in part.items() if key not in _MACHINE_SPECIFIC}


def _as_sent(part):
    if _encoding(part) and "text" in part:
        return {"metadata": part["metadata"], "data": b64encode(part["text"].encode()).decode()}
    return part


def _encoding(part):
    return b64decode(part["metadata"].get("encoding", "")) if isinstance(part.get("metadata"), dict) else b""
