//! Responses in WebSocket mode. Each `response.create` is a request, and its events are those of the HTTP stream.
//!
//! Requests with one `stream_id` are served in order, and the events of different ones interleave.

use http::HeaderMap;

use super::{
    Ending, Observer,
    commands::{self, Commands, Subject},
    open::{Key, OpenResponses},
    parse, peek,
};
use crate::{
    model::ModelRequest,
    wire::{
        Detail,
        formats::openai_responses::RESPONSES,
        json::{Shape, shape},
        read_request,
    },
};

const ENVELOPE: &Shape = &shape! { response };

pub(super) struct Responses<C> {
    pub(super) open: OpenResponses<C>,
    commands: Commands,
}

impl<C> Responses<C> {
    pub(super) fn new() -> Self {
        Self { open: OpenResponses::new(&RESPONSES), commands: Commands::default() }
    }

    pub(super) fn sending<O: Observer<Call = C>>(&mut self, data: &[u8], observer: &mut O) -> Result<(), O::Refusal> {
        let Some(kind) = peek::member(data, b"type") else { return Ok(()) };
        let lane = self.lane(data);
        if kind != b"response.create" {
            self.commands.note_sent(lane);
            return Ok(());
        }
        // A client that asks again in an idle lane has taken the error as a refusal.
        if self.running(lane).is_none() {
            self.open.confirm_errors(|response| response.tag == lane, observer);
        }
        let detail = Detail { content: observer.wants_content(), every_chunk: false };
        let request = *read_request(&self.open.endpoint, &HeaderMap::new(), detail, data).request;
        self.open.add(observer.ask(ModelRequest { stream: true, ..request })?, lane, observer);
        Ok(())
    }

    pub(super) fn received(&mut self, data: &[u8], observer: &mut impl Observer<Call = C>) {
        let Some(kind) = peek::member(data, b"type") else { return };
        let lane = self.lane(data);
        match kind.strip_prefix(b"response.").unwrap_or(kind) {
            b"error" => self.fail(data, lane, observer),
            step @ (b"created" | b"queued" | b"in_progress" | b"completed" | b"incomplete" | b"failed"
            | b"cancelled" | b"done") => self.advance(step, data, lane, observer),
            // Steering that is pending was accepted before.
            _ if commands::is_answer(kind) => {
                // With no command left to answer, an earlier error was not the answer to one.
                if !kind.ends_with(b".pending") && !self.commands.take(lane) {
                    self.open.confirm_errors(|response| response.tag == lane, observer);
                }
            }
            step => {
                let Some(position) = self.running(lane).or_else(|| self.waiting(lane)) else { return };
                let response = &mut self.open.responses[position];
                if step.ends_with(b".delta") && !response.has_content {
                    response.doubt = None;
                    observer.output(&mut response.call);
                } else {
                    response.read(data, observer);
                }
            }
        }
    }

    fn lane(&self, data: &[u8]) -> Option<Key> {
        self.open.key(peek::member(data, b"stream_id")?)
    }

    fn running(&self, lane: Option<Key>) -> Option<usize> {
        self.open.newest(|response| response.has_begun && response.tag == lane)
    }

    /// A host that does not know `stream_id` does not repeat it.
    fn waiting(&self, lane: Option<Key>) -> Option<usize> {
        let in_lane = self.open.oldest(|response| !response.has_begun && response.tag == lane);
        in_lane.or_else(|| self.open.oldest(|response| !response.has_begun && lane.is_none()))
    }

    /// Reads an event that has the whole response in it.
    fn advance(&mut self, step: &[u8], data: &[u8], lane: Option<Key>, observer: &mut impl Observer<Call = C>) {
        let (id, model, has_usage, is_whole) = parse(data, ENVELOPE, false, |event, is_whole| {
            let response = event.get("response");
            let has_usage = response.get("usage").has_members();
            (self.open.key(response.get("id").bytes()), response.get("model").label(), has_usage, is_whole)
        });
        // A lane runs one response at a time.
        if step == b"created" {
            self.open
                .confirm_errors(|response| response.has_begun && response.tag == lane && response.id != id, observer);
        }
        let is_last = !matches!(step, b"created" | b"queued" | b"in_progress");
        let known = match (self.open.with_id(id), self.open.was_billed(id)) {
            (Some(position), _) => Some(position),
            // Some hosts follow an error with `response.failed`, or the last event with `response.done`. Only usage that
            // the first one lacked is news.
            (None, Some(false)) if has_usage => None,
            (None, Some(_)) if step != b"created" => return,
            _ if step == b"created" => self.waiting(lane),
            _ if step == b"done" && id.is_none() && self.running(lane).is_none() => return,
            // Copilot changes the id between events.
            _ => self.running(lane).or_else(|| self.waiting(lane)),
        };
        let position = known.unwrap_or_else(|| {
            let request = ModelRequest {
                model,
                stream: true,
                openai_api_type: RESPONSES.openai_api_type,
                ..ModelRequest::default()
            };
            self.open.add(observer.start(request), lane, observer)
        });
        let response = &mut self.open.responses[position];
        (response.id, response.tag, response.has_begun) = (id.or(response.id), lane, true);
        response.read(data, observer);
        if is_last {
            observer.end(self.open.take(position, Ending::of_last_event(is_whole)));
        }
    }

    /// An error with the status of a bad request refuses a request that waits. Any other ends the running response.
    fn fail(&mut self, data: &[u8], lane: Option<Key>, observer: &mut impl Observer<Call = C>) {
        let (running, waiting) = (self.running(lane), self.waiting(lane));
        let (status, subject) = parse(data, &Shape::FLAT, false, |event, _| {
            (commands::status(event), self.commands.take_error(event, lane, waiting.is_some()))
        });
        let position =
            if status.is_some_and(|status| status < 500) { waiting.or(running) } else { running.or(waiting) };
        match (position, subject) {
            (None, _) | (_, Subject::Command) => {}
            (Some(position), Subject::Either) => self.open.responses[position].keep_error(data, status),
            (Some(position), Subject::Response) => {
                self.open.responses[position].read(data, observer);
                observer.end(self.open.take(position, self.open.responses[position].failure(status)));
            }
        }
    }
}
