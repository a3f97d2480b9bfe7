apiVersion: 1
providers:
  - name: Fairtide
    type: file
    options: {path: /etc/grafana/dashboards}
