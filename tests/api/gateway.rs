//! Counting once across processes, over real connections.

use std::{
    future::ready,
    net::SocketAddr,
    sync::{Arc, Mutex},
};

use bytes::Bytes;
use eventsource_stream::Eventsource;
use futures_util::{
    FutureExt, StreamExt, TryFutureExt, TryStreamExt,
    future::{BoxFuture, lazy},
    stream,
};
use http::{Request, Response};
use http_body::Frame;
use http_body_util::{BodyExt, StreamBody, combinators::UnsyncBoxBody};
use hyper::body::Incoming;
use opentelemetry_sdk::trace::Sampler;
use serde_json::json;
use tower::{BoxError, Layer, ServiceBuilder, ServiceExt, service_fn};
use tower_genai::{
    Agent, ChatLayer, Config, ContinueTraceLayer, ModelCall, NotBilled, PropagateLayer, Scope,
    model::{ModelResponse, Usage},
    usage::ReportedBy,
};

use crate::support::*;

const PROVIDER_HOST: &str = "localhost";

/// Gateways are called by address and are internal. The provider is called by name and is not.
fn internal(config: Config) -> Config {
    config.internal_hosts("127.0.0.1".parse().unwrap())
}

async fn provider() -> (Provider, String) {
    let provider = Provider::new(|_| Ok(Response::new(Script::new(chat_events(9, 2)))));
    let port = serve(provider.clone()).await.port();
    (provider, format!("http://{PROVIDER_HOST}:{port}/v1/chat/completions"))
}

/// A proxy that copies all headers both ways. With `rebuild`, it drops the response's extensions, as handlers do.
async fn gateway(config: Config, upstream: String, rebuild: bool) -> SocketAddr {
    let config = internal(config);
    let layers = ServiceBuilder::new()
        .layer(ChatLayer::new().config(config.clone()))
        .layer(PropagateLayer::new().config(config));
    let client = layers.service(hyper_client());
    let proxy = service_fn(move |mut request: Request<Incoming>| {
        *request.uri_mut() = upstream.parse().unwrap();
        let call = client.clone().oneshot(request);
        async move {
            let mut response = call.await?;
            if rebuild {
                response.extensions_mut().clear();
            }
            Ok::<_, BoxError>(response)
        }
    });
    serve(ContinueTraceLayer::new().record_baggage(["project"]).unwrap().layer(proxy)).await
}

async fn call(config: Config, url: &str) -> Response<Bytes> {
    let layers = ServiceBuilder::new()
        .layer(ChatLayer::new().config(config.clone()))
        .layer(PropagateLayer::new().config(config.clone()));
    let agent = Agent::new("a").config(config).run(fetch(layers.service(hyper_client()), post(url, chat_body())));
    Scope::new().attribute("project", "atlas").run(agent).await.unwrap()
}

