# Moves pods without downtime: to make room before it buys a node, and to release nodes that are at most half used.
apiVersion: gpu-drover.io/v1alpha1
kind: NodeGroup
metadata:
  name: serving
spec:
  account: aws
  accelerator:
    gpu: {model: H100, countPerNode: 8}
  autoscaling:
    consolidate: true
  minNodes: 1
  maxNodes: 8
