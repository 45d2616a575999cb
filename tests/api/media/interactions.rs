use super::*;

const URL: &str = "https://generativelanguage.googleapis.com/v1beta/interactions";

fn usage(output: u64) -> Value {
    json!({"total_input_tokens": 100, "total_output_tokens": output})
}

fn in_background() -> Request<Full<Bytes>> {
    post(URL, json!({"agent": "research", "input": "why", "background": true}))
}

#[tokio::test]
async fn settings_steps_and_every_count_are_read() {
    let request = json!({
        "model": "gemini-3-flash-preview", "previous_interaction_id": "i0", "system_instruction": "be brief",
        "generation_config": {"temperature": 0.5, "thinking_level": "low", "stop_sequences": ["x"]},
        "response_format": {"type": "text", "mime_type": "application/json"},
        "tools": [{"type": "mcp_server", "name": "docs", "headers": {"key": "SECRET"}}],
        "input": [
            {"type": "text", "text": "look"}, {"type": "image", "data": "SECRET"},
            {"type": "function_call", "id": "c", "name": "f", "arguments": {}},
            {"type": "function_result", "call_id": "c", "result": "r"},
        ],
    });
    let reply = json!({
        "id": "i1", "model": "gemini-3-flash-preview", "status": "incomplete",
        "steps": [
            {"type": "thought", "signature": "SECRET", "summary": [{"type": "text", "text": "hm"}]},
            {"type": "google_search_call", "id": "s", "arguments": {"queries": ["a"]}},
            {"type": "model_output", "content": [{"type": "text", "text": "so"}]},
        ],
        "usage": {
            "total_input_tokens": 100, "total_tool_use_tokens": 20, "total_cached_tokens": 40, "raw_prompt_token": 999,
            "total_output_tokens": 7, "total_thought_tokens": 3,
            "input_tokens_by_modality": [{"modality": "image", "tokens": 30}],
            "grounding_tool_count": [{"type": "google_search", "count": 2}],
        },
    });
    let (span, record) = call(post(URL, request), ok(reply)).await;
    span.assert(json!({
        "gen_ai.usage.input_tokens": 120, "gen_ai.usage.output_tokens": 10, "gen_ai.usage.cache_read.input_tokens": 40,
        "gen_ai.usage.image.input_tokens": 30, "tower_genai.units.web_searches": 2, "gen_ai.output.type": "json",
        "gen_ai.request.previous_response.id": "i0", "gen_ai.request.temperature": 0.5,
        "gen_ai.request.reasoning.level": "low", "gen_ai.request.stop_sequences": ["x"],
        "gen_ai.response.finish_reasons": ["length"],
    }));
    let each = |list: &Value, key: &str| list.as_array().unwrap().iter().map(|it| it[key].clone()).collect::<Value>();
    assert_eq!(each(&span.json("gen_ai.input.messages"), "role"), json!(["user", "assistant", "tool"]));
    let parts = &span.json("gen_ai.output.messages")[0]["parts"];
    assert_eq!(each(parts, "type"), json!(["reasoning", "server_tool_call", "text"]));
    assert_list_price(&record, (80.0 * 0.5 + 40.0 * 0.05 + 10.0 * 3.0) / 1e6 + 2.0 * 0.014);
}

#[tokio::test]
async fn a_failure_keeps_the_running_total() {
    let request = || post(URL, json!({"model": "m", "input": "why"}));
    let events = sse(json!([
        {"event_type": "step.delta", "delta": {"type": "text", "text": "a"}, "metadata": {"usage": usage(2)}},
        {"event_type": "error", "error": {"code": "unavailable", "message": "later"}},
    ]));
    let (span, record) = call(request(), ok(events)).await;
    assert_eq!(
        (span.error_type().unwrap(), record.output_tokens(), record.is_complete),
        ("unavailable".into(), 2, false)
    );

    let (span, _) = call(request(), ok(json!({"status": "failed", "errors": [{"code": "internal"}]}))).await;
    assert_eq!(span.error_type().unwrap(), "internal");
}

#[tokio::test]
async fn a_background_call_is_counted_at_the_first_poll_that_finds_it_finished() {
    let state = |status, output| ok(json!({"id": "i1", "agent": "research", "status": status, "usage": usage(output)}));
    let poll = || get(&format!("{URL}/i1"));
    let recorder = play([
        (poll(), state("completed", 1)),
        (in_background(), state("in_progress", 0)),
        (poll(), state("in_progress", 5)),
        (poll(), state("completed", 9)),
        (poll(), state("completed", 9)),
    ])
    .await;
    let names: Vec<_> = recorder.spans().iter().map(|span| span.name.clone()).collect();
    assert_eq!(names, ["generate_content research", "fetch_response", "generate_content research"]);
    let [queued, done] = recorder.records().try_into().unwrap();
    assert_eq!((recorder.recorded(), queued.is_complete, done.replaces), ((100, 9), false, Some(queued.id)));
}

#[tokio::test]
async fn a_background_stream_that_breaks_is_counted_once_when_it_is_resumed() {
    let start = sse(
        json!([{"event_type": "interaction.created", "interaction": {"id": "i1"}, "metadata": {"usage": usage(1)}}]),
    );
    let middle = sse(json!([{"event_type": "step.stop", "metadata": {"usage": usage(4)}}]));
    let end =
        json!([{"event_type": "interaction.completed", "interaction": {"status": "completed", "usage": usage(9)}}]);
    let broken = |events: String| Response::new(Script::whole(events).then_fail("reset"));
    let resume = || get(&format!("{URL}/i1?stream=true"));
    let recorder = play([(in_background(), broken(start)), (resume(), broken(middle)), (resume(), ok(sse(end)))]).await;
    let [queued, done] = recorder.records().try_into().unwrap();
    assert_eq!((recorder.recorded(), queued.is_complete, done.replaces), ((100, 9), false, Some(queued.id)));
}
