# The webhook of assisted drains. The chart and the lab both register this: each adds `clientConfig`, and replaces the two
# words in capitals with Drover's namespace and the JSON list of Drover's own users.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  name: gpu-drover-evictions
  annotations:
    # Otherwise AKS rewrites `namespaceSelector`, on which `helm upgrade` fails with a conflict and Argo CD sees drift.
    # The selector leaves out AKS's own namespaces itself.
    admissions.enforcer/disabled: "true"
webhooks:
  - name: evictions.gpu-drover.io
    admissionReviewVersions: [v1]
    rules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods/eviction], scope: Namespaced}
    failurePolicy: Ignore
    timeoutSeconds: 3
    sideEffects: NoneOnDryRun
    # An `objectSelector` would see the Eviction's labels and not the pod's, so the server checks a pod's own opt-out.
    namespaceSelector:
      matchExpressions:
        - {key: kubernetes.io/metadata.name, operator: NotIn, values: [kube-system, "OWN_NAMESPACE"]}
        - {key: kubernetes.azure.com/managedby, operator: NotIn, values: [aks]}
        - {key: gpu-drover.io/assist-drains, operator: NotIn, values: ["off", "Off", "OFF", "false", "False", "FALSE"]}
    matchConditions:
      # No pod can have the name of the probe, by which a worker learns whether the webhook answers.
      - name: not-by-drover
        expression: >-
          !(request.userInfo.username in OWN_USERS) || request.name == "DroverProbe"
