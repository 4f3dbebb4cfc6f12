groups:
  - name: redoflow
    rules:
      - alert: RedoflowStalled
        expr: max by (kind, namespace, name, reason) (redoflow_condition{type="Stalled"}) == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.kind }} {{ $labels.namespace }}/{{ $labels.name }} needs a person: {{ $labels.reason }}"
      # Without the reason, so that one which fails in changing ways still fires.
      - alert: RedoflowNotReady
        expr: |
          max by (kind, namespace, name) (redoflow_condition{type="Ready", reason!~"Suspended|Copying|Snapshotting"}) == 0
          unless on (kind, namespace, name) redoflow_condition{type="Stalled"}
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.kind }} {{ $labels.namespace }}/{{ $labels.name }} is falling behind"
      - alert: RedoflowDegraded
        expr: max by (kind, namespace, name, reason) (redoflow_condition{type="Degraded"}) == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.kind }} {{ $labels.namespace }}/{{ $labels.name }} is degraded: {{ $labels.reason }}"
      # Also for one that is suspended, or whose run never ends.
      - alert: RedoflowNoRecentSuccess
        expr: max by (kind, namespace, name) (redoflow_success_due_timestamp_seconds) < time()
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.kind }} {{ $labels.namespace }}/{{ $labels.name }} has gone a whole interval without a success"
      - alert: RedoflowRowsDiffer
        expr: max by (kind, namespace, name) (redoflow_differing_rows) > 0
        labels: {severity: critical}
        annotations:
          summary: "Source and target of {{ $labels.kind }} {{ $labels.namespace }}/{{ $labels.name }} differ in {{ $value }} rows"
      - alert: RedoflowRowsRejected
        expr: |
          sum by (kind, namespace, name) (
            increase(redoflow_run_rows_total{outcome="rejected"}[15m])
            or increase(redoflow_stream_rows_total{outcome="rejected"}[15m])
          ) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.kind }} {{ $labels.namespace }}/{{ $labels.name }} has put rows in redoflow_rejects"
      # A stream that keeps up is safe with any retention. One that lags is in danger once little is left.
      - alert: RedoflowRedoRunningOut
        expr: |
          min by (namespace, name) (redoflow_stream_redo_headroom_seconds) < 3600
          and max by (namespace, name) (redoflow_stream_lag_seconds) > 300
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "CdcStream {{ $labels.namespace }}/{{ $labels.name }} is less than an hour ahead of the oldest log"
      # A stream that is catching up holds much too, but less and less.
      - alert: RedoflowWalPilingUp
        expr: |
          max by (namespace, name) (redoflow_stream_retained_bytes) > 4 * 2^30
          and max by (namespace, name) (deriv(redoflow_stream_retained_bytes[15m])) > 0
        for: 15m
        labels: {severity: critical}
        annotations:
          summary: "The slot of CdcStream {{ $labels.namespace }}/{{ $labels.name }} holds {{ $value | humanize1024 }}B of WAL, and it is growing"
      - alert: RedoflowSlotRunningOut
        expr: |
          3 * min by (namespace, name) (redoflow_stream_slot_headroom_bytes)
          < max by (namespace, name) (redoflow_stream_retained_bytes)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "The slot of CdcStream {{ $labels.namespace }}/{{ $labels.name }} has used three quarters of max_slot_wal_keep_size"
      - alert: RedoflowOperatorDown
        expr: absent(redoflow_operator_leader == 1)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No redoflow operator leads, so every status is out of date
