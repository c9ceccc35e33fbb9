# promtool test rules monitoring/alerts.test.yml
# In each test the series are healthy for the first ten minutes.
rule_files: [alerts.yml]
evaluation_interval: 1m

tests:
  - name: the grid overloads, trips and blacks out
    interval: 1m
    input_series:
      - {series: 'tieline_line_loading_ratio{line="4_5_17"}', values: 0.99x10 1.25x5}
      - {series: tieline_line_trips_total, values: 0x10 1x5}
      - {series: tieline_blackouts_total, values: 3x10 4x5}
    promql_expr_test:
      - &silent {expr: ALERTS, eval_time: 10m, exp_samples: []}
    alert_rule_test:
      - alertname: TielineLineOverloaded
        eval_time: 12m
        exp_alerts:
          - exp_labels: {severity: warning, line: "4_5_17"}
            exp_annotations: {summary: "Line 4_5_17 is at 125% of its limit."}
      - alertname: TielineLineTripped
        eval_time: 12m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: "A line has tripped."}
      - alertname: TielineBlackout
        eval_time: 12m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: {summary: "The grid has blacked out."}

  - name: a voltage leaves its band and returns
    interval: 1m
    input_series:
      - {series: 'tieline_voltage_violation_pu{substation="sub_4"}', values: 0x10 0.031x2 0x5}
      - {series: 'tieline_voltage_violation_pu{substation="sub_5"}', values: 0x19}
    promql_expr_test: [*silent]
    alert_rule_test:
      - alertname: TielineVoltageOutOfBand
        eval_time: 12m
        exp_alerts:
          - exp_labels: {severity: warning, substation: sub_4}
            exp_annotations: {summary: "Substation sub_4 is 0.031 pu outside its voltage band."}
      - {alertname: TielineVoltageOutOfBand, eval_time: 16m, exp_alerts: []}

  - name: an agent dies
    interval: 1m
    input_series:
      - {series: 'up{job="tieline-agent", instance="north:9760"}', values: 1x10 0x10}
      - {series: 'up{job="something-else"}', values: 0x20}
      - {series: 'tieline_peer_up{job="tieline-simulator", peer="r0"}', values: 1x10 0x10}
      - {series: 'tieline_peer_up{job="tieline-coordinator", peer="r0"}', values: 1x10 0x10}
      - {series: tieline_steps_total, values: 0+600x20}
      - {series: 'tieline_missed_deadlines_total{peer="r0"}', values: 0+1x10 600+600x10}
    promql_expr_test: [*silent]
    alert_rule_test:
      - alertname: TielineProcessDown
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: critical, job: tieline-agent, instance: "north:9760"}
            exp_annotations: {summary: "tieline-agent at north:9760 does not answer."}
      - alertname: TielinePeerDown
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: critical, peer: r0}
            exp_annotations: {summary: "r0 is cut off from at least one of its peers."}
      - alertname: TielineDeadlinesMissed
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, peer: r0}
            exp_annotations: {summary: "More than 1 % of the steps go on without r0."}

  - name: decisions slow down, and the simulator stops stepping
    interval: 1m
    input_series:
      - {series: 'tieline_decision_seconds_bucket{job="tieline-simulator", le="0.5"}', values: 0+60x10 600x10}
      - {series: 'tieline_decision_seconds_bucket{job="tieline-simulator", le="2.0"}', values: 0+60x21}
      - {series: 'tieline_decision_seconds_bucket{job="tieline-simulator", le="+Inf"}', values: 0+60x21}
      - {series: tieline_steps_total, values: 0+60x21 1260x30}
    promql_expr_test: [*silent]
    alert_rule_test:
      - alertname: TielineDecisionsSlow
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: "More than 1 % of the decisions take over half a second."}
      - alertname: TielineSimulatorStalled
        eval_time: 50m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: {summary: "The simulator runs, but plays no step."}

  - name: a swap goes wrong
    interval: 1m
    input_series:
      - {series: 'tieline_bundle_info{job="tieline-agent", bundle="old", state="in_use"}', values: 1x25}
      - {series: 'tieline_bundle_info{job="tieline-simulator", bundle="old", state="in_use"}', values: 1x25}
      - {series: 'tieline_bundle_info{job="tieline-simulator", bundle="new", state="staged"}', values: _x11 1x14}
      - {series: 'tieline_bundle_load_failures_total{job="tieline-agent"}', values: 0x10 1x14}
      - {series: 'tieline_refused_messages_total{job="tieline-simulator", reason="stale"}', values: 0+1x25}
      - {series: 'tieline_refused_messages_total{job="tieline-simulator", reason="bundle"}', values: 0x10 1+1x14}
    promql_expr_test: [*silent]
    alert_rule_test:
      - alertname: TielineBundleRejected
        eval_time: 12m
        exp_alerts:
          - exp_labels: {severity: warning, job: tieline-agent}
            exp_annotations: {summary: "tieline-agent could not load a new bundle, and runs the old one."}
      - alertname: TielineMessagesRefused
        eval_time: 12m
        exp_alerts:
          - exp_labels: {severity: warning, job: tieline-simulator, reason: bundle}
            exp_annotations: {summary: "tieline-simulator refuses messages: bundle."}
      - alertname: TielineBundlesDiffer
        eval_time: 22m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: "A swap is unfinished, or a process has another bundle."}
