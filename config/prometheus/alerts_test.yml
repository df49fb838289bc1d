# promtool test rules alerts_test.yml
rule_files: [alerts.yml]

tests:
  - name: one missed scrape is not an outage
    interval: 1m
    input_series:
      - series: up{job="ibexd", instance="a"}
        values: 1 0 1 0 0 0 0
    alert_rule_test:
      - eval_time: 2m
        alertname: IbexdDown
        exp_alerts: []
      - eval_time: 6m
        alertname: IbexdDown
        exp_alerts:
          - exp_labels: {severity: critical, job: ibexd, instance: a}
            exp_annotations:
              summary: "ibexd on a does not answer"

  - name: failures count as a share of each agent's requests
    interval: 1m
    input_series:
      - series: ibex_proxy_requests_total{agent="sick", outcome="ok"}
        values: 0+90x30
      - series: ibex_proxy_requests_total{agent="sick", outcome="incomplete"}
        values: 0+10x30
      - series: ibex_proxy_requests_total{agent="well", outcome="ok"}
        values: 0+990x30
      - series: ibex_proxy_requests_total{agent="well", outcome="error"}
        values: 0+10x30
    alert_rule_test:
      - eval_time: 5m
        alertname: IbexdRequestsFailing
        exp_alerts: []
      - eval_time: 20m
        alertname: IbexdRequestsFailing
        exp_alerts:
          - exp_labels: {severity: critical, agent: sick}
            exp_annotations:
              summary: "Over 5% of the requests of sick fail or are cut short"

  - name: the first block fires, and so does a later one, but an old count does not
    interval: 1m
    input_series:
      - series: up
        values: 1x60
      - series: ibex_proxy_requests_total{agent="support", outcome="blocked"}
        values: _x15 1x25 2x10
      - series: ibex_proxy_requests_total{agent="support", outcome="overflow"}
        values: 4x60
    alert_rule_test:
      - eval_time: 5m
        alertname: IbexdRepliesFailClosed
        exp_alerts: []
      - eval_time: 16m
        alertname: IbexdRepliesFailClosed
        exp_alerts:
          - exp_labels: {severity: warning, agent: support, outcome: blocked}
            exp_annotations:
              summary: "The guard ended replies of support: blocked"
      - eval_time: 35m
        alertname: IbexdRepliesFailClosed
        exp_alerts: []
      - eval_time: 45m
        alertname: IbexdRepliesFailClosed
        exp_alerts:
          - exp_labels: {severity: warning, agent: support, outcome: blocked}
            exp_annotations:
              summary: "The guard ended replies of support: blocked"

  - name: a skipped stage fires for ten minutes
    interval: 1m
    input_series:
      - series: up
        values: 1x60
      - series: ibex_proxy_response_pipeline_stage_fail_open_total{stage="tone"}
        values: _x15 1x25 2x10
    alert_rule_test:
      - eval_time: 16m
        alertname: IbexdStageSkipped
        exp_alerts:
          - exp_labels: {severity: warning, stage: tone}
            exp_annotations:
              summary: "Replies went out without the stage tone"
      - eval_time: 35m
        alertname: IbexdStageSkipped
        exp_alerts: []
      - eval_time: 45m
        alertname: IbexdStageSkipped
        exp_alerts:
          - exp_labels: {severity: warning, stage: tone}
            exp_annotations:
              summary: "Replies went out without the stage tone"

  - name: flags fire and passes do not
    interval: 1m
    input_series:
      - series: up
        values: 1x60
      - series: ibex_proxy_reviews_total{agent="support", name="tone", result="flag"}
        values: _x15 1x25 2x10
      - series: ibex_proxy_reviews_total{agent="support", name="tone", result="pass"}
        values: 0+5x60
    alert_rule_test:
      - eval_time: 16m
        alertname: IbexdRepliesFlagged
        exp_alerts:
          - exp_labels: {severity: warning, agent: support, name: tone}
            exp_annotations:
              summary: "The review tone flagged replies of support"
      - eval_time: 35m
        alertname: IbexdRepliesFlagged
        exp_alerts: []
      - eval_time: 45m
        alertname: IbexdRepliesFlagged
        exp_alerts:
          - exp_labels: {severity: warning, agent: support, name: tone}
            exp_annotations:
              summary: "The review tone flagged replies of support"

  - name: a dead judge fires and a rare error does not
    interval: 1m
    input_series:
      - series: ibex_proxy_reviews_total{agent="support", name="dead", result="error"}
        values: 0+1x30
      - series: ibex_proxy_reviews_total{agent="support", name="tone", result="error"}
        values: 0+1x30
      - series: ibex_proxy_reviews_total{agent="support", name="tone", result="pass"}
        values: 0+9x30
    alert_rule_test:
      - eval_time: 25m
        alertname: IbexdReviewsFailing
        exp_alerts:
          - exp_labels: {severity: warning, agent: support, name: dead}
            exp_annotations:
              summary: "The review dead of support often gives no verdict"

  - name: one lost record fires
    interval: 1m
    input_series:
      - series: ibex_proxy_log_dropped_records_total{instance="a", type="text"}
        values: 0x10 1x10
    alert_rule_test:
      - eval_time: 9m
        alertname: IbexdLogDroppingRecords
        exp_alerts: []
      - eval_time: 12m
        alertname: IbexdLogDroppingRecords
        exp_alerts:
          - exp_labels: {severity: critical, instance: a}
            exp_annotations:
              summary: "The log on a is losing records; check its disk"

  - name: long holds fire and short ones do not
    interval: 1m
    input_series:
      - series: ibex_proxy_first_text_held_seconds_bucket{agent="slow", le="1.0"}
        values: 0+5x30
      - series: ibex_proxy_first_text_held_seconds_bucket{agent="slow", le="2.5"}
        values: 0+10x30
      - series: ibex_proxy_first_text_held_seconds_bucket{agent="slow", le="+Inf"}
        values: 0+10x30
      - series: ibex_proxy_first_text_held_seconds_bucket{agent="quick", le="1.0"}
        values: 0+10x30
      - series: ibex_proxy_first_text_held_seconds_bucket{agent="quick", le="2.5"}
        values: 0+10x30
      - series: ibex_proxy_first_text_held_seconds_bucket{agent="quick", le="+Inf"}
        values: 0+10x30
    alert_rule_test:
      - eval_time: 25m
        alertname: IbexdHoldingDelaysText
        exp_alerts:
          - exp_labels: {severity: warning, agent: slow}
            exp_annotations:
              summary: "Holding adds over a second to the first text of slow"
