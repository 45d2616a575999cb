use std::{error::Error, fmt};

/// A setting that cannot be used, by name and with the reason.
#[derive(Clone, PartialEq, Eq)]
pub struct ConfigError(Box<(String, String)>);

impl ConfigError {
    pub(crate) fn new(setting: impl Into<String>, problem: impl Into<String>) -> Self {
        Self(Box::new((setting.into(), problem.into())))
    }

    /// The environment variable or option at fault.
    pub fn setting(&self) -> &str {
        &self.0.0
    }

    pub(crate) fn in_setting(self, setting: &str) -> Self {
        Self::new(setting, self.0.1)
    }
}

impl fmt::Display for ConfigError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.0.0, self.0.1)
    }
}

crate::model::debug_as_text!(ConfigError);

impl Error for ConfigError {}
