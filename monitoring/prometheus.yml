# Scrapes the default ports on one machine, with three regions: `sim up BUNDLE --http 127.0.0.1:9750`.
# The rules and the dashboard rely on these job names.
global:
  scrape_interval: 5s
  evaluation_interval: 5s

rule_files:
  - alerts.yml

scrape_configs:
  - job_name: tieline-simulator
    static_configs:
      - targets: ["127.0.0.1:9750"]
  - job_name: tieline-coordinator
    static_configs:
      - targets: ["127.0.0.1:9751"]
  - job_name: tieline-agent
    static_configs:
      - targets: ["127.0.0.1:9760", "127.0.0.1:9761", "127.0.0.1:9762"]
