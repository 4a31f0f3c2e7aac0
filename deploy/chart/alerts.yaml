# Prometheus alert rules. They tell deployments apart by the labels job and namespace.
groups:
  - name: opwire
    rules:
      - alert: OpwireDown
        # A replica that has gone exports nothing, so this compares with the past hour.
        expr: >-
          max by (namespace, job) (last_over_time(opwire_ready[1h]))
          unless on (namespace, job) opwire_ready == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No replica is ready.

      # A server exits about two seconds after a device fault, too soon for a scrape to see why.
      # So these two look at what follows: it comes back in the same place, or it does not.
      - alert: OpwireRestarted
        expr: >-
          changes(process_start_time_seconds[15m]) >= 1
          and on (job, instance) last_over_time(opwire_ready[15m])
        labels: {severity: warning}
        annotations:
          summary: A replica restarted, and lost its tensors. Look in its previous log for a fault.

      - alert: OpwireReplicaDown
        expr: up == 0 and on (job, instance) last_over_time(opwire_ready[1h])
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A replica has stopped answering. Look in its log for a fault.

      - alert: OpwireRestarting
        expr: >-
          changes(process_start_time_seconds[30m]) >= 3
          and on (job, instance) last_over_time(opwire_ready[30m])
        labels: {severity: warning}
        annotations:
          summary: A replica keeps restarting. Look in its log for a device fault.

      - alert: OpwireCallsFailing
        expr: >-
          sum by (namespace, job) (rate(opwire_errors_total{reason=~"INTERNAL|DEVICE_FAULT|OUT_OF_MEMORY"}[5m]))
          > 0.01 * sum by (namespace, job) (rate(opwire_calls_total[5m]))
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Over 1% of calls fail through no fault of their callers.

      - alert: OpwireOverloaded
        expr: >-
          sum by (namespace, job) (rate(opwire_errors_total{reason="OVERLOADED"}[5m]))
          > 0.05 * sum by (namespace, job) (rate(opwire_calls_total[5m]))
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Over 5% of calls are turned away. Add replicas.

      - alert: OpwireMemoryFull
        expr: sum without (tenant) (opwire_stored_bytes) > 0.9 * opwire_memory_limit_bytes
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Remote tensors leave calls under 10% of a replica's memory. Set quotas.

      - alert: OpwireAlgorithmWithdrawn
        expr: opwire_withdrawn_algorithms > 0
        labels: {severity: warning}
        annotations:
          summary: An algorithm failed its check on this device. `opwire status` names it.

      - alert: OpwireBrokenFile
        expr: opwire_broken_files > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A tenants or TLS file did not reload, and the next start will fail on it.

      - alert: OpwireLogDropped
        expr: increase(opwire_dropped_log_lines_total[10m]) > 0
        labels: {severity: warning}
        annotations:
          summary: Nothing is reading a replica's log, or its disk is full.
