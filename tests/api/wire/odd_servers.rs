//! Servers that bend their format: each kind of oddity, in every format and framing that can have it.

use tower_genai::Conventions;

use super::*;

/// The span, which must be the same whether the reply comes whole or byte by byte.
async fn span(exchange: Exchange) -> Span {
    let (whole, cut) = (exchange.span().await, exchange.cut(|| 1).span().await);
    assert_eq!((tokens(&whole), whole.error_type()), (tokens(&cut), cut.error_type()));
    whole
}

fn messages_events() -> Value {
    json!([
        {"type": "message_start", "message": {"usage": {"input_tokens": 5, "output_tokens": 1}}},
        {"type": "content_block_delta", "delta": {"text": "a"}},
        {"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": {"output_tokens": 2}},
        {"type": "message_stop"},
    ])
}

fn gemini_reply() -> Value {
    json!({"candidates": [{"finishReason": "STOP"}], "usageMetadata": {"promptTokenCount": 5, "candidatesTokenCount": 2}})
}

#[tokio::test]
async fn a_finish_reason_can_be_the_only_sign_of_a_failure() {
    let chunk = json!({"choices": [{"delta": {}, "finish_reason": "network_error"}]});
    let explained = json!({"choices": [{"finish_reason": "error", "error": {"code": "busy"}}]});
    for (exchange, expected) in [
        (chat(sse(json!([delta("a"), chunk, "[DONE]"]))), Some("network_error")),
        (chat(explained), Some("busy")),
        (reply(COHERE, json!({"finish_reason": "ERROR"})), Some("provider_error")),
        (reply(ANTHROPIC, json!({"stop_reason": "error"})), Some("provider_error")),
        (reply(OLLAMA, json!({"done": true, "done_reason": "error"})), Some("provider_error")),
        (reply(ANTHROPIC, json!({"stop_reason": "pause_turn"})), None),
    ] {
        assert_eq!(span(exchange).await.error_type().as_deref(), expected);
    }
}

#[tokio::test]
async fn an_error_line_a_refusing_body_and_a_page_are_failures() {
    let (line, refusal) = ("error: {\"code\": 400}\n\n", json!({"success": false, "code": 401, "msg": "no"}));
    for before in [String::new(), sse(json!([delta("a")])), format!("data: {}\n", delta("a"))] {
        assert_eq!(span(chat(format!("{before}{line}data: [DONE]\n\n"))).await.error_type().as_deref(), Some("400"));
    }
    assert_eq!(span(chat(sse(json!([delta("a"), refusal, "[DONE]"])))).await.error_type().as_deref(), Some("401"));
    for url in [CHAT_URL, RESPONSES, ANTHROPIC, GEMINI, EMBEDDINGS, OLLAMA] {
        assert_eq!(span(reply(url, refusal.clone())).await.error_type().as_deref(), Some("401"));
        let page = reply(url, "\n<!doctype html>\ndata: x\n\n");
        assert_eq!(span(page).await.error_type().as_deref(), Some("unexpected_html"));
    }
}

#[tokio::test]
async fn an_answer_is_whole_once_its_usage_has_come() {
    let (messages, chunks) = (sse(messages_events()), aws_chunks(messages_events()));
    for exchange in [
        chat(sse(json!([delta("a"), stop(), usage(5, 2)])) + "data: [DO"),
        chat(sse(json!([delta("a"), usage(5, 2)]))),
        reply(ANTHROPIC, &messages[..messages.len() - 9]),
        reply(INVOKE, chunks[..chunks.len() - 9].to_vec()),
    ] {
        assert!(exchange.record().await.is_complete);
        let span = span(exchange).await;
        assert_eq!((tokens(&span), span.error_type()), (json!([5, 2]), None));
    }
    let mut running = delta("b");
    running["usage"] = json!({"prompt_tokens": 5, "completion_tokens": 2});
    for exchange in [
        chat(sse(json!([delta("a"), running]))),
        chat(sse(json!([usage(5, 0), delta("a")]))),
        chat(sse(json!([delta("a")])) + "data: [DO"),
        reply(GEMINI, sse(json!([gemini_reply()])) + "data: {\"candi"),
    ] {
        assert_eq!(span(exchange).await.error_type().as_deref(), Some("incomplete_response"));
    }
}

