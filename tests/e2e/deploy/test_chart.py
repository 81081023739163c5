"""Tests the chart by installing it with the real Helm. Its pods are simulated; tests/real/test_chart.py runs them."""

import asyncio
import json
from base64 import b64decode
from contextlib import AsyncExitStack
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial

import pytest
import yaml

from drover.kube.auth.kubeconfig import choose_context
from drover.kube.auth.tokens import issue_token
from drover.kube.client import ApiError, KubeClient, PatchType
from drover.kube.crd import CRD_COLLECTION, node_group_crd
from drover.kube.decode.pods import decode_pod
from drover.kube.drain.image_pullers import puller_manifest
from drover.kube.drain.placeholders import create_prerequisites
from drover.kube.eviction_webhook.certificates import LIFETIME
from drover.kube.eviction_webhook.configuration import CONFIGURATION_PATH, webhook_configuration
from drover.kube.eviction_webhook.renewal import RENEW_BEFORE, TRUST_DELAY, renew_credentials
from drover.kube.rbac import load_roles
from drover.lab.manifests import workloads
from drover.lab.runtime.control_plane import write_kubeconfig
from drover.model.common.marks import EVICTION_WEBHOOK
from drover.model.drain.pod_marks import PullMark
from drover.model.health.agent_identity import AGENT_ACCOUNT, AgentCaller
from drover.model.nodes.record import Operation
from drover.servers.process import clean_environment
from drover.servers.programs import find_programs
from drover.settings import Settings
from tests.support.processes.commands import run
from tests.support.processes.containers import ROOT
from tools.lab_chart import CHART, HELM

LEAST = {"image": {"repository": "example.test/drover"}, "temporal": {"address": "temporal.test:7233"}}


async def helm(*words, values=None, env=None, status=0):
    env = env or clean_environment() | {"KUBECONFIG": "/dev/null"}
    given = ("--values", "-") if values else ()
    return await run(
        await find_programs(HELM) / "helm", *words, *given, env=env, stdin=json.dumps(values), status=status
    )


async def rendered(values):
    """Return the chart's rendered objects by kind and name."""
    text = (await helm("template", "drover", CHART, "--namespace=gpu-drover", values=LEAST | values)).stdout
    return {
        (manifest["kind"], manifest["metadata"]["name"]): manifest
        for manifest in yaml.load_all(text, yaml.CSafeLoader)
        if manifest
    }


class Release:
    def __init__(self, fleet, folder):
        self.fleet, self.folder = fleet, folder

    async def helm(self, *words, **options):
        env = self.fleet.environment(HOME=str(self.folder))
        return await helm(*words, f"--namespace={self.fleet.namespace}", env=env, **options)

    async def read(self, plural, name):
        return await self.fleet.kube.get(f"/api/v1/namespaces/{self.fleet.namespace}/{plural}/{name}")

    async def pods(self, component):
        return [pod for pod in await self.fleet.pods() if pod.labels.get("app.kubernetes.io/component") == component]

    async def webhook_credentials(self):
        """Return the Secret's data, the certificates that the API server trusts, and the path that it calls."""
        data = (await self.read("secrets", EVICTION_WEBHOOK))["data"]
        config = (await self.fleet.kube.get(CONFIGURATION_PATH))["webhooks"][0]["clientConfig"]
        stored = {key: b64decode(value).decode() for key, value in data.items()}
        return stored, b64decode(config["caBundle"]).decode(), config["service"]["path"]

    async def kubeconfig(self, account):
        path = f"/api/v1/namespaces/{self.fleet.namespace}/serviceaccounts/{account}/token"
        token = (await self.fleet.kube.create(path, {"spec": {}}))["status"]["token"]
        cluster = choose_context(str(self.fleet.lab.folder.kubeconfig)).cluster
        return str(write_kubeconfig(self.folder / f"{account}.kubeconfig", cluster, {"token": token}))


