//! The same runs under OpenInference's and v1.41's names.

use std::collections::BTreeSet;

use serde_json::json;
use tower::{BoxError, Layer, ServiceBuilder};
use tower_genai::{
    Agent, AgentCreation, ChatLayer, Compaction, Config, ContentMode, Conventions, Embedded, HttpSpanLayer, Mcp,
    Memory, ModelCall, Node, Plan, Retrieval, Scope, Tool, Workflow, model::Document,
};

use crate::support::*;

async fn every_level(config: Config) {
    let done = || async { Ok::<_, BoxError>(()) };
    let mut reply = chat_reply(100, 20);
    reply["usage"]["prompt_tokens_details"] = json!({"cached_tokens": 40, "cache_write_tokens": 10});
    reply["choices"][0]["message"]["tool_calls"] =
        json!([{"id": "c1", "function": {"name": "search", "arguments": "{\"q\":1}"}}]);
    let mut body = chat_body();
    body["temperature"] = json!(0.5);
    body["tools"] = json!([{"type": "function", "function": {"name": "search", "parameters": {}}}]);
    let llm = ChatLayer::new().config(config.clone().price(|_| Some(0.5))).layer(Provider::in_turn([ok(reply)]));

    let retrieval = Retrieval::new().top_k(2).config(config.clone()).run(async {
        let found = |id: &&str| Document::default().id(id).score(0.9).content("Text");
        Retrieval::current().query("Query").documents(&["d1"], found);
        ModelCall::embeddings("local", "e5", Embedded::Query).config(config.clone()).run(done()).await?;
        ModelCall::rerank("local", "marco").config(config.clone()).run(done()).await
    });
    let agent = Agent::new("helper").config(config.clone()).run(async {
        Node::current().input("Question").output("Answer");
        Agent::current().input("Question").output("Answer");
        fetch(llm, post("https://api.mistral.ai/v1/chat/completions", body)).await?;
        let tool = Tool::new("search").call_id("c1").config(config.clone()).run(async {
            Tool::current().arguments(r#"{"q":1}"#).result(&["d1"]);
            retrieval.await
        });
        tool.await?;
        Compaction::new().config(config.clone()).run(done()).await
    });
    let run =
        Workflow::new("flow").config(config.clone()).run(Node::new("n", "step").config(config.clone()).run(agent));
    Scope::new().session("s").user("u").attribute("project", "atlas").run(run).await.unwrap();
}

#[tokio::test]
async fn openinference_alone_covers_every_level() {
    let recorder = Recorder::new();
    every_level(recorder.config().conventions(Conventions::OPENINFERENCE).capture_content(ContentMode::SpanOnly)).await;
    let kinds: Vec<_> = recorder.spans().iter().map(|span| span.get("openinference.span.kind")).collect();
    assert_eq!(kinds, ["LLM", "EMBEDDING", "RERANKER", "RETRIEVER", "TOOL", "CHAIN", "AGENT", "CHAIN", "CHAIN"]);
    for span in recorder.spans() {
        assert!(span.all().keys().all(|name| !name.starts_with("gen_ai.")), "{span:?}");
        span.assert(json!({"session.id": "s", "user.id": "u", "metadata": r#"{"project":"atlas"}"#}));
    }
    let chat = recorder.span("chat");
    chat.assert(json!({
        "llm.provider": "mistralai",
        "llm.model_name": "gpt-4o-mini-2024-07-18",
        "llm.token_count.prompt": 100,
        "llm.token_count.completion": 20,
        "llm.token_count.total": 120,
        "llm.token_count.prompt_details.cache_read": 40,
        "llm.token_count.prompt_details.cache_write": 10,
        "llm.cost.total": 0.5,
        "llm.input_messages.0.message.role": "user",
        "llm.input_messages.0.message.content": "Hello",
        "llm.output_messages.0.message.content": "Hi there",
        "llm.output_messages.0.message.tool_calls.0.tool_call.function.name": "search",
        "llm.output_messages.0.message.tool_calls.0.tool_call.function.arguments": r#"{"q":1}"#,
    }));
    assert_eq!(chat.json("llm.invocation_parameters"), json!({"model": "gpt-4o-mini", "temperature": 0.5}));
    assert_eq!(chat.json("llm.tools.0.tool.json_schema")["function"]["name"], "search");
    recorder
        .span("invoke_agent")
        .assert(json!({"agent.name": "helper", "input.value": "Question", "output.value": "Answer"}));
    recorder.span("execute_tool").assert(
        json!({"tool.name": "search", "tool.id": "c1", "input.value": r#"{"q":1}"#, "output.value": r#"["d1"]"#}),
    );
    recorder.span("retrieval").assert(json!({"input.value": "Query", "retrieval.documents.0.document.id": "d1", "retrieval.documents.0.document.score": 0.9}));
    recorder.span("node").assert(json!({"input.value": "Question", "output.value": "Answer"}));
    recorder.span("embeddings").assert(json!({"embedding.model_name": "e5", "llm.provider": null}));
}

#[tokio::test]
async fn openinference_records_no_content_by_default_and_no_yielded_usage() {
    let recorder = Recorder::new();
    every_level(recorder.config().conventions(Conventions::GEN_AI.and_openinference()).report_usage(false)).await;
    recorder.span("chat").assert(json!({"gen_ai.operation.name": "chat", "openinference.span.kind": "LLM"}));
    for private in ["Hello", "Hi there", "Question", "Answer", "Query", "llm.token_count", "llm.cost"] {
        assert!(!recorder.everything().contains(private), "{private}");
    }
}

#[tokio::test]
async fn v1_41_names_replace_todays() {
    let recorder = Recorder::new();
    every_level(recorder.config().conventions(Conventions::GEN_AI_V1_41)).await;
    recorder.span("chat").assert(json!({
        "gen_ai.provider.name": "mistral_ai",
        "gen_ai.usage.cache_creation.input_tokens": 10,
        "gen_ai.usage.cache_write.input_tokens": null,
    }));
    recorder.span("invoke_workflow").assert(json!({"gen_ai.workflow.name": "flow", "gen_ai.agent.name": null}));
    recorder.span("retrieval").assert(json!({"gen_ai.request.top_k": 2.0}));

    let mut tokens: Vec<_> = recorder
        .metric("gen_ai.client.token.usage")
        .iter()
        .map(|point| (point.attributes["gen_ai.token.type"].to_string(), point.sum))
        .collect();
    tokens.sort_by(|a, b| a.0.cmp(&b.0));
    assert_eq!(tokens, [("\"input\"".to_owned(), 100.0), ("\"output\"".to_owned(), 20.0)]);
    assert_eq!(recorder.metric("gen_ai.client.operation.duration").len(), 7);
    assert!(recorder.points().iter().all(|point| !point.name.starts_with("gen_ai.client.inference")));
}

#[test]
fn conventions_are_read_as_people_write_them() {
    assert_eq!(" GenAI , OpenInference,".parse(), Ok(Conventions::GEN_AI.and_openinference()));
    assert_eq!("genai-1.41".parse(), Ok(Conventions::GEN_AI_V1_41));
    assert!("genai,genai-1.41".parse::<Conventions>().is_err());
    assert!("phoenix".parse::<Conventions>().unwrap_err().to_string().contains("openinference"));
}

#[tokio::test]
async fn the_manual_lists_exactly_the_spans_that_there_are() {
    let recorder = Recorder::new();
    every_level(recorder.config()).await;
    let queued = Provider::new(|_| Ok(ok(json!({"id": "r", "status": "queued"}))));
    let layers = ServiceBuilder::new().layer(ChatLayer::new().config(recorder.config()));
    let llm = layers.layer(HttpSpanLayer::new().config(recorder.config())).service(queued);
    for (method, path) in [
        ("POST", "completions"),
        ("POST", "m:generateContent"),
        ("POST", "images/generations"),
        ("POST", "videos"),
        ("POST", "audio/transcriptions"),
        ("POST", "audio/speech"),
        ("POST", "ocr"),
        ("POST", "decisions"),
        ("POST", "responses"),
        ("GET", "responses/r"),
        ("GET", "other"),
    ] {
        let request = http::Request::builder().method(method).uri(format!("http://api.openai.com/v1/{path}"));
        fetch(llm.clone(), request.body("{}".into()).unwrap()).await.unwrap();
    }

    let tracer = tower_genai::socket::SocketTracer::new().config(recorder.config()).user_speech(true);
    for event in [r#"{"type":"response.done"}"#, r#"{"type":"input_audio_buffer.speech_started"}"#] {
        let event = tower_genai::socket::Payload::Data(event.as_bytes());
        tracer.connection("wss://api.openai.com/v1/realtime").received(event);
    }

    Plan::new().config(recorder.config()).run_sync_infallible(|| ());
    AgentCreation::new("a", "openai", "api.openai.com", 443).config(recorder.config()).run_sync_infallible(|| ());
    let of_records = [Memory::search, Memory::create, Memory::update, Memory::upsert, Memory::delete];
    for memory in of_records.into_iter().chain([Memory::create_store, Memory::delete_store]) {
        memory().config(recorder.config()).run_sync_infallible(|| ());
    }

    Mcp::new().config(recorder.config()).sending("ping").run_sync_infallible(|| ());
    tower_genai::A2aRequest::receiving("GetTask").config(recorder.config()).run_sync_infallible(|| ());

    let first_word = |name: &str| match name.split(' ').next().unwrap() {
        "GET" => "{method}".to_owned(),
        "ping" => "{mcp_method}".to_owned(),
        "GetTask" => "{a2a_method}".to_owned(),
        word => word.to_owned(),
    };
    let emitted: BTreeSet<_> = recorder.spans().iter().map(|span| first_word(&span.name)).collect();
    let table = include_str!("../../docs/reference.md")
        .split("\n\n")
        .find(|block| block.starts_with("| Span | Kind |"))
        .unwrap();
    let names =
        table.lines().filter_map(|row| row.split('|').nth(1)).flat_map(|cell| cell.split('`').skip(1).step_by(2));
    assert_eq!(names.map(first_word).collect::<BTreeSet<_>>(), emitted);
}
