# For `promtool test rules`. Samples are a minute apart. Each test has series that must alert, and near misses that must not.
rule_files: [alerts.yml]

tests:
  - name: failures are summed over replicas, and interruptions and a quiet model's failures do not page
    input_series:
      - series: tower_genai_client_calls_total{instance="1", gen_ai_provider_name="openai", gen_ai_request_model="broken", tower_genai_call_outcome="failed"}
        values: 0+10x30
      - series: tower_genai_client_calls_total{instance="2", gen_ai_provider_name="openai", gen_ai_request_model="broken", tower_genai_call_outcome="success"}
        values: 0+90x30
      - series: tower_genai_client_calls_total{gen_ai_request_model="busy", tower_genai_call_outcome="failed"}
        values: 0+4x30
      - series: tower_genai_client_calls_total{gen_ai_request_model="busy", tower_genai_call_outcome="interrupted"}
        values: 0+96x30
      - series: tower_genai_client_calls_total{gen_ai_request_model="quiet", tower_genai_call_outcome="failed"}
        values: 0x10 3x20
    alert_rule_test:
      - {eval_time: 5m, alertname: ModelCallsFailing}
      - eval_time: 18m
        alertname: ModelCallsFailing
        exp_alerts:
          - exp_labels: {severity: critical, gen_ai_provider_name: openai, gen_ai_request_model: broken}
            exp_annotations: {summary: 10% of calls to broken at openai fail}

  - name: a slow tail alerts once it is over one stream in 20
    input_series:
      - series: gen_ai_client_inference_time_to_first_chunk_seconds_bucket{gen_ai_request_model="slow", le="5.12"}
        values: 0+90x30
      - series: gen_ai_client_inference_time_to_first_chunk_seconds_bucket{gen_ai_request_model="slow", le="10.24"}
        values: 0+100x30
      - series: gen_ai_client_inference_time_to_first_chunk_seconds_bucket{gen_ai_request_model="slow", le="+Inf"}
        values: 0+100x30
      - series: gen_ai_client_inference_time_to_first_chunk_seconds_bucket{gen_ai_request_model="fast", le="2.56"}
        values: 0+96x30
      - series: gen_ai_client_inference_time_to_first_chunk_seconds_bucket{gen_ai_request_model="fast", le="10.24"}
        values: 0+100x30
      - series: gen_ai_client_inference_time_to_first_chunk_seconds_bucket{gen_ai_request_model="fast", le="+Inf"}
        values: 0+100x30
    alert_rule_test:
      - {eval_time: 14m, alertname: ModelFirstChunkSlow}
      - eval_time: 20m
        alertname: ModelFirstChunkSlow
        exp_alerts:
          - exp_labels: {severity: warning, gen_ai_request_model: slow}
            exp_annotations: {summary: One stream in 20 from slow takes over 7.68s to start}

  - name: low quota alerts, and the last reading of a stopped replica does not
    input_series:
      - series: tower_genai_rate_limit_remaining{instance="1", server_address="api", gen_ai_request_model="m", tower_genai_rate_limit_kind="tokens"}
        values: 50x10
      - series: tower_genai_rate_limit_limit{instance="1", server_address="api", gen_ai_request_model="m", tower_genai_rate_limit_kind="tokens"}
        values: 1000x10
      - series: tower_genai_rate_limit_remaining{instance="2", server_address="api", gen_ai_request_model="m", tower_genai_rate_limit_kind="tokens"}
        values: 110x20
      - series: tower_genai_rate_limit_limit{instance="2", server_address="api", gen_ai_request_model="m", tower_genai_rate_limit_kind="tokens"}
        values: 1000x20
    alert_rule_test:
      - {eval_time: 4m, alertname: ModelQuotaLow}
      - eval_time: 10m
        alertname: ModelQuotaLow
        exp_alerts:
          - exp_labels: {severity: warning, server_address: api, gen_ai_request_model: m, tower_genai_rate_limit_kind: tokens}
            exp_annotations: {summary: m at api has 5% of its tokens left}
      - {eval_time: 13m, alertname: ModelQuotaLow}

  - name: a tenant's spend is summed over replicas and across a restart
    input_series:
      - series: tower_genai_client_cost_total{instance="1", tenant="acme"}
        values: 0+0.1x60
      - series: tower_genai_client_cost_total{instance="2", tenant="acme"}
        values: 0+0.1x30 0.1+0.1x29
      - series: tower_genai_client_cost_total{instance="1", tenant="steady"}
        values: 500+0.16x60
    alert_rule_test:
      - eval_time: 60m
        alertname: ModelSpendHigh
        exp_alerts:
          - exp_labels: {severity: warning, tenant: acme}
            exp_annotations: {summary: acme spent $12.00 in an hour}

  - name: unpriced and unreported calls make the bill short, and other calls without a cost do not
    input_series:
      - series: tower_genai_client_calls_total{gen_ai_request_model="short", tower_genai_call_billing="unpriced"}
        values: 0+4x30
      - series: tower_genai_client_calls_total{gen_ai_request_model="short", tower_genai_call_billing="unreported"}
        values: 0+4x30
      - series: tower_genai_client_calls_total{gen_ai_request_model="short", tower_genai_call_billing="priced"}
        values: 0+92x30
      - series: tower_genai_client_calls_total{gen_ai_request_model="whole", tower_genai_call_billing="unreported"}
        values: 0+4x30
      - series: tower_genai_client_calls_total{gen_ai_request_model="whole", tower_genai_call_billing="not_billed"}
        values: 0+32x30
      - series: tower_genai_client_calls_total{gen_ai_request_model="whole", tower_genai_call_billing="elsewhere"}
        values: 0+32x30
      - series: tower_genai_client_calls_total{gen_ai_request_model="whole", tower_genai_call_billing="pending"}
        values: 0+32x30
    alert_rule_test:
      - {eval_time: 14m, alertname: ModelBillIncomplete}
      - eval_time: 20m
        alertname: ModelBillIncomplete
        exp_alerts:
          - exp_labels: {severity: warning, gen_ai_request_model: short}
            exp_annotations: {summary: "8% of calls to short have no price or no usage, so the spend is short"}

  - name: a full budget alerts through a pause in its calls, and not once it has started again
    input_series:
      - series: tower_genai_budget_utilization_ratio{instance="1", tower_genai_budget_name="full"}
        values: 0.5 0.95
      - series: tower_genai_budget_utilization_ratio{instance="2", tower_genai_budget_name="full"}
        values: "0.5"
      - series: tower_genai_budget_utilization_ratio{tower_genai_budget_name="renewed"}
        values: 0.95 0.01
      - series: tower_genai_budget_utilization_ratio{tower_genai_budget_name="roomy"}
        values: 0.89x10
      - series: tower_genai_budget_utilization_ratio{tower_genai_budget_name="paced", tower_genai_budget_limit="calls_per_minute"}
        values: 1x10
    alert_rule_test:
      - eval_time: 10m
        alertname: BudgetNearlySpent
        exp_alerts:
          - exp_labels: {severity: warning, tower_genai_budget_name: full}
            exp_annotations: {summary: The budget full is 95% used}
      - {eval_time: 17m, alertname: BudgetNearlySpent}

  - name: a first refusal alerts, as does a later one, and an old one does not after a gap in the samples
    input_series:
      - series: tower_genai_budget_refusals_total{tower_genai_budget_limit="store_down"}
        values: _x30 1x30
      - series: tower_genai_budget_refusals_total{tower_genai_budget_name="again", tower_genai_budget_limit="usd"}
        values: 1x30 2x30
      - series: tower_genai_budget_refusals_total{tower_genai_budget_name="old", tower_genai_budget_limit="usd"}
        values: 7x5 _x25 7x30
    alert_rule_test:
      - eval_time: 33m
        alertname: BudgetRefusingCalls
        exp_alerts:
          - exp_labels: {severity: warning, tower_genai_budget_limit: store_down}
            exp_annotations: {summary: "Calls were refused by a budget with no name: store_down"}
          - exp_labels: {severity: warning, tower_genai_budget_name: again, tower_genai_budget_limit: usd}
            exp_annotations: {summary: "Calls were refused by again: usd"}
      - {eval_time: 45m, alertname: BudgetRefusingCalls}

  - name: a loss in a process's only export alerts, as does a further loss, and an old one does not
    input_series:
      - series: tower_genai_telemetry_lost_total{tower_genai_telemetry_signal="traces", tower_genai_telemetry_reason="undelivered"}
        values: _x26 3
      - series: tower_genai_telemetry_lost_total{tower_genai_telemetry_signal="traces", tower_genai_telemetry_reason="queue_full"}
        values: 1x30 2x30
      - series: tower_genai_telemetry_lost_total{tower_genai_telemetry_signal="traces", tower_genai_telemetry_reason="refused"}
        values: 7x5 _x25 7x30
    alert_rule_test:
      - eval_time: 33m
        alertname: TelemetryLost
        exp_alerts:
          - exp_labels: {severity: warning, tower_genai_telemetry_signal: traces, tower_genai_telemetry_reason: undelivered}
            exp_annotations: {summary: "Some traces were lost: undelivered"}
          - exp_labels: {severity: warning, tower_genai_telemetry_signal: traces, tower_genai_telemetry_reason: queue_full}
            exp_annotations: {summary: "Some traces were lost: queue_full"}
      - {eval_time: 45m, alertname: TelemetryLost}
