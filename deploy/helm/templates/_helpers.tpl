{{- define "epipole.name" -}}
{{- ternary .Release.Name (printf "%s-epipole" .Release.Name) (contains "epipole" .Release.Name) | trunc 55 | trimSuffix "-" -}}
{{- end }}

{{- define "epipole.selector" -}}
app.kubernetes.io/name: epipole
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "epipole.valkeySelector" -}}
app.kubernetes.io/name: epipole-valkey
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "epipole.metadata" -}}
name: {{ include "epipole.name" . }}
labels: {{- include "epipole.selector" . | nindent 2 }}
{{- end }}

{{- define "epipole.valkeyPassword" -}}
name: VALKEY_PASSWORD
valueFrom:
  secretKeyRef:
    name: {{ .Values.valkey.secretName | default (printf "%s-valkey" (include "epipole.name" .)) | quote }}
    key: password
{{- end }}

{{- define "epipole.podSecurity" -}}
automountServiceAccountToken: false
# Service-link variables would collide with the server's EPIPOLE_* variables.
enableServiceLinks: false
securityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  fsGroup: 65532
  seccompProfile: { type: RuntimeDefault }
{{- end }}

{{- define "epipole.containerSecurity" -}}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: { drop: [ALL] }
{{- end }}
