//! Token arithmetic, and usage in streams.

use super::*;

/// Input, output, cache reads, cache writes and reasoning.
async fn counts(exchange: Exchange) -> Value {
    let span = exchange.span().await;
    let names = ["input", "output", "cache_read.input", "cache_write.input", "reasoning.output"];
    names.iter().map(|name| span.get(&format!("gen_ai.usage.{name}_tokens"))).collect()
}

#[tokio::test]
async fn anthropic_and_bedrock_leave_the_cache_out_of_the_input() {
    let anthropic = json!({
        "input_tokens": 1, "output_tokens": 5, "cache_read_input_tokens": 20, "cache_creation_input_tokens": 300,
        "cache_creation": {"ephemeral_5m_input_tokens": 100, "ephemeral_1h_input_tokens": 200},
    });
    let bedrock = json!({
        "inputTokens": 1, "outputTokens": 5, "cacheReadInputTokens": 20, "cacheReadInputTokenCount": 20,
        "cacheWriteInputTokenCount": 300, "totalTokens": 326,
    });
    for (url, usage) in [(ANTHROPIC, anthropic), (CONVERSE, bedrock)] {
        assert_eq!(counts(reply(url, json!({"usage": usage}))).await, json!([321, 5, 20, 300, null]));
    }
}

#[tokio::test]
async fn anthropics_compaction_is_added_and_its_advisor_is_not() {
    let step = |kind, count| json!({"type": kind, "input_tokens": count, "output_tokens": count});
    let iterations = [step("compaction", 100), step("advisor_message", 1000), step("message", 1)];
    let body = json!({"usage": {"input_tokens": 1, "output_tokens": 1, "iterations": iterations}});
    let recorder = Recorder::new();
    reply(ANTHROPIC, body).play(&recorder).await;
    let span = recorder.span("chat m");
    assert_eq!((tokens(&span), span.get("gen_ai.conversation.compacted")), (json!([101, 101]), json!(true)));
}

#[tokio::test]
async fn chat_completions_add_only_what_the_total_shows_to_be_missing() {
    let reasoning = json!({"reasoning_tokens": 8});
    for (more, expected) in [
        (json!({"prompt_tokens_details": {"cached_tokens": 30}}), json!([50, 10, 30, null, null])),
        (json!({"prompt_cache_hit_tokens": 30, "prompt_cache_miss_tokens": 20}), json!([50, 10, 30, null, null])),
        (json!({"completion_tokens_details": reasoning, "total_tokens": 60}), json!([50, 10, null, null, 8])),
        (json!({"completion_tokens_details": reasoning, "total_tokens": 68}), json!([50, 18, null, null, 8])),
        (json!({"prompt_tokens_details": {"audio_tokens": 9}, "total_tokens": 69}), json!([59, 10, null, null, null])),
    ] {
        let mut body = usage(50, 10);
        body["usage"].as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
        assert_eq!(counts(chat(body)).await, expected);
    }
    let only_reasoning = json!({"prompt_tokens": 50, "completion_tokens_details": reasoning, "total_tokens": 58});
    assert_eq!(counts(chat(json!({"usage": only_reasoning}))).await, json!([50, 8, null, null, 8]));
}

#[tokio::test]
async fn gemini_adds_thoughts_and_tool_prompts_but_not_its_cache() {
    for (usage, expected) in [
        (
            json!({"promptTokenCount": 9, "cachedContentTokenCount": 4, "candidatesTokenCount": 2}),
            json!([9, 2, 4, null, null]),
        ),
        (json!({"promptTokenCount": 9, "thoughtsTokenCount": 3}), json!([9, 3, null, null, 3])),
        (
            json!({"toolUsePromptTokenCount": 1, "candidatesTokenCount": 2, "thoughtsTokenCount": 3}),
            json!([1, 5, null, null, 3]),
        ),
    ] {
        assert_eq!(counts(reply(GEMINI, json!({"usageMetadata": usage}))).await, expected);
    }
    let stream = sse(json!([
        {"usageMetadata": {"promptTokenCount": 9, "candidatesTokenCount": 2, "totalTokenCount": 11}},
        {"usageMetadata": {"promptTokenCount": 8, "thoughtsTokenCount": 5, "totalTokenCount": 13}},
        {"candidates": [{"finishReason": 1}], "usageMetadata": {}},
    ]));
    assert_eq!(counts(reply(GEMINI, stream)).await, json!([8, 5, null, null, 5]));
}

