# Alerts on nodetide's own health. `nodetide detect` raises those about jobs and nodes.
# Every replica of `serve` exports whole totals, so its series are merged with max or min before any sum or count.
groups:
  - name: nodetide
    rules:
      - alert: NodetideTargetDown
        expr: up{job=~".*nodetide.*"} == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.job }} at {{ $labels.instance }} cannot be scraped."
      - alert: NodetideServeMissing
        expr: group by (cluster) (last_over_time(nodetide_serve_ready[1d])) unless on (cluster) nodetide_serve_ready == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "No server of {{ $labels.cluster }} is ready, so most other alerts cannot fire."
      - alert: NodetideKafkaUnreachable
        expr: max by (cluster) (nodetide_serve_connected) == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "No server of {{ $labels.cluster }} can read Kafka. Agents spool meanwhile."
      - alert: NodetideNoSamples
        expr: max by (cluster) (nodetide_cluster_nodes_up) == 0 and on (cluster) nodetide_serve_connected == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "No agent of {{ $labels.cluster }} is reporting. Run `nodetide doctor agent` on a node."

      - alert: NodetidePollerStale
        # A server that starts after the last snapshot has expired has no such series.
        expr: >-
          group by (cluster) (last_over_time(nodetide_scheduler_up[1d]))
          and on (cluster) nodetide_serve_ready == 1
          unless on (cluster) nodetide_scheduler_up == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The poller of {{ $labels.cluster }} has stopped publishing. Run `nodetide doctor poll`."
      - alert: NodetideSchedulerSourceFailing
        expr: max by (cluster, source) (nodetide_scheduler_source_up) == 0 and on (cluster) nodetide_scheduler_up == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The poller of {{ $labels.cluster }} cannot read {{ $labels.source }}. Run `nodetide doctor poll`."
      - alert: NodetideSchedulerOutputUnreadable
        expr: >-
          max by (cluster, source) (nodetide_scheduler_source_lost_values + nodetide_scheduler_source_skipped_records) > 0
          and on (cluster) nodetide_scheduler_up == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The poller of {{ $labels.cluster }} leaves out part of {{ $labels.source }}. Run `nodetide doctor poll`."

      - alert: NodetideServeLagging
        expr: max by (cluster) (nodetide_serve_lag_seconds) > 60
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "A server of {{ $labels.cluster }} is {{ $value | humanizeDuration }} behind."
      - alert: NodetideDetectLagging
        expr: max by (cluster) (nodetide_detect_lag_seconds) > 120
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Findings of {{ $labels.cluster }} are {{ $value | humanizeDuration }} late."
      - alert: NodetideSinkLagging
        # A database that is down has its own alert.
        expr: max by (cluster) (nodetide_sink_lag_seconds and nodetide_sink_database_up == 1) > 600
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "History of {{ $labels.cluster }} is {{ $value | humanizeDuration }} behind. Add sinks, or check the database."
      - alert: NodetideSinkStalled
        expr: >-
          group by (cluster) (max_over_time(nodetide_sink_samples_total[1d]) > 0)
          and on (cluster) nodetide_cluster_nodes_up > 0
          unless on (cluster) rate(nodetide_sink_samples_total[5m]) > 0
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "Nodes of {{ $labels.cluster }} report, but nothing is stored. Run `nodetide doctor sink`."
      - alert: NodetideUpkeepFailing
        expr: min by (cluster) (nodetide_sink_upkeep_up and nodetide_sink_database_up == 1) == 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "Roll-ups or retention of {{ $labels.cluster }} keep failing, so its database grows. Run `nodetide doctor sink`."
      - alert: NodetideDatabaseDown
        expr: min by (cluster) (nodetide_sink_database_up) == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "A sink of {{ $labels.cluster }} cannot use its database. Kafka keeps the data meanwhile."
      - alert: NodetideAgentsBacklogged
        expr: >-
          count by (cluster) (
            max by (cluster, node) (min_over_time(nodetide_agent_backlog_samples[30m]) > 30 and nodetide_node_up == 1)
          )
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "Agents of {{ $labels.cluster }} with a lasting backlog: {{ $value }}."
      - alert: NodetideSpoolsInMemory
        expr: count by (cluster) (max by (cluster, node) (nodetide_agent_spool_in_memory == 1 and nodetide_node_up == 1))
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Agents of {{ $labels.cluster }} that cannot write their spool: {{ $value }}."

      - alert: NodetideSamplesDropped
        expr: count by (cluster) (max by (cluster, node) (increase(nodetide_agent_dropped_samples_total[30m])) > 0)
        labels: {severity: warning}
        annotations:
          summary: "Agents of {{ $labels.cluster }} that lost samples to a full or damaged spool: {{ $value }}."
      - alert: NodetideSamplesMissing
        expr: sum by (cluster) (increase(nodetide_sink_missing_samples_total[30m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "History of {{ $labels.cluster }} has new gaps. The table agent_epochs lists them."
      - alert: NodetideMessagesExpired
        expr: sum by (cluster) (increase(nodetide_sink_expired_messages_total[30m])) > 0
        labels: {severity: critical}
        annotations:
          summary: "Kafka deleted messages of {{ $labels.cluster }} before a sink stored them."
      - alert: NodetideMessagesRejected
        expr: >-
          max by (cluster) (increase(nodetide_serve_unreadable_messages_total[30m])) > 0
          or sum by (cluster) (increase(nodetide_sink_rejected_messages_total[30m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "Messages of {{ $labels.cluster }} were set aside. `nodetide rejected` says why."
      - alert: NodetideNotificationsFailing
        expr: sum by (cluster) (increase(nodetide_detect_notification_failures_total[10m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Findings of {{ $labels.cluster }} are not reaching Alertmanager or the webhook."