async def test_the_chart_installs_upgrades_and_uninstalls(fleet, tmp_path):
    await fleet.without_shared_worker()
    async with AsyncExitStack() as stack:
        release = Release(fleet, tmp_path)
        values = LEAST | {"assistDrains": True, "settings": {}, "server": {"ingress": {"host": "drover.test"}}}
        # The lab already has the definition and a priority class, as a cluster has where a worker was tried.
        stack.push_async_callback(create_prerequisites, fleet.kube, "gpu-drover")
        stack.push_async_callback(release.helm, "uninstall", "drover", "--ignore-not-found")
        install = ("upgrade", "--install", "drover", CHART, "--take-ownership", "--force-conflicts")
        assert "drover doctor" in (await release.helm(*install, "--wait=legacy", values=values)).stdout

        workers = await release.pods("worker")
        assert len({pod.node for pod in workers}) == len(workers) == 2
        assert len(await release.pods("agent")) == 4
        await its_accounts_can_do_no_more(fleet, release)
        credentials = await its_workers_renew_the_webhooks_certificate(fleet, release)

        tokens, untouched = await release.read("secrets", "drover-tokens"), await release.pods("agent")
        values["settings"]["give_up_after"] = "5m"
        await release.helm("upgrade", "drover", CHART, values=values)  # It conflicts with nothing that a worker wrote.
        old = {pod.labels["pod-template-hash"] for pod in workers}
        await fleet.until(
            lambda: release.pods("worker"), lambda now: {pod.labels["pod-template-hash"] for pod in now}.isdisjoint(old)
        )
        assert (await release.read("secrets", "drover-tokens"))["data"] == tokens["data"]
        assert {pod.uid for pod in await release.pods("agent")} == {pod.uid for pod in untouched}
        assert await release.webhook_credentials() == credentials

        await release.helm(*install, values=values | {"assistDrains": False})
        assert not await fleet.kube.find(CONFIGURATION_PATH)
        assert not await fleet.kube.find(f"/api/v1/namespaces/{fleet.namespace}/secrets/{EVICTION_WEBHOOK}")

    assert await fleet.kube.find(f"{CRD_COLLECTION}/{node_group_crd()['metadata']['name']}")
    assert not await fleet.kube.find("/apis/rbac.authorization.k8s.io/v1/clusterrolebindings/drover-operate")


def puller_for(pod):
    private = replace(decode_pod(pod), pull_secrets=["registry"], namespace="default")
    mark = PullMark(operation=Operation(type="DrainNode", workflow_id="any", run_id="any"), site="any")
    return puller_manifest(private, pod.node, mark, "gpu-drover")


async def refusal(call):
    """Return the API server's reason for refusing the call, or "" if it accepts the call."""
    try:
        await call
    except ApiError as error:
        return error.message
    return ""


