use super::*;

#[tokio::test]
async fn a_decision_is_billed_for_its_input_alone() {
    let request =
        post(&openai("decisions"), json!({"model": "gpt-6-luna", "input": "hi", "questions": [{"name": "q"}]}));
    let usage = json!({"input_tokens": 1000, "output_tokens": 4});
    let (span, record) = call(request, ok(json!({"answers": [{"probability": 0.5}], "usage": usage}))).await;
    assert_eq!((&*span.name, span.tokens("gen_ai.usage")), ("decide gpt-6-luna", (1000, 4)));
    assert_eq!(span.json("gen_ai.output.messages")[0]["parts"][0]["content"], r#"[{"probability":0.5}]"#);
    assert_list_price(&record, 0.0001);
}

#[tokio::test]
async fn ocr_is_billed_by_the_page_unless_it_annotates() {
    let mut request =
        json!({"model": "mistral-ocr-2512", "document": {"document_url": "data:application/pdf;base64,SECRET"}});
    let reply = || ok(json!({"pages": [{"markdown": "a"}], "usage_info": {"pages_processed": 3}}));
    let (span, record) = call(post("https://api.mistral.ai/v1/ocr", &request), reply()).await;
    assert_eq!((&*span.name, span.get("tower_genai.units.pages")), ("ocr mistral-ocr-2512", json!(3)));
    assert_list_price(&record, 0.006);
    request["bbox_annotation_format"] = json!({"type": "json_schema"});
    assert_eq!(call(post("https://api.mistral.ai/v1/ocr", request), reply()).await.1.cost_usd(), None);
}

#[tokio::test]
async fn a_watsonx_stream_gives_its_input_once() {
    let event = |input, output, reason| json!({"results": [{"generated_text": "a", "input_token_count": input, "generated_token_count": output, "stop_reason": reason}]});
    let request = json!({"model_id": "granite", "input": "hi", "parameters": {"max_new_tokens": 2}});
    let request = post("https://eu-de.ml.cloud.ibm.com/ml/v1/text/generation_stream", request);
    let (span, _) = call(request, ok(sse(json!([event(7, 1, "not_finished"), event(0, 2, "max_tokens")])))).await;
    assert_eq!(
        (&*span.name, span.tokens("gen_ai.usage"), span.error_type()),
        ("text_completion granite", (7, 2), None)
    );
    span.assert(json!({"gen_ai.request.max_tokens": 2, "gen_ai.response.finish_reasons": ["length"]}));
}

#[tokio::test]
async fn a_billed_path_with_no_reader_makes_a_record_that_says_so() {
    let vertex = "https://aiplatform.googleapis.com/v1/publishers/google/models";
    for (url, name) in [
        (&*openai("videos"), "generate_video m"),
        (&openai("threads/t1/runs"), "chat m"),
        (&openai("agents/sessions"), "chat m"),
        (&openai("agents/sessions/s1/events"), "chat m"),
        (&openai("live/sessions"), "chat m"),
        (&openai("live/sessions/s1/accept"), "chat m"),
        ("https://api.anthropic.com/v1/complete", "text_completion m"),
        ("https://api.anthropic.com/v1/sessions/s1/events", "chat m"),
        ("https://api.cohere.com/v2/parse", "ocr m"),
        ("https://bedrock-runtime.us-east-1.amazonaws.com/guardrail-checks/invoke", "decide m"),
        (&format!("{vertex}/imagen-4:predict"), "generate_image m"),
        (&format!("{vertex}/veo-3:predictLongRunning"), "generate_video m"),
        ("https://bedrock-runtime.us-east-1.amazonaws.com/model/amazon.nova-canvas-v1/invoke", "generate_image m"),
        ("https://api.mistral.ai/v1/conversations", "chat m"),
        ("https://api.elevenlabs.io/v1/text-to-speech/voice/stream", "text_to_speech m"),
    ] {
        let request = || post(url, json!({"model": "m", "prompt": "SECRET"}));
        let (span, record) = call(request(), ok("<SECRET")).await;
        assert_eq!((&*span.name, span.get(UNREAD), span.error_type()), (name, json!("unknown_format"), None));
        assert_eq!((record.is_complete, record.cost_usd()), (false, None));
        assert!(play([(request(), status(400, "{}"))]).await.records().is_empty());
    }
    let (span, _) = call(post(&format!("{vertex}/imagen-4:predict"), "{}"), ok("{}")).await;
    assert_eq!(span.name, "generate_image imagen-4");
}

#[tokio::test]
async fn what_is_free_at_a_known_host_has_no_span() {
    let urls = [
        &*openai("threads"),
        &openai("files"),
        &openai("moderations"),
        &openai("conversations"),
        &openai("live/sessions/s1/hangup"),
        "https://aiplatform.googleapis.com/v1/publishers/anthropic/models/count-tokens:rawPredict",
        "https://aiplatform.googleapis.com/v1/publishers/google/models/veo-3:fetchPredictOperation",
    ];
    assert!(play(urls.map(|url| (post(url, json!({"model": "m"})), ok("{}")))).await.spans().is_empty());
}

#[tokio::test]
async fn an_applications_own_requests_are_left_alone() {
    let own = json!({"prompt": "p", "input": "i", "text": "t", "questions": [], "document": {}, "size": 2});
    for path in [
        "interactions",
        "images/edits",
        "images",
        "audio/speech",
        "audio/transcriptions",
        "decisions",
        "generate",
        "ocr",
        "text/generation",
        "tts",
        "stt",
        "listen",
        "speak",
        "videos",
        "videos/generations",
        "complete",
    ] {
        let url = format!("https://app.test/v1/{path}");
        let requests = [
            post(&url, &own),
            upload(&url, FORM, form(&[("file", b"f"), ("image[]", b"i")])),
            get(&format!("{url}/1")),
        ];
        let recorder = play(requests.map(|request| (request, ok(json!({"usage": {"input_tokens": 1}}))))).await;
        assert_eq!((recorder.spans().len(), recorder.records().len()), (0, 0), "{path}");
    }
}
