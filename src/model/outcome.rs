use std::borrow::Cow;

use super::bounded;

const MAX_ERROR_TYPE_BYTES: usize = 256;

/// How a span ended.
#[derive(Clone)]
pub(crate) enum Outcome {
    Success,
    /// It was dropped before its end.
    Interrupted,
    Failure(Failure),
}

impl Outcome {
    pub(crate) fn failure(error_type: impl Into<Cow<'static, str>>) -> Self {
        Self::Failure(Failure::new(error_type))
    }

    pub(crate) fn error_type(&self) -> Option<&str> {
        match self {
            Self::Failure(failure) => Some(&failure.error_type),
            _ => None,
        }
    }
}

#[derive(Clone)]
pub(crate) struct Failure {
    pub(crate) error_type: Cow<'static, str>,
    /// The Rust type, where the failure was an error value.
    pub(crate) exception_type: Option<&'static str>,
    pub(crate) message: Option<String>,
    pub(crate) stacktrace: Option<String>,
    /// A timeout while connecting has this too, though it is named as a timeout.
    pub(crate) never_connected: bool,
}

impl Failure {
    /// The `error.type` of a call that never reached its server.
    pub(crate) const CONNECT: &str = "connect";

    pub(crate) fn new(error_type: impl Into<Cow<'static, str>>) -> Self {
        let mut error_type = error_type.into();
        if error_type.len() > MAX_ERROR_TYPE_BYTES {
            error_type = bounded(&error_type, MAX_ERROR_TYPE_BYTES).into_owned().into();
        }
        Self {
            never_connected: error_type == Self::CONNECT,
            error_type,
            exception_type: None,
            message: None,
            stacktrace: None,
        }
    }
}
