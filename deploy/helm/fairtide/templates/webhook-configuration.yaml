{{- $values := include "fairtide.webhookValues" . | fromYaml -}}
{{- if $values.enabled -}}
{{- if semverCompare "<1.28-0" .Capabilities.KubeVersion.Version -}}
{{- fail "the webhook's match conditions need Kubernetes 1.28 or later; set webhook.enabled=false" -}}
{{- end -}}
{{- $webhook := dict "root" $ "name" "webhook" -}}
{{- $name := include "fairtide.name" $webhook -}}
{{- $namespace := .Release.Namespace -}}
{{- $host := printf "%s.%s.svc" $name $namespace -}}
{{- /*
One name for all releases, so that Helm refuses a second. Webhooks are called in the order of
their names, and this one should see the labels and the scheduler that the others leave.
*/ -}}
{{- $configuration := "zz-fairtide" -}}
{{- $certificate := $values.certificate -}}
{{- $authority := $certificate.caBundle | default "" -}}
{{- if and $certificate.certManager (or $certificate.secret $authority) -}}
{{- fail "webhook.certificate: set either certManager, or secret and caBundle" -}}
{{- else if ne (empty $certificate.secret) (empty $authority) -}}
{{- fail "webhook.certificate: secret and caBundle go together" -}}
{{- else if contains "PRIVATE KEY" $authority -}}
{{- fail "webhook.certificate.caBundle holds a private key; give only the authority's certificate" -}}
{{- end -}}

{{- if $certificate.certManager }}
{{- $ca := dict "root" $ "name" "ca" }}
{{- $root := dict "root" $ "name" "root" }}
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  {{- include "fairtide.metadata" $root | nindent 2 }}
spec:
  selfSigned: {}
---
# An authority that outlasts the certificates, so that renewing one needs no new bundle.
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  {{- include "fairtide.metadata" $ca | nindent 2 }}
spec:
  isCA: true
  commonName: fairtide-webhook-ca
  duration: 876000h
  secretName: {{ include "fairtide.name" $ca }}
  privateKey: {rotationPolicy: Never}
  issuerRef: {kind: Issuer, name: {{ include "fairtide.name" $root }}}
---
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  {{- include "fairtide.metadata" $ca | nindent 2 }}
spec:
  ca: {secretName: {{ include "fairtide.name" $ca }}}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  {{- include "fairtide.metadata" $webhook | nindent 2 }}
spec:
  dnsNames: [{{ $host }}]
  secretName: {{ $name }}-tls
  issuerRef: {kind: Issuer, name: {{ include "fairtide.name" $ca }}}
{{- else if not $certificate.secret }}
{{- $data := (lookup "v1" "Secret" $namespace $name).data | default dict }}
{{- if not (and (get $data "ca.crt") (get $data "tls.crt") (get $data "tls.key")) }}
{{- /* Nothing renews it, so it must not expire. Loopback is for trying it outside a pod. */}}
{{- $ca := genCA "fairtide-webhook-ca" 36500 }}
{{- $made := genSignedCert "fairtide-webhook" (list "127.0.0.1") (list $host) 36500 $ca }}
{{- $data = dict "ca.crt" (b64enc $ca.Cert) "tls.crt" (b64enc $made.Cert) "tls.key" (b64enc $made.Key) }}
{{- end }}
{{- $authority = get $data "ca.crt" | b64dec }}
apiVersion: v1
kind: Secret
metadata:
  {{- include "fairtide.metadata" $webhook | nindent 2 }}
type: kubernetes.io/tls
data:
  {{- pick $data "ca.crt" "tls.crt" "tls.key" | toYaml | nindent 2 }}
{{- end }}

{{- $client := dict "service" (dict "name" $name "namespace" $namespace "path" "/mutate" "port" 443) }}
{{- if $authority }}
{{- /* Pods serve their old certificate for a while, so a replaced authority stays for one revision. */}}
{{- $bundle := printf "%s\n" (trim $authority) }}
{{- with (lookup "admissionregistration.k8s.io/v1" "MutatingWebhookConfiguration" "" $configuration).webhooks }}
{{- $trusted := (first .).clientConfig.caBundle | default "" | b64dec }}
{{- if not (hasPrefix $bundle $trusted) }}
{{- $bundle = print $bundle $trusted }}
{{- end }}
{{- end }}
{{- $_ := set $client "caBundle" (b64enc $bundle) }}
{{- end }}

{{- /* A Deployment knows its ReplicaSets by their templates, so those must not be changed. */}}
{{- $labelled := list }}
{{- $unwatched := list }}
{{- range omit (include "fairtide.kinds" . | fromYaml) "replicaset.apps" }}
{{- $labelled = append $labelled . }}
{{- if not .watched }}
{{- $unwatched = append $unwatched . }}
{{- end }}
{{- end }}
{{- $pods := dict "client" $client "operations" (list "CREATE") "rows" (list (dict "group" "" "plural" "pods")) }}
{{- $workloads := dict "client" $client "operations" (list "CREATE" "UPDATE") }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: {{ $configuration }}
  labels:
    {{- include "fairtide.labels" $webhook | nindent 4 }}
  {{- if $certificate.certManager }}
  annotations:
    cert-manager.io/inject-ca-from: {{ printf "%s/%s" $namespace $name | quote }}
  {{- end }}
webhooks:
  {{- /*
  Pods are divided by their namespace's label, not their own. A pod that got its label from one
  entry would no longer match that, and so would never be sent back after another webhook's change.
  */}}
  - {{- include "fairtide.hook" (merge (dict "name" "labelled-pods" "namespace" "DoesNotExist" "object" "Exists") $pods) | nindent 4 }}
    matchConditions:
      {{- include "fairtide.podConditions" . | nindent 6 }}
  - {{- include "fairtide.hook" (merge (dict "name" "pods-of-labelled-namespaces" "namespace" "Exists") $pods) | nindent 4 }}
    matchConditions:
      {{- include "fairtide.podConditions" . | nindent 6 }}
  - {{- include "fairtide.hook" (merge (dict "name" "labelled-workloads" "object" "Exists" "rows" $labelled) $workloads) | nindent 4 }}
    matchConditions:
      {{- include "fairtide.workloadConditions" . | nindent 6 }}
  - {{- include "fairtide.hook" (merge (dict "name" "workloads-of-labelled-namespaces" "namespace" "Exists" "object" "DoesNotExist" "rows" $unwatched) $workloads) | nindent 4 }}
    matchConditions:
      {{- include "fairtide.workloadConditions" . | nindent 6 }}
      {{- include "fairtide.annotatedCondition" . | nindent 6 }}
  {{- $taking := dict "takingOver" true "client" (merge (dict "service" (dict "path" "/take-over")) $client) }}
  - {{- include "fairtide.hook" (merge (dict "name" "pods-taken-over") $taking $pods) | nindent 4 }}
    matchConditions:
      {{- include "fairtide.podConditions" . | nindent 6 }}
  - {{- include "fairtide.hook" (merge (dict "name" "workloads-taken-over" "rows" $labelled) $taking $workloads) | nindent 4 }}
    matchConditions:
      {{- include "fairtide.ownPartCondition" . | nindent 6 }}
      {{- include "fairtide.workloadConditions" . | nindent 6 }}
      {{- include "fairtide.orChangesTheirTerms" . | nindent 10 }}
{{- end }}
