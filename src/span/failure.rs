//! From a caller's error to a failure that is safe to record.

use std::{
    any::{Any, type_name},
    borrow::Cow,
    error::Error,
    fmt::{Debug, Display},
    io, iter,
};

use http::StatusCode;
use opentelemetry::KeyValue;

use crate::{
    config::{ContentKind, Settings},
    conventions::{capture, names},
    model::{Failure, without_uri_secrets},
    unwind::contain,
    usage::BudgetExceeded,
};

const OTHER: &str = "_OTHER";
const MAX_CAUSES: usize = 32;

/// An error that can pass through a layer: any that can be printed, including `Box<dyn Error>` and `anyhow::Error`.
#[diagnostic::on_unimplemented(
    message = "the error type `{Self}` must be `Display + Debug + 'static`",
    note = "for a block whose error cannot be printed, such as axum's `(StatusCode, String)`, use `run_opaque`"
)]
pub trait TracedError: Display + Debug + 'static {}

impl<E: Display + Debug + 'static> TracedError for E {}

pub(crate) fn describe<E: TracedError>(error: &E, settings: &Settings) -> Failure {
    let described = contain(|| {
        let chain = as_error(error);
        let causes = || causes(chain);
        let type_name = type_name::<E>();
        let kind = (settings.error_namers.iter().find_map(|namer| namer(error, &mut causes())))
            .or_else(|| causes().find_map(known_kind))
            .or_else(|| is_known_by_text(type_name).then(|| kind_of_text(error))?)
            .unwrap_or_else(|| kind_of_type(type_name));
        let mut failure = Failure { exception_type: Some(type_name), ..Failure::new(kind) };
        #[cfg(feature = "reqwest")]
        causes().for_each(|it| failure.never_connected |= it.downcast_ref().is_some_and(reqwest::Error::is_connect));
        if settings.error_details {
            // The alternate form and `Debug` are where `anyhow` and derived errors show their causes and backtrace.
            let causes = iter::successors(chain, |&error| error.source())
                .take(MAX_CAUSES)
                .skip(1)
                .map(|cause| format!(": {cause}"));
            failure.message = Some(iter::once(format!("{error:#}")).chain(causes).collect());
            failure.stacktrace = Some(format!("{error:?}"));
        }
        failure
    });
    described.unwrap_or_else(|| Failure::new(OTHER))
}

/// For an error that cannot be printed. One that starts with an HTTP status, as axum's do, is named by that.
pub(crate) fn opaque_failure<E: 'static>(error: &E) -> Failure {
    let (error, type_name) = (error as &dyn Any, type_name::<E>());
    let status = (error.downcast_ref::<(StatusCode, String)>().map(|error| error.0))
        .or_else(|| error.downcast_ref::<(StatusCode, &str)>().map(|error| error.0))
        .or_else(|| error.downcast_ref().copied());
    #[cfg(feature = "axum")]
    let status = status.or_else(|| error.downcast_ref::<axum_core::response::Response>().map(http::Response::status));
    let kind = status.map_or_else(|| Cow::from(kind_of_type(type_name)), |status| status.as_str().to_owned().into());
    Failure { exception_type: Some(type_name), ..Failure::new(kind) }
}

