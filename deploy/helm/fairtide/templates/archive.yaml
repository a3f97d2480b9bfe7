{{- $values := include "fairtide.values" (list . "archive") | fromYaml -}}
{{- if $values.enabled -}}
{{- $name := include "fairtide.archiveName" . -}}
{{- $args := list "archive" (printf "/archive/%s" .Values.pool) -}}
{{- with $values.trimAfter -}}
{{- $args = append $args (printf "--trim-after=%s" .) -}}
{{- end -}}
{{- with $values.dropExportsAfter -}}
{{- $args = append $args (printf "--drop-exports-after=%s" .) -}}
{{- end -}}
{{- $archive := dict "root" $ "name" "archive" "values" $values "args" $args "objectName" $name -}}
apiVersion: batch/v1
kind: CronJob
metadata:
  {{- include "fairtide.metadata" $archive | nindent 2 }}
spec:
  schedule: {{ quote $values.schedule }}
  suspend: {{ (.Values.restore).enabled | default false }}
  concurrencyPolicy: Forbid
  successfulJobsHistoryLimit: 1
  failedJobsHistoryLimit: 2
  jobTemplate:
    spec:
      backoffLimit: 1
      activeDeadlineSeconds: {{ int $values.deadlineSeconds }}
      template:
        {{- include "fairtide.archivePod" $archive | nindent 8 }}
{{- if not $values.existingClaim }}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  {{- include "fairtide.metadata" $archive | nindent 2 }}
  {{- /* It holds the only copy of what was trimmed, so it outlives the release. */}}
  annotations:
    helm.sh/resource-policy: keep
    argocd.argoproj.io/sync-options: Delete=false,Prune=false
spec:
  accessModes: [ReadWriteOnce]
  {{- with $values.storageClassName }}
  storageClassName: {{ quote . }}
  {{- end }}
  resources:
    requests: {storage: {{ quote $values.size }}}
{{- /*
Most storage classes bind a claim only once a pod uses it, and `helm --wait` waits for that. So a
Job uses it at once. A Job's pod can't be changed, so its name follows its pod.
*/}}
{{- $binder := dict "root" $ "name" "archive-volume" "values" (omit $values "env") "args" (list "--version") "withoutKafka" true }}
{{- $pod := include "fairtide.archivePod" $binder }}
{{- $_ := set $binder "objectName" (printf "%s-%s" $name (sha256sum $pod | trunc 8)) }}
---
apiVersion: batch/v1
kind: Job
metadata:
  {{- include "fairtide.metadata" $binder | nindent 2 }}
spec:
  template:
    {{- $pod | nindent 4 }}
{{- end }}
{{- end }}
