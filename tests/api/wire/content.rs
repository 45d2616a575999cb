//! Captured content.

use super::*;

const PIXELS: &str = "UElYRUxTUElYRUxTUElYRUxTUElYRUxTUElYRUxT";

/// A conversation with instructions, a tool, a picture, thinking, a call and its result, in each format.
fn conversations() -> Vec<(&'static str, Value)> {
    let (schema, uri) = (json!({"type": "object"}), format!("data:image/png;base64,{PIXELS}"));
    let function = json!({"name": "find", "description": "Finds", "parameters": schema});
    let source = json!({"type": "base64", "media_type": "image/png", "data": PIXELS});
    let image = json!({"image": {"format": "png", "source": {"bytes": PIXELS}}});
    let openai = json!({"tools": [{"type": "function", "function": function}], "messages": [
        {"role": "user", "content": [{"type": "image_url", "image_url": {"url": uri}}]},
        {"role": "assistant", "reasoning_content": "hm", "tool_calls": [
            {"id": "c1", "function": {"name": "find", "arguments": "{\"q\": 1}"}},
        ]},
        {"role": "tool", "tool_call_id": "c1", "content": json!([{"type": "image", "data": PIXELS}]).to_string()},
    ]});
    let responses = json!({"instructions": "Be brief", "tools": [{"type": "function", "name": "find"}], "input": [
        {"role": "user", "content": [{"type": "input_image", "image_url": uri}]},
        {"type": "reasoning", "summary": [{"text": "hm"}], "encrypted_content": "OPAQUE"},
        {"type": "function_call", "call_id": "c1", "name": "find", "arguments": "{\"q\": 1}"},
        {"type": "function_call_output", "call_id": "c1", "output": [{"type": "input_image", "image_url": uri}]},
    ]});
    let anthropic = json!({"system": "Be brief", "tools": [{"name": "find", "input_schema": schema}], "messages": [
        {"role": "user", "content": [{"type": "image", "source": source}]},
        {"role": "assistant", "content": [
            {"type": "thinking", "thinking": "hm", "signature": "OPAQUE"},
            {"type": "tool_use", "id": "c1", "name": "find", "input": {"q": 1}},
        ]},
        {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "c1", "content": [
            {"type": "image", "source": source}, {"encrypted_content": "OPAQUE"},
        ]}]},
    ]});
    let gemini = json!({
        "system_instruction": {"parts": [{"text": "Be brief"}]}, "tools": [{"functionDeclarations": [function]}],
        "contents": [
            {"role": "user", "parts": [{"inline_data": {"mime_type": "image/png", "data": PIXELS}}]},
            {"role": "model", "parts": [
                {"text": "hm", "thought": true},
                {"thoughtSignature": "OPAQUE", "functionCall": {"id": "c1", "name": "find", "args": {"q": 1}}},
            ]},
            {"parts": [{"functionResponse": {"id": "c1", "response": {"inlineData": {"data": PIXELS}}}}]},
        ],
    });
    let converse = json!({
        "system": [{"text": "Be brief"}], "toolConfig": {"tools": [{"toolSpec": {"name": "find"}}]},
        "messages": [
            {"role": "user", "content": [image, {"cachePoint": {}}]},
            {"role": "assistant", "content": [
                {"reasoningContent": {"reasoningText": {"text": "hm", "signature": "OPAQUE"}}},
                {"toolUse": {"toolUseId": "c1", "name": "find", "input": {"q": 1}}},
            ]},
            {"role": "user", "content": [{"toolResult": {"toolUseId": "c1", "content": [image]}}]},
        ],
    });
    let like_openai = [CHAT_URL, COHERE, OLLAMA].map(|url| (url, openai.clone()));
    [&like_openai[..], &[(RESPONSES, responses), (ANTHROPIC, anthropic), (GEMINI, gemini), (CONVERSE, converse)]]
        .concat()
}

