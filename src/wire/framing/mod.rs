//! Cuts streams into events: server-sent events, lines of JSON, and AWS's binary messages.
//! The framers give what they find to an [`Interpreter`](super::reply::Interpreter).

mod event_stream;
mod lines;
mod sample;
mod sieve;
#[cfg(test)]
mod tests;

pub(super) use event_stream::EventStream;
pub(super) use lines::Lines;
pub(super) use sieve::Sieve;

/// The most of a text event that a framer holds. A longer one is passed on in parts, and is never sieved.
pub(super) const MAX_HELD: usize = 16 << 10;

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
