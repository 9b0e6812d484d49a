{{- $v := .Values }}
{{- if not (or $v.insecure (and $v.tls.secretName (or $v.tenants.secretName $v.tls.requireClientCertificates))) }}
  {{- fail "set tls.secretName, and tenants.secretName or tls.requireClientCertificates; or else insecure=true" }}
{{- end }}
{{- if and $v.tls.requireClientCertificates (not $v.tls.secretName) }}
  {{- fail "tls.requireClientCertificates needs tls.secretName" }}
{{- end }}
{{- if and $v.valkey.enabled $v.store.secretName }}
  {{- fail "choose valkey.enabled or store.secretName" }}
{{- end }}
{{- /* [::] accepts IPv4 too, and falls back to it on a node without IPv6. */}}
{{- $flags := dict "listen" "[::]:50051" "admin" "[::]:9090" "insecure" $v.insecure "grace-s" $v.graceSeconds "device" (ternary "cuda" "cpu" $v.gpu.enabled) }}
{{- range $flag, $_ := $flags }}
  {{- if hasKey $v.settings $flag }}{{ fail (printf "settings.%s is set by the chart's own values" $flag) }}{{ end }}
{{- end }}
{{- if $v.tls.secretName }}
  {{- $flags = merge $flags (dict "tls-cert" "/etc/epipole/tls/tls.crt" "tls-key" "/etc/epipole/tls/tls.key") }}
{{- end }}
{{- if $v.tls.requireClientCertificates }}{{ $_ := set $flags "tls-client-ca" "/etc/epipole/tls/ca.crt" }}{{ end }}
{{- if $v.tenants.secretName }}{{ $_ := set $flags "tenants" "/etc/epipole/tenants/tenants.json" }}{{ end }}
{{- if $v.valkey.enabled }}
  {{- $_ := set $flags "store" (printf "redis://:$(VALKEY_PASSWORD)@%s-valkey:6379" (include "epipole.name" .)) }}
{{- end }}
{{- $resources := deepCopy $v.resources }}
{{- if $v.gpu.enabled }}{{ $resources = merge $resources (dict "limits" (dict $v.gpu.resourceName 1)) }}{{ end }}
{{- $preStopSeconds := 5 }}
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "epipole.metadata" . | nindent 2 }}
spec:
  {{- if eq $v.autoscaling.kind "none" }}
  replicas: {{ $v.replicas }}
  {{- end }}
  selector:
    matchLabels: {{- include "epipole.selector" . | nindent 6 }}
  strategy:
    rollingUpdate: { maxSurge: 1, maxUnavailable: 0 }
  template:
    metadata:
      labels: {{- include "epipole.selector" . | nindent 8 }}
    spec:
      {{- include "epipole.podSecurity" . | nindent 6 }}
      # Includes the duration of the preStop hook.
      terminationGracePeriodSeconds: {{ add $preStopSeconds $v.graceSeconds 2 }}
      {{- with $v.gpu.runtimeClassName }}
      runtimeClassName: {{ . | quote }}
      {{- end }}
      imagePullSecrets: {{ toJson $v.image.pullSecrets }}
      nodeSelector: {{ toJson $v.nodeSelector }}
      tolerations: {{ toJson $v.tolerations }}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- include "epipole.selector" . | nindent 14 }}
      containers:
        - name: epipole
          image: {{ printf "%s:%s" $v.image.repository (toString ($v.image.tag | default (printf "%s-%s" .Chart.AppVersion $flags.device))) | quote }}
          args: [serve]
          env:
            {{- if $v.gpu.enabled }}
            - { name: NVIDIA_DRIVER_CAPABILITIES, value: "compute,utility,video" }
            {{- end }}
            {{- if $v.valkey.enabled }}
            - {{ include "epipole.valkeyPassword" . | indent 14 | trim }}
            {{- else if $v.store.secretName }}
            - name: EPIPOLE_SERVE_STORE
              valueFrom:
                secretKeyRef: { name: {{ $v.store.secretName | quote }}, key: url }
            {{- end }}
            {{- range $flag, $value := mergeOverwrite (deepCopy $v.settings) $flags }}
            - name: {{ printf "EPIPOLE_SERVE_%s" ($flag | upper | replace "-" "_") | quote }}
              value: {{ join "," $value | quote }}
            {{- end }}
          ports:
            - { name: grpc, containerPort: 50051 }
            - { name: admin, containerPort: 9090 }
          # A gRPC probe would have neither TLS nor a token.
          startupProbe:
            httpGet: { path: /healthz, port: admin }
            periodSeconds: 1
            failureThreshold: 300
          readinessProbe:
            httpGet: { path: /readyz, port: admin }
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 2
          livenessProbe:
            httpGet: { path: /healthz, port: admin }
            periodSeconds: 5
            timeoutSeconds: 5
            failureThreshold: 3
          # Lets the load balancers remove the pod, so that its sessions resume elsewhere.
          lifecycle:
            preStop:
              sleep: { seconds: {{ $preStopSeconds }} }
          resources: {{ toJson $resources }}
          {{- include "epipole.containerSecurity" . | nindent 10 }}
          # Mounted as directories, because a subPath mount is never updated.
          volumeMounts:
            {{- range $name := list "tls" "tenants" }}
            {{- if (get $v $name).secretName }}
            - { name: {{ $name }}, mountPath: /etc/epipole/{{ $name }}, readOnly: true }
            {{- end }}
            {{- end }}
            {{- range $v.volumeMounts }}
            - {{ toJson . }}
            {{- end }}
      volumes:
        {{- range $name := list "tls" "tenants" }}
        {{- with (get $v $name).secretName }}
        - name: {{ $name }}
          secret: { secretName: {{ . | quote }}, defaultMode: 288 }
        {{- end }}
        {{- end }}
        {{- range $v.volumes }}
        - {{ toJson . }}
        {{- end }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {{- include "epipole.metadata" . | nindent 2 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "epipole.selector" . | nindent 6 }}
