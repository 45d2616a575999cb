use std::{borrow::Cow, error::Error, fmt};

/// A setting that cannot be used, by name and with the reason.
#[derive(Clone, PartialEq, Eq)]
pub struct ConfigError {
    setting: Cow<'static, str>,
    problem: Box<str>,
}

impl ConfigError {
    pub(crate) fn new(setting: impl Into<Cow<'static, str>>, problem: impl Into<String>) -> Self {
        Self { setting: setting.into(), problem: problem.into().into() }
    }

    /// The environment variable or option at fault.
    pub fn setting(&self) -> &str {
        &self.setting
    }

    pub(crate) fn in_setting(self, setting: &'static str) -> Self {
        Self::new(setting, self.problem)
    }
}

impl fmt::Display for ConfigError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.setting, self.problem)
    }
}

// `main` prints the error that it returns with `Debug`.
impl fmt::Debug for ConfigError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl Error for ConfigError {}
