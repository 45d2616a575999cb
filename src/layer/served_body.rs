use std::{
    pin::Pin,
    task::{Context, Poll, ready},
};

use http_body::{Body, Frame, SizeHint};
use pin_project::pin_project;

use super::level::{Frames, Streamed};
use crate::{http::late_answer::AnswerWriter, span::TracedError};

/// The response body of a [`ContinueTraceLayer`](crate::ContinueTraceLayer), which is polled in the caller's trace.
///
/// It has the same frames as `B`, except in a gateway that could not yet say in the response's head who reports usage.
#[pin_project]
pub struct ServedBody<B: Body> {
    #[pin]
    pub(super) inner: Streamed<B, Frames>,
    pub(super) answer: Option<Box<AnswerWriter<B::Data>>>,
}

impl<B: Body<Data: 'static, Error: TracedError>> Body for ServedBody<B> {
    type Data = B::Data;
    type Error = B::Error;

    fn poll_frame(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<B::Data>, B::Error>>> {
        let this = self.project();
        let Some(answer) = this.answer else { return this.inner.poll_frame(cx) };
        if let Some(held) = answer.take_held() {
            return Poll::Ready(Some(Ok(held)));
        }
        // The handler's body has ended by then, and may not bear another poll.
        if answer.is_done() {
            return Poll::Ready(None);
        }
        let frame = ready!(this.inner.poll_frame(cx)).transpose();
        Poll::Ready(frame.map(|frame| answer.pass(frame)).transpose())
    }

    fn is_end_stream(&self) -> bool {
        self.answer.as_ref().map_or_else(|| self.inner.is_end_stream(), |answer| answer.is_done())
    }

    fn size_hint(&self) -> SizeHint {
        if self.answer.is_some() { SizeHint::new() } else { self.inner.size_hint() }
    }
}

crate::model::opaque_debug!(ServedBody<B: Body>);
