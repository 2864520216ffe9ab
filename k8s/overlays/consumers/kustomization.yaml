# The consumers in Kubernetes. The agents and the poller run on the cluster's own machines.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../../base/consumers
components:
  - ../../components/operators # leave this out if you lack the Prometheus Operator or KEDA
replicas: # enough for 10,000 nodes, with one to spare; docs/benchmarks.md has the sizes of larger fleets
  - {name: nodetide-serve, count: 2}
  - {name: nodetide-detect, count: 2}
images:
  - {name: nodetide, newName: registry.example.org/nodetide, newTag: "1"}
configMapGenerator:
  - {name: nodetide-settings, namespace: nodetide, files: [nodetide.toml]}
