{{- define "drover.image" -}}
{{- $repository := required "Set image.repository to where you pushed Drover's image" .Values.image.repository -}}
image: {{ printf "%s:%s" $repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
{{- end }}

{{/* What the pods of all three components have. */}}
{{- define "drover.podSpec" -}}
{{- $own := get (first .).Values (last .) -}}
priorityClassName: {{ (first .).Release.Name | quote }}
enableServiceLinks: false {{- /* they would be DROVER_* and TEMPORAL_* variables */}}
nodeSelector: {{- merge (dict "kubernetes.io/os" "linux") $own.nodeSelector | toYaml | nindent 2 }}
{{- /* Only a worker lifts the start-up taint, so it must be able to run on a node that has it. */}}
{{- $startUp := dict "key" "startup-taint.cluster-autoscaler.kubernetes.io/gpu-drover" "operator" "Exists" }}
{{- with concat ($own.tolerations | default list) (eq (last .) "worker" | ternary (list $startUp) list) }}
tolerations: {{- toYaml . | nindent 2 }}
{{- end }}
{{- with $own.affinity }}
affinity: {{- toYaml . | nindent 2 }}
{{- end }}
{{- with (first .).Values.image.pullSecrets }}
imagePullSecrets:
  {{- range . }}
  - name: {{ quote . }}
  {{- end }}
{{- end }}
{{- end }}

{{/* From here on, of the worker and the server. */}}
{{- define "drover.deploymentSpec" -}}
replicas: {{ (get (first .).Values (last .)).replicas }}
strategy:
  rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
selector:
  matchLabels: {{- include "drover.selector" . | nindent 4 }}
{{- end }}

{{- define "drover.unprivilegedPodSpec" -}}
{{ include "drover.podSpec" . }}
serviceAccountName: {{ include "drover.name" . }}
securityContext:
  runAsNonRoot: true
  runAsUser: 10001
  runAsGroup: 10001
  fsGroup: 10001
  seccompProfile: {type: RuntimeDefault}
topologySpreadConstraints:
  {{- range $key, $otherwise := dict "kubernetes.io/hostname" "DoNotSchedule" "topology.kubernetes.io/zone" "ScheduleAnyway" }}
  - topologyKey: {{ $key }}
    whenUnsatisfiable: {{ $otherwise }}
    maxSkew: 1
    nodeTaintsPolicy: Honor
    matchLabelKeys: [pod-template-hash]
    labelSelector:
      matchLabels: {{- include "drover.selector" $ | nindent 8 }}
  {{- end }}
{{- end }}

{{- define "drover.unprivilegedContainer" -}}
{{- $temporal := (first .).Values.temporal }}
{{- $own := get (first .).Values (last .) }}
{{- include "drover.image" (first .) }}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
resources: {{- toYaml $own.resources | nindent 2 }}
ports:
  - {name: http, containerPort: {{ include "drover.port" . }}}
  {{- if and (first .).Values.assistDrains (eq (last .) "server") }}
  - {name: webhook, containerPort: {{ (first .).Values.evictionWebhook.port }}}
  {{- end }}
startupProbe:
  httpGet: {path: /healthz, port: http}
  periodSeconds: 2
  failureThreshold: 90
livenessProbe:
  httpGet: {path: /healthz, port: http}
  timeoutSeconds: 8
  failureThreshold: 6
env:
  - {name: HOME, value: /tmp}
  - {name: DROVER_CONFIG, value: /etc/drover/settings.yaml}
  - name: TEMPORAL_ADDRESS
    value: {{ required "Set temporal.address to Temporal's HOST:PORT" $temporal.address | quote }}
  - {name: TEMPORAL_NAMESPACE, value: {{ quote $temporal.namespace }}}
  {{- with $temporal.apiKeySecret }}
  - name: TEMPORAL_API_KEY
    valueFrom:
      secretKeyRef: {name: {{ quote . }}, key: api-key}
  {{- end }}
  {{- if kindIs "bool" $temporal.tls.enabled }}
  - {name: TEMPORAL_TLS, value: {{ quote $temporal.tls.enabled }}}
  {{- end }}
  {{- with $temporal.tls.serverName }}
  - {name: TEMPORAL_TLS_SERVER_NAME, value: {{ quote . }}}
  {{- end }}
  {{- if $temporal.tls.caSecret }}
  - {name: TEMPORAL_TLS_SERVER_CA_CERT_PATH, value: /run/drover/temporal-ca/ca.crt}
  {{- end }}
  {{- if $temporal.tls.clientSecret }}
  - {name: TEMPORAL_TLS_CLIENT_CERT_PATH, value: /run/drover/temporal-client/tls.crt}
  - {name: TEMPORAL_TLS_CLIENT_KEY_PATH, value: /run/drover/temporal-client/tls.key}
  {{- end }}
  {{- with $own.env }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
{{- end }}

{{/* By its folder under /run/drover, each Secret that a component mounts, and the only keys that it sees. */}}
{{- define "drover.secrets" -}}
{{- $values := (first .).Values }}
{{- with $values.temporal.tls.caSecret }}
temporal-ca: {name: {{ quote . }}, keys: [ca.crt]}
{{- end }}
{{- with $values.temporal.tls.clientSecret }}
temporal-client: {name: {{ quote . }}, keys: [tls.crt, tls.key]}
{{- end }}
{{- if eq (last .) "worker" }}
{{- range $values.worker.secrets }}
secrets/{{ . }}: {name: {{ quote . }}}
{{- end }}
{{- else }}
tokens: {name: {{ include "drover.tokensSecret" (first .) | quote }}, keys: [alerts]}
{{- with $values.server.signIn.tokensSecret }}
sign-in: {name: {{ quote . }}, keys: [tokens.yaml]}
{{- end }}
{{- with $values.server.signIn.proxySecret }}
proxy: {name: {{ quote . }}, keys: [secret]}
{{- end }}
{{- if $values.assistDrains }}
{{- /* A server starts before these are filled, because alerts must not wait for a certificate. */}}
webhook: {name: gpu-drover-evictions, keys: [secret, tls.crt, tls.key], optional: true}
{{- if $values.evictionWebhook.certManager }}
webhook-tls: {name: gpu-drover-evictions-tls, keys: [tls.crt, tls.key], optional: true}
{{- end }}
{{- with $values.evictionWebhook.clientCaSecret }}
webhook-clients: {name: {{ quote . }}, keys: [ca.crt]}
{{- end }}
{{- end }}
{{- end }}
{{- end }}

{{- define "drover.volumeName" -}}
{{ regexReplaceAll "[^a-z0-9]" . "-" | trunc 50 }}-{{ sha256sum . | trunc 6 }}
{{- end }}

{{- define "drover.volumeMounts" -}}
- {name: tmp, mountPath: /tmp}
- {name: settings, mountPath: /etc/drover, readOnly: true}
{{- range $folder, $_ := include "drover.secrets" . | fromYaml }}
- {name: {{ include "drover.volumeName" $folder }}, mountPath: /run/drover/{{ $folder }}, readOnly: true}
{{- end }}
{{- end }}

{{- define "drover.volumes" -}}
- name: tmp
  emptyDir: {medium: Memory, sizeLimit: 64Mi}
- name: settings
  configMap: {name: {{ include "drover.name" (list (first .) "settings") }}}
{{- range $folder, $secret := include "drover.secrets" . | fromYaml }}
- name: {{ include "drover.volumeName" $folder }}
  secret:
    secretName: {{ quote $secret.name }}
    defaultMode: 0440
    {{- if $secret.optional }}
    optional: true
    {{- end }}
    {{- with $secret.keys }}
    items:
      {{- range . }}
      - {key: {{ . }}, path: {{ . }}}
      {{- end }}
    {{- end }}
{{- end }}
{{- end }}

{{/* A lone replica gets none, as kubectl could then never drain its node. */}}
{{- define "drover.budget" -}}
{{- if gt (int (get (first .).Values (last .)).replicas) 1 }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {{- include "drover.metadata" . | nindent 2 }}
spec:
  minAvailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "drover.selector" . | nindent 6 }}
{{- end }}
{{- end }}

{{/* Takes (list $ COMPONENT SETTINGS MORE_LABELS). A process reads its settings once, so a change restarts it. */}}
{{- define "drover.podMetadata" -}}
{{- $own := get (first .).Values (index . 1) }}
{{- $selector := include "drover.selector" (slice . 0 2) | fromYaml -}}
labels: {{- merge $selector (last .) $own.podLabels | toYaml | nindent 2 }}
annotations: {{- merge (dict "checksum/settings" (sha256sum (index . 2))) $own.podAnnotations | toYaml | nindent 2 }}
{{- end }}
