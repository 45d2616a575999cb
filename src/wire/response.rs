use std::mem;

use http::{HeaderMap, StatusCode, header::CONTENT_TYPE};

use super::{
    Detail, Endpoint, Gap,
    decode::Decoder,
    formats::Replies,
    framing::{EventStream, Lines, Sink, Word},
    json::Parser,
    reply::Interpreter,
};
use crate::model::{ModelResponse, OutputSize};

/// How many of its first bytes tell JSON from media. One is too few: raw audio and subtitles start with any.
const OPENING: usize = 16;

/// What one frame held.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Progress {
    /// The events with new output.
    pub(crate) output_chunks: u32,
    /// Whether the format's last event has passed.
    pub(crate) complete: bool,
}

/// How a body ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum End {
    /// At its end, or at the format's last event.
    Clean,
    Dropped,
    /// With an error.
    Broken,
}

/// What a reply said.
#[derive(Debug)]
pub(crate) struct ResponseReading<'a> {
    pub(crate) response: &'a mut ModelResponse,
    pub(crate) streamed: bool,
    /// Whether it stopped before its last event.
    pub(crate) cut_short: bool,
    pub(crate) gap: Option<Gap>,
    /// `None` if the output cannot be measured, or was made whole and not seen to its end.
    pub(crate) output: Option<OutputSize>,
}

/// Reads a reply's body as it passes.
pub(crate) struct ResponseReader {
    decoder: Decoder,
    body: Box<Body>,
}

/// The decoded body.
struct Body {
    framing: Framing,
    label: Label,
    interpreter: Interpreter,
}

/// It is told from the first byte, since `content-type` is often missing or wrong.
enum Framing {
    Unknown,
    /// One document, unless it proves to be the first of many lines.
    Document,
    /// An array whose elements are events.
    Array,
    Lines(Box<Lines>),
    EventStream(Box<EventStream>),
    Unreadable,
    /// It may be media or plain text, which can start with any byte.
    Undecided(Word<OPENING>),
    /// Media or plain text, with nothing to read.
    Opaque,
}

/// What `content-type` claims, for when the bytes cannot tell.
#[derive(Clone, Copy, PartialEq)]
enum Label {
    Json,
    JsonLines,
    Events,
    Media,
    Other,
}

impl Label {
    fn is_stream(self) -> bool {
        matches!(self, Self::JsonLines | Self::Events)
    }

    fn of(headers: &HeaderMap) -> Self {
        let value = headers.get(&CONTENT_TYPE).map_or(&[][..], |value| value.as_bytes());
        if value == b"application/json" {
            return Self::Json;
        }
        match value.split(|&byte| byte == b';').next().unwrap_or_default() {
            b"application/json" => Self::Json,
            b"text/event-stream" | b"application/vnd.amazon.eventstream" => Self::Events,
            b"application/x-ndjson" | b"application/ndjson" | b"application/stream+json" => Self::JsonLines,
            b"application/jsonl" | b"application/jsonlines" | b"application/x-jsonlines" => Self::JsonLines,
            kind if kind.starts_with(b"audio/") || kind.starts_with(b"image/") => Self::Media,
            _ => Self::Other,
        }
    }
}

impl ResponseReader {
    pub(crate) fn new(call: &Endpoint, status: StatusCode, headers: &HeaderMap, detail: Detail) -> Self {
        let (decoder, label) = (Decoder::new(headers), Label::of(headers));
        let replies = if status.is_success() { call.dialect.codec().replies } else { Replies::Json };
        let framing = match replies {
            Replies::Json => Framing::Unknown,
            Replies::Unknown => Framing::Opaque,
            Replies::JsonOrMedia if label.is_stream() => Framing::Unknown,
            Replies::JsonOrMedia if label == Label::Media => Framing::Opaque,
            Replies::JsonOrMedia => Framing::Undecided(Word::default()),
        };
        // Allocating first lets the state be built in place.
        let place = Box::new_uninit();
        let mut body = Box::write(place, Body { framing, label, interpreter: Interpreter::new(call, status, detail) });
        body.interpreter.read_headers(headers);
        if replies == Replies::Unknown {
            body.interpreter.gap(Gap::UnknownFormat);
        }
        Self { decoder, body }
    }