#[tokio::test]
async fn events_need_no_blank_line_between_them() {
    let long = delta(&"a".repeat(20_000));
    let named = |event: &Value| format!("event: {}\r\ndata: {event}\r\n", event["type"].as_str().unwrap());
    let pretty: String = format!("{:#}", usage(5, 2)).lines().map(|line| format!("data: {line}\n")).collect();
    for exchange in [
        chat(sse(json!([delta("a"), long, stop(), usage(5, 2), "[DONE]"])).replace("\n\n", "\n")),
        chat(format!("data: {}\n{pretty}\n", stop())),
        reply(ANTHROPIC, each(&messages_events()).iter().map(named).collect::<String>()),
        reply(GEMINI, format!("data: {{}}\ndata: {}\n", gemini_reply())),
    ] {
        let span = span(exchange).await;
        assert_eq!((tokens(&span), span.error_type(), span.get(UNREAD)), (json!([5, 2]), None, json!(null)));
    }
}

#[tokio::test]
async fn a_reply_may_be_wrapped_in_data() {
    let wrap = |inner: Value| json!({"success": true, "data": inner});
    let counted = json!({"usage": {"input_tokens": 5, "output_tokens": 2}});
    for exchange in [
        chat(wrap(usage(5, 2))),
        chat(sse(json!([wrap(delta("a")), wrap(stop()), wrap(usage(5, 2)), "[DONE]"]))),
        reply(ANTHROPIC, wrap(counted.clone())),
        reply(RESPONSES, wrap(counted)),
        reply(GEMINI, wrap(gemini_reply())),
    ] {
        assert_eq!(tokens(&span(exchange).await), json!([5, 2]));
    }
    let vectors = wrap(json!({"data": [{"embedding": [0.5]}], "usage": {"prompt_tokens": 5}}));
    assert_eq!(tokens(&span(reply(EMBEDDINGS, vectors)).await), json!([5, null]));
}

#[tokio::test]
async fn counts_are_found_under_a_servers_own_names() {
    let timings = json!({"cache_n": 30, "prompt_n": 10, "predicted_n": 2});
    let in_messages = |input| json!({"usage": {"input_tokens": input, "output_tokens": 2, "cached_tokens": 30}});
    let deferred = json!({"usage": {
        "prompt_tokens": 9, "completion_tokens": 1, "total_tokens": 10, "prompt_tokens_details": {"cached_tokens": 30},
        "deferred_tools_details": {"prompt_tokens": 40, "completion_tokens": 2, "total_tokens": 42},
    }});
    let agent = json!({"usage": {
        "input_tokens": 40, "output_tokens": 2, "input_tokens_details": {"cache_read_input_tokens": 30},
    }});
    for exchange in [
        chat(sse(json!([delta("a"), stop(), {"timings": timings}, "[DONE]"]))),
        chat(json!({"usage": {"prompt_tokens": 40, "completion_tokens": 2}, "timings": timings})),
        chat(deferred),
        reply(ANTHROPIC, in_messages(40)),
        reply(ANTHROPIC, in_messages(10)),
        reply("https://api.perplexity.ai/v1/agent", agent),
    ] {
        let span = span(exchange).await;
        assert_eq!((tokens(&span), span.get("gen_ai.usage.cache_read.input_tokens")), (json!([40, 2]), json!(30)));
    }
    let recorder = Recorder::new();
    reply("https://app.example/v1/agent", json!({})).play(&recorder).await;
    assert!(recorder.spans().is_empty());
}

