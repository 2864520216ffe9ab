apiVersion: apps/v1
kind: Deployment
metadata:
  name: nodetide-detect
  labels: &labels {app.kubernetes.io/name: nodetide, app.kubernetes.io/component: detect}
spec:
  replicas: 2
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
          args: [detect]
          resources:
            requests: {cpu: 300m, memory: 1300Mi}
            limits: {memory: 2Gi}
          ports:
            - {name: http, containerPort: 8434}
          env:
            - name: NODETIDE_KAFKA_USERNAME
              valueFrom:
                secretKeyRef: {name: kafka-detect, key: username, optional: true}
            - {name: NODETIDE_HEALTH_LISTEN, value: "0.0.0.0:8434"}
      volumes:
        - name: kafka
          secret: {secretName: kafka-detect, optional: true, defaultMode: 0440}
---
apiVersion: v1
kind: Service
metadata:
  name: nodetide-detect
  labels: &labels {app.kubernetes.io/name: nodetide, app.kubernetes.io/component: detect}
spec:
  clusterIP: None # it is only scraped
  selector: *labels
  ports:
    - {name: http, port: 8434, targetPort: http}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: nodetide-detect
  labels: &labels {app.kubernetes.io/name: nodetide, app.kubernetes.io/component: detect}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector: {matchLabels: *labels}
