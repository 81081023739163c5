{{/* Drover takes a setting's name in any letter case. The chart must find the ones that it reads or adds to. */}}
{{- define "drover.snakeCase" -}}
{{- $found := dict }}
{{- range $name, $value := . }}
{{- $name = snakecase $name }}
{{- if has $name (list "agent" "assist_drains" "health" "server" "sign_in" "proxy" "worker") | and (kindIs "map" $value) }}
{{- $value = include "drover.snakeCase" $value | fromYaml }}
{{- end }}
{{- $_ := set $found $name $value }}
{{- end }}
{{- toYaml $found }}
{{- end }}

{{/* The user's settings, over the chart's defaults and under what the pods' mounts decide. */}}
{{- define "drover.settings" -}}
{{- $given := include "drover.snakeCase" .Values.settings | fromYaml }}
{{- $listen := .Values.listen }}
{{- $defaults := dict "worker" (dict "port" 9421) "server" (dict "port" 9420) "agent" (dict "port" 9410) }}
{{- with .Values.server.ingress.host }}
{{- $_ := set $defaults.server "url" (printf "https://%s" .) }}
{{- end }}
{{- $signIn := dict }}
{{- if .Values.server.signIn.tokensSecret }}
{{- $_ := set $signIn "tokens_file" "/run/drover/sign-in/tokens.yaml" }}
{{- end }}
{{- if .Values.server.signIn.proxySecret }}
{{- $_ := set $signIn "proxy" (dict "secret_file" "/run/drover/proxy/secret") }}
{{- else if dig "server" "sign_in" "proxy" nil $given }}
{{- fail "settings.server.sign_in.proxy needs server.signIn.proxySecret: the secret by which the proxy proves itself" }}
{{- end }}
{{- $server := dict "listen" $listen "token_file" "/run/drover/tokens/alerts" "sign_in" $signIn }}
{{- $fixed := dict "namespace" .Release.Namespace "worker" (dict "listen" $listen) "server" $server }}
{{- if .Values.agent.enabled }}
{{- $_ := set $defaults "health" (dict "agent" true) }}
{{- $_ := unset (get $given "agent" | default dict) "token_file" }}
{{- end }}
{{- if .Values.assistDrains }}
{{- $own := .Values.evictionWebhook }}
{{- $tls := ternary "/run/drover/webhook-tls" "/run/drover/webhook" $own.certManager }}
{{- $assist := dict "enabled" true "port" $own.port "secret_file" "/run/drover/webhook/secret" }}
{{- $_ := merge $assist (dict "cert_file" (print $tls "/tls.crt") "key_file" (print $tls "/tls.key")) }}
{{- if $own.clientCaSecret }}
{{- $_ := set $assist "client_ca_file" "/run/drover/webhook-clients/ca.crt" }}
{{- end }}
{{- $_ := set $fixed "assist_drains" $assist }}
{{- else if dig "assist_drains" "enabled" false $given }}
{{- fail "settings.assist_drains.enabled registers no webhook: set the value assistDrains instead" }}
{{- end }}
{{- mergeOverwrite $defaults $given $fixed | toYaml }}
{{- end }}

{{/* Only what an agent uses, so that no other change of the settings restarts one on every node. */}}
{{- define "drover.agentSettings" -}}
{{- $all := include "drover.settings" . | fromYaml }}
{{- $server := printf "http://%s.%s.svc:%v" (include "drover.name" (list . "server")) .Release.Namespace $all.server.port }}
{{- $fixed := dict "listen" .Values.listen "root" "/host" "state_dir" "/state" "identity_file" "/run/drover/identity/token" }}
{{- $host := list "/opt/drover/bin/python" "-P" "-m" "starters.host" }}
{{- $commands := dict "reset_command" (concat $host (list "reset-gpu" "{gpu}")) "reboot_command" (append $host "reboot") }}
{{- $agent := mergeOverwrite (dict "report_to" $server) $commands $all.agent $fixed }}
{{- merge (dict "agent" $agent) (pick $all "health" "namespace") | toYaml }}
{{- end }}

{{- define "drover.port" -}}
{{ (get (include "drover.settings" (first .) | fromYaml) (last .)).port }}
{{- end }}
