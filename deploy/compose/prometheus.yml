global:
  scrape_interval: 10s
rule_files: [alerts.yml]
scrape_configs:
  - job_name: epipole
    static_configs:
      - targets: ["replica1:9090", "replica2:9090"]
