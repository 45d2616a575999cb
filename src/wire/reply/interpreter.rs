use std::{mem, str};

use http::{HeaderMap, StatusCode};

use super::{
    Reply,
    output_meter::OutputMeter,
    repeated::{Repeated, split_at_usage},
};
use crate::{
    model::ModelResponse,
    wire::{
        Detail, Endpoint, EventKind, Gap,
        endpoint::Dialect,
        formats::{Repeats, error, headers, unwrapped},
        framing::{MAX_HELD, Sieve, Sink},
        json::{self, Parser, Shape, Value},
    },
};

const END_MARKER: &[u8] = b"[DONE]";

/// Parses each document or event of a reply, and has the format read it.
pub(in crate::wire) struct Interpreter {
    dialect: Dialect,
    pub(in crate::wire) reply: Reply,
    /// Held only inside a document or a long event.
    parser: Option<Box<Parser>>,
    /// Set after the first output, if later output is of no interest.
    sieve: Option<&'static Sieve>,
    repeated: Repeated,
    wants_every_event: bool,
    is_inference: bool,
    is_success: bool,
    pub(in crate::wire) has_document: bool,
    /// Whether usage came with the finish reason, or after it.
    has_final_usage: bool,
    /// The events with output that have not been reported yet.
    pub(in crate::wire) output_chunks: u32,
    pub(in crate::wire) meter: OutputMeter,
    gap: Option<Gap>,
}

impl Interpreter {
    #[inline(always)]
    pub(in crate::wire) fn new(call: &Endpoint, status: StatusCode, detail: Detail) -> Self {
        let (dialect, is_inference) = (call.dialect.clone(), call.operation().is_inference());
        Self {
            dialect,
            reply: Reply { content: detail.content, ..Reply::default() },
            parser: None,
            sieve: None,
            repeated: Repeated::default(),
            wants_every_event: detail.content || detail.every_chunk,
            is_inference,
            is_success: status.is_success(),
            has_document: false,
            has_final_usage: false,
            output_chunks: 0,
            meter: OutputMeter::default(),
            gap: None,
        }
    }

    pub(in crate::wire) fn read_headers(&mut self, headers: &HeaderMap) {
        headers::read_bill(headers, &mut self.reply);
        let read = if self.is_success { self.dialect.codec().read_headers } else { headers::read_error };
        read(headers, &mut self.reply);
    }

    /// Starts a document or an event, unless one is under way.
    pub(in crate::wire) fn begin(&mut self) -> &mut Parser {
        self.catch_up();
        self.parser.get_or_insert_with(|| match self.is_success {
            true => self.dialect.parser(self.dialect.codec().reply_shape, self.reply.content),
            false => Parser::new(&Shape::All, false),
        })
    }

    /// Reads the counts that were put off, if there are any.
    #[inline]
    pub(in crate::wire) fn catch_up(&mut self) {
        if mem::take(&mut self.repeated.is_unread) {
            let usage = mem::take(&mut self.repeated.text);
            self.parse(b"{");
            self.parse_event(b"", &usage);
            // Their event had text too.
            (self.repeated.text, self.reply.is_closing_usage) = (usage, false);
        }
    }

    /// Whether the event can go unparsed: it brings only text, and counts that the next is likely to replace.
    fn puts_off(&mut self, name: &[u8], data: &[u8]) -> bool {
        let codec = self.dialect.codec();
        let may_put_off = codec.repeats == Repeats::Usage && !self.wants_every_event;
        let Some(sieve) = codec.sieve.filter(|_| may_put_off) else { return false };
        let (before, usage) = split_at_usage(data);
        let can_wait = self.sieve.is_some() && name.is_empty() && !self.may_end();
        if can_wait && self.repeated.is_replaced_by((before, usage), sieve) {
            self.repeated.keep_usage(usage, true);
            return true;
        }
        // Even if this event has the same counts, it may prove malformed before it gets to them.
        self.catch_up();
        // Vertex AI's usage has no counts until the end.
        self.repeated.keep_usage(if sieve.find(usage).is_some() { usage } else { b"" }, false);
        false
    }

    /// Parses an event, or the rest of a long one, and has the format read it.
    fn parse_event(&mut self, name: &[u8], data: &[u8]) {
        // Where the sieve is at work, too few events are parsed for a head to be worth holding.
        let repeats_head = self.wants_every_event && self.dialect.codec().repeats == Repeats::Head;
        let may_skip_head = repeats_head && name.is_empty() && !self.is_parsing() && data.len() <= MAX_HELD;
        let rest = may_skip_head.then(|| self.repeated.skip_head(data)).flatten();
        if rest.is_some() {
            self.parse(b"{");
        }
        if self.parse(rest.unwrap_or(data)).is_none() {
            self.gap(Gap::Malformed);
        }
        if repeats_head && rest.is_none() {
            self.repeated.learn_head(if may_skip_head && self.is_whole() { data } else { b"" });
        }
        self.with_parsed(|this, event| this.read_event(name, event));
    }

