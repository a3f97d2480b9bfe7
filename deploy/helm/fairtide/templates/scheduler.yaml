{{- $scheduler := dict "root" $ "name" "scheduler" "values" .Values.scheduler -}}
{{ include "fairtide.deployment" $scheduler }}
    spec:
      automountServiceAccountToken: false
      {{- include "fairtide.spread" $scheduler | nindent 6 }}
      {{- include "fairtide.pod" $scheduler | nindent 6 }}
      containers:
        - args:
            - run
            - "--http=[::]:8080"
            {{- with .Values.scheduler.cycleBuckets }}
            - --cycle-buckets={{ join "," . }}
            {{- end }}
          {{- include "fairtide.probes" $scheduler | nindent 10 }}
          {{- include "fairtide.container" $scheduler | nindent 10 }}
---
{{ include "fairtide.service" $scheduler }}
{{ include "fairtide.budget" $scheduler }}
{{ include "fairtide.serviceMonitor" $scheduler }}
