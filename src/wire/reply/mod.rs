//! Builds a [`ModelResponse`] from a document, or from events.

mod choice;
mod interpreter;
mod output_meter;
mod pieces;
mod repeated;
mod side_bill;
mod tally;

use std::mem;

pub(super) use choice::{CallDelta, Channel};
pub(super) use interpreter::Interpreter;
pub(super) use side_bill::MAX_ENTRIES;
pub(super) use tally::{advance, update};

use self::{choice::Choice, side_bill::SideBill, tally::Tally};
use super::json::Value;
use crate::model::{FinishReason, ModelResponse, Part, Units};

/// OpenAI allows 128 choices for each prompt. Later ones are left out.
const MAX_CHOICES: usize = 128;
/// The most content that is gathered from one reply.
const CONTENT_BUDGET: usize = 64 << 20;

/// A reply in the making. Formats write to it, and it keeps the rules that they share.
#[derive(Default)]
pub(super) struct Reply {
    pub(super) response: ModelResponse,
    pub(super) tally: Tally,
    /// Whether content is wanted.
    pub(super) content: bool,
    /// Set from the first event on. Only a stream is asked when its output came.
    is_stream: bool,
    /// Set by an event that has new output.
    pub(super) has_output: bool,
    /// The bytes of that output.
    output_bytes: usize,
    /// Set by a finished item of output, which no delta need have announced.
    pub(super) has_whole_output: bool,
    /// Set once the model has stopped, though usage may follow.
    pub(super) is_finished: bool,
    /// Set by an event that has the final usage and no output, on which a stream may end with no finish reason.
    pub(super) is_closing_usage: bool,
    /// Whether an event has had usage and no choice, whatever it counted.
    pub(super) has_met_usage_alone: bool,
    /// Set by the format's last event.
    pub(super) is_complete: bool,
    /// Boxed, since most replies have none and an idle stream should hold little.
    pub(super) side_bill: Option<Box<SideBill>>,
    /// Kept apart, since most replies have no other.
    pub(super) first: Choice,
    others: Vec<Choice>,
    content_size: usize,
}

impl Reply {
    /// Takes the reply's id and model, unless they are known. An empty one is no value.
    pub(super) fn identify(&mut self, id: Value<'_>, model: Value<'_>) {
        if self.response.id.is_none() {
            self.response.id = id.id();
        }
        self.name_model(model);
    }

    /// Takes the first name of the model, and the first that differs from it, since a router may start with its own.
    pub(super) fn name_model(&mut self, model: Value<'_>) {
        let response = &mut self.response;
        match &response.model {
            None => response.model = model.label(),
            Some(first) if response.later_model.is_none() && first.as_bytes() != model.bytes() => {
                response.later_model = model.label();
            }
            Some(_) => {}
        }
    }

    /// Whether the output matters, for its content or for its time.
    pub(super) fn wants_output(&self) -> bool {
        self.content || self.is_stream
    }

    pub(super) fn side_bill(&mut self) -> &mut SideBill {
        self.side_bill.get_or_insert_default()
    }

    /// The server's tool calls and images so far.
    pub(super) fn seen_units(&self) -> Units {
        self.side_bill.as_ref().map(|bill| bill.seen).unwrap_or_default()
    }

    /// Takes a choice's finish reason, if `reason` is one.
    pub(super) fn finish_reason(&mut self, choice: u64, reason: Value<'_>) {
        if let Some(reason) = FinishReason::known(reason.bytes()).or_else(|| reason.code().map(FinishReason::new)) {
            self.finish_with(choice, reason);
        }
    }

    pub(super) fn finish_with(&mut self, choice: u64, reason: FinishReason) {
        self.is_finished = true;
        if let Some(choice) = self.choice(choice) {
            choice.finish_reason = Some(reason);
        }
    }

    /// Makes `stop` read as `tool_call`, for formats that have no word for that.
    pub(super) fn calls_tool(&mut self, choice: u64) {
        if let Some(choice) = self.choice(choice) {
            choice.calls_tool = true;
        }
    }

    /// Adds to a choice's text, if `text` has something in it.
    pub(super) fn text(&mut self, choice: u64, channel: Channel, text: Value<'_>) {
        let text = if channel == Channel::Refusal { text.bytes() } else { text.piece() };
        if !text.is_empty() {
            (self.has_output, self.output_bytes) = (true, self.output_bytes + text.len());
            if let Some(choice) = self.content_of(choice, text.len()) {
                choice.text(channel, text);
            }
        }
    }

    /// Starts a tool call, or adds to one.
    pub(super) fn call(&mut self, choice: u64, delta: CallDelta<'_>) {
        let size = delta.name.bytes().len() + delta.arguments.piece().len();
        (self.has_output, self.output_bytes) = (self.has_output || size > 0, self.output_bytes + size);
        if let Some(choice) = self.content_of(choice, size + delta.id.bytes().len()) {
            choice.call(delta);
        }
    }

    /// Puts `value` at `path` in the arguments of the tool call that was added last.
    pub(super) fn argument(&mut self, choice: u64, path: Value<'_>, value: Value<'_>) {
        self.has_output = true;
        if let Some(choice) = self.content_of(choice, path.size() + value.size() + pieces::size(path.bytes())) {
            choice.argument(&path.text().unwrap_or_default().to_plain(), value.to_serde());
        }
    }

    /// Adds the parts that `read` makes of `source`. It is called only if content is wanted.
    pub(super) fn parts<'a>(&mut self, choice: u64, source: Value<'a>, read: impl FnOnce(Value<'a>, &mut Vec<Part>)) {
        if self.content
            && source.exists()
            && let Some(choice) = self.content_of(choice, source.size())
        {
            let mut parts = Vec::new();
            read(source, &mut parts);
            choice.extend(parts);
        }
    }

    fn is_over_budget(&self) -> bool {
        self.content_size > CONTENT_BUDGET
    }

    /// Whether content is wanted, and there is room for `size` more bytes of it.
    pub(super) fn admits(&mut self, size: usize) -> bool {
        if self.content {
            self.content_size = self.content_size.saturating_add(size + size_of::<Part>());
        }
        self.content && !self.is_over_budget()
    }

    fn content_of(&mut self, choice: u64, size: usize) -> Option<&mut Choice> {
        self.admits(size).then(|| self.choice(choice))?
    }

    fn choice(&mut self, index: u64) -> Option<&mut Choice> {
        if index == 0 {
            return Some(&mut self.first);
        }
        let position = match self.others.binary_search_by_key(&index, |choice| choice.index) {
            Ok(position) => position,
            Err(_) if self.others.len() + 1 == MAX_CHOICES => return None,
            Err(position) => {
                self.others.insert(position, Choice::new(index));
                position
            }
        };
        self.others.get_mut(position)
    }

    /// How many choices have their finish reason.
    fn finished_choices(&self) -> usize {
        [&self.first].into_iter().chain(&self.others).filter(|choice| choice.finish_reason.is_some()).count()
    }

    /// Moves the choices into the response.
    fn close_choices(&mut self) {
        self.response.finish_reasons = Vec::with_capacity(self.others.len() + usize::from(self.is_finished));
        for choice in [&mut self.first].into_iter().chain(&mut self.others) {
            let reason = choice.take_finish_reason();
            if self.content && (reason.is_some() || choice.has_content()) {
                self.response.messages.push(mem::take(choice).into_message(reason.clone()));
            }
            self.response.finish_reasons.extend(reason);
        }
    }
}
