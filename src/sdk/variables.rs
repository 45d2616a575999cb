//! Reads the `OTEL_*` variables as their specification says: a value that cannot be used is ignored, with a warning.
//!
//! A platform sets them for programs in every language, so none may stop the application.

use std::time::Duration;

use percent_encoding::percent_decode_str;

use super::warn;
use crate::{config::env, model::ConfigError};

/// Whether the error is about one of OpenTelemetry's variables, and not about code or a variable of this crate.
pub(super) fn is_standard(error: &ConfigError) -> bool {
    error.setting().starts_with("OTEL_")
}

pub(super) fn or_ignore<T>(read: Result<T, ConfigError>) -> Option<T> {
    read.map_err(|error| warn(format!("{error}; it is ignored"))).ok()
}

pub(super) fn text(name: &str) -> Option<String> {
    or_ignore(env::text(name))?
}

pub(super) fn choice<T: Copy>(name: &str, choices: &[(&str, T)]) -> Option<T> {
    or_ignore(env::choice(name, choices))?
}

/// A number too large for its type stands for the largest.
pub(super) fn whole_number(name: &str) -> Option<u32> {
    let text = text(name)?;
    let number = text.parse::<u128>().map(|number| number.try_into().unwrap_or(u32::MAX));
    or_ignore(number.map_err(|_| ConfigError::new(name, format!("{text:?} is not a whole number"))))
}

pub(super) fn positive(name: &str) -> Option<u32> {
    let number = whole_number(name)?;
    or_ignore(if number > 0 { Ok(number) } else { Err(ConfigError::new(name, "must be above zero")) })
}

pub(super) fn milliseconds(name: &str) -> Option<Duration> {
    whole_number(name).map(|milliseconds| Duration::from_millis(milliseconds.into()))
}

/// The members of a comma-separated list.
pub(super) fn list(name: &str) -> Vec<String> {
    let text = text(name).unwrap_or_default();
    text.split(',').map(str::trim).filter(|member| !member.is_empty()).map(str::to_owned).collect()
}

/// A list of `key=value` with percent-encoded values. Errors give a position, since any part may be a secret.
pub(super) fn pairs(name: &str) -> Vec<Result<(String, String), ConfigError>> {
    let pair = |member: &str| {
        let (key, value) = member.split_once('=').filter(|(key, _)| !key.is_empty())?;
        Some((key.trim().to_owned(), percent_decode_str(value.trim()).decode_utf8().ok()?.into_owned()))
    };
    let invalid = |position| ConfigError::new(name, format!("entry {position} is not of the form key=value"));
    (1..).zip(list(name)).map(|(position, member)| pair(&member).ok_or_else(|| invalid(position))).collect()
}
