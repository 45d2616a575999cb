//! Reading on for the usage that follows a stream's finish reason, when the caller has stopped there.

use std::{
    future::poll_fn,
    pin::Pin,
    sync::{Arc, Mutex},
    task::{Context, Poll, Waker, ready},
    time::{Duration, Instant},
};

use bytes::Buf;
use futures_timer::Delay;
use http_body::Body;

use super::reading::Reading;
use crate::{
    span::TracedError,
    unwind::{contain, lock},
    usage::Account,
};

const LONGEST_WAIT: Duration = Duration::from_secs(2);
const MOST_BYTES: usize = 256 << 10;
/// Waiting for a late stream is rare and short, so the waiter just looks again this often.
pub(crate) const LOOK_AGAIN: Duration = Duration::from_millis(2);

static LATE: Mutex<Vec<Arc<LateStream>>> = Mutex::new(Vec::new());

type Read = Box<dyn FnMut(&mut Context<'_>) -> Poll<()> + Send>;

/// A stream that is being read on.
pub(crate) struct LateStream {
    account: Option<Arc<Account>>,
    deadline: Instant,
    /// Dropping it ends the call.
    read: Mutex<Option<Read>>,
}

/// Ends the stream when its task ends, or is dropped with its runtime.
struct Reader(Arc<LateStream>);

impl Drop for Reader {
    fn drop(&mut self) {
        *lock(&self.0.read) = None;
        lock(&LATE).retain(|other| !Arc::ptr_eq(other, &self.0));
    }
}

/// With no runtime to read on in, the call ends as interrupted.
pub(super) fn read_on<B: Body<Error: TracedError> + Send + 'static>(body: Pin<Box<B>>, reading: Reading) {
    let account = reading.let_go();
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
    let Some(spawn) = spawner().filter(|_| !std::thread::panicking()) else { return };
    // The usage has mostly arrived by now. Reading it here puts it in the totals before the caller's level ends.
    if contain(|| read(&mut Context::from_waker(Waker::noop())).is_pending()) != Some(true) {
        return;
    }
    let read = Mutex::new(Some(Box::new(read) as Read));
    let reader = Reader(Arc::new(LateStream { account, deadline: Instant::now() + LONGEST_WAIT, read }));
    lock(&LATE).push(Arc::clone(&reader.0));
    // The runtime may have no timers, and this one needs none.
    let mut timeout = Delay::new(LONGEST_WAIT);
    spawn(Box::pin(poll_fn(move |cx| {
        let Reader(stream) = &reader;
        let is_done = lock(&stream.read).as_mut().is_none_or(|read| read(cx).is_ready());
        if is_done { Poll::Ready(()) } else { Pin::new(&mut timeout).poll(cx) }
    })));
}

type Task = Pin<Box<dyn Future<Output = ()> + Send>>;

fn spawner() -> Option<impl FnOnce(Task)> {
    #[cfg(feature = "tokio")]
    return tokio::runtime::Handle::try_current().ok().map(|runtime| move |task| drop(runtime.spawn(task)));
    #[cfg(not(feature = "tokio"))]
    None::<fn(Task)>
}

impl LateStream {
    /// The streams that are being read on now, beneath `level` or in the whole process.
    pub(crate) fn all(level: Option<&Arc<Account>>) -> Vec<Arc<Self>> {
        let is_beneath = |stream: &Self, level| stream.account.as_ref().is_some_and(|own| own.is_within(level));
        lock(&LATE).iter().filter(|stream| level.is_none_or(|level| is_beneath(stream, level))).cloned().collect()
    }

    /// Past its deadline the stream is ended here, since the waiter may be blocking the runtime that should do that.
    pub(crate) fn has_ended(&self) -> bool {
        let mut read = lock(&self.read);
        read.take_if(|_| Instant::now() >= self.deadline);
        read.is_none()
    }
}

/// Waits until the calls beneath `level` that are being read on have ended.
pub(crate) async fn late_usage(level: Option<Arc<Account>>) {
    for stream in level.map(|level| LateStream::all(Some(&level))).unwrap_or_default() {
        while !stream.has_ended() {
            Delay::new(LOOK_AGAIN).await;
        }
    }
}
