"""Lab machines that run the real kubelet, kube-proxy, containerd and node agent, in Linux namespaces. They need root.

Read `access.py` first, which shows how to use them. The `manager` process owns their network and starts each machine,
whose first process is `init`. Every node has the images in `images.py`."""
