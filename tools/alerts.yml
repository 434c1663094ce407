# Prometheus alert rules for cpool. Add this file to rule_files, and tune the thresholds.
groups:
  - name: cpool
    rules:
      - alert: CpoolSlowAcquires
        expr: histogram_quantile(0.99, rate(cpool_wait_seconds_bucket[5m])) > 0.1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Pool {{ $labels.pool }}: the 99th percentile of waits is above 100 ms"
          description: Compare cpool_hold_seconds with its usual level before raising the ceiling.

      - alert: CpoolCallersPending
        expr: min_over_time(cpool_pending_callers[2m]) > 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "Pool {{ $labels.pool }}: callers have been queueing for minutes"
          description: The pool is saturated. Its advice says whether it is small, slow or leaking.

      - alert: CpoolTimeouts
        expr: increase(cpool_timeouts_total[5m]) > 0
        labels: {severity: critical}
        annotations:
          summary: "Pool {{ $labels.pool }}: acquires time out ({{ $labels.cause }})"
          description: For exhausted, look at the borrowers. For other causes, look at the server.

      - alert: CpoolLeaks
        expr: increase(cpool_leaks_total[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "Pool {{ $labels.pool }}: loans pass the leak threshold"
          description: The application's log gives the file and line of each acquire.

      - alert: CpoolStuckCalls
        expr: cpool_stuck_calls > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Pool {{ $labels.pool }}: driver calls are stuck"
          description: Each keeps a place under the ceiling. Look at DNS and the network.
