# The thresholds are starting points. Each window holds several exports at the default interval of a minute.
groups:
  - name: tower-genai
    rules:
      - alert: ModelCallsFailing
        # The second condition keeps a few failures of a quiet model from paging anyone.
        expr: |
          sum by (gen_ai_provider_name, gen_ai_request_model) (increase(tower_genai_client_calls_total{tower_genai_call_outcome="failed"}[10m]))
            / sum by (gen_ai_provider_name, gen_ai_request_model) (increase(tower_genai_client_calls_total[10m])) > 0.05
          and
          sum by (gen_ai_provider_name, gen_ai_request_model) (increase(tower_genai_client_calls_total{tower_genai_call_outcome="failed"}[10m])) >= 5
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value | humanizePercentage }} of calls to {{ $labels.gen_ai_request_model }} at {{ $labels.gen_ai_provider_name }} fail"

      - alert: ModelFirstChunkSlow
        expr: |
          histogram_quantile(0.95, sum by (le, gen_ai_request_model) (rate(gen_ai_client_inference_time_to_first_chunk_seconds_bucket[10m]))) > 5
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "One stream in 20 from {{ $labels.gen_ai_request_model }} takes over {{ $value | humanizeDuration }} to start"

      - alert: ModelQuotaLow
        # The short window drops the last reading of a replica that has stopped or is idle.
        expr: |
          min by (server_address, gen_ai_request_model, tower_genai_rate_limit_kind) (
            last_over_time(tower_genai_rate_limit_remaining[2m]) / last_over_time(tower_genai_rate_limit_limit[2m])
          ) < 0.1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.gen_ai_request_model }} at {{ $labels.server_address }} has {{ $value | humanizePercentage }} of its {{ $labels.tower_genai_rate_limit_kind }} left"

      - alert: ModelSpendHigh
        expr: sum by (tenant) (increase(tower_genai_client_cost_total[1h])) > 10
        labels: {severity: warning}
        annotations:
          summary: '{{ or $labels.tenant "The application" }} spent ${{ printf "%.2f" $value }} in an hour'

      - alert: ModelBillIncomplete
        expr: |
          sum by (gen_ai_request_model) (increase(tower_genai_client_calls_total{tower_genai_call_billing=~"unpriced|unreported"}[1h]))
            / sum by (gen_ai_request_model) (increase(tower_genai_client_calls_total[1h])) > 0.05
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of calls to {{ $labels.gen_ai_request_model }} have no price or no usage, so the spend is short"

      - alert: BudgetNearlySpent
        # A budget has a reading only just after a call, so the window bridges the pauses between calls.
        # A rate that paces its calls is meant to be full.
        expr: |
          max by (tower_genai_budget_name) (
            last_over_time(tower_genai_budget_utilization_ratio{tower_genai_budget_limit!~".*_per_minute"}[15m])
          ) > 0.9
        labels: {severity: warning}
        annotations:
          summary: "The budget {{ $labels.tower_genai_budget_name }} is {{ $value | humanizePercentage }} used"

      # In the next two, a series starts with its first event, which `increase` misses. So a new series counts in full.
      - alert: BudgetRefusingCalls
        expr: |
          sum by (tower_genai_budget_name, tower_genai_budget_limit) (
            (last_over_time(tower_genai_budget_refusals_total[10m]) unless last_over_time(tower_genai_budget_refusals_total[1d] offset 10m))
            or increase(tower_genai_budget_refusals_total[10m])
          ) > 0
        labels: {severity: warning}
        annotations:
          summary: 'Calls were refused by {{ or $labels.tower_genai_budget_name "a budget with no name" }}: {{ $labels.tower_genai_budget_limit }}'

      - alert: TelemetryLost
        expr: |
          sum by (tower_genai_telemetry_signal, tower_genai_telemetry_reason) (
            (last_over_time(tower_genai_telemetry_lost_total[10m]) unless last_over_time(tower_genai_telemetry_lost_total[1d] offset 10m))
            or increase(tower_genai_telemetry_lost_total[10m])
          ) > 0
        labels: {severity: warning}
        annotations:
          summary: "Some {{ $labels.tower_genai_telemetry_signal }} were lost: {{ $labels.tower_genai_telemetry_reason }}"
