{{/* The name at which browsers reach the page, if the chart knows one. */}}
{{- define "fairtide.webHost" -}}
{{- $login := include "fairtide.values" (list . "login") | fromYaml -}}
{{- $ingress := .Values.ingress | default dict -}}
{{- if $ingress.enabled -}}
{{- $host := required "set ingress.host, such as fairtide.example.com" $ingress.host | lower -}}
{{- if and $login.enabled $login.host (ne (lower $login.host) $host) -}}
{{- fail "login.host differs from ingress.host; leave it empty" -}}
{{- end -}}
{{- $host -}}
{{- else if $login.enabled -}}
{{- required "set ingress.enabled, or login.host to the name at which your own proxy serves the page" $login.host | lower -}}
{{- end -}}
{{- end }}

{{/* The proxy's arguments that say who may log in. It takes the login's values. */}}
{{- define "fairtide.allowed" -}}
{{- $narrowed := or .allowedDomains .allowedGroups -}}
{{- if and .allowEveryone $narrowed -}}
{{- fail "login.allowEveryone contradicts login.allowedDomains and login.allowedGroups" -}}
{{- else if not (or .allowEveryone $narrowed) -}}
{{- fail "set login.allowedDomains or login.allowedGroups, or login.allowEveryone to admit every account of the provider" -}}
{{- end -}}
{{- $public := list "gmail.com" "googlemail.com" "outlook.com" "hotmail.com" "live.com" "yahoo.com" "icloud.com" "proton.me" "protonmail.com" "qq.com" "163.com" "onmicrosoft.com" "gserviceaccount.com" "iam.gserviceaccount.com" -}}
{{- range .allowedDomains | default (list "*") }}
{{- $domain := lower . | trimPrefix "@" }}
{{- if and (has (regexReplaceAll `^\*?\.` $domain "") $public) (not $.allowedGroups) }}
{{- fail (printf "login.allowedDomains: anyone can get an address at %s, so set login.allowedGroups too" $domain) }}
{{- end }}
- {{ printf "--email-domain=%s" $domain | quote }}
{{- end }}
{{- /* The proxy reads each as a line of CSV, and an LDAP group's name has commas. */}}
{{- range .allowedGroups }}
- {{ printf `--allowed-group="%s"` (replace `"` `""` .) | quote }}
{{- end }}
{{- end }}

{{/*
The container of oauth2-proxy, which takes the page's port. No path is exempt from the login, and
no forwarded header is believed.
*/}}
{{- define "fairtide.loginContainer" -}}
{{- $login := include "fairtide.values" (list . "login") | fromYaml -}}
{{- $secret := required "set login.secret to a Secret with the keys client-secret and cookie-secret" $login.secret -}}
name: login
image: {{ $login.image | default "quay.io/oauth2-proxy/oauth2-proxy:v7.15.3" | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
args:
  - --http-address=:8080
  - --metrics-address=:8082
  - --upstream=http://127.0.0.1:8081/
  - --upstream-timeout=120s
  - --proxy-websockets=false
  - --provider=oidc
  - {{ printf "--oidc-issuer-url=%s" (required "set login.issuerUrl" $login.issuerUrl) | quote }}
  - {{ printf "--client-id=%s" (required "set login.clientId" $login.clientId) | quote }}
  - --redirect-url=https://{{ include "fairtide.webHost" . }}/oauth2/callback
  {{- with $login.scope }}
  - {{ printf "--scope=%s" . | quote }}
  {{- end }}
  {{- if $login.caSecret }}
  - --provider-ca-file=/etc/fairtide/login/ca.crt
  {{- end }}
  - --code-challenge-method=S256
  - --insecure-oidc-skip-nonce=false
  - --approval-prompt=auto
  - --encode-state
  - --skip-provider-button
  - {{ printf "--oidc-groups-claim=%s" $login.groupsClaim | quote }}
  {{- include "fairtide.allowed" $login | trim | nindent 2 }}
  {{- /* A script can't follow a redirect to the provider, so it gets a 401. */}}
  - --api-route=^/api/
  {{- /* Browsers let no other host, such as a sibling, set a cookie with this prefix. */}}
  - --cookie-name=__Host-fairtide
  - --cookie-secure
  - --cookie-samesite=lax
  - --cookie-expire={{ $login.sessionLifetime }}
  {{- /* Without the provider's tokens, which would overflow an ingress controller's buffers. */}}
  - --session-cookie-minimal
  {{- /* So that several tabs can log in at once. */}}
  - --cookie-csrf-per-request
  - --cookie-csrf-per-request-limit=8
  - --silence-ping-logging
env:
  - name: OAUTH2_PROXY_CLIENT_SECRET
    valueFrom:
      secretKeyRef: {name: {{ quote $secret }}, key: client-secret}
  - name: OAUTH2_PROXY_COOKIE_SECRET
    valueFrom:
      secretKeyRef: {name: {{ quote $secret }}, key: cookie-secret}
  {{- range $login.env }}
  {{- if and .value (regexMatch `(SECRET|PASSWORD|KEY)$` .name) }}
  {{- fail (printf "login.env: %s is a secret, so give it with valueFrom" .name) }}
  {{- end }}
  - {{ toJson . }}
  {{- end }}
ports:
  - {name: http, containerPort: 8080}
  - {name: metrics, containerPort: 8082}
startupProbe:
  httpGet: {path: /ping, port: http}
  periodSeconds: 2
  timeoutSeconds: 5
  failureThreshold: 90
livenessProbe:
  httpGet: {path: /ping, port: http}
  timeoutSeconds: 10
  failureThreshold: 6
readinessProbe:
  httpGet: {path: /ready, port: http}
  periodSeconds: 5
  timeoutSeconds: 5
securityContext:
  {{- toYaml .Values.securityContext | nindent 2 }}
resources:
  {{- toYaml $login.resources | nindent 2 }}
{{- if $login.caSecret }}
volumeMounts:
  - {name: login, mountPath: /etc/fairtide/login, readOnly: true}
{{- end }}
{{- end }}