#[tokio::test]
async fn odd_deltas_keep_their_content() {
    let of = |delta: Value| json!({"choices": [{"delta": delta}]});
    let numbers = json!([delta("Pier "), of(json!({"content": 7})), of(json!({"content": 0})), stop()]);
    assert_eq!(chat(sse(numbers)).parts().await, json!([text("Pier 70")]));
    let lines = lines(json!([{"message": {"content": 7}, "done": false}, {"done": true}]));
    assert_eq!(reply(OLLAMA, lines).parts().await, json!([text("7")]));

    let call = |id, name, arguments: Value| {
        of(json!({"tool_calls": [{"index": 0, "id": id, "function": {"name": name, "arguments": arguments}}]}))
    };
    let pieces =
        json!([call("1", "read", json!("{\"a\":")), call("2", "", json!(3)), call("3", "", json!("}")), stop()]);
    let whole = json!([{"type": "tool_call", "id": "1", "name": "read", "arguments": {"a": 3}}]);
    assert_eq!(chat(sse(pieces)).parts().await, whole);

    let thought = json!({"content": [{"type": "reasoning", "summary": [{"type": "summary_text", "text": "hm"}]}]});
    let parts = json!([{"type": "reasoning", "content": "hm"}]);
    assert_eq!(chat(sse(json!([of(thought.clone()), stop()]))).parts().await, parts);
    let asked = chat(json!({})).to(json!({"messages": [thought]})).with_content().span().await;
    assert_eq!(asked.json("gen_ai.input.messages")[0]["parts"], parts);
}

#[tokio::test]
async fn the_model_is_the_first_name_that_is_not_the_routes() {
    let named =
        |names: [&str; 3]| chat(sse(json!([{"model": names[0]}, {"model": names[1]}, {"model": names[2]}, stop()])));
    for exchange in [
        named(["m", "served", "m"]),
        named(["model-router", "served", "other"]),
        named(["served", "m", "m"]),
        reply(RESPONSES, json!({"model": "m"})).header("x-ms-served-model", "served"),
        reply(CONVERSE, json!({"trace": {"promptRouter": {"invokedModelId": "arn:aws:bedrock:::profile/served"}}})),
    ] {
        assert_eq!(exchange.span().await.get("gen_ai.response.model"), "served");
    }
}

#[tokio::test]
async fn openinferences_system_is_the_models_maker() {
    for (host, model, expected) in [
        ("bedrock-mantle.us-east-1.api.aws", "us.anthropic.claude-opus-5", ["aws", "anthropic"]),
        ("a.services.ai.azure.com", "Meta-Llama3-8B", ["azure", "meta"]),
        ("openrouter.ai", "openai/o3", ["openrouter", "openai"]),
        ("aiplatform.googleapis.com", "gemini-2.5-pro", ["google", "vertexai"]),
        ("a.openai.azure.com", "production", ["azure", "openai"]),
        ("a.cloud.databricks.com", "databricks-claude-opus-5", ["databricks", "anthropic"]),
    ] {
        let recorder = Recorder::new();
        let layer = ChatLayer::new().config(recorder.config().conventions(Conventions::OPENINFERENCE));
        let provider = Provider::replying(Script::whole(json!({"model": model}).to_string()));
        fetch(layer.layer(provider), post(&format!("https://{host}/chat/completions"), "{}")).await.unwrap();
        recorder.only_span().assert(json!({"llm.provider": expected[0], "llm.system": expected[1]}));
    }
}

#[tokio::test]
async fn usage_is_found_with_a_space_before_its_colon() {
    const URL: &str = "https://generativelanguage.googleapis.com/v1beta/interactions";
    let delta = r#""event_type" : "step.delta", "delta" : {"type" : "text", "text" : "a"}"#;
    let usage = r#""metadata" : {"usage" : {"total_input_tokens" : 5, "total_output_tokens" : 2}}"#;
    let events = sse(json!([format!("{{{delta}}}"), format!("{{{delta}, {usage}}}")]));
    let exchange = reply(URL, events).to(json!({"model": "m", "input": "a"}));
    assert_eq!(tokens(&span(exchange).await), json!([5, 2]));
}

#[tokio::test]
async fn a_malformed_gemini_event_loses_none_of_the_counts_before_it() {
    let event = |more: &str, output: u64| {
        let candidates = format!(r#""candidates":[{{"content":{{"parts":[{{"text":"a"}}]}}{more}}}]"#);
        format!(r#"{{{candidates},"usageMetadata":{{"promptTokenCount":5,"candidatesTokenCount":{output}}}}}"#)
    };
    let events = json!([event("", 1), event("", 20), event("", 300), event(r#"],"finishReason":"STOP""#, 301)]);
    let span = span(reply(GEMINI, sse(events))).await;
    assert_eq!((tokens(&span), span.get(UNREAD)), (json!([5, 300]), json!("malformed")));
}
