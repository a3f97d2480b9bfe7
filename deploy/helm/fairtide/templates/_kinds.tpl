{{/* Every kind of workload as YAML, by `kind.group`. Of two rows for one kind, the later counts. */}}
{{- define "fairtide.kinds" -}}
{{- $rows := dict -}}
{{- range concat (.Files.Get "kinds.yaml" | fromYamlArray) (.Values.kinds | default list) -}}
{{- $row := dict "group" .group "plural" .plural "suspend" .suspend "watched" (dig "watched" true .) -}}
{{- $_ := set $rows (printf "%s.%s" (lower .kind) .group) $row -}}
{{- end -}}
{{- toYaml $rows -}}
{{- end }}

{{/* The `apiGroups` and `resources` of a rule for each group of a list of rows, as YAML. */}}
{{- define "fairtide.resources" -}}
{{- $plurals := dict -}}
{{- range . -}}
{{- $_ := set $plurals .group (append (get $plurals .group | default list) .plural) -}}
{{- end -}}
{{- range $group, $names := $plurals }}
- {{ dict "apiGroups" (list $group) "resources" $names | toJson }}
{{- end -}}
{{- end }}
