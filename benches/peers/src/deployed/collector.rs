//! An OTLP collector that decodes every request and keeps the totals.

use std::{
    collections::HashMap,
    net::SocketAddr,
    sync::{Arc, Condvar, Mutex},
    time::Duration,
};

use bytes::Bytes;
use opentelemetry_proto::tonic::{
    collector::{metrics::v1::ExportMetricsServiceRequest, trace::v1::ExportTraceServiceRequest},
    common::v1::any_value::Value,
    metrics::v1::{metric::Data, number_data_point},
};
use prost::Message;

use crate::loopback;

pub const TOKEN_KEYS: [&str; 2] = ["gen_ai.usage.input_tokens", "gen_ai.usage.output_tokens"];
/// Longer than either exporter waits for more spans.
const PATIENCE: Duration = Duration::from_secs(30);

#[derive(Clone, Default)]
pub struct Arrived {
    /// A side charge, such as another model's work, has a span beyond these.
    pub spans: usize,
    pub tokens: i64,
    pub cost_on_spans: f64,
    /// By the series' encoded attributes.
    cost_of_series: HashMap<Vec<Vec<u8>>, f64>,
}

pub struct Collector {
    address: SocketAddr,
    shared: Arc<(Mutex<Arrived>, Condvar)>,
}

impl Collector {
    pub fn start() -> Self {
        let shared = Arc::new((Mutex::new(Arrived::default()), Condvar::new()));
        let served = Arc::clone(&shared);
        let address = loopback::serve("application/x-protobuf", move |path, body| {
            let mut arrived = served.0.lock().expect("no panic");
            match path {
                "/v1/traces" => arrived.add_spans(Message::decode(body).expect("spans")),
                "/v1/metrics" => arrived.read_metrics(Message::decode(body).expect("metrics")),
                _ => {}
            }
            served.1.notify_all();
            Bytes::new()
        });
        Self { address, shared }
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    pub fn arrived(&self) -> Arrived {
        self.shared.0.lock().expect("no panic").clone()
    }

    pub fn wait_for(&self, spans: usize) {
        let (arrived, changed) = &*self.shared;
        let waited = changed.wait_timeout_while(arrived.lock().expect("no panic"), PATIENCE, |it| it.spans < spans);
        assert!(!waited.expect("no panic").1.timed_out(), "fewer than {spans} spans arrived");
    }
}

impl Arrived {
    pub fn cost_in_metrics(&self) -> f64 {
        self.cost_of_series.values().sum()
    }

    fn add_spans(&mut self, request: ExportTraceServiceRequest) {
        for span in request.resource_spans.iter().flat_map(|it| &it.scope_spans).flat_map(|it| &it.spans) {
            let get = |key: &str| span.attributes.iter().rfind(|it| it.key == key)?.value.as_ref()?.value.as_ref();
            if let Some(Value::DoubleValue(cost)) = get("tower_genai.cost.usd") {
                self.cost_on_spans += cost;
            }
            if get("tower_genai.charge").is_none() {
                self.spans += 1;
                for value in TOKEN_KEYS.map(get) {
                    self.tokens += if let Some(Value::IntValue(count)) = value { *count } else { 0 };
                }
            }
        }
    }

    /// A collection can come in several requests. Sums are cumulative, so each series' latest replaces those before it.
    fn read_metrics(&mut self, request: ExportMetricsServiceRequest) {
        for metric in request.resource_metrics.iter().flat_map(|it| &it.scope_metrics).flat_map(|it| &it.metrics) {
            if let ("tower_genai.client.cost", Some(Data::Sum(sum))) = (&*metric.name, &metric.data) {
                let cost = |value| if let Some(number_data_point::Value::AsDouble(cost)) = value { cost } else { 0.0 };
                for point in &sum.data_points {
                    let mut series: Vec<_> = point.attributes.iter().map(Message::encode_to_vec).collect();
                    series.sort();
                    self.cost_of_series.insert(series, cost(point.value));
                }
            }
        }
    }
}
