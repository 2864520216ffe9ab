apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: nodetide
resources: [poll.yaml]
components: [../../components/pod]
