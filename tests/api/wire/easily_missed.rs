//! Parts of a bill that come in an unusual place, or that do not mean what they seem to.

use super::*;

const IMAGES: &str = "https://api.openai.com/v1/images/generations";
const INTERACTIONS: &str = "https://generativelanguage.googleapis.com/v1beta/interactions";
const RERANK: &str = "https://api.cohere.com/v2/rerank";

/// An event with output, after which the sieve is at work.
fn gemini_text() -> Value {
    json!({"modelVersion": "gemini-3-flash", "candidates": [{"content": {"parts": [{"text": "a"}]}}]})
}

fn responses_stream(last: Value) -> Exchange {
    reply(RESPONSES, sse(json!([{"type": "response.output_text.delta", "delta": "a"}, last])))
}

fn completed(response: &Value) -> Value {
    json!({"type": "response.completed", "response": response})
}

#[tokio::test]
async fn only_a_gpt_stream_on_bedrock_has_the_cache_in_its_input() {
    let url = |model, action| format!("https://bedrock-runtime.us-east-1.amazonaws.com/model/{model}/{action}");
    let (gpt, claude) = ("global.openai.gpt-5.6-luna", "us.anthropic.claude-haiku-4-5");
    for (model, stated, in_stream) in
        [(gpt, 92, 92), (gpt, 2, 92), (claude, 92, 182), ("openai.gpt-oss-120b-1:0", 92, 182)]
    {
        let usage =
            json!({"inputTokens": stated, "outputTokens": 3, "cacheReadInputTokens": 60, "cacheWriteInputTokens": 30});
        let events = json!([["messageStop", {"stopReason": "end_turn"}], ["metadata", {"usage": usage}]]);
        let metrics = json!([{"choices": [], "amazon-bedrock-invocationMetrics": {
            "inputTokenCount": stated, "outputTokenCount": 3,
            "cacheReadInputTokenCount": 60, "cacheWriteInputTokenCount": 30,
        }}]);
        for (exchange, input) in [
            (reply(&url(model, "converse-stream"), aws_events(events)), in_stream),
            (reply(&url(model, "invoke-with-response-stream"), aws_chunks(metrics)), in_stream),
            (reply(&url(model, "converse"), json!({"usage": usage})), stated + 90),
        ] {
            assert_eq!(tokens(&exchange.span().await), json!([input, 3]), "{}", exchange.url);
        }
    }
    let own = json!({"prompt_tokens": 92, "completion_tokens": 3, "prompt_tokens_details": {"cached_tokens": 10}});
    let events = aws_chunks(json!([stop(), {"choices": [], "usage": own}]));
    assert_eq!(tokens(&reply(&url(gpt, "invoke-with-response-stream"), events).span().await), json!([92, 3]));
}

#[tokio::test]
async fn bedrocks_total_can_show_that_the_input_holds_the_cache() {
    for model in ["global.openai.gpt-5.6-luna", "application-inference-profile%2Fabc"] {
        for (stated, total) in [(9002, 9032), (2, 9032), (2, 32)] {
            let usage =
                json!({"inputTokens": stated, "outputTokens": 30, "cacheReadInputTokens": 9000, "totalTokens": total});
            let events = json!([["messageStop", {"stopReason": "end_turn"}], ["metadata", {"usage": usage}]]);
            let url = format!("https://bedrock-runtime.us-east-1.amazonaws.com/model/{model}/converse");
            for exchange in [reply(&url, json!({"usage": usage})), reply(&format!("{url}-stream"), aws_events(events))]
            {
                assert_eq!(tokens(&exchange.span().await), json!([9002, 30]), "{} {stated} {total}", exchange.url);
            }
        }
    }
}

#[tokio::test]
async fn reasoning_that_a_gateway_leaves_out_of_its_total_is_output() {
    for (model, output, total, billed) in [
        ("google/gemini-2.5-flash", 20, 120, 220),
        ("xai/grok-4", 20, 120, 220),
        ("Gemini-2.5-Flash", 20, 120, 220),
        ("google/gemini-2.5-flash", 20, 320, 220),
        ("google/gemini-2.5-flash", 220, 320, 220),
        ("qwen3", 190, 290, 190),
    ] {
        let usage = json!({
            "input_tokens": 100, "output_tokens": output, "total_tokens": total,
            "output_tokens_details": {"reasoning_tokens": 200},
        });
        let body = json!({"model": model, "status": "completed", "usage": usage});
        let streamed = chat(sse(json!([stop(), body])));
        for exchange in [chat(body.clone()), streamed, responses_stream(completed(&body)), reply(RESPONSES, body)] {
            assert_eq!(tokens(&exchange.span().await), json!([100, billed]), "{model} {output} {total}");
        }
    }
}

