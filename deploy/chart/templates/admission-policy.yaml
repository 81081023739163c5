{{- if .Values.admissionPolicy }}
{{- $name := include "drover.name" (list . "worker") }}
# RBAC cannot tell a dry run or a harmless pod from any other, nor a pod's labels from its image.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $name }}
  labels: {{- include "drover.labels" . | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE, UPDATE]}
      - {apiGroups: [""], apiVersions: [v1], resources: [pods/status], operations: [UPDATE]}
  matchConditions:
    - name: by-a-worker
      expression: request.userInfo.username == "system:serviceaccount:{{ .Release.Namespace }}:{{ $name }}"
  variables:
    - name: containers
      expression: object.spec.containers + object.spec.?initContainers.orValue([])
    # As a pod is that only makes a node pull an image.
    - name: powerless
      expression: >-
        object.spec.serviceAccountName == "default" && !object.spec.?automountServiceAccountToken.orValue(true) &&
        size(object.spec.?volumes.orValue([])) == 0 && !object.spec.?hostNetwork.orValue(false) &&
        !object.spec.?hostPID.orValue(false) && !object.spec.?hostIPC.orValue(false) &&
        variables.containers.all(c,
          !c.?securityContext.?allowPrivilegeEscalation.orValue(true) &&
          size(c.?securityContext.?capabilities.?add.orValue([])) == 0 &&
          size(c.?envFrom.orValue([])) == 0 && c.?env.orValue([]).all(e, !has(e.valueFrom)))
  validations:
    - expression: >-
        request.operation != "CREATE" || request.dryRun || request.namespace == {{ quote .Release.Namespace }} ||
        variables.powerless
      message: Outside their own namespace, Drover's workers run no pod with a token, a volume, a secret or a privilege
    - expression: >-
        oldObject == null || variables.containers.map(c, c.image) ==
          (oldObject.spec.containers + oldObject.spec.?initContainers.orValue([])).map(c, c.image)
      message: Drover's workers change no pod's image
    - expression: >-
        oldObject == null || (object.status.?phase == oldObject.status.?phase &&
          object.status.?podIP == oldObject.status.?podIP && object.status.?podIPs == oldObject.status.?podIPs)
      message: Drover's workers change no pod's address or phase
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ $name }}
  labels: {{- include "drover.labels" . | nindent 4 }}
spec:
  policyName: {{ $name }}
  validationActions: [Deny]
{{- end }}
