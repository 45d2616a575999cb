//! Reading a reply before its caller does, so that the call gives back its room in the budgets.
//!
//! A caller may await many `send()`s before it reads any body. Its later calls would then wait for holds that only it can end.

use std::{
    collections::VecDeque,
    future::poll_fn,
    pin::Pin,
    task::{Context, Poll},
    time::Duration,
};

use bytes::Bytes;
use futures_timer::Delay;
use http_body::{Body, Frame, SizeHint};

use crate::layer::chat::ResponseBody;

/// Some hosts send the head at once, and then spaces until the model is done. Their callers must still get the head.
const LONGEST_WAIT: Duration = Duration::from_secs(1);
const MOST_BYTES: u64 = 8 << 20;
const MOST_FRAMES: usize = 8 << 10;

type Polled = Option<reqwest::Result<Frame<Bytes>>>;

/// Gives the caller what was read ahead, exactly as it came, and then the rest.
pub(super) struct ReadAhead {
    ahead: VecDeque<Polled>,
    bytes_ahead: u64,
    rest: ResponseBody<reqwest::Body>,
}

impl ReadAhead {
    /// Reads a reply that is one JSON document until its call has ended. Nothing is read of a stream.
    pub(super) async fn read(rest: ResponseBody<reqwest::Body>) -> Self {
        let (mut body, mut timeout) = (Self { ahead: VecDeque::new(), bytes_ahead: 0, rest }, None);
        poll_fn(|cx| {
            while body.rest.is_open_document() && body.bytes_ahead < MOST_BYTES && body.ahead.len() < MOST_FRAMES {
                let Poll::Ready(polled) = Pin::new(&mut body.rest).poll_frame(cx) else {
                    return Pin::new(timeout.get_or_insert_with(|| Delay::new(LONGEST_WAIT))).poll(cx);
                };
                body.bytes_ahead += length(&polled);
                body.ahead.push_back(polled);
            }
            Poll::Ready(())
        })
        .await;
        body
    }
}

fn length(polled: &Polled) -> u64 {
    polled.iter().flatten().filter_map(Frame::data_ref).map(|data| data.len() as u64).sum()
}

impl Body for ReadAhead {
    type Data = Bytes;
    type Error = reqwest::Error;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Polled> {
        let Some(polled) = self.ahead.pop_front() else { return Pin::new(&mut self.rest).poll_frame(cx) };
        self.bytes_ahead -= length(&polled);
        Poll::Ready(polled)
    }

    fn is_end_stream(&self) -> bool {
        self.ahead.is_empty() && self.rest.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        let (rest, mut all) = (self.rest.size_hint(), SizeHint::new());
        all.set_lower(rest.lower().saturating_add(self.bytes_ahead));
        rest.upper().inspect(|upper| all.set_upper(upper.saturating_add(self.bytes_ahead)));
        all
    }
}