async def its_workers_renew_the_webhooks_certificate(fleet, release):
    async def change(**fields):
        patch = {"webhooks": [{"name": "evictions.gpu-drover.io", **fields}]}
        return await refusal(worker.patch(f"{CONFIGURATION_PATH}?dryRun=All", patch, PatchType.STRATEGIC))

    async def renew(at):
        await asyncio.gather(*(renew_credentials(worker, fleet.namespace, at) for _ in range(3)))
        return await release.webhook_credentials()

    async with KubeClient.from_kubeconfig(await release.kubeconfig("drover-worker")) as worker:
        await fleet.until(lambda: change(failurePolicy="Fail"))
        for fields in (
            {"name": "second.gpu-drover.io", "sideEffects": "None", "admissionReviewVersions": ["v1"]}
            | {"clientConfig": {"url": "https://example.test"}},
            {"clientConfig": {"service": None, "url": "https://example.test"}},
            {"clientConfig": {"service": {"name": "another"}}},
            {"rules": [{"apiGroups": [""], "apiVersions": ["v1"], "operations": ["*"], "resources": ["secrets"]}]},
            {"namespaceSelector": None},
        ):
            assert "change only the path and the caBundle" in await change(**fields)
        owner = {"apiVersion": "v1", "kind": "Node", "name": "any", "uid": "any"}
        for metadata in ({"annotations": {"a": "b"}}, {"labels": {"a": "b"}}, {"ownerReferences": [owner]}):
            assert "change only" in await refusal(
                worker.patch(f"{CONFIGURATION_PATH}?dryRun=All", {"metadata": metadata})
            )
        secrets = f"/api/v1/namespaces/{fleet.namespace}/secrets"
        assert "cannot get" in await refusal(worker.get(f"{secrets}/drover-tokens"))
        assert "cannot create" in await refusal(worker.create(secrets, {"metadata": {"name": "another"}}))

        first, trusted, path = await renew(now := datetime.now(UTC))
        assert (trusted, path) == (first["tls.crt"], f"/evictions/{first['secret']}")
        staged, trusted, _ = await renew(due := now + LIFETIME - RENEW_BEFORE + TRUST_DELAY)
        assert (staged["tls.crt"], trusted) == (first["tls.crt"], first["tls.crt"] + staged["next.crt"])
        await renew(due)
        renewed = await renew(due + TRUST_DELAY)
        assert (renewed[0]["tls.crt"], *renewed[1:]) == (staged["next.crt"], trusted, path)
        assert renewed[0].keys() == {"secret", "tls.crt", "tls.key", "previous.crt"}

        configuration = await fleet.kube.get(CONFIGURATION_PATH)
        await fleet.annotate(configuration, injector := "cert-manager.io/inject-ca-from", "any")
        assert await renew(due) == ({"secret": first["secret"]}, trusted, path)
        await fleet.annotate(configuration, injector, None)

        await fleet.kubectl("delete", "secret", EVICTION_WEBHOOK)
        replaced, trusted, new_path = await renew(now)
        assert (trusted, new_path != path) == (replaced["tls.crt"], True)
    return replaced, trusted, new_path


async def its_accounts_can_do_no_more(fleet, release):
    await fleet.apply(workloads.deployment("llm"))
    pod, elsewhere = await fleet.pod("llm"), "/api/v1/namespaces/default/pods"
    path, new = await fleet.path(pod), workloads.pod("new")
    await fleet.add_namespace(
        strict := f"{fleet.namespace}-strict", {"pod-security.kubernetes.io/enforce": "restricted"}
    )
    for component in ("worker", "server"):
        spec = {**(await release.pods(component))[0]["spec"], "serviceAccountName": "default"}
        copy = {"metadata": {"name": component}, "spec": spec}
        await fleet.kube.create(f"/api/v1/namespaces/{strict}/pods", copy, dryRun="All")
    image = [{"op": "replace", "path": "/spec/containers/0/image", "value": "another"}]
    async with KubeClient.from_kubeconfig(await release.kubeconfig("drover-worker")) as worker:
        # The API server compiles its policies once a second, so Helm can return before the chart's is in force.
        trial = partial(worker.patch, f"{path}?dryRun=All", image, "application/json-patch+json")
        await fleet.until(lambda: refusal(trial()))
        await worker.create(elsewhere, new, dryRun="All")
        [container] = (harmless := puller_for(pod))["spec"]["containers"]
        reads_secret = {"name": "KEY", "valueFrom": {"secretKeyRef": {"name": "any", "key": "any"}}}
        for power in (
            {"automountServiceAccountToken": True},
            {"hostPID": True},
            {"volumes": [{"name": "host", "hostPath": {"path": "/"}}]},
            {"containers": [container | {"env": [reads_secret]}]},
            {"initContainers": [container | {"name": "first", "securityContext": {"privileged": True}}]},
        ):
            mighty = {**harmless, "spec": harmless["spec"] | power}
            assert "run no pod with" in await refusal(worker.create(elsewhere, mighty))
        await fleet.delete(await worker.create(elsewhere, harmless), grace=0)
        assert "change no pod's image" in await refusal(worker.patch(path, image, "application/json-patch+json"))
        assert "cannot list" in await refusal(worker.get(f"/api/v1/namespaces/{fleet.namespace}/secrets"))
    async with KubeClient.from_kubeconfig(await release.kubeconfig("drover-server")) as server:
        assert "cannot patch" in await refusal(server.patch("/api/v1/nodes/gpu-0", {}))
        await issue_token(server, fleet.namespace, AgentCaller.READER, {})
        assert "cannot create" in await refusal(issue_token(server, fleet.namespace, AgentCaller.OPERATOR, {}))
    async with KubeClient.from_kubeconfig(await release.kubeconfig(AGENT_ACCOUNT)) as agent:
        await agent.create("/apis/authentication.k8s.io/v1/tokenreviews", {"spec": {"token": "any"}})
        assert "cannot list" in await refusal(agent.get("/api/v1/nodes"))
        for account in (AGENT_ACCOUNT, *AgentCaller):
            assert "cannot create" in await refusal(issue_token(agent, fleet.namespace, account, {}))


