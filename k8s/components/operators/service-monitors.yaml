apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: nodetide-serve
  namespace: nodetide
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: nodetide, app.kubernetes.io/component: serve}
  endpoints:
    - port: http
      interval: 30s
      scrapeTimeout: 25s
      # The `cluster` and `node` labels are nodetide's, even if the target has its own.
      honorLabels: true
      authorization:
        credentials: {name: serve, key: token}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: nodetide-roles
  namespace: nodetide
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: nodetide}
    matchExpressions:
      - {key: app.kubernetes.io/component, operator: In, values: [detect, sink, poll]}
  endpoints:
    - port: http
      interval: 30s
      honorLabels: true
