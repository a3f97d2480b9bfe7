{{- $ingress := .Values.ingress | default dict -}}
{{- if $ingress.enabled -}}
{{- if not (.Values.login).enabled -}}
{{- if not $ingress.withoutLogin -}}
{{- fail "the page names every team's pods, so an Ingress needs login.enabled, or ingress.withoutLogin if something else guards it" -}}
{{- end -}}
{{- $policy := .Values.networkPolicy | default dict -}}
{{- if and (dig "enabled" true $policy) (not $policy.webFrom) -}}
{{- fail "admit your ingress controller to the page in networkPolicy.webFrom" -}}
{{- end -}}
{{- end -}}
{{- $views := dict "root" $ "name" "views" -}}
{{- $host := include "fairtide.webHost" . -}}
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  {{- include "fairtide.metadata" $views | nindent 2 }}
  {{- with $ingress.annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  {{- with $ingress.className }}
  ingressClassName: {{ quote . }}
  {{- end }}
  tls:
    - hosts: [{{ quote $host }}]
      {{- with $ingress.tlsSecret }}
      secretName: {{ quote . }}
      {{- end }}
  rules:
    - host: {{ quote $host }}
      http:
        paths:
          - path: /
            pathType: Prefix
            backend:
              service:
                name: {{ include "fairtide.name" $views }}
                port: {name: http}
{{- end }}
