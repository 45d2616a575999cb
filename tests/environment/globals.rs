//! OpenTelemetry cannot say whether a global provider is set. These tests pin the two probes that find out.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::Relaxed},
};

use opentelemetry::{
    Context, KeyValue, SpanId, TraceFlags, TraceId,
    baggage::BaggageExt,
    context::FutureExt,
    global,
    propagation::{Extractor, Injector, TextMapCompositePropagator, TextMapPropagator, text_map_propagator::FieldIter},
    trace::{SpanContext, TraceContextExt, TraceState, noop::NoopTracerProvider},
};
use opentelemetry_sdk::{
    metrics::{InMemoryMetricExporter, SdkMeterProvider},
    propagation::{BaggagePropagator, TraceContextPropagator},
    trace::Sampler,
};
use tower::{BoxError, Layer, ServiceExt, service_fn};
use tower_genai::{Agent, AgentLayer, ChatLayer, Config, ContinueTraceLayer, PropagateLayer, Scope};

use crate::{child, support::*};

/// Runs a test that asserts for itself, with no settings.
#[track_caller]
fn alone(test: impl AsyncFnOnce()) {
    let (_, warnings) = child::run::<&str>(&[], async || {
        test().await;
        serde_json::Value::Null
    });
    assert_eq!(warnings, [""; 0]);
}

/// A stack that is built once, before any provider is set. Its call says whether the layers went to work.
fn app() -> impl AsyncFn() -> bool {
    let shown = Arc::new(AtomicUsize::new(0));
    let count = Arc::clone(&shown);
    let agent = AgentLayer::new("a").on_request(move |_, _| _ = count.fetch_add(1, Relaxed));
    let llm = (agent.http_body(), ChatLayer::new()).layer(Provider::billing(7, 3));
    async move || {
        fetch(llm.clone(), chat_request()).await.unwrap();
        shown.swap(0, Relaxed) > 0
    }
}

fn caller(id: u64) -> Context {
    let span = SpanContext::new(TraceId::from(9), SpanId::from(id), TraceFlags::SAMPLED, true, TraceState::NONE);
    Context::new().with_remote_span_context(span)
}

fn install_tracer(recorder: Recorder) -> Recorder {
    global::set_tracer_provider(recorder.tracer_provider.clone());
    recorder
}

/// Returns a way to see whether tokens were metered since it was last asked.
fn install_meter() -> (SdkMeterProvider, impl Fn() -> bool) {
    let exporter = opentelemetry_sdk::metrics::InMemoryMetricExporterBuilder::new();
    let exporter: InMemoryMetricExporter =
        exporter.with_temporality(opentelemetry_sdk::metrics::Temporality::Delta).build();
    let provider = SdkMeterProvider::builder().with_periodic_exporter(exporter.clone()).build();
    global::set_meter_provider(provider.clone());
    (provider.clone(), move || {
        provider.force_flush().unwrap();
        let exported = format!("{:?}", exporter.get_finished_metrics().unwrap());
        exporter.reset();
        exported.contains("usage.input_tokens")
    })
}

#[test]
fn with_no_provider_nothing_runs_and_context_flows() {
    alone(async || {
        let call = app();
        assert!(!call().await && !call().with_context(caller(5)).await);

        let provider = Provider::billing(7, 3);
        let llm = (ChatLayer::new(), PropagateLayer::new()).layer(provider.clone());
        fetch(llm, chat_request()).with_context(caller(5)).await.unwrap();
        assert_eq!(provider.header("traceparent").unwrap(), format!("00-{:032x}-{:016x}-01", 9, 5));
    });
}

#[test]
fn usage_is_counted_only_once_something_asks_for_it() {
    let run = async || {
        let (_, totals) = Agent::new("a").run_with_usage(spend(&Config::new(), 7, 3)).await;
        totals.map_or_else(|error| error.to_string().into(), |totals| serde_json::Value::from(totals.input_tokens))
    };
    for disabled in ["true", "false"] {
        let [unasked, asked] = ["", " True "]
            .map(|count| child::run(&[("OTEL_SDK_DISABLED", disabled), ("TOWER_GENAI_COUNT_USAGE", count)], run).0);
        assert!(unasked.as_str().unwrap().contains("TOWER_GENAI_COUNT_USAGE") && asked == 7, "{unasked} {asked}");
    }
}

#[test]
fn an_installed_hook_gets_every_record_with_the_sdk_disabled() {
    let (records, _) = child::run(&[("OTEL_SDK_DISABLED", "true")], async || {
        let (recorder, made_earlier) = (install_tracer(Recorder::new()), Config::new().max_content_bytes(9));
        recorder.with_hook(Config::new()).install().unwrap();
        spend(&Config::new(), 7, 3).await.unwrap();
        spend(&made_earlier, 7, 3).await.unwrap();
        serde_json::json!([recorder.recorded(), recorder.spans().len()])
    });
    assert_eq!(records, serde_json::json!([[14, 6], 0]));
}

#[test]
fn a_description_brings_its_own_provider_where_there_is_no_other() {
    alone(async || {
        let recorder = Recorder::new();
        let own = recorder.clone();
        let layer = AgentLayer::from_fn(move |_| Agent::new("a").config(own.spans_only()));
        layer.layer(service_fn(async |()| Ok::<_, BoxError>(()))).oneshot(()).await.unwrap();
        assert_eq!(recorder.only_span().name, "invoke_agent a");
    });
}

