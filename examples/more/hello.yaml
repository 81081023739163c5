# For docs/start/walkthrough.md: one replica, under a budget that never lets it be evicted. It asks for no GPU.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: hello
spec:
  replicas: 1
  selector:
    matchLabels: {app: hello}
  template:
    metadata:
      labels: {app: hello}
      annotations: {gpu-drover.io/cutover-timeout: 3s}  # none of its requests takes longer
    spec:
      affinity:
        nodeAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              preference:
                matchExpressions: [{key: hello, operator: Exists}]
      tolerations: [{key: nvidia.com/gpu, operator: Exists}]
      containers:
        - name: server
          image: nginxinc/nginx-unprivileged:stable-alpine
          readinessProbe:
            httpGet: {port: 8080}
            initialDelaySeconds: 30  # as if it were loading a model
---
apiVersion: v1
kind: Service
metadata:
  name: hello
spec:
  selector: {app: hello}
  ports: [{port: 80, targetPort: 8080}]
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: hello
spec:
  minAvailable: 1
  selector:
    matchLabels: {app: hello}
