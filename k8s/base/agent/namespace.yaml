apiVersion: v1
kind: Namespace
metadata:
  name: nodetide-agent
  labels:
    # No lower level allows hostPID and hostPath, which is why the agent has a namespace to itself.
    pod-security.kubernetes.io/enforce: privileged
