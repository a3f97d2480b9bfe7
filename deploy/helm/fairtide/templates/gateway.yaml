{{- $values := include "fairtide.values" (list . "gateway") | fromYaml -}}
{{- if $values.enabled -}}
{{- $gateway := dict "root" $ "name" "gateway" "values" $values -}}
{{ include "fairtide.deployment" $gateway }}
    spec:
      automountServiceAccountToken: false
      {{- include "fairtide.spread" $gateway | nindent 6 }}
      {{- include "fairtide.pod" $gateway | nindent 6 }}
      containers:
        - args: [gateway, "--http=[::]:8080"]
          {{- include "fairtide.probes" $gateway | nindent 10 }}
          {{- include "fairtide.container" $gateway | nindent 10 }}
---
{{ include "fairtide.service" $gateway }}
{{ include "fairtide.budget" $gateway }}
{{ include "fairtide.serviceMonitor" $gateway }}
{{- end }}
