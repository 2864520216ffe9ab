# Everything is denied but what a policy allows. Add `to:` with your own addresses to narrow the ways out.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: only-dns-and-kafka
spec:
  podSelector: {}
  policyTypes: [Ingress, Egress]
  egress:
    - ports: [{port: 53, protocol: UDP}, {port: 53}, {port: 9092}, {port: 9093}, {port: 9094}]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: to-database
spec:
  podSelector:
    matchExpressions:
      - {key: app.kubernetes.io/component, operator: In, values: [serve, sink]}
  policyTypes: [Egress]
  egress:
    - ports: [{port: 5432}]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: to-receivers
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: nodetide, app.kubernetes.io/component: detect}
  policyTypes: [Egress]
  egress:
    - ports: [{port: 9093}, {port: 443}] # Alertmanager, and a webhook
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: from-clients
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: nodetide}
  policyTypes: [Ingress]
  ingress:
    - from:
        - namespaceSelector:
            matchLabels: {nodetide-client: "true"}
      ports: [{port: http}]
