use super::pieces;
use crate::{
    model::{FinishReason, Json, Message, Part},
    wire::json::{Value, embedded_json, to_text},
};

/// How far back the call that a delta belongs to is looked for. It keeps the time linear.
const MAX_LOOK_BACK: usize = 256;

/// What a run of text is.
#[derive(Clone, Copy, PartialEq)]
pub(in crate::wire) enum Channel {
    Text,
    Reasoning,
    Refusal,
    Transcription,
    Compaction,
}

/// A tool call, or a piece of one. Any of the values may be missing.
#[derive(Clone, Copy)]
pub(in crate::wire) struct CallDelta<'a> {
    /// Tells interleaved calls apart.
    pub(in crate::wire) slot: Option<u64>,
    pub(in crate::wire) id: Value<'a>,
    pub(in crate::wire) name: Value<'a>,
    /// A piece of JSON text, or the whole as an object.
    pub(in crate::wire) arguments: Value<'a>,
    /// Whether the provider runs the tool.
    pub(in crate::wire) on_server: bool,
}

impl<'a> CallDelta<'a> {
    /// More arguments for the call in `slot`.
    pub(in crate::wire) fn arguments(slot: Option<u64>, arguments: Value<'a>) -> Self {
        Self { slot, id: arguments.missing(), name: arguments.missing(), arguments, on_server: false }
    }
}

/// One choice of a reply.
#[derive(Default)]
pub(in crate::wire) struct Choice {
    pub(super) index: u64,
    pub(super) finish_reason: Option<FinishReason>,
    pub(super) calls_tool: bool,
    drafts: Vec<Draft>,
}

/// A part that may yet grow. Its text is checked only at the end, since a delta can stop inside a surrogate pair.
enum Draft {
    Text(Channel, Vec<u8>),
    Call(Call),
    Done(Part),
}

#[derive(Default)]
struct Call {
    slot: Option<u64>,
    id: Option<String>,
    name: Option<String>,
    streamed: Vec<u8>,
    whole: Option<Json>,
    /// Arguments that come value by value.
    pieces: serde_json::Value,
    on_server: bool,
}

impl Choice {
    pub(super) fn new(index: u64) -> Self {
        Self { index, ..Self::default() }
    }

    pub(super) fn has_content(&self) -> bool {
        !self.drafts.is_empty()
    }

    /// Forgets its content, for a format that is about to repeat it in full.
    pub(in crate::wire) fn clear(&mut self) {
        self.drafts.clear();
    }

    /// Forgets what it has from deltas, for a format that is about to repeat it as whole parts.
    pub(in crate::wire) fn clear_deltas(&mut self) {
        let whole = self.drafts.iter().rposition(|draft| matches!(draft, Draft::Done(_)));
        self.drafts.truncate(whole.map_or(0, |last| last + 1));
    }

    pub(super) fn text(&mut self, channel: Channel, text: &[u8]) {
        match self.drafts.last_mut() {
            Some(Draft::Text(last, so_far)) if *last == channel => so_far.extend_from_slice(text),
            _ => self.drafts.push(Draft::Text(channel, text.to_vec())),
        }
    }

    pub(super) fn call(&mut self, delta: CallDelta<'_>) {
        let (id, name) = (delta.id.id(), delta.name.name());
        let open = self.drafts.iter_mut().rev().take(MAX_LOOK_BACK).find_map(|draft| match draft {
            Draft::Call(call) if delta.slot.is_none() || call.slot == delta.slot => Some(call),
            _ => None,
        });
        // Some gateways put every call in one slot, so that only a new id or name tells of a new call.
        let differs = |old: &Option<String>, new: &Option<String>| old.is_some() && new.is_some() && old != new;
        let is_another = |call: &Call| {
            let is_renamed = differs(&call.name, &name);
            // Gemini's compatible endpoint sends whole calls with no index and an empty id, even to one function.
            let starts_anew = || name.is_some() && call.ends_before(delta.arguments);
            match id {
                // LM Studio gives each piece of a call a new id, but only the first piece has the name.
                Some(_) => (name.is_some() && differs(&call.id, &id)) || (is_renamed && starts_anew()),
                None => is_renamed || starts_anew(),
            }
        };
        match open.filter(|call| !is_another(call)) {
            Some(call) => call.add(id, name, delta.arguments),
            None if id.is_none() && name.is_none() && delta.arguments.piece().is_empty() => {}
            None => {
                let mut call = Call { slot: delta.slot, on_server: delta.on_server, ..Call::default() };
                call.add(id, name, delta.arguments);
                self.drafts.push(Draft::Call(call));
            }
        }
    }

    pub(super) fn argument(&mut self, path: &str, value: serde_json::Value) {
        let Some(last) = self.drafts.last_mut() else { return };
        if let Draft::Done(Part::ToolCall { id, name, .. }) = last {
            *last = Draft::Call(Call { id: id.take(), name: Some(std::mem::take(name)), ..Call::default() });
        }
        if let Draft::Call(call) = last {
            pieces::put(&mut call.pieces, path, value);
        }
    }

    pub(super) fn extend(&mut self, parts: Vec<Part>) {
        self.drafts.extend(parts.into_iter().map(Draft::Done));
    }

    pub(super) fn take_finish_reason(&mut self) -> Option<FinishReason> {
        let reason = self.finish_reason.take()?;
        Some(if self.calls_tool && reason == FinishReason::STOP { FinishReason::TOOL_CALL } else { reason })
    }

    pub(super) fn into_message(self, finish_reason: Option<FinishReason>) -> Message {
        let parts = self.drafts.into_iter().map(Draft::into_part).collect();
        Message { role: "assistant".into(), name: None, parts, finish_reason }
    }
}

impl Call {
    /// Whether its arguments have closed an object and `next` opens another, which no one JSON text does.
    fn ends_before(&self, next: Value<'_>) -> bool {
        let inside = next.bytes().strip_prefix(b"{").map(<[u8]>::trim_ascii_start);
        let opens = next.is_object() || matches!(inside, Some([b'}'] | [b'\\', b'"' | b'n', ..]));
        opens && (self.streamed.ends_with(b"}") || (self.whole.is_some() && next.is_object()))
    }

    fn add(&mut self, id: Option<String>, name: Option<String>, arguments: Value<'_>) {
        self.id = self.id.take().or(id);
        self.name = self.name.take().or(name);
        self.streamed.extend_from_slice(arguments.piece());
        if arguments.is_object() {
            self.whole = arguments.json();
        }
    }
}

impl Draft {
    fn into_part(self) -> Part {
        match self {
            Self::Text(Channel::Text, text) => Part::Text(to_text(&text)),
            Self::Text(Channel::Reasoning, text) => Part::Reasoning(to_text(&text)),
            Self::Text(Channel::Refusal, text) => Part::Refusal(to_text(&text)),
            Self::Text(Channel::Transcription, text) => Part::Transcription(to_text(&text)),
            Self::Text(Channel::Compaction, text) => Part::Compaction(Some(to_text(&text))),
            Self::Call(Call { id, name, streamed, whole, pieces, on_server, .. }) => {
                let whole = if pieces.is_null() { whole } else { Some(embedded_json(pieces.to_string().into())) };
                let name = name.unwrap_or_default();
                let arguments = if streamed.is_empty() { whole } else { Some(embedded_json(to_text(&streamed))) };
                if on_server {
                    Part::ServerToolCall { id, name, arguments }
                } else {
                    Part::ToolCall { id, name, arguments }
                }
            }
            Self::Done(part) => part,
        }
    }
}
