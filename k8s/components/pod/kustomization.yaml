# What every nodetide pod has in common.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - path: pod.yaml
    target: {kind: Deployment|DaemonSet|Job, labelSelector: app.kubernetes.io/name=nodetide}
  - path: probes.yaml
    target: {kind: Deployment, labelSelector: app.kubernetes.io/name=nodetide}
