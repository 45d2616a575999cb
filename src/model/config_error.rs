/// A setting that cannot be used, by name and with the reason.
#[derive(Clone, PartialEq, Eq, thiserror::Error)]
#[error("{}: {}", self.setting(), self.0.1)]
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

crate::model::debug_as_text!(ConfigError);