async def test_the_charts_roles_are_the_ones_that_the_tests_run_under():
    def found(objects):
        bindings = {name: manifest for (kind, name), manifest in objects.items() if kind.endswith("RoleBinding")}
        return {
            name: (
                manifest["metadata"].get("namespace", ""),
                manifest["rules"],
                [to["name"] for to in bindings[name]["subjects"]],
            )
            for (kind, name), manifest in objects.items()
            if kind.endswith("Role")
        }

    def wanted(roles):
        accounts = {"worker": "drover-worker", "server": "drover-server", "agent": AGENT_ACCOUNT}
        return {
            f"drover-{role.name}": (role.namespace, role.rules, [accounts[to] for to in role.holders]) for role in roles
        }

    everything = {"assistDrains": True, "settings": {"Agent": {"throughApiServer": True}}}
    assert found(await rendered(everything)) == wanted(load_roles("gpu-drover"))
    assert found(await rendered({})) == wanted(
        role for role in load_roles("gpu-drover") if not (role.for_agents_by_proxy or role.for_webhook)
    )


async def test_the_charts_webhook_is_the_labs_and_is_rendered_the_same_each_time():
    values = {"assistDrains": True, "tokensSecret": "mine", "server": {"service": {"type": "LoadBalancer"}}}
    objects, again = await asyncio.gather(rendered(values), rendered(values))
    assert objects == again
    users = [f"system:serviceaccount:gpu-drover:drover-{component}" for component in ("worker", "server")]
    service = {"service": {"namespace": "gpu-drover", "name": EVICTION_WEBHOOK, "port": 443}}
    [webhook] = objects["ValidatingWebhookConfiguration", EVICTION_WEBHOOK]["webhooks"]
    condition = webhook["matchConditions"][0]
    condition["expression"] = condition["expression"].replace('","', '", "')
    assert [webhook] == webhook_configuration("gpu-drover", users, service)["webhooks"]
    assert (webhook["failurePolicy"], webhook["sideEffects"]) == ("Ignore", "NoneOnDryRun")
    annotations = objects["ValidatingWebhookConfiguration", EVICTION_WEBHOOK]["metadata"]["annotations"]
    assert annotations == {"admissions.enforcer/disabled": "true"}
    assert [port["name"] for port in objects["Service", "drover-server"]["spec"]["ports"]] == ["http"]
    assert "type" not in objects["Service", EVICTION_WEBHOOK]["spec"]


