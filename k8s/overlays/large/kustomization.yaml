# The `consumers` overlay, with its settings and its image, sized for 100,000 nodes.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../consumers
replicas: # each count divides the 48 partitions, so that the shares are equal
  - {name: nodetide-serve, count: 3}
  - {name: nodetide-detect, count: 8}
patches:
  - target: {kind: Job, name: nodetide-topics}
    patch: |-
      - {op: replace, path: /spec/template/spec/containers/0/args, value: [topics, --partitions, "48"]}
  - target: {kind: Deployment, name: nodetide-serve}
    patch: |-
      - op: add
        path: /spec/template/spec/containers/0/env/-
        value: {name: NODETIDE_SERVE_SPLIT_NODE_METRICS, value: "true"}
      - op: replace
        path: /spec/template/spec/containers/0/resources
        value: {requests: {cpu: "1", memory: 3500Mi}, limits: {memory: 6Gi}}
  - target: {kind: Deployment, name: nodetide-detect}
    patch: |-
      - op: replace
        path: /spec/template/spec/containers/0/resources
        value: {requests: {cpu: "1", memory: 1800Mi}, limits: {memory: 4Gi}}
  # The one sink that reads the snapshots needs the limit.
  - target: {kind: Deployment, name: nodetide-sink}
    patch: |-
      - op: replace
        path: /spec/template/spec/containers/0/resources
        value: {requests: {cpu: 500m, memory: 600Mi}, limits: {memory: 6Gi}}
  - target: {kind: ScaledObject, name: nodetide-sink}
    patch: |-
      - {op: replace, path: /spec/minReplicaCount, value: 6}
      - {op: replace, path: /spec/maxReplicaCount, value: 48}
