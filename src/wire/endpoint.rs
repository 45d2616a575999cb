use std::{borrow::Cow, fmt, sync::Arc};

use super::{
    Format,
    formats::{Background, Codec},
    json::{Parser, Shape},
    router,
};
use crate::model::Operation;

/// The reader of a call's bodies.
#[derive(Clone)]
pub(super) enum Dialect {
    BuiltIn(&'static Codec),
    Custom(Arc<dyn Format>),
}

impl Dialect {
    /// A format of the user's has a codec too, which describes it and reads nothing.
    pub(super) fn codec(&self) -> &'static Codec {
        if let Self::BuiltIn(codec) = self { codec } else { &Codec::CUSTOM }
    }

    /// A format of the user's may read anything, so for it all is kept.
    pub(super) fn parser(&self, shape: &'static Shape, content: bool) -> Box<Parser> {
        Parser::new(shape, content || matches!(self, Self::Custom(_)))
    }
}

impl fmt::Debug for Dialect {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.codec().name)
    }
}

/// What a URL's path says of a call, beyond its format.
#[derive(Clone, Debug, Default)]
pub(super) struct PathFacts {
    pub(super) model: Option<Cow<'static, str>>,
    pub(super) stream: bool,
    /// Set where one reader serves several operations.
    pub(super) operation: Option<Operation>,
    pub(super) polled_response_id: Option<Box<str>>,
}

/// A request that is recognised as a call to a model.
#[derive(Clone, Debug)]
pub(crate) struct Endpoint {
    pub(super) dialect: Dialect,
    pub(super) provider: Option<Cow<'static, str>>,
    pub(super) is_named_by_host: bool,
    pub(super) path: PathFacts,
}

impl Endpoint {
    /// For replies that come by some other way than a routed request.
    pub(super) fn of_format(codec: &'static Codec) -> Self {
        Self { dialect: Dialect::BuiltIn(codec), provider: None, is_named_by_host: false, path: PathFacts::default() }
    }

    /// The operation, as far as the URL tells.
    pub(crate) fn operation(&self) -> Operation {
        match &self.dialect {
            Dialect::BuiltIn(codec) => self.path.operation.unwrap_or(codec.operation),
            Dialect::Custom(format) => format.operation(),
        }
    }

    /// The provider that the user's route names, or else that the host is known to be.
    pub(crate) fn named_provider(&self) -> Option<Cow<'static, str>> {
        self.provider.clone()
    }

    /// The provider whose format this is.
    pub(crate) fn format_provider(&self) -> Cow<'static, str> {
        Cow::Borrowed(match &self.dialect {
            Dialect::BuiltIn(codec) => codec.provider,
            Dialect::Custom(format) => format.provider(),
        })
    }

    /// Whether a reply can be [pending](crate::model::ModelResponse::pending), to be polled for later.
    pub(crate) fn may_run_in_background(&self) -> bool {
        self.dialect.codec().background != Background::Never
    }

    /// Whether a poll is billed even if the layer did not see its job start.
    pub(crate) fn counts_any_job(&self) -> bool {
        self.dialect.codec().background == Background::Always
    }

    /// Takes the model from the query, for a format that names it there. Nothing else is read, since it can hold a key.
    #[inline]
    pub(crate) fn with_query(mut self, query: Option<&str>) -> Self {
        if self.dialect.codec().model_is_in_query {
            let model = query.and_then(|query| query.split('&').find_map(|pair| pair.strip_prefix("model=")));
            self.path.model = model.and_then(router::model_name);
        }
        self
    }

    /// The id in `GET …/responses/{id}`.
    pub(crate) fn polled_response_id(&self) -> Option<&str> {
        self.path.polled_response_id.as_deref()
    }

    /// Whether a stream has usage only with `stream_options.include_usage`.
    pub(crate) fn usage_is_optional(&self) -> bool {
        self.dialect.codec().usage_is_optional
    }

    /// Whether the provider is the one that the host is known to be, and not the user's word.
    pub(crate) fn is_named_by_host(&self) -> bool {
        self.is_named_by_host
    }

    /// Whether the host is known only to be Google's, and so may be a database whose paths are the application's.
    pub(crate) fn may_be_other_service(&self) -> bool {
        self.provider.as_deref() == Some("gcp.gen_ai")
    }

    /// Whether an application's own API could well have this path.
    pub(crate) fn has_general_path(&self) -> bool {
        let is_specific = self.path.model.is_some() || self.path.polled_response_id.is_some();
        !is_specific && self.dialect.codec().fits.is_some()
    }
}