async def test_the_webhooks_files_are_in_the_secrets_that_cert_manager_and_the_user_provide():
    own = {"certManager": True, "clientCaSecret": "callers", "apiServerCidrs": ["10.0.0.0/28"], "port": 9443}
    objects = await rendered(
        {"assistDrains": True, "evictionWebhook": own, "settings": {"assistDrains": {"limit": "5m"}}}
    )
    settings = Settings(
        **yaml.safe_load(objects["ConfigMap", "drover-settings"]["data"]["settings.yaml"])
    ).assist_drains
    pod = objects["Deployment", "drover-server"]["spec"]["template"]["spec"]
    volumes = {volume["name"]: volume.get("secret") for volume in pod["volumes"]}
    mounted = {
        f"{mount['mountPath']}/{item['path']}": secret["secretName"]
        for mount in pod["containers"][0]["volumeMounts"]
        if (secret := volumes[mount["name"]])
        for item in secret["items"]
    }
    certificate = objects["Certificate", EVICTION_WEBHOOK]["spec"]
    files = (settings.cert_file, settings.key_file, settings.secret_file, settings.client_ca_file)
    assert [mounted[str(file)] for file in files] == [*[certificate["secretName"]] * 2, EVICTION_WEBHOOK, "callers"]
    assert (settings.limit.total_seconds(), settings.port) == (300, pod["containers"][0]["ports"][1]["containerPort"])
    annotations = objects["ValidatingWebhookConfiguration", EVICTION_WEBHOOK]["metadata"]["annotations"]
    source = annotations["cert-manager.io/inject-ca-from"]
    assert "admissions.enforcer/disabled" in annotations
    authority = objects["Certificate", source.removeprefix("gpu-drover/")]["spec"]
    assert objects["Issuer", certificate["issuerRef"]["name"]]["spec"]["ca"]["secretName"] == authority["secretName"]
    limited = {"ports": [{"port": "webhook"}], "from": [{"ipBlock": {"cidr": "10.0.0.0/28"}}]}
    assert objects["NetworkPolicy", EVICTION_WEBHOOK]["spec"]["ingress"] == [{"ports": [{"port": "http"}]}, limited]


async def test_only_the_workers_may_read_the_bmc_accounts_secrets_and_no_others():
    example = (ROOT / "docs" / "guides/bare-metal.md").read_text().partition("```yaml")[2].partition("```")[0]
    given = yaml.safe_load(example)["bmc_accounts"] | {
        "old": {"hosts": ["10.0.8.0/24"], "Secret": "old-bmcs"},
        "mounted": {"hosts": ["10.0.9.0/24"], "credentialsFile": "/run/drover/secrets/bmc/credentials"},
    }
    objects = await rendered({"settings": {"bmcAccounts": given}})
    [rule] = objects["Role", "drover-bmc-secrets"]["rules"]
    assert (rule["resources"], rule["resourceNames"], rule["verbs"]) == (["secrets"], ["old-bmcs", "bmc"], ["get"])
    assert [subject["name"] for subject in objects["RoleBinding", "drover-bmc-secrets"]["subjects"]] == [
        "drover-worker"
    ]
    settings = Settings(**yaml.safe_load(objects["ConfigMap", "drover-settings"]["data"]["settings.yaml"]))
    assert settings.bmc_accounts.keys() == given.keys()


