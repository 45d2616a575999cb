//! Measuring a reply's output, so that it can be estimated if its usage never comes.

use crate::model::{OutputSize, plausible::MAX_COUNT};

/// The most text that an event is taken to hold unparsed. A longer one mostly has media, a signature or a repeat.
const LONGEST_DELTA: usize = 1_000;
/// What a reply that is one document has beside its text.
const DOCUMENT_WRAPPING: u64 = 300;

#[derive(Default)]
pub(in crate::wire) struct OutputMeter {
    pub(in crate::wire) size: OutputSize,
    /// What an event with output has beside its text, as the last one that was parsed showed.
    pub(super) wrapping: usize,
    /// The bytes of the document or event that is being parsed.
    pub(super) parsed: usize,
    counted_output: u64,
}

impl OutputMeter {
    /// `text` is the size of the event's output, if it has any. Output that a running count covers is forgotten.
    pub(super) fn event(&mut self, text: Option<usize>, counted_output: Option<u64>) {
        let length = std::mem::take(&mut self.parsed);
        if let Some(text) = text {
            self.wrapping = length.saturating_sub(text);
            self.add(text);
        }
        match counted_output {
            // A count that goes back to zero no longer covers anything.
            Some(0) => self.size.chunks += std::mem::take(&mut self.counted_output).min(MAX_COUNT),
            Some(counted) if counted != self.counted_output => {
                (self.size, self.counted_output) = (OutputSize::default(), counted);
            }
            _ => {}
        }
    }

    /// An event that was not parsed. One far shorter than the wrapping is a ping or the like.
    pub(super) fn pass_over(&mut self, length: usize) {
        if length >= self.wrapping / 2 {
            self.add(length.saturating_sub(self.wrapping).min(LONGEST_DELTA));
        }
    }

    pub(super) fn document(&mut self, has_finished: bool) {
        self.size.bytes = (self.parsed as u64).saturating_sub(DOCUMENT_WRAPPING).max(has_finished.into());
    }

    fn add(&mut self, text: usize) {
        self.size.chunks += 1;
        self.size.bytes += text as u64;
    }
}
