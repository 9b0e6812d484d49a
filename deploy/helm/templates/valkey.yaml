{{- if .Values.valkey.enabled }}
{{- $name := printf "%s-valkey" (include "epipole.name" .) }}
{{- if not .Values.valkey.secretName }}
apiVersion: v1
kind: Secret
metadata:
  name: {{ $name }}
data:
  # Reuses the existing password on upgrade.
  password: {{ dig "data" "password" (randAlphaNum 32 | b64enc) (lookup "v1" "Secret" .Release.Namespace $name) }}
{{- end }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}
spec:
  selector: {{- include "epipole.valkeySelector" . | nindent 4 }}
  ports:
    - { name: valkey, port: 6379 }
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $name }}
spec:
  replicas: 1
  # Two concurrent pods would each hold half of the sessions.
  strategy: { type: Recreate }
  selector:
    matchLabels: {{- include "epipole.valkeySelector" . | nindent 6 }}
  template:
    metadata:
      labels: {{- include "epipole.valkeySelector" . | nindent 8 }}
    spec:
      {{- include "epipole.podSecurity" . | nindent 6 }}
      containers:
        - name: valkey
          image: {{ .Values.valkey.image | quote }}
          # Passed on stdin, so that the password is not in the process list. The "-" in `bind`
          # makes IPv6 optional.
          command:
            - sh
            - -c
            - |
              exec valkey-server - <<END
              requirepass "$VALKEY_PASSWORD"
              maxmemory {{ .Values.valkey.maxMemory }}
              maxmemory-policy noeviction
              bind * -::*
              save ""
              END
          env:
            - {{ include "epipole.valkeyPassword" . | indent 14 | trim }}
          ports:
            - { name: valkey, containerPort: 6379 }
          readinessProbe:
            tcpSocket: { port: valkey }
            periodSeconds: 2
          resources: {{ toJson .Values.valkey.resources }}
          {{- include "epipole.containerSecurity" . | nindent 10 }}
{{- end }}