async def test_cloud_identities_sign_in_and_monitoring_values_reach_their_kubernetes_objects():
    identity = {"aws": {"roleArn": "arn"}, "azure": {"clientId": "1234"}, "gcp": {"serviceAccount": "a@b"}}
    monitoring = dict.fromkeys(("podMonitor", "rules", "gpuRules", "dashboard"), True) | {"viewerTokenSecret": "viewer"}
    given = yaml.safe_load((ROOT / "examples" / "more" / "settings.yaml").read_text())
    given["server"] = {"maxBody": 8 * 2**20, "signIn": {"proxy": {"operators": ["sam"]}}}
    server = {"signIn": {"proxySecret": "proxy"}, "replicas": 1}
    objects = await rendered(
        {
            "identity": identity,
            "monitoring": monitoring,
            "settings": given,
            "server": server,
            "agent": {"enabled": False},
        }
    )

    assert objects["ServiceAccount", "drover-worker"]["metadata"]["annotations"] == {
        "eks.amazonaws.com/role-arn": "arn",
        "azure.workload.identity/client-id": "1234",
        "iam.gke.io/gcp-service-account": "a@b",
    }
    assert "annotations" not in objects["ServiceAccount", "drover-server"]["metadata"]
    labels = objects["Deployment", "drover-worker"]["spec"]["template"]["metadata"]["labels"]
    assert labels["azure.workload.identity/use"] == "true"
    assert objects["PodMonitor", "drover-worker"]["spec"]["selector"]["matchLabels"].items() < labels.items()
    assert objects["PodMonitor", "drover-server"]["spec"]["podMetricsEndpoints"][0]["authorization"]
    for name, file in (("drover-self", "drover-rules.yaml"), ("drover-gpu", "prometheus-rules.yaml")):
        assert objects["PrometheusRule", name]["spec"] == yaml.safe_load((ROOT / "deploy" / file).read_text())
    dashboard = objects["ConfigMap", "drover-dashboard"]["data"]["drover.json"]
    assert dashboard == (ROOT / "deploy" / "grafana-dashboard.json").read_text()
    assert not objects.keys() & {("DaemonSet", "drover-agent"), ("PodDisruptionBudget", "drover-server")}

    settings = Settings(**yaml.safe_load(objects["ConfigMap", "drover-settings"]["data"]["settings.yaml"]))
    assert (len(settings.accounts), settings.server.max_body, settings.has_agent("")) == (4, 8 * 2**20, False)
    assert settings.server.sign_in.proxy.operators == ["sam"]


async def test_no_value_gives_the_charts_agents_a_shared_token_and_they_can_be_limited_to_some_groups():
    def settings_of(objects, name):
        return Settings(**yaml.safe_load(objects["ConfigMap", name]["data"]["settings.yaml"]))

    objects = await rendered({"settings": {"agent": {"tokenFile": "/shared"}}})
    for name in ("drover-settings", "drover-agent"):
        assert (settings_of(objects, name).agent.token_file, settings_of(objects, name).has_agent("")) == (None, True)
    volumes = objects["DaemonSet", "drover-agent"]["spec"]["template"]["spec"]["volumes"]
    assert not [volume for volume in volumes if "secret" in volume]
    objects = await rendered({"settings": {"Health": {"Agent": False, "groups": {"h100-Big": {"agent": True}}}}})
    assert [settings_of(objects, "drover-settings").has_agent(group) for group in ("", "h100-Big")] == [False, True]


async def test_the_charts_reset_and_reboot_commands_can_be_turned_off():
    objects = await rendered({"settings": {"agent": {"rebootCommand": []}}})
    agent = Settings(**yaml.safe_load(objects["ConfigMap", "drover-agent"]["data"]["settings.yaml"])).agent
    assert (agent.reset_command[-2:], agent.reboot_command) == (["reset-gpu", "{gpu}"], [])


async def test_the_manuals_values_make_settings_that_drover_reads():
    example = (ROOT / "docs" / "guides/deploying.md").read_text().partition("```yaml")[2].partition("```")[0]
    objects = await rendered(yaml.safe_load(example))
    settings = Settings(**yaml.safe_load(objects["ConfigMap", "drover-settings"]["data"]["settings.yaml"]))
    assert (list(settings.accounts), settings.server.url) == (["prod"], "https://drover.example.com")


@pytest.mark.parametrize(
    ("values", "words"),
    [
        ({"image": {}}, "Set image.repository"),
        ({"temporal": {}}, "Set temporal.address"),
        ({"temporal": {"address": "https://temporal.test"}}, "/temporal/address"),
        ({"worker": {"replica": 3}}, "'replica' not allowed"),
        ({"settings": {"server": {"sign_in": {"proxy": {"operators": ["sam"]}}}}}, "needs server.signIn.proxySecret"),
        ({"settings": {"assistDrains": {"enabled": True}}}, "set the value assistDrains"),
        ({"files": {"settings.yaml": ""}}, "files cannot hold settings.yaml"),
    ],
)
async def test_a_mistake_in_the_values_is_named(values, words):
    assert words in (await helm("template", CHART, values=LEAST | values, status=1)).output
