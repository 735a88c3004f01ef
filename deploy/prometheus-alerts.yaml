# Alert rules for tower-weir's metrics. List this file under `rule_files` in prometheus.yml.
# Each `runbook` is a section of docs/runbooks.md.
groups:
  - name: weir
    rules:
      - alert: WeirRouteFailing
        expr: |
          sum by (job, instance, route) (rate(weir_requests_total{status=~"5.."}[1m]))
            / sum by (job, instance, route) (rate(weir_requests_total[1m])) > 0.5
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "{{ $value | humanizePercentage }} of the requests to {{ $labels.route }} fail"
          runbook: docs/runbooks.md#route_failing
      - alert: WeirUpstreamFailing
        expr: sum by (job, instance, upstream) (rate(weir_failed_tries_total[1m])) > 0.1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.upstream }} keeps failing tries"
          runbook: docs/runbooks.md#route_failing
      - alert: WeirBreakerOpen
        expr: weir_breaker_state{state="closed"} == 0 and on (job, instance, rule, kind) weir_enforced == 1
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "A breaker of {{ $labels.rule }} is open"
          runbook: docs/runbooks.md#breaker_open
      - alert: WeirShedding
        expr: weir_shedding == 1 and weir_enforced == 1
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.rule }} finds the service overloaded"
          runbook: docs/runbooks.md#shedding
      - alert: WeirRefusing
        expr: |
          sum by (job, instance, rule, kind) (rate(weir_refused_total{reason!~"circuit_open|overloaded|store_unavailable"}[1m]))
            > sum by (job, instance, rule, kind) (rate(weir_admitted_total[1m]))
        for: 2m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.rule }} refuses most of its requests"
          runbook: docs/runbooks.md#refusing
      - alert: WeirStoreDown
        expr: min by (job, instance) (weir_store_up) == 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "Redis cannot be reached"
          runbook: docs/runbooks.md#store_down
      - alert: WeirReloadFailed
        expr: weir_reload_failed == 1
        for: 1m
        labels: { severity: warning }
        annotations:
          summary: "The last change to {{ $labels.source }} was refused"
          runbook: docs/runbooks.md#reload_failed
      - alert: WeirRestartNeeded
        expr: weir_restart_needed == 1
        for: 30m
        labels: { severity: info }
        annotations:
          summary: "A changed setting waits for a restart"
          runbook: docs/runbooks.md#a-restart-is-needed
      - alert: WeirAlertsLost
        expr: increase(weir_alerts_lost_total[10m]) > 0
        for: 0m
        labels: { severity: warning }
        annotations:
          summary: "A webhook or callback has missed alerts"
          runbook: docs/runbooks.md#alerts-are-lost
