# Every broker of a cluster counts every event, so these take the maximum and not the sum.
# A counter appears with its first event, which `increase` would miss: hence `unless ... offset`.
groups:
  - name: countersign
    rules:
      - alert: CountersignDown
        expr: |
          max by (namespace) (countersign_ready{job="countersign"} or 0 * up{job="countersign"}) == 0
          or absent(up{job="countersign"})
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: No broker is ready, so no agent or job may act.
          description: Read the brokers' logs, and check that NATS has a quorum.
      - alert: CountersignBrokerNotReady
        expr: up{job="countersign"} unless on (namespace, instance) countersign_ready{job="countersign"} == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The broker {{ $labels.instance }} is down, catching up or cut off.
          description: Its log says which. The other brokers take its calls.
      - alert: CountersignFrozen
        expr: max by (namespace) (countersign_frozen{job="countersign"}) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Countersign is frozen, and refuses every action.
          description: A person or a restore froze it. An admin lifts that with `countersign unfreeze`.
      - alert: CountersignRequestsExpire
        expr: |
          max by (namespace) (
            increase(countersign_requests_total{job="countersign", outcome="expired"}[1h])
          ) > 5
        labels: {severity: warning}
        annotations:
          summary: More than five requests expired in an hour.
          description: Check that cards reach people who may vote on them.
      - alert: CountersignFloorHit
        expr: |
          max by (namespace) (
            increase(countersign_requests_total{job="countersign", cause="floor"}[15m]) > 0
            or countersign_requests_total{job="countersign", cause="floor"}
              unless countersign_requests_total{job="countersign", cause="floor"} offset 15m
          )
        labels: {severity: warning}
        annotations:
          summary: An agent asked for something that no policy may allow.
          description: It was refused. `countersign audit list` shows who asked, and for what.
      - alert: CountersignCardsUndelivered
        expr: |
          max by (namespace, platform) (
            increase(countersign_delivery_failures_total{job="countersign"}[15m]) > 0
            or countersign_delivery_failures_total{job="countersign"}
              unless countersign_delivery_failures_total{job="countersign"} offset 15m
          )
        labels: {severity: warning}
        annotations:
          summary: Cards cannot be posted on {{ $labels.platform }}.
          description: The gateways' logs have the platform's reason.
      - alert: CountersignJobsGoWrong
        expr: |
          max by (namespace, outcome) (
            increase(countersign_cron_runs_total{job="countersign", outcome!~"succeeded|skipped|deferred"}[15m]) > 0
            or countersign_cron_runs_total{job="countersign", outcome!~"succeeded|skipped|deferred"}
              unless countersign_cron_runs_total{job="countersign"} offset 15m
          )
        labels: {severity: warning}
        annotations:
          summary: A scheduled run ended as {{ $labels.outcome }}.
          description: "`countersign cron list` shows which."
      - alert: CountersignEventsWait
        expr: min by (namespace) (countersign_bus_lag_events{job="countersign"}) > 1000
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Events are not reaching NATS.
          description: They wait in the store, and retention waits for them. Check NATS and its disks.
      - alert: CountersignSlowCommits
        expr: |
          histogram_quantile(0.99, sum by (namespace, instance, le) (
            rate(countersign_commit_duration_seconds_bucket{job="countersign"}[5m])
          )) > 0.25
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The broker {{ $labels.instance }} takes over 250 ms to commit.
          description: Check its volume.
      - alert: CountersignNearALimit
        expr: max by (namespace, resource) (countersign_pressure{job="countersign"}) >= 0.8
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A broker is running short of {{ $labels.resource }}, and will refuse agents.
          description: "`countersign doctor` says who uses it, and what to do."
      - alert: CountersignStoreDamaged
        expr: countersign_store_damaged_records{job="countersign"} > 0
        labels: {severity: warning}
        annotations:
          summary: The store of the broker {{ $labels.instance }} has damaged records.
          description: Check its volume. Then remove its data, and it joins afresh.
