//! The `tracing` subscribers through which the peers reach the SDK.

use std::time::Duration;

use opentelemetry::trace::TracerProvider as _;
use opentelemetry_0_32::{Context, global, trace::TracerProvider as _};
use opentelemetry_sdk_0_32::{
    error::OTelSdkResult,
    propagation::TraceContextPropagator,
    trace::{self, SdkTracerProvider, SpanData, SpanProcessor},
};
use tracing::{Dispatch, dispatcher, level_filters::LevelFilter};
use tracing_subscriber::{layer::SubscriberExt, registry};

use crate::support::{
    recorder::{self, Discard, Span},
    timing::Batch,
};

/// How tracing-opentelemetry is set up.
#[derive(Clone, Copy, PartialEq)]
pub enum Detail {
    Default,
    /// Without source locations, thread names, targets and busy times.
    Lean,
}

impl Detail {
    pub fn label(self, peer: &str) -> String {
        format!("{peer}{}", if self == Self::Lean { ", lean" } else { "" })
    }
}

/// A macro, since the two versions' layers share no trait.
macro_rules! dispatch {
    ($layer:expr, $detail:expr) => {{
        let layer = match $detail {
            Detail::Default => $layer,
            Detail::Lean => {
                $layer.with_location(false).with_threads(false).with_target(false).with_tracked_inactivity(false)
            }
        };
        Dispatch::new(registry().with(layer).with(LevelFilter::INFO))
    }};
}

pub fn traced(batch: Batch, detail: Detail) -> Batch {
    let tracer = recorder::tracer_provider().tracer("peer");
    subscribed(batch, dispatch!(tracing_opentelemetry::layer().with_tracer(tracer), detail))
}

pub fn traced_with_0_32(batch: Batch, detail: Detail) -> Batch {
    subscribed(batch, dispatch_with_0_32(&SdkTracerProvider::builder().with_span_processor(Discard).build(), detail))
}

/// OpenTelemetry 0.32 has globals of its own, so its propagator does not reach our layers.
pub fn dispatch_with_0_32(provider: &SdkTracerProvider, detail: Detail) -> Dispatch {
    global::set_text_map_propagator(TraceContextPropagator::new());
    dispatch!(tracing_opentelemetry_0_33::layer().with_tracer(provider.tracer("peer")), detail)
}

fn subscribed(batch: Batch, dispatch: Dispatch) -> Batch {
    batch.within(move || dispatcher::set_default(&dispatch))
}

impl SpanProcessor for Discard {
    fn on_start(&self, _: &mut trace::Span, _: &Context) {}

    fn on_end(&self, span: SpanData) {
        recorder::end(|| Span {
            name: span.name.to_string(),
            attributes: span.attributes.iter().map(|pair| (pair.key.to_string(), pair.value.to_string())).collect(),
        });
    }

    fn force_flush(&self) -> OTelSdkResult {
        Ok(())
    }

    fn shutdown_with_timeout(&self, _: Duration) -> OTelSdkResult {
        Ok(())
    }
}
