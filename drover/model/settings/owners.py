"""The `owners` setting, with which users describe other controllers that own pods."""

from collections.abc import Iterable
from typing import Annotated, Self

from pydantic import Field, model_validator

from drover.model.common.config_base import ONE_OR_MORE, TEXT_VALUES, ConfigModel, any_spelling
from drover.model.common.validation import must_match
from drover.model.owners.kinds import UNKNOWN_OWNER, OwnerKind, OwnerTable, StopBehaviour
from drover.model.owners.known import DEFAULT_OWNERS

_ApiVersion = Annotated[
    str, must_match(r"[a-z0-9][-a-z0-9.]*/v[a-z0-9]+", "a group and a version, such as example.com/v1")
]
_Label = Annotated[str, must_match(r"[A-Za-z0-9][-A-Za-z0-9_./]{0,316}", "a label's key")]
_ShortText = Annotated[str, Field(min_length=1, max_length=200)]


class OwnerEntry(ConfigModel):
    api_version: _ApiVersion | None = None
    """The owner's API group and version. With `kind`, it selects the pods that such an object controls."""
    kind: Annotated[str, must_match(r"[A-Z][A-Za-z0-9]{0,62}", "a kind, such as SparkApplication")] | None = None
    """The owner's kind, as in the pods' `ownerReferences`."""
    labels: Annotated[dict[_Label, str], TEXT_VALUES, Field(max_length=10)] = {}
    """Selects the pods that have all these labels or annotations. `*` matches any value."""
    pods: Annotated[StopBehaviour, any_spelling(StopBehaviour)] | None = None
    """What happens when such a pod is stopped. Default: it is replaced if its `restartPolicy` is `Always`."""
    surge_label: _Label | None = None
    """A label that the pods' ReplicaSet selects and no Service does. Drover removes it to start a replacement pod."""
    together_by: _Label | None = None
    """Pods that have the same value for this label move together."""
    plural: (
        Annotated[str, must_match(r"[a-z][a-z0-9]{0,62}", "a resource's name, such as sparkapplications")] | None
    ) = None
    """The owner's resource name. If it is set, all of an owner's pods move together, and workers need `get` on it."""
    suspend: Annotated[str, must_match(r"spec(\.[A-Za-z0-9]+){1,5}", "a field, such as spec.suspend")] | None = None
    """The owner's field that stops its pods. It needs `plural`, and workers need `list` and `patch` on the resource."""
    ends_with: Annotated[list[_ShortText], ONE_OR_MORE, Field(max_length=10)] = list(UNKNOWN_OWNER.end_states)
    """The status conditions which mean that the owner has finished. They are read only if `plural` is set."""
    stop_loses: _ShortText | None = None
    """A few words on what is lost when the pods stop. If it is set, a drain needs `--allow lost-work`."""

    @model_validator(mode="after")
    def _is_complete(self) -> Self:
        if bool(self.api_version) != bool(self.kind):
            raise ValueError("`api_version` and `kind` go together")
        if not (self.kind or self.labels or self.together_by or self.surge_label):
            raise ValueError("say which pods it is for, with `api_version` and `kind`, or with `labels`")
        if self.plural and (not self.kind or self.labels or self.together_by):
            raise ValueError("`plural` needs `api_version` and `kind`, and no `labels` or `together_by`")
        if self.kind and (self.together_by or self.surge_label):
            raise ValueError("with `together_by` or `surge_label`, name the pods by `labels` and not by `kind`")
        if self.suspend and not self.plural:
            raise ValueError("`suspend` needs `plural`")
        return self

    def as_kind(self) -> OwnerKind:
        group, _, version = (self.api_version or "").partition("/")
        labels = self.labels or {key: "*" for key in (self.together_by, self.surge_label) if key}
        return OwnerKind(
            title=self.kind or ("pod group" if self.together_by else f"pod with the label {next(iter(labels))}"),
            source="the settings",
            group=group,
            kind=self.kind or "",
            labels=labels,
            departure=self.pods,
            surge_label=self.surge_label or "",
            together_by=self.together_by or "",
            moves_as_one=bool(self.plural),
            plural=self.plural or "",
            versions=(version,),
            suspend_field=tuple(self.suspend.split(".")) if self.suspend else (),
            counts_stopped_pods=True,  # the safe assumption for an unknown controller
            end_states=tuple(self.ends_with),
            stop_loses=self.stop_loses or "",
        )


def build_owner_table(entries: Iterable[OwnerEntry], expendable_priority: int) -> OwnerTable:
    """Return the whole table, with the user's entries ahead of the built-in ones."""
    return OwnerTable((*(entry.as_kind() for entry in entries), *DEFAULT_OWNERS.entries), expendable_priority)
