//! A Gemini Live session. Turns have no ids and never overlap, and each has one report of usage.
//!
//! A turn ends once it has both its usage and `turnComplete`, in either order, or else when the next one begins.

use super::{Ending, Observer, history::History, open::OpenResponses, parse, peek::Strings};
use crate::wire::{
    formats::gemini_live::{self, LIVE},
    json::Value,
};

pub(super) struct Live<C> {
    pub(super) open: OpenResponses<C>,
    history: History,
    /// Whether the latest turn has had its usage, and the message that says why it ended is still due.
    awaits_reason: bool,
}

impl<C> Live<C> {
    pub(super) fn new() -> Self {
        Self { open: OpenResponses::new(&LIVE), history: History::default(), awaits_reason: false }
    }

    pub(super) fn sending<O: Observer<Call = C>>(&mut self, data: &[u8], observer: &mut O) -> Result<(), O::Refusal> {
        // Budgets must know what has been spent before they judge this message.
        if self.awaits_reason {
            self.end_finished_turn(observer);
        }
        if is_media_input(data) {
            return observer.allow_media();
        }
        let content = observer.wants_content();
        parse(data, LIVE.request_shape, content, |sent, _| {
            if sent.get("setup").exists() {
                self.set_up(sent.get("setup"), content);
                return Ok(());
            }
            let messages = if content { gemini_live::messages(sent) } else { Vec::new() };
            if self.starts_turn(sent) {
                let mut request = self.history.request.clone();
                request.input.messages.extend(messages);
                self.end_finished_turn(observer);
                self.open.add(observer.ask(request)?, None, observer);
                self.history.forget_messages();
            } else if content {
                self.history.add(sent.size(), messages);
            }
            Ok(())
        })
    }

    fn set_up(&mut self, setup: Value<'_>, content: bool) {
        let request = &mut self.history.request;
        if content {
            request.input = Default::default();
        }
        LIVE.read_request(setup, content, request);
        // The name is that of a resource, such as `projects/p/locations/l/publishers/google/models/m`.
        request.model = request.model.take().and_then(|name| Some(name.rsplit('/').next()?.to_owned().into()));
        self.open.model.clone_from(&request.model);
    }

    pub(super) fn received(&mut self, data: &[u8], observer: &mut impl Observer<Call = C>) {
        if is_audio_output(data) {
            self.end_finished_turn(observer);
            self.begin(observer);
            return observer.output(&mut self.open.responses[0].call);
        }
        parse(data, LIVE.reply_shape, false, |event, is_whole| {
            let confirmed = event.get("setupComplete");
            if confirmed.exists() {
                self.open.session_id = confirmed.get("sessionId").id().map(Into::into).or(self.open.session_id.take());
                observer.session_started(self.open.session_id.as_deref(), self.open.model.as_deref());
            }
            let (has_output, has_usage) = (gemini_live::has_output(event), gemini_live::has_usage(event));
            let (has_reason, is_error) = (gemini_live::end_reason(event).is_some(), event.get("error").exists());
            let is_complete = event.get("serverContent").get("turnComplete").bool() == Some(true);
            // What a finished turn has had already belongs to the next one.
            if has_output || if self.awaits_reason { has_usage || is_error } else { has_reason } {
                self.end_finished_turn(observer);
            }
            // A turn that is blocked can end with no output and no usage.
            if has_output || has_usage || (has_reason && !self.awaits_reason) {
                self.begin(observer);
            }
            let is_awaited_end = self.awaits_reason && (is_complete || has_reason || is_error);
            self.awaits_reason &= !is_awaited_end;
            // What is left is the end of a turn that has ended already, or no part of any turn.
            let Some(turn) = self.open.responses.first_mut().filter(|turn| turn.has_begun || is_error) else { return };
            turn.read(data, observer);
            let has_both = is_awaited_end || (has_usage && (is_complete || has_reason || turn.is_finished));
            if has_both || is_error || ((is_complete || has_usage) && !is_whole) {
                self.end(Ending::of_last_event(is_whole), observer);
            } else {
                turn.is_finished |= is_complete || has_usage;
                self.awaits_reason |= has_usage;
            }
        });
    }

    fn end_finished_turn(&mut self, observer: &mut impl Observer<Call = C>) {
        if self.open.responses.first().is_some_and(|turn| turn.is_finished) {
            self.end(Ending::Whole, observer);
        }
    }

    fn end(&mut self, ending: Ending, observer: &mut impl Observer<Call = C>) {
        let ended = self.open.take(0, ending);
        self.history.note_bill(&ended.response.usage);
        observer.end(ended);
    }

    /// The server answers all that it has in one turn, and the result of a tool goes on with a turn that is running.
    fn starts_turn(&self, sent: Value<'_>) -> bool {
        if sent.has(["toolResponse", "tool_response"]) {
            return self.open.oldest(|turn| !turn.is_finished).is_none();
        }
        let is_complete = sent.any(["clientContent", "client_content"]).any(["turnComplete", "turn_complete"]).bool();
        let live_input = sent.any(["realtimeInput", "realtime_input"]).any(["text", "activityEnd", "activity_end"]);
        (is_complete == Some(true) || live_input.exists()) && self.open.oldest(|turn| !turn.has_begun).is_none()
    }

    /// Makes sure that the oldest turn is running.
    fn begin(&mut self, observer: &mut impl Observer<Call = C>) {
        if self.open.responses.is_empty() {
            self.open.add(observer.start(self.history.take()), None, observer);
        }
        (self.open.responses[0].has_begun, self.awaits_reason) = (true, false);
    }
}

fn is_media_input(data: &[u8]) -> bool {
    let mut keys = Strings::of(data).map(|string| string.text);
    matches!(keys.next(), Some(b"realtimeInput" | b"realtime_input"))
        && matches!(keys.next(), Some(b"audio" | b"video" | b"mediaChunks" | b"media_chunks"))
}

/// Whether a message has inline data and nothing else. Usage can follow the data, so the whole message is looked at.
fn is_audio_output(data: &[u8]) -> bool {
    const AROUND_DATA: [&[u8]; 7] =
        [b"serverContent", b"modelTurn", b"role", b"parts", b"inlineData", b"mimeType", b"usageMetadata"];
    let mut keys = Strings::of(data).filter(|string| string.is_key && !AROUND_DATA.contains(&string.text));
    keys.next().is_some_and(|key| key.text == b"data") && keys.all(|key| key.text == b"data")
}
