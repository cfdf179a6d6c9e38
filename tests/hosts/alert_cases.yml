rule_files: [../../packaging/alerts.yml]
tests:
  - interval: 1m
    input_series:
      - { series: 'filecue_healthy{monitor="m"}', values: 1x5 0x30 }
      - { series: 'filecue_runs_total{monitor="m", chain="c", status="failed"}', values: 0x25 1x10 }
    promql_expr_test:
      - expr: count(ALERTS)
        eval_time: 4m
        exp_samples: []
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 30m
        exp_samples:
          - { labels: '{alertname="FilecueCannotSee"}', value: 1 }
          - { labels: '{alertname="FilecueRunFailed"}', value: 1 }
