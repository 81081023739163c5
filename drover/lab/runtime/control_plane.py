"""A real Kubernetes control plane on loopback: etcd, the API server, the controllers and the scheduler."""

import json
import platform
import secrets
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path

import yaml

from drover.kube.client import Json
from drover.lab.folder import LabFolder
from drover.servers.ports import LOOPBACK, reserved_port, responds_ok
from drover.servers.process import ChildProcess, running_process

WORKER_USER = "drover"
SERVER_USER = "drover-server"
SERVICE_NETWORK = "198.19.0.0/16"
WORKER_USERS = [WORKER_USER, "system:serviceaccount:gpu-drover:drover-worker"]  # the lab's own, and the chart's
_WRITES = ["create", "update", "patch", "delete", "deletecollection"]
_AUDIT_POLICY = {
    "apiVersion": "audit.k8s.io/v1",
    "kind": "Policy",
    "omitStages": ["RequestReceived"],
    "omitManagedFields": True,
    "rules": [
        # Issuing a token changes nothing in the cluster, and the response is a secret.
        {"level": "None", "resources": [{"group": "", "resources": ["serviceaccounts/token"]}]},
        {"level": "RequestResponse", "users": WORKER_USERS, "verbs": _WRITES},
        {"level": "Request", "resources": [{"group": "", "resources": ["pods/eviction"]}]},  # those of other tools
        {"level": "None"},
    ],
}


@asynccontextmanager
async def running_control_plane(
    programs: Path, folder: LabFolder, *, node_grace: float, audit: bool, flags: Mapping[str, Sequence[str]]
) -> AsyncIterator[list[ChildProcess]]:
    """Yield once the API server is ready, while the rest still starts. `flags` holds extra flags, by program name."""
    async with AsyncExitStack() as stack:

        async def start(name: str, own_flags: list[str], **env: str) -> ChildProcess:
            command: list[str | Path] = [programs / name, *own_flags, *flags.get(name, ())]
            return await stack.enter_async_context(running_process(name, command, folder.logs / f"{name}.log", env))

        etcd_port, peer_port, api_port = (stack.enter_context(reserved_port()) for _ in range(3))
        etcd_url, server = f"http://{LOOPBACK}:{etcd_port}", f"https://{LOOPBACK}:{api_port}"
        arm = {"ETCD_UNSUPPORTED_ARCH": "arm64"} if platform.machine() in ("arm64", "aarch64") else {}
        etcd = await start("etcd", _etcd_flags(folder, etcd_url, f"http://{LOOPBACK}:{peer_port}"), **arm)
        await etcd.wait_until_ready(lambda: responds_ok(f"{etcd_url}/health"))

        api_flags = _api_flags(folder, etcd_url, api_port, _write_credentials(folder, server))
        api = await start("kube-apiserver", [*api_flags, *(audit_flags(folder) if audit else [])])
        await api.wait_until_ready(lambda: responds_ok(f"{server}/readyz"))

        client = [f"--kubeconfig={folder.kubeconfig}", "--secure-port=0", "--leader-elect=false"]
        client += ["--kube-api-qps=500", "--kube-api-burst=1000"]
        controllers = [
            f"--service-account-private-key-file={folder.key}",
            f"--root-ca-file={folder.certificate}",
            f"--node-monitor-grace-period={node_grace:g}s",
            "--pvclaimbinder-sync-period=1s",  # A claim that is seen before its volume waits for the next sync.
            f"--flex-volume-plugin-dir={folder.data / 'plugins'}",  # The default would be created under /usr.
        ]
        controller_manager = await start("kube-controller-manager", client + controllers)
        yield [etcd, api, controller_manager, await start("kube-scheduler", client)]


def write_kubeconfig(path: Path, cluster: Json, user: Json) -> Path:
    document = {
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": "lab",
        "contexts": [{"name": "lab", "context": {"cluster": "lab", "user": "lab"}}],
        "clusters": [{"name": "lab", "cluster": cluster}],
        "users": [{"name": "lab", "user": user}],
    }
    path.touch(mode=0o600)
    path.write_text(yaml.safe_dump(document))
    return path


def _write_credentials(folder: LabFolder, server: str) -> Path:
    cluster = {"server": server, "certificate-authority": str(folder.certificate)}
    users = {  # name, id, and perhaps a group
        folder.kubeconfig: "admin,admin,system:masters",
        folder.worker_kubeconfig: f"{WORKER_USER},{WORKER_USER}",
        folder.server_kubeconfig: f"{SERVER_USER},{SERVER_USER}",
        folder.rogue_kubeconfig: f"{WORKER_USER},{WORKER_USER},system:masters",
    }
    tokens = folder.data / "tokens.csv"
    with tokens.open("w") as listing:
        for kubeconfig, user in users.items():
            token = secrets.token_hex(16)
            write_kubeconfig(kubeconfig, cluster, {"token": token})
            listing.write(f"{token},{user}\n")
    return tokens


def _etcd_flags(folder: LabFolder, url: str, peer_url: str) -> list[str]:
    return [
        f"--data-dir={folder.data / 'etcd'}",
        f"--listen-client-urls={url}",
        f"--advertise-client-urls={url}",
        f"--listen-peer-urls={peer_url}",
        f"--initial-advertise-peer-urls={peer_url}",
        f"--initial-cluster=default={peer_url}",
        "--unsafe-no-fsync",  # The data is deleted with the lab.
        "--heartbeat-interval=100",  # Even a single member waits for one election.
        "--election-timeout=500",
        "--logger=zap",
        "--log-level=warn",
    ]


def _api_flags(folder: LabFolder, etcd_url: str, port: int, tokens: Path) -> list[str]:
    return [
        f"--etcd-servers={etcd_url}",
        f"--bind-address={LOOPBACK}",
        f"--advertise-address={LOOPBACK}",
        f"--secure-port={port}",
        "--endpoint-reconciler-type=none",
        f"--service-cluster-ip-range={SERVICE_NETWORK}",
        f"--token-auth-file={tokens}",
        "--authorization-mode=RBAC",
        "--allow-privileged",
        # The server writes its own certificate here before it reads the next two files, so one key serves for all.
        f"--cert-dir={folder.data}",
        f"--service-account-key-file={folder.key}",
        f"--service-account-signing-key-file={folder.key}",
        "--service-account-issuer=https://kubernetes.default.svc",
        # With this old etcd, a watch without a resourceVersion would end in a 504 whenever its kind is quiet.
        "--feature-gates=WatchList=false",
        # Kubernetes serves mutating admission policies by default from 1.36.
        "--feature-gates=MutatingAdmissionPolicy=true",
        "--runtime-config=admissionregistration.k8s.io/v1beta1=true",
    ]


def audit_flags(folder: LabFolder, *, arrivals: bool = False) -> list[str]:
    """Return the flags that turn on the audit log. With `arrivals`, it also logs each request before it is handled."""
    policy = folder.data / "audit-policy.json"
    policy.write_text(json.dumps(_AUDIT_POLICY | ({"omitStages": []} if arrivals else {})))
    # Readers follow the log by offset, so it must not rotate.
    return [f"--audit-policy-file={policy}", f"--audit-log-path={folder.audit_log}", "--audit-log-maxsize=1000000"]
