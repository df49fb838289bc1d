# Alert rules for ibexd. They expect a scrape job named "ibexd"; see docs/alerts.md.
#
# A labelled counter appears with its first count, which increase() cannot see. Rules that must
# fire on a single event therefore also look for a series that is new in an instance that is not.
groups:
  - name: ibexd
    rules:
      - alert: IbexdDown
        expr: up{job="ibexd"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "ibexd on {{ $labels.instance }} does not answer"

      - alert: IbexdRequestsFailing
        expr: |
          sum by (agent) (rate(ibex_proxy_requests_total{outcome=~"error|incomplete"}[5m]))
            / sum by (agent) (rate(ibex_proxy_requests_total{outcome!="refused"}[5m])) > 0.05
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "Over 5% of the requests of {{ $labels.agent }} fail or are cut short"

      - alert: IbexdRepliesFailClosed
        expr: |
          sum by (agent, outcome) (
            increase(ibex_proxy_requests_total{outcome=~"blocked|overflow"}[10m]) > 0
            or (
              ibex_proxy_requests_total{outcome=~"blocked|overflow"}
                unless ibex_proxy_requests_total offset 10m
            ) and on (job, instance) up offset 10m == 1
          ) > 0
        labels: {severity: warning}
        annotations:
          summary: "The guard ended replies of {{ $labels.agent }}: {{ $labels.outcome }}"

      - alert: IbexdStageSkipped
        expr: |
          sum by (stage) (
            increase(ibex_proxy_response_pipeline_stage_fail_open_total[10m]) > 0
            or (
              ibex_proxy_response_pipeline_stage_fail_open_total
                unless ibex_proxy_response_pipeline_stage_fail_open_total offset 10m
            ) and on (job, instance) up offset 10m == 1
          ) > 0
        labels: {severity: warning}
        annotations:
          summary: "Replies went out without the stage {{ $labels.stage }}"

      - alert: IbexdRepliesFlagged
        expr: |
          sum by (agent, name) (
            increase(ibex_proxy_reviews_total{result="flag"}[10m]) > 0
            or (
              ibex_proxy_reviews_total{result="flag"}
                unless ibex_proxy_reviews_total offset 10m
            ) and on (job, instance) up offset 10m == 1
          ) > 0
        labels: {severity: warning}
        annotations:
          summary: "The review {{ $labels.name }} flagged replies of {{ $labels.agent }}"

      - alert: IbexdReviewsFailing
        expr: |
          sum by (agent, name) (rate(ibex_proxy_reviews_total{result="error"}[15m]))
            / sum by (agent, name) (rate(ibex_proxy_reviews_total[15m])) > 0.25
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The review {{ $labels.name }} of {{ $labels.agent }} often gives no verdict"

      - alert: IbexdLogDroppingRecords
        expr: sum by (instance) (increase(ibex_proxy_log_dropped_records_total[10m])) > 0
        labels: {severity: critical}
        annotations:
          summary: "The log on {{ $labels.instance }} is losing records; check its disk"

      - alert: IbexdHoldingDelaysText
        expr: |
          histogram_quantile(
            0.95, sum by (agent, le) (rate(ibex_proxy_first_text_held_seconds_bucket[10m]))
          ) > 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Holding adds over a second to the first text of {{ $labels.agent }}"
