# Every role in Kubernetes, on your own Kafka and PostgreSQL.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../../base/consumers
  - ../../base/agent
  - ../../base/poller # leave this out if there is no Slurm
components:
  - ../../components/operators
replicas: # enough for 10,000 nodes, with one to spare; docs/benchmarks.md has the sizes of larger fleets
  - {name: nodetide-serve, count: 2}
  - {name: nodetide-detect, count: 2}
images:
  - {name: nodetide, newName: registry.example.org/nodetide, newTag: "1"}
configMapGenerator:
  - {name: nodetide-settings, namespace: nodetide, files: [nodetide.toml]}
  - {name: nodetide-settings, namespace: nodetide-agent, files: [nodetide.toml]}