    /// Whether the body's encoding is one that can be decoded.
    pub(crate) fn is_readable(&self) -> bool {
        self.decoder.gap() != Some(Gap::UnknownEncoding)
    }

    #[inline]
    pub(crate) fn feed(&mut self, mut bytes: &[u8]) -> Progress {
        let Self { decoder, body } = self;
        // The usual frame of a stream is one event that does not matter.
        if let (Decoder::Identity, Framing::Lines(lines)) = (decoder, &mut body.framing) {
            bytes = lines.sift(bytes, &mut body.interpreter);
            if bytes.is_empty() {
                return Progress { output_chunks: 0, complete: body.interpreter.is_complete() };
            }
        }
        self.read(bytes)
    }

    fn read(&mut self, bytes: &[u8]) -> Progress {
        let Self { decoder, body } = self;
        decoder.feed(bytes, |bytes| body.feed(bytes));
        Progress {
            output_chunks: mem::take(&mut body.interpreter.output_chunks),
            complete: body.interpreter.is_complete(),
        }
    }

    pub(crate) fn is_labelled_as_json(&self) -> bool {
        self.body.label == Label::Json
    }

    pub(crate) fn is_past_finish_or_usage(&self) -> bool {
        self.body.interpreter.may_end() || self.body.interpreter.reply.has_met_usage_alone
    }

    pub(crate) fn awaits_usage(&self, choices: u64) -> bool {
        self.body.interpreter.awaits_usage(choices)
    }

    /// Call it once.
    pub(crate) fn finish(&mut self, end: End) -> ResponseReading<'_> {
        let Self { decoder, body } = self;
        let position = body.end();
        let interpreter = &mut body.interpreter;
        let is_unreadable = position == Position::Unreadable || decoder.gap().is_some();
        let cut_short = match end {
            _ if interpreter.is_complete() => false,
            End::Clean if position == Position::Opaque => false,
            End::Clean if is_unreadable || interpreter.has_failed() => false,
            End::Clean if position == Position::Midway => !interpreter.awaits_only_marker(),
            End::Clean => !interpreter.may_end(),
            End::Dropped | End::Broken => !interpreter.has_nothing_more(),
        };
        let is_malformed = position == Position::Unreadable && end == End::Clean && !interpreter.has_failed();
        let gap = decoder.gap().or(interpreter.first_gap()).or(is_malformed.then_some(Gap::Malformed));
        let streamed = interpreter.has_events() || (body.label.is_stream() && !interpreter.has_document);
        let output = (!is_unreadable && (streamed || !cut_short)).then_some(interpreter.meter.size);
        ResponseReading { response: interpreter.finish(), streamed, cut_short, gap, output }
    }
}

/// Where in its framing a body ended.
#[derive(Clone, Copy, PartialEq)]
enum Position {
    BetweenEvents,
    Midway,
    Unreadable,
    Opaque,
}

impl Body {
    /// Returns whether more is wanted.
    fn feed(&mut self, mut input: &[u8]) -> bool {
        while !self.interpreter.is_complete() {
            match &mut self.framing {
                Framing::Lines(lines) => lines.feed(input, &mut self.interpreter),
                Framing::EventStream(stream) => stream.feed(input, &mut self.interpreter),
                Framing::Unreadable => return false,
                Framing::Opaque => {}
                Framing::Undecided(opening) => {
                    let padding =
                        input.iter().take_while(|&&it| opening.get().is_empty() && Parser::is_padding(it)).count();
                    input = opening.extend(&input[padding..]);
                    if opening.get().len() == OPENING {
                        self.decide();
                        continue;
                    }
                }
                Framing::Unknown | Framing::Document | Framing::Array => {
                    if let Some(rest) = self.step(input) {
                        input = rest;
                        continue;
                    }
                }
            }
            break;
        }
        !self.interpreter.is_complete()
    }

