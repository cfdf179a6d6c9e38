# Prometheus alert rules. They assume that the scrape job is named filecue.
groups:
  - name: filecue
    rules:
      - alert: FilecueDown
        expr: up{job="filecue"} == 0
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "The agent on {{ $labels.instance }} does not answer."
      - alert: FilecueStateUnwritable
        expr: filecue_state_writable == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "The agent on {{ $labels.instance }} cannot write its state, so no run starts. Is its disk full?"
      - alert: FilecueCannotSee
        expr: filecue_healthy == 0
        for: 10m
        labels: { severity: critical }
        annotations:
          summary: "The scans of {{ $labels.monitor }} do not succeed. `filecue status` says why."
      - alert: FilecueRunFailed
        expr: increase(filecue_runs_total{status="failed"}[15m]) > 0
        labels: { severity: warning }
        annotations:
          summary: "A run of {{ $labels.chain }} has failed. See `filecue history --status failed`."
      - alert: FilecueFileMissing
        expr: filecue_missing_files > 0
        labels: { severity: critical }
        annotations:
          summary: "A file of {{ $labels.monitor }} was due, and has not come. See `filecue due`."
      - alert: FilecueOverdue
        expr: filecue_overdue == 1
        labels: { severity: critical }
        annotations:
          summary: "The work of {{ $labels.monitor }} is not done in time. `filecue status --problems` says why."
      - alert: FilecueCannotNotify
        expr: filecue_unsent_messages > 0
        for: 10m
        labels: { severity: critical }
        annotations:
          summary: "Messages cannot be sent to {{ $labels.notifier }}. `filecue status --problems` says why."
      - alert: FilecueQueueStuck
        expr: filecue_queue_age_seconds > 1800 unless filecue_paused == 1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "A run of {{ $labels.monitor }} has been queued for half an hour."
      - alert: FilecueFilesHeld
        expr: filecue_held_files > 0 and on (instance, monitor) sum by (instance, monitor) (increase(filecue_changes_total[1h])) == 0
        for: 1h
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.monitor }} has held files back for an hour and released none. `filecue status` says why."
