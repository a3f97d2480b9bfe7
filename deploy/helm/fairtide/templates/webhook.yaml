{{- $values := include "fairtide.webhookValues" . | fromYaml -}}
{{- if $values.enabled -}}
{{- /* `webhook.tolerations` are for the pods that it admits. */ -}}
{{- $own := omit $values "tolerations" -}}
{{- with $values.ownTolerations -}}
{{- $_ := set $own "tolerations" . -}}
{{- end -}}
{{- $webhook := dict "root" $ "name" "webhook" "values" $own "kinds" .Values.kinds "withoutKafka" true -}}
{{- $name := include "fairtide.name" $webhook -}}
{{- $role := printf "%s:%s" .Release.Namespace $name -}}
{{- $certificate := $values.certificate -}}
{{- /* Under another name, since cert-manager would write into the one that Helm is to delete. */ -}}
{{- $secret := $certificate.secret | default (printf "%s%s" $name (empty $certificate.certManager | ternary "" "-tls")) -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "fairtide.metadata" $webhook | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ quote $role }}
  labels:
    {{- include "fairtide.labels" $webhook | nindent 4 }}
rules:
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ quote $role }}
  labels:
    {{- include "fairtide.labels" $webhook | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ quote $role }}}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: {{ quote .Release.Namespace }}}
---
{{ include "fairtide.deployment" $webhook }}
    spec:
      serviceAccountName: {{ $name }}
      {{- include "fairtide.spread" $webhook | nindent 6 }}
      {{- include "fairtide.pod" $webhook | nindent 6 }}
        - name: tls
          secret: {secretName: {{ quote $secret }}, defaultMode: 0440}
      containers:
        - args:
            - webhook
            - "--https=[::]:{{ int $values.port }}"
            - --tls-cert=/etc/fairtide/tls/tls.crt
            - --tls-key=/etc/fairtide/tls/tls.key
            - {{ printf "--scheduler-name=%v" (.Values.bridge.schedulerName | default "fairtide") | quote }}
            {{- with .Values.bridge.managedNodes }}
            - {{ printf "--node-selector=%s" . | quote }}
            {{- end }}
            {{- range $values.tolerations }}
            - {{ printf "--toleration=%s" . | quote }}
            {{- end }}
            {{- if .Values.kinds }}
            - --kinds=/etc/fairtide/kinds/kinds.yaml
            {{- end }}
          ports:
            - {name: https, containerPort: {{ int $values.port }}}
          startupProbe:
            httpGet: {path: /healthz, port: https, scheme: HTTPS}
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 90
          livenessProbe:
            httpGet: {path: /healthz, port: https, scheme: HTTPS}
            timeoutSeconds: 10
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /healthz, port: https, scheme: HTTPS}
            periodSeconds: 5
            timeoutSeconds: 5
          {{- /* The API server calls a pod for a moment after it is told to stop. */}}
          lifecycle:
            preStop:
              exec: {command: [sleep, "10"]}
          {{- include "fairtide.container" $webhook | nindent 10 }}
            - {name: tls, mountPath: /etc/fairtide/tls, readOnly: true}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "fairtide.metadata" $webhook | nindent 2 }}
spec:
  selector:
    {{- include "fairtide.selector" $webhook | nindent 4 }}
  ports:
    - {name: https, port: 443, targetPort: https}
{{ include "fairtide.budget" $webhook }}
{{- end }}
