"""The Kubernetes and HTTP calls of a cutover. Start with `readiness`, which takes a pod out of traffic.

`request_gauge` reads how many requests the pod still has, and `policy` stops its kubelet from making it Ready again.
"""