#[tokio::test]
async fn modalities_are_counted_where_they_are_reported() {
    let gemini = json!({"usageMetadata": {
        "promptTokenCount": 9, "candidatesTokenCount": 4, "candidatesTokensDetails": [{"modality": 4, "tokenCount": 4}],
        "promptTokensDetails": [{"modality": "TEXT", "tokenCount": 2}, {"modality": "IMAGE", "tokenCount": 7}],
    }});
    let openai = json!({"usage": {
        "prompt_tokens": 9, "completion_tokens": 4, "prompt_tokens_details": {"text_tokens": 2, "image_tokens": 7},
        "completion_tokens_details": {"audio_tokens": 4},
    }});
    for exchange in [reply(GEMINI, gemini), chat(openai)] {
        exchange.span().await.assert(json!({
            "gen_ai.usage.text.input_tokens": 2, "gen_ai.usage.image.input_tokens": 7,
            "gen_ai.usage.audio.output_tokens": 4, "gen_ai.usage.audio.input_tokens": null,
        }));
    }
}

#[tokio::test]
async fn counts_that_cannot_be_are_left_out() {
    for bad in ["-1", "1.5", "9223372036854775808", "1e400", "\"many\"", "NaN"] {
        let body = format!(r#"{{"usage": {{"prompt_tokens": {bad}, "completion_tokens": 2.0}}}}"#);
        assert_eq!(tokens(&chat(body).span().await), json!([null, 2]), "{bad}");
    }
    let body = json!({"usage": {"input_tokens": i64::MAX, "cache_read_input_tokens": i64::MAX, "output_tokens": "2"}});
    assert_eq!(tokens(&reply(ANTHROPIC, body).span().await), json!([null, null]));
}

#[tokio::test]
async fn the_last_value_of_each_count_wins_wherever_it_comes() {
    let groq = json!({"choices": [], "x_groq": {"usage": {"prompt_tokens": 5, "completion_tokens": 2}}});
    let partial = json!({"usage": {"prompt_tokens": null, "completion_tokens": 2}});
    for events in [
        json!([delta("a"), usage(9, 9), stop(), usage(5, 2), {"choices": [], "usage": null}, "[DONE]"]),
        json!([delta("a"), usage(5, 1), stop(), partial, "[DONE]"]),
        json!([delta("a"), stop(), groq, groq, "[DONE]"]),
    ] {
        assert_eq!(tokens(&chat(sse(events)).span().await), json!([5, 2]));
    }
}

#[tokio::test]
async fn every_end_of_a_responses_stream_has_usage() {
    for (status, reason, error) in
        [("completed", "stop", None), ("incomplete", "length", None), ("failed", "error", Some("oops"))]
    {
        let response = json!({
            "status": status, "usage": {"input_tokens": 5, "output_tokens": 2},
            "incomplete_details": {"reason": "max_output_tokens"}, "error": error.map(|code| json!({"code": code})),
        });
        let events = json!([{"type": format!("response.{status}"), "response": response}]);
        let span = reply(RESPONSES, sse(events)).span().await;
        assert_eq!((tokens(&span), span.get(REASONS)), (json!([5, 2]), json!([reason])));
        assert_eq!(span.error_type().as_deref(), error);
    }
}

#[tokio::test]
async fn no_usage_is_not_zero() {
    let recorder = Recorder::new();
    chat(sse(json!([delta("a"), stop(), "[DONE]"]))).play(&recorder).await;
    assert_eq!(tokens(&recorder.only_span()), json!([null, null]));
    assert!(recorder.metric("gen_ai.client.inference.usage.input_tokens").is_empty());
}

#[tokio::test]
async fn bedrocks_headers_fill_in_what_the_body_lacks() {
    let exchange = reply(INVOKE, json!({"output": {}, "usage": {"inputTokens": 5}}))
        .header("x-amzn-bedrock-input-token-count", "99")
        .header("x-amzn-bedrock-output-token-count", "2");
    assert_eq!(tokens(&exchange.span().await), json!([5, 2]));
}

#[tokio::test]
async fn a_stated_cost_is_recorded() {
    let with = |key: &str, cost| chat(json!({"usage": {"prompt_tokens": 1, "completion_tokens": 1, key: cost}}));
    for exchange in [
        with("cost", json!(0.5)),
        with("cost", json!({"total_cost": 0.5})),
        with("cost_in_usd_ticks", json!(5_000_000_000_u64)),
        chat(usage(1, 1)).header("x-litellm-response-cost", "0.5"),
    ] {
        exchange.span().await.assert(json!({"tower_genai.cost.usd": 0.5}));
    }
}

#[tokio::test]
async fn zeros_that_only_fill_a_field_erase_no_count() {
    let events = json!([delta("a"), usage(0, 0), stop(), usage(5, 2), usage(0, 0), "[DONE]"]);
    assert_eq!(tokens(&chat(sse(events)).span().await), json!([5, 2]));
    assert_eq!(tokens(&chat(usage(0, 0)).span().await), json!([0, 0]));
    for (cached, expected) in [(0, json!([8, 2, 3, null, null])), (8, json!([8, 2, 8, null, null]))] {
        let events = json!([
            {"type": "message_start", "message": {"usage": {"input_tokens": 5, "cache_read_input_tokens": 3}}},
            {"type": "message_delta", "usage": {"input_tokens": 0, "cache_read_input_tokens": cached, "output_tokens": 2}},
        ]);
        assert_eq!(counts(reply(ANTHROPIC, sse(events))).await, expected);
    }
}

#[tokio::test]
async fn ollama_and_mistral_have_their_own_names_for_cache_reads() {
    let ollama = json!({"done": true, "prompt_eval_count": 9, "prompt_eval_cached_count": 4, "eval_count": 2});
    let mistral = json!({"prompt_tokens": 9, "completion_tokens": 2, "prompt_token_details": {"cached_tokens": 4}});
    for exchange in [reply(OLLAMA, ollama), chat(json!({"usage": mistral}))] {
        assert_eq!(counts(exchange).await, json!([9, 2, 4, null, null]));
    }
}

#[tokio::test]
async fn a_zero_under_one_spelling_hides_no_count_under_another() {
    let (zero, count) = (r#""prompt_tokens_details":{"cached_tokens":0}"#, r#""cache_read_input_tokens":30"#);
    for (first, second) in [(zero, count), (count, zero)] {
        let body = format!(r#"{{"usage":{{"prompt_tokens":50,"completion_tokens":10,{first},{second}}}}}"#);
        assert_eq!(counts(chat(body)).await, json!([50, 10, 30, null, null]));
    }
}

#[tokio::test]
async fn escaped_text_with_no_spaces_is_estimated_as_text_and_escaped_base64_is_not() {
    let estimate = async |piece: &str| {
        let content = piece.repeat(600_000 / piece.len());
        let request = format!(r#"{{"model":"m","messages":[{{"role":"user","content":"{content}"}}]}}"#);
        let exchange = chat(sse(json!([delta("Hi"), stop(), "[DONE]"]))).to(request);
        exchange.record().await.estimate.unwrap().input_tokens
    };
    let prose = estimate("words ").await;
    assert_eq!(estimate(r"\u4e2d").await, prose);
    assert!(estimate(r"iVBORw0KGgoAAAANSUhEUg\u002BAA").await < prose / 20);
}
