# promtool test rules examples/prometheus_rules_test.yml
rule_files: [prometheus_rules.yml]
evaluation_interval: 1m
tests:
  - name: A dead service pages, and a drift alert outlasts it
    interval: 1m
    input_series:
      - {series: 'up{job="calibrant", instance="a"}', values: 1+0x9 0+0x30}
      - {series: 'up{job="other", instance="b"}', values: 0+0x40}
      - {series: 'calibrant_database_up{job="calibrant", instance="a"}', values: 1+0x9 stale}
      - {series: 'calibrant_drift_status{model_id="m", status="drift"}', values: 1+0x9 stale}
    promql_expr_test:
      - expr: &firing count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 5m
        exp_samples: [&drift {labels: '{alertname="CalibrationDrift"}', value: 1}]
      - expr: *firing
        eval_time: 30m
        exp_samples:
          - *drift
          - {labels: '{alertname="CalibrantDown"}', value: 1}
          - {labels: '{alertname="CalibrantReplicaDown"}', value: 1}

  - name: An outage of the database does not resolve a drift, but the drift's end does
    interval: 1m
    input_series:
      - {series: calibrant_database_up, values: 1+0x9 0+0x29 1+0x20}
      - {series: 'calibrant_drift_status{model_id="m", status="drift"}', values: 1+0x9 stale _x29 1+0x4 0+0x15}
    promql_expr_test:
      - expr: *firing
        eval_time: 35m
        exp_samples: [*drift, {labels: '{alertname="CalibrantDatabaseAway"}', value: 1}]
      - {expr: *firing, eval_time: 42m, exp_samples: [*drift]}
      - {expr: *firing, eval_time: 47m, exp_samples: []}

  - name: The first failures after a restart page, however many probes succeed
    interval: 1m
    input_series:
      - {series: calibrant_database_up, values: 1+0x30}
      - {series: 'calibrant_requests_total{route="/readyz", status="200"}', values: 0+10000x30}
      - {series: 'calibrant_requests_total{route="/report", status="200"}', values: 0+20x30}
      - {series: 'calibrant_requests_total{route="/report", status="500"}', values: _x10 5+0x20}
    promql_expr_test:
      - {expr: *firing, eval_time: 9m, exp_samples: []}
      - expr: *firing
        eval_time: 13m
        exp_samples: [{labels: '{alertname="CalibrantErrors"}', value: 1}]
      - {expr: *firing, eval_time: 20m, exp_samples: []}

  - name: Old failures do not page again after a gap in the scrapes
    interval: 1m
    input_series:
      - {series: calibrant_database_up, values: 1+0x60}
      - {series: 'calibrant_requests_total{route="/report", status="200"}', values: 0+20x19 stale _x9 600+20x30}
      - {series: 'calibrant_requests_total{route="/report", status="500"}', values: 50+0x19 stale _x9 50+0x30}
    promql_expr_test:
      - {expr: *firing, eval_time: 33m, exp_samples: []}

  - name: Slow calls to /infer count
    interval: 1m
    input_series:
      - {series: calibrant_database_up, values: 1+0x30}
      - {series: 'calibrant_request_duration_seconds_bucket{route="/v2/models/{model_id}/infer", le="0.1"}', values: 0+0x30}
      - {series: 'calibrant_request_duration_seconds_bucket{route="/v2/models/{model_id}/infer", le="1.0"}', values: 0+60x30}
      - {series: 'calibrant_request_duration_seconds_bucket{route="/v2/models/{model_id}/infer", le="+Inf"}', values: 0+60x30}
    promql_expr_test:
      - expr: *firing
        eval_time: 20m
        exp_samples: [{labels: '{alertname="CalibrateIsSlow"}', value: 1}]

  - name: The slower troubles open tickets
    interval: 5m
    input_series:
      - {series: calibrant_database_up, values: 1+0x300}
      - {series: calibrant_webhooks_pending, values: 2+0x300}
      - {series: 'calibrant_recent_miscalibrated{model_id="m"}', values: 1+0x300}
      - {series: 'calibrant_score_shifted{model_id="m"}', values: 1+0x300}
      - {series: 'calibrant_drift_status{model_id="m", status="stale"}', values: 1+0x300}
      - {series: 'calibrant_drift_status{model_id="n", status="inconclusive"}', values: 1+0x300}
    promql_expr_test:
      - expr: *firing
        eval_time: 1d10m
        exp_samples:
          - {labels: '{alertname="Miscalibrated"}', value: 1}
          - {labels: '{alertname="ScoresShifted"}', value: 1}
          - {labels: '{alertname="LabelsStale"}', value: 1}
          - {labels: '{alertname="LabelsInconclusive"}', value: 1}
          - {labels: '{alertname="WebhooksUndelivered"}', value: 1}
