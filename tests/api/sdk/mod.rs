mod console;
mod dedup;
mod dedup_memory;
mod scope;

use opentelemetry::{
    Context, KeyValue,
    trace::{TraceContextExt, Tracer, TracerProvider},
};
use opentelemetry_sdk::trace::{InMemorySpanExporter, SdkTracerProvider, SimpleSpanProcessor, SpanData, SpanProcessor};

/// The instrumentation scopes of this crate and of another library.
const OURS: &str = "tower-genai";
const FOREIGN: &str = "framework";

/// A provider whose spans pass through the processor under test.
struct Recorder {
    provider: SdkTracerProvider,
    exporter: InMemorySpanExporter,
}

impl Recorder {
    fn new<P: SpanProcessor + 'static>(wrap: impl FnOnce(SimpleSpanProcessor<InMemorySpanExporter>) -> P) -> Self {
        let exporter = InMemorySpanExporter::default();
        let processor = wrap(SimpleSpanProcessor::new(exporter.clone()));
        Self { provider: SdkTracerProvider::builder().with_span_processor(processor).build(), exporter }
    }

    fn start(&self, library: &'static str, name: &'static str, parent: &Context) -> Context {
        parent.with_span(self.provider.tracer(library).start_with_context(name, parent))
    }

    fn spans(&self) -> Vec<SpanData> {
        self.exporter.get_finished_spans().unwrap()
    }

    #[track_caller]
    fn attributes(&self, name: &str) -> Vec<KeyValue> {
        self.spans().into_iter().find(|span| span.name == name).unwrap().attributes
    }
}

fn end(cx: &Context, attributes: impl IntoIterator<Item = KeyValue>) {
    cx.span().set_attributes(attributes);
    cx.span().end();
}

macro_rules! attributes {
    ($($key:expr => $value:expr),* $(,)?) => { vec![$(opentelemetry::KeyValue::new($key, $value)),*] };
}
use attributes;
