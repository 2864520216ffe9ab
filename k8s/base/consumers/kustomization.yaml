apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: nodetide
resources: [namespace.yaml, network.yaml, topics.yaml, serve.yaml, detect.yaml, sink.yaml]
components: [../../components/pod]
