# docs/runbook.md has a section for each alert. Every worker reports the whole deployment's
# figures, so these take their max or min, never their sum.
groups:
  - name: lagwise-workers
    rules:
      - alert: LagwiseTargetDown
        expr: up{job=~".*lagwise.*"} == 0
        for: 2m
        labels: { severity: warning }
        annotations: { summary: A worker or a serving node does not answer }
      - alert: LagwiseNoWorker
        expr: absent(lagwise_worker_healthy)
        for: 2m
        labels: { severity: critical }
        annotations: { summary: No worker answers }
      - alert: LagwiseWorkerStuck
        expr: lagwise_worker_healthy == 0
        for: 2m
        labels: { severity: critical }
        annotations: { summary: A worker makes no progress }
      - alert: LagwiseShardSilent
        expr: >
          min by (deployment) (lagwise_shard_age_seconds) > 60
          or max by (deployment) (lagwise_shards_reporting) < max by (deployment) (lagwise_shards)
        for: 5m
        labels: { severity: critical }
        annotations: { summary: A shard or the publisher has stopped reporting }
      - alert: LagwiseFallingBehind
        expr: >
          max by (deployment, topic) (lagwise_lag_records) > 100000
          and max by (deployment, topic) (delta(lagwise_lag_records[10m])) > 0
        for: 10m
        labels: { severity: warning }
        annotations: { summary: The backlog keeps growing }
      - alert: LagwiseClockBehind
        expr: min by (deployment) (lagwise_clock_lag_seconds) > 900
        for: 15m
        labels: { severity: warning }
        annotations: { summary: Windows close over 15 minutes late }

  - name: lagwise-events
    rules:
      - alert: LagwiseImpressionsStopped
        expr: >
          max by (deployment) (rate(lagwise_events_read_total{kind="impressions"}[10m])) == 0
          and max by (deployment) (lagwise_events_read_total{kind="impressions"}) > 0
        for: 5m
        labels: { severity: warning }
        annotations: { summary: No impressions come }
      - alert: LagwiseConversionsStopped
        expr: max by (deployment, experiment) (lagwise_guard_holding) == 1
        for: 1m
        labels: { severity: critical }
        annotations: { summary: The outage guard holds the policy }
      - alert: LagwiseEventsRejected
        expr: >
          max by (deployment, kind) (
            sum without (verdict) (delta(lagwise_events{verdict=~"invalid|stale"}[10m]))
            / increase(lagwise_events_read_total[10m])
          ) > 0.01
        for: 5m
        labels: { severity: warning }
        annotations: { summary: Over 1% of events are invalid or stale }
      - record: lagwise:orphans:ratio30m
        expr: >
          max by (deployment, kind) (
            sum without (verdict) (delta(lagwise_events{verdict=~"waiting|unmatched"}[30m]))
            / (increase(lagwise_events_read_total[30m]) > 20)
          )
      - alert: LagwiseFeedbackUnmatched
        expr: >
          lagwise:orphans:ratio30m
          - (lagwise:orphans:ratio30m offset 1d or 0 * lagwise:orphans:ratio30m) > 0.2
        for: 15m
        labels: { severity: warning }
        annotations: { summary: Far more feedback than yesterday finds no impression }

  - name: lagwise-experiments
    rules:
      - record: lagwise:reward_per_conversion:ratio10m
        expr: >
          max by (deployment, experiment) (
            sum without (arm) (delta(lagwise_arm_reward[10m]))
            / (sum without (arm) (delta(lagwise_arm_converted[10m])) >= 20)
          )
      - alert: LagwiseRewardJumped
        expr: >
          abs(log10(
            lagwise:reward_per_conversion:ratio10m
            / quantile_over_time(0.5, lagwise:reward_per_conversion:ratio10m[1d] offset 20m)
          )) > 1
        for: 2m
        labels: { severity: critical }
        annotations: { summary: Conversions are worth over ten times more or less than usual }
      - alert: LagwiseFitFailing
        expr: max by (deployment, experiment) (lagwise_failing) == 1
        for: 5m
        labels: { severity: critical }
        annotations: { summary: An error keeps a policy from learning }
      - alert: LagwiseLeftFrozen
        expr: max by (deployment, experiment) (lagwise_frozen) == 1
        for: 1d
        labels: { severity: warning }
        annotations: { summary: An experiment has been frozen for a day }
      - alert: LagwiseBudgetLow
        expr: >
          max by (deployment, experiment) (lagwise_budget{part="left"})
          < 0.1 * max by (deployment, experiment) (lagwise_budget{part="limit"})
        labels: { severity: warning }
        annotations: { summary: Under a tenth of the budget is left }

  - name: lagwise-serving
    rules:
      - alert: LagwiseSnapshotOld
        expr: lagwise_serve_snapshot_age_seconds > 300 or lagwise_serve_snapshot_version == 0
        for: 5m
        labels: { severity: warning }
        annotations: { summary: A serving node has no fresh policy }
      - alert: LagwiseNotDelivering
        expr: lagwise_serve_buffered_events > 0 and rate(lagwise_serve_delivered_events_total[2m]) == 0
        for: 2m
        labels: { severity: critical }
        annotations: { summary: A serving node's events do not reach Kafka }
      - alert: LagwiseBufferFull
        expr: increase(lagwise_serve_overflowed_events_total[5m]) > 0
        labels: { severity: critical }
        annotations: { summary: A serving node refuses events for lack of room }
