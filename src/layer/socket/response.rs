//! One response, from the start of its span to its end.

use opentelemetry::KeyValue;

use crate::{
    conventions::names,
    layer::{call::Call, chunk_clock::ChunkClock},
    model::{CallEnding, ModelResponse, Outcome, OutputSize, plausible::is_label},
    span::{Finish, Guard, OpenSpan},
    usage::Answer,
    wire::{
        Gap,
        socket::{Ended, Ending},
    },
};

pub(super) struct Response {
    pub(super) span: OpenSpan,
    pub(super) call: Call,
    pub(super) chunks: ChunkClock,
    read: ModelResponse,
    ending: CallEnding,
    attributes: Vec<KeyValue>,
}

impl Response {
    pub(super) fn start(mut call: Call, mut span: OpenSpan) -> Self {
        if span.should_start() {
            let start = call.span_start(&span, true);
            span.start(start);
        }
        let chunks = ChunkClock::new(&span, &call.facts, true);
        let (read, ending, attributes) = Default::default();
        Self { span, call, chunks, read, ending, attributes }
    }
}

/// Finishes a response's call. `unfinished` gives the outcome if its last event never came.
pub(super) fn end(ended: Ended<Guard<Response>>, unfinished: impl FnOnce(&Guard<Response>) -> Outcome) {
    let Ended { call: mut guard, response, ending, gap, session_id, charge, was_stopped, .. } = ended;
    let outcome = match ending {
        Ending::Unfinished => unfinished(&guard),
        _ if was_stopped => Outcome::Interrupted,
        _ => Outcome::Success,
    };
    let Some(own) = &mut guard.0 else { return };
    own.read = response;
    own.ending = CallEnding {
        streamed: own.call.facts.request.stream,
        cut_short: matches!(ending, Ending::Damaged | Ending::Unfinished),
        time_to_first_chunk: own.chunks.time_to_first,
        gap: gap.map(Gap::as_str),
        output: Some(OutputSize { chunks: own.chunks.count, bytes: 0 }),
        error_status: None,
    };
    match ending {
        Ending::Rejected(Some(status)) => own.ending.error_status = Some(status),
        Ending::Rejected(None) => own.call.hear(Answer { not_billed: true, ..Answer::default() }),
        _ => {}
    }
    own.attributes.extend(session_id.filter(|id| is_label(id)).map(|id| KeyValue::new(names::REALTIME_SESSION_ID, id)));
    own.attributes.extend(charge.map(|kind| KeyValue::new(names::CHARGE, kind)));
    guard.finish(outcome);
}

impl Finish for Response {
    fn span(&self) -> &OpenSpan {
        &self.span
    }

    fn finish(&mut self, outcome: Outcome) {
        self.call.finish(&self.span, &mut self.read, self.ending, outcome, std::mem::take(&mut self.attributes));
    }
}
