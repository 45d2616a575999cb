//! What each provider's results are billed, and what passes unread.

use http::Response;
use serde_json::json;
use tower::Layer;
use tower_genai::{ChatLayer, ContentMode, model::Operation, wire::Route};

use super::files::*;
use crate::support::*;

#[tokio::test]
async fn each_result_has_a_record_and_each_model_a_span() {
    let names = [
        ("openai", "chat gpt-4o-mini"),
        ("anthropic", "chat claude-haiku-4-5"),
        ("gcp.gemini", "generate_content gemini-2.5-flash"),
        ("gcp.gemini", "generate_content gemini-2.5-flash"),
        ("mistral", "chat mistral-large-latest"),
        ("x_ai", "chat grok-4.3"),
    ];
    for ((url, body), (provider, name)) in every_kind().into_iter().zip(names) {
        let (recorder, layer) = traced();
        download(&layer, url, &body).await;
        assert_eq!([recorder.recorded(), recorder.billed(), recorder.metered()], [(2000, 200); 3], "{url}");
        assert_eq!(completeness(&recorder), [true; 2], "{url}");
        let span = recorder.only_span();
        assert_eq!((&*span.name, span.error_type()), (name, None));
        span.assert(json!({
            "gen_ai.provider.name": provider, "tower_genai.batch.results": 2, "tower_genai.batch.missed": null,
            "gen_ai.response.id": null,
        }));
        for record in recorder.records() {
            assert_eq!((&*record.provider, record.span_id), (provider, Some(span.span_context.span_id())));
        }
        assert!(recorder.points().iter().all(|point| !point.name.contains("duration")), "a download is not a call");
    }
}

#[cfg(feature = "prices")]
#[tokio::test]
async fn results_have_batch_prices_or_none() {
    let [openai_file, anthropic, gemini, _, _, xai] = every_kind();
    // Half of the list prices, and for xAI the cost that it states.
    for ((url, body), each) in [(openai_file, 0.000105), (anthropic, 0.00075), (gemini, 0.000275), (xai, 0.0005)] {
        let (recorder, layer) = traced();
        download(&layer, url, &body).await;
        let on_span = recorder.only_span().get("tower_genai.cost.usd").as_f64().unwrap();
        assert!((recorder.records()[0].cost_usd().unwrap() - each).abs() < 1e-12, "{url}");
        assert!((on_span - 2.0 * each).abs() < 1e-12, "{url}");
    }
    // This model has a list price, but none for batches.
    let (recorder, layer) = traced();
    let body = lines([openai(1, chat(1, "deepseek-chat"))]);
    download(&layer, "https://api.deepseek.com/v1/files/f/content", &body).await;
    assert_eq!((recorder.recorded(), recorder.records()[0].cost_usd()), ((1000, 100), None));
}

#[tokio::test]
async fn a_file_may_mix_models_and_formats() {
    let responses = json!({
        "id": "resp_1", "object": "response", "model": "gpt-5", "status": "completed",
        "output": [{"type": "web_search_call", "status": "completed", "action": {"type": "search"}}],
        "usage": {"input_tokens": 30, "input_tokens_details": {"cached_tokens": 20}, "output_tokens": 4},
    });
    let vectors = json!({
        "object": "list", "model": "text-embedding-3-small", "data": [{"embedding": [0.5, 0.25]}],
        "usage": {"prompt_tokens": 6, "total_tokens": 6},
    });
    let free = json!({"id": "modr-1", "model": "omni-moderation-latest", "results": []});
    let others = [responses, vectors.clone(), vectors, free];
    let body = lines((1..).zip(others).map(|(number, body)| openai(number, body)).chain([openai_chat(9)]));
    let (recorder, layer) = traced();
    download(&layer, OPENAI, &body).await;

    assert_eq!((recorder.spans().len(), completeness(&recorder)), (3, vec![true; 4]));
    recorder.span("chat gpt-5").assert(json!({
        "gen_ai.usage.input_tokens": 30, "gen_ai.usage.cache_read.input_tokens": 20, "tower_genai.units.web_searches": 1,
    }));
    recorder.span("embeddings").assert(json!({"gen_ai.usage.input_tokens": 12, "tower_genai.batch.results": 2}));
    assert_eq!(recorder.records()[1].operation, Operation::Embeddings);
}

