//! The messages whose spans are open.

use std::{collections::VecDeque, sync::Arc};

use opentelemetry::Context;
use rmcp::model::{CallToolResult, RequestId};

use super::message::{Message, Topic};
use crate::{
    layer::{
        level::{Handle, LevelCall, Whole, begin},
        mcp::{Mcp, McpCall, McpOperation},
    },
    span::{Complete, InFlight, TracedError},
};

/// Past this many the oldest ends as interrupted, so that a peer that answers none cannot fill the memory.
const MAX_UNANSWERED: usize = 1024;

/// A drop ends its span as interrupted.
pub(super) struct OpenMessage {
    pub(super) call: McpCall,
    pub(super) context: Context,
    /// `None` if the span is that of the caller's tool, which ends it.
    level: Option<LevelCall<McpOperation, (), Whole>>,
    /// Where a tool's result goes, if it may be captured.
    content: Option<Handle<McpOperation>>,
    /// Keeps other requests out of the tool's span.
    _in_flight: Option<Arc<()>>,
}

impl OpenMessage {
    pub(super) fn in_tool(mcp: &Mcp, message: &impl Message, caller: &Context) -> Option<Self> {
        let Topic::Tool(params) = message.topic()? else { return None };
        let in_flight = Arc::new(());
        let call = mcp.mark(caller, Some(&params.name), Arc::downgrade(&in_flight))?;
        Some(Self { call, context: caller.clone(), level: None, content: None, _in_flight: Some(in_flight) })
    }

    pub(super) fn start(
        operation: McpOperation,
        topic: Option<Topic<'_>>,
        parent: &Context,
        may_capture: bool,
    ) -> Self {
        let mut operation = match topic {
            Some(Topic::Tool(params)) => operation.tool(&params.name),
            Some(Topic::Prompt(name)) => operation.prompt(name),
            Some(Topic::Resource(uri)) => operation.resource(uri),
            _ => operation,
        };
        operation.0.parent = Some(parent.clone());
        let level = begin(operation);
        let context = level.context().unwrap_or(parent).clone();
        let handle = Handle::<McpOperation>::of(context.clone());
        if let (true, Some(Topic::Tool(params))) = (may_capture, topic) {
            params.arguments.as_ref().inspect(|arguments| _ = handle.arguments(arguments));
        }
        let (call, content) = (handle.call(), may_capture.then_some(handle));
        Self { call, context, level: Some(level), content, _in_flight: None }
    }

    /// Polls the message's handler inside its span.
    pub(super) fn enter<T>(&mut self, poll: impl FnOnce() -> T) -> T {
        match &mut self.level {
            Some(level) => level.enter_poll(poll),
            None => poll(),
        }
    }

    pub(super) fn note_result(&self, result: &CallToolResult) {
        if result.is_error == Some(true) {
            self.call.tool_error();
        } else if let Some(handle) = &self.content {
            handle.result(result);
        }
    }

    pub(super) fn end_with<E: TracedError>(self, result: Result<(), E>) -> Result<(), E> {
        match self.level {
            Some(level) => level.complete(result),
            None => result,
        }
    }
}

/// The requests of one direction that await their replies, newest first.
#[derive(Default)]
pub(super) struct Unanswered(VecDeque<(RequestId, OpenMessage)>);

impl Unanswered {
    pub(super) fn add(&mut self, id: &RequestId, open: OpenMessage) {
        open.call.request_id(id);
        if self.0.len() == MAX_UNANSWERED
            && let Some((_, oldest)) = self.0.pop_back()
        {
            oldest.call.edit(|facts| facts.is_evicted = true);
        }
        self.0.push_front((id.clone(), open));
    }

    pub(super) fn take(&mut self, id: &RequestId) -> Option<OpenMessage> {
        self.0.remove(self.0.iter().rposition(|(known, _)| known == id)?).map(|(_, open)| open)
    }

    pub(super) fn into_messages(self) -> impl Iterator<Item = OpenMessage> {
        self.0.into_iter().map(|(_, open)| open)
    }
}
