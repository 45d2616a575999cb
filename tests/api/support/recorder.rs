use std::{
    collections::BTreeMap,
    ops::Deref,
    sync::{Arc, Mutex},
};

use opentelemetry::{Array, KeyValue, Value, trace::Status};
use opentelemetry_sdk::{
    logs::{SdkLogRecord, SdkLoggerProvider},
    metrics::{
        InMemoryMetricExporter, SdkMeterProvider,
        data::{AggregatedMetrics, MetricData},
    },
    trace::{Sampler, SdkTracerProvider, ShouldSample, SpanData},
};
use serde_json::json;
use tower_genai::{
    Config,
    testing::{self, Recording},
    usage::UsageRecord,
};

/// The public recorder, with metrics too. Its settings have only what a test asks for, and an ordinary usage hook.
#[derive(Clone)]
pub struct Recorder {
    pub tracer_provider: SdkTracerProvider,
    meter_provider: SdkMeterProvider,
    pub logger_provider: SdkLoggerProvider,
    /// Tests repeat the ids of batches and background responses.
    own_ledger: Config,
    recording: Recording,
    metrics: InMemoryMetricExporter,
    records: Arc<Mutex<Vec<UsageRecord>>>,
}

impl Recorder {
    pub fn new() -> Self {
        Self::sampling(Sampler::ParentBased(Box::new(Sampler::AlwaysOn)))
    }

    pub fn sampling(sampler: impl ShouldSample + 'static) -> Self {
        let (recorder, metrics) = (testing::Recorder::sampling(sampler), InMemoryMetricExporter::default());
        Self {
            tracer_provider: recorder.tracer_provider().clone(),
            meter_provider: SdkMeterProvider::builder().with_periodic_exporter(metrics.clone()).build(),
            logger_provider: recorder.logger_provider().clone(),
            recording: recorder.recording(),
            own_ledger: Config::new().separate_ledger(),
            metrics,
            records: Arc::default(),
        }
    }

    /// Spans, metrics, events and usage records all come here.
    pub fn config(&self) -> Config {
        self.with_hook(self.without_hook())
    }

    pub fn with_hook(&self, config: Config) -> Config {
        let records = Arc::clone(&self.records);
        config.on_usage(move |record| records.lock().unwrap().push(record.clone()))
    }

    pub fn without_hook(&self) -> Config {
        self.spans_only().meter_provider(&self.meter_provider).logger_provider(&self.logger_provider)
    }

    pub fn spans_only(&self) -> Config {
        self.own_ledger.clone().tracer_provider(&self.tracer_provider)
    }

    /// In the order in which they ended.
    pub fn spans(&self) -> Vec<Span> {
        self.recording.spans().iter().map(|span| Span(span.data().clone())).collect()
    }

    /// The spans so far, which are then forgotten.
    pub fn take_spans(&self) -> Vec<Span> {
        self.recording.take_spans().iter().map(|span| Span(span.data().clone())).collect()
    }

    #[track_caller]
    pub fn only_span(&self) -> Span {
        self.span("")
    }

    pub fn named(&self, prefix: &str) -> Vec<Span> {
        self.spans().into_iter().filter(|span| span.name.starts_with(prefix)).collect()
    }

    /// The one span whose name starts so.
    #[track_caller]
    pub fn span(&self, prefix: &str) -> Span {
        let mut found = self.named(prefix);
        let names: Vec<_> = self.spans().iter().map(|span| span.name.clone()).collect();
        assert_eq!(found.len(), 1, "want one span named {prefix:?} among {names:?}");
        found.remove(0)
    }

    /// The plain sum of input and output tokens over all spans.
    pub fn billed(&self) -> (i64, i64) {
        let sum = |name| self.spans().iter().filter_map(|span| span.get(name).as_i64()).sum();
        (sum("gen_ai.usage.input_tokens"), sum("gen_ai.usage.output_tokens"))
    }

    /// The same sum from the token counters.
    pub fn metered(&self) -> (i64, i64) {
        let sum = |name| self.metric(name).iter().map(|point| point.sum as i64).sum();
        (sum("gen_ai.client.inference.usage.input_tokens"), sum("gen_ai.client.inference.usage.output_tokens"))
    }

    /// The same sum from the usage records.
    pub fn recorded(&self) -> (i64, i64) {
        let sum = |count: fn(&UsageRecord) -> u64| self.records().iter().map(count).sum::<u64>() as i64;
        (sum(UsageRecord::input_tokens), sum(UsageRecord::output_tokens))
    }

    pub fn records(&self) -> Vec<UsageRecord> {
        self.records.lock().unwrap().clone()
    }

    pub fn metric(&self, name: &str) -> Vec<Point> {
        self.points().into_iter().filter(|point| point.name == name).collect()
    }

