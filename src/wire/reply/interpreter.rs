use std::{mem, str};

use http::{HeaderMap, StatusCode};

use super::{
    Reply,
    output_meter::OutputMeter,
    repeated_head::RepeatedHead,
    running_totals::{self, RunningTotals},
};
use crate::{
    model::{ModelResponse, OutputSize},
    wire::{
        Detail, Endpoint, EventKind, Gap,
        endpoint::Dialect,
        formats::{Repeats, error, headers, unwrapped},
        framing::{MAX_HELD, Sieve, Sink},
        json::{Parser, Shape, Value},
    },
};

const END_MARKER: &[u8] = b"[DONE]";

/// Parses each document or event of a reply, and has the format read it.
pub(in crate::wire) struct Interpreter {
    dialect: Dialect,
    reply: Reply,
    /// Held only inside a document or a long event.
    parser: Option<Box<Parser>>,
    /// Set after the first output, if later output is of no interest.
    sieve: Option<&'static Sieve>,
    running_totals: RunningTotals,
    head: RepeatedHead,
    wants_every_event: bool,
    is_inference: bool,
    is_success: bool,
    has_document: bool,
    /// Whether usage came with the finish reason, or after it.
    has_final_usage: bool,
    output_chunks: u32,
    meter: OutputMeter,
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
            running_totals: RunningTotals::default(),
            head: RepeatedHead::default(),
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
        if !self.is_success {
            headers::read_error(headers, &mut self.reply);
        } else if let Dialect::BuiltIn(codec) = self.dialect {
            (codec.read_headers)(headers, &mut self.reply);
        }
    }

    /// Starts a document or an event, unless one is under way.
    pub(in crate::wire) fn begin(&mut self) -> &mut Parser {
        self.catch_up();
        self.parser.get_or_insert_with(|| match self.dialect {
            _ if !self.is_success => Parser::new(&Shape::All, false),
            Dialect::BuiltIn(codec) => Parser::new(codec.reply_shape, self.reply.content),
            Dialect::Custom(_) => Parser::new(&Shape::All, true),
        })
    }

    /// Reads the counts that were put off, if there are any.
    #[inline]
    pub(in crate::wire) fn catch_up(&mut self) {
        if self.running_totals.is_unread() {
            self.read_running_totals();
        }
    }

    #[cold]
    fn read_running_totals(&mut self) {
        let mut totals = mem::take(&mut self.running_totals);
        self.parse(b"{");
        self.parse_event(b"", totals.take_unread());
        self.running_totals = totals;
        // Their event had text too.
        self.reply.is_closing_usage = false;
    }

    /// Whether the event can go unparsed: it brings only text, and counts that the next is likely to replace.
    fn puts_off(&mut self, name: &[u8], data: &[u8]) -> bool {
        let sieve = match self.dialect {
            Dialect::BuiltIn(codec) if codec.repeats == Repeats::Usage && !self.wants_every_event => codec.sieve,
            _ => None,
        };
        let Some(sieve) = sieve else { return false };
        let event = running_totals::Event::new(data);
        let can_wait = self.sieve.is_some() && name.is_empty() && !self.may_end();
        if can_wait && self.running_totals.are_replaced_by(&event) && event.is_routine(sieve) {
            self.running_totals.keep(&event, true);
            return true;
        }
        // Even if this event has the same counts, it may prove malformed before it gets to them.
        self.catch_up();
        if event.has_counts(sieve) {
            self.running_totals.keep(&event, false);
        } else {
            self.running_totals.forget();
        }
        false
    }

    /// Parses an event, or the rest of a long one, and has the format read it.
    fn parse_event(&mut self, name: &[u8], data: &[u8]) {
        // Where the sieve is at work, too few events are parsed for a head to be worth holding.
        let repeats_head =
            self.wants_every_event && matches!(self.dialect, Dialect::BuiltIn(codec) if codec.repeats == Repeats::Head);
        let may_skip_head = repeats_head && name.is_empty() && !self.is_parsing() && data.len() <= MAX_HELD;
        let rest = self.head.skip(data).filter(|_| may_skip_head);
        if rest.is_some() {
            self.parse(b"{");
        }
        if self.parse(rest.unwrap_or(data)).is_none() {
            self.gap(Gap::Malformed);
        }
        if rest.is_none() {
            self.head.learn(if may_skip_head && self.is_whole() { data } else { b"" });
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
            let is_event = || matches!(this.dialect, Dialect::BuiltIn(codec) if (codec.is_event)(body));
            is_line = is_whole && this.is_success && (is_labelled_as_lines || is_event());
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

    /// Names the model of a reply that has not named its own.
    pub(in crate::wire) fn assume_model(&mut self, model: Option<std::borrow::Cow<'static, str>>) {
        self.reply.response.model = self.reply.response.model.take().or(model);
    }

    pub(in crate::wire) fn end_marker(&mut self) {
        self.reply.is_complete = true;
    }

    /// Notes a body that is markup. No built-in format has any, so a proxy or a wrong URL answered in the model's place.
    pub(in crate::wire) fn web_page(&mut self) {
        if self.is_success && matches!(self.dialect, Dialect::BuiltIn(_)) {
            error::set_code(b"unexpected_html", &mut self.reply);
            self.gap(Gap::Malformed);
        }
    }

    /// The reply inside a gateway's wrapper, after any failure that the wrapper reports.
    #[inline]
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

    #[inline]
    pub(in crate::wire) fn take_output_chunks(&mut self) -> u32 {
        mem::take(&mut self.output_chunks)
    }

    pub(in crate::wire) fn output_size(&self) -> OutputSize {
        self.meter.size
    }

    /// Whether some of the choices that were asked for are still being generated.
    pub(in crate::wire) fn is_generating(&self, choices: u64) -> bool {
        (1..choices).contains(&(self.reply.finished_choices() as u64))
    }

    pub(in crate::wire) fn has_failed(&self) -> bool {
        !self.is_success || self.reply.response.error.is_some()
    }

    /// Whether a stream that ends here has said all that it must.
    pub(in crate::wire) fn may_end(&self) -> bool {
        self.reply.is_finished || self.reply.is_closing_usage
    }

    pub(in crate::wire) fn has_met_usage_alone(&self) -> bool {
        self.reply.has_met_usage_alone
    }

    /// Whether the only event still due is the format's end marker, which holds nothing.
    pub(in crate::wire) fn awaits_only_marker(&self) -> bool {
        self.has_final_usage && matches!(self.dialect, Dialect::BuiltIn(codec) if !codec.end_marker_is_optional)
    }

    /// Whether a caller has no reason to read on: the stream has reported a failure, or it need have no end marker
    /// and has sent all that comes before one.
    pub(in crate::wire) fn has_nothing_more(&self) -> bool {
        let may_have_no_marker = matches!(self.dialect, Dialect::BuiltIn(codec) if codec.end_marker_is_optional);
        (self.has_final_usage && may_have_no_marker) || (self.is_success && self.has_failed())
    }

    pub(in crate::wire) fn has_document(&self) -> bool {
        self.has_document
    }

    pub(in crate::wire) fn has_events(&self) -> bool {
        self.reply.is_stream && self.is_success && self.is_inference
    }

    pub(in crate::wire) fn first_gap(&self) -> Option<Gap> {
        self.gap.or(self.reply.is_over_budget().then_some(Gap::SizeLimit))
    }

    #[inline]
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
    #[inline]
    fn sieve(&self) -> Option<&'static Sieve> {
        // After an event that was put off, the next most likely has usage too, and no search would pass over it.
        self.sieve.filter(|_| !self.running_totals.is_unread())
    }

    fn part(&mut self, data: &[u8]) {
        self.parse(data);
    }

    fn event(&mut self, name: &[u8], data: &[u8]) {
        if !self.is_parsing() && data.len() <= MAX_HELD {
            let is_dull = |sieve: &Sieve| name != b"error" && sieve.find(data).is_none();
            match data.trim_ascii() {
                END_MARKER => return self.end_marker(),
                _ if self.sieve().is_some_and(is_dull) => return self.pass_over(data.len()),
                text if name == b"error" && !text.starts_with(b"{") => return error::read_text(text, &mut self.reply),
                b"" => return,
                _ if self.puts_off(name, data) => return,
                _ => {}
            }
        }
        self.parse_event(name, data);
    }

    #[inline]
    fn pass_over(&mut self, length: usize) {
        self.meter.pass_over(length);
    }

    #[inline]
    fn usual_length(&self) -> usize {
        self.meter.wrapping
    }

    fn is_whole_event(&self, held: &[u8]) -> bool {
        if self.is_parsing() || !matches!(held.trim_ascii_end().last(), Some(b'}' | b']')) {
            return self.is_whole();
        }
        let mut parser = Parser::new(&Shape::Skip, false);
        let is_whole = parser.feed(held).is_some() && parser.is_done();
        parser.recycle();
        is_whole
    }

    fn exception(&mut self, code: &[u8], payload: &[u8]) {
        error::set_code(code, &mut self.reply);
        self.parse(payload);
        self.with_parsed(|this, payload| {
            error::read(payload, true, &mut this.reply);
        });
        self.end_marker();
    }

    fn gap(&mut self, gap: Gap) {
        self.gap.get_or_insert(gap);
    }

    #[inline]
    fn is_complete(&self) -> bool {
        self.reply.is_complete
    }
}
