# For /etc/grafana/provisioning/dashboards.
apiVersion: 1
providers:
  - name: nodetide
    folder: nodetide
    type: file
    options: {path: /var/lib/grafana/dashboards/nodetide}
