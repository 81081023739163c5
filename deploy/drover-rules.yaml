# Alerts on Drover itself, for people. For the Prometheus Operator, this is the `spec` of a PrometheusRule.
# None has the label `drover`, which would send it to Drover. Where one Prometheus sees several clusters, give each
# one's targets a label `cluster`.
groups:
  - name: drover-self
    rules:
      - alert: DroverWorkerAbsent
        expr: |
          count by (cluster) (last_over_time(drover_build_info{process="worker"}[1d]))
            unless count by (cluster) (drover_build_info{process="worker"})
          or count(absent_over_time(drover_build_info{process="worker"}[1d]))
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No Drover worker answers.
          description: Operations and alerts wait until one runs. Look at the workers' pods and their logs.

      - alert: DroverClusterUnreachable
        expr: max by (cluster) (drover_cluster_up) == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No Drover worker has a current view of Kubernetes.
          description: "`drover doctor` names the cause, such as a missing right or expired credentials."

      - alert: DroverTemporalUnreachable
        expr: max by (cluster) (drover_temporal_up) == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No Drover worker reaches Temporal.
          description: No operation goes on, and alerts are refused. The workers' logs name the cause.

      - alert: DroverWorkflowCrashing
        expr: sum by (cluster) (increase(drover_workflow_crashes_total[30m])) > 0
        labels: {severity: critical}
        annotations:
          summary: A workflow has met a bug in Drover, and waits for a worker without it.
          description: The workers' logs have its id and the traceback. What it holds stays held until then.

      - alert: DroverAlertsNotRouted
        expr: |
          max by (cluster) (drover_alert_router_up) == 0
          or min by (cluster) (drover_alerts_waiting) > 100
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: Alerts reach Drover, but are not acted on.
          description: The AlertRouter's page in the Temporal UI says what it waits for.

      - alert: DroverBreakerOpen
        expr: max by (cluster, group) (drover_breaker_open) == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "The breaker of group {{ $labels.group }} is open, so alerts take no more of its nodes out."
          description: "`drover breaker show` says why. Once the cause is known, run `drover breaker reset {{ $labels.group }}`."

      - alert: DroverAlertsRefused
        expr: sum by (cluster, source, status) (increase(drover_alert_requests_total{status!~"200|404"}[10m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Requests from {{ $labels.source }} keep being answered with {{ $labels.status }}."
          description: 401 is a wrong token, 400 and 413 are the sender's format, and 503 is Temporal or the workers.

      - alert: DroverAlertsUnmatched
        expr: sum by (cluster) (increase(drover_alerts_routed_total{fate=~"unmatched|unusable|failed"}[1h])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Some alerts named no node, could not be read, or could not be recorded.
          description: The AlertRouter's page in the Temporal UI lists the latest.

      - alert: DroverHalted
        expr: max by (cluster) (drover_halted) == 1
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: Drover has been halted for an hour, and repairs nothing.
          description: "`drover unhalt` lets it go on."

      - alert: DroverOutOfServiceLimit
        expr: |
          max by (cluster, group) (drover_budget_out_of_service{group!="(none)"} >= drover_budget_out_of_service_limit)
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "Group {{ $labels.group }} has {{ $value }} nodes out of service, so automatic actions have stopped."
          description: "`drover nodes` shows them. Return or release some."

      - alert: DroverQueueStalled
        expr: min by (cluster, group) (drover_budget_queued) > 0
        for: 6h
        labels: {severity: warning}
        annotations:
          summary: "Operations have been queueing for the budget of group {{ $labels.group }} for six hours."
          description: "`drover ops` shows what those with a slot are waiting for."

      - alert: DroverNodeNeedsPerson
        expr: max by (cluster, group) (drover_nodes_needing_person + drover_nodes_unreadable) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "Drover can do no more for {{ $value }} of the nodes of group {{ $labels.group }}."
          description: "`drover nodes` shows which, and why."

      - alert: DroverOperationsFailing
        expr: sum by (cluster, type) (increase(drover_operations_total{outcome="failed"}[1h])) >= 3
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.type }} has failed three times or more within an hour."
          description: "`drover ops --all` lists them."

      - alert: DroverCloudCallsFailing
        expr: |
          sum by (cluster, account) (rate(drover_cloud_calls_total{outcome=~"retry|not-allowed|crashed"}[15m]))
          / sum by (cluster, account) (rate(drover_cloud_calls_total[15m])) > 0.25
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Over a quarter of the calls to account {{ $labels.account }} are throttled, unanswered or forbidden."
          description: "`drover doctor` checks its credentials."

      - alert: DroverNotificationsLost
        expr: sum by (cluster) (increase(drover_notifications_total{outcome="failed"}[1h])) > 0
        labels: {severity: warning}
        annotations:
          summary: A message did not reach one of Drover's webhooks.
          description: The workers' logs name the webhook.

      - alert: DroverEvictionWebhookDown
        expr: max by (cluster) (drover_eviction_webhook_up) == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The API server gets no answer from Drover's webhook, so other tools' drains are not assisted.
          description: Evictions still pass. `drover doctor` says what to check.

      - alert: DroverCertificateExpiring
        expr: min by (cluster) (drover_eviction_webhook_expiry_timestamp_seconds) - time() < 14 * 86400
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: The certificate of Drover's webhook expires within two weeks.
          description: The workers' logs, or cert-manager's Certificate, say why it was not renewed.

      - alert: DroverApprovalWaiting
        expr: time() - min by (cluster) (drover_oldest_approval_timestamp_seconds) > 4 * 3600
        labels: {severity: info}
        annotations:
          summary: An operation has waited four hours for approval.
          description: "`drover ops` shows it, with its plan."
