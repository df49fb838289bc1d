# Scrapes each instance's admin listener directly, never through the load balancer.

global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - alerts.yml

scrape_configs:
  - job_name: ibexd
    static_configs:
      - targets:
          - 192.0.2.11:8788
          - 192.0.2.12:8788
