//! Responses that keep their level open until they end or are dropped.

use std::{
    marker::PhantomData,
    pin::Pin,
    task::{Context, Poll, ready},
};

use futures_core::Stream;
use http_body::{Body, Frame, SizeHint};
use pin_project::pin_project;

use super::running::{LevelSpan, Running};
use crate::{
    model::Outcome,
    span::{InFlight, TracedError},
    usage::{NotCounted, Totals},
};

/// The span ends when the response is returned. The default mode of a [`LevelLayer`](crate::LevelLayer).
#[derive(Clone, Debug)]
pub enum Whole {}

/// The span ends with a `Stream` of plain items. See [`LevelLayer::stream`](crate::LevelLayer::stream).
#[derive(Clone, Debug)]
pub enum Items {}

/// The span ends with a `Stream` of `Result`s. See [`LevelLayer::try_stream`](crate::LevelLayer::try_stream).
#[derive(Clone, Debug)]
pub enum TryItems {}

/// The span ends with an HTTP body. See [`LevelLayer::http_body`](crate::LevelLayer::http_body).
#[derive(Clone, Debug)]
pub enum Frames {}

#[diagnostic::on_unimplemented(
    message = "the response `{Res}` does not suit this layer",
    note = "`stream()` needs a `Stream`, `try_stream()` a `Stream` of `Result`s, and `http_body()` an `http::Response`"
)]
pub trait Wrap<Res> {
    const IS_STREAMED: bool = true;
    type Wrapped;

    fn wrap(response: Res, running: Running) -> Self::Wrapped;
}

impl<Res> Wrap<Res> for Whole {
    const IS_STREAMED: bool = false;
    type Wrapped = Res;

    fn wrap(response: Res, mut running: Running) -> Res {
        running.with_level(|level| level.finish(Outcome::Success));
        response
    }
}

#[diagnostic::do_not_recommend]
impl<S: Stream> Wrap<S> for Items {
    type Wrapped = Streamed<S, Self>;

    fn wrap(inner: S, running: Running) -> Self::Wrapped {
        Streamed { inner, running, mode: PhantomData }
    }
}

#[diagnostic::do_not_recommend]
impl<S: futures_core::TryStream> Wrap<S> for TryItems {
    type Wrapped = Streamed<S, Self>;

    fn wrap(inner: S, running: Running) -> Self::Wrapped {
        Streamed { inner, running, mode: PhantomData }
    }
}

impl<B: Body> Wrap<http::Response<B>> for Frames {
    type Wrapped = http::Response<Streamed<B, Self>>;

    fn wrap(response: http::Response<B>, mut running: Running) -> Self::Wrapped {
        if response.body().is_end_stream() {
            running.with_level(|level| level.finish(Outcome::Success));
        }
        response.map(|inner| Streamed { inner, running, mode: PhantomData })
    }
}

/// A stream or body that is polled in its level's context, and ends that level's span.
///
/// A level's `run_stream` returns one, as does a [`LevelLayer`](crate::LevelLayer) in a streaming mode.
#[pin_project]
#[must_use = "streams do nothing unless polled"]
pub struct Streamed<S, M = TryItems> {
    // The inner stream is dropped first, so that inner spans end before this one.
    #[pin]
    inner: S,
    running: Running,
    mode: PhantomData<fn() -> M>,
}

crate::model::opaque_debug!(Streamed<S, M>);

impl<S, M> Streamed<S, M> {
    /// For a layer that has no span, and only keeps its context for the stream or body.
    pub(crate) fn in_context(inner: S, context: Option<opentelemetry::Context>) -> Self {
        Self { inner, running: Running::Unheard(context), mode: PhantomData }
    }

    /// The level's totals so far, which are final once the stream has ended.
    ///
    /// # Errors
    ///
    /// The stream is not a level's, or nothing asks for usage to be [counted](crate::Config::count_usage).
    pub fn usage(&self) -> Result<Totals, NotCounted> {
        NotCounted::unless(self.running.level().map(|level| &*level.account))
    }
}

impl<S: Stream, M> Streamed<S, M> {
    fn poll_item(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<S::Item>> {
        let this = self.project();
        let item = ready!(this.running.enter_poll(|| this.inner.poll_next(cx)));
        if item.is_none() {
            this.running.with_level(LevelSpan::end_of_stream);
        }
        Poll::Ready(item)
    }
}

impl<S: Stream> Stream for Streamed<S, Items> {
    type Item = S::Item;

    fn poll_next(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<S::Item>> {
        self.poll_item(cx)
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        self.inner.size_hint()
    }
}

impl<S: Stream<Item = Result<T, E>>, T, E: TracedError> Stream for Streamed<S, TryItems> {
    type Item = S::Item;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<S::Item>> {
        let item = ready!(self.as_mut().poll_item(cx));
        if let Some(Err(error)) = &item {
            self.as_mut().project().running.with_level(|level| level.note_error(error));
        }
        Poll::Ready(item)
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        self.inner.size_hint()
    }
}

impl<B: Body<Error: TracedError>> Body for Streamed<B, Frames> {
    type Data = B::Data;
    type Error = B::Error;

    fn poll_frame(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<B::Data>, B::Error>>> {
        let mut this = self.project();
        let frame = ready!(this.running.enter_poll(|| this.inner.as_mut().poll_frame(cx)));
        match &frame {
            Some(Err(error)) => _ = this.running.with_level(|level| level.fail(error)),
            Some(Ok(frame)) if frame.is_data() && !this.inner.is_end_stream() => {}
            _ => _ = this.running.with_level(LevelSpan::end_of_stream),
        }
        Poll::Ready(frame)
    }

    fn is_end_stream(&self) -> bool {
        self.inner.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.inner.size_hint()
    }
}