#[tokio::test]
async fn a_conversation_is_captured_without_media_or_signatures() {
    for (url, request) in conversations() {
        let has_instructions = request.to_string().contains("Be brief");
        let span = reply(url, "{}").to(request).with_content().span().await;
        let messages = span.json("gen_ai.input.messages");
        let parts: Vec<_> = each(&messages)
            .iter()
            .flat_map(|message| each(&message["parts"]).iter().map(|part| json!([message["role"], part["type"]])))
            .collect();
        let expected = json!([
            ["user", "blob"],
            ["assistant", "reasoning"],
            ["assistant", "tool_call"],
            ["tool", "tool_call_response"]
        ]);
        assert_eq!(json!(parts), expected, "{url}");
        assert_eq!(messages[0]["parts"][0]["mime_type"], "image/png", "{url}");
        let all = messages.to_string();
        assert!(all.contains(r#""arguments":{"q":1}"#) && all.matches("\"c1\"").count() == 2, "{all}");
        assert!(!all.contains(PIXELS) && !all.contains("OPAQUE"), "{all}");
        assert_eq!(span.json("gen_ai.tool.definitions")[0]["name"], "find", "{url}");
        if has_instructions {
            assert_eq!(span.json("gen_ai.system_instructions"), json!([text("Be brief")]), "{url}");
        }
    }
}

#[tokio::test]
async fn uris_and_tool_settings_lose_their_credentials() {
    let image = json!({"type": "input_image", "image_url": "https://me:KEY@files.test/a@1.png?sig=KEY#KEY"});
    let request = json!({
        "tools": [{"type": "mcp", "server_label": "docs", "headers": {"Authorization": "KEY"}}],
        "input": [
            {"role": "user", "content": [image, {"type": "input_text", "text": format!("![](data:image/png;base64,{PIXELS})")}]},
            {"type": "function_call_output", "output": [image]},
        ],
    });
    let span = reply(RESPONSES, "{}").to(request).with_content().span().await;
    let parts = &span.json("gen_ai.input.messages")[0]["parts"];
    assert_eq!(parts[0]["uri"], "https://files.test/a@1.png");
    assert_eq!(parts[1], text("![](data:image/png;base64,[omitted])"));
    assert!(!format!("{span:?}").contains("KEY"));
}

#[tokio::test]
async fn a_media_uri_of_any_scheme_loses_its_password() {
    for (uri, recorded) in [
        ("sip:me:KEY@files.test", "sip:files.test"),
        ("https://me:KEY/KEY@files.test/a.png", "https://files.test/a.png"),
        ("https://me:KEY?KEY@files.test/a.png", "https://"),
        ("https://me:KEY@KEY/KEY@files.test/a.png", "https://files.test/a.png"),
        ("https://me@mail.test:KEY/KEY@files.test/a.png", "https://files.test/a.png"),
        ("https://me@mail.test:KEY#KEY@files.test/a.png", "https://"),
        ("https://me:KEY@KEY?KEY@files.test/a.png", "https://"),
        ("https://me:KEY@files.test:8443/a@1.png?to=a@b", "https://files.test:8443/a@1.png"),
        ("gs://bucket/a@1.png", "gs://bucket/a@1.png"),
    ] {
        let image = json!({"type": "input_image", "image_url": uri});
        let input = json!([{"role": "user", "content": [image]}, {"type": "function_call_output", "output": [image]}]);
        let span = reply(RESPONSES, "{}").to(json!({"input": input})).with_content().span().await;
        let messages = span.json("gen_ai.input.messages");
        assert_eq!(messages[0]["parts"][0]["uri"], recorded);
        assert_eq!(messages[1]["parts"][0]["response"][0]["image_url"], recorded);
    }
}

#[tokio::test]
async fn media_of_any_kind_in_a_tools_result_loses_its_credentials_and_its_bytes() {
    let bytes = "KEY0key".repeat(100);
    let media = |uri: &str, bytes: &str| {
        json!([
            {"type": "video_url", "video_url": {"url": uri}},
            {"type": "audio_url", "audio_url": {"url": uri}},
            {"type": "document_url", "document_url": uri},
            {"type": "image", "uri": uri},
            {"type": "image_url", "image_url": {"url": bytes}},
            {"type": "input_image", "image_url": format!("data:image/png;base64,{bytes}")},
        ])
    };
    let result = json!({"role": "tool", "content": media(&format!("https://files.test/a?sig={bytes}"), &bytes)});
    let span = chat("{}").to(json!({"messages": [result]})).with_content().span().await;
    assert_eq!(
        span.json("gen_ai.input.messages")[0]["parts"][0]["response"],
        media("https://files.test/a", "[omitted]")
    );
}

#[tokio::test]
async fn interleaved_choices_stay_apart() {
    let more = |index, text, reason| json!({"choices": [{"index": index, "delta": {"content": text}, "finish_reason": reason}]});
    let events =
        json!([more(1, "x", None), more(0, "a", None), more(1, "y", Some("stop")), more(0, "b", Some("length"))]);
    let span = chat(sse(events)).with_content().span().await;
    let messages = span.json("gen_ai.output.messages");
    assert_eq!(span.get(REASONS), json!(["length", "stop"]));
    assert_eq!([&messages[0]["parts"][0], &messages[1]["parts"][0]], [&text("ab"), &text("xy")]);
}

#[tokio::test]
async fn calls_are_told_apart_by_index_and_then_by_id() {
    let call = |index, id: Option<&str>, arguments| {
        let call = json!({"index": index, "id": id, "function": {"name": id, "arguments": arguments}});
        json!({"choices": [{"delta": {"tool_calls": [call]}}]})
    };
    let events =
        [call(0, Some("a"), "[1"), call(1, Some("b"), "not json"), call(0, None, "]"), call(0, Some("c"), "3")];
    let parts = chat(sse(json!(events))).parts().await;
    let calls: Value = each(&parts).iter().map(|part| json!([part["name"], part["arguments"]])).collect();
    assert_eq!(calls, json!([["a", [1]], ["b", "not json"], ["c", 3]]));
}

#[tokio::test]
async fn thinking_and_server_tools_are_not_text_or_client_calls() {
    let mistral =
        json!([{"type": "thinking", "thinking": [{"type": "text", "text": "hm"}]}, {"type": "text", "text": "a"}]);
    let parts = chat(json!({"choices": [{"message": {"content": mistral}}]})).parts().await;
    assert_eq!(parts, json!([{"type": "reasoning", "content": "hm"}, text("a")]));

    let bedrock = json!([{"toolUse": {"type": "server_tool_use", "name": "web_search"}}]);
    for exchange in [
        reply(ANTHROPIC, json!({"content": [{"type": "server_tool_use", "name": "web_search"}]})),
        reply(RESPONSES, json!({"output": [{"type": "web_search_call"}]})),
        reply(CONVERSE, json!({"output": {"message": {"content": bedrock}}})),
    ] {
        let parts = exchange.parts().await;
        assert_eq!([&parts[0]["type"], &parts[0]["name"]], ["server_tool_call", "web_search"]);
    }
}

#[tokio::test]
async fn text_from_deltas_survives_an_empty_final_event() {
    let events = json!([
        {"type": "response.output_text.delta", "delta": "a"}, {"type": "response.completed", "response": {"output": []}},
    ]);
    assert_eq!(reply(RESPONSES, sse(events)).parts().await, json!([text("a")]));
}

#[tokio::test]
async fn text_is_valid_whatever_was_sent() {
    let event = |text: &[u8]| [br#"data: {"choices": [{"delta": {"content": ""#, text, b"\"}}]}\n\n"].concat();
    let body = [&br"\ud83d"[..], br"\ude00 \ud800 \q ", b"\xFF\t"].map(event).concat();
    assert_eq!(chat(body).parts().await, json!([text("😀 \u{fffd} \u{fffd}q \u{fffd}\t")]));
}

#[tokio::test]
async fn whole_calls_with_no_index_or_id_stay_apart() {
    let call = |arguments| json!({"id": "", "function": {"name": "find", "arguments": arguments}});
    let event = |arguments| json!({"choices": [{"delta": {"tool_calls": [call(arguments)]}}]});
    let older = json!({"choices": [{"message": {"tool_calls": [], "function_call": call("{}")["function"]}}]});
    for (exchange, expected) in [
        (chat(sse(json!([r#"{"q":1}"#, r#"{"q":2}"#, "{}"].map(event)))), json!([{"q": 1}, {"q": 2}, {}])),
        (
            chat(sse(json!([r#"{"q":"{a}"#, r#"{b}","r":"#, r#"{"s":1}"#, "}"].map(event)))),
            json!([{"q": "{a}{b}", "r": {"s": 1}}]),
        ),
        (chat(older), json!([{}])),
    ] {
        let parts = exchange.parts().await;
        assert_eq!(each(&parts).iter().map(|part| part["arguments"].clone()).collect::<Value>(), expected);
    }
}

#[tokio::test]
async fn a_built_in_tool_that_the_client_runs_is_a_client_call() {
    for (item, name, is_clients) in [
        (json!({"type": "computer_call"}), "computer", true),
        (json!({"type": "apply_patch_call"}), "apply_patch", true),
        (json!({"type": "shell_call", "environment": null}), "shell", true),
        (json!({"type": "shell_call", "environment": {"type": "container_reference"}}), "shell", false),
        (json!({"type": "tool_search_call", "execution": "client"}), "tool_search", true),
        (json!({"type": "tool_search_call", "execution": "server"}), "tool_search", false),
    ] {
        let (reason, kind) = if is_clients { ("tool_call", "tool_call") } else { ("stop", "server_tool_call") };
        let exchange = reply(RESPONSES, json!({"status": "completed", "output": [item]}));
        assert_eq!(exchange.span().await.get(REASONS), json!([reason]), "{item}");
        let parts = exchange.parts().await;
        assert_eq!([&parts[0]["type"], &parts[0]["name"]], [kind, name]);
    }
}

#[tokio::test]
async fn media_is_left_out_however_its_base64_is_escaped() {
    let encoded = format!(r"Ab1\u002B{PIXELS}\/").repeat(20) + r"\u003d";
    for content in [format!("See data:image/png;base64,{encoded}"), encoded] {
        let request = format!(r#"{{"messages": [{{"role": "tool", "content": "{content}"}}]}}"#);
        let messages = chat("{}").to(request).with_content().span().await.json("gen_ai.input.messages").to_string();
        assert!(messages.contains("[omitted]") && !messages.contains(PIXELS), "{messages}");
    }
}

#[tokio::test]
async fn arguments_that_come_by_path_are_put_together() {
    let event = |call| json!({"candidates": [{"content": {"parts": [{"functionCall": call}]}}]});
    let events = [
        json!({"name": "find", "willContinue": true}),
        json!({"partialArgs": [{"jsonPath": "$.q", "stringValue": "a\"", "willContinue": true}]}),
        json!({"partialArgs": [{"jsonPath": "$.q", "stringValue": "b"}, {"jsonPath": "$.q"}]}),
        json!({"partialArgs": [
            {"jsonPath": "$.r[0]['s.t']", "numberValue": 1}, {"jsonPath": "$.r[1]", "boolValue": false},
            {"jsonPath": "$.r[999999999999]", "boolValue": true}, {"jsonPath": "$.u", "nullValue": null},
        ]}),
        json!({}),
        json!({"name": "find", "partialArgs": [{"jsonPath": "$.q", "stringValue": "c"}]}),
    ];
    let parts = reply(GEMINI, sse(json!(events.map(event)))).parts().await;
    let calls: Value = each(&parts).iter().map(|part| json!([part["name"], part["arguments"]])).collect();
    assert_eq!(calls, json!([["find", {"q": "a\"b", "r": [{"s.t": 1}, false], "u": null}], ["find", {"q": "c"}]]));
}