    /// Tells media from JSON by the bytes that have come, and reads those.
    fn decide(&mut self) {
        let Framing::Undecided(opening) = self.framing else { return };
        self.framing = if is_readable(opening.get()) { Framing::Unknown } else { Framing::Opaque };
        self.feed(opening.get());
    }

    /// Reads up to the next change of framing, or the end of a document. Returns what is left, if it got there.
    fn step<'a>(&mut self, input: &'a [u8]) -> Option<&'a [u8]> {
        let interpreter = &mut self.interpreter;
        let is_array = matches!(self.framing, Framing::Array);
        if !interpreter.is_parsing() {
            let start = input.iter().position(|&byte| !(Parser::is_padding(byte) || (is_array && byte == b',')))?;
            let (first, input) = (input[start], &input[start..]);
            match (is_array, first) {
                (true, b'{') => {}
                (false, b'{') => self.framing = Framing::Document,
                (true, b']') => interpreter.reply.is_complete = true,
                (true, _) => self.framing = Framing::Unreadable,
                (false, b'[') => self.framing = Framing::Array,
                (false, b'<') => {
                    interpreter.web_page();
                    self.framing = Framing::Unreadable;
                }
                // The high byte of a message's length.
                (false, 0 | 1) => self.framing = Framing::EventStream(Box::default()),
                (false, _) => self.framing = Framing::Lines(Box::default()),
            }
            if first == b'{' {
                interpreter.begin();
            }
            return Some(&input[usize::from(first == b'[')..]);
        }
        let rest = interpreter.parse(input)?;
        if !interpreter.is_whole() {
            self.framing = Framing::Unreadable;
        }
        if is_array {
            interpreter.event(b"", b"");
        } else if interpreter.document(self.label == Label::JsonLines) {
            self.framing = Framing::Lines(Lines::json());
        }
        Some(rest)
    }

    /// Reads what is left of an unfinished document or event.
    fn end(&mut self) -> Position {
        self.decide();
        let interpreter = &mut self.interpreter;
        if let Framing::Lines(lines) = &mut self.framing {
            lines.end(interpreter);
        }
        interpreter.catch_up();
        let midway_if = |is_midway| if is_midway { Position::Midway } else { Position::BetweenEvents };
        match &mut self.framing {
            _ if interpreter.is_complete() => Position::BetweenEvents,
            Framing::Unknown if self.label.is_stream() => Position::Midway,
            Framing::Unknown | Framing::Unreadable => Position::Unreadable,
            Framing::Undecided(_) | Framing::Opaque => Position::Opaque,
            Framing::Document => {
                interpreter.document(false);
                Position::Midway
            }
            Framing::Array => midway_if(interpreter.is_parsing()),
            Framing::Lines(lines) if !lines.is_recognised() => Position::Unreadable,
            Framing::Lines(lines) => {
                midway_if(lines.unfinished().is_some_and(|(name, data)| !interpreter.last(name, data)))
            }
            Framing::EventStream(stream) if stream.is_lost() => Position::Unreadable,
            Framing::EventStream(stream) => midway_if(stream.is_midway()),
        }
    }
}

/// Whether these bytes start a JSON object, an event or a web page.
fn is_readable(opening: &[u8]) -> bool {
    let starts_with = |start: &[u8]| opening.get(..start.len()).is_some_and(|it| it.eq_ignore_ascii_case(start));
    let document = opening.strip_prefix(b"data:").unwrap_or(opening).trim_ascii_start();
    let is_object = matches!(document.strip_prefix(b"{").map(<[u8]>::trim_ascii_start), Some([] | [b'"' | b'}', ..]));
    opening.iter().all(|&byte| byte >= b' ' || byte.is_ascii_whitespace())
        && (is_object || opening.starts_with(b"event:") || starts_with(b"<!doctype") || starts_with(b"<html"))
}
