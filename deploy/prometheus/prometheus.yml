# For a Prometheus on the host that runs the systemd units.
global:
  scrape_interval: 30s
  scrape_timeout: 25s
  evaluation_interval: 30s

rule_files: [rules.yml]

scrape_configs:
  - job_name: nodetide-serve
    # If `serve` asks for a token:
    # authorization: {credentials_file: /etc/prometheus/nodetide.token}
    static_configs:
      - targets: ["127.0.0.1:8433"]
  - job_name: nodetide-roles
    static_configs:
      - targets: ["127.0.0.1:8434", "127.0.0.1:8435", "127.0.0.1:8436"] # poll, sink, detect
