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
