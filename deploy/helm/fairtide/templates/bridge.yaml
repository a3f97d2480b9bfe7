{{- if .Values.bridge.enabled -}}
{{- $values := .Values.bridge -}}
{{- $dryRun := $values.dryRun -}}
{{- $schedulerName := $values.schedulerName | default "fairtide" -}}
{{- $bridge := dict "root" $ "name" "bridge" "values" $values "kinds" .Values.kinds -}}
{{- $name := include "fairtide.name" $bridge -}}
{{- /* Roles are cluster-wide, so releases of one name in two namespaces need different ones. */ -}}
{{- $role := printf "%s:%s" .Release.Namespace $name -}}
{{- /* Jobs have rules of their own, since a bridge needs those whatever `kinds` says. */ -}}
{{- $watched := list -}}
{{- $switched := list -}}
{{- range omit (include "fairtide.kinds" . | fromYaml) "job.batch" -}}
{{- if .watched -}}
{{- $watched = append $watched . -}}
{{- if .suspend -}}
{{- $switched = append $switched . -}}
{{- end -}}
{{- end -}}
{{- end -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "fairtide.metadata" $bridge | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ quote $role }}
  labels:
    {{- include "fairtide.labels" $bridge | nindent 4 }}
rules:
  - apiGroups: [""]
    resources: [nodes, pods, namespaces, persistentvolumes, persistentvolumeclaims]
    verbs: [list, watch]
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [list, watch]
  {{- range include "fairtide.resources" $watched | fromYamlArray }}
  - {{ set . "verbs" (list "list" "watch") | toJson }}
  {{- end }}
  - apiGroups: [policy]
    resources: [poddisruptionbudgets]
    verbs: [list, watch]
  - apiGroups: [scheduling.k8s.io]
    resources: [priorityclasses]
    verbs: [list, watch]
  - apiGroups:
      - scheduling.x-k8s.io
      - scheduling.k8s.io
      - scheduling.sigs.k8s.io
      - scheduling.volcano.sh
      - scheduling.run.ai
      - scheduling.godel.kubewharf.io
    resources: [podgroups]
    verbs: [list, watch]
  - apiGroups: [storage.k8s.io]
    resources: [storageclasses, csidrivers, csistoragecapacities, csinodes]
    verbs: [list, watch]
  - apiGroups: [resource.k8s.io]
    resources:
      - resourceclaims
      - resourceclaimtemplates
      - resourceslices
      - deviceclasses
      - devicetaintrules
    verbs: [list, watch]
  - apiGroups: [slo.koordinator.sh]
    resources: [nodemetrics]
    verbs: [list, watch]
  - apiGroups: [topology.node.k8s.io]
    resources: [noderesourcetopologies]
    verbs: [list, watch]
  {{- if $values.policyFromObjects }}
  - apiGroups: [fairtide.io]
    resources: [fairtidepools, fairtidequeues]
    verbs: [list, watch]
  {{- if not $dryRun.enabled }}
  - apiGroups: [fairtide.io]
    resources: [fairtidepools/status, fairtidequeues/status]
    verbs: [patch]
  {{- end }}
  {{- end }}
  {{- if float64 $values.metricsIntervalSeconds }}
  - apiGroups: [metrics.k8s.io]
    resources: [nodes, pods]
    verbs: [list]
  {{- end }}
  {{- if not $dryRun.enabled }}
  - apiGroups: [""]
    resources: [pods]
    verbs: [get]
  - apiGroups: [""]
    resources: [pods/binding, pods/eviction]
    verbs: [create]
  - apiGroups: [""]
    resources: [pods/status, persistentvolumeclaims, persistentvolumes]
    verbs: [patch]
  - apiGroups: [resource.k8s.io]
    resources: [resourceclaims]
    verbs: [get, create, patch, update]
  {{- /* From Kubernetes 1.36, an allocation needs both. */}}
  - apiGroups: [resource.k8s.io]
    resources: [resourceclaims/status, resourceclaims/binding]
    verbs: [patch]
  {{- if or $values.reclaim ((.Values.policy).reclaim).enabled }}
  - apiGroups: [""]
    resources: [nodes/status]
    verbs: [patch]
  - apiGroups: [topology.node.k8s.io]
    resources: [noderesourcetopologies]
    verbs: [patch]
  {{- end }}
  {{- if or $values.overrideBudgets ((.Values.policy).preemption).reservations_override_budgets }}
  - apiGroups: [""]
    resources: [pods]
    verbs: [delete]
  {{- end }}
  - apiGroups: [policy]
    resources: [poddisruptionbudgets/status]
    verbs: [patch]
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [get, patch]
  {{- range include "fairtide.resources" $switched | fromYamlArray }}
  - {{ set . "verbs" (list "get" "patch") | toJson }}
  {{- end }}
  - apiGroups: [scheduling.volcano.sh]
    resources: [podgroups]
    verbs: [patch]
  - apiGroups: [batch]
    resources: [cronjobs]
    verbs: [get]
  - apiGroups: [batch]
    resources: [jobs/status]
    verbs: [patch]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [{{ printf "fairtide-%v" $schedulerName | quote }}]
    verbs: [get, create, patch]
  - apiGroups: [events.k8s.io]
    resources: [events]
    verbs: [create]
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ quote $role }}
  labels:
    {{- include "fairtide.labels" $bridge | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ quote $role }}}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: {{ quote .Release.Namespace }}}
---
{{ include "fairtide.deployment" $bridge }}
    spec:
      serviceAccountName: {{ $name }}
      {{- include "fairtide.pod" $bridge | nindent 6 }}
      containers:
        - args:
            - bridge
            - {{ printf "--cluster=%v" (required "set bridge.cluster" $values.cluster) | quote }}
            - "--http=[::]:8080"
            - --metrics-interval={{ $values.metricsIntervalSeconds }}
            - {{ printf "--scheduler-name=%v" $schedulerName | quote }}
            {{- /* Only a hook sends the policy, so a pool that Kafka has lost returns without it. */}}
            {{- if and (not $dryRun.enabled) (or .Values.policy (not (int .Values.scheduler.replicas))) }}
            - --require-policy
            {{- end }}
            {{- if $values.policyFromObjects }}
            - --policy-from-objects
            {{- end }}
            {{- with $values.managedNodes }}
            - {{ printf "--node-selector=%s" . | quote }}
            {{- end }}
            {{- if .Values.kinds }}
            - --kinds=/etc/fairtide/kinds/kinds.yaml
            {{- end }}
            {{- if $dryRun.enabled }}
            - --dry-run
            {{- range $dryRun.namespaces }}
            - {{ printf "--adopt-namespace=%v" . | quote }}
            {{- end }}
            {{- range $dryRun.labels }}
            - {{ printf "--adopt-label=%v" . | quote }}
            {{- end }}
            {{- with $dryRun.queueLabel }}
            - {{ printf "--queue-label=%s" . | quote }}
            {{- end }}
            {{- range $namespace, $queue := $dryRun.namespaceQueues }}
            - {{ printf "--namespace-queue=%s=%v" $namespace $queue | quote }}
            {{- end }}
            {{- end }}
          {{- include "fairtide.probes" $bridge | nindent 10 }}
          {{- include "fairtide.container" $bridge | nindent 10 }}
---
{{ include "fairtide.service" $bridge }}
{{ include "fairtide.serviceMonitor" $bridge }}
{{- end }}
