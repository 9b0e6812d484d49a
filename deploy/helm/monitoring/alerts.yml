groups:
  - name: epipole
    rules:
      - alert: EpipoleDown
        expr: max by (namespace) (up{job="epipole"}) == 0 or absent(up{job="epipole"})
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: No replica is up. Clients stop reconnecting after a minute.
      - alert: EpipoleDeviceFailed
        expr: max_over_time(epipole_device_failed[5m]) == 1
        labels: { severity: critical }
        annotations:
          summary: The device of {{ $labels.instance }} has failed or hung, and its sessions were handed off.
      - alert: EpipoleNearlyFull
        expr: avg by (namespace) (epipole_occupancy) > 0.9
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: The replicas lack the capacity to absorb a failed replica's sessions. Add replicas.
      - alert: EpipoleSkipsFrames
        expr: >-
          sum by (namespace) (rate(epipole_skipped_frames_total[5m]))
          > 0.1 * sum by (namespace) (rate(epipole_tracked_frames_total[5m]))
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: Live sessions send more than the replicas or their quotas allow.
      - alert: EpipoleStepsFail
        expr: increase(epipole_rejected_frames_total{reason="internal"}[10m]) > 0
        labels: { severity: warning }
        annotations:
          summary: Steps fail on {{ $labels.instance }}. Its log has the errors.
      - alert: EpipoleSessionsNotDurable
        expr: epipole_store_down == 1 or epipole_undurable_sessions > 0
        for: 2m
        labels: { severity: warning }
        annotations:
          summary: Sessions of {{ $labels.instance }} are not durable. The store is down or may evict them, or a tenant's quota is full.
      - alert: EpipoleReloadFails
        expr: epipole_reload_failing == 1
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} still uses its earlier certificate or tokens. Its log says why."
      - alert: EpipoleCertificateExpires
        expr: (epipole_certificate_expiry_timestamp_seconds > 0) - time() < 7 * 24 * 3600
        for: 1h
        labels: { severity: warning }
        annotations:
          summary: The certificate of {{ $labels.instance }} expires within a week.
