//! Running code that is not an `async` block with a printable error.

use std::convert::Infallible;

use super::{Fails, Handle, Level, LevelCall, Whole};
use crate::{
    layer::chat::read_on::late_usage,
    span::{Complete, InFlight, ResponseFuture, TracedError, current_context, opaque_failure},
    usage::{NotCounted, Totals},
};

pub(crate) fn infallible<L: Level + Fails<Infallible>, F: Future>(
    level: L,
    block: F,
) -> impl Future<Output = F::Output> {
    // The run is made here and not in the `async` block, so that it keeps the context of its maker when it is spawned.
    let run = LevelCall::<_, _, Whole>::block(level, async { Ok::<_, Infallible>(block.await) });
    async {
        let Ok(output) = run.await;
        output
    }
}

pub(crate) fn opaque<L: Level + Fails<Infallible>, T, E: 'static>(
    level: L,
    block: impl Future<Output = Result<T, E>>,
) -> impl Future<Output = Result<T, E>> {
    let note =
        |error: &E| _ = Handle::<L>::of(current_context()).open().map(|it| it.note_failure(opaque_failure(error)));
    infallible(level, async move { block.await.inspect_err(note) })
}

/// Starts a level whose end its owner will tell.
pub(crate) fn begin<L: Level, T>(level: L) -> LevelCall<L, T, Whole> {
    let (mut call, origin) = LevelCall::unstarted(level);
    call.meet_caller(origin);
    _ = call.poll_admit(None);
    call
}

pub(crate) fn synchronous<L: Level + Fails<E>, T, E: TracedError>(
    level: L,
    work: impl FnOnce() -> Result<T, E>,
) -> Result<T, E> {
    let mut call = begin::<_, T>(level);
    call.refusal(|| ()).unwrap_or_else(|| {
        let result = call.enter_poll(work);
        call.complete(result)
    })
}

pub(crate) fn with_usage<L: Level + Fails<E>, T, E: TracedError>(
    level: L,
    block: impl Future<Output = Result<T, E>>,
) -> impl Future<Output = (Result<T, E>, Result<Totals, NotCounted>)> {
    let (mut call, origin) = LevelCall::<_, T, Whole>::unstarted(level);
    async move {
        call.meet_caller(origin);
        let account = call.account().cloned();
        let whole = async {
            let result = block.await;
            late_usage(account.clone()).await;
            result
        };
        let result = ResponseFuture::new(whole, call, None).await;
        (result, NotCounted::unless(account.as_deref()))
    }
}
