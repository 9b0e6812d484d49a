# Two replicas behind nginx, with Valkey and Prometheus: docker compose up --build
# There is no TLS or authentication, so the ports are published on this machine's loopback only.
name: epipole

x-replica: &replica
  build:
    context: ../..
    target: cpu
  environment:
    EPIPOLE_SERVE_INSECURE: "true"
    EPIPOLE_SERVE_STORE: redis://valkey:6379
  read_only: true
  cap_drop: [ALL]
  stop_grace_period: 25s
  restart: unless-stopped
  depends_on: [valkey]

services:
  # nginx resolves the replicas' names only at start-up, so their addresses are fixed.
  replica1:
    <<: *replica
    networks: { default: { ipv4_address: 172.29.51.11 } }
  replica2:
    <<: *replica
    networks: { default: { ipv4_address: 172.29.51.12 } }

  proxy:
    image: nginxinc/nginx-unprivileged:1.28-alpine
    volumes: [./nginx.conf:/etc/nginx/nginx.conf:ro]
    ports: ["127.0.0.1:50051:50051"]
    restart: unless-stopped
    depends_on: [replica1, replica2]

  valkey:
    image: valkey/valkey:9.0-alpine
    command: [valkey-server, --save, "60", "1", --maxmemory-policy, noeviction]
    volumes: [sessions:/data]
    restart: unless-stopped

  prometheus:
    image: prom/prometheus:v3.5.0
    volumes:
      - ./prometheus.yml:/etc/prometheus/prometheus.yml:ro
      - ../helm/monitoring/alerts.yml:/etc/prometheus/alerts.yml:ro
    ports: ["127.0.0.1:9091:9090"]
    restart: unless-stopped

networks:
  default:
    ipam:
      config: [{ subnet: 172.29.51.0/24, ip_range: 172.29.51.128/25 }]

volumes:
  sessions:
