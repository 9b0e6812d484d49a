{{- $scaling := .Values.autoscaling }}
{{- define "epipole.scalingBehavior" -}}
scaleDown:
  stabilizationWindowSeconds: 300
  policies:
    - { type: Pods, value: 1, periodSeconds: 60 }
{{- end }}
{{- if eq $scaling.kind "hpa" }}
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata: {{- include "epipole.metadata" . | nindent 2 }}
spec:
  scaleTargetRef: { apiVersion: apps/v1, kind: Deployment, name: {{ include "epipole.name" . }} }
  minReplicas: {{ $scaling.minReplicas }}
  maxReplicas: {{ $scaling.maxReplicas }}
  metrics:
    - type: Pods
      pods:
        metric: { name: epipole_occupancy }
        target: { type: AverageValue, averageValue: {{ $scaling.targetOccupancy | quote }} }
  behavior: {{- include "epipole.scalingBehavior" . | nindent 4 }}
{{- else if eq $scaling.kind "keda" }}
{{- if not .Values.monitoring.enabled }}{{ fail "autoscaling.kind=keda needs monitoring.enabled" }}{{ end }}
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata: {{- include "epipole.metadata" . | nindent 2 }}
spec:
  scaleTargetRef: { name: {{ include "epipole.name" . }} }
  # KEDA's default is 0, and with no pod there is no metric to scale up on.
  minReplicaCount: {{ $scaling.minReplicas }}
  maxReplicaCount: {{ $scaling.maxReplicas }}
  triggers:
    - type: prometheus
      metadata:
        serverAddress: {{ $scaling.prometheusUrl | quote }}
        query: sum(epipole_occupancy{namespace="{{ .Release.Namespace }}", service="{{ include "epipole.name" . }}-admin"})
        threshold: {{ $scaling.targetOccupancy | quote }}
        # A failed scrape must not look like an idle cluster.
        ignoreNullValues: "false"
  advanced:
    horizontalPodAutoscalerConfig:
      behavior: {{- include "epipole.scalingBehavior" . | nindent 8 }}
{{- end }}
