# For `promtool test rules`: a healthy replica raises nothing, and an unhealthy one raises each alert.
rule_files: [../../deploy/helm/monitoring/alerts.yml]
tests:
  - name: healthy
    interval: 1m
    input_series:
      - { series: 'up{job="epipole"}', values: 1+0x90 }
      - { series: epipole_device_failed, values: 0+0x90 }
      - { series: epipole_occupancy, values: 0.7+0x90 }
      - { series: epipole_tracked_frames_total, values: 0+1000x90 }
      - { series: 'epipole_skipped_frames_total{reason="superseded"}', values: 0+50x90 }
      - { series: 'epipole_rejected_frames_total{reason="bad_image"}', values: 0+5x90 }
      - { series: 'epipole_rejected_frames_total{reason="internal"}', values: 0+0x90 }
      - { series: epipole_store_down, values: 0+0x90 }
      - { series: epipole_undurable_sessions, values: 0+0x90 }
      - { series: epipole_reload_failing, values: 0+0x90 }
      - { series: epipole_certificate_expiry_timestamp_seconds, values: 0+0x90 }
    promql_expr_test:
      - { expr: ALERTS, eval_time: 80m, exp_samples: [] }
  - name: unhealthy
    interval: 1m
    input_series:
      - { series: 'up{job="epipole"}', values: 0+0x90 }
      - { series: epipole_device_failed, values: 1+0x90 }
      - { series: epipole_occupancy, values: 1+0x90 }
      - { series: epipole_tracked_frames_total, values: 0+1000x90 }
      - { series: 'epipole_skipped_frames_total{reason="superseded"}', values: 0+500x90 }
      - { series: 'epipole_rejected_frames_total{reason="internal"}', values: 0+1x90 }
      - { series: epipole_undurable_sessions, values: 2+0x90 }
      - { series: epipole_reload_failing, values: 1+0x90 }
      - { series: epipole_certificate_expiry_timestamp_seconds, values: 86400+0x90 }
    promql_expr_test:
      - expr: count(count by (alertname) (ALERTS{alertstate="firing"}))
        eval_time: 80m
        exp_samples: [{ labels: "{}", value: 8 }]
