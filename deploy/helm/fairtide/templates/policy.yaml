{{- $fromObjects := and .Values.bridge.enabled .Values.bridge.policyFromObjects -}}
{{- if and .Values.policy (not $fromObjects) -}}
{{- $job := dict "root" $ "name" "policy" "values" .Values.policyJob -}}
{{- /*
Before the install, so that no round runs under the default policy, which preempts. After an
upgrade, since the old scheduler would reject a policy with keys that it doesn't know. After a
restore, while all else is stopped, so that nothing is preempted under the export's older policy.
*/ -}}
{{- $hooks := (.Values.restore).enabled | default false | ternary "post-install,post-upgrade" "pre-install,post-upgrade,post-rollback" -}}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "fairtide.metadata" $job | nindent 2 }}
  annotations:
    helm.sh/hook: {{ $hooks }}
    helm.sh/hook-weight: "-1"
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
data:
  policy.yaml: |
    {{- toYaml .Values.policy | nindent 4 }}
---
apiVersion: batch/v1
kind: Job
metadata:
  {{- include "fairtide.metadata" $job | nindent 2 }}
  annotations:
    helm.sh/hook: {{ $hooks }}
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
spec:
  backoffLimit: 3
  activeDeadlineSeconds: 280
  template:
    metadata:
      {{- include "fairtide.podMetadata" $job | nindent 6 }}
    spec:
      restartPolicy: Never
      automountServiceAccountToken: false
      {{- include "fairtide.pod" $job | nindent 6 }}
        - name: policy
          configMap: {name: {{ include "fairtide.name" $job }}}
      containers:
        - args: [submit, --policy=/etc/fairtide/policy/policy.yaml, --yes]
          {{- include "fairtide.container" $job | nindent 10 }}
            - {name: policy, mountPath: /etc/fairtide/policy, readOnly: true}
{{- end }}