#[tokio::test]
async fn the_request_and_the_host_tell_of_omitted_reasoning_too() {
    let (vercel, gemini) = ("https://ai-gateway.vercel.sh/v1/chat/completions", "google/gemini-2.5-flash");
    for (url, answered, output, total, billed) in [
        (CHAT_URL, None, 20, 120, 220),
        (CHAT_URL, Some("fast"), 20, 120, 220),
        (CHAT_URL, Some(gemini), 300, 400, 300),
        (vercel, Some(gemini), 300, 400, 500),
        (vercel, Some(gemini), 300, 600, 500),
        (vercel, Some(gemini), 20, 120, 220),
        (vercel, Some("openai/gpt-5"), 300, 400, 300),
    ] {
        let usage =
            json!({"prompt_tokens": 100, "completion_tokens": output, "total_tokens": total, "reasoning_tokens": 200});
        let exchange = reply(url, json!({"model": answered, "usage": usage})).to(json!({"model": gemini}));
        assert_eq!(tokens(&exchange.span().await), json!([100, billed]), "{url} {answered:?} {output} {total}");
    }
}

#[tokio::test]
async fn copilot_states_its_charge_in_each_of_its_formats() {
    let charge = json!({"token_details": [{"token_type": "input"}], "total_nano_aiu": 200_000_000});
    let usage = json!({"input_tokens": 8, "output_tokens": 5});
    let body = json!({"status": "completed", "usage": usage, "copilot_usage": charge});
    let messages = json!([
        {"type": "content_block_delta", "delta": {"text": "a"}},
        {"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": usage, "copilot_usage": charge},
    ]);
    for exchange in [
        chat(body.clone()),
        chat(sse(json!([delta("a"), stop(), {"usage": usage}, {"copilot_usage": charge}, "[DONE]"]))),
        reply(RESPONSES, body.clone()),
        responses_stream(completed(&body)),
        responses_stream(json!({"type": "response.completed", "response": {"usage": usage}, "copilot_usage": charge})),
        reply(ANTHROPIC, body.clone()),
        reply(EMBEDDINGS, body.clone()),
        reply(ANTHROPIC, sse(messages)),
    ] {
        assert_eq!(exchange.record().await.cost_usd(), Some(0.002), "{:?}", exchange.frames);
    }
}

#[tokio::test]
async fn zeros_beside_output_are_unreported() {
    let zeros = json!({"input_tokens": 0, "output_tokens": 0, "cost": 0});
    let response = json!({"status": "completed", "output": [{"type": "message"}], "usage": zeros});
    let counted = |count, reason: Value| {
        let mut event = gemini_text();
        event["candidates"][0]["finishReason"] = reason;
        event["usageMetadata"] = json!({"promptTokenCount": count, "candidatesTokenCount": count});
        event
    };
    let mut silent_end = counted(0, json!("STOP"));
    silent_end["candidates"][0]["content"].take();
    let interaction = json!({"event_type": "interaction.completed", "interaction": {
        "status": "completed", "steps": [{"type": "model_output"}],
        "usage": {"total_input_tokens": 0, "total_output_tokens": 0},
    }});
    let converse = json!({"stopReason": "end_turn", "usage": {"inputTokens": 0, "outputTokens": 0}});
    let filtered = json!({"status": "incomplete", "incomplete_details": {"reason": "content_filter"}, "usage": zeros});
    let mut searched = counted(0, json!("STOP"));
    searched["candidates"][0]["groundingMetadata"] = json!({"webSearchQueries": ["tides"]});
    let draw = json!({"model": "gpt-image-1"});
    for exchange in [
        reply(EMBEDDINGS, json!({"data": [{"embedding": [0.5]}], "usage": {"prompt_tokens": 0}})),
        reply(RERANK, json!({"results": [{"index": 0}], "usage": {"total_tokens": 0}})),
        reply(IMAGES, json!({"data": [{}], "usage": zeros})).to(&draw),
        reply(IMAGES, sse(json!([{"type": "image_generation.completed", "usage": zeros}]))).to(&draw),
        chat(sse(json!([delta("a"), {"choices": [{"finish_reason": "content_filter"}], "usage": zeros}]))),
        responses_stream(json!({"type": "response.incomplete", "response": filtered})),
        reply(RESPONSES, json!({"status": "completed", "output": [{"type": "web_search_call"}], "usage": zeros})),
        reply(GEMINI, searched),
        chat(sse(json!([delta("a"), stop(), {"usage": zeros}]))),
        reply(RESPONSES, response.clone()),
        reply(RESPONSES, sse(json!([completed(&response)]))),
        reply(ANTHROPIC, json!({"stop_reason": "end_turn", "usage": zeros})),
        reply(GEMINI, counted(0, json!("STOP"))),
        reply(GEMINI, sse(json!([counted(0, Value::Null), silent_end]))),
        reply(INTERACTIONS, sse(json!([interaction]))),
        reply(CONVERSE, converse),
        reply(COHERE, json!({"finish_reason": "COMPLETE", "usage": {"billed_units": zeros}})),
        reply(OLLAMA, json!({"done": true, "done_reason": "stop", "prompt_eval_count": 0, "eval_count": 0})),
    ] {
        let record = exchange.record().await;
        let seen = (record.items[0].tokens.is_reported(), record.cost_usd(), record.estimate.is_some());
        assert_eq!(seen, (false, None, true), "{:?}", exchange.frames);
    }
}

