# Keeps a pod out of traffic during its cutover. The chart installs this, and so does a worker that is allowed to.
#
# Drover takes a pod out of its Services by setting its Ready condition to False, which the kubelet would undo within
# 10 seconds. This policy refuses that update for as long as a worker has renewed the pod's annotation in the last
# 30 seconds. With no worker running, the kubelet therefore puts the pod back in traffic by itself.
#
# CEL has no clock. The API server stamps each write in `managedFields` before admission, so the newest stamp is now.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: gpu-drover-cutover
spec:
  failurePolicy: Ignore
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods/status], operations: [UPDATE]}
  matchConditions:
    - name: out-of-traffic
      expression: '"gpu-drover.io/out-of-traffic" in object.metadata.?annotations.orValue({})'
  variables:
    - name: ready
      expression: object.status.conditions.exists(c, c.type == "Ready" && c.status == "True")
    - name: wasReady
      expression: oldObject.status.conditions.exists(c, c.type == "Ready" && c.status == "True")
    - name: renewed
      expression: >-
        object.metadata.managedFields.exists(ours,
          ours.manager == "drover" && ours.?subresource.orValue("") == "status" &&
          object.metadata.managedFields.all(write,
            timestamp(write.?time.orValue(ours.time)) < timestamp(ours.time) + duration("30s")))
  validations:
    - expression: "!variables.ready || variables.wasReady || !variables.renewed"
      message: >-
        Drover keeps this pod out of traffic until its requests have ended. To put it back, cancel the drain.
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: gpu-drover-cutover
spec:
  policyName: gpu-drover-cutover
  validationActions: [Deny]
