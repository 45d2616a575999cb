//! One response, from the start of its span to its end.

use opentelemetry::KeyValue;

use crate::{
    conventions::names,
    layer::{call::Call, chunk_clock::ChunkClock},
    model::{CallEnding, ModelResponse, Outcome, OutputSize, plausible::is_label},
    span::{Finish, Guard, OpenSpan},
    unwind::contain,
    usage::Answer,
    wire::socket::{Ended, Ending},
};

pub(super) struct OpenResponse {
    pub(super) span: OpenSpan,
    pub(super) call: Call,
    pub(super) chunks: ChunkClock,
}

/// Finishes a response's call. `unfinished` gives the outcome if its last event never came.
pub(super) fn end(ended: Ended<Guard<OpenResponse>>, unfinished: impl FnOnce(&OpenSpan) -> Outcome) {
    let Ended { call: mut guard, mut response, ending, gap, session_id, charge, was_stopped, .. } = ended;
    let Some(OpenResponse { span, mut call, chunks }) = guard.0.take().map(|own| *own) else { return };
    let outcome = match ending {
        Ending::Unfinished => unfinished(&span),
        _ if was_stopped => Outcome::Interrupted,
        _ => Outcome::Success,
    };
    let how = CallEnding {
        streamed: call.facts.request.stream,
        cut_short: matches!(ending, Ending::Damaged | Ending::Unfinished),
        time_to_first_chunk: chunks.time_to_first,
        gap,
        output: Some(OutputSize { chunks: chunks.count, bytes: 0 }),
        error_status: if let Ending::Rejected(status) = ending { status } else { None },
    };
    matches!(ending, Ending::Rejected(None)).then(|| call.hear(Answer { not_billed: true, ..Answer::default() }));
    let session = session_id.filter(|id| is_label(id)).map(|id| KeyValue::new(names::REALTIME_SESSION_ID, id));
    let attributes = session.into_iter().chain(charge.map(|kind| KeyValue::new(names::CHARGE, kind))).collect();
    contain(|| call.finish(&span, &mut response, how, outcome, attributes));
}

impl Finish for OpenResponse {
    fn span(&self) -> &OpenSpan {
        &self.span
    }

    fn finish(&mut self, outcome: Outcome) {
        self.call.finish(&self.span, &mut ModelResponse::default(), CallEnding::default(), outcome, Vec::new());
    }
}
