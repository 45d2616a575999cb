//! Environment variables as people write them: any letter case, stray spaces, empty for unset.

use std::{
    env::{self, VarError},
    str::FromStr,
};

use crate::model::ConfigError;

/// The variable's trimmed value, unless it is unset or empty.
pub(crate) fn text(name: &str) -> Result<Option<String>, ConfigError> {
    match env::var(name) {
        Ok(value) => Ok(Some(value.trim().to_owned()).filter(|value| !value.is_empty())),
        Err(VarError::NotPresent) => Ok(None),
        Err(VarError::NotUnicode(_)) => Err(ConfigError::new(name, "is not valid UTF-8")),
    }
}

/// The meaning of a variable that takes one of a few words.
pub(crate) fn choice<T: Copy>(name: &str, choices: &[(&str, T)]) -> Result<Option<T>, ConfigError> {
    text(name)?.map(|word| choose(name, &word, choices)).transpose()
}

/// The meaning of one word of the setting `name`.
pub(crate) fn choose<T: Copy>(name: &str, word: &str, choices: &[(&str, T)]) -> Result<T, ConfigError> {
    let found = choices.iter().find(|(known, _)| word.trim().eq_ignore_ascii_case(known));
    found.map(|&(_, meaning)| meaning).ok_or_else(|| {
        let known: Vec<_> = choices.iter().map(|&(known, _)| known).collect();
        ConfigError::new(name, format!("{word:?} is not one of {}", known.join(", ")))
    })
}

pub(crate) fn flag(name: &str) -> Result<Option<bool>, ConfigError> {
    choice(name, &[("true", true), ("false", false), ("1", true), ("0", false)])
}

pub(crate) fn parsed<T: FromStr<Err = ConfigError>>(name: &str) -> Result<Option<T>, ConfigError> {
    text(name)?.map(|value| value.parse().map_err(|error: ConfigError| error.in_setting(name))).transpose()
}
