# For `promtool test rules`.
rule_files: [../../../../charts/redoflow/files/alerts.yaml]
tests:
  - name: a stalled resource fires one alert, and one that is suspended or copying none
    interval: 1m
    input_series:
      - {series: 'redoflow_condition{kind="SyncJob",namespace="erp",name="a",type="Stalled",reason="KeyMissing"}', values: 1x30}
      - {series: 'redoflow_condition{kind="SyncJob",namespace="erp",name="a",type="Ready",reason="KeyMissing"}', values: 0x30}
      - {series: 'redoflow_condition{kind="CdcStream",namespace="erp",name="b",type="Ready",reason="Suspended"}', values: 0x30}
      - {series: 'redoflow_condition{kind="SyncJob",namespace="erp",name="c",type="Ready",reason="Copying"}', values: 0x30}
    alert_rule_test:
      - {alertname: RedoflowStalled, eval_time: 1m}
      - alertname: RedoflowStalled
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: critical, kind: SyncJob, namespace: erp, name: a, reason: KeyMissing}
            exp_annotations: {summary: "SyncJob erp/a needs a person: KeyMissing"}
      - {alertname: RedoflowNotReady, eval_time: 20m}

  - name: a resource that fails in changing ways is not ready
    interval: 1m
    input_series:
      - {series: 'redoflow_condition{kind="CdcStream",namespace="erp",name="a",type="Ready",reason="ConnectionFailed"}', values: 0x9 stale}
      - {series: 'redoflow_condition{kind="CdcStream",namespace="erp",name="a",type="Ready",reason="Lagging"}', values: _x10 0x20}
      - {series: 'redoflow_condition{kind="CdcStream",namespace="erp",name="b",type="Ready",reason="Streaming"}', values: 1x30}
      - {series: 'redoflow_condition{kind="CdcStream",namespace="erp",name="b",type="Degraded",reason="IndexMissing"}', values: 1x30}
    alert_rule_test:
      - alertname: RedoflowNotReady
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: warning, kind: CdcStream, namespace: erp, name: a}
            exp_annotations: {summary: CdcStream erp/a is falling behind}
      - alertname: RedoflowDegraded
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: warning, kind: CdcStream, namespace: erp, name: b, reason: IndexMissing}
            exp_annotations: {summary: "CdcStream erp/b is degraded: IndexMissing"}

  - name: an old success and rows that differ fire
    interval: 1m
    input_series:
      - {series: 'redoflow_success_due_timestamp_seconds{kind="SyncJob",namespace="erp",name="a"}', values: 600x80}
      - {series: 'redoflow_success_due_timestamp_seconds{kind="SyncJob",namespace="erp",name="b"}', values: 86400x80}
      - {series: 'redoflow_differing_rows{kind="CdcStream",namespace="erp",name="c"}', values: 0x4 3x4}
    alert_rule_test:
      - {alertname: RedoflowNoRecentSuccess, eval_time: 65m}
      - alertname: RedoflowNoRecentSuccess
        eval_time: 75m
        exp_alerts:
          - exp_labels: {severity: warning, kind: SyncJob, namespace: erp, name: a}
            exp_annotations: {summary: SyncJob erp/a has gone a whole interval without a success}
      - {alertname: RedoflowRowsDiffer, eval_time: 3m}
      - alertname: RedoflowRowsDiffer
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: critical, kind: CdcStream, namespace: erp, name: c}
            exp_annotations: {summary: Source and target of CdcStream erp/c differ in 3 rows}

  - name: new rejects fire, and old ones do not
    interval: 1m
    input_series:
      - {series: 'redoflow_run_rows_total{kind="SyncJob",namespace="erp",name="a",outcome="rejected"}', values: 0x4 3x30}
      - {series: 'redoflow_stream_rows_total{kind="CdcStream",namespace="erp",name="b",outcome="rejected"}', values: 7x35}
    alert_rule_test:
      - alertname: RedoflowRowsRejected
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, kind: SyncJob, namespace: erp, name: a}
            exp_annotations: {summary: SyncJob erp/a has put rows in redoflow_rejects}
      - {alertname: RedoflowRowsRejected, eval_time: 30m}

  - name: little redo is a danger only to a stream that lags
    interval: 1m
    input_series:
      - {series: 'redoflow_stream_redo_headroom_seconds{namespace="erp",name="behind"}', values: 600x10}
      - {series: 'redoflow_stream_lag_seconds{namespace="erp",name="behind"}', values: 900x10}
      - {series: 'redoflow_stream_redo_headroom_seconds{namespace="erp",name="current"}', values: 600x10}
      - {series: 'redoflow_stream_lag_seconds{namespace="erp",name="current"}', values: 1x10}
    alert_rule_test:
      - alertname: RedoflowRedoRunningOut
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: critical, namespace: erp, name: behind}
            exp_annotations: {summary: CdcStream erp/behind is less than an hour ahead of the oldest log}

  - name: much WAL fires while it grows, and so does a slot near its limit
    interval: 1m
    input_series:
      - {series: 'redoflow_stream_retained_bytes{namespace="erp",name="stalled"}', values: 5368709120+1073741824x20}
      - {series: 'redoflow_stream_retained_bytes{namespace="erp",name="catching-up"}', values: 9000000000-100000000x20}
      - {series: 'redoflow_stream_slot_headroom_bytes{namespace="erp",name="catching-up"}', values: 9000000000+100000000x20}
      - {series: 'redoflow_stream_retained_bytes{namespace="erp",name="tight"}', values: 800x20}
      - {series: 'redoflow_stream_slot_headroom_bytes{namespace="erp",name="tight"}', values: 200x20}
    alert_rule_test:
      - alertname: RedoflowWalPilingUp
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: critical, namespace: erp, name: stalled}
            exp_annotations: {summary: "The slot of CdcStream erp/stalled holds 25GiB of WAL, and it is growing"}
      - alertname: RedoflowSlotRunningOut
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: critical, namespace: erp, name: tight}
            exp_annotations: {summary: The slot of CdcStream erp/tight has used three quarters of max_slot_wal_keep_size}

  - name: a replica that only stands by is not enough
    interval: 1m
    input_series:
      - {series: 'redoflow_operator_leader{pod="one"}', values: 1x9 stale}
      - {series: 'redoflow_operator_leader{pod="two"}', values: 0x30}
    alert_rule_test:
      - {alertname: RedoflowOperatorDown, eval_time: 9m}
      - alertname: RedoflowOperatorDown
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: {summary: "No redoflow operator leads, so every status is out of date"}
