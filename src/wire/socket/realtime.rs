//! A Realtime session. A response runs from `response.created` to `response.done`, and several can run at once.

use std::borrow::Cow;

use super::{Address, Ending, Observer, history::History, open::OpenResponses, parse, peek};
use crate::{
    model::{ModelRequest, Operation},
    wire::{
        formats::openai_realtime::{self, REALTIME},
        json::{Shape, Value},
    },
};

const TRANSCRIPTION_CHARGE: &str = "input_transcription";
/// How the codes and parameters start of errors that are about some other message than `response.create`.
const OTHER_SUBJECTS: [&[u8]; 6] = [b"input_audio", b"output_audio", b"response_cancel", b"item", b"session", b"audio"];
/// The same for errors that can only be about `response.create`.
const OWN_SUBJECTS: [&[u8]; 2] = [b"response", b"conversation_already_has_active_response"];
/// How the events end by which the server accepts those other messages.
const ANSWERS: [&[u8]; 8] = [
    b"conversation.item.added",
    b"conversation.item.created",
    b"session.updated",
    b".truncated",
    b".deleted",
    b".retrieved",
    b".committed",
    b".cleared",
];

pub(super) struct Realtime<C> {
    pub(super) open: OpenResponses<C>,
    history: History,
    /// Whether the URL names the model, which is then the one that was asked for.
    has_model_in_url: bool,
    transcriber: Option<Cow<'static, str>>,
    /// xAI's running total.
    billed_seconds: f64,
    /// xAI's price includes the transcripts.
    transcribes_for_free: bool,
    /// Voice Live serves OpenAI's models at rates of its own, and adds Azure's voices to them.
    is_voice_live: bool,
    /// The client's other messages that the server has yet to accept or refuse.
    unanswered: usize,
}

impl<C> Realtime<C> {
    pub(super) fn new(address: &Address<'_>) -> Self {
        let mut history = History::default();
        history.request.model = address.model().map(Cow::Owned);
        Self {
            has_model_in_url: history.request.model.is_some(),
            open: OpenResponses::new(&REALTIME),
            history,
            transcriber: None,
            billed_seconds: 0.0,
            transcribes_for_free: address.provider() == Some("x_ai"),
            is_voice_live: address.path.contains("/voice-live/"),
            unanswered: 0,
        }
    }

    pub(super) fn sending<O: Observer<Call = C>>(&mut self, data: &[u8], observer: &mut O) -> Result<(), O::Refusal> {
        match peek::member(data, b"type") {
            // xAI also takes audio as bare binary frames.
            Some(b"input_audio_buffer.append") | None => return observer.allow_media(),
            Some(b"response.create") => return self.ask(data, observer),
            // It is answered by the end of a response, or by an error that names it.
            Some(b"response.cancel") => return Ok(()),
            Some(b"conversation.item.create") if observer.wants_content() => {
                parse(data, &Shape::FLAT, true, |event, _| {
                    self.history.add(event.size(), [openai_realtime::message(event.get("item"))]);
                });
            }
            _ => {}
        }
        self.unanswered += 1;
        Ok(())
    }

    fn ask<O: Observer<Call = C>>(&mut self, data: &[u8], observer: &mut O) -> Result<(), O::Refusal> {
        let (mut request, content) = (self.history.request.clone(), observer.wants_content());
        parse(data, REALTIME.request_shape, content, |event, _| {
            REALTIME.read_request(event.get("response"), content, &mut request);
            // A client that asks again has taken the error as a refusal.
            self.open.confirm_errors(|_| true, observer);
            let tag = self.open.key(event.get("event_id").bytes());
            self.open.add(observer.ask(request)?, tag, observer);
            if !event.get("response").get("input").exists() {
                self.history.forget_messages();
            }
            Ok(())
        })
    }

    pub(super) fn received(&mut self, data: &[u8], observer: &mut impl Observer<Call = C>) {
        let kind = peek::member(data, b"type").unwrap_or_default();
        self.unanswered -= usize::from(self.unanswered > 0 && ANSWERS.iter().any(|answer| kind.ends_with(answer)));
        match kind {
            b"response.output_audio.delta" | b"response.audio.delta" => self.delta(data, true, observer),
            b"response.created" => self.advance(data, false, observer),
            b"response.done" => self.advance(data, true, observer),
            b"conversation.item.input_audio_transcription.completed" => self.transcribed(data, observer),
            b"input_audio_buffer.speech_started" => observer.speech_started(self.open.session_id.as_deref()),
            // A client can commit the audio before the server hears the speech stop.
            b"input_audio_buffer.speech_stopped" | b"input_audio_buffer.committed" => observer.speech_stopped(),
            b"error" => self.reject(data, observer),
            kind if kind.ends_with(b"session.created") || kind.ends_with(b"session.updated") => {
                let content = observer.wants_content();
                parse(data, REALTIME.request_shape, content, |event, _| {
                    self.read_session(event.get("session"), content);
                });
                observer.session_started(self.open.session_id.as_deref(), self.history.request.model.as_deref());
            }
            kind if kind.starts_with(b"response.") && kind.ends_with(b".delta") => self.delta(data, false, observer),
            _ => {}
        }
    }

    fn read_session(&mut self, session: Value<'_>, content: bool) {
        let request = &mut self.history.request;
        REALTIME.read_request(session, content, request);
        self.open.session_id = session.get("id").id().map(Into::into).or(self.open.session_id.take());
        self.open.model = session.get("model").label().or(self.open.model.take());
        if !self.has_model_in_url {
            request.model.clone_from(&self.open.model);
        }
        // Once it is turned off, a transcript of earlier speech may still come.
        self.transcriber = openai_realtime::transcriber(session).label().or(self.transcriber.take());
    }

