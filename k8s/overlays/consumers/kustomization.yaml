# The consumers in Kubernetes. The agents and the poller run on the cluster's own machines.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../../base/consumers
components:
  - ../../components/operators # leave this out if you lack the Prometheus Operator or KEDA
images:
  - {name: nodetide, newName: registry.example.org/nodetide, newTag: "1"}
configMapGenerator:
  - {name: nodetide-settings, namespace: nodetide, files: [nodetide.toml]}
