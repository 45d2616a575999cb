//! Keeping from the caller the usage chunk that this crate asked for, and that the caller does not expect.
//!
//! Any event may prove to be that chunk, so the start of one waits for the end of its data. Nothing else is delayed.

use bytes::{Bytes, BytesMut};

use crate::wire::is_usage_chunk;

/// An event that is longer than this is not the usage chunk.
const MAX_HELD: usize = 64 << 10;
const FIELDS: [&[u8]; 5] = [b"data:", b"id:", b"event:", b"retry:", b":"];

/// Removes the usage chunk, with all the lines of its event, from an event stream.
#[derive(Default)]
pub(crate) struct UsageChunkFilter {
    /// The lines of an event that may be the chunk, of which the last starts at `line_start` and may be unfinished.
    held: Vec<u8>,
    line_start: usize,
    /// The values of its finished `data:` lines.
    data: Vec<u8>,
    /// What is passed on. Its room is used again once the caller has dropped the last frame.
    out: BytesMut,
    place: Place,
    /// Set if the last byte was a carriage return, to say whether it was dropped. A line feed goes the same way.
    after_return: Option<bool>,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Place {
    #[default]
    Undecided,
    /// In a line that cannot be part of the chunk.
    InOtherLine,
    /// After the chunk's data. What follows is the chunk's too if a blank line comes before more data does.
    AfterChunk,
}

impl UsageChunkFilter {
    /// Whether a frame that is known to hold no whole chunk can go around the filter.
    #[inline]
    pub(crate) fn lets_by(&self, frame: &[u8]) -> bool {
        let is_between_events = self.held.is_empty() && self.place == Place::Undecided && self.after_return.is_none();
        is_between_events && matches!(frame, [.., b'\n', b'\n'] | [.., b'\n', b'\r', b'\n'])
    }

    /// Returns the bytes to pass on. There may be none.
    pub(crate) fn pass(&mut self, mut frame: &[u8]) -> Bytes {
        self.out.reserve(self.held.len() + frame.len());
        while !frame.is_empty() {
            let end = memchr::memchr2(b'\n', b'\r', frame).map(|end| end + 1);
            let piece;
            (piece, frame) = frame.split_at(end.unwrap_or(frame.len()));
            let is_dropped = match self.after_return.take().filter(|_| piece == b"\n") {
                Some(true) => true,
                Some(false) => {
                    if self.held.is_empty() {
                        self.out.extend_from_slice(piece)
                    } else {
                        self.held.extend_from_slice(piece)
                    }
                    self.line_start = self.held.len();
                    false
                }
                None => self.take_piece(piece, end.is_some()),
            };
            self.after_return = piece.ends_with(b"\r").then_some(is_dropped);
        }
        self.out.split().freeze()
    }

    /// Takes a line or a part of one, and returns whether it is dropped.
    fn take_piece(&mut self, piece: &[u8], ends_line: bool) -> bool {
        self.held.extend_from_slice(piece);
        let line = &self.held[self.line_start..self.held.len() - usize::from(ends_line)];
        let data = line.strip_prefix(b"data:").map(<[u8]>::trim_ascii);
        // Comments that keep a connection alive must not wait, and nor must the end marker.
        let is_other = self.place == Place::InOtherLine
            || self.held.len() > MAX_HELD
            || !FIELDS.iter().any(|field| line.starts_with(field) || field.starts_with(line))
            || (self.line_start == 0 && line.starts_with(b":") && self.place != Place::AfterChunk)
            || data.is_some_and(|data| self.data.is_empty() && data.first().is_some_and(|&first| first != b'{'));
        let (is_decided, is_dropped) = match data {
            _ if is_other => (true, false),
            _ if !ends_line => return false,
            None => (line.is_empty(), line.is_empty() && self.place == Place::AfterChunk),
            Some(data) => {
                // Some servers put only one line end between events, so an object on one line ends its event.
                let is_whole = self.data.is_empty() && data.ends_with(b"}");
                self.data.extend_from_slice(data);
                let is_chunk = is_usage_chunk(&self.data);
                (is_whole || is_chunk, is_chunk)
            }
        };
        self.place = match data {
            _ if is_other && !ends_line => Place::InOtherLine,
            Some(_) if is_dropped => Place::AfterChunk,
            None if !is_decided => self.place,
            _ => Place::Undecided,
        };
        if is_decided {
            self.out.extend_from_slice(if is_dropped { &[] } else { &self.held });
            self.held.clear();
            self.data.clear();
        }
        self.line_start = self.held.len();
        is_dropped
    }

    pub(crate) fn is_holding(&self) -> bool {
        !self.held.is_empty()
    }

    /// What is still held when the body ends, unless that is the chunk without its line end.
    pub(crate) fn take_rest(&mut self) -> Option<Bytes> {
        self.data.extend_from_slice(self.held[self.line_start..].strip_prefix(b"data:").unwrap_or_default());
        let is_chunk = is_usage_chunk(&self.data) || (self.place == Place::AfterChunk && self.data.is_empty());
        Some(std::mem::take(&mut self.held)).filter(|rest| !rest.is_empty() && !is_chunk).map(Bytes::from)
    }
}
