"""The admission policy that taints new nodes. `start-up-policy.yaml` is a link to the chart's own file."""

from importlib.resources import files

import yaml

from drover.kube.client import KubeClient, ignore_status

_VERSIONS = ("admissionregistration.k8s.io/v1", "admissionregistration.k8s.io/v1beta1")
_PLURALS = {
    "MutatingAdmissionPolicy": "mutatingadmissionpolicies",
    "MutatingAdmissionPolicyBinding": "mutatingadmissionpolicybindings",
}


async def install_start_up_policy(client: KubeClient) -> None:
    """Create the policy if the cluster serves its kind and we have permission. Otherwise leave that to the chart."""
    items = list(yaml.safe_load_all((files("drover.kube") / "start-up-policy.yaml").read_text()))
    for version in _VERSIONS:
        with ignore_status(403, 404):
            for item in items:
                path = f"/apis/{version}/{_PLURALS[item['kind']]}"
                await client.create_if_missing(path, {**item, "apiVersion": version})
            return
