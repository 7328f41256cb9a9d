# promtool test rules alerts.test.yml
# Each test lists all that fires, first while things are well and then once they are not.
rule_files: [alerts.yml]
evaluation_interval: 1m

tests:
  - name: the last worker gets stuck, and dies
    interval: 1m
    input_series:
      - { series: 'up{job="lagwise-worker"}', values: 1x19 0x10 }
      - { series: lagwise_worker_healthy, values: 1x9 0x9 stale }
      - { series: lagwise_shard_age_seconds, values: 1x9 60+60x9 stale }
      - { series: lagwise_clock_lag_seconds, values: 1x9 60+60x30 }
    promql_expr_test:
      - { expr: &firing 'count by (alertname) (ALERTS{alertstate="firing"})', eval_time: 9m }
      - expr: *firing
        eval_time: 18m
        exp_samples:
          - { labels: '{alertname="LagwiseWorkerStuck"}', value: 1 }
          - { labels: '{alertname="LagwiseShardSilent"}', value: 1 }
      - expr: *firing
        eval_time: 25m
        exp_samples:
          - { labels: '{alertname="LagwiseTargetDown"}', value: 1 }
          - { labels: '{alertname="LagwiseNoWorker"}', value: 1 }

  - name: a backlog that shrinks is no alarm, and one that grows is one, from however many workers
    interval: 1m
    input_series:
      - &healthy { series: lagwise_worker_healthy, values: 1x1600 }
      - { series: 'lagwise_lag_records{instance="1"}', values: &lag 900000-10000x30 600000+10000x30 }
      - { series: 'lagwise_lag_records{instance="2"}', values: *lag }
      - { series: lagwise_clock_lag_seconds, values: 1x30 1000x30 }
    promql_expr_test:
      - { expr: *firing, eval_time: 30m }
      - expr: *firing
        eval_time: 55m
        exp_samples:
          - { labels: '{alertname="LagwiseFallingBehind"}', value: 1 }
          - { labels: '{alertname="LagwiseClockBehind"}', value: 1 }

  - name: the feeds go wrong
    interval: 1m
    input_series:
      - *healthy
      - { series: 'lagwise_events_read_total{kind="impressions"}', values: 0+1000x30 30000x60 }
      - { series: 'lagwise_events_read_total{kind="conversions"}', values: 0+1000x90 }
      - { series: 'lagwise_events{kind="conversions", verdict="invalid"}', values: 0+1x30 30+50x60 }
      - { series: 'lagwise_events{kind="conversions", verdict="waiting"}', values: 0+50x30 1500+500x60 }
      - { series: lagwise_guard_holding, values: 0x30 1x60 }
    promql_expr_test:
      - { expr: *firing, eval_time: 30m }
      - expr: *firing
        eval_time: 70m
        exp_samples:
          - { labels: '{alertname="LagwiseImpressionsStopped"}', value: 1 }
          - { labels: '{alertname="LagwiseConversionsStopped"}', value: 1 }
          - { labels: '{alertname="LagwiseEventsRejected"}', value: 1 }
          - { labels: '{alertname="LagwiseFeedbackUnmatched"}', value: 1 }

  - name: cents come as dollars, and the freeze is forgotten
    interval: 1m
    input_series:
      - *healthy
      - { series: 'lagwise_arm_converted{arm="a"}', values: 0+10x90 }
      - { series: 'lagwise_arm_reward{arm="a"}', values: 0+200x60 32000+20000x30 }
      - { series: lagwise_frozen, values: 0x70 1x1500 }
    promql_expr_test:
      - { expr: *firing, eval_time: 60m }
      - expr: *firing
        eval_time: 65m
        exp_samples: [{ labels: '{alertname="LagwiseRewardJumped"}', value: 1 }]
      - expr: *firing
        eval_time: 26h
        exp_samples: [{ labels: '{alertname="LagwiseLeftFrozen"}', value: 1 }]

  - name: a fit fails once, and then for good
    interval: 1m
    input_series:
      - *healthy
      - { series: lagwise_failing, values: 0 1 0x8 1x10 }
    promql_expr_test:
      - { expr: *firing, eval_time: 7m }
      - expr: *firing
        eval_time: 20m
        exp_samples: [{ labels: '{alertname="LagwiseFitFailing"}', value: 1 }]

  - name: the budget runs out
    interval: 1m
    input_series:
      - *healthy
      - { series: 'lagwise_budget{part="limit"}', values: 100x10 }
      - { series: 'lagwise_budget{part="left"}', values: 100-10x10 }
    promql_expr_test:
      - { expr: *firing, eval_time: 8m }
      - expr: *firing
        eval_time: 10m
        exp_samples: [{ labels: '{alertname="LagwiseBudgetLow"}', value: 1 }]

  - name: a serving node loses Kafka
    interval: 1m
    input_series:
      - *healthy
      - { series: lagwise_serve_snapshot_age_seconds, values: 1x10 60+60x20 }
      - { series: lagwise_serve_buffered_events, values: 5x10 1000+1000x20 }
      - { series: lagwise_serve_delivered_events_total, values: 0+1000x10 10000x20 }
      - { series: lagwise_serve_overflowed_events_total, values: 0x25 1000+1000x5 }
    promql_expr_test:
      - { expr: *firing, eval_time: 10m }
      - expr: *firing
        eval_time: 30m
        exp_samples:
          - { labels: '{alertname="LagwiseSnapshotOld"}', value: 1 }
          - { labels: '{alertname="LagwiseNotDelivering"}', value: 1 }
          - { labels: '{alertname="LagwiseBufferFull"}', value: 1 }
