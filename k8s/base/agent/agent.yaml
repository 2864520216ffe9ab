apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: nodetide-agent
  labels: &labels {app.kubernetes.io/name: nodetide, app.kubernetes.io/component: agent}
spec:
  selector: {matchLabels: *labels}
  updateStrategy:
    # Two agents on a node would want the same spool, so there is no surge.
    rollingUpdate: {maxUnavailable: 10%}
  template:
    metadata: {labels: *labels}
    spec:
      # Without it, cgroup.procs names none of a job's processes.
      hostPID: true
      nodeSelector: {kubernetes.io/os: linux}
      tolerations:
        - operator: Exists
      initContainers:
        # The kubelet makes a hostPath folder for root, and fsGroup does not apply to it.
        - name: own-spool
          image: nodetide
          command: [chown, "64431", /var/lib/nodetide-agent]
          resources:
            requests: {cpu: 5m, memory: 16Mi}
            limits: {memory: 64Mi}
          securityContext:
            runAsUser: 0
            runAsNonRoot: false
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL], add: [CHOWN]}
          volumeMounts:
            - {name: spool, mountPath: /var/lib/nodetide-agent}
      containers:
        - name: nodetide
          args: [agent]
          resources:
            requests: {cpu: 5m, memory: 40Mi}
            limits: {cpu: 200m, memory: 256Mi}
          securityContext:
            # It sees the host's processes, so it must not share an id with any: it could read their secrets.
            runAsUser: 64431
          env:
            - name: NODETIDE_KAFKA_USERNAME
              valueFrom:
                secretKeyRef: {name: kafka-agent, key: username, optional: true}
            - name: NODETIDE_AGENT_NODE
              valueFrom:
                fieldRef: {fieldPath: spec.nodeName}
            - {name: NODETIDE_AGENT_SPOOL, value: /var/lib/nodetide-agent}
            - {name: NODETIDE_NODE_ROOT, value: /host}
            # With NVIDIA's runtime, these give it NVML without claiming a GPU.
            - {name: NVIDIA_VISIBLE_DEVICES, value: all}
            - {name: NVIDIA_DRIVER_CAPABILITIES, value: utility}
          volumeMounts:
            - {name: proc, mountPath: /host/proc, readOnly: true}
            - {name: sys, mountPath: /host/sys, readOnly: true}
            - {name: passwd, mountPath: /host/etc/passwd, readOnly: true}
            # Only links, whose targets name the pods. The logs themselves are not mounted.
            - {name: log-links, mountPath: /host/var/log/containers, readOnly: true}
            # A process sees the NFS counters of its own mounts only. Counters need no access to files, so the node's
            # mounts go below /root, which the agent's user cannot enter.
            - {name: mounts, mountPath: /root/node-mounts, readOnly: true, mountPropagation: HostToContainer}
            - {name: spool, mountPath: /var/lib/nodetide-agent}
      volumes:
        - name: kafka
          secret: {secretName: kafka-agent, optional: true, defaultMode: 0440}
        - name: proc
          hostPath: {path: /proc, type: Directory}
        - name: sys
          hostPath: {path: /sys, type: Directory}
        - name: passwd
          hostPath: {path: /etc/passwd, type: File}
        - name: log-links
          hostPath: {path: /var/log/containers, type: Directory}
        - name: mounts
          hostPath: {path: /, type: Directory}
        - name: spool
          hostPath: {path: /var/lib/nodetide-agent, type: DirectoryOrCreate}