    /// Parses on. Once the document has ended or failed, returns the input that is left.
    pub(in crate::wire) fn parse<'a>(&mut self, input: &'a [u8]) -> Option<&'a [u8]> {
        let rest = self.begin().feed(input);
        self.meter.parsed += input.len() - rest.map_or(0, <[u8]>::len);
        rest
    }

    pub(in crate::wire) fn is_parsing(&self) -> bool {
        self.parser.is_some()
    }

    /// Whether what was parsed is a whole document.
    pub(in crate::wire) fn is_whole(&self) -> bool {
        self.parser.as_ref().is_some_and(|parser| parser.is_done())
    }

    /// Reads what was parsed as the body. Returns whether it was only the first line of a stream.
    pub(in crate::wire) fn document(&mut self, is_labelled_as_lines: bool) -> bool {
        let is_whole = self.is_whole();
        let mut is_line = false;
        self.with_parsed(|this, body| {
            is_line = is_whole && this.is_success && (is_labelled_as_lines || (this.dialect.codec().is_event)(body));
            if is_line { this.read_event(b"", body) } else { this.read_document(body) }
        });
        self.reply.is_complete |= is_whole && !is_line;
        is_line
    }

    /// Reads an event that the body ended in, with no blank line after it. Returns whether it was whole.
    pub(in crate::wire) fn last(&mut self, name: &[u8], data: &[u8]) -> bool {
        if !self.is_parsing() && matches!(data.trim_ascii(), END_MARKER | b"") {
            self.event(name, data);
            return true;
        }
        // A cut inside the end marker loses nothing, so the stream is judged as if it had none.
        if !self.is_parsing() && END_MARKER.starts_with(data.trim_ascii()) {
            return true;
        }
        self.parse(data);
        let is_whole = self.is_whole();
        if is_whole {
            self.event(name, b"");
        } else {
            self.with_parsed(|_, _| ());
        }
        is_whole
    }

    /// Notes a body that is markup. No built-in format has any, so a proxy or a wrong URL answered in the model's place.
    pub(in crate::wire) fn web_page(&mut self) {
        if self.is_success && matches!(self.dialect, Dialect::BuiltIn(_)) {
            error::set_code(b"unexpected_html", &mut self.reply);
            self.gap(Gap::Malformed);
        }
    }

    /// The reply inside a gateway's wrapper, after any failure that the wrapper reports.
    #[inline(always)]
    fn unwrap<'a>(&mut self, body: Value<'a>) -> Value<'a> {
        match unwrapped(body) {
            Some(inner) if self.is_success && matches!(self.dialect, Dialect::BuiltIn(_)) => {
                error::read(body, false, &mut self.reply);
                inner
            }
            _ => body,
        }
    }

    fn with_parsed(&mut self, read: impl FnOnce(&mut Self, Value<'_>)) {
        if let Some(mut parser) = self.parser.take() {
            self.gap = self.gap.or(parser.gap());
            read(self, parser.root());
            parser.recycle();
        }
    }

    pub(in crate::wire) fn read_document(&mut self, body: Value<'_>) {
        self.has_document = true;
        let body = self.unwrap(body);
        let has_failed = error::read(body, !self.is_success, &mut self.reply);
        // The id in an error body is not a reply's. But a failed call that reports usage was billed.
        if self.is_success || (has_failed && body.get("usage").is_object()) {
            match &self.dialect {
                Dialect::BuiltIn(codec) => (codec.read_reply)(body, &mut self.reply),
                Dialect::Custom(format) => format.read_response(&body.to_serde(), &mut self.reply.response),
            }
        }
        if !self.has_failed() && !self.reply.response.pending {
            self.meter.document(self.reply.is_finished);
        }
    }

    fn read_event(&mut self, name: &[u8], event: Value<'_>) {
        let event = self.unwrap(event);
        let reply = &mut self.reply;
        (reply.is_stream, reply.output_bytes) = (true, 0);
        (reply.has_output, reply.tally.is_fresh, reply.is_closing_usage) = (false, false, false);
        error::read(event, !self.is_success || name == b"error", reply);
        match &self.dialect {
            Dialect::BuiltIn(codec) => {
                (codec.read_event)(name, event, reply);
                if reply.has_output && !self.wants_every_event {
                    self.sieve = codec.sieve;
                }
            }
            Dialect::Custom(format) if event.exists() => {
                let name = str::from_utf8(name).unwrap_or_default();
                let kind = format.read_event(name, &event.to_serde(), &mut reply.response);
                (reply.has_output, reply.is_complete) = (kind == EventKind::Output, kind == EventKind::Last);
                reply.is_finished = !reply.response.finish_reasons.is_empty();
                if !reply.content {
                    reply.response.messages.clear();
                }
            }
            Dialect::Custom(_) => {}
        }
        self.output_chunks = self.output_chunks.saturating_add(reply.has_output.into());
        let counted = reply.response.usage.output_tokens.or_else(|| reply.side_bill.as_ref()?.spare_counts[1]);
        self.meter.event(reply.has_output.then_some(reply.output_bytes), counted);
        self.has_final_usage |= reply.is_finished && reply.tally.is_fresh;
    }

    /// Whether the stream has given the finish reason of each of its `choices`, and may still send usage.
    pub(in crate::wire) fn awaits_usage(&self, choices: u64) -> bool {
        let is_generating = (1..choices).contains(&(self.reply.finished_choices() as u64));
        self.may_end() && !is_generating && self.has_events() && !self.has_nothing_more()
    }

    pub(in crate::wire) fn has_failed(&self) -> bool {
        !self.is_success || self.reply.response.error.is_some()
    }

    /// Whether a stream that ends here has said all that it must.
    pub(in crate::wire) fn may_end(&self) -> bool {
        self.reply.is_finished || self.reply.is_closing_usage
    }

    /// Whether the only event still due is the format's end marker, which holds nothing.
    pub(in crate::wire) fn awaits_only_marker(&self) -> bool {
        self.has_final_usage && !self.dialect.codec().end_marker_is_optional
    }

    /// Whether a caller has no reason to read on: the stream has reported a failure, or it need have no end marker
    /// and has sent all that comes before one.
    pub(in crate::wire) fn has_nothing_more(&self) -> bool {
        (self.has_final_usage && self.dialect.codec().end_marker_is_optional) || (self.is_success && self.has_failed())
    }

    pub(in crate::wire) fn has_events(&self) -> bool {
        self.reply.is_stream && self.is_success && self.is_inference
    }

    pub(in crate::wire) fn first_gap(&self) -> Option<Gap> {
        self.gap.or(self.reply.is_over_budget().then_some(Gap::SizeLimit))
    }

    pub(in crate::wire) fn finish(&mut self) -> &mut ModelResponse {
        let reply = &mut self.reply;
        if let Dialect::BuiltIn(codec) = self.dialect {
            reply.close_choices();
            if self.meter.size.chunks > 0 {
                reply.note_late_output();
            }
            reply.settle_usage();
            (codec.settle)(reply);
            if !self.is_inference {
                reply.response.usage.output_tokens = None;
            }
        } else if !reply.content {
            (reply.response.messages, reply.response.documents) = Default::default();
        }
        error::read_finish_reasons(reply);
        if let Some(side_bill) = &mut reply.side_bill {
            side_bill.settle(&mut reply.response);
        }
        if reply.has_whole_output {
            reply.response.forget_zeros();
        }
        &mut reply.response
    }
}

