"""Detects that Drover's namespace, CRD or PriorityClass has been deleted, and creates it again."""

import asyncio
from contextlib import suppress

from drover.kube.client import KubeClient, ignore_status
from drover.kube.crd import install_node_group_crd
from drover.kube.drain.placeholders import create_prerequisites
from drover.kube.kinds import GROUPS, NAMESPACES
from drover.kube.rbac import is_allowed
from drover.model.common import marks
from drover.model.common.errors import Code, DroverError
from drover.model.groups.status import API_GROUP

_PRIORITY_CLASS_PATH = f"/apis/scheduling.k8s.io/v1/priorityclasses/{marks.PLACEHOLDER_PRIORITY_CLASS}"
_RESOURCES = {
    "namespace": {"resource": "namespaces"},
    "PriorityClass": {"group": "scheduling.k8s.io", "resource": "priorityclasses"},
    "CustomResourceDefinition": {"group": "apiextensions.k8s.io", "resource": "customresourcedefinitions"},
}
_INSTALL_AGAIN = "Install Drover's chart again, with `helm upgrade --install`."


def not_installed_error(missing: list[str]) -> DroverError:
    cause = f"The cluster lacks Drover's {' and its '.join(missing)}: it was deleted, or never installed."
    return DroverError(Code.NOT_INSTALLED, cause, f"{_INSTALL_AGAIN} With no chart, run `drover recover`.")


async def missing_objects(client: KubeClient, namespace: str) -> list[str]:
    """Return the names of the missing objects. An object that we are forbidden to read is assumed to exist."""
    paths = {
        f"namespace {namespace}": NAMESPACES.path(name=namespace),
        f"CustomResourceDefinition {GROUPS.plural}.{API_GROUP}": f"{GROUPS.path()}?limit=1",
        f"PriorityClass {marks.PLACEHOLDER_PRIORITY_CLASS}": _PRIORITY_CLASS_PATH,
    }
    answers = await asyncio.gather(*(_is_missing(client, path) for path in paths.values()))
    return [name for name, is_missing in zip(paths, answers, strict=True) if is_missing]


async def require_installed(client: KubeClient, namespace: str) -> None:
    if missing := await missing_objects(client, namespace):
        raise not_installed_error(missing)


async def _is_missing(client: KubeClient, path: str) -> bool:
    with ignore_status(403):
        found = await client.find(path)
        return found is None or "deletionTimestamp" in found["metadata"]
    return False


async def explain_if_not_installed(client: KubeClient, namespace: str, error: DroverError) -> DroverError:
    """Return `NotInstalled` if that explains the error: a 404, or a 403 because the roles went with the namespace."""
    if error.code in (Code.FORBIDDEN, Code.KUBERNETES_ERROR) and not error.transient:
        with suppress(DroverError):
            if missing := await missing_objects(client, namespace):
                return not_installed_error(missing)
    return error


async def install_missing_objects(client: KubeClient, namespace: str, *, dry_run: bool = False) -> None:
    """Create whatever is missing. If the chart has installed everything, this needs only read permissions."""
    missing = await missing_objects(client, namespace)
    permissions = [{"verb": "create", **_RESOURCES[name.partition(" ")[0]]} for name in missing]
    if not all([await is_allowed(client, permission) for permission in permissions]):
        cause = f"{not_installed_error(missing).cause} Context {client.context.name} may not create it."
        raise DroverError(Code.NOT_INSTALLED, cause, _INSTALL_AGAIN)
    if (found := await client.find(NAMESPACES.path(name=namespace))) and "deletionTimestamp" in found["metadata"]:
        raise DroverError(Code.NOT_INSTALLED, f"Namespace {namespace} is being deleted.", "Try again once it is gone.")
    if not dry_run:
        await create_prerequisites(client, namespace)
        await install_node_group_crd(client)
