# Prometheus is asked, not Kafka, because the sinks' group is named for a store id that is not known in advance.
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: nodetide-sink
  namespace: nodetide
spec:
  scaleTargetRef: {name: nodetide-sink}
  minReplicaCount: 2
  # The samples topic's partitions.
  maxReplicaCount: 12
  advanced:
    horizontalPodAutoscalerConfig:
      behavior:
        # Lag falls only slowly once there are enough sinks, and says nothing of how many are spare.
        scaleUp:
          policies: [{type: Pods, value: 2, periodSeconds: 300}]
        scaleDown:
          stabilizationWindowSeconds: 3600
          policies: [{type: Pods, value: 1, periodSeconds: 1800}]
  triggers:
    - type: prometheus
      metricType: Value
      metadata:
        serverAddress: http://prometheus-operated.monitoring:9090
        threshold: "180"
        # More sinks would not help a database that is down.
        query: >-
          max(nodetide_sink_lag_seconds{namespace="nodetide"} and nodetide_sink_database_up{namespace="nodetide"} == 1)
