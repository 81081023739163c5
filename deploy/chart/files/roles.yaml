# All that Drover may do in a cluster. The chart and the lab make roles of this, and `drover doctor` checks it.
#
# holders: whose service account is bound to the role.
# scope:   `cluster`, `own` for Drover's namespace, or the name of another namespace.
# agentsByProxy: the role exists only with the setting `agent.through_api_server`.
# forWebhook: the role exists only with the chart's value `assistDrains`.

read:
  holders: [worker, server]
  scope: cluster
  rules:
    - {apiGroups: [""], resources: [nodes, pods], verbs: [get, list, watch]}
    - {apiGroups: [apps], resources: [deployments, replicasets, statefulsets], verbs: [get, list, watch]}
    - {apiGroups: [batch], resources: [jobs], verbs: [get, list, watch]}
    - {apiGroups: [gpu-drover.io], resources: [nodegroups], verbs: [get, list, watch]}
    - apiGroups: [resource.k8s.io]
      resources: [resourceclaims, resourceclaimtemplates, resourceslices, deviceclasses]
      verbs: [get, list, watch]

read-state:
  holders: [worker, server]
  scope: own
  rules:
    - {apiGroups: [""], resources: [configmaps], verbs: [get, list]}

operate:
  holders: [worker]
  scope: cluster
  rules:
    # To plan how pods move
    - apiGroups: [""]
      resources: [services, persistentvolumeclaims, persistentvolumes, namespaces, resourcequotas]
      verbs: [get, list, watch]
    - {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [get, list, watch]}
    - {apiGroups: [storage.k8s.io], resources: [volumeattachments, csinodes], verbs: [get, list, watch]}
    # A Node is deleted once its machine is released.
    - {apiGroups: [""], resources: [nodes], verbs: [patch, delete]}
    - {apiGroups: [""], resources: [nodes/status], verbs: [patch]}
    # Outside Drover's namespace a pod is created only in a dry run or to pull a private image, and a workload's is
    # deleted only for `--allow budget-override`.
    - {apiGroups: [""], resources: [pods], verbs: [create, patch, delete]}
    - {apiGroups: [""], resources: [pods/eviction], verbs: [create]}
    # To take a pod out of traffic before it stops, and to see routing follow
    - {apiGroups: [""], resources: [pods/status], verbs: [patch]}
    - {apiGroups: [discovery.k8s.io], resources: [endpointslices], verbs: [list]}
    - {apiGroups: [inference.networking.k8s.io, inference.networking.x-k8s.io], resources: [inferencepools], verbs: [list]}
    - apiGroups: [admissionregistration.k8s.io]
      resources: [validatingadmissionpolicies, validatingadmissionpolicybindings]
      resourceNames: [gpu-drover-cutover]
      verbs: [get]
    - {apiGroups: [gpu-drover.io], resources: [nodegroups], verbs: [create, patch, delete]}
    - {apiGroups: [scheduling.k8s.io], resources: [priorityclasses], resourceNames: [gpu-drover-placeholder], verbs: [get]}
    # To size a MachineDeployment, to release a Machine, and to keep Cluster API from replacing a node that is held
    - {apiGroups: [cluster.x-k8s.io], resources: [machines], verbs: [get, list, patch, delete]}
    - {apiGroups: [cluster.x-k8s.io], resources: [machinedeployments], verbs: [get, list, patch]}
    - {apiGroups: [cluster.x-k8s.io], resources: [clusters], verbs: [get]}
    # To add and release Karpenter's nodes. A NodePool is patched only if it is static, for a surge.
    - {apiGroups: [karpenter.sh], resources: [nodeclaims], verbs: [list, create, delete]}
    - {apiGroups: [karpenter.sh], resources: [nodepools], verbs: [get, list, patch]}
    # To see what would run on a new node, and who would install its driver
    - {apiGroups: [apps], resources: [daemonsets], verbs: [get, list, watch]}
    - {apiGroups: [nvidia.com], resources: [clusterpolicies], verbs: [list]}
    - {apiGroups: [amd.com], resources: [deviceconfigs], verbs: [list]}
    # To learn how a job stops, to suspend and resume it, and to find the hibernated ones again
    - {apiGroups: [batch], resources: [jobs], verbs: [patch]}
    - {apiGroups: [jobset.x-k8s.io], resources: [jobsets], verbs: [get, list, patch]}
    - {apiGroups: [kubeflow.org], resources: [pytorchjobs, mpijobs, tfjobs, xgboostjobs, paddlejobs, jaxjobs], verbs: [get, list, patch]}
    - {apiGroups: [trainer.kubeflow.org], resources: [trainjobs], verbs: [get, list, patch]}
    - {apiGroups: [batch.volcano.sh], resources: [jobs], verbs: [get]}
    - {apiGroups: [ray.io], resources: [rayjobs], verbs: [get, list, patch]}
    - {apiGroups: [ray.io], resources: [rayclusters], verbs: [get]}
    - {apiGroups: [kueue.x-k8s.io], resources: [workloads], verbs: [get, list, patch]}
    # To learn whether a pod may surge, and whether its PodGroup is a gang
    - {apiGroups: [kueue.x-k8s.io], resources: [clusterqueues], verbs: [get]}
    - {apiGroups: [argoproj.io], resources: [rollouts], verbs: [get]}
    - {apiGroups: [scheduling.k8s.io], resources: [podgroups], verbs: [get]}

