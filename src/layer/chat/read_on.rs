//! Reading on for the usage that follows a stream's finish reason, when the caller has stopped there.

use std::pin::Pin;

use http_body::Body;

use super::reading::Reading;
use crate::span::TracedError;

/// With no runtime to read on in, the call ends as interrupted.
#[cfg(not(feature = "tokio"))]
pub(super) fn read_on<B: Body<Error: TracedError>>(body: Pin<Box<B>>, reading: Reading) {
    drop((body, reading));
}

#[cfg(feature = "tokio")]
pub(super) fn read_on<B: Body<Error: TracedError> + Send + 'static>(body: Pin<Box<B>>, reading: Reading) {
    use std::{
        future::poll_fn,
        task::{Context, Poll, Waker, ready},
        time::Duration,
    };

    use bytes::Buf;

    const LONGEST_WAIT: Duration = Duration::from_secs(2);
    const MOST_BYTES: usize = 256 << 10;

    reading.land();
    // The tuple is captured whole and drops its body first, so that an inner layer's span ends before this one.
    let (mut rest, mut room) = (Box::new((body, reading)), MOST_BYTES);
    let mut read = move |cx: &mut Context<'_>| {
        let (body, reading) = rest.as_mut();
        while reading.is_open() && room > 0 {
            let frame = ready!(Reading::poll(Some(reading), body.as_mut(), cx)).and_then(Result::ok);
            // An empty frame takes room too, so that a body of nothing but those still ends.
            room = room
                .saturating_sub(frame.as_ref().and_then(|frame| frame.data_ref()).map_or(0, Buf::remaining).max(64));
        }
        Poll::Ready(())
    };
    let Some(runtime) = tokio::runtime::Handle::try_current().ok().filter(|_| !std::thread::panicking()) else {
        return;
    };
    // The usage has mostly arrived by now. Reading it here puts it in the totals before the caller's level ends.
    if crate::unwind::contain(|| read(&mut Context::from_waker(Waker::noop())).is_pending()) == Some(true) {
        runtime.spawn(async { tokio::time::timeout(LONGEST_WAIT, poll_fn(read)).await });
    }
}
