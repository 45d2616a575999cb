//! AWS's `application/vnd.amazon.eventstream`. Checksums are left to the caller's own client.

use std::mem;

use base64::{Engine, engine::general_purpose::STANDARD};
use memchr::memchr;

use super::{Sink, release};
use crate::wire::Gap;

/// The total length, the length of the headers, and a checksum of those two.
const PRELUDE: usize = 12;
const CHECKSUM: usize = 4;
/// A longer message is passed over. Those with usage are far shorter.
const MAX_MESSAGE: usize = 1 << 20;

#[derive(Default)]
pub(in crate::wire) struct EventStream {
    held: Vec<u8>,
    decoded: Vec<u8>,
    /// What is left of a message that is too long.
    to_skip: usize,
    is_lost: bool,
}

impl EventStream {
    /// Whether a message had a length that cannot be, so that the next cannot be found.
    pub(in crate::wire) fn is_lost(&self) -> bool {
        self.is_lost
    }

    pub(in crate::wire) fn is_midway(&self) -> bool {
        !self.held.is_empty() || self.to_skip > 0
    }

    /// A message within one frame is never copied.
    pub(in crate::wire) fn feed(&mut self, mut input: &[u8], sink: &mut impl Sink) {
        while !self.is_lost && !sink.is_complete() {
            let skipped = self.to_skip.min(input.len());
            (self.to_skip, input) = (self.to_skip - skipped, &input[skipped..]);
            let known = if self.held.is_empty() { input } else { &self.held };
            // Until its prelude has come, a message is taken to be the shortest that there can be.
            let (total, headers) = known.first_chunk().map_or((PRELUDE + CHECKSUM, 0), lengths);
            if total < headers.saturating_add(PRELUDE + CHECKSUM) {
                sink.gap(Gap::Malformed);
                self.is_lost = true;
            } else if total > MAX_MESSAGE {
                sink.gap(Gap::SizeLimit);
                self.to_skip = total - mem::take(&mut self.held).len();
            } else if let Some(message) = known.get(..total) {
                read_message(message, headers, &mut self.decoded, sink);
                input = &input[total - self.held.len()..];
                self.held.clear();
            } else if input.is_empty() {
                break;
            } else {
                let (taken, rest) = input.split_at(input.len().min(total - self.held.len()));
                self.held.extend_from_slice(taken);
                input = rest;
            }
        }
        release(&mut self.decoded);
        if self.held.is_empty() {
            release(&mut self.held);
        }
    }
}

fn lengths(prelude: &[u8; PRELUDE]) -> (usize, usize) {
    let length = |at: usize| u32::from_be_bytes(prelude.as_chunks().0[at]) as usize;
    (length(0), length(1))
}

fn read_message(message: &[u8], headers_len: usize, decoded: &mut Vec<u8>, sink: &mut impl Sink) {
    let (mut headers, payload) = message[PRELUDE..message.len() - CHECKSUM].split_at(headers_len);
    while let Some((name, value)) = next_header(&mut headers) {
        match (name, value) {
            (b":exception-type" | b":error-code", code) => return sink.exception(code, payload),
            (b":event-type", b"chunk") if unwrap_chunk(payload, decoded).is_some() => return sink.event(b"", decoded),
            (b":event-type", b"chunk") => break,
            (b":event-type", event) => return sink.event(event, payload),
            _ => {}
        }
    }
    sink.gap(Gap::Malformed);
}

fn next_header<'a>(headers: &mut &'a [u8]) -> Option<(&'a [u8], &'a [u8])> {
    let name_len = *headers.split_off_first()?;
    let name = headers.split_off(..usize::from(name_len))?;
    let value_len = match headers.split_off_first()? {
        0 | 1 => 0,
        2 => 1,
        3 => 2,
        4 => 4,
        5 | 8 => 8,
        9 => 16,
        6 | 7 => u16::from_be_bytes(headers.split_off(..2)?.try_into().ok()?),
        _ => return None,
    };
    Some((name, headers.split_off(..usize::from(value_len))?))
}

/// InvokeModel sends each of the model's own events as `{"bytes":"<base64>"}`.
fn unwrap_chunk(payload: &[u8], decoded: &mut Vec<u8>) -> Option<()> {
    const KEY: &[u8] = b"\"bytes\"";
    let rest = &payload[payload.windows(KEY.len()).position(|window| window == KEY)? + KEY.len()..];
    let rest = &rest[memchr(b'"', rest)? + 1..];
    decoded.clear();
    STANDARD.decode_vec(&rest[..memchr(b'"', rest)?], decoded).ok()
}
