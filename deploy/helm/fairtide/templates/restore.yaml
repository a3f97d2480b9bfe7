{{- if (.Values.restore).enabled -}}
{{- $archive := include "fairtide.values" (list . "archive") | fromYaml -}}
{{- if not $archive.enabled -}}
{{- fail "restore reads the archive's volume, so set archive.enabled, and archive.existingClaim if it is another's" -}}
{{- end -}}
{{- /* It runs where the volume is, with the scheduler's rights. */ -}}
{{- $values := merge (pick .Values.scheduler "kafka" "env") (omit $archive "kafka" "env") -}}
{{- $log := printf "/archive/%s/%s" .Values.pool (.Values.restore.export | default "") | trimSuffix "/" -}}
{{- $args := list "restore" (printf "--log=%s" $log) -}}
{{- $restore := dict "root" $ "name" "restore" "values" $values "args" $args "readOnly" true -}}
apiVersion: batch/v1
kind: Job
metadata:
  {{- include "fairtide.metadata" $restore | nindent 2 }}
  {{- /* After the others are scaled down, and never by a rollback. It stays, for its log. */}}
  annotations:
    helm.sh/hook: post-install,post-upgrade
    helm.sh/hook-weight: "-2"
    helm.sh/hook-delete-policy: before-hook-creation
spec:
  backoffLimit: 3
  template:
    {{- include "fairtide.archivePod" $restore | nindent 4 }}
{{- end }}
