{{- if .Values.assistDrains }}
{{- $own := .Values.evictionWebhook }}
{{- $name := "gpu-drover-evictions" }}
{{- $server := list . "server" }}
{{- $metadata := set (include "drover.metadata" $server | fromYaml) "name" $name }}
{{- $worker := printf "system:serviceaccount:%s:%s" .Release.Namespace (include "drover.name" (list . "worker")) }}
{{- $users := list $worker (printf "system:serviceaccount:%s:%s" .Release.Namespace (include "drover.name" $server)) }}
{{- $text := .Files.Get "files/eviction-webhook.yaml" | replace "OWN_NAMESPACE" .Release.Namespace | replace "OWN_USERS" (toJson $users) }}
{{- $configuration := fromYaml $text }}
{{- $_ := set $configuration.metadata "labels" $metadata.labels }}
{{- if $own.certManager }}
{{- $_ := set $configuration.metadata.annotations "cert-manager.io/inject-ca-from" (printf "%s/%s-ca" .Release.Namespace $name) }}
{{- end }}
{{- /* The workers add the path and the `caBundle`, and fill the Secret. Nothing here differs between two renderings. */}}
{{- $service := dict "namespace" .Release.Namespace "name" $name "port" 443 }}
{{- $_ := set (first $configuration.webhooks) "clientConfig" (dict "service" $service) }}
{{ toYaml $configuration }}
---
apiVersion: v1
kind: Secret
metadata: {{- toYaml $metadata | nindent 2 }}
---
# The servers' other Service may be a load balancer, which must not have this port.
apiVersion: v1
kind: Service
metadata: {{- toYaml $metadata | nindent 2 }}
spec:
  selector: {{- include "drover.selector" $server | nindent 4 }}
  ports:
    - {name: https, port: 443, targetPort: webhook}
{{- with $own.apiServerCidrs }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{- toYaml $metadata | nindent 2 }}
spec:
  podSelector:
    matchLabels: {{- include "drover.selector" $server | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: http}]
    - ports: [{port: webhook}]
      from:
        {{- range . }}
        - ipBlock: {cidr: {{ quote . }}}
        {{- end }}
{{- end }}
{{- if $own.certManager }}
{{- $ca := set (deepCopy $metadata) "name" (printf "%s-ca" $name) }}
---
apiVersion: cert-manager.io/v1
kind: Issuer
metadata: {{- toYaml $ca | nindent 2 }}
spec:
  selfSigned: {}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata: {{- toYaml $ca | nindent 2 }}
spec:
  isCA: true
  commonName: {{ $ca.name }}
  secretName: {{ $ca.name }}
  duration: 87600h
  # The authority keeps its key when it is renewed, so what it has signed stays trusted.
  privateKey: {algorithm: ECDSA, size: 256, rotationPolicy: Never}
  issuerRef: {kind: Issuer, name: {{ $ca.name }}}
---
apiVersion: cert-manager.io/v1
kind: Issuer
metadata: {{- toYaml $metadata | nindent 2 }}
spec:
  ca: {secretName: {{ $ca.name }}}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata: {{- toYaml $metadata | nindent 2 }}
spec:
  dnsNames: [{{ $name }}.{{ .Release.Namespace }}.svc]
  secretName: {{ $name }}-tls
  duration: 2160h
  privateKey: {algorithm: ECDSA, size: 256, rotationPolicy: Always}
  issuerRef: {kind: Issuer, name: {{ $name }}}
{{- end }}
{{- if .Values.admissionPolicy }}
---
# RBAC cannot limit a patch to some fields, and whoever can redirect a webhook can read every write to the cluster.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {{- omit $metadata "namespace" | toYaml | nindent 2 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [admissionregistration.k8s.io]
        apiVersions: [v1]
        resources: [validatingwebhookconfigurations]
        operations: [UPDATE]
  matchConditions:
    - name: by-a-worker
      expression: request.userInfo.username == {{ quote $worker }}
  validations:
    - expression: >-
        size(object.?webhooks.orValue([])) == 1 &&
        {{- range list "name" "rules" "failurePolicy" "matchPolicy" "namespaceSelector" "objectSelector" "matchConditions" "sideEffects" "timeoutSeconds" "admissionReviewVersions" "clientConfig.?url" "clientConfig.?service.?namespace" "clientConfig.?service.?name" "clientConfig.?service.?port" }}
        object.webhooks[0].?{{ . }} == oldObject.webhooks[0].?{{ . }} &&
        {{- end }}
        {{- range list "labels" "annotations" "ownerReferences" }}
        object.metadata.?{{ . }} == oldObject.metadata.?{{ . }} &&
        {{- end }}
        object.metadata.?finalizers == oldObject.metadata.?finalizers
      message: Drover's workers change only the path and the caBundle of their webhook
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {{- omit $metadata "namespace" | toYaml | nindent 2 }}
spec:
  policyName: {{ $name }}
  validationActions: [Deny]
{{- end }}
{{- end }}
