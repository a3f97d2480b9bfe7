global:
  scrape_interval: 5s
  evaluation_interval: 15s

rule_files: [alerts.yml]

scrape_configs:
  - job_name: fairtide
    static_configs:
      - targets: ["scheduler-1:8080", "scheduler-2:8080"]
      - targets: ["gateway-1:8080", "gateway-2:8080"]