#[tokio::test]
async fn many_models_still_add_up() {
    let (recorder, layer) = traced();
    download(&layer, OPENAI, &lines((0..150).map(|number| openai(number, chat(number, &format!("m{number}")))))).await;
    assert_eq!((recorder.spans().len(), recorder.billed()), (150, (150_000, 15_000)));
}

#[tokio::test]
async fn gemini_embeddings_have_no_ids_and_take_the_model_of_their_batch() {
    let result = json!({"response": {"embedding": {"values": [0.5, 0.25]}, "tokenCount": "8"}});
    let (recorder, layer) = traced();
    download(&layer, GEMINI, &gemini_batch("gemini-embedding-001", json!([result, result]))).await;
    assert_eq!((recorder.recorded(), &*recorder.only_span().name), ((16, 0), "embeddings gemini-embedding-001"));
}

#[tokio::test]
async fn an_unknown_host_has_the_provider_of_its_route_or_of_the_format() {
    let url = "https://proxy.test/ai/v1/files/f/content";
    let (recorder, layer) = traced();
    download(&layer, url, &lines([anthropic(1)])).await;
    let routed = layer.route(Route::for_hosts("proxy.test".parse().unwrap()).provider("groq"));
    download(&routed, url, &lines([openai_chat(1)])).await;
    assert_eq!(Vec::from_iter(recorder.records().into_iter().map(|record| record.provider)), ["anthropic", "groq"]);
}

#[tokio::test]
async fn other_files_and_polls_pass_unread() {
    let input = json!({"custom_id": "1", "method": "POST", "url": "/v1/chat/completions", "body": chat_body()});
    let finished = json!({"object": "batch", "status": "completed", "usage": {"input_tokens": 13, "output_tokens": 2}});
    let then_a_result = |start: &str| format!("{start}\n{}", openai_chat(1)).into_bytes();
    let cases = [
        (OPENAI, then_a_result(&input.to_string())),
        (OPENAI, then_a_result(r#"{"custom_id": "1", "response": "an answer of my own"}"#)),
        (OPENAI, then_a_result("a,b\n1,2\n3,4\n5,6")),
        (OPENAI, lines([chat(1, "gpt-4o"), gemini(1)]).into_bytes()),
        (OPENAI, format!("{:#}", json!([openai_chat(1)])).into_bytes()),
        (OPENAI, (0..=255).cycle().take(5000).collect()),
        (OPENAI, Vec::new()),
        ("https://api.openai.com/v1/files/file-1", then_a_result("")),
        ("https://api.openai.com/v1/batches/batch_1", finished.to_string().into_bytes()),
        ("https://shop.test/batches/7/results", br#"{"results": [{"id": 1, "response": {"ok": true}}]}"#.to_vec()),
        (GEMINI, br#"{"name": "batches/b1", "metadata": {"state": "BATCH_STATE_RUNNING"}}"#.to_vec()),
    ];
    let (recorder, layer) = traced();
    for (url, body) in cases {
        download_with(&layer, url, &[], &body, 7).await;
        assert_eq!(recorder.everything(), "[] [] [] []", "{}", String::from_utf8_lossy(&body));
    }
    let not_found = Response::builder().status(404).body(Script::whole("not yet")).unwrap();
    fetch(layer.layer(Provider::in_turn([not_found])), get(ANTHROPIC)).await.unwrap();
    assert_eq!(recorder.everything(), "[] [] [] []");
}

#[tokio::test]
async fn no_content_or_name_of_a_request_leaves_even_with_capture_on() {
    for (url, body) in every_kind() {
        let recorder = Recorder::new();
        let layer = ChatLayer::new().config(recorder.config().capture_content(ContentMode::SpanAndEvent));
        download(&layer, url, &format!("{body}{{\"SECRET")).await;
        assert_eq!(recorder.recorded(), (2000, 200));
        assert!(!format!("{} {layer:?}", recorder.everything()).contains("SECRET"), "{url}");
    }
}
