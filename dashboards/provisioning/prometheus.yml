global:
  scrape_interval: 2s # keep equal to timeInterval in grafana-datasource.yml
  evaluation_interval: 15s

rule_files:
  - alerts.yml

# Compose's DNS answers a service's name with the address of each of its containers, so workers
# are found however many there are, and each becomes an `instance` of its own.
scrape_configs:
  - job_name: evenhand-monitor
    dns_sd_configs:
      - { names: [monitor], type: A, port: 9400, refresh_interval: 5s }
  - job_name: evenhand-worker
    dns_sd_configs:
      - { names: [worker], type: A, port: 9401, refresh_interval: 5s }
  # While none runs, the look-up goes on to your own network, where a bare "gateway" may be a router.
  - job_name: evenhand-gateway
    dns_sd_configs:
      - { names: [evenhand-gateway], type: A, port: 8080, refresh_interval: 5s }
  - job_name: evenhand-serve
    dns_sd_configs:
      - { names: [evenhand-serve], type: A, port: 8080, refresh_interval: 5s }
