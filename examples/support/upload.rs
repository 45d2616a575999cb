//! A request's body on its way through the gateway: read whole while there is room, and never waited for without end.

use std::{
    mem::take,
    pin::Pin,
    task::{Context, Poll, ready},
    time::Duration,
};

use http_body_util::BodyExt;
use hyper::body::{Body, Bytes, Frame, Incoming, SizeHint};
use tokio::{
    sync::{Semaphore, SemaphorePermit},
    time::{self, Sleep},
};
use tower::BoxError;

/// How long a client may send nothing while more of its request is due.
pub(crate) const PATIENCE: Duration = Duration::from_secs(30);
const MAX_BUFFERED_BYTES: usize = 32 << 20;
/// The bytes that all requests together may have buffered.
static ROOM: Semaphore = Semaphore::const_new(128 << 20);

pub(crate) struct Upload {
    buffered: Bytes,
    rest: Option<Incoming>,
    /// Set while the client is being waited for.
    deadline: Option<Pin<Box<Sleep>>>,
}

impl Upload {
    pub(crate) fn new(body: Incoming) -> Self {
        Self { buffered: Bytes::new(), rest: Some(body), deadline: None }
    }

    /// Reads as much as there is room for. Room is taken as bytes arrive, so a length that is only promised takes none.
    pub(crate) async fn buffer(&mut self) -> Result<SemaphorePermit<'static>, BoxError> {
        let (mut bytes, mut room) = (Vec::new(), ROOM.try_acquire_many(0)?);
        while let Some(frame) = self.frame().await.transpose()? {
            let data = frame.into_data().unwrap_or_default();
            bytes.extend_from_slice(&data);
            match ROOM.try_acquire_many(data.len().try_into()?) {
                Ok(more) if bytes.len() <= MAX_BUFFERED_BYTES => room.merge(more),
                _ => break,
            }
        }
        self.buffered = bytes.into();
        Ok(room)
    }
}

impl Body for Upload {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        if !self.buffered.is_empty() {
            return Poll::Ready(Some(Ok(Frame::data(take(&mut self.buffered)))));
        }
        let Poll::Ready(frame) = self.rest.as_mut().map_or(Poll::Ready(None), |rest| Pin::new(rest).poll_frame(cx))
        else {
            ready!(self.deadline.get_or_insert_with(|| Box::pin(time::sleep(PATIENCE))).as_mut().poll(cx));
            return Poll::Ready(Some(Err("the client stopped sending its request".into())));
        };
        self.deadline = None;
        self.rest.take_if(|_| frame.is_none());
        Poll::Ready(frame.map(|frame| Ok(frame?)))
    }

    fn is_end_stream(&self) -> bool {
        self.buffered.is_empty() && self.rest.as_ref().is_none_or(Body::is_end_stream)
    }

    fn size_hint(&self) -> SizeHint {
        let rest = self.rest.as_ref().map_or(Some(0), |rest| rest.size_hint().exact());
        rest.map(|rest| SizeHint::with_exact(rest + self.buffered.len() as u64)).unwrap_or_default()
    }
}
