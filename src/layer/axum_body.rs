//! axum's body has one type whatever is inside it, so a scope can wrap it without changing what it returns.

use std::{
    any::{Any, type_name},
    convert::Infallible,
    error::Error,
    mem,
};

use axum_core::{body, response::Response};
use http::StatusCode;
use http_body::Body;
use opentelemetry::Context;

use super::level::{Frames, Streamed};
use crate::span::Enclosing;

/// If `output` is a response that streams, or a `Result` of one, makes its body run in `context`.
pub(super) fn covered<T: 'static>(mut output: T, context: Option<Context>) -> T {
    fn ok<E: 'static>(output: &mut dyn Any) -> Option<Option<&mut Response>> {
        Some(output.downcast_mut::<Result<Response, E>>()?.as_mut().ok())
    }

    // A generic function cannot look inside a `Result` of any error, so the usual errors are listed.
    type Finder = fn(&mut dyn Any) -> Option<Option<&mut Response>>;
    let finders: [Finder; 6] = [
        |output| output.downcast_mut().map(Some),
        ok::<Infallible>,
        ok::<Box<dyn Error + Send + Sync>>,
        ok::<StatusCode>,
        ok::<(StatusCode, String)>,
        ok::<Response>,
    ];
    match finders.into_iter().find(|find| find(&mut output).is_some()).and_then(|find| find(&mut output)) {
        Some(Some(response)) if response.body().size_hint().exact().is_none() => {
            let body = response.body_mut();
            *body = body::Body::new(Streamed::<_, Frames>::in_context(mem::take(body), context));
        }
        None if may_hide_stream(type_name::<T>()) => Enclosing::of(&context.unwrap_or_default()).settings.warn(&format!(
            "a Scope cannot reach the body in a {}, so model calls that are made while it streams are outside the scope and \
             its budgets; write `scope.http_body().run(block)`, or call `into_response()` inside the block",
            type_name::<T>()
        )),
        _ => {}
    }
    output
}

fn may_hide_stream(output: &str) -> bool {
    output.contains("axum_core::body::Body") || output.contains("::Sse<")
}
