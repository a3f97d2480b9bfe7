{{- $redis := .Values.redis -}}
{{- $login := .Values.login | default dict -}}
{{- if or $redis.url $redis.urlSecret.name -}}
{{- if regexMatch "@|password=" $redis.url -}}
{{- fail "redis.url holds a secret, so put it in the Secret that redis.urlSecret names" -}}
{{- end -}}
{{- $url := dict "name" "FAIRTIDE_REDIS" "value" $redis.url -}}
{{- if $redis.urlSecret.name -}}
{{- $url = dict "name" "FAIRTIDE_REDIS" "valueFrom" (dict "secretKeyRef" $redis.urlSecret) -}}
{{- end -}}
{{- $views := dict "root" $ "name" "views" "values" .Values.views "env" (list $url) "single" true -}}
{{- if $login.enabled -}}
{{- /* Only the proxy, in the same pod, can reach the page, whatever the network plugin enforces. */ -}}
{{- $views = merge $views (dict "loopbackPort" 8081 "metricsPort" 8082) -}}
{{- end -}}
{{ include "fairtide.deployment" $views }}
    spec:
      automountServiceAccountToken: false
      {{- include "fairtide.pod" $views | nindent 6 }}
        {{- if and $login.enabled $login.caSecret }}
        - name: login
          secret:
            secretName: {{ quote $login.caSecret }}
            items: [{key: ca.crt, path: ca.crt}]
        {{- end }}
      containers:
        - args:
            - views
            - "--http={{ empty $login.enabled | ternary "[::]:8080" "127.0.0.1:8081" }}"
            {{- with include "fairtide.webHost" . }}
            - --allow-host={{ . }}
            {{- /* The option hides the variable. */}}
            {{- range $.Values.views.env }}
            {{- if eq .name "FAIRTIDE_ALLOW_HOST" }}
            {{- range regexFindAll `\S+` (.value | default "") -1 }}
            - {{ printf "--allow-host=%s" . | quote }}
            {{- end }}
            {{- end }}
            {{- end }}
            {{- end }}
          {{- include "fairtide.probes" $views | nindent 10 }}
          {{- include "fairtide.container" $views | nindent 10 }}
        {{- if $login.enabled }}
        - {{ include "fairtide.loginContainer" . | indent 10 | trim }}
        {{- end }}
---
{{ include "fairtide.service" $views }}
{{- if $login.enabled }}
{{ include "fairtide.serviceMonitor" $views }}
{{- end }}
{{- else if or $login.enabled (.Values.ingress).enabled -}}
{{- fail "login and ingress are for the web page, which needs redis.url or redis.urlSecret" -}}
{{- end }}
