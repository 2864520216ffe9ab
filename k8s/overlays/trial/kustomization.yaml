# A small trial that watches the Kubernetes nodes and their pods. Its one Kafka broker has no TLS and no passwords.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../../base/consumers
  - ../../base/agent
  - kafka.yaml
  - postgres.yaml
images:
  - {name: nodetide, newName: registry.example.org/nodetide, newTag: "1"}
configMapGenerator:
  - {name: nodetide-settings, namespace: nodetide, files: [nodetide.toml]}
  - {name: nodetide-settings, namespace: nodetide-agent, files: [nodetide.toml]}
  - {name: kafka, namespace: nodetide, files: [server.properties]}
replicas:
  - {name: nodetide-serve, count: 1}
  - {name: nodetide-detect, count: 1}
patches:
  - target: {kind: Deployment}
    patch: |-
      - op: replace
        path: /spec/template/spec/containers/0/resources/requests
        value: {cpu: 50m, memory: 128Mi}
