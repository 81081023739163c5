{{- $settings := include "drover.settings" . | fromYaml }}
{{- range $name, $role := .Files.Get "files/roles.yaml" | fromYaml }}
{{- $proxied := eq (lower (toString $settings.agent.through_api_server)) "true" }}
{{- if and (or (not $role.agentsByProxy) $proxied) (or (not $role.forWebhook) $.Values.assistDrains) }}
{{- $kind := eq $role.scope "cluster" | ternary "ClusterRole" "Role" }}
{{- $metadata := include "drover.metadata" (list $ $name) | fromYaml }}
{{- if eq $role.scope "cluster" }}
{{- $_ := unset $metadata "namespace" }}
{{- else if ne $role.scope "own" }}
{{- $_ := set $metadata "namespace" $role.scope }}
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata: {{- toYaml $metadata | nindent 2 }}
rules: {{- toYaml $role.rules | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata: {{- toYaml $metadata | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: {{ $metadata.name }}}
subjects:
  {{- range $role.holders }}
  - {kind: ServiceAccount, name: {{ eq . "agent" | ternary "gpu-drover-agent" (include "drover.name" (list $ .)) }}, namespace: {{ quote $.Release.Namespace }}}
  {{- end }}
{{- end }}
{{- end }}