#[tokio::test]
async fn zeros_are_a_whole_bill_where_no_tokens_are_due() {
    let zeros = json!({"input_tokens": 0, "output_tokens": 0});
    let guarded = json!([
        ["contentBlockDelta", {"delta": {"text": "No."}}],
        ["messageStop", {"stopReason": "guardrail_intervened"}],
        ["metadata", {"usage": {"inputTokens": 0, "outputTokens": 0}}],
    ]);
    let action = "amazon-bedrock-guardrailAction";
    for exchange in [
        reply(CONVERSE, aws_events(guarded)),
        reply(INVOKE, json!({"content": [], "stop_reason": "end_turn", "usage": zeros, action: "INTERVENED"})),
        reply(IMAGES, json!({"data": [{}], "usage": zeros})).to(json!({"model": "dall-e-3"})),
        reply(RERANK, json!({"results": [{}], "meta": {"billed_units": {"input_tokens": 0, "search_units": 1}}})),
        reply(EMBEDDINGS, json!({"data": [], "usage": zeros})),
    ] {
        let record = exchange.record().await;
        assert_eq!((record.is_complete, record.estimate), (true, None), "{:?}", exchange.frames);
    }
}

#[tokio::test]
async fn zeros_for_the_author_of_an_svg_are_unreported() {
    let counts = |count| json!({"input_tokens": count, "output_tokens": count});
    let record = reply(IMAGES, json!({"data": [{}], "usage": counts(2), "svg_usage": counts(0)})).record().await;
    let reported: Vec<_> = record.items.iter().map(|item| item.tokens.is_reported()).collect();
    assert_eq!((reported, record.cost_usd(), record.is_complete), (vec![true, false], None, false));
}

#[tokio::test]
async fn zeros_in_a_body_leave_the_counts_of_bedrocks_headers() {
    let claude = json!({"content": [], "stop_reason": "end_turn", "usage": {"input_tokens": 0, "output_tokens": 0}});
    let nova = json!({"output": {}, "stopReason": "end_turn", "usage": {"inputTokens": 0, "outputTokens": 0}});
    let llama = json!({"generation": "a", "stop_reason": "stop", "prompt_token_count": 0, "generation_token_count": 0});
    for body in [claude, nova, llama, usage(0, 0)] {
        let exchange = reply(INVOKE, body)
            .header("x-amzn-bedrock-input-token-count", "50")
            .header("x-amzn-bedrock-output-token-count", "500");
        assert_eq!(tokens(&exchange.span().await), json!([50, 500]), "{:?}", exchange.frames);
    }
}

