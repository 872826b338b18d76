# For `promtool test rules`. In each case the instance "ill" must raise the alert, and the others must not.
rule_files: [../../helm/anfray/monitoring/alerts.yaml]
tests:
  - interval: 1m
    input_series:
      - {series: 'anfray_calls_total{instance="ill", program="f", outcome="raised"}', values: 0+1x30}
      - {series: 'anfray_calls_total{instance="ill", program="f", outcome="returned"}', values: 0+3x30}
      - {series: 'anfray_calls_total{instance="well", program="f", outcome="raised"}', values: 0+1x30}
      - {series: 'anfray_calls_total{instance="well", program="f", outcome="returned"}', values: 0+99x30}
      - {series: 'anfray_calls_total{instance="idle", program="f", outcome="raised"}', values: 5+0x30}
    alert_rule_test:
      - {eval_time: 3m, alertname: AnfrayCallsFailing, exp_alerts: []}
      - eval_time: 20m
        alertname: AnfrayCallsFailing
        exp_alerts:
          - exp_labels: {instance: ill, program: f, severity: warning}
            exp_annotations: {summary: 25% of the calls of f raise.}

  - interval: 1m
    input_series:
      - {series: 'anfray_calls_in_flight{instance="ill"}', values: 1+0x30}
      - {series: 'anfray_device_busy_seconds_total{instance="ill", device="CPU:0"}', values: 0+60x5 300+0x25}
      - {series: 'anfray_calls_in_flight{instance="well"}', values: 1+0x30}
      - {series: 'anfray_device_busy_seconds_total{instance="well", device="CPU:0"}', values: 9+0x30}
      - {series: 'anfray_device_busy_seconds_total{instance="well", device="CPU:1"}', values: 0+60x30}
      - {series: 'anfray_calls_in_flight{instance="idle"}', values: 0+0x30}
    alert_rule_test:
      - {eval_time: 15m, alertname: AnfrayStalled, exp_alerts: []}
      - eval_time: 25m
        alertname: AnfrayStalled
        exp_alerts:
          - exp_labels: {instance: ill, severity: critical}
            exp_annotations:
              summary: Calls are in flight and no device works. Look for a stopped process, or an actor with no room.

  - interval: 10m
    input_series:
      - {series: 'anfray_restarts_total{instance="ill", member="GPU:0"}', values: 0+1x6}
      - {series: 'anfray_restarts_total{instance="well", member="GPU:0"}', values: 7 7 7 8 8 8 8}
    alert_rule_test:
      - eval_time: 40m
        alertname: AnfrayRestartingOften
        exp_alerts:
          - exp_labels: {instance: ill, member: "GPU:0", severity: warning}
            exp_annotations: {summary: "GPU:0 keeps being lost. Look at its node's memory."}

  - interval: 1m
    input_series:
      - {series: 'anfray_calls_in_flight{instance="ill"}', values: 32+0x40}
      - {series: 'anfray_calls_in_flight{instance="well"}', values: 32+0x20 3 32+0x20}
    alert_rule_test:
      - eval_time: 35m
        alertname: AnfrayQueueFull
        exp_alerts:
          - exp_labels: {instance: ill, severity: warning}
            exp_annotations: {summary: "The queue of calls is full, so callers are blocked."}

  - interval: 1m
    input_series:
      - {series: 'anfray_compiles_total{instance="ill"}', values: 0+5x40}
      - {series: 'anfray_compiles_total{instance="warming up"}', values: 0+50x5 250+0x35}
    alert_rule_test:
      - eval_time: 30m
        alertname: AnfrayCompilingOften
        exp_alerts:
          - exp_labels: {instance: ill, severity: warning}
            exp_annotations:
              summary: New programs keep being compiled. Look for an argument whose type or structure keeps changing.

  - interval: 1m
    input_series:
      - {series: 'anfray_last_checkpoint_timestamp_seconds{instance="ill"}', values: 60+0x70}
      - {series: 'anfray_last_checkpoint_timestamp_seconds{instance="well"}', values: 1+60x70}
      - {series: 'anfray_last_checkpoint_timestamp_seconds{instance="without"}', values: 0+0x70}
      - {series: 'anfray_last_checkpoint_timestamp_seconds{instance="idle"}', values: 60+0x70}
      - {series: 'anfray_calls_in_flight{instance="ill"}', values: 1+0x70}
      - {series: 'anfray_calls_in_flight{instance="well"}', values: 1+0x70}
      - {series: 'anfray_calls_in_flight{instance="without"}', values: 1+0x70}
      - {series: 'anfray_calls_in_flight{instance="idle"}', values: 0+0x70}
    alert_rule_test:
      - eval_time: 61m
        alertname: AnfrayCheckpointOld
        exp_alerts:
          - exp_labels: {instance: ill, severity: warning}
            exp_annotations: {summary: "The latest checkpoint is 1h 0m 0s old, and calls are still running."}