/// `error` and what caused it. A wrapper that is "transparent" hides its content from `source`, so those are opened.
pub(crate) fn causes<'a>(error: Option<&'a (dyn Error + 'static)>) -> impl Iterator<Item = &'a (dyn Error + 'static)> {
    fn cause<'a>(&error: &&'a (dyn Error + 'static)) -> Option<&'a (dyn Error + 'static)> {
        #[cfg(feature = "reqwest-middleware")]
        if let Some(wrapper) = error.downcast_ref() {
            return Some(match wrapper {
                reqwest_middleware::Error::Reqwest(error) => error,
                reqwest_middleware::Error::Middleware(error) => error.as_ref(),
            });
        }
        #[cfg(feature = "async-openai")]
        if let Some(async_openai::error::OpenAIError::Boxed(error)) = error.downcast_ref() {
            return Some(&**error);
        }
        error.downcast_ref().and_then(io::Error::get_ref).map_or_else(|| error.source(), |error| Some(error))
    }

    iter::successors(error, cause).take(MAX_CAUSES)
}

/// A bound of `Error` would shut out boxed errors, so the types whose causes we can walk are listed.
fn as_error(error: &dyn Any) -> Option<&(dyn Error + 'static)> {
    fn exactly<E: Error + 'static>(error: &dyn Any) -> Option<&(dyn Error + 'static)> {
        error.downcast_ref::<E>().map(|error| error as _)
    }

    let found = (error.downcast_ref::<Box<dyn Error + Send + Sync>>().map(|error| &**error as _))
        .or_else(|| error.downcast_ref::<Box<dyn Error>>().map(|error| &**error))
        .or_else(|| exactly::<io::Error>(error))
        .or_else(|| exactly::<BudgetExceeded>(error));
    #[cfg(feature = "anyhow")]
    let found = found.or_else(|| error.downcast_ref::<anyhow::Error>().map(AsRef::as_ref));
    #[cfg(feature = "async-openai")]
    let found = found.or_else(|| exactly::<async_openai::error::OpenAIError>(error));
    #[cfg(feature = "reqwest")]
    let found = found.or_else(|| exactly::<reqwest::Error>(error));
    #[cfg(feature = "aws")]
    let found = found.or_else(|| exactly::<aws_smithy_runtime_api::client::result::ConnectorError>(error));
    #[cfg(feature = "reqwest-middleware")]
    let found = found.or_else(|| exactly::<reqwest_middleware::Error>(error));
    #[cfg(feature = "rmcp")]
    let found = found.or_else(|| exactly::<rmcp::ServiceError>(error));
    found
}

fn known_kind(error: &(dyn Error + 'static)) -> Option<&'static str> {
    use io::ErrorKind::*;

    if error.is::<BudgetExceeded>() {
        return Some(BudgetExceeded::NAME);
    }
    #[cfg(feature = "reqwest")]
    if let Some(error) = error.downcast_ref::<reqwest::Error>() {
        return (error.is_timeout().then_some("timeout")).or(error.is_connect().then_some(Failure::CONNECT));
    }
    #[cfg(feature = "aws")]
    if error.downcast_ref().is_some_and(aws_smithy_runtime_api::client::result::ConnectorError::is_timeout) {
        return Some("timeout");
    }
    #[cfg(feature = "rmcp")]
    match error.downcast_ref() {
        Some(rmcp::ServiceError::Timeout { .. }) => return Some("timeout"),
        Some(rmcp::ServiceError::TransportClosed) => return Some("connection_closed"),
        _ => {}
    }
    match error.downcast_ref::<io::Error>().map(io::Error::kind) {
        Some(TimedOut) => Some("timeout"),
        Some(ConnectionRefused) => Some(Failure::CONNECT),
        Some(ConnectionReset | ConnectionAborted | BrokenPipe | UnexpectedEof) => Some("connection_closed"),
        _ => kind_of_text(error),
    }
}

fn is_known_by_text(type_name: &str) -> bool {
    ["hyper::", "hyper_util::", "tokio::", "tower::"].iter().any(|library| type_name.starts_with(library))
}

/// The errors of tower, tokio and hyper are known by their text, so that this crate depends on none of them.
/// If a text changes, the error gets its type's name, and a call that never connected is charged an estimate.
fn kind_of_text(error: &(impl Display + ?Sized)) -> Option<&'static str> {
    match &*error.to_string() {
        "request timed out" | "deadline has elapsed" => Some("timeout"),
        "client error (Connect)" => Some(Failure::CONNECT),
        "connection closed before message completed" | "error reading a body from connection" => {
            Some("connection_closed")
        }
        _ => None,
    }
}

/// The type's path, unless it is a container that could hold any error.
fn kind_of_type(type_name: &'static str) -> &'static str {
    let path = type_name.split('<').next().unwrap_or(type_name);
    if ["alloc::", "&", "(", "anyhow::", "eyre::"].iter().any(|opaque| path.starts_with(opaque)) { OTHER } else { path }
}

/// The attributes of the `exception` event.
pub(super) fn exception(failure: &Failure, settings: &Settings) -> Vec<KeyValue> {
    let exception_type = failure.exception_type.map_or_else(|| failure.error_type.clone(), Cow::Borrowed);
    let mut attributes = vec![KeyValue::new(names::EXCEPTION_TYPE, exception_type)];
    for (name, text) in
        [(names::EXCEPTION_MESSAGE, &failure.message), (names::EXCEPTION_STACKTRACE, &failure.stacktrace)]
    {
        let Some(text) = text.as_deref().filter(|_| settings.error_details) else { continue };
        let text = contain(|| capture::plain(settings, ContentKind::Error, without_url_secrets(text)));
        attributes.extend(text.map(|text| KeyValue::new(name, text)));
    }
    attributes
}

/// HTTP clients print the URL in their errors, and keys travel in its query and user information.
fn without_url_secrets(mut text: &str) -> String {
    let mut clean = String::with_capacity(text.len());
    while let Some(at) = text.find("://") {
        let (before, rest) = text.split_at(at);
        let end = rest.find(|c: char| c.is_whitespace() || matches!(c, '"' | '<' | '>')).unwrap_or(rest.len());
        let url = rest[..end].trim_end_matches([')', ',', ':']);
        clean.extend([before, &without_uri_secrets(url)]);
        text = &rest[url.len()..];
    }
    clean + text
}
