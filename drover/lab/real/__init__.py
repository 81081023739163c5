"""Lab machines that run the real kubelet, kube-proxy, containerd and node agent, in Linux namespaces. They need root.

    async with running_lab(directory, Options(nodes=0, real_nodes=3)) as lab:
        await Cluster(kube).apply(model_server.deployment("llm", gpus=8), workloads.service("llm"), on="real-0")
        argv = lab.real.command(["curl", "http://llm.default.svc.cluster.local:8000/short"])

The nodes are `real-0`, `real-1` and so on. They form the group `real` on the lab's cloud, which reboots, stops,
releases and buys them as it does simulated machines. `lab.real` is a `RealNodes` (see `access`), in any process:

- `command(argv)` runs a program where Services, pods, nodes and cluster DNS are reachable. That place has a
  kube-proxy of its own, so it outlives any node. The addresses in `lab.variables()` work there too.
- `command(argv, node=NAME)` runs a program as root on a node.
- `await expose(port)` lets nodes and pods reach a port of the host's loopback, and returns the `address:port` to use.
  The API server, Temporal, `drover serve` and the cloud emulators are exposed from the start.
- `await load_image(archive)` imports an OCI or Docker archive on every node. It survives reboots.
- `await run_agents(False)` stops the nodes' own agents, so that a DaemonSet can take their port. The stub NVML stays
  in `layout.DRIVER_LIBRARIES`, and the stand-in for the kernel log at `/dev/kmsg`. `Options(real_agents=False)` starts
  the lab that way.
- `url` is on the host's loopback. `{url}/NODE/...` is that node's agent, and `GET {url}/pods/ADDRESS/PORT/...` is
  forwarded to a real pod. An address outside the real nodes' network gets 502, and is never dialled.

Every node has the images `images.PAUSE`, `images.BUSYBOX` and `images.MODEL_SERVER`. The module `model_server` makes
manifests for the last one. In tests, the `fleet` fixture of `tests/real/conftest.py` gives all of this.

One process, `manager`, owns the lab's network namespace and starts each machine. A machine's first process is `init`.
"""
