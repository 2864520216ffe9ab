apiVersion: apps/v1
kind: Deployment
metadata:
  name: nodetide-sink
  labels: &labels {app.kubernetes.io/name: nodetide, app.kubernetes.io/component: sink}
spec:
  # No `replicas`, so that applying this again does not undo the autoscaler.
  selector: {matchLabels: *labels}
  template:
    metadata: {labels: *labels}
    spec:
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector: {matchLabels: *labels}
      containers:
        - name: nodetide
          args: [sink]
          resources:
            requests: {cpu: 250m, memory: 600Mi}
            limits: {memory: 1Gi}
          ports:
            - {name: http, containerPort: 8434}
          env:
            - name: NODETIDE_KAFKA_USERNAME
              valueFrom:
                secretKeyRef: {name: kafka-sink, key: username, optional: true}
            - {name: NODETIDE_HEALTH_LISTEN, value: "0.0.0.0:8434"}
            - {name: NODETIDE_SINK_PASSWORD_FILE, value: /run/secrets/database/password}
          volumeMounts:
            - {name: database, mountPath: /run/secrets/database, readOnly: true}
      volumes:
        - name: kafka
          secret: {secretName: kafka-sink, optional: true, defaultMode: 0440}
        - name: database
          secret: {secretName: database, defaultMode: 0440}
---
apiVersion: v1
kind: Service
metadata:
  name: nodetide-sink
  labels: &labels {app.kubernetes.io/name: nodetide, app.kubernetes.io/component: sink}
spec:
  clusterIP: None # it is only scraped
  selector: *labels
  ports:
    - {name: http, port: 8434, targetPort: http}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: nodetide-sink
  labels: &labels {app.kubernetes.io/name: nodetide, app.kubernetes.io/component: sink}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector: {matchLabels: *labels}
