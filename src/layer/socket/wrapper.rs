use std::{
    marker::PhantomData,
    pin::Pin,
    task::{Context, Poll, ready},
};

use futures_core::{FusedStream, Stream};
use futures_sink::Sink;
use pin_project::pin_project;

use super::{Connection, Payload, SocketMessage};
use crate::{span::TracedError, usage::BudgetExceeded};

/// A socket whose responses are traced. See [`SocketTracer`](super::SocketTracer).
///
/// It passes on the same messages, errors and back-pressure, and holds no message back. What goes through
/// `get_mut` is not traced, and `into_inner` ends the open responses as interrupted.
#[pin_project]
pub struct TracedSocket<S, Marker = ()> {
    #[pin]
    inner: S,
    connection: Connection,
    marker: PhantomData<fn() -> Marker>,
}

impl<S, Marker> TracedSocket<S, Marker> {
    pub(super) fn new(inner: S, connection: Connection) -> Self {
        Self { inner, connection, marker: PhantomData }
    }

    crate::layer::wrapper::inner_accessors!();
}

crate::model::opaque_debug!(TracedSocket<S, Marker>);

impl<S, M, E, Marker> Stream for TracedSocket<S, Marker>
where
    S: Stream<Item = Result<M, E>>,
    M: SocketMessage<Marker>,
    E: TracedError,
{
    type Item = S::Item;

    fn poll_next(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<S::Item>> {
        let this = self.project();
        let item = ready!(this.connection.poll_socket(|| this.inner.poll_next(cx)));
        match &item {
            Some(Ok(message)) => this.connection.received(message.payload()),
            Some(Err(error)) => this.connection.receive_failed(error),
            None => this.connection.ended(),
        }
        Poll::Ready(item)
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        self.inner.size_hint()
    }
}

impl<S, M, E, Marker> FusedStream for TracedSocket<S, Marker>
where
    S: FusedStream<Item = Result<M, E>>,
    M: SocketMessage<Marker>,
    E: TracedError,
{
    fn is_terminated(&self) -> bool {
        self.inner.is_terminated()
    }
}

impl<S, M, Marker> Sink<M> for TracedSocket<S, Marker>
where
    S: Sink<M, Error: TracedError>,
    M: SocketMessage<Marker>,
{
    type Error = SendError<S::Error>;

    fn poll_ready(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Result<(), Self::Error>> {
        let this = self.project();
        this.connection.poll_socket(|| this.inner.poll_ready(cx)).map_err(|error| send_failed(this.connection, error))
    }

    fn start_send(self: Pin<&mut Self>, message: M) -> Result<(), Self::Error> {
        let this = self.project();
        this.connection.sending(message.payload()).map_err(SendError::Budget)?;
        this.inner.start_send(message).map_err(|error| send_failed(this.connection, error))
    }

    fn poll_flush(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Result<(), Self::Error>> {
        let this = self.project();
        this.inner.poll_flush(cx).map_err(|error| send_failed(this.connection, error))
    }

    fn poll_close(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Result<(), Self::Error>> {
        let this = self.project();
        this.connection.sending(Payload::Close(None)).map_err(SendError::Budget)?;
        this.inner.poll_close(cx).map_err(|error| send_failed(this.connection, error))
    }
}

fn send_failed<E: TracedError>(connection: &mut Connection, error: E) -> SendError<E> {
    connection.send_failed(&error);
    SendError::Socket(error)
}

/// Why a [`TracedSocket`] did not send a message.
#[derive(Debug, thiserror::Error)]
pub enum SendError<E> {
    /// The socket's own error, unchanged.
    #[error(transparent)]
    Socket(E),
    /// A budget refused the message. The socket is still open, and other messages pass.
    #[error("{0}")]
    Budget(#[source] BudgetExceeded),
}
