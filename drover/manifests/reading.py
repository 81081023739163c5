"""Reads node groups from files, and says everything that is wrong with them at once."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from pydantic import ValidationError

from drover.manifests import astropulse, eksctl, eksctl_fields
from drover.manifests.foreign import FieldPath, ManifestDraft, SourceDocument, format_path
from drover.manifests.own import NodeGroup
from drover.manifests.unread import FieldRules
from drover.model.common.errors import Code, DroverError, did_you_mean
from drover.model.common.text import pluralise, shorten
from drover.model.common.validation import describe_errors, normalise_name
from drover.model.drain.plan import Blocker
from drover.model.groups.status import KIND
from drover.yaml_files import STANDARD_INPUT, YamlDocument, expand_path, read_documents

MAX_GROUPS = 100
MAX_VALUES_PER_GROUP = 10_000
_FAULTS_SHOWN = 30
_FOREIGN: dict[str, tuple[FieldPath, Callable[[ManifestDraft], None], FieldRules]] = {
    "ClusterConfig": (eksctl.GROUPS_PATH, eksctl.read_group, eksctl_fields.RULES),
    "K8sCluster": (astropulse.GROUPS_PATH, astropulse.read_group, astropulse.RULES),
}
_KINDS = {normalise_name(kind): kind for kind in (KIND, *_FOREIGN)}


@dataclass
class ParsedManifests:
    groups: list[NodeGroup] = field(default_factory=list)
    ignored: list[str] = field(default_factory=list)  # the fields of other tools' files that change no node
    options: dict[str, dict[str, Any]] = field(default_factory=dict)  # by group, what its file adds to its request


def read_manifests(files: Sequence[str]) -> ParsedManifests:
    """`-` is standard input."""
    reader = _Reader()
    for name in dict.fromkeys(files):
        for document in read_documents(None if name == "-" else expand_path(name), Code.BAD_MANIFEST, keep_words=True):
            reader.read(STANDARD_INPUT if name == "-" else name, document)
    if len(reader.faults) == 1:
        raise DroverError(Code.BAD_MANIFEST, reader.faults[0])
    if reader.faults:
        faults = [Blocker(code=Code.BAD_MANIFEST, cause=each).model_dump() for each in reader.faults]
        found = pluralise(len(reader.faults) + reader.unsaid, "fault")
        cause = f"The manifests have {'at least ' * reader.cut_short}{found}."
        raise DroverError(Code.BAD_MANIFEST, cause, details={"blockers": faults})
    if not reader.found.groups:
        sources = ", ".join(STANDARD_INPUT if name == "-" else name for name in files)
        raise DroverError(Code.BAD_MANIFEST, f"There is no node group in {sources}.")
    return reader.found


class _Reader:
    def __init__(self) -> None:
        self.found = ParsedManifests()
        self.faults: list[str] = []
        self.unsaid = 0  # faults past those shown, which are only counted
        self.cut_short = False  # what follows those shown was not read
        self._named_at: dict[str, str] = {}
        self._seen = 0

    def read(self, file: str, document: YamlDocument) -> None:
        self._file, self._document = file, document
        self._read(SourceDocument(document.value), ())

    def _read(self, source: SourceDocument, place: FieldPath) -> None:
        if len(self.faults) >= _FAULTS_SHOWN:
            self.cut_short = True
            return
        value, typed = source.peek(place), source.peek((*place, "kind"))
        kind = _KINDS.get(normalise_name(typed))
        if isinstance(value, list) or normalise_name(typed) in ("list", "nodegrouplist"):
            for item in source.item_paths(place if isinstance(value, list) else (*place, "items")):
                self._read(source, item)
        elif not isinstance(value, dict):
            self._fault(place, "This is not a manifest: it holds no `key: value` lines.")
        elif kind == KIND:
            fields = {key: item for key, item in value.items() if normalise_name(key) not in ("kind", "$schema")}
            self._add({**fields, "kind": KIND}, lambda ours: (*place, *ours))
        elif kind:
            self._read_foreign(SourceDocument(value), place, kind)
        else:
            what = f"is {shorten(repr(typed), 60)}" if typed is not None else "is missing"
            known = did_you_mean(str(typed), _KINDS.values()) or f"The kinds are {', '.join(_KINDS.values())}."
            self._fault((*place, "kind"), f"`kind` {what}. {known}")

    def _read_foreign(self, source: SourceDocument, place: FieldPath, kind: str) -> None:
        groups, read_group, rules = _FOREIGN[kind]
        source.consume(("kind",))
        source.consume(("apiVersion",))
        if not source.item_paths(groups):
            self._fault((*place, *groups), f"This {kind} has no list `{format_path(groups)}`.")
            return
        verdicts: list[tuple[FieldPath, str]] = []
        for group in source.item_paths(groups)[: MAX_GROUPS + 1]:
            if not isinstance(source.peek(group), dict):
                source.consume(group)
                self._fault((*place, *group), f"`{format_path(group)}` is not a group: it holds no `key: value` lines.")
                continue
            draft = ManifestDraft(source, group)
            read_group(draft)
            self._add(draft.manifest, lambda ours: (*place, *draft.source_path(ours)), draft)  # noqa: B023
            verdicts += [*draft.refusals, *((key, "It is given twice.") for key in source.duplicate_keys(group))]
        for unread in source.unread_fields():
            if len(verdicts) > MAX_VALUES_PER_GROUP:
                self._fault(place, f"This {kind} has more than {MAX_VALUES_PER_GROUP:,} fields that are not read.")
                break
            verdicts += rules.check(*unread)
        for where, why in verdicts:
            if why:
                self._fault((*place, *where), f"`{shorten(format_path(where), 200)}` is refused. {why}")
            elif format_path(where) not in self.found.ignored:
                self.found.ignored.append(format_path(where))

    def _add(
        self, fields: dict[str, Any], origin: Callable[[FieldPath], FieldPath], draft: ManifestDraft | None = None
    ) -> None:
        self._seen += 1
        if self._seen > MAX_GROUPS:
            raise DroverError(Code.BAD_MANIFEST, f"That is more than {MAX_GROUPS} groups.", "Apply them in parts.")
        if _values_in(fields) > MAX_VALUES_PER_GROUP:  # each could be a fault, and faults are slow to find
            self._fault(origin(()), f"This group has more than {MAX_VALUES_PER_GROUP:,} values.")
            return
        try:
            group = NodeGroup.model_validate(fields)
        except ValidationError as error:
            faults = error.errors(include_url=False)[: _FAULTS_SHOWN - len(self.faults)]
            self.unsaid += error.error_count() - len(faults)
            for fault in faults:
                theirs = f"`{format_path(origin(fault['loc']))}`, read as " if draft else ""
                self._fault(origin(fault["loc"]), theirs + describe_errors(NodeGroup, [fault]))
            return
        name, place = group.metadata.name, origin(("metadata", "name"))
        if name in self._named_at:
            self._fault(place, f"Group {name} is described twice; the first is in {self._named_at[name]}.")
        self._named_at.setdefault(name, self._where(place))
        self.found.groups.append(group)
        if draft:
            self.found.options[name] = {"assumed": draft.assumed, "initial_nodes": draft.initial_nodes}

    def _fault(self, place: FieldPath, text: str) -> None:
        if len(self.faults) < _FAULTS_SHOWN:
            self.faults.append(f"{self._where(place)}: {text}")
        else:
            self.unsaid += 1

    def _where(self, place: FieldPath) -> str:
        return f"{self._file}, line {self._document.line_of(place)}"


def _values_in(value: object) -> int:
    if isinstance(value, dict):
        return _values_in(list(value.values()))
    return 1 + (sum(map(_values_in, value)) if isinstance(value, list) else 0)