#[tokio::test]
async fn later_zeros_erase_no_count_and_leave_later_output_to_an_estimate() {
    let gemini = |input, output, reason: Value| {
        let counts =
            json!({"promptTokenCount": input, "candidatesTokenCount": output, "totalTokenCount": input + output});
        json!({"candidates": [{"finishReason": reason}], "usageMetadata": counts})
    };
    let update = |kind, input, output| {
        let usage = json!({"total_input_tokens": input, "total_output_tokens": output});
        json!({"event_type": kind, "interaction": {"status": "completed", "usage": usage}})
    };
    let counts = |input, output| json!({"input_tokens": input, "output_tokens": output});
    for (url, counted, text, zeros) in [
        (GEMINI, gemini(50, 2, Value::Null), gemini_text(), gemini(0, 0, json!("STOP"))),
        (
            INTERACTIONS,
            update("interaction.status_update", 50, 2),
            json!({"event_type": "step.delta", "delta": {"type": "text", "text": "a"}}),
            update("interaction.completed", 0, 0),
        ),
        (
            ANTHROPIC,
            json!({"type": "message_start", "message": {"usage": counts(50, 2)}}),
            json!({"type": "content_block_delta", "delta": {"text": "a"}}),
            json!({"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": counts(0, 0)}),
        ),
        (CHAT_URL, usage(50, 2), delta("a"), json!({"choices": [{"finish_reason": "stop"}], "usage": counts(0, 0)})),
    ] {
        for (events, is_counted) in [(json!([text, counted, zeros]), true), (json!([counted, text, zeros]), false)] {
            let record = reply(url, sse(events)).record().await;
            let (tokens, estimate) = (record.items[0].tokens, record.estimate.unwrap_or_default());
            assert_eq!((tokens.input_tokens, tokens.output_tokens), (Some(50), Some(2)), "{url}");
            assert_eq!((record.is_complete, estimate.output_tokens == 0), (is_counted, is_counted), "{url}");
        }
    }
}

#[tokio::test]
async fn zeros_from_openrouters_cache_are_free() {
    let exchange = chat(sse(json!([delta("a"), stop(), usage(0, 0)]))).header("x-openrouter-cache-status", "HIT");
    let record = exchange.record().await;
    assert_eq!((record.cost_usd(), record.is_complete), (Some(0.0), true));
}

#[tokio::test]
async fn bedrocks_metrics_replace_a_models_zeros() {
    let metrics = json!({"inputTokenCount": 7, "outputTokenCount": 3});
    let events = json!([delta("a"), usage(0, 0), {"choices": [], "amazon-bedrock-invocationMetrics": metrics}]);
    assert_eq!(tokens(&reply(INVOKE, aws_chunks(events)).span().await), json!([7, 3]));
}

#[tokio::test]
async fn the_author_of_an_svg_is_an_item_of_its_own() {
    let author = json!({"model": "writer", "input_tokens": 20, "output_tokens": 80, "reasoning_tokens": 30});
    let usage = json!({"input_tokens": 2, "output_tokens": 1});
    let call = json!({"type": "image_generation_call", "status": "completed", "svg_usage": author});
    let drawn = json!({"image_gen": {"input_tokens": 5, "output_tokens": 4}});
    let response = json!({"status": "completed", "output": [call], "usage": usage, "tool_usage": drawn});
    let done = json!({"type": "response.output_item.done", "item": call});
    let mut not_repeated = response.clone();
    not_repeated["output"] = json!([]);
    let mut bare = response.clone();
    bare["output"][0]["svg_usage"].take();
    let all = [json!([null, 2, 1]), json!(["svg_authoring", 20, 80]), json!(["image_generation", 5, 4])];
    for (exchange, count) in [
        (reply(IMAGES, json!({"data": [{}], "usage": usage, "svg_usage": author})), 2),
        (reply(IMAGES, sse(json!([{"type": "image_generation.completed", "usage": usage, "svg_usage": author}]))), 2),
        (reply(RESPONSES, sse(json!([done, completed(&response)]))), 3),
        (reply(RESPONSES, sse(json!([done, completed(&not_repeated)]))), 3),
        (reply(RESPONSES, sse(json!([done, completed(&bare)]))), 3),
        (reply(RESPONSES, response), 3),
    ] {
        let items = exchange.record().await.items;
        let seen: Vec<_> =
            items.iter().map(|it| json!([it.charge, it.tokens.input_tokens, it.tokens.output_tokens])).collect();
        assert_eq!((&seen[..], items[1].model.as_deref()), (&all[..count], Some("writer")));
    }
}

#[tokio::test]
async fn the_image_tools_cache_reads_have_a_modality() {
    let cached = json!({"cached_image_tokens": 30, "cached_text_tokens": 10});
    let drawn = json!({"input_tokens": 50, "output_tokens": 4, "cached_tokens": 40, "cached_tokens_details": cached});
    let body = json!({"usage": {"input_tokens": 2, "output_tokens": 1}, "tool_usage": {"image_gen": drawn}});
    let tokens = reply(RESPONSES, body).record().await.items[1].tokens;
    assert_eq!((tokens.cache_read_tokens, tokens.image.cache_read, tokens.text.cache_read), (Some(40), 30, 10));
}

