apiVersion: apps/v1
kind: Deployment
metadata:
  name: nodetide-poll
  labels: &labels {app.kubernetes.io/name: nodetide, app.kubernetes.io/component: poll}
spec:
  # One poller asks the scheduler, even during an upgrade.
  replicas: 1
  strategy: {type: Recreate}
  selector: {matchLabels: *labels}
  template:
    metadata: {labels: *labels}
    spec:
      containers:
        - name: nodetide
          args: [poll]
          resources:
            requests: {cpu: 400m, memory: 512Mi}
            limits: {memory: 2Gi}
          ports:
            - {name: http, containerPort: 8434}
          env:
            - name: NODETIDE_KAFKA_USERNAME
              valueFrom:
                secretKeyRef: {name: kafka-poll, key: username, optional: true}
            - {name: NODETIDE_HEALTH_LISTEN, value: "0.0.0.0:8434"}
            - {name: NODETIDE_POLL_CHECKPOINT, value: /var/lib/nodetide/checkpoint.json}
          volumeMounts:
            - {name: slurm, mountPath: /run/secrets/slurm, readOnly: true}
            - {name: state, mountPath: /var/lib/nodetide}
      volumes:
        - name: kafka
          secret: {secretName: kafka-poll, optional: true, defaultMode: 0440}
        - name: slurm
          secret: {secretName: slurm, defaultMode: 0440}
        - name: state
          persistentVolumeClaim: {claimName: nodetide-poll}
---
# The checkpoint, with which the poller publishes every run that finished while it was away.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: nodetide-poll
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests: {storage: 1Gi}
---
apiVersion: v1
kind: Service
metadata:
  name: nodetide-poll
  labels: &labels {app.kubernetes.io/name: nodetide, app.kubernetes.io/component: poll}
spec:
  clusterIP: None # it is only scraped
  selector: *labels
  ports:
    - {name: http, port: 8434, targetPort: http}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: nodetide-poll
  labels: &labels {app.kubernetes.io/name: nodetide, app.kubernetes.io/component: poll}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector: {matchLabels: *labels}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: to-slurm
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: nodetide, app.kubernetes.io/component: poll}
  policyTypes: [Egress]
  egress:
    - ports: [{port: 6820}, {port: 3306}] # slurmrestd, and slurmdbd's database
