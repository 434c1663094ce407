# For `promtool test rules`. Beside each pool in trouble stands one that must stay quiet.
rule_files: [../../tools/alerts.yml]
tests:
  - name: waits
    interval: 1m
    input_series:
      - {series: 'cpool_wait_seconds_bucket{pool="slow",le="0.1"}', values: 0+950x20}
      - {series: 'cpool_wait_seconds_bucket{pool="slow",le="1"}', values: 0+1000x20}
      - {series: 'cpool_wait_seconds_bucket{pool="slow",le="+Inf"}', values: 0+1000x20}
      - {series: 'cpool_wait_seconds_bucket{pool="fine",le="0.1"}', values: 0+995x20}
      - {series: 'cpool_wait_seconds_bucket{pool="fine",le="1"}', values: 0+1000x20}
      - {series: 'cpool_wait_seconds_bucket{pool="fine",le="+Inf"}', values: 0+1000x20}
      - {series: 'cpool_wait_seconds_bucket{pool="unused",le="0.1"}', values: 0x20}
      - {series: 'cpool_wait_seconds_bucket{pool="unused",le="+Inf"}', values: 0x20}
    alert_rule_test:
      - {eval_time: 4m, alertname: CpoolSlowAcquires, exp_alerts: []}
      - eval_time: 10m
        alertname: CpoolSlowAcquires
        exp_alerts:
          - exp_labels: {pool: slow, severity: warning}
            exp_annotations:
              summary: "Pool slow: the 99th percentile of waits is above 100 ms"
              description: Compare cpool_hold_seconds with its usual level before raising the ceiling.

  - name: pending
    interval: 1m
    input_series:
      - {series: 'cpool_pending_callers{pool="full"}', values: 0 5x8 0x5}
      - {series: 'cpool_pending_callers{pool="bursty"}', values: 0 9 0 9 9 0 9 9 9 0 0 0}
    alert_rule_test:
      - {eval_time: 3m, alertname: CpoolCallersPending, exp_alerts: []}
      - eval_time: 8m
        alertname: CpoolCallersPending
        exp_alerts:
          - exp_labels: {pool: full, severity: warning}
            exp_annotations:
              summary: "Pool full: callers have been queueing for minutes"
              description: The pool is saturated. Its advice says whether it is small, slow or leaking.
      - {eval_time: 11m, alertname: CpoolCallersPending, exp_alerts: []}

  - name: failures
    interval: 1m
    input_series:
      - {series: 'cpool_timeouts_total{pool="a",cause="exhausted"}', values: 0x5 3x30}
      - {series: 'cpool_timeouts_total{pool="a",cause="unusable"}', values: 7x35}
      - {series: 'cpool_leaks_total{pool="a"}', values: 0x5 1x30}
      - {series: 'cpool_leaks_total{pool="b"}', values: 2x35}
      - {series: 'cpool_stuck_calls{pool="a"}', values: 1x35}
      - {series: 'cpool_stuck_calls{pool="b"}', values: 0x5 1x3 0x25}
    alert_rule_test:
      - eval_time: 8m
        alertname: CpoolTimeouts
        exp_alerts:
          - exp_labels: {pool: a, cause: exhausted, severity: critical}
            exp_annotations:
              summary: "Pool a: acquires time out (exhausted)"
              description: For exhausted, look at the borrowers. For other causes, look at the server.
      - eval_time: 8m
        alertname: CpoolLeaks
        exp_alerts:
          - exp_labels: {pool: a, severity: warning}
            exp_annotations:
              summary: "Pool a: loans pass the leak threshold"
              description: The application's log gives the file and line of each acquire.
      - eval_time: 8m
        alertname: CpoolStuckCalls
        exp_alerts:
          - exp_labels: {pool: a, severity: warning}
            exp_annotations:
              summary: "Pool a: driver calls are stuck"
              description: Each keeps a place under the ceiling. Look at DNS and the network.
      - {eval_time: 30m, alertname: CpoolTimeouts, exp_alerts: []}
      - {eval_time: 30m, alertname: CpoolLeaks, exp_alerts: []}
