//! Each result counts once: over repeats, stacked layers, gateways and processes.

use http::{Request, Response};
use hyper::body::Incoming;
use serde_json::json;
use tower::{Layer, ServiceBuilder, ServiceExt, service_fn};
use tower_genai::{ChatLayer, Config, ContinueTraceLayer, usage::ReportedBy};

use super::files::*;
use crate::support::*;

#[tokio::test]
async fn a_second_download_adds_nothing() {
    for (url, body) in every_kind() {
        let (recorder, layer) = traced();
        download(&layer, url, &body).await;
        download(&layer.clone(), url, &body).await;
        assert_eq!([recorder.recorded(), recorder.billed(), recorder.metered()], [(2000, 200); 3], "{url}");
        assert_eq!((recorder.spans().len(), recorder.records().len()), (1, 2));
    }
}

#[tokio::test]
async fn a_result_is_the_same_in_another_page_and_in_a_file() {
    let (recorder, layer) = traced();
    download(&layer, XAI, &json!({"results": [xai(1), xai(2)]}).to_string()).await;
    download(&layer, &format!("{XAI}?pagination_token=1"), &json!({"results": [xai(2), xai(3)]}).to_string()).await;
    download(&layer, MISTRAL, &json!({"outputs": [openai_chat(4)]}).to_string()).await;
    download(&layer, "https://api.mistral.ai/v1/files/f/content", &lines([openai_chat(4)])).await;
    assert_eq!(recorder.recorded(), (4000, 400));
}

#[tokio::test]
async fn results_differ_even_if_a_server_repeats_its_ids() {
    let (recorder, layer) = traced();
    download(&layer, OPENAI, &lines([1, 2].map(|number| openai(number, chat(0, "m"))))).await;
    assert_eq!(recorder.recorded(), (2000, 200));
}

/// Users have stored these ids. They were checked with another implementation of SipHash-2-4.
#[tokio::test]
async fn the_id_of_a_record_never_changes() {
    let (recorder, layer) = traced();
    download(&layer, ANTHROPIC, &lines([anthropic(1)])).await;
    let vector = json!({"key": "k", "response": {"embedding": {"values": [1]}, "tokenCount": 1}});
    download(&layer, GEMINI_FILE, &lines([vector])).await;
    let ids = Vec::from_iter(recorder.records().iter().map(|record| record.id.to_string()));
    assert_eq!(ids, ["a61a438f07dab45abb18e598756c9d76", "9ea1599772fc26b13799631061a05d09"]);
}

#[tokio::test]
async fn stacked_layers_share_the_work() {
    let body = lines([anthropic(1), anthropic(2)]);
    for (is_alike, rebuilds) in [(true, false), (true, true), (false, false), (false, true)] {
        let recorder = Recorder::new();
        let inner = if is_alike { recorder.config() } else { recorder.spans_only() };
        let client = ServiceBuilder::new()
            .layer(ChatLayer::new().config(recorder.config()))
            .map_response(
                move |response: Response<_>| if rebuilds { Response::new(response.into_body()) } else { response },
            )
            .layer(ChatLayer::new().config(inner))
            .service(Provider::replying(cut(body.as_bytes(), 50)));
        for _ in 0..2 {
            assert_eq!(fetch(client.clone(), get(ANTHROPIC)).await.unwrap().body(), body.as_bytes());
        }
        assert_eq!([recorder.recorded(), recorder.billed(), recorder.metered()], [(2000, 200); 3]);
        assert_eq!(recorder.spans().len(), 1);
    }
}

#[tokio::test]
async fn an_outer_layer_reads_what_an_inner_one_cannot_decode() {
    let (recorder, body) = (Recorder::new(), lines([anthropic(1)]));
    let encoded = Response::builder().header("content-encoding", "lzma").body(Script::whole(body)).unwrap();
    let client = ServiceBuilder::new()
        .layer(ChatLayer::new().config(recorder.config()))
        .map_response(|mut response: Response<_>| {
            response.headers_mut().clear();
            response
        })
        .layer(ChatLayer::new().config(recorder.config()))
        .service(Provider::in_turn([encoded]));
    fetch(client, get(ANTHROPIC)).await.unwrap();
    assert_eq!((recorder.billed(), completeness(&recorder)), ((1000, 100), vec![true, false, true]));
    let [_, missed, nothing_missed] = recorder.records().try_into().unwrap();
    assert_eq!((recorder.recorded(), nothing_missed.replaces), ((1000, 100), Some(missed.id)));
}

#[tokio::test]
async fn a_caller_yields_to_its_gateway() {
    let (caller, gateway) = (Recorder::new(), Recorder::new());
    let provider = Provider::replying(Script::whole(lines([anthropic(1)])));
    let upstream = ChatLayer::new().config(gateway.config()).layer(provider);
    let proxy = service_fn(move |_: Request<Incoming>| upstream.clone().oneshot(get(ANTHROPIC)));
    let address = serve(ContinueTraceLayer::new().layer(proxy)).await;

    let config: Config = caller.config().internal_hosts("127.0.0.1".parse().unwrap());
    let url = format!("http://{address}/v1/messages/batches/msgbatch_1/results");
    let response = fetch(ChatLayer::new().config(config).layer(hyper_client()), get(&url)).await.unwrap();
    assert!(response.headers().keys().all(|name| !name.as_str().starts_with("tower-genai")));

    assert_eq!([gateway.recorded(), gateway.billed(), gateway.metered()], [(1000, 100); 3]);
    assert_eq!([caller.billed(), caller.metered()], [(0, 0); 2]);
    let (ours, theirs) = (&caller.records()[0], &gateway.records()[0]);
    assert_eq!((ours.id, ours.reported_by), (theirs.id, Some(ReportedBy::Gateway)));
}

#[cfg(feature = "reqwest-middleware")]
#[tokio::test]
async fn the_reqwest_middleware_counts_results() {
    let (recorder, body) = (Recorder::new(), lines([openai_chat(1), openai_chat(2)]));
    let address = serve(Provider::replying(cut(body.as_bytes(), 100))).await;
    let middleware = tower_genai::GenAiMiddleware::new().config(recorder.config());
    let client = middleware.wrap(reqwest::Client::builder().no_proxy()).unwrap();
    for _ in 0..2 {
        let response = client.get(format!("http://{address}/v1/files/f/content")).send().await.unwrap();
        assert_eq!(response.text().await.unwrap(), body);
    }
    assert_eq!([recorder.recorded(), recorder.billed()], [(2000, 200); 2]);
}
