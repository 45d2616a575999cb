//! Cuts streams into events: server-sent events, lines of JSON, and AWS's binary messages.

mod event_stream;
mod lines;
mod sample;
mod sieve;
#[cfg(test)]
mod tests;

pub(super) use event_stream::EventStream;
pub(super) use lines::Lines;
pub(super) use sieve::Sieve;

use super::Gap;

/// The most of a text event that a framer holds. A longer one is passed on in parts, and is never sieved.
pub(super) const MAX_HELD: usize = 16 << 10;

/// Takes what a framer finds.
pub(super) trait Sink {
    /// Tells the events that matter from those that may be left out, when some may.
    fn sieve(&self) -> Option<&'static Sieve>;

    /// Data of an event that is too long to hold. [`event`](Self::event) follows, with the rest.
    fn part(&mut self, data: &[u8]);

    fn event(&mut self, name: &[u8], data: &[u8]);

    /// An event with this much data, which the sieve let through.
    fn pass_over(&mut self, length: usize);

    /// The length of the data of a usual event that the sieve lets through.
    fn usual_length(&self) -> usize;

    /// Whether the parts so far and `held` make a whole document, so that no later line can belong to it.
    fn is_whole_event(&self, held: &[u8]) -> bool;

    /// A failure that the framing itself reports. Nothing follows it.
    fn exception(&mut self, code: &[u8], payload: &[u8]);

    fn gap(&mut self, gap: Gap);

    /// Whether the last event has passed.
    fn is_complete(&self) -> bool;
}

/// The first bytes of a short text.
#[derive(Clone, Copy)]
pub(super) struct Word<const N: usize> {
    bytes: [u8; N],
    len: u8,
}

impl<const N: usize> Default for Word<N> {
    fn default() -> Self {
        Self { bytes: [0; N], len: 0 }
    }
}

impl<const N: usize> Word<N> {
    /// Returns what there was no room for.
    pub(super) fn extend<'a>(&mut self, more: &'a [u8]) -> &'a [u8] {
        let free = &mut self.bytes[usize::from(self.len)..];
        let len = free.len().min(more.len());
        free[..len].copy_from_slice(&more[..len]);
        self.len += len as u8;
        &more[len..]
    }

    pub(super) fn get(&self) -> &[u8] {
        &self.bytes[..usize::from(self.len)]
    }
}

/// Empties a buffer, and frees it if an idle stream should not hold that much.
fn release(buffer: &mut Vec<u8>) {
    const MAX_IDLE: usize = 1024;
    buffer.clear();
    if buffer.capacity() > MAX_IDLE {
        *buffer = Vec::new();
    }
}
