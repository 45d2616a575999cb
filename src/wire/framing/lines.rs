use std::mem;

use fearless_simd::{Level, dispatch};
use memchr::{memchr, memchr2, memrchr2};

use super::{MAX_HELD, Sink, Word, release, sample::Sample};

const MAX_NAME: usize = 63;
const HEAD: usize = "event: ".len() + MAX_NAME;

/// Frames server-sent events, or lines of JSON, which are events with no field names.
#[derive(Default)]
pub(in crate::wire) struct Lines {
    /// Whether each line is an event.
    is_json: bool,
    line: Line,
    /// The start of a line that a frame ended in, until it shows what the line is.
    head: Word<HEAD>,
    name: Word<MAX_NAME>,
    data: Vec<u8>,
    event: Event,
    /// Whether the last line ended in a carriage return, which a line feed may yet follow.
    after_return: bool,
    is_recognised: bool,
    sample: Sample,
    /// The bytes before the data of the last event that was framed.
    lead: u8,
}

/// What the current line is.
#[derive(Clone, Copy, Default, PartialEq)]
enum Line {
    #[default]
    Unknown,
    Data,
    Ignored,
}

/// What the current event has.
#[derive(Clone, Copy, Default)]
struct Event {
    has_data: bool,
    /// Its data outgrew the buffer, and goes straight to the sink.
    is_long: bool,
    /// It is JSON with no field names, as some servers write an error in the middle of a stream.
    is_bare: bool,
    /// Its name came after its data, so the name may be the next event's.
    has_late_name: bool,
}

impl Lines {
    pub(in crate::wire) fn json() -> Box<Self> {
        Box::new(Self { is_json: true, is_recognised: true, ..Self::default() })
    }

    /// Whether any line so far has looked like part of a stream.
    pub(in crate::wire) fn is_recognised(&self) -> bool {
        self.is_recognised
    }

    pub(in crate::wire) fn feed(&mut self, input: &[u8], sink: &mut impl Sink) {
        let rest = self.sift(input, sink);
        if !rest.is_empty() {
            self.read_lines(rest, sink);
        }
    }

    /// Reads the line that the body ended in.
    pub(in crate::wire) fn end(&mut self, sink: &mut impl Sink) {
        self.read_line(&[], true, sink);
    }

    /// The name and the held data of an event that the body ended in.
    pub(in crate::wire) fn unfinished(&self) -> Option<(&[u8], &[u8])> {
        self.event.has_data.then(|| (self.name.get(), self.data.as_slice()))
    }

