use std::time::{Duration, Instant};

use crate::{conventions::Recorder, model::CallFacts, span::OpenSpan};

/// Times a stream's output chunks.
pub(super) struct ChunkClock {
    last: Instant,
    pub(super) count: u64,
    pub(super) time_to_first: Option<Duration>,
    /// Set if every chunk is timed.
    pub(super) recorder: Option<Recorder>,
}

impl ChunkClock {
    /// `is_innermost` is false when an inner layer times the same chunks.
    pub(super) fn new(span: &OpenSpan, facts: &CallFacts, is_innermost: bool) -> Self {
        let times_each = is_innermost && span.listeners.settings.time_per_output_chunk;
        let instruments = span.listeners.instruments.as_ref().filter(|_| times_each);
        let recorder = instruments.map(|instruments| instruments.chunk_recorder(facts));
        Self { last: span.started, count: 0, time_to_first: None, recorder }
    }

    /// Notes `count` chunks that arrived together.
    #[inline]
    pub(super) fn tick(&mut self, count: u32) {
        self.count += u64::from(count);
        if count == 0 || (self.time_to_first.is_some() && self.recorder.is_none()) {
            return;
        }
        let now = Instant::now();
        for _ in 0..count {
            let wait = now - std::mem::replace(&mut self.last, now);
            match (&self.time_to_first, &self.recorder) {
                (None, _) => self.time_to_first = Some(wait),
                (Some(_), Some(record)) => record(wait.as_secs_f64()),
                (Some(_), None) => break,
            }
        }
    }
}
