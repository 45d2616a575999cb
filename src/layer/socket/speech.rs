//! The span of one utterance of the user's, between the server's events for its start and its end.

use opentelemetry::Context;

use crate::{
    config::Config,
    conventions::{
        Attributes,
        level::{LevelFacts, LevelKind},
        names,
    },
    model::{Outcome, plausible::is_label},
    span::{Enclosing, Finish, Listeners, OpenSpan},
};

const KIND: LevelKind = LevelKind::new("user_speech", "CHAIN", None);

pub(super) struct Speech(OpenSpan);

impl Speech {
    pub(super) fn start(config: &Config, parent: &Context, provider: &str, session: Option<&str>) -> Option<Self> {
        let listeners = Some(Listeners::find(config, parent)).filter(|listeners| listeners.wants_spans)?;
        let mut span = OpenSpan::new(config.clone(), listeners, parent, Enclosing::of(parent).clone());
        let mut facts = LevelFacts::new(&KIND, None);
        facts.set_text(names::PROVIDER_NAME, provider);
        facts.set_text(names::REALTIME_SESSION_ID, session.filter(|id| is_label(id)));
        span.start(facts.span_start(span.listeners.settings.conventions));
        Some(Self(span))
    }
}

impl Finish for Speech {
    fn span(&self) -> &OpenSpan {
        &self.0
    }

    fn finish(&mut self, outcome: Outcome) {
        self.0.end(self.0.started.elapsed(), &outcome, Attributes::default(), Vec::new(), |_, _| {});
    }
}