#[tokio::test]
async fn the_gateway_takes_the_usage_and_the_provider_sees_nothing_of_it() {
    let (client, proxy) = (Recorder::new(), Recorder::new());
    let (provider, upstream) = provider().await;
    let response = call(internal(client.config()), &chat_url(gateway(proxy.config(), upstream, false).await)).await;

    assert_eq!((client.billed(), client.metered(), proxy.billed(), proxy.metered()), ((0, 0), (0, 0), (9, 2), (9, 2)));
    client.span("chat").assert(
        json!({"tower_genai.observed_usage.reported_by": "gateway", "tower_genai.observed_usage.input_tokens": 9}),
    );
    assert_eq!(client.span("invoke_agent").tokens("tower_genai.usage"), (9, 2));
    assert!(proxy.only_span().is_child_of(&client.span("chat")));
    proxy.only_span().assert(json!({"project": "atlas"}));
    for headers in [provider.requests()[0].headers(), response.headers()] {
        assert!(
            headers.keys().all(|name| name != "baggage" && !name.as_str().starts_with("tower-genai")),
            "{headers:?}"
        );
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Side {
    Full,
    SpansOnly,
    SampledOut,
    Disabled,
    NotReporting,
}

impl Side {
    const ALL: [Self; 5] = [Self::Full, Self::SpansOnly, Self::SampledOut, Self::Disabled, Self::NotReporting];

    fn set_up(self) -> (Recorder, Config) {
        let recorder =
            Recorder::sampling(if self == Self::SampledOut { Sampler::AlwaysOff } else { Sampler::AlwaysOn });
        let config = if self == Self::SpansOnly { recorder.spans_only() } else { recorder.without_hook() };
        (recorder, config.enabled(self != Self::Disabled).report_usage(self != Self::NotReporting))
    }
}

#[tokio::test]
async fn spans_and_metrics_each_count_once_through_two_gateways_in_any_state() {
    let (_, upstream) = provider().await;
    for (index, sides) in
        Side::ALL.iter().flat_map(|&a| Side::ALL.iter().flat_map(move |&b| Side::ALL.map(|c| [a, b, c]))).enumerate()
    {
        let [client, first, second] = sides.map(Side::set_up);
        let rebuild = index % 2 == 0;
        let second_url = chat_url(gateway(second.1, upstream.clone(), rebuild).await);
        call(internal(client.1), &chat_url(gateway(first.1, second_url, rebuild).await)).await;

        let recorders = [client.0, first.0, second.0];
        let expected = |able: [Side; 2]| if sides.iter().any(|side| able.contains(side)) { 9 } else { 0 };
        let spans: i64 = recorders.iter().map(|recorder| recorder.billed().0).sum();
        let metrics: i64 = recorders.iter().map(|recorder| recorder.metered().0).sum();
        assert_eq!(
            (spans, metrics),
            (expected([Side::Full, Side::SpansOnly]), expected([Side::Full, Side::SampledOut])),
            "{sides:?}"
        );
    }
}

#[tokio::test]
async fn the_side_that_knows_the_format_reports() {
    let (_, upstream) = provider().await;
    for (client_path, upstream_path, on_client) in
        [("v1/chat/completions", "unknown", true), ("unknown", "v1/chat/completions", false)]
    {
        let (client, proxy) = (Recorder::new(), Recorder::new());
        let address = gateway(proxy.config(), upstream.replace("v1/chat/completions", upstream_path), false).await;
        call(internal(client.config()), &format!("http://{address}/{client_path}")).await;
        let (reporter, other) = if on_client { (client, proxy) } else { (proxy, client) };
        assert_eq!(
            (reporter.billed(), reporter.metered(), other.billed(), other.metered()),
            ((9, 2), (9, 2), (0, 0), (0, 0))
        );
    }
}

#[tokio::test]
async fn a_gateway_that_cannot_read_the_encoding_does_not_accept() {
    let sealed =
        Provider::new(|_| Ok(Response::builder().header("content-encoding", "sealed").body(Script::whole("?"))?));
    let address = gateway(
        Recorder::new().config(),
        format!("http://{PROVIDER_HOST}:{}/v1/chat/completions", serve(sealed).await.port()),
        false,
    )
    .await;
    let mut request = post(&chat_url(address), chat_body());
    request.headers_mut().insert("tower-genai-usage-offer", "chat".parse().unwrap());
    assert!(!fetch(hyper_client(), request).await.unwrap().headers().contains_key("tower-genai-usage-answer"));
}

#[tokio::test]
async fn an_unlisted_gateway_is_not_believed_and_is_named_once() {
    let (client, warnings) = (Recorder::new(), Arc::new(Mutex::new(Vec::new())));
    let heard = Arc::clone(&warnings);
    let config =
        client.config().on_warning(without_price_age(move |warning| heard.lock().unwrap().push(warning.to_owned())));
    let address = gateway(Recorder::new().config(), provider().await.1, false).await;
    call(config.clone().report_usage(false), &chat_url(address)).await;
    assert!(warnings.lock().unwrap().is_empty(), "nothing counts twice");
    call(config.clone(), &chat_url(address)).await;
    call(config.clone(), &chat_url(address)).await;
    let warnings = warnings.lock().unwrap().clone();
    assert!(
        matches!(&warnings[..], [only] if only.contains(&address.to_string()) && only.contains("TOWER_GENAI_INTERNAL_HOSTS"))
    );

    let claims = Provider::new(|_| {
        let response = Response::builder().header("tower-genai-usage-answer", "spans, metrics, not-billed");
        Ok(response.body(Script::whole(chat_reply(9, 2).to_string()))?)
    });
    call(config, &chat_url(serve(claims).await)).await;
    assert_eq!((client.billed(), client.metered()), ((27, 6), (27, 6)));
}

#[tokio::test]
async fn a_gateways_cache_hit_is_nobodys() {
    let client = Recorder::new();
    let cache = Provider::new(|_| {
        Ok(Response::builder().extension(NotBilled).body(Script::whole(chat_reply(9, 2).to_string()))?)
    });
    call(internal(client.config()), &chat_url(serve(ContinueTraceLayer::new().layer(cache)).await)).await;
    client.span("chat").assert(json!({"tower_genai.observed_usage.reported_by": "not_billed"}));
    assert_eq!((client.billed(), client.span("invoke_agent").tokens("tower_genai.usage")), ((0, 0), (0, 0)));
}

#[tokio::test]
async fn a_server_with_a_model_in_its_own_process_takes_the_usage() {
    let (client, server) = (Recorder::new(), Recorder::new());
    let config = server.config();
    let model = service_fn(move |_: Request<Incoming>| {
        ModelCall::chat("candle", "phi").config(config.clone()).run(async {
            ModelCall::current().response(ModelResponse::default().usage(Usage::new(9, 2)));
            Ok::<_, BoxError>(ok(chat_reply(9, 2)))
        })
    });
    call(internal(client.config()), &chat_url(serve(ContinueTraceLayer::new().layer(model)).await)).await;
    assert_eq!(
        (client.billed(), client.metered(), server.billed(), server.metered()),
        ((0, 0), (0, 0), (9, 2), (9, 2))
    );
}

/// How a gateway that sends its head first frames its reply.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Framing {
    Json,
    Events,
}

type Reply = BoxFuture<'static, Result<Response<Bytes>, BoxError>>;

/// Sends its head first and then does `work`, as a handler that returns a stream of events does.
async fn early_gateway(framing: Framing, work: impl Fn() -> Reply + Clone + Send + 'static) -> String {
    let handler = service_fn(move |_: Request<Incoming>| {
        let work = work.clone();
        // The frames are small, so that a comment of the gateway behind this one is cut too.
        let pieces = |reply: Response<Bytes>| {
            stream::iter(
                reply.body().chunks(7).map(Bytes::copy_from_slice).map(Frame::data).map(Ok).collect::<Vec<_>>(),
            )
        };
        let reply = stream::once(lazy(move |_| work()).flatten()).map_ok(pieces).try_flatten();
        let media_type =
            if framing == Framing::Events { "Text/Event-Stream; charset=utf-8" } else { "application/json" };
        let body: UnsyncBoxBody<Bytes, BoxError> = StreamBody::new(reply).boxed_unsync();
        ready(Response::builder().header("content-type", media_type).body(body))
    });
    chat_url(serve(ContinueTraceLayer::new().layer(handler)).await)
}

fn model(config: &Config, framing: Framing, input_tokens: u64) -> Reply {
    let provider = match framing {
        Framing::Json => Provider::billing(input_tokens, 2),
        Framing::Events => Provider::replying(Script::new(chat_events(input_tokens, 2))),
    };
    fetch(ChatLayer::new().config(config.clone()).layer(provider), chat_request()).boxed()
}

fn upstream(config: &Config, url: &str) -> Reply {
    let config = internal(config.clone());
    let layers = (ChatLayer::new().config(config.clone()), PropagateLayer::new().config(config));
    fetch(layers.layer(hyper_client()), post(url, chat_body())).boxed()
}

fn sums(recorders: &[&Recorder]) -> (i64, i64) {
    (recorders.iter().map(|side| side.billed().0).sum(), recorders.iter().map(|side| side.metered().0).sum())
}

#[tokio::test]
async fn a_gateway_that_answers_before_it_calls_reports_and_tells_its_caller_later() {
    for (framing, sides) in [Framing::Json, Framing::Events].into_iter().flat_map(|framing| {
        Side::ALL.into_iter().flat_map(move |client| Side::ALL.map(|proxy| (framing, [client, proxy])))
    }) {
        let [(client, config), (proxy, proxy_config)] = sides.map(Side::set_up);
        call(internal(config), &early_gateway(framing, move || model(&proxy_config, framing, 9)).await).await;
        let expected = |able: [Side; 2]| if sides.iter().any(|side| able.contains(side)) { 9 } else { 0 };
        let expected = (expected([Side::Full, Side::SpansOnly]), expected([Side::Full, Side::SampledOut]));
        assert_eq!(sums(&[&client, &proxy]), expected, "{framing:?} {sides:?}");
        assert!(sides[1] != Side::Full || sums(&[&proxy]) == (9, 9), "{framing:?} {sides:?}");
    }
}

#[tokio::test]
async fn no_offer_stops_a_gateway_from_reporting() {
    for offer in ["chat", "chat, spans, metrics", "embeddings", ""] {
        let proxy = Recorder::new();
        let config = proxy.config();
        let mut request = post(&early_gateway(Framing::Json, move || model(&config, Framing::Json, 9)).await, "{}");
        request.headers_mut().insert("tower-genai-usage-offer", offer.parse().unwrap());
        fetch(hyper_client(), request).await.unwrap();
        assert_eq!((proxy.billed(), proxy.metered(), proxy.recorded()), ((9, 2), (9, 2), (9, 2)));
        assert_eq!(proxy.records()[0].reported_by, None);
    }
}

#[tokio::test]
async fn such_a_gateway_reports_its_guardrail_and_its_call() {
    for framing in [Framing::Json, Framing::Events] {
        let (client, proxy) = (Recorder::new(), Recorder::new());
        let config = proxy.config();
        let work = move || {
            let main = model(&config, framing, 100);
            model(&config, Framing::Json, 5).and_then(|_| main).boxed()
        };
        call(internal(client.config()), &early_gateway(framing, work).await).await;
        assert_eq!((sums(&[&client]), sums(&[&proxy]), proxy.recorded().0), ((0, 0), (105, 105), 105));
        assert_eq!((client.recorded(), client.records()[0].reported_by), ((100, 2), Some(ReportedBy::Gateway)));
        assert_eq!(client.span("invoke_agent").tokens("tower_genai.usage"), (100, 2));
    }
}

#[tokio::test]
async fn such_a_gateway_in_front_of_or_behind_another_counts_once() {
    for framing in [Framing::Json, Framing::Events] {
        for first_side in [Side::Full, Side::Disabled] {
            for first_is_early in [true, false] {
                let ([client, last], (first, config)) = ([(); 2].map(|()| Recorder::new()), first_side.set_up());
                let last_config = last.config();
                let last_url = early_gateway(framing, move || model(&last_config, framing, 9)).await;
                let url = match first_is_early {
                    true => early_gateway(framing, move || upstream(&config, &last_url)).await,
                    false => chat_url(gateway(config, last_url, false).await),
                };
                call(internal(client.config()), &url).await;
                let case = format!("{framing:?} {first_side:?} {first_is_early}");
                assert_eq!((sums(&[&client, &first]), sums(&[&last])), ((0, 0), (9, 9)), "{case}");
            }
        }
    }
}

#[tokio::test]
async fn a_caller_that_stops_at_the_last_event_has_heard_by_then_and_sees_the_same_events() {
    let (client, proxy) = (Recorder::new(), Recorder::new());
    let config = proxy.config();
    let url = early_gateway(Framing::Events, move || model(&config, Framing::Events, 9)).await;
    let llm = ChatLayer::new().config(internal(client.config())).layer(hyper_client());
    let response = llm.oneshot(post(&url, chat_body())).await.unwrap();
    assert!(!response.headers().contains_key("trailer"));
    let events = response.into_body().into_data_stream().eventsource().map_ok(|event| event.data);
    let events: Vec<_> = events.take(6).try_collect().await.unwrap();
    assert_eq!((events[5].as_str(), sums(&[&client]), sums(&[&proxy])), ("[DONE]", (0, 0), (9, 9)));
}

#[tokio::test]
async fn the_caller_sees_no_trailer_of_ours_and_one_that_made_no_offer_gets_the_plain_body() {
    for framing in [Framing::Json, Framing::Events] {
        let config = Recorder::new().config();
        let url = early_gateway(framing, move || model(&config, framing, 9)).await;
        let llm = ChatLayer::new().config(internal(Recorder::new().config())).layer(hyper_client());
        let body = llm.oneshot(post(&url, chat_body())).await.unwrap().into_body().collect().await.unwrap();
        assert_eq!(body.trailers(), None);
        let plain = fetch(hyper_client(), post(&url, chat_body())).await.unwrap();
        assert!(!format!("{plain:?}").contains("tower-genai"));
    }
}

#[tokio::test]
async fn hosts_listed_on_the_chat_layer_alone_count_once() {
    let (client, proxy) = (Recorder::new(), Recorder::new());
    let url = chat_url(gateway(proxy.config(), provider().await.1, false).await);
    let layers =
        ServiceBuilder::new().layer(ChatLayer::new().config(internal(client.config()))).layer(PropagateLayer::new());
    fetch(layers.service(hyper_client()), post(&url, chat_body())).await.unwrap();
    assert_eq!(sums(&[&client, &proxy]), (9, 9));
}
