from typing import Any

from pydantic import ValidationError

from drover.kube.client import Json
from drover.kube.decode.meta import identity_fields
from drover.model.common.enums import GroupKind
from drover.model.common.validation import describe_errors
from drover.model.groups.spec import GroupSpec
from drover.model.groups.status import Group, GroupStatus


def decode_group(item: Json) -> Group:
    """Decode a NodeGroup. A damaged one keeps its kind and selector, so that it still protects its nodes."""
    spec, status, unreadable = item.get("spec") or {}, item.get("status") or {}, ""
    try:
        read_spec = GroupSpec.model_validate(spec)
    except ValidationError as error:
        unreadable = f"In its spec: {describe_errors(GroupSpec, error.errors())}"
        kind = spec.get("kind", GroupKind.CUSTOMER)
        kind = GroupKind(kind) if kind in list(GroupKind) else GroupKind.MONITORING_ONLY
        read_spec = GroupSpec(kind=kind).model_copy(update={"node_selector": _labels(spec.get("nodeSelector"))})
    try:
        read_status = GroupStatus.model_validate(status)
    except ValidationError as error:
        unreadable = f"In its status: {describe_errors(GroupStatus, error.errors())}"
        read_status = GroupStatus(node_selector=_labels(status.get("node_selector")))
    return Group(**identity_fields(item), spec=read_spec, status=read_status, unreadable=unreadable)


def _labels(value: Any) -> dict[str, str]:
    return {str(key): str(text) for key, text in value.items()} if isinstance(value, dict) else {}
