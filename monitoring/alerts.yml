groups:
  - name: tieline-grid
    rules:
      - alert: TielineBlackout
        expr: increase(tieline_blackouts_total[5m]) > 0
        labels: {severity: critical}
        annotations: {summary: "The grid has blacked out."}
      - alert: TielineLineTripped
        expr: increase(tieline_line_trips_total[5m]) > 0
        labels: {severity: warning}
        annotations: {summary: "A line has tripped."}
      - alert: TielineLineOverloaded
        expr: tieline_line_loading_ratio >= 1
        labels: {severity: warning}
        annotations: {summary: "Line {{ $labels.line }} is at {{ $value | humanizePercentage }} of its limit."}
      - alert: TielineVoltageOutOfBand
        # Over the last minute, so that a violation which ends between two evaluations is not missed.
        expr: max_over_time(tieline_voltage_violation_pu[1m]) > 0
        labels: {severity: warning}
        annotations: {summary: 'Substation {{ $labels.substation }} is {{ printf "%.3f" $value }} pu outside its voltage band.'}

  - name: tieline-services
    rules:
      - alert: TielineProcessDown
        expr: up{job=~"tieline-.+"} == 0
        for: 1m
        labels: {severity: critical}
        annotations: {summary: "{{ $labels.job }} at {{ $labels.instance }} does not answer."}
      - alert: TielinePeerDown
        expr: min by (peer) (tieline_peer_up) == 0
        for: 1m
        labels: {severity: critical}
        annotations: {summary: "{{ $labels.peer }} is cut off from at least one of its peers."}
      - alert: TielineSimulatorStalled
        expr: increase(tieline_steps_total[15m]) == 0
        for: 10m
        labels: {severity: critical}
        annotations: {summary: "The simulator runs, but plays no step."}
      - alert: TielineDeadlinesMissed
        expr: |
          max by (peer) (rate(tieline_missed_deadlines_total[5m]))
            > 0.01 * scalar(sum(rate(tieline_steps_total[5m])))
        for: 2m
        labels: {severity: warning}
        annotations: {summary: "More than 1 % of the steps go on without {{ $labels.peer }}."}
      - alert: TielineDecisionsSlow
        expr: |
          histogram_quantile(0.99, sum by (le) (rate(tieline_decision_seconds_bucket{job="tieline-simulator"}[5m]))) > 0.5
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "More than 1 % of the decisions take over half a second."}
      - alert: TielineMessagesRefused
        # Late messages are the trace of a missed deadline, which has its own alert.
        expr: sum by (job, reason) (increase(tieline_refused_messages_total{reason!="stale"}[5m])) > 0
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.job }} refuses messages: {{ $labels.reason }}."}
      - alert: TielineBundleRejected
        expr: increase(tieline_bundle_load_failures_total[15m]) > 0
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.job }} could not load a new bundle, and runs the old one."}
      - alert: TielineBundlesDiffer
        expr: count(count by (bundle) (tieline_bundle_info)) > 1
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "A swap is unfinished, or a process has another bundle."}
