# Prometheus's alert rules. None is on `up`: the port is rightly closed between jobs.
groups:
  - name: anfray
    rules:
      - alert: AnfrayCallsFailing
        expr: |
          sum without (outcome) (rate(anfray_calls_total{outcome="raised"}[10m]))
            / sum without (outcome) (rate(anfray_calls_total[10m])) > 0.05
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of the calls of {{ $labels.program }} raise."
      - alert: AnfrayStalled
        expr: |
          anfray_calls_in_flight > 0
            unless sum without (device) (rate(anfray_device_busy_seconds_total[5m])) > 0
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: Calls are in flight and no device works. Look for a stopped process, or an actor with no room.
      - alert: AnfrayRestartingOften
        expr: increase(anfray_restarts_total[30m]) >= 3
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.member }} keeps being lost. Look at its node's memory."
      - alert: AnfrayQueueFull
        expr: anfray_calls_in_flight >= 32
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: The queue of calls is full, so callers are blocked.
      - alert: AnfrayCompilingOften
        expr: increase(anfray_compiles_total[10m]) > 20
        for: 20m
        labels: {severity: warning}
        annotations:
          summary: New programs keep being compiled. Look for an argument whose type or structure keeps changing.
      - alert: AnfrayCheckpointOld
        expr: time() - (anfray_last_checkpoint_timestamp_seconds > 0) > 1800 and anfray_calls_in_flight > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The latest checkpoint is {{ $value | humanizeDuration }} old, and calls are still running."
