//! The place of these calls in totals and budgets.

use tower::{BoxError, ServiceBuilder};
use tower_genai::{
    Agent, Budget, BudgetLayer, ModelCall,
    model::{ModelResponse, Units},
    usage::Totals,
};

use super::*;

/// The totals of an agent that makes these calls through two stacked layers.
async fn totals(recorder: &Recorder, calls: Vec<(Request<Full<Bytes>>, Response<Script>)>) -> Totals {
    let layers = (ChatLayer::new().config(recorder.config()), ChatLayer::new().config(recorder.config()));
    let run = Agent::new("a").config(recorder.config()).run(async {
        for (request, response) in calls {
            fetch(layers.layer(Provider::in_turn([response])), request).await?;
        }
        Ok::<_, BoxError>(Agent::current().usage()?)
    });
    run.await.unwrap()
}

fn draw() -> (Request<Full<Bytes>>, Response<Script>) {
    let request = post("https://api.x.ai/v1/images/generations", json!({"model": "m", "prompt": "a fox"}));
    (request, ok(json!({"data": [{}], "usage": {"cost_in_usd_ticks": 2_500_000_000_u64}})))
}

#[tokio::test]
async fn a_call_with_no_reader_is_a_gap_in_the_totals() {
    let recorder = Recorder::new();
    let sums = totals(&recorder, vec![draw(), (post(&openai("videos"), "{}"), ok("{}"))]).await;
    assert_eq!((sums.known_cost_usd, sums.cost_usd, sums.unreported_calls), (0.25, None, 1));
    assert_eq!(recorder.records().iter().map(|record| record.is_complete).collect::<Vec<_>>(), [true, false]);
    assert_eq!(recorder.metric("tower_genai.client.cost")[0].sum, 0.25);
}

#[tokio::test]
async fn a_video_is_counted_once_wherever_it_was_started() {
    let start = || (post("https://api.x.ai/v1/videos/generations", r#"{"model": "m"}"#), ok(r#"{"request_id": "v1"}"#));
    let poll = |body: &Value| (get("https://api.x.ai/v1/videos/v1"), ok(body));
    let pending = json!({"status": "pending"});
    let done = json!({"status": "done", "video": {"duration": 4}, "usage": {"cost_in_usd_ticks": 5_000_000_000_u64}});
    assert_eq!(totals(&Recorder::new(), vec![start(), poll(&pending)]).await.unreported_calls, 1);

    for calls in [vec![start(), poll(&pending), poll(&done), poll(&done)], vec![poll(&done), poll(&done)]] {
        let (recorder, gap) = (Recorder::new(), (post(&openai("videos"), "{}"), ok("{}")));
        let sums = totals(&recorder, calls.into_iter().chain([gap]).collect()).await;
        assert_eq!((sums.known_cost_usd, sums.unreported_calls, sums.unpriced_calls), (0.5, 1, 1));
        let [video] = Vec::from_iter(recorder.records().into_iter().filter(|it| it.is_complete)).try_into().unwrap();
        assert_eq!((video.response_id.as_deref(), video.items[0].units.video_seconds), (Some("v1"), 4.0));
    }
}

#[tokio::test]
async fn an_image_spends_the_budget() {
    let config = Recorder::new().config();
    let provider = Provider::new(|_| Ok(draw().1));
    let llm = ServiceBuilder::new().layer(BudgetLayer::new()).layer(ChatLayer::new().config(config.clone()));
    let run = Agent::new("a").config(config).budget(Budget::new().usd(0.2)).run(async {
        fetch(llm.service(provider.clone()), draw().0).await?;
        fetch(llm.service(provider.clone()), draw().0).await
    });
    assert_eq!((run.await.is_err(), provider.requests().len()), (true, 1));
}

#[tokio::test]
async fn a_model_call_describes_these_operations() {
    let recorder = Recorder::new();
    let none = Units::default();
    for (call, units) in [
        (ModelCall::generate_image("local", "flux"), none.images(2)),
        (ModelCall::speech_to_text("openai", "whisper-1"), none.audio_seconds(60.0)),
        (ModelCall::text_to_speech("local", "piper"), none.characters(9)),
    ] {
        let run = call.config(recorder.config()).run(async {
            ModelCall::current().response(ModelResponse::default().units(units));
            Ok::<_, BoxError>(())
        });
        run.await.unwrap();
    }
    recorder.span("generate_image flux").assert(json!({"tower_genai.units.images": 2, "gen_ai.output.type": "image"}));
    recorder.span("text_to_speech piper").assert(json!({"tower_genai.units.characters": 9}));
    assert_list_price(&recorder.records()[1], 0.006);
}

#[tokio::test]
async fn a_transcription_inside_described_speech_is_another_call() {
    let recorder = Recorder::new();
    let provider = Provider::in_turn([ok(json!({"text": "hi", "usage": {"seconds": 3}}))]);
    let run = ModelCall::text_to_speech("local", "piper").config(recorder.config()).run(async {
        fetch(ChatLayer::new().config(recorder.config()).layer(provider), transcribe("whisper-1")).await?;
        ModelCall::current().response(ModelResponse::default().units(Units::default().characters(2)));
        Ok::<_, BoxError>(())
    });
    run.await.unwrap();
    let units: Vec<_> = recorder.records().iter().map(|record| record.items[0].units).collect();
    assert_eq!(units, [Units::default().audio_seconds(3.0), Units::default().characters(2)]);
}
