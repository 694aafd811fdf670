# Every replica reports every model's gauges, so those rules take the maximum over replicas.
# The gauges come from the database. While no replica can read it, an alert that fires stays on.
groups:
  - name: calibrant
    rules:
      - alert: CalibrationDrift
        expr: |
          max by (model_id) (calibrant_drift_status{status="drift"}) == 1
          or max by (model_id) (ALERTS{alertname="CalibrationDrift", alertstate="firing"})
            unless on () max(calibrant_database_up) == 1
        labels: {severity: page}
        annotations:
          summary: "The probabilities of {{ $labels.model_id }} no longer hold. Refit it, or roll back upstream."
      - alert: Miscalibrated
        expr: |
          max by (model_id) (calibrant_recent_miscalibrated) == 1
          or max by (model_id) (ALERTS{alertname="Miscalibrated", alertstate="firing"})
            unless on () max(calibrant_database_up) == 1
        for: 1d
        labels: {severity: ticket}
        annotations:
          summary: "The newest rows of {{ $labels.model_id }} are miscalibrated, whether or not it drifted."
      - alert: LabelsStale
        expr: |
          max by (model_id) (calibrant_drift_status{status="stale"}) == 1
          or max by (model_id) (ALERTS{alertname="LabelsStale", alertstate="firing"})
            unless on () max(calibrant_database_up) == 1
        labels: {severity: ticket}
        annotations:
          summary: "Labels for {{ $labels.model_id }} have stopped, so drift would go unseen."
      - alert: LabelsInconclusive
        expr: |
          max by (model_id) (calibrant_drift_status{status="inconclusive"}) == 1
          or max by (model_id) (ALERTS{alertname="LabelsInconclusive", alertstate="firing"})
            unless on () max(calibrant_database_up) == 1
        for: 1d
        labels: {severity: ticket}
        annotations:
          summary: "The labels of {{ $labels.model_id }} cannot show drift. Its /drift says why."
      - alert: ScoresShifted
        expr: |
          max by (model_id) (calibrant_score_shifted) == 1
          or max by (model_id) (ALERTS{alertname="ScoresShifted", alertstate="firing"})
            unless on () max(calibrant_database_up) == 1
        for: 30m
        labels: {severity: ticket}
        annotations:
          summary: "The scores of {{ $labels.model_id }} have moved. Calibration may still hold."
      - alert: CalibrantDown
        expr: absent(calibrant_database_up)
        for: 2m
        labels: {severity: page}
        annotations:
          summary: "No replica of Calibrant answers."
      - alert: CalibrantReplicaDown
        expr: up == 0 and on (job, instance) last_over_time(calibrant_database_up[1d])
        for: 5m
        labels: {severity: ticket}
        annotations:
          summary: "{{ $labels.instance }} does not answer."
      - alert: CalibrantDatabaseAway
        expr: calibrant_database_up == 0
        for: 1m
        labels: {severity: page}
        annotations:
          summary: "{{ $labels.instance }} serves from memory alone, and refuses writes."
      - alert: CalibrantErrors
        # Probes and polls do not count. A series that is new counts from 0, which `increase` would miss.
        expr: |
          sum(
            calibrant_requests_total{status=~"5..", route!~"/healthz|/readyz|/metrics|/v2/health/.*|.*/active"}
              unless last_over_time(calibrant_requests_total[1d] offset 5m)
            or increase(calibrant_requests_total{status=~"5..", route!~"/healthz|/readyz|/metrics|/v2/health/.*|.*/active"}[5m])
          ) / sum(
            calibrant_requests_total{route!~"/healthz|/readyz|/metrics|/v2/health/.*|.*/active"}
              unless last_over_time(calibrant_requests_total[1d] offset 5m)
            or increase(calibrant_requests_total{route!~"/healthz|/readyz|/metrics|/v2/health/.*|.*/active"}[5m])
          ) > 0.01
        for: 2m
        labels: {severity: page}
        annotations:
          summary: "More than 1% of requests fail."
      - alert: CalibrateIsSlow
        expr: histogram_quantile(0.99, sum by (le) (rate(calibrant_request_duration_seconds_bucket{route=~"/calibrate|/v2/.*/infer"}[5m]))) > 0.1
        for: 10m
        labels: {severity: ticket}
        annotations:
          summary: "The p99 of /calibrate and /infer is over 100 ms."
      - alert: WebhooksUndelivered
        expr: max(calibrant_webhooks_pending) > 0
        for: 15m
        labels: {severity: ticket}
        annotations:
          summary: "The webhook's receiver has not taken an alert for 15 minutes."
      - alert: VersionHeldBack
        expr: max by (model_id) (last_over_time(calibrant_version_held_back[1h])) == 1
        labels: {severity: ticket}
        annotations:
          summary: "A new version of {{ $labels.model_id }} was held back, so the old one still serves."
