apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: nodetide-agent
resources: [namespace.yaml, network.yaml, agent.yaml]
components: [../../components/pod]
