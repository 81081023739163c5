"""The admission policy that keeps a pod out of traffic. `cutover-policy.yaml` is a link to the chart's own file."""

from importlib.resources import files

import structlog
import yaml

from drover.kube.client import ApiError, KubeClient
from drover.model.common.marks import CUTOVER_POLICY

_COLLECTIONS = {
    "ValidatingAdmissionPolicy": "/apis/admissionregistration.k8s.io/v1/validatingadmissionpolicies",
    "ValidatingAdmissionPolicyBinding": "/apis/admissionregistration.k8s.io/v1/validatingadmissionpolicybindings",
}
log = structlog.get_logger()


async def install_cutover_policy(client: KubeClient) -> None:
    """Create the policy unless the chart has. A worker without permission still runs, and `drover doctor` says so."""
    try:
        for item in yaml.safe_load_all((files("drover.kube") / "cutover-policy.yaml").read_text()):
            await client.create_if_missing(_COLLECTIONS[item["kind"]], item)
    except ApiError as error:
        if error.status not in (403, 404):  # Kubernetes serves these from 1.30
            raise
        log.warning("the admission policy for cutovers cannot be installed", cause=error.message)


async def has_cutover_policy(client: KubeClient) -> bool:
    return all([await client.find(f"{collection}/{CUTOVER_POLICY}") for collection in _COLLECTIONS.values()])
