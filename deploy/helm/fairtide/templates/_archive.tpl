{{/* The name of the CronJob and its claim. It fits a CronJob's 52 characters, and the alert's pattern. */}}
{{- define "fairtide.archiveName" -}}
{{- $name := include "fairtide.name" (dict "root" . "name" "archive") -}}
{{- le (len $name) 52 | ternary $name (printf "%s-fairtide-archive" (.Release.Name | trunc 35 | trimSuffix "-")) -}}
{{- end }}

{{/* The template of a Job's pod that has the archive at /archive. The component brings "args", and may be "readOnly". */}}
{{- define "fairtide.archivePod" -}}
{{- $claim := .values.existingClaim | default (include "fairtide.archiveName" .root) -}}
{{- /* Or the kubelet would visit every file of the archive at each start. */ -}}
{{- $_ := set . "podSecurityDefaults" (dict "fsGroupChangePolicy" "OnRootMismatch") -}}
metadata:
  {{- include "fairtide.podMetadata" . | nindent 2 }}
spec:
  restartPolicy: Never
  automountServiceAccountToken: false
  {{- include "fairtide.pod" . | nindent 2 }}
    - name: archive
      persistentVolumeClaim: {claimName: {{ quote $claim }}}
  containers:
    - args: {{ toJson .args }}
      {{- include "fairtide.container" . | nindent 6 }}
        - {name: archive, mountPath: /archive, readOnly: {{ .readOnly | default false }}}
{{- end }}
