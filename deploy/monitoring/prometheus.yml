# Scrapes two replicas, and loads their alerts; see docs/monitoring.md.
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files: [alerts.yml]

scrape_configs:
  # One job for each set of replicas, with a name that starts with "pgfan".
  - job_name: pgfan
    # Leave this out if pgfan has no tokens.
    authorization: { credentials_file: pgfan.token }
    static_configs:
      # Each replica's own address. Through a balancer, their counters would be mixed up.
      - targets: ['127.0.0.1:7433', '127.0.0.1:7434']
