//! What each setting, baggage and each span processor adds to the default.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::Relaxed},
};

use opentelemetry::{Context, KeyValue, baggage::BaggageExt, trace::TracerProvider};
use opentelemetry_sdk::{
    metrics::{InMemoryMetricExporter, SdkMeterProvider},
    trace::{Sampler, SdkTracerProvider, SpanProcessor},
};
use tower::Layer;
use tower_genai::{
    Budget, BudgetLayer, Config, ContentMode, Conventions, Scope,
    sdk::{ScopeProcessor, UsageDedupProcessor},
};

use super::{Options, bodies::ours, sdk_span, table};
use crate::support::{
    layers::{self, traced, untraced},
    provider::{Provider, Workload},
    recorder::Discard,
    timing::{Batch, Probe, run},
    workloads,
};

pub fn options(options: &Options) {
    let (small, long, stream) = (workloads::small(), workloads::long(), workloads::stream());
    let meters = SdkMeterProvider::builder().with_periodic_exporter(InMemoryMetricExporter::default()).build();
    let metrics = Config::new().meter_provider(&meters);
    let never = SdkTracerProvider::builder().with_sampler(Sampler::AlwaysOff).with_span_processor(Discard).build();
    let sampled_out = Config::new().tracer_provider(&never);
    let content = Config::new().capture_content(ContentMode::SpanOnly);
    let both = Conventions::GEN_AI.and_openinference();
    let group = |name: &str, workload: &Workload| {
        vec![
            ours(format!("{name}, defaults"), workload),
            traced("metrics", workload, &metrics),
            having("llm.model_name", traced("OpenInference too", workload, &Config::new().conventions(both))),
            having("gen_ai.input.messages", traced("content", workload, &content)),
            having("input.value", traced("content, OpenInference too", workload, &content.clone().conventions(both))),
            untraced("sampled out", workload, &sampled_out),
            untraced("sampled out, metrics", workload, &sampled_out.clone().meter_provider(&meters)),
            untraced("disabled", workload, &Config::new().enabled(false)),
        ]
    };
    let mut on_stream = group("1,000 events", &stream);
    on_stream.push(traced(
        "metrics with the time of each chunk",
        &stream,
        &metrics.clone().time_per_output_chunk(true),
    ));

    let priced = |label, config| having("tower_genai.cost.usd", traced(label, &small, &config));
    let mut cost = vec![priced("1 KB call, priced by a constant", Config::new().price(|_| Some(0.01)))];
    cost.extend(cfg!(feature = "prices").then(|| priced("priced by the table", Config::new())));
    table(options, [group("1 KB call", &small), group("200 KB conversation", &long), on_stream, cost]);
}

pub fn billing(options: &Options) {
    let small = workloads::small();
    let records = Arc::new(AtomicUsize::new(0));
    let counted = Arc::clone(&records);
    let hook = Config::new().on_usage(move |_| _ = counted.fetch_add(1, Relaxed));
    let budget = Budget::new().tokens(u64::MAX);
    let in_scope = |label, scope: Scope| {
        let provider = Provider::new(&small);
        let service = (scope, BudgetLayer::new(), layers::three(&Config::new())).layer(provider.clone());
        Probe::added(label, layers::checked(layers::batch(&provider, 1, service), &provider), layers::bare(&small))
    };
    let rows = vec![
        ours("1 KB call", &small),
        traced("the usage hook", &small, &hook),
        untraced("the usage hook, telemetry disabled", &small, &hook.clone().enabled(false)),
        in_scope("a scope and a `BudgetLayer`", scope()),
        in_scope("a scope with a budget", scope().budget(budget.clone())),
    ];
    table(options, [rows]);
    assert!(records.load(Relaxed) > 0 && budget.spent().tokens > 0);
}

/// Checks that a setting took effect.
fn having(key: &str, mut probe: Probe) -> Probe {
    for _ in 0..probe.with.cycle {
        probe.with.spans()[0].get(key);
    }
    probe
}

fn scope() -> Scope {
    Scope::new().session("s-42").user("u-7").attribute("project", "atlas")
}

pub fn baggage(options: &Options) {
    let small = workloads::small();
    let internal = Config::new().internal_hosts("api.openai.com".parse().expect("a host"));
    let scoped = |label, config: &Config, entries: usize, is_sent| {
        let provider = Provider::new(&small);
        let context = Context::new().with_baggage((0..entries).map(|n| KeyValue::new(format!("key{n}"), "a value")));
        let batch = layers::batch(&provider, 1, (scope(), layers::three(config)).layer(provider.clone()));
        let batch = layers::checked(batch.within(move || context.clone().attach()), &provider);
        assert_eq!(provider.saw_baggage(), is_sent);
        having("session.id", Probe::added(label, batch, layers::bare(&small)))
    };
    let rows = vec![
        ours("1 KB call", &small),
        scoped("a scope of 3, outside host", &Config::new(), 0, false),
        scoped("a scope of 3, internal host", &internal, 0, true),
        scoped("a scope of 3 and 16 entries, internal host", &internal, 16, true),
    ];
    table(options, [rows]);
}

pub fn processors(options: &Options) {
    fn provider(processor: impl SpanProcessor + 'static) -> SdkTracerProvider {
        SdkTracerProvider::builder().with_span_processor(processor).build()
    }
    let providers = [
        ("no processor", provider(Discard)),
        ("`UsageDedupProcessor`", provider(UsageDedupProcessor::new(Discard))),
        ("`ScopeProcessor`", provider(ScopeProcessor::new(Discard))),
    ];
    let small = workloads::small();
    let on_ours = providers.iter().map(|(name, tracers)| {
        let provider = Provider::new(&small);
        let service = (scope(), layers::three(&Config::new().tracer_provider(tracers))).layer(provider.clone());
        let with = layers::checked(layers::batch(&provider, 1, service), &provider);
        Probe::added(format!("1 KB call in a scope, {name}"), with, layers::bare(&small))
    });
    let in_scope = run(scope().run(async { Context::current() }));
    let on_others = providers.iter().map(|(name, tracers)| {
        let (tracer, context) = (tracers.tracer("another library"), in_scope.clone());
        let batch = Batch::new(1, 1, move || sdk_span::chat(&tracer)).within(move || context.clone().attach());
        Probe::total(format!("SDK span in a scope, {name}"), batch)
    });
    table(options, [on_ours.collect(), on_others.collect()]);
}
