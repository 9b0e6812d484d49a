apiVersion: v1
kind: Service
metadata: {{- include "epipole.metadata" . | nindent 2 }}
spec:
  ipFamilyPolicy: PreferDualStack
  selector: {{- include "epipole.selector" . | nindent 4 }}
  ports:
    - name: grpc
      port: 50051
      targetPort: grpc
      appProtocol: {{ if .Values.tls.secretName }}https{{ else }}kubernetes.io/h2c{{ end }}
---
# A separate Service, so that exposing the gRPC port never exposes the admin port. It has only the
# cluster's primary IP family, so that each pod is scraped once.
apiVersion: v1
kind: Service
metadata:
  name: {{ include "epipole.name" . }}-admin
  labels: {{- include "epipole.selector" . | nindent 4 }}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {{- include "epipole.selector" . | nindent 4 }}
  ports:
    - { name: admin, port: 9090, targetPort: admin }
