{{- define "redoflow.rules" }}
- apiGroups: [redoflow.dev]
  resources: [syncjobs, cdcstreams]
  verbs: [get, list, watch]
# The finalizer of a stream that has a slot.
- apiGroups: [redoflow.dev]
  resources: [cdcstreams]
  verbs: [patch]
- apiGroups: [redoflow.dev]
  resources: [syncjobs/status, cdcstreams/status]
  verbs: [patch]
# The children. Server-side apply needs create and patch, and setting an owner needs delete.
- apiGroups: [""]
  resources: [serviceaccounts]
  verbs: [get, list, watch, create, patch, delete]
- apiGroups: [rbac.authorization.k8s.io]
  resources: [roles, rolebindings]
  verbs: [get, list, watch, create, patch, delete]
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  verbs: [get, list, watch, create, patch, delete]
- apiGroups: [apps]
  resources: [deployments]
  verbs: [get, list, watch, create, patch, delete]
- apiGroups: [batch]
  resources: [cronjobs, jobs]
  verbs: [get, list, watch, create, patch, delete]
# The spec and the state.
- apiGroups: [""]
  resources: [configmaps]
  verbs: [get, list, watch, create, patch, update, delete]
# The state with `store: Secret`. Of other Secrets it asks only for metadata, which RBAC cannot express.
- apiGroups: [""]
  resources: [secrets]
  verbs: [get, list, watch, create, update, delete]
# To see why a pod does not run, or was never created.
- apiGroups: [""]
  resources: [pods]
  verbs: [list, watch]
- apiGroups: [""]
  resources: [events]
  verbs: [list]
- apiGroups: [events.k8s.io]
  resources: [events]
  verbs: [create, patch]
{{- end }}

{{- /* A role and its binding to the operator: in one namespace, or without one for the cluster. */}}
{{- define "redoflow.grant" }}
{{- $kind := ternary "ClusterRole" "Role" (empty .namespace) }}
{{- $metadata := dict "name" .name "labels" (include "redoflow.labels" .root | fromYaml) }}
{{- if .namespace }}{{ $_ := set $metadata "namespace" .namespace }}{{ end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata: {{- toYaml $metadata | nindent 2 }}
rules: {{- .rules | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata: {{- toYaml $metadata | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: {{ .name }}}
subjects:
  - {kind: ServiceAccount, name: {{ include "redoflow.name" .root }}, namespace: {{ .root.Release.Namespace | quote }}}
{{- end }}

{{- $name := include "redoflow.name" . }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace }}
  labels: {{- include "redoflow.labels" . | nindent 4 }}

{{- /* The events are about slots that were left by a namespace which is being deleted. */}}
{{- $election := "- {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, create, patch]}\n- {apiGroups: [events.k8s.io], resources: [events], verbs: [create, patch]}" }}
{{- include "redoflow.grant" (dict "root" . "name" (printf "%s-election" $name) "namespace" .Release.Namespace "rules" $election) }}

{{- range .Values.namespaces | default (list "") }}
{{- include "redoflow.grant" (dict "root" $ "name" $name "namespace" . "rules" (include "redoflow.rules" $)) }}
{{- end }}