    fn advance(&mut self, data: &[u8], is_last: bool, observer: &mut impl Observer<Call = C>) {
        let (id, total_seconds, has_usage, is_whole) = parse(data, REALTIME.reply_shape, false, |event, is_whole| {
            let (response, beside) = (event.get("response"), event.get("usage"));
            let total = beside.get("billable_audio_seconds").or(response.get("usage").get("billable_audio_seconds"));
            let has_usage = beside.has_members() || response.get("usage").has_members();
            (self.open.key(response.get("id").or(event.get("response_id")).bytes()), total.float(), has_usage, is_whole)
        });
        let waiting = || self.open.oldest(|response| !response.has_begun);
        let known = match (self.open.with_id(id), self.open.was_billed(id)) {
            (Some(position), _) => Some(position),
            _ if !is_last => waiting(),
            (None, Some(false)) if has_usage => None,
            (None, Some(_)) => return,
            // One of the two events has lost its id.
            _ => self
                .open
                .oldest(|response| response.has_begun && (id.is_none() || response.id.is_none()))
                .or_else(waiting),
        };
        let position = known.unwrap_or_else(|| self.open.add(observer.start(self.history.take()), None, observer));
        let response = &mut self.open.responses[position];
        (response.id, response.has_begun) = (id.or(response.id), true);
        response.read(data, observer);
        if !is_last {
            return;
        }
        let mut ended = self.open.take(position, Ending::of_last_event(is_whole));
        if let Some(total) = total_seconds.filter(|&total| total >= 0.0) {
            let before = std::mem::replace(&mut self.billed_seconds, total);
            ended.response.units.audio_seconds = if total < before { total } else { total - before };
        }
        // xAI has a fee for each text message, which no reply counts.
        ended.response.has_unmeasured_charge |= total_seconds.is_some() || self.is_voice_live;
        self.history.note_bill(&ended.response.usage);
        observer.end(ended);
    }

    /// A transcription can come at any time, so it is a call of its own and waits for no response.
    fn transcribed(&mut self, data: &[u8], observer: &mut impl Observer<Call = C>) {
        let (id, has_usage, is_partial, is_whole) = parse(data, REALTIME.reply_shape, false, |event, is_whole| {
            let item = event.get("item_id").bytes();
            let id =
                self.open.key(&[item, b"/", event.get("content_index").piece()].concat()).filter(|_| !item.is_empty());
            (id, event.get("usage").is_object(), event.get("status").bytes() == b"in_progress", is_whole)
        });
        let was_billed = self.open.was_billed(id);
        if was_billed == Some(true) || (!has_usage && (is_partial || self.transcribes_for_free || was_billed.is_some()))
        {
            return;
        }
        let request =
            ModelRequest { operation: Operation::SpeechToText, model: self.transcriber.clone(), ..Default::default() };
        let position = self.open.add(observer.start(request), None, observer);
        let transcription = &mut self.open.responses[position];
        (transcription.id, transcription.charge) = (id, Some(TRANSCRIPTION_CHARGE));
        transcription.read(data, observer);
        let mut ended = self.open.take(position, Ending::of_last_event(is_whole));
        ended.response.has_unmeasured_charge |= self.is_voice_live;
        observer.end(ended);
    }

    fn delta(&mut self, data: &[u8], is_audio: bool, observer: &mut impl Observer<Call = C>) {
        let position = match self.open.responses.len() {
            0 => None,
            1 => Some(0),
            _ => self.open.with_id(peek::member(data, b"response_id").and_then(|id| self.open.key(id))),
        };
        let Some(position) = position.filter(|&position| self.open.responses[position].has_begun) else { return };
        let response = &mut self.open.responses[position];
        if response.has_content && !is_audio {
            response.read(data, observer);
        } else {
            observer.output(&mut response.call);
        }
    }

    /// An error never ends a response that has begun. It names the message that caused it only if that had an `event_id`.
    fn reject(&mut self, data: &[u8], observer: &mut impl Observer<Call = C>) {
        let (cause, is_about_other, is_own, is_servers) = parse(data, REALTIME.reply_shape, false, |event, _| {
            let error = event.get("error");
            let is_about =
                |subject: &&[u8]| ["code", "param"].iter().any(|key| error.get(key).bytes().starts_with(subject));
            let is_about_other = OTHER_SUBJECTS.iter().any(is_about) || error.get("param").bytes() == b"type";
            let (is_own, is_servers) =
                (OWN_SUBJECTS.iter().any(is_about), error.get("type").bytes() == b"server_error");
            (self.open.key(error.get("event_id").bytes()), is_about_other, is_own, is_servers)
        });
        let is_cause =
            |tag| if cause.is_some() { tag == cause } else { !is_about_other && (tag == cause || is_servers) };
        let position = self.open.oldest(|it| !it.has_begun && is_cause(it.tag));
        let may_be_answer = self.unanswered > 0 && !is_own && !is_servers && cause.and(position).is_none();
        self.unanswered -= usize::from(may_be_answer);
        match position {
            Some(position) if may_be_answer => self.open.responses[position].keep_error(data, None),
            Some(position) => {
                self.open.responses[position].read(data, observer);
                observer.end(self.open.take(position, Ending::Rejected(None)));
            }
            None => {}
        }
    }
}