keep-state:
  holders: [worker]
  scope: own
  rules:
    - {apiGroups: [""], resources: [configmaps], verbs: [watch, create, patch, delete]}
    # A placeholder holds devices through claims of its own, which Kubernetes deletes with it.
    - {apiGroups: [resource.k8s.io], resources: [resourceclaims], verbs: [create]}

# What must outlast Drover's namespace, or be found by another installation: see docs/guides/recovery.md.
recovery:
  holders: [worker]
  scope: default
  rules:
    - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, list, create, patch, delete]}

# Karpenter deletes a NodeClaim that it cannot launch, and says why only in an Event. It reports an interruption in one too.
launch-failures:
  holders: [worker]
  scope: default
  rules:
    - {apiGroups: [""], resources: [events], verbs: [list]}

# Those of Nodes and NodeGroups are in `default`; a pod that no group can hold is told so in its own namespace.
events:
  holders: [worker]
  scope: cluster
  rules:
    - {apiGroups: [""], resources: [events], verbs: [create]}

# These two service accounts have no rights in the cluster. An agent accepts their tokens if they name its own node.
call-agents:
  holders: [worker]
  scope: own
  rules:
    - {apiGroups: [""], resources: [serviceaccounts/token], resourceNames: [gpu-drover-agent-operator], verbs: [create]}

read-agents:
  holders: [worker, server]
  scope: own
  rules:
    - {apiGroups: [""], resources: [serviceaccounts/token], resourceNames: [gpu-drover-agent-reader], verbs: [create]}

# An agent verifies its callers, and a server verifies the agents that report to it.
review-tokens:
  holders: [server, agent]
  scope: cluster
  rules:
    - {apiGroups: [authentication.k8s.io], resources: [tokenreviews], verbs: [create]}

# To make and renew the eviction webhook's certificate and secret. An admission policy limits the patch to those two.
webhook-registration:
  forWebhook: true
  holders: [worker]
  scope: cluster
  rules:
    - apiGroups: [admissionregistration.k8s.io]
      resources: [validatingwebhookconfigurations]
      resourceNames: [gpu-drover-evictions]
      verbs: [get, patch]

webhook-secret:
  forWebhook: true
  holders: [worker]
  scope: own
  rules:
    - {apiGroups: [""], resources: [secrets], resourceNames: [gpu-drover-evictions], verbs: [get, create, patch]}

# To see which namespaces have opted out of assisted drains
webhook-namespaces:
  forWebhook: true
  holders: [server]
  scope: cluster
  rules:
    - {apiGroups: [""], resources: [namespaces], verbs: [list, watch]}

agent-readings:
  agentsByProxy: true
  holders: [server]
  scope: own
  rules:
    - {apiGroups: [""], resources: [pods/proxy], verbs: [get]}

agent-proxy:
  agentsByProxy: true
  holders: [worker]
  scope: own
  rules:
    - {apiGroups: [""], resources: [pods/proxy], verbs: [get, create]}
