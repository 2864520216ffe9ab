# promtool test rules rules-test.yml
# Each alert is first quiet, and then fires once, however many replicas report.
rule_files: [rules.yml]
evaluation_interval: 1m
tests:
  - name: a target goes down
    interval: 1m
    input_series:
      - {series: 'up{job="nodetide-serve",instance="a"}', values: 1x9 0x30}
      - {series: 'up{job="other",instance="b"}', values: 0x40}
    alert_rule_test:
      - {alertname: NodetideTargetDown, eval_time: 15m}
      - alertname: NodetideTargetDown
        eval_time: 25m
        exp_alerts:
          - exp_labels: {job: nodetide-serve, instance: a, severity: warning}
            exp_annotations: {summary: "nodetide-serve at a cannot be scraped."}
  - name: one server goes, and later the other
    interval: 1m
    input_series:
      - {series: 'nodetide_serve_ready{cluster="hpc",instance="a"}', values: 1x4 stale}
      - {series: 'nodetide_serve_ready{cluster="hpc",instance="b"}', values: 1x19 stale}
    alert_rule_test:
      - {alertname: NodetideServeMissing, eval_time: 19m}
      - alertname: NodetideServeMissing
        eval_time: 30m
        exp_alerts:
          - exp_labels: {cluster: hpc, severity: critical}
            exp_annotations: {summary: "No server of hpc is ready, so most other alerts cannot fire."}
  - name: one server loses Kafka, and later the other
    interval: 1m
    input_series:
      - {series: 'nodetide_serve_connected{cluster="hpc",instance="a"}', values: 0x40}
      - {series: 'nodetide_serve_connected{cluster="hpc",instance="b"}', values: 1x19 0x20}
    alert_rule_test:
      - {alertname: NodetideKafkaUnreachable, eval_time: 19m}
      - alertname: NodetideKafkaUnreachable
        eval_time: 30m
        exp_alerts:
          - exp_labels: {cluster: hpc, severity: critical}
            exp_annotations: {summary: "No server of hpc can read Kafka. Agents spool meanwhile."}
  - name: silence is blamed on the agents only once Kafka is back
    interval: 1m
    input_series:
      - {series: 'nodetide_cluster_nodes_up{cluster="hpc",instance="a"}', values: 0x40}
      - {series: 'nodetide_cluster_nodes_up{cluster="hpc",instance="b"}', values: 0x40}
      - {series: 'nodetide_serve_connected{cluster="hpc",instance="a"}', values: 0x19 1x20}
      - {series: 'nodetide_serve_connected{cluster="hpc",instance="b"}', values: 0x19 1x20}
    alert_rule_test:
      - {alertname: NodetideNoSamples, eval_time: 19m}
      - alertname: NodetideNoSamples
        eval_time: 30m
        exp_alerts:
          - exp_labels: {cluster: hpc, severity: critical}
            exp_annotations: {summary: "No agent of hpc is reporting. Run `nodetide doctor agent` on a node."}
  - name: the poller stops
    interval: 1m
    input_series:
      - {series: 'nodetide_serve_ready{cluster="hpc",instance="a"}', values: 1x40}
      - {series: 'nodetide_serve_ready{cluster="hpc",instance="b"}', values: 1x40}
      - {series: 'nodetide_scheduler_up{cluster="hpc",instance="a"}', values: 1x19 0x20}
      - {series: 'nodetide_scheduler_up{cluster="hpc",instance="b"}', values: 1x19 0x20}
    alert_rule_test:
      - {alertname: NodetidePollerStale, eval_time: 22m}
      - alertname: NodetidePollerStale
        eval_time: 30m
        exp_alerts:
          - exp_labels: {cluster: hpc, severity: warning}
            exp_annotations: {summary: "The poller of hpc has stopped publishing. Run `nodetide doctor poll`."}
  - name: the servers come back and find no snapshot
    interval: 1m
    input_series:
      - {series: 'nodetide_serve_ready{cluster="hpc",instance="a"}', values: 1x4 0x14 1x20}
      - {series: 'nodetide_serve_ready{cluster="hpc",instance="b"}', values: 1x4 0x14 1x20}
      - {series: 'nodetide_scheduler_up{cluster="hpc",instance="a"}', values: 1x4 stale}
      - {series: 'nodetide_scheduler_up{cluster="hpc",instance="b"}', values: 1x4 stale}
    alert_rule_test:
      - {alertname: NodetidePollerStale, eval_time: 19m}
      - alertname: NodetidePollerStale
        eval_time: 30m
        exp_alerts:
          - exp_labels: {cluster: hpc, severity: warning}
            exp_annotations: {summary: "The poller of hpc has stopped publishing. Run `nodetide doctor poll`."}
  - name: a source fails
    interval: 1m
    input_series:
      - {series: 'nodetide_scheduler_up{cluster="hpc",instance="a"}', values: 1x40}
      - {series: 'nodetide_scheduler_up{cluster="hpc",instance="b"}', values: 1x40}
      - {series: 'nodetide_scheduler_source_up{cluster="hpc",source="jobs",instance="a"}', values: 1x9 0x30}
      - {series: 'nodetide_scheduler_source_up{cluster="hpc",source="jobs",instance="b"}', values: 1x9 0x30}
    alert_rule_test:
      - {alertname: NodetideSchedulerSourceFailing, eval_time: 20m}
      - alertname: NodetideSchedulerSourceFailing
        eval_time: 30m
        exp_alerts:
          - exp_labels: {cluster: hpc, source: jobs, severity: warning}
            exp_annotations: {summary: "The poller of hpc cannot read jobs. Run `nodetide doctor poll`."}
  - name: a new release of the scheduler prints a value in a new form
    interval: 1m
    input_series:
      - {series: 'nodetide_scheduler_up{cluster="hpc"}', values: 1x40}
      - {series: 'nodetide_scheduler_source_lost_values{cluster="hpc",source="jobs"}', values: 0x9 12x30}
      - {series: 'nodetide_scheduler_source_skipped_records{cluster="hpc",source="jobs"}', values: 0x40}
    alert_rule_test:
      - {alertname: NodetideSchedulerOutputUnreadable, eval_time: 20m}
      - alertname: NodetideSchedulerOutputUnreadable
        eval_time: 30m
        exp_alerts:
          - exp_labels: {cluster: hpc, source: jobs, severity: warning}
            exp_annotations: {summary: "The poller of hpc leaves out part of jobs. Run `nodetide doctor poll`."}
  - name: both servers fall behind
    interval: 1m
    input_series:
      - {series: 'nodetide_serve_lag_seconds{cluster="hpc",instance="a"}', values: 40x19 90x20}
      - {series: 'nodetide_serve_lag_seconds{cluster="hpc",instance="b"}', values: 40x19 90x20}
    alert_rule_test:
      - {alertname: NodetideServeLagging, eval_time: 19m}
      - alertname: NodetideServeLagging
        eval_time: 35m
        exp_alerts:
          - exp_labels: {cluster: hpc, severity: warning}
            exp_annotations: {summary: "A server of hpc is 1m 30s behind."}
  - name: both detectors fall behind
    interval: 1m
    input_series:
      - {series: 'nodetide_detect_lag_seconds{cluster="hpc",instance="a"}', values: 100x19 180x20}
      - {series: 'nodetide_detect_lag_seconds{cluster="hpc",instance="b"}', values: 100x19 180x20}
    alert_rule_test:
      - {alertname: NodetideDetectLagging, eval_time: 19m}
      - alertname: NodetideDetectLagging
        eval_time: 35m
        exp_alerts:
          - exp_labels: {cluster: hpc, severity: warning}
            exp_annotations: {summary: "Findings of hpc are 3m 0s late."}
  - name: one sink stores at half speed, and one cannot reach the database
    interval: 1m
    input_series:
      - {series: 'nodetide_sink_lag_seconds{cluster="hpc",instance="a"}', values: 0+30x60}
      - {series: 'nodetide_sink_database_up{cluster="hpc",instance="a"}', values: 1x60}
      - {series: 'nodetide_sink_lag_seconds{cluster="hpc",instance="b"}', values: 0+60x60}
      - {series: 'nodetide_sink_database_up{cluster="hpc",instance="b"}', values: 0x60}
    alert_rule_test:
      - {alertname: NodetideSinkLagging, eval_time: 30m}
      - alertname: NodetideSinkLagging
        eval_time: 40m
        exp_alerts:
          - exp_labels: {cluster: hpc, severity: warning}
            exp_annotations: {summary: "History of hpc is 20m 0s behind. Add sinks, or check the database."}
  - name: the sinks vanish
    interval: 1m
    input_series:
      - {series: 'nodetide_cluster_nodes_up{cluster="hpc",instance="a"}', values: 3x50}
      - {series: 'nodetide_cluster_nodes_up{cluster="hpc",instance="b"}', values: 3x50}
      - {series: 'nodetide_sink_samples_total{cluster="hpc",instance="a"}', values: 0+18x19 stale}
      - {series: 'nodetide_sink_samples_total{cluster="hpc",instance="b"}', values: 0+18x19 stale}
    alert_rule_test:
      - {alertname: NodetideSinkStalled, eval_time: 25m}
      - alertname: NodetideSinkStalled
        eval_time: 40m
        exp_alerts:
          - exp_labels: {cluster: hpc, severity: critical}
            exp_annotations: {summary: "Nodes of hpc report, but nothing is stored. Run `nodetide doctor sink`."}
  - name: upkeep fails in one cluster, and in another only because its database is away
    interval: 1m
    input_series:
      - {series: 'nodetide_sink_upkeep_up{cluster="hpc",instance="a"}', values: 1x9 0x50}
      - {series: 'nodetide_sink_database_up{cluster="hpc",instance="a"}', values: 1x60}
      - {series: 'nodetide_sink_upkeep_up{cluster="gpu",instance="b"}', values: 0x60}
      - {series: 'nodetide_sink_database_up{cluster="gpu",instance="b"}', values: 0x60}
    alert_rule_test:
      - {alertname: NodetideUpkeepFailing, eval_time: 35m}
      - alertname: NodetideUpkeepFailing
        eval_time: 45m
        exp_alerts:
          - exp_labels: {cluster: hpc, severity: warning}
            exp_annotations: {summary: "Roll-ups or retention of hpc keep failing, so its database grows. Run `nodetide doctor sink`."}
  - name: one sink loses its database
    interval: 1m
    input_series:
      - {series: 'nodetide_sink_database_up{cluster="hpc",instance="a"}', values: 1x40}
      - {series: 'nodetide_sink_database_up{cluster="hpc",instance="b"}', values: 1x19 0x20}
    alert_rule_test:
      - {alertname: NodetideDatabaseDown, eval_time: 22m}
      - alertname: NodetideDatabaseDown
        eval_time: 30m
        exp_alerts:
          - exp_labels: {cluster: hpc, severity: critical}
            exp_annotations: {summary: "A sink of hpc cannot use its database. Kafka keeps the data meanwhile."}
  - name: one backlog lasts, and another is a dead node's
    interval: 1m
    input_series:
      - {series: 'nodetide_agent_backlog_samples{cluster="hpc",node="n1",instance="a"}', values: 500x70}
      - {series: 'nodetide_agent_backlog_samples{cluster="hpc",node="n1",instance="b"}', values: 500x70}
      - {series: 'nodetide_node_up{cluster="hpc",node="n1",instance="a"}', values: 1x70}
      - {series: 'nodetide_node_up{cluster="hpc",node="n1",instance="b"}', values: 1x70}
      - {series: 'nodetide_agent_backlog_samples{cluster="hpc",node="n2",instance="a"}', values: 500x70}
      - {series: 'nodetide_agent_backlog_samples{cluster="hpc",node="n2",instance="b"}', values: 500x70}
      - {series: 'nodetide_node_up{cluster="hpc",node="n2",instance="a"}', values: 0x70}
      - {series: 'nodetide_node_up{cluster="hpc",node="n2",instance="b"}', values: 0x70}
    alert_rule_test:
      - {alertname: NodetideAgentsBacklogged, eval_time: 25m}
      - alertname: NodetideAgentsBacklogged
        eval_time: 65m
        exp_alerts:
          - exp_labels: {cluster: hpc, severity: warning}
            exp_annotations: {summary: "Agents of hpc with a lasting backlog: 1."}
  - name: a spool loses its disk
    interval: 1m
    input_series:
      - {series: 'nodetide_agent_spool_in_memory{cluster="hpc",node="n1",instance="a"}', values: 0x9 1x30}
      - {series: 'nodetide_agent_spool_in_memory{cluster="hpc",node="n1",instance="b"}', values: 0x9 1x30}
      - {series: 'nodetide_node_up{cluster="hpc",node="n1",instance="a"}', values: 1x40}
      - {series: 'nodetide_node_up{cluster="hpc",node="n1",instance="b"}', values: 1x40}
    alert_rule_test:
      - {alertname: NodetideSpoolsInMemory, eval_time: 20m}
      - alertname: NodetideSpoolsInMemory
        eval_time: 30m
        exp_alerts:
          - exp_labels: {cluster: hpc, severity: warning}
            exp_annotations: {summary: "Agents of hpc that cannot write their spool: 1."}
  - name: one agent drops samples now, and another did long ago
    interval: 1m
    input_series:
      - {series: 'nodetide_agent_dropped_samples_total{cluster="hpc",node="n1",instance="a"}', values: 0x19 7x20}
      - {series: 'nodetide_agent_dropped_samples_total{cluster="hpc",node="n1",instance="b"}', values: 0x19 7x20}
      - {series: 'nodetide_agent_dropped_samples_total{cluster="hpc",node="n2",instance="a"}', values: 9x40}
      - {series: 'nodetide_agent_dropped_samples_total{cluster="hpc",node="n2",instance="b"}', values: 9x40}
    alert_rule_test:
      - {alertname: NodetideSamplesDropped, eval_time: 19m}
      - alertname: NodetideSamplesDropped
        eval_time: 25m
        exp_alerts:
          - exp_labels: {cluster: hpc, severity: warning}
            exp_annotations: {summary: "Agents of hpc that lost samples to a full or damaged spool: 1."}
  - name: a sink finds a gap
    interval: 1m
    input_series:
      - {series: 'nodetide_sink_missing_samples_total{cluster="hpc",instance="a"}', values: 3x19 5x20}
    alert_rule_test:
      - {alertname: NodetideSamplesMissing, eval_time: 19m}
      - alertname: NodetideSamplesMissing
        eval_time: 25m
        exp_alerts:
          - exp_labels: {cluster: hpc, severity: warning}
            exp_annotations: {summary: "History of hpc has new gaps. The table agent_epochs lists them."}
  - name: retention overtakes a sink
    interval: 1m
    input_series:
      - {series: 'nodetide_sink_expired_messages_total{cluster="hpc",instance="a"}', values: 0x19 900x20}
    alert_rule_test:
      - {alertname: NodetideMessagesExpired, eval_time: 19m}
      - alertname: NodetideMessagesExpired
        eval_time: 25m
        exp_alerts:
          - exp_labels: {cluster: hpc, severity: critical}
            exp_annotations: {summary: "Kafka deleted messages of hpc before a sink stored them."}
  - name: every reader rejects the same message
    interval: 1m
    input_series:
      - {series: 'nodetide_serve_unreadable_messages_total{cluster="hpc",instance="a"}', values: 0x19 1x20}
      - {series: 'nodetide_serve_unreadable_messages_total{cluster="hpc",instance="b"}', values: 0x19 1x20}
      - {series: 'nodetide_sink_rejected_messages_total{cluster="hpc",instance="a"}', values: 0x19 1x20}
    alert_rule_test:
      - {alertname: NodetideMessagesRejected, eval_time: 19m}
      - alertname: NodetideMessagesRejected
        eval_time: 25m
        exp_alerts:
          - exp_labels: {cluster: hpc, severity: warning}
            exp_annotations: {summary: "Messages of hpc were set aside. `nodetide rejected` says why."}
  - name: a receiver fails once, and later for good
    interval: 1m
    input_series:
      - {series: 'nodetide_detect_notification_failures_total{cluster="hpc",instance="a"}', values: 0 1x28 1+2x30}
    alert_rule_test:
      - {alertname: NodetideNotificationsFailing, eval_time: 20m}
      - alertname: NodetideNotificationsFailing
        eval_time: 50m
        exp_alerts:
          - exp_labels: {cluster: hpc, severity: warning}
            exp_annotations: {summary: "Findings of hpc are not reaching Alertmanager or the webhook."}
