//! Making content fit to record: the user's redaction first, so that it sees whole texts, then the size cap.

use std::mem;

use serde_json::Value;

use super::json::ToJson;
use crate::{
    config::{ContentKind, Settings},
    model::{Document, Json, Media, Message, Part, Text, ToolDefinition},
};

const CUT_MARK: &str = "…";
/// Old messages are dropped rather than cut to less than this.
const SHORTEST_CUT: usize = 96;

/// A private text or value, which can be redacted and cut.
pub(super) enum Piece<'a> {
    Text(&'a mut Text),
    Json(&'a mut Json),
}

impl Piece<'_> {
    fn json_len(&self) -> usize {
        match self {
            Self::Text(text) => text.json_len(),
            Self::Json(json) => json.json_len(),
        }
    }

    /// A value that is too long becomes a string of its beginning.
    fn cut(self, max_json_len: usize) {
        if self.json_len() <= max_json_len {
            return;
        }
        let room = max_json_len.saturating_sub("\"\"".len() + CUT_MARK.len());
        match self {
            Self::Text(text) => text.cut(room, CUT_MARK),
            Self::Json(json) => {
                let mut text = json.to_text();
                text.cut(room, CUT_MARK);
                *json = text.into();
            }
        }
    }

    fn redact(self, hook: &impl Fn(&mut String)) {
        match self {
            Self::Text(text) => {
                let mut plain = text.to_plain().into_owned();
                hook(&mut plain);
                *text = plain.into();
            }
            Self::Json(json) => {
                // A value too deep to walk is shown to the hook as one text.
                let mut value = serde_json::from_str(json.as_str()).unwrap_or_else(|_| Value::from(json.as_str()));
                redact_value(&mut value, hook);
                *json = Json::from_value(&value);
            }
        }
    }
}

fn redact_value(value: &mut Value, hook: &impl Fn(&mut String)) {
    match value {
        Value::String(text) => hook(text),
        Value::Number(number) => {
            let mut digits = number.to_string();
            hook(&mut digits);
            if digits != number.to_string() {
                *value = digits.into();
            }
        }
        Value::Array(items) => items.iter_mut().for_each(|item| redact_value(item, hook)),
        Value::Object(fields) => {
            for (mut key, mut field) in mem::take(fields) {
                hook(&mut key);
                redact_value(&mut field, hook);
                fields.insert(key, field);
            }
        }
        Value::Null | Value::Bool(_) => {}
    }
}

pub(super) trait Private: ToJson {
    fn pieces(&mut self, visit: &mut impl FnMut(Piece<'_>));
}

impl Private for Text {
    fn pieces(&mut self, visit: &mut impl FnMut(Piece<'_>)) {
        visit(Piece::Text(self));
    }
}

impl Private for Json {
    fn pieces(&mut self, visit: &mut impl FnMut(Piece<'_>)) {
        visit(Piece::Json(self));
    }
}

impl Private for Part {
    fn pieces(&mut self, visit: &mut impl FnMut(Piece<'_>)) {
        match self {
            Self::Text(text)
            | Self::Reasoning(text)
            | Self::Transcription(text)
            | Self::Refusal(text)
            | Self::Compaction(Some(text))
            | Self::Media { source: Media::Uri(text), .. } => text.pieces(visit),
            Self::ToolCall { arguments: Some(json), .. }
            | Self::ToolResult { result: json, .. }
            | Self::ServerToolCall { arguments: Some(json), .. }
            | Self::ServerToolResult { result: Some(json), .. } => json.pieces(visit),
            _ => {}
        }
    }
}

impl Private for Message {
    fn pieces(&mut self, visit: &mut impl FnMut(Piece<'_>)) {
        self.name.iter_mut().for_each(|name| name.pieces(visit));
        self.parts.iter_mut().for_each(|part| part.pieces(visit));
    }
}

impl Private for ToolDefinition {
    fn pieces(&mut self, visit: &mut impl FnMut(Piece<'_>)) {
        self.description.iter_mut().for_each(|text| text.pieces(visit));
        self.parameters.iter_mut().for_each(|json| json.pieces(visit));
    }
}

impl Private for Document {
    fn pieces(&mut self, visit: &mut impl FnMut(Piece<'_>)) {
        self.content.iter_mut().for_each(|text| text.pieces(visit));
    }
}

/// Prepares the content of one span, and remembers whether any was cut.
pub(super) struct Capture<'a> {
    settings: &'a Settings,
    pub(super) truncated: bool,
}

impl<'a> Capture<'a> {
    pub(super) fn new(settings: &'a Settings) -> Self {
        Self { settings, truncated: false }
    }

    pub(super) fn one(&mut self, kind: ContentKind, item: &mut Option<impl Private>) {
        let Some(item) = item else { return };
        self.redact(kind, item);
        let cap = self.settings.max_content_bytes;
        self.truncated |= item.json_len() > cap;
        item.pieces(&mut |piece| piece.cut(cap));
    }

    /// Past the cap, the oldest items go.
    pub(super) fn latest(&mut self, kind: ContentKind, items: &mut Vec<impl Private>) {
        items.reverse();
        self.first(kind, items);
        items.reverse();
    }

    /// Past the cap, the last items go.
    pub(super) fn first(&mut self, kind: ContentKind, items: &mut Vec<impl Private>) {
        items.iter_mut().for_each(|item| self.redact(kind, item));
        if !items.is_empty() && items.json_len() > self.settings.max_content_bytes {
            self.truncated = true;
            shrink(items, self.settings.max_content_bytes);
        }
    }

    fn redact(&self, kind: ContentKind, item: &mut impl Private) {
        if let Some(hook) = self.settings.redact.as_deref() {
            item.pieces(&mut |piece| piece.redact(&|text| hook(kind, text)));
        }
    }
}

/// Keeps as many items as fit with their texts cut short, then shares the room left evenly among the long texts.
fn shrink(items: &mut Vec<impl Private>, cap: usize) {
    let (mut structure, mut shortest, mut lengths, mut kept) = ("[]".len(), 0, Vec::new(), 0);
    for item in items.iter_mut() {
        let known = lengths.len();
        item.pieces(&mut |piece| lengths.push(piece.json_len()));
        let item_structure = item.json_len() + ",".len() - lengths[known..].iter().sum::<usize>();
        let least = if kept == 0 { "\"\"".len() + CUT_MARK.len() } else { SHORTEST_CUT };
        let item_shortest: usize = lengths[known..].iter().map(|&length| length.min(SHORTEST_CUT)).sum();
        let needed = if kept == 0 { (lengths.len() - known) * least } else { item_shortest };
        if structure + shortest + item_structure + needed > cap {
            lengths.truncate(known);
            break;
        }
        (structure, shortest, kept) = (structure + item_structure, shortest + item_shortest, kept + 1);
    }
    items.truncate(kept);

    lengths.sort_unstable();
    let mut room = cap.saturating_sub(structure);
    for (index, &length) in lengths.iter().enumerate() {
        let share = room / (lengths.len() - index);
        if length > share {
            return items.iter_mut().for_each(|item| item.pieces(&mut |piece| piece.cut(share)));
        }
        room -= length;
    }
}

/// Redacts and cuts a text that is recorded as it is.
pub(crate) fn plain(settings: &Settings, kind: ContentKind, text: String) -> String {
    let mut text = Some(Text::from(text));
    Capture::new(settings).one(kind, &mut text);
    text.unwrap_or_default().to_plain().into_owned()
}
