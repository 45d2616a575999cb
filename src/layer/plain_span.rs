//! A span that has no totals, metrics or content: an HTTP call's, or an utterance's.

use opentelemetry::{Context, KeyValue};

use crate::{
    config::{Config, Conventions},
    conventions::{Attributes, SpanStart},
    model::Outcome,
    span::{Enclosing, Finish, Guard, Listeners, OpenSpan},
};

#[allow(missing_debug_implementations, reason = "no user can name it")]
pub struct PlainSpan {
    span: OpenSpan,
    /// What the span learns at its end.
    pub(super) closing: Option<KeyValue>,
}

impl PlainSpan {
    /// `describe` is called only if spans are wanted.
    pub(super) fn start(
        config: &Config,
        parent: &Context,
        describe: impl FnOnce(Conventions) -> SpanStart,
    ) -> Guard<Self> {
        Guard::start(|| {
            let listeners = Some(Listeners::find(config, parent)).filter(|listeners| listeners.wants_spans)?;
            let mut span = OpenSpan::new(config.clone(), listeners, parent, Enclosing::of(parent).clone());
            span.start(describe(span.listeners.settings.conventions));
            Some(Box::new(Self { span, closing: None }))
        })
    }
}

impl Finish for PlainSpan {
    fn span(&self) -> &OpenSpan {
        &self.span
    }

    fn adopt(&mut self, caller: &Context) {
        self.span.adopt(caller, Enclosing::of(caller).clone());
    }

    fn finish(&mut self, outcome: Outcome) {
        let mut attributes = Attributes::closing();
        attributes.extend(self.closing.take());
        self.span.end(self.span.started.elapsed(), &outcome, attributes, Vec::new(), |_, _| {});
    }
}
