{{- $scheduler := dict "root" $ "name" "scheduler" "values" .Values.scheduler -}}
{{ include "fairtide.deployment" $scheduler }}
    spec:
      automountServiceAccountToken: false
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- include "fairtide.selector" $scheduler | nindent 14 }}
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
{{- if gt (int .Values.scheduler.replicas) 1 }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "fairtide.metadata" $scheduler | nindent 2 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      {{- include "fairtide.selector" $scheduler | nindent 6 }}
{{- end }}
{{ include "fairtide.serviceMonitor" $scheduler }}