#[tokio::test]
async fn twelve_hour_cache_writes_are_a_share_that_must_be_possible() {
    for (written, kept) in [(60_u64, Some(60)), (1 << 40, None)] {
        let lifetimes = json!({"ttl_12h_tokens": written, "ttl_30m_tokens": 20});
        let details = json!({"cache_write_tokens": 80, "cache_write_tokens_details": lifetimes});
        let body = json!({"usage": {"input_tokens": 100, "output_tokens": 1, "input_tokens_details": details}});
        for exchange in [responses_stream(completed(&body)), reply(RESPONSES, body.clone()), chat(body)] {
            assert_eq!(exchange.record().await.items[0].tokens.cache_write_12h_tokens, kept);
        }
    }
}

#[tokio::test]
async fn any_event_of_an_interaction_can_have_the_usage_so_far() {
    let usage = json!({"total_input_tokens": 10, "total_output_tokens": 2});
    for event in [
        json!({"event_type": "interaction.status_update", "status": "in_progress", "usage": usage}),
        json!({"event_type": "interaction.in_progress", "interaction": {"usage": usage}}),
        json!({"event_type": "step.stop", "usage": usage, "step_usage": {"total_output_tokens": 1}}),
        json!({"event_type": "interaction.cancelled", "usage": usage}),
    ] {
        let text = json!({"event_type": "step.delta", "delta": {"type": "text", "text": "a"}});
        let exchange = reply(INTERACTIONS, sse(json!([text, event])));
        let record = exchange.record().await;
        assert_eq!((record.items[0].tokens.input_tokens, record.items[0].tokens.output_tokens), (Some(10), Some(2)));
        assert_eq!(record.is_complete, event["event_type"] == "interaction.cancelled");
    }
}

#[tokio::test]
async fn a_search_that_gemini_shows_as_a_tool_call_counts_once() {
    let usage = json!({"promptTokenCount": 10, "candidatesTokenCount": 1});
    for (tool, grounded, searches) in [
        ("GOOGLE_SEARCH_WEB", json!([]), 2),
        ("GOOGLE_SEARCH_IMAGE", json!(["tides", "ferries"]), 3),
        ("FILE_SEARCH", json!([]), 0),
    ] {
        let parts = json!([{"toolCall": {"toolType": tool, "args": {"queries": ["tides", "", "quays"]}}}]);
        let end = json!({"finishReason": "STOP", "groundingMetadata": {"webSearchQueries": grounded}});
        let mut whole = json!({"modelVersion": "gemini-3-flash", "candidates": [end], "usageMetadata": usage});
        let events = sse(json!([gemini_text(), {"candidates": [{"content": {"parts": parts}}]}, whole]));
        whole["candidates"][0]["content"] = json!({"parts": parts});
        for exchange in [reply(GEMINI, events), reply(GEMINI, whole)] {
            assert_eq!(exchange.record().await.items[0].units.web_searches, searches, "{tool}");
        }
    }
}

#[tokio::test]
async fn an_interactions_searches_count_once_whether_its_count_or_its_step_is_first() {
    let step = json!({"event_type": "step.delta", "delta": {
        "type": "google_search_call", "arguments": {"queries": ["tides", "quays"]},
    }});
    for (stated, is_first, searches) in [(2, true, 2), (1, true, 2), (3, true, 3), (2, false, 2), (1, false, 1)] {
        let usage =
            json!({"total_input_tokens": 10, "grounding_tool_count": [{"type": "google_search", "count": stated}]});
        let update = json!({"event_type": "interaction.status_update", "usage": usage});
        let events = if is_first { json!([update, step]) } else { json!([step, update]) };
        assert_eq!(reply(INTERACTIONS, sse(events)).record().await.items[0].units.web_searches, searches);
    }
}

#[tokio::test]
async fn an_interaction_that_fails_before_any_total_has_the_sum_of_its_steps() {
    let share = json!({"total_input_tokens": 10, "total_output_tokens": 2, "total_thought_tokens": 1});
    let text = json!({"event_type": "step.delta", "delta": {"type": "text", "text": "a"}});
    let stop = json!({"event_type": "step.stop", "step_usage": share});
    let events = json!([text, stop, text, stop, {"event_type": "error", "error": {"code": "unavailable"}}]);
    let record = reply(INTERACTIONS, sse(events)).record().await;
    let tokens = record.items[0].tokens;
    assert_eq!((tokens.input_tokens, tokens.output_tokens, record.is_complete), (Some(20), Some(6), false));
}
