//! Saying why nothing is recorded, when the environment asks for export.

use std::sync::{
    LazyLock,
    atomic::{AtomicBool, Ordering::Relaxed},
};

use opentelemetry::Context;

use super::Listeners;
use crate::config::env;

const SILENCE: &str = "model calls are not recorded, although the OTEL_* variables ask for export: no tracer or meter \
    provider is visible. Set a global one, or start `Telemetry`, before the first call. If you did, it may be of \
    another version of `opentelemetry`; `cargo tree --duplicates` shows whether there are two";

static IS_OWED: LazyLock<AtomicBool> =
    LazyLock::new(|| AtomicBool::new(["TRACES", "METRICS"].into_iter().any(is_wanted)));

fn is_wanted(signal: &str) -> bool {
    let text = |name: &str| env::text(name).ok().flatten();
    let endpoint = || text(&format!("OTEL_EXPORTER_OTLP_{signal}_ENDPOINT")).or(text("OTEL_EXPORTER_OTLP_ENDPOINT"));
    text(&format!("OTEL_{signal}_EXPORTER")).or_else(endpoint).is_some_and(|value| !value.eq_ignore_ascii_case("none"))
}

impl Listeners {
    /// For a model call that passes unheard, or that has ended, since only then is its caller known. It warns once for
    /// the process. `is_model_call` is asked only while that warning is owed.
    #[inline]
    pub(crate) fn explain_silence(&self, parent: &Context, is_model_call: impl FnOnce() -> bool) {
        let is_silent = !self.wants_spans && self.instruments.is_none() && self.logger.is_none();
        if is_silent
            && IS_OWED.load(Relaxed)
            && self.settings.enabled
            && !parent.is_telemetry_suppressed()
            && is_model_call()
            && IS_OWED.swap(false, Relaxed)
        {
            self.settings.warn(SILENCE);
        }
    }
}
