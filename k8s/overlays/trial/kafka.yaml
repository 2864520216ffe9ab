apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: kafka
  namespace: nodetide
spec:
  serviceName: kafka
  selector:
    matchLabels: &labels {app.kubernetes.io/name: kafka}
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 10Gi}
  template:
    metadata: {labels: *labels}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 1000
        runAsGroup: 1000
        fsGroup: 1000
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: kafka
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          image: apache/kafka:4.1.1
          # The image's own start script needs a root file system that it can write.
          command:
            - sh
            - -ec
            - |
              java -cp '/opt/kafka/libs/*' kafka.tools.StorageTool format --ignore-formatted \
                --cluster-id nodetideKafkaCluster0A --config /etc/trial/server.properties
              exec java -Xmx512m -cp '/opt/kafka/libs/*' kafka.Kafka /etc/trial/server.properties
          resources:
            requests: {cpu: 200m, memory: 768Mi}
            limits: {memory: 1536Mi}
          readinessProbe:
            tcpSocket: {port: 9092}
          volumeMounts:
            - {name: data, mountPath: /var/lib/kafka/data}
            - {name: settings, mountPath: /etc/trial, readOnly: true}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: settings, configMap: {name: kafka}}
        - {name: tmp, emptyDir: {}}
---
apiVersion: v1
kind: Service
metadata:
  name: kafka
  namespace: nodetide
spec:
  selector: {app.kubernetes.io/name: kafka}
  ports: [{port: 9092}]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: into-kafka
  namespace: nodetide
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: kafka}
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: 9092}]
      from:
        - podSelector:
            matchLabels: {app.kubernetes.io/name: nodetide}
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: nodetide-agent}