#[cfg(feature = "tracing")]
#[test]
fn a_provider_that_is_given_beside_a_global_one_keeps_its_levels_under_tracing() {
    use {opentelemetry::trace::TracerProvider, tracing_subscriber::layer::SubscriberExt};

    alone(async || {
        let (global, own) = (install_tracer(Recorder::new()), Recorder::new());
        let bridge = tracing_opentelemetry::layer().with_tracer(global.tracer_provider.tracer("app"));
        let _subscriber = tracing::subscriber::set_default(tracing_subscriber::registry().with(bridge));
        Agent::new("a").config(own.config()).run(spend(&Config::new(), 7, 3)).await.unwrap();
        assert!(own.span("chat").is_child_of(&own.span("invoke_agent")));
        assert!(!global.everything().contains("gen_ai."), "{}", global.everything());
    });
}

#[test]
fn a_tracer_is_found_late_replaced_and_removed() {
    alone(async || {
        let call = app();
        assert!(!call().await);
        let first = install_tracer(Recorder::new());
        assert!(call().await);
        let second = install_tracer(Recorder::new());
        assert!(call().await);
        // The probe itself leaves no span.
        assert_eq!([first, second].map(|recorder| (recorder.spans().len(), recorder.billed())), [(2, (7, 3)); 2]);

        global::set_tracer_provider(NoopTracerProvider::new());
        // It takes one span to notice.
        call().await;
        assert!(!call().await);
        let third = install_tracer(Recorder::new());
        assert!(call().await && third.billed() == (7, 3));
    });
}

#[test]
fn a_tracer_that_samples_nothing_is_still_a_tracer() {
    alone(async || {
        let (call, recorder) = (app(), install_tracer(Recorder::sampling(Sampler::AlwaysOff)));
        assert!(call().await && call().await && recorder.spans().is_empty());
    });
}

#[test]
fn calls_outlive_their_providers() {
    alone(async || {
        let (call, recorder, (meter, _)) = (app(), install_tracer(Recorder::new()), install_meter());
        let llm = ChatLayer::new().layer(Provider::replying(Script::new(chat_events(7, 3))));
        let open = llm.oneshot(chat_request()).await.unwrap();
        recorder.tracer_provider.shutdown().unwrap();
        meter.shutdown().unwrap();
        let reply = http_body_util::BodyExt::collect(open.into_body()).await.unwrap().to_bytes();
        assert!(reply.ends_with(b"[DONE]\n\n"));
        call().await;

        let (next, (_, is_metered)) = (install_tracer(Recorder::new()), install_meter());
        call().await;
        assert!(recorder.spans().is_empty() && next.billed() == (7, 3) && is_metered());
    });
}

#[test]
fn a_meter_alone_is_found_late_and_replaced() {
    alone(async || {
        let call = app();
        assert!(!call().await);
        let (_, first) = install_meter();
        assert!(call().await && first());
        let (_, second) = install_meter();
        assert!(call().await && second() && !first());
    });
}

/// A format like Jaeger's, which gives each baggage entry a header of its own.
#[derive(Debug)]
struct Acme([String; 1]);

impl TextMapPropagator for Acme {
    fn inject_context(&self, context: &Context, headers: &mut dyn Injector) {
        headers.set(&self.0[0], context.span().span_context().span_id().to_string());
        context.baggage().iter().for_each(|(key, (value, _))| headers.set(&format!("acme-{key}"), value.to_string()));
    }

    fn extract_with_context(&self, context: &Context, headers: &dyn Extractor) -> Context {
        headers.get(&self.0[0]).map_or_else(|| context.clone(), |id| caller(id.parse().unwrap()))
    }

    fn fields(&self) -> FieldIter<'_> {
        FieldIter::new(&self.0)
    }
}

fn install_propagators() {
    global::set_text_map_propagator(TextMapCompositePropagator::new(vec![
        Box::new(TraceContextPropagator::new()),
        Box::new(BaggagePropagator::new()),
        Box::new(Acme(["acme-span".to_owned()])),
    ]));
}

#[test]
fn a_propagator_adds_its_formats_and_no_baggage_for_outside_hosts() {
    alone(async || {
        install_propagators();
        let provider = Provider::billing(7, 3);
        let config = Config::new().internal_hosts("gateway".parse().unwrap());
        let send = async |url| {
            let call = fetch(PropagateLayer::new().config(config.clone()).layer(provider.clone()), post(url, "{}"));
            let context = caller(5).with_baggage([KeyValue::new("tenant", "t%1")]);
            async { Scope::new().session("s").run(call).await }.with_context(context).await.unwrap();
            let mut names: Vec<_> =
                provider.requests().pop().unwrap().headers().keys().map(ToString::to_string).collect();
            names.sort();
            names
        };
        assert_eq!(send(CHAT_URL).await, ["acme-span", "content-type", "traceparent"]);
        assert_eq!(provider.header("acme-span").unwrap(), format!("{:016x}", 5));
        assert_eq!(
            send("http://gateway/").await,
            ["acme-span", "acme-tenant", "baggage", "content-type", "traceparent"]
        );
        assert_eq!(provider.header("baggage").unwrap(), "session.id=s,tenant=t%251");
    });
}

#[test]
fn a_server_reads_the_propagators_format_and_survives_its_panic() {
    alone(async || {
        install_propagators();
        std::panic::set_hook(Box::new(|_| {}));
        let mut parents = Vec::new();
        for id in ["5", "not a number"] {
            let handler =
                service_fn(|_| async { Ok::<_, BoxError>(ok(Context::current().span().span_context().span_id())) });
            let mut request = chat_request();
            request.headers_mut().insert("acme-span", id.parse().unwrap());
            parents.push(fetch(ContinueTraceLayer::new().layer(handler), request).await.unwrap().into_body());
        }
        drop(std::panic::take_hook());
        assert_eq!(parents, [5, 0].map(|id| format!("{id:016x}")));
    });
}
