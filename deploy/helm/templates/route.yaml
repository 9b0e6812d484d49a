{{- $route := .Values.route }}
{{- if $route.enabled }}
{{- if and .Values.tls.requireClientCertificates (not .Values.tenants.secretName) }}
  {{- fail "behind a route, all clients would be the one tenant that the gateway's certificate names; set tenants.secretName" }}
{{- end }}
apiVersion: gateway.networking.k8s.io/v1
kind: GRPCRoute
metadata: {{- include "epipole.metadata" . | nindent 2 }}
spec:
  parentRefs:
    - name: {{ required "route.gateway.name is missing" $route.gateway.name | quote }}
      namespace: {{ $route.gateway.namespace | default .Release.Namespace | quote }}
  hostnames: {{ toJson $route.hostnames }}
  rules:
    - backendRefs:
        - { name: {{ include "epipole.name" . }}, port: 50051 }
{{- if .Values.tls.secretName }}
---
apiVersion: gateway.networking.k8s.io/v1
kind: BackendTLSPolicy
metadata: {{- include "epipole.metadata" . | nindent 2 }}
spec:
  targetRefs:
    - { group: "", kind: Service, name: {{ include "epipole.name" . }} }
  validation:
    hostname: {{ required "route.backendHostname is missing" $route.backendHostname | quote }}
    caCertificateRefs:
      - group: ""
        kind: ConfigMap
        name: {{ required "route.backendCaConfigMap is missing" $route.backendCaConfigMap | quote }}
{{- end }}
{{- end }}
