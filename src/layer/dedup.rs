//! Counting every token once.

use std::sync::Arc;

use opentelemetry::Context;
use tower_service::Service;

use super::{
    entering::{ContextChange, Entering},
    wrapper::{forward_to_inner, service_of},
};
use crate::{
    model::Hosts,
    span::{Complete, Enclosing, ResponseFuture},
    usage::ReportingRules,
};

/// Says who reports the usage of the model calls beneath it. See `docs/billing.md`.
///
/// Stacked layers, retries, caches and [internal](crate::Config::internal_hosts) gateways that run this crate are
/// counted once with or without this layer. It adds what only you can know: that something else reports the same
/// calls. It wraps a service of any type, and goes outside the [`ChatLayer`](crate::ChatLayer).
///
/// ```
/// use tower_genai::UsageDedupLayer;
///
/// // LiteLLM exports its own spans, so ours keep their reading under `tower_genai.observed_usage.*`.
/// let dedup = UsageDedupLayer::new().reported_by("litellm:4000".parse()?);
/// # Ok::<(), tower_genai::ConfigError>(())
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct UsageDedupLayer(Option<Arc<ReportingRules>>);

service_of!(UsageDedupLayer => UsageDedup);

/// A response extension by which a cache says that the provider did not bill this reply.
///
/// No record, span, total or metric then counts the usage in its body. A gateway passes the mark on to its caller.
#[derive(Clone, Copy, Debug, Default)]
pub struct NotBilled;

impl UsageDedupLayer {
    /// The default rules.
    pub fn new() -> Self {
        Self::default()
    }

    /// Whether calls beneath this layer report `gen_ai.usage.*` and token metrics.
    /// It wins over [`Config::report_usage`](crate::Config::report_usage).
    pub fn report_usage(self, report: bool) -> Self {
        self.with(|rules| rules.report_usage = Some(report))
    }

    /// Leaves the usage of calls to these gateways to them.
    pub fn reported_by(self, gateways: Hosts) -> Self {
        self.with(|rules| rules.gateways = gateways)
    }

    fn with(self, change: impl FnOnce(&mut ReportingRules)) -> Self {
        let mut rules = self.0.unwrap_or_default();
        change(Arc::make_mut(&mut rules));
        Self(Some(rules))
    }

    /// `parent` with this layer's rules, if it has any.
    #[inline]
    pub(crate) fn around(&self, parent: &Context) -> Option<Context> {
        let own = self.0.as_ref()?;
        let mut inner = Enclosing::of(parent).clone();
        inner.reporting = Some(own.inside(inner.reporting.as_ref()));
        Some(inner.enter(parent))
    }
}

impl ContextChange for UsageDedupLayer {
    fn apply(&mut self, parent: &Context) -> Context {
        self.around(parent).unwrap_or_else(|| parent.clone())
    }
}

impl<T> Complete<T> for Entering<UsageDedupLayer> {
    type Output = T;

    #[inline]
    fn complete(self, result: T) -> T {
        result
    }
}

impl<S: Service<R>, R> Service<R> for UsageDedup<S> {
    type Response = S::Response;
    type Future = ResponseFuture<S::Future, Entering<UsageDedupLayer>>;

    forward_to_inner!();

    #[inline]
    fn call(&mut self, request: R) -> Self::Future {
        match self.layer.0 {
            Some(_) => self.layer.clone().calling(|| self.inner.call(request)),
            None => ResponseFuture::new(self.inner.call(request), Entering::new(UsageDedupLayer(None)), None),
        }
    }
}
