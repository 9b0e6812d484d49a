{{- $labels := merge (include "epipole.selector" . | fromYaml) .Values.monitoring.labels }}
{{- if .Values.monitoring.enabled }}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ include "epipole.name" . }}
  labels: {{ toJson $labels }}
spec:
  # The job is then "epipole", as the rules expect.
  jobLabel: app.kubernetes.io/name
  selector:
    matchLabels: {{- include "epipole.selector" . | nindent 6 }}
  endpoints:
    - { port: admin, interval: 15s }
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ include "epipole.name" . }}
  labels: {{ toJson $labels }}
spec: {{- .Files.Get "monitoring/alerts.yml" | nindent 2 }}
{{- end }}
{{- if .Values.monitoring.dashboard }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "epipole.name" . }}-dashboard
  labels: {{ merge (dict "grafana_dashboard" "1") $labels | toJson }}
data:
  epipole.json: {{ .Files.Get "monitoring/dashboard.json" | toJson }}
{{- end }}