    /// Passes over the whole events at the start of `input` that the sieve lets through, without framing them.
    #[inline(never)]
    pub(in crate::wire) fn sift<'a>(&mut self, input: &'a [u8], sink: &mut impl Sink) -> &'a [u8] {
        let is_between_events = self.is_at_line_start() && !self.event.has_data && self.name.len == 0;
        let Some(sieve) = sink.sieve().filter(|_| is_between_events) else { return input };
        let window = &input[..input.len().min(MAX_HELD)];
        let found = dispatch!(Level::new(), simd => self.sample.find(simd, sieve, window));
        let mut dull = &window[..found.unwrap_or(window.len())];
        let line_ends = loop {
            match dull {
                [] => return input,
                [.., b'\n', b'\n' | b'\r'] | [.., b'\r', b'\r'] => break 2,
                [.., b'\n', b'\r', b'\n'] => break 4,
                [.., b'\n' | b'\r'] if self.is_json => break 1,
                [before @ .., _] => dull = &before[..memrchr2(b'\n', b'\r', before).map_or(0, |end| end + 1)],
            }
        };
        // The usual frame is too short for two events, and so needs no search for its lines.
        match dull.len().saturating_sub(usize::from(self.lead) + line_ends) {
            length if length < sink.usual_length() * 3 / 2 => sink.pass_over(length),
            _ => measure_events(dull, sink),
        }
        // A line feed that completes the last line end would be an empty line, which does nothing here.
        self.after_return = false;
        &input[dull.len()..]
    }

    fn is_at_line_start(&self) -> bool {
        self.line == Line::Unknown && self.head.len == 0
    }

    fn read_lines(&mut self, mut input: &[u8], sink: &mut impl Sink) {
        while !input.is_empty() && !sink.is_complete() {
            if mem::take(&mut self.after_return) && input[0] == b'\n' {
                input = &input[1..];
                continue;
            }
            let end = if matches!(input[0], b'\n' | b'\r') { Some(0) } else { memchr2(b'\n', b'\r', input) };
            let (text, rest) = input.split_at(end.unwrap_or(input.len()));
            let is_blank = self.is_at_line_start() && text.is_empty();
            let data = self.read_line(text, !rest.is_empty(), sink);
            let ends_event = match rest {
                [] => false,
                [b'\n', b'\n' | b'\r', ..] | [b'\r', b'\r', ..] | [b'\r', b'\n', b'\r' | b'\n', ..] => true,
                _ => is_blank || self.is_json,
            };
            if !ends_event {
                self.hold(data, sink);
            }
            let Some((&line_end, rest)) = rest.split_first() else { break };
            (self.line, self.after_return, input) = (Line::Unknown, line_end == b'\r', rest);
            if ends_event {
                self.dispatch(data, sink);
                let len = input.iter().take_while(|byte| matches!(byte, b'\n' | b'\r')).count();
                input = &input[len..];
                if !input.is_empty() && !sink.is_complete() {
                    input = self.sift(input, sink);
                }
            }
        }
        if !self.event.has_data {
            release(&mut self.data);
        }
    }

    /// Reads more of the current line, and returns the part that is data.
    fn read_line<'a>(&mut self, mut text: &'a [u8], has_ended: bool, sink: &mut impl Sink) -> &'a [u8] {
        if self.is_at_line_start() && (has_ended || text.len() >= HEAD) {
            return self.start_line(text, sink);
        }
        if self.line == Line::Unknown {
            text = self.head.extend(text);
            if has_ended || !text.is_empty() {
                let head = mem::take(&mut self.head);
                let data = self.start_line(head.get(), sink);
                self.hold(data, sink);
            }
        }
        if self.line == Line::Data { text } else { &[] }
    }

    /// Reads a line, or its head at least, and returns the part that is data.
    fn start_line<'a>(&mut self, text: &'a [u8], sink: &mut impl Sink) -> &'a [u8] {
        let Some(&first) = text.first() else { return text };
        if self.is_json || self.event.is_bare || (first == b'{' && !self.event.has_data) {
            self.start_data(sink);
            self.event.is_bare = true;
            return text;
        }
        // A field with no colon has an empty value.
        let (field, rest) = text.split_at(text.iter().position(|&byte| byte == b':').unwrap_or(text.len()));
        let value = rest.strip_prefix(b": ").or(rest.strip_prefix(b":")).unwrap_or(rest);
        self.is_recognised |= matches!(field, b"data" | b"event" | b"error" | b"id" | b"retry" | b"");
        self.line = Line::Ignored;
        match field {
            b"data" => self.start_data(sink),
            b"event" => {
                if self.name.len > 0 {
                    self.end_whole_event(sink);
                }
                (self.name.len, self.event.has_late_name) = (0, self.event.has_data);
                self.name.extend(value);
            }
            // llama.cpp writes a failure in a field of this name.
            b"error" => {
                self.dispatch(&[], sink);
                self.name.extend(b"error");
                self.start_data(sink);
            }
            _ => {}
        }
        if self.line == Line::Data { value } else { &[] }
    }

    /// Some servers leave out the blank line between events. Data that is a whole document already ends its event.
    fn end_whole_event(&mut self, sink: &mut impl Sink) {
        if self.event.has_data && !self.event.is_bare && sink.is_whole_event(&self.data) {
            let next_name = if self.event.has_late_name { mem::take(&mut self.name.len) } else { 0 };
            self.dispatch(&[], sink);
            self.name.len = next_name;
        }
    }

    fn start_data(&mut self, sink: &mut impl Sink) {
        self.end_whole_event(sink);
        self.line = Line::Data;
        if mem::replace(&mut self.event.has_data, true) {
            self.hold(b"\n", sink);
        }
    }

    fn hold(&mut self, data: &[u8], sink: &mut impl Sink) {
        if !self.event.is_long && self.data.len() + data.len() > MAX_HELD {
            self.event.is_long = true;
            sink.part(&self.data);
            release(&mut self.data);
        }
        if self.event.is_long { sink.part(data) } else { self.data.extend_from_slice(data) }
    }

    /// Ends the event, of which `last` is the data not yet held. An event within one frame is never copied.
    fn dispatch(&mut self, mut last: &[u8], sink: &mut impl Sink) {
        if !self.data.is_empty() {
            self.hold(last, sink);
            last = &[];
        }
        if self.event.has_data && !sink.is_complete() {
            sink.event(self.name.get(), if self.data.is_empty() { last } else { &self.data });
        }
        let name = if self.name.len == 0 { 0 } else { "event: \n".len() as u8 + self.name.len };
        self.lead = if self.event.is_bare { 0 } else { "data: ".len() as u8 + name };
        // Once there has been output, lines may be skipped unseen, so they cannot be left to show what this is.
        self.is_recognised |= sink.sieve().is_some();
        self.data.clear();
        (self.event, self.name.len) = (Event::default(), 0);
    }
}

fn measure_events(mut events: &[u8], sink: &mut impl Sink) {
    while let Some(start) = memchr(b'{', events) {
        let length = memchr2(b'\n', b'\r', &events[start..]).unwrap_or(events.len() - start);
        sink.pass_over(length);
        events = &events[start + length..];
    }
}
