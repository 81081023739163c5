"""The command lines and configuration files of the programs that run on a real machine, and on the lab's router."""

import json
import sys
from pathlib import Path

import yaml

from drover.kube.client import Json
from drover.lab.real import images, layout
from drover.lab.real.layout import CLUSTER_DOMAIN, CONFIGURATION, ROUTER
from drover.lab.real.manager_protocol import DesiredMachine, ManagerConfig
from drover.lab.real.prerequisites import cni_folder

_KUBECONFIG = CONFIGURATION / "kubeconfig"
_AGENT_KUBECONFIG = CONFIGURATION / "agent.kubeconfig"
_HOST_COMMAND = [sys.executable, "-P", "-m", "starters.host"]


def commands(config: ManagerConfig, name: str, slot: int) -> dict[str, list[str]]:
    """Return the command of every service on a healthy machine, by name."""
    agent_variables = [f"DROVER_CONFIG={CONFIGURATION}/agent.yaml", f"KUBECONFIG={_AGENT_KUBECONFIG}"]
    return {
        "containerd": ["containerd", f"--config={CONFIGURATION}/containerd.toml"],
        "kubelet": [
            str(config.programs / "kubelet"),
            f"--config={CONFIGURATION}/kubelet.yaml",
            f"--kubeconfig={_KUBECONFIG}",
            f"--node-ip={layout.node_address(slot)}",
        ],
        "kube-proxy": kube_proxy(config, _KUBECONFIG, name),
        "device-plugin": [sys.executable, "-P", "-m", "drover.lab.real.device_plugin"],
        "agent": ["env", *agent_variables, sys.executable, "-P", "-m", "starters.agent"],
    }


def kube_proxy(config: ManagerConfig, kubeconfig: Path, node: str) -> list[str]:
    """Return kube-proxy's command. The zeros keep it from changing kernel-wide settings."""
    return [
        str(config.programs / "kube-proxy"),
        f"--kubeconfig={kubeconfig}",
        f"--hostname-override={node}",
        "--proxy-mode=iptables",
        f"--cluster-cidr={layout.POD_NETWORK}",
        "--conntrack-max-per-core=0",
        "--conntrack-tcp-timeout-established=0",
        "--conntrack-tcp-timeout-close-wait=0",
        "--oom-score-adj=0",
    ]


def corefile(kubeconfig: Path) -> str:
    """Return a CoreDNS configuration that resolves the cluster's names and forwards no others."""
    return f"""{CLUSTER_DOMAIN} {{
    bind {ROUTER}
    errors
    kubernetes {{
        kubeconfig {json.dumps(str(kubeconfig))} lab
        pods insecure
    }}
}}
. {{
    bind {ROUTER}
    template ANY ANY {{
        rcode NXDOMAIN
    }}
}}
"""


def files(config: ManagerConfig, name: str, slot: int, desired: DesiredMachine) -> dict[Path, str]:
    """Return the configuration files by their paths on the machine. The YAML files are written as JSON."""
    return {
        Path("/etc/hosts"): f"127.0.0.1 localhost\n{layout.node_address(slot)} {name}\n",
        Path("/etc/resolv.conf"): f"nameserver {ROUTER}\n",
        Path("/etc/cni/net.d/10-lab.conflist"): json.dumps(_pod_network(slot)),
        _KUBECONFIG: config.files.kubeconfig.read_text(),
        _AGENT_KUBECONFIG: json.dumps(_agent_kubeconfig(config)),
        CONFIGURATION / "containerd.toml": _containerd(),
        CONFIGURATION / "kubelet.yaml": json.dumps(_kubelet(desired)),
        CONFIGURATION / "agent.yaml": json.dumps({"agent": _agent(config)}),
    }


def _pod_network(slot: int) -> Json:
    addresses = {
        "type": "host-local",
        "dataDir": "/run/cni-addresses",
        "subnet": str(layout.pod_network(slot)),
        "routes": [{"dst": "0.0.0.0/0"}],
    }
    plugins = [{"type": "ptp", "ipam": addresses}, {"type": "portmap", "capabilities": {"portMappings": True}}]
    return {"cniVersion": "0.4.0", "name": "lab", "plugins": plugins}


def _containerd() -> str:
    return f"""version = 2
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "{images.PAUSE}"
restrict_oom_score_adj = true
disable_apparmor = true
[plugins."io.containerd.grpc.v1.cri".cni]
bin_dir = "{cni_folder()}"
"""


def _kubelet(desired: DesiredMachine) -> Json:
    return {
        "apiVersion": "kubelet.config.k8s.io/v1beta1",
        "kind": "KubeletConfiguration",
        "providerID": desired.provider_id,
        "registerWithTaints": desired.taints,
        "clusterDNS": [str(ROUTER)],
        "clusterDomain": CLUSTER_DOMAIN,
        "containerRuntimeEndpoint": "unix:///run/containerd/containerd.sock",
        "volumePluginDir": "/var/lib/kubelet/volume-plugins",  # the default is under /usr, which is read-only
        # Only the lab's own network can reach the kubelet.
        "authentication": {"anonymous": {"enabled": True}, "webhook": {"enabled": False}},
        "authorization": {"mode": "AlwaysAllow"},
        # The nodes share the host's memory and disk, so none reserves any, or evicts pods for the host's lack of it.
        "cgroupDriver": "cgroupfs",
        "cgroupsPerQOS": False,
        "enforceNodeAllocatable": [],
        "failSwapOn": False,
        "oomScoreAdj": 0,
        "evictionHard": {"memory.available": "10Mi"},
        "imageGCHighThresholdPercent": 100,
        "localStorageCapacityIsolation": False,
        # With the default of 10 s, each boot would wait that long for its GPUs to show. This is also the time limit
        # of a heartbeat, so with much less a node would lose its lease on a busy host. Only a change is sent.
        "nodeStatusUpdateFrequency": "4s",
        "nodeStatusReportFrequency": "5m",
    }


def _agent_kubeconfig(config: ManagerConfig) -> Json:
    kubeconfig: Json = yaml.safe_load(config.files.kubeconfig.read_text())
    kubeconfig["users"][0]["user"] = {"tokenFile": str(layout.AGENT_CREDENTIALS)}
    return kubeconfig


def _agent(config: ManagerConfig) -> Json:
    return {
        "identity_file": str(layout.AGENT_IDENTITY),
        "port": layout.AGENT_PORT,
        "state_dir": "/var/lib/gpu-drover",
        "report_to": f"http://{ROUTER}:{config.server_port}",
        "reset_command": [*_HOST_COMMAND, "reset-gpu", "{gpu}"],
        "reboot_command": [*_HOST_COMMAND, "reboot"],
    }
