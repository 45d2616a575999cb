use std::{borrow::Cow, sync::Arc};

use super::{BuiltIn, Format, Target, endpoint::Dialect};
use crate::model::{ConfigError, Hosts};

/// Gives the calls to some hosts, or to some path, a format or a provider's name.
///
/// Routes are tried in the order given, before the built-in ones. The format and the name each come from the first
/// matching route that has one. A route with a format makes a model call of every `POST` that it matches.
/// See `docs/providers.md`.
///
/// ```
/// use tower_genai::wire::{BuiltIn, Route};
///
/// let route = Route::for_hosts("llm.internal".parse()?)
///     .and_path("/complete")?
///     .format(BuiltIn::OpenAiChat)
///     .provider("acme");
/// # Ok::<(), tower_genai::ConfigError>(())
/// ```
#[derive(Clone, Debug)]
pub struct Route {
    hosts: Option<Hosts>,
    path_suffix: Option<Box<str>>,
    pub(super) dialect: Option<Dialect>,
    pub(super) provider: Option<Cow<'static, str>>,
}

impl Route {
    /// A route for any path on these hosts.
    pub fn for_hosts(hosts: Hosts) -> Self {
        Self { hosts: Some(hosts), path_suffix: None, dialect: None, provider: None }
    }

    /// A route for paths that end in `suffix`, on any host.
    ///
    /// # Errors
    ///
    /// As for [`and_path`](Self::and_path).
    pub fn for_path(suffix: &str) -> Result<Self, ConfigError> {
        Self { hosts: None, path_suffix: None, dialect: None, provider: None }.and_path(suffix)
    }

    /// Narrows the route to paths that end in `suffix`. A final slash does not matter.
    ///
    /// # Errors
    ///
    /// If `suffix` does not start with `/` or `:`, or has a query, a wildcard or white space.
    pub fn and_path(mut self, suffix: &str) -> Result<Self, ConfigError> {
        // The suffix is not quoted: a URL given by mistake can hold a key.
        let problem = if !suffix.starts_with(['/', ':']) {
            "it must start with `/` or `:`, as in `/v1/ask`; give the host to `Route::for_hosts`"
        } else if suffix.contains(['?', '#', '*']) || suffix.contains(char::is_whitespace) {
            "it is matched as it is against the end of the path, so it takes no query, wildcard or white space"
        } else {
            self.path_suffix = Some(suffix.trim_end_matches('/').into());
            return Ok(self);
        };
        Err(ConfigError::new("route path", problem))
    }

    /// Reads matching calls in one of this crate's formats.
    #[must_use]
    pub fn format(mut self, format: BuiltIn) -> Self {
        self.dialect = Some(Dialect::BuiltIn(format.codec()));
        self
    }

    /// Reads matching calls in a format of your own.
    #[must_use]
    pub fn custom_format(mut self, format: impl Format) -> Self {
        self.dialect = Some(Dialect::Custom(Arc::new(format)));
        self
    }

    /// Sets `gen_ai.provider.name` for matching calls.
    #[must_use]
    pub fn provider(mut self, name: impl AsRef<str>) -> Self {
        self.provider = Some(name.as_ref().to_owned().into());
        self
    }

    pub(super) fn matches(&self, target: &Target<'_>) -> bool {
        let path = target.path.trim_end_matches('/');
        self.hosts.as_ref().is_none_or(|hosts| hosts.contains(target.host, target.port))
            && self
                .path_suffix
                .as_deref()
                .is_none_or(|suffix| path.ends_with(suffix) && suffix.is_empty() == path.is_empty())
    }
}
