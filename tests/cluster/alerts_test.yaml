# For `promtool test rules`. Each rule fires for the job "bad", and none for "good".
# "faulted" came back after one device fault, which no scrape saw, and "crashed" did not.
rule_files: [../../deploy/chart/alerts.yaml]
tests:
  - interval: 1m
    input_series:
      - {series: 'opwire_ready{job="good",instance="a"}', values: 1x30}
      - {series: 'opwire_ready{job="good",instance="b"}', values: 1x5 0x25}
      - {series: 'process_start_time_seconds{job="good",instance="b"}', values: 0x5 9x25}
      - {series: 'opwire_calls_total{job="good"}', values: 0+1000x30}
      - {series: 'opwire_errors_total{job="good",reason="BAD_ARGUMENT"}', values: 0+500x30}
      - {series: 'opwire_errors_total{job="good",reason="INTERNAL"}', values: 0+1x30}
      - {series: 'opwire_errors_total{job="good",reason="OVERLOADED"}', values: 0+20x30}
      - {series: 'opwire_memory_limit_bytes{job="good"}', values: 100x30}
      - {series: 'opwire_stored_bytes{job="good",tenant="a"}', values: 80x30}
      - {series: 'opwire_withdrawn_algorithms{job="good"}', values: 0x30}
      - {series: 'opwire_broken_files{job="good"}', values: 0x28 1 1}
      - {series: 'opwire_dropped_log_lines_total{job="good"}', values: 0x5 7x25}
      - {series: 'up{job="good",instance="a"}', values: 1x28 0 0}

      - {series: 'opwire_ready{job="bad"}', values: 0x30}
      - {series: 'process_start_time_seconds{job="bad"}', values: 0+60x30}
      - {series: 'opwire_calls_total{job="bad"}', values: 0+1000x30}
      - {series: 'opwire_errors_total{job="bad",reason="INTERNAL"}', values: 0+20x30}
      - {series: 'opwire_errors_total{job="bad",reason="OVERLOADED"}', values: 0+60x30}
      - {series: 'opwire_memory_limit_bytes{job="bad"}', values: 100x30}
      - {series: 'opwire_stored_bytes{job="bad",tenant="a"}', values: 50x30}
      - {series: 'opwire_stored_bytes{job="bad",tenant="b"}', values: 45x30}
      - {series: 'opwire_withdrawn_algorithms{job="bad"}', values: 1x30}
      - {series: 'opwire_broken_files{job="bad"}', values: 1x30}
      - {series: 'opwire_dropped_log_lines_total{job="bad"}', values: 0x25 7x5}

      - {series: 'opwire_ready{job="faulted"}', values: 1x30}
      - {series: 'process_start_time_seconds{job="faulted"}', values: 0x25 9x5}
      - {series: 'opwire_ready{job="crashed",instance="a"}', values: 1x30}
      - {series: 'opwire_ready{job="crashed",instance="b"}', values: 1x20 stale}
      - {series: 'up{job="crashed",instance="b"}', values: 1x20 0x10}

      - {series: 'opwire_ready{job="gone"}', values: 1x5 stale}
      - {series: 'process_start_time_seconds{job="not-opwire"}', values: 0+60x30}
      - {series: 'up{job="not-opwire"}', values: 0x30}
    promql_expr_test:
      - expr: count by (alertname, job) (ALERTS{alertstate="firing"})
        eval_time: 30m
        exp_samples:
          - {labels: '{alertname="OpwireDown",job="bad"}', value: 1}
          - {labels: '{alertname="OpwireDown",job="gone"}', value: 1}
          - {labels: '{alertname="OpwireRestarted",job="faulted"}', value: 1}
          - {labels: '{alertname="OpwireRestarted",job="bad"}', value: 1}
          - {labels: '{alertname="OpwireReplicaDown",job="crashed"}', value: 1}
          - {labels: '{alertname="OpwireLogDropped",job="bad"}', value: 1}
          - {labels: '{alertname="OpwireRestarting",job="bad"}', value: 1}
          - {labels: '{alertname="OpwireCallsFailing",job="bad"}', value: 1}
          - {labels: '{alertname="OpwireOverloaded",job="bad"}', value: 1}
          - {labels: '{alertname="OpwireMemoryFull",job="bad"}', value: 1}
          - {labels: '{alertname="OpwireAlgorithmWithdrawn",job="bad"}', value: 1}
          - {labels: '{alertname="OpwireBrokenFile",job="bad"}', value: 1}
