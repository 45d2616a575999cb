use memchr::{memchr, memchr2, memrchr2};

use super::{MAX_HELD, Sink, Word, release, sample::Sample};

/// Frames server-sent events, or lines of JSON, which are events with no field names.
#[derive(Default)]
pub(in crate::wire) struct Lines {
    /// Whether each line is an event.
    is_json: bool,
    line: Line,
    field: Word<6>,
    name: Word<63>,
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
    Empty,
    /// Its field name has not ended.
    Field,
    /// Its colon has just passed, and one space may follow.
    BeforeData,
    BeforeName,
    Data,
    Name,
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

    /// The name and the held data of an event that the body ended in.
    pub(in crate::wire) fn unfinished(&self) -> Option<(&[u8], &[u8])> {
        self.event.has_data.then(|| (self.name.get(), self.data.as_slice()))
    }

    /// Passes over the whole events at the start of `input` that the sieve lets through, without framing them.
    #[inline(never)]
    pub(in crate::wire) fn sift<'a>(&mut self, input: &'a [u8], sink: &mut impl Sink) -> &'a [u8] {
        let is_between_events = self.line == Line::Empty && !self.event.has_data && self.name.len == 0;
        let Some(sieve) = sink.sieve().filter(|_| is_between_events) else { return input };
        let window = &input[..input.len().min(MAX_HELD)];
        let mut dull = &window[..self.sample.find(sieve, window).unwrap_or(window.len())];
        loop {
            match dull {
                [] => return input,
                [.., b'\n', b'\n' | b'\r'] | [.., b'\r', b'\r'] | [.., b'\n', b'\r', b'\n'] => break,
                [.., b'\n' | b'\r'] if self.is_json => break,
                [before @ .., _] => dull = &before[..memrchr2(b'\n', b'\r', before).map_or(0, |end| end + 1)],
            }
        }
        // The usual frame is too short for two events, and so needs no search for its lines.
        match dull.trim_ascii_end().len().saturating_sub(self.lead.into()) {
            length if length < sink.usual_length() * 3 / 2 => sink.pass_over(length),
            _ => measure_events(dull, sink),
        }
        // A line feed that completes the last line end would be an empty line, which does nothing here.
        self.after_return = false;
        &input[dull.len()..]
    }

    fn read_lines(&mut self, mut input: &[u8], sink: &mut impl Sink) {
        while !input.is_empty() && !sink.is_complete() {
            if std::mem::take(&mut self.after_return) && input[0] == b'\n' {
                input = &input[1..];
                continue;
            }
            let end = if matches!(input[0], b'\n' | b'\r') { Some(0) } else { memchr2(b'\n', b'\r', input) };
            let (text, rest) = input.split_at(end.unwrap_or(input.len()));
            let is_blank = self.line == Line::Empty && text.is_empty();
            let data = self.read_fields(text, sink);
            let ends_event = match rest {
                [] => false,
                [b'\n', b'\n' | b'\r', ..] | [b'\r', b'\r', ..] | [b'\r', b'\n', b'\r' | b'\n', ..] => true,
                _ => is_blank || self.is_json,
            };
            if !ends_event {
                self.hold(data, sink);
            }
            let Some((&line_end, rest)) = rest.split_first() else { break };
            if self.line == Line::Field {
                // A field with no colon has an empty value.
                self.read_field_name(b":", sink);
            }
            (self.line, self.field.len, self.after_return, input) = (Line::Empty, 0, line_end == b'\r', rest);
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
    fn read_fields<'a>(&mut self, mut text: &'a [u8], sink: &mut impl Sink) -> &'a [u8] {
        while let Some(&first) = text.first() {
            match self.line {
                Line::Empty if self.is_json || self.event.is_bare || (first == b'{' && !self.event.has_data) => {
                    self.start_data(sink);
                    (self.line, self.event.is_bare) = (Line::Data, true);
                }
                Line::Empty if text.starts_with(b"data:") => {
                    self.start_data(sink);
                    (self.line, self.is_recognised, text) = (Line::BeforeData, true, &text[5..]);
                }
                Line::Empty | Line::Field => text = self.read_field_name(text, sink),
                Line::BeforeData | Line::BeforeName => {
                    self.line = if self.line == Line::BeforeData { Line::Data } else { Line::Name };
                    text = &text[usize::from(first == b' ')..];
                }
                Line::Data => return text,
                Line::Name => {
                    self.name.extend(text);
                    break;
                }
                Line::Ignored => break,
            }
        }
        &[]
    }

    fn read_field_name<'a>(&mut self, text: &'a [u8], sink: &mut impl Sink) -> &'a [u8] {
        let Some(colon) = text.iter().take(self.field.bytes.len()).position(|&byte| byte == b':') else {
            self.field.extend(text);
            self.line = if self.field.get().len() == self.field.bytes.len() { Line::Ignored } else { Line::Field };
            return &[];
        };
        self.field.extend(&text[..colon]);
        self.is_recognised |= matches!(self.field.get(), b"data" | b"event" | b"error" | b"id" | b"retry" | b"");
        self.line = match self.field.get() {
            b"data" => {
                self.start_data(sink);
                Line::BeforeData
            }
            b"event" => {
                if self.name.len > 0 {
                    self.end_whole_event(sink);
                }
                (self.name.len, self.event.has_late_name) = (0, self.event.has_data);
                Line::BeforeName
            }
            // llama.cpp writes a failure in a field of this name.
            b"error" => {
                self.dispatch(&[], sink);
                self.name.extend(b"error");
                self.start_data(sink);
                Line::BeforeData
            }
            _ => Line::Ignored,
        };
        &text[colon + 1..]
    }

    /// Some servers leave out the blank line between events. Data that is a whole document already ends its event.
    fn end_whole_event(&mut self, sink: &mut impl Sink) {
        if self.event.has_data && !self.event.is_bare && sink.is_whole_event(&self.data) {
            let next_name = if self.event.has_late_name { std::mem::take(&mut self.name.len) } else { 0 };
            self.dispatch(&[], sink);
            self.name.len = next_name;
        }
    }

    fn start_data(&mut self, sink: &mut impl Sink) {
        self.end_whole_event(sink);
        if std::mem::replace(&mut self.event.has_data, true) {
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
