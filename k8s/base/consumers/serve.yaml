apiVersion: apps/v1
kind: Deployment
metadata:
  name: nodetide-serve
  labels: &labels {app.kubernetes.io/name: nodetide, app.kubernetes.io/component: serve}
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
          args: [serve, --listen, "0.0.0.0:8433"]
          resources:
            requests: {cpu: 350m, memory: 1Gi}
            limits: {memory: 2Gi}
          ports:
            - {name: http, containerPort: 8433}
          env:
            - name: NODETIDE_KAFKA_USERNAME
              valueFrom:
                secretKeyRef: {name: kafka-serve, key: username, optional: true}
            - {name: NODETIDE_SERVE_TOKEN_FILE, value: /run/secrets/serve/token}
            - {name: NODETIDE_SERVE_USERNAME, value: admin}
            - {name: NODETIDE_SERVE_PASSWORD_FILE, value: /run/secrets/serve/password}
            - {name: NODETIDE_SINK_PASSWORD_FILE, value: /run/secrets/database/password}
          volumeMounts:
            - {name: serve, mountPath: /run/secrets/serve, readOnly: true}
            - {name: database, mountPath: /run/secrets/database, readOnly: true}
      volumes:
        - name: kafka
          secret: {secretName: kafka-serve, optional: true, defaultMode: 0440}
        - name: serve
          secret: {secretName: serve, defaultMode: 0440}
        - name: database
          secret: {secretName: database, defaultMode: 0440}
---
apiVersion: v1
kind: Service
metadata:
  name: nodetide-serve
  labels: &labels {app.kubernetes.io/name: nodetide, app.kubernetes.io/component: serve}
spec:
  selector: *labels
  ports:
    - {name: http, port: 8433, targetPort: http}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: nodetide-serve
  labels: &labels {app.kubernetes.io/name: nodetide, app.kubernetes.io/component: serve}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector: {matchLabels: *labels}
