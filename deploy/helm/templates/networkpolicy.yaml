{{- $v := .Values }}
{{- if $v.networkPolicy.enabled }}
{{- $clients := $v.networkPolicy.clients }}
{{- if $v.route.enabled }}
  {{- $namespace := coalesce $v.route.proxyNamespace $v.route.gateway.namespace .Release.Namespace }}
  {{- $clients = append $clients (dict "namespaceSelector" (dict "matchLabels" (dict "kubernetes.io/metadata.name" $namespace))) }}
{{- end }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{- include "epipole.metadata" . | nindent 2 }}
spec:
  podSelector:
    matchLabels: {{- include "epipole.selector" . | nindent 6 }}
  policyTypes: [Ingress, Egress]
  # A rule with no peers would admit everyone.
  ingress:
    {{- range $port, $peers := dict "grpc" $clients "admin" $v.networkPolicy.scrapers }}
    {{- if $peers }}
    - from: {{ toJson $peers }}
      ports: [{ port: {{ $port }} }]
    {{- end }}
    {{- end }}
  egress:
    {{- if or $v.valkey.enabled $v.store.secretName }}
    - ports: [{ port: 53, protocol: UDP }, { port: 53, protocol: TCP }]
    {{- end }}
    {{- if $v.valkey.enabled }}
    - to:
        - podSelector:
            matchLabels: {{- include "epipole.valkeySelector" . | nindent 14 }}
      ports: [{ port: 6379 }]
    {{- else if $v.store.secretName }}
    - ports: [{ port: {{ $v.store.port }} }]
    {{- end }}
{{- if $v.valkey.enabled }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ include "epipole.name" . }}-valkey
spec:
  podSelector:
    matchLabels: {{- include "epipole.valkeySelector" . | nindent 6 }}
  policyTypes: [Ingress, Egress]
  ingress:
    - from:
        - podSelector:
            matchLabels: {{- include "epipole.selector" . | nindent 14 }}
      ports: [{ port: 6379 }]
{{- end }}
{{- end }}
