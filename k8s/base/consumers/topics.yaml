apiVersion: batch/v1
kind: Job
metadata:
  name: nodetide-topics
  labels: &labels {app.kubernetes.io/name: nodetide, app.kubernetes.io/component: topics}
spec:
  # Kafka may still be starting.
  backoffLimit: 20
  # A Job cannot be changed, so it makes way for that of the next `apply`.
  ttlSecondsAfterFinished: 60
  template:
    metadata: {labels: *labels}
    spec:
      restartPolicy: OnFailure
      containers:
        - name: nodetide
          args: [topics]
          resources:
            requests: {cpu: 50m, memory: 64Mi}
            limits: {memory: 256Mi}
          env:
            - name: NODETIDE_KAFKA_USERNAME
              valueFrom:
                secretKeyRef: {name: kafka-operator, key: username, optional: true}
      volumes:
        - name: kafka
          secret: {secretName: kafka-operator, optional: true, defaultMode: 0440}