impl Sink for Interpreter {
    fn sieve(&self) -> Option<&'static Sieve> {
        // After an event that was put off, the next most likely has usage too, and no search would pass over it.
        self.sieve.filter(|_| !self.repeated.is_unread)
    }

    fn part(&mut self, data: &[u8]) {
        self.parse(data);
    }

    fn event(&mut self, name: &[u8], data: &[u8]) {
        if !self.is_parsing() && data.len() <= MAX_HELD {
            let is_dull = |sieve: &Sieve| name != b"error" && sieve.find(data).is_none();
            match data.trim_ascii() {
                END_MARKER => return self.reply.is_complete = true,
                _ if self.sieve().is_some_and(is_dull) => return self.pass_over(data.len()),
                text if name == b"error" && !text.starts_with(b"{") => return error::read_text(text, &mut self.reply),
                b"" => return,
                _ if self.puts_off(name, data) => return,
                _ => {}
            }
        }
        self.parse_event(name, data);
    }

    fn pass_over(&mut self, length: usize) {
        self.meter.pass_over(length);
    }

    fn usual_length(&self) -> usize {
        self.meter.wrapping
    }

    fn is_whole_event(&self, held: &[u8]) -> bool {
        if self.is_parsing() || !matches!(held.trim_ascii_end().last(), Some(b'}' | b']')) {
            return self.is_whole();
        }
        json::parse(held, &Shape::Skip, false, |_, is_whole| is_whole)
    }

    fn exception(&mut self, code: &[u8], payload: &[u8]) {
        error::set_code(code, &mut self.reply);
        self.parse(payload);
        self.with_parsed(|this, payload| _ = error::read(payload, true, &mut this.reply));
        self.reply.is_complete = true;
    }

    fn gap(&mut self, gap: Gap) {
        self.gap.get_or_insert(gap);
    }

    fn is_complete(&self) -> bool {
        self.reply.is_complete
    }
}
