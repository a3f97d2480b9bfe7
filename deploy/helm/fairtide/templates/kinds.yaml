{{- if and .Values.kinds .Values.bridge.enabled -}}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "fairtide.metadata" (dict "root" $ "name" "kinds") | nindent 2 }}
data:
  kinds.yaml: |
    {{- toYaml .Values.kinds | nindent 4 }}
{{- end }}