    /// Every series of every metric.
    pub fn points(&self) -> Vec<Point> {
        self.metrics.reset();
        self.meter_provider.force_flush().unwrap();
        let exported = self.metrics.get_finished_metrics().unwrap();
        let mut points = Vec::new();
        for metric in exported.last().into_iter().flat_map(|all| all.scope_metrics()).flat_map(|scope| scope.metrics())
        {
            let point = |attributes: &mut dyn Iterator<Item = &KeyValue>, sum, count, bounds| Point {
                name: metric.name().to_owned(),
                description: metric.description().to_owned(),
                unit: metric.unit().to_owned(),
                attributes: to_map(attributes),
                sum,
                count,
                bounds,
            };
            macro_rules! collect {
                ($data:expr) => {
                    match $data {
                        MetricData::Sum(sum) => points.extend(
                            sum.data_points().map(|p| point(&mut p.attributes(), p.value() as f64, 0, Vec::new())),
                        ),
                        MetricData::Histogram(histogram) => points.extend(
                            histogram
                                .data_points()
                                .map(|p| point(&mut p.attributes(), p.sum() as f64, p.count(), p.bounds().collect())),
                        ),
                        MetricData::Gauge(gauge) => points.extend(
                            gauge.data_points().map(|p| point(&mut p.attributes(), p.value() as f64, 0, Vec::new())),
                        ),
                        other => panic!("unexpected {other:?}"),
                    }
                };
            }
            match metric.data() {
                AggregatedMetrics::F64(data) => collect!(data),
                AggregatedMetrics::U64(data) => collect!(data),
                AggregatedMetrics::I64(data) => collect!(data),
            }
        }
        points
    }

    pub fn events(&self) -> Vec<SdkLogRecord> {
        self.recording.events()
    }

    /// Everything that was exported, as text to search.
    pub fn everything(&self) -> String {
        format!("{:?} {:?} {:?} {:?}", self.spans(), self.points(), self.events(), self.records())
    }
}

#[derive(Debug)]
pub struct Point {
    pub name: String,
    pub description: String,
    pub unit: String,
    pub attributes: BTreeMap<String, serde_json::Value>,
    pub sum: f64,
    /// Zero for a counter.
    pub count: u64,
    pub bounds: Vec<f64>,
}

#[derive(Clone, Debug)]
pub struct Span(pub SpanData);

impl Deref for Span {
    type Target = SpanData;

    fn deref(&self) -> &SpanData {
        &self.0
    }
}

impl Span {
    /// Panics if a key is repeated, which no span of ours may do.
    #[track_caller]
    pub fn all(&self) -> BTreeMap<String, serde_json::Value> {
        let map = to_map(&mut self.attributes.iter());
        assert_eq!(map.len(), self.attributes.len(), "a key is repeated in {:?}", self.attributes);
        map
    }

    /// `null` if it is not set.
    #[track_caller]
    pub fn get(&self, name: &str) -> serde_json::Value {
        self.all().remove(name).unwrap_or_default()
    }

    /// An attribute that holds JSON text.
    #[track_caller]
    pub fn json(&self, name: &str) -> serde_json::Value {
        serde_json::from_str(self.get(name).as_str().unwrap_or_else(|| panic!("{name} is not set"))).unwrap()
    }

    /// Checks the attributes that `expected` names; `null` means unset.
    #[track_caller]
    pub fn assert(&self, expected: serde_json::Value) {
        let actual: serde_json::Map<_, _> =
            expected.as_object().unwrap().keys().map(|name| (name.clone(), self.get(name))).collect();
        assert_eq!(serde_json::Value::Object(actual), expected, "in {:?}", self.name);
    }

    /// The input and output tokens under a prefix such as `tower_genai.usage`; zero where unset.
    pub fn tokens(&self, prefix: &str) -> (i64, i64) {
        let count = |side| self.get(&format!("{prefix}.{side}_tokens")).as_i64().unwrap_or(0);
        (count("input"), count("output"))
    }

    /// `error.type`, after checking that the status agrees with it.
    #[track_caller]
    pub fn error_type(&self) -> Option<String> {
        let error_type = self.get("error.type").as_str().map(str::to_owned);
        assert_eq!(self.status, error_type.clone().map_or(Status::Unset, Status::error));
        error_type
    }

    /// The attributes of the `exception` event.
    pub fn exception(&self) -> serde_json::Value {
        json!(
            self.events
                .iter()
                .find(|event| event.name == "exception")
                .map(|event| to_map(&mut event.attributes.iter()))
        )
    }

    pub fn is_child_of(&self, parent: &Self) -> bool {
        self.parent_span_id == parent.span_context.span_id()
            && self.span_context.trace_id() == parent.span_context.trace_id()
    }
}

fn to_map(attributes: &mut dyn Iterator<Item = &KeyValue>) -> BTreeMap<String, serde_json::Value> {
    let to_json = |value: &Value| match value {
        Value::Bool(flag) => json!(flag),
        Value::I64(number) => json!(number),
        Value::F64(number) => json!(number),
        Value::Array(Array::String(texts)) => texts.iter().map(|text| text.as_str()).collect(),
        other => json!(other.as_str()),
    };
    attributes.map(|attribute| (attribute.key.to_string(), to_json(&attribute.value))).collect()
}
