use super::*;

fn draw(model: &str) -> Request<Full<Bytes>> {
    post(&openai("images/generations"), json!({"model": model, "prompt": "a fox", "n": 2}))
}

#[tokio::test]
async fn images_have_their_count_their_tokens_and_their_cost() {
    let usage = json!({"input_tokens": 30, "input_tokens_details": {"image_tokens": 20}, "output_tokens": 1000});
    let data =
        json!([{"b64_json": "SECRET"}, {"url": "https://cdn.test/a.png?sig=SECRET", "revised_prompt": "a red fox"}]);
    let (span, record) = call(draw("gpt-image-1"), ok(json!({"data": data, "usage": usage}))).await;
    assert_eq!((&*span.name, span.error_type(), record.is_complete), ("generate_image gpt-image-1", None, true));
    span.assert(json!({
        "gen_ai.output.type": "image", "gen_ai.request.choice.count": 2, "tower_genai.units.images": 2,
        "gen_ai.usage.image.input_tokens": 20, "gen_ai.usage.image.output_tokens": 1000,
    }));
    assert_eq!(span.json("gen_ai.input.messages")[0]["parts"][0]["content"], "a fox");
    assert_eq!(span.json("gen_ai.output.messages")[0]["parts"][1]["content"], "a red fox");
    assert_list_price(&record, (10.0 * 5.0 + 20.0 * 10.0 + 1000.0 * 40.0) / 1e6);
}

#[tokio::test]
async fn partial_images_are_not_more_images() {
    let partial = json!({"type": "image_generation.partial_image", "b64_json": "SECRET"});
    let usage = json!({"input_tokens": 10, "output_tokens": 300});
    let done = json!({"type": "image_generation.completed", "b64_json": "SECRET", "usage": usage});
    let (span, record) = call(draw("gpt-image-1"), ok(sse(json!([partial, partial, done])))).await;
    assert_eq!((record.items[0].units.images, record.is_complete, span.error_type()), (1, true, None));
    assert!(span.get("gen_ai.response.time_to_first_chunk").is_f64());
    assert_list_price(&record, 0.01205);

    let (span, record) = call(draw("gpt-image-1"), ok(sse(json!([partial])))).await;
    assert_eq!((record.items[0].units.images, record.is_complete), (0, false));
    assert_eq!(span.error_type().unwrap(), "incomplete_response");
}

#[tokio::test]
async fn an_image_with_no_tokens_has_a_cost_only_if_it_is_stated() {
    let (_, record) = call(draw("dall-e-3"), ok(json!({"data": [{"url": "u"}]}))).await;
    assert_eq!((record.items[0].units.images, record.cost_usd(), record.is_complete), (1, None, true));
    let (_, record) = call(draw("gpt-image-1"), ok(json!({"data": [{"url": "u"}]}))).await;
    assert_eq!((record.cost_usd(), record.is_complete), (None, false));
    let stated = json!({"data": [{"url": "u"}], "usage": {"cost_in_usd_ticks": 700_000_000}});
    assert_eq!(call(draw("grok"), ok(stated)).await.1.cost_usd(), Some(0.07));
}

#[tokio::test]
async fn venice_answers_with_a_list_or_with_the_image() {
    let request = || post("https://api.venice.ai/api/v1/image/generate", json!({"model": "v", "prompt": "a fox"}));
    for (response, images) in [(ok(json!({"images": ["SECRET", "SECRET"]})), 2), (labelled("image/png", "{SECRET"), 1)]
    {
        let (span, _) = call(request(), response).await;
        span.assert(json!({"tower_genai.units.images": images, UNREAD: null, "error.type": null}));
    }
}

#[tokio::test]
async fn a_refused_image_is_not_billed() {
    let recorder = play([(draw("gpt-image-1"), status(400, json!({"error": {"code": "moderation_blocked"}})))]).await;
    assert_eq!(
        (recorder.only_span().error_type().unwrap(), recorder.records().len()),
        ("moderation_blocked".into(), 0)
    );
}

#[tokio::test]
async fn an_azure_deployment_stands_for_the_model() {
    let url = "https://a.openai.azure.com/openai/deployments/art/images/generations?api-version=1";
    let (span, _) = call(post(url, json!({"prompt": "a fox"})), ok(json!({"data": [{}]}))).await;
    assert_eq!(span.name, "generate_image art");
}
