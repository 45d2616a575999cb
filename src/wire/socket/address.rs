//! What a connection's URL tells.

use percent_encoding::percent_decode_str;

use crate::wire::{
    formats::{gemini_live::LIVE, openai_realtime::REALTIME},
    providers,
};

/// A WebSocket API that this crate reads.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum SocketApi {
    /// OpenAI's Realtime API, which Azure, Voice Live and xAI also serve.
    OpenAiRealtime,
    /// OpenAI's Responses API in WebSocket mode.
    OpenAiResponses,
    /// Gemini Live, on the Gemini API and Vertex AI.
    GeminiLive,
}

impl SocketApi {
    /// The provider whose API this is.
    pub(crate) fn provider(self) -> &'static str {
        if self == Self::GeminiLive { LIVE.provider } else { REALTIME.provider }
    }
}

/// The parts of a URL.
pub(crate) struct Address<'a> {
    pub(crate) host: &'a str,
    pub(crate) port: Option<u16>,
    pub(crate) path: &'a str,
    /// It can hold a key, so only the model is taken from it.
    pub(crate) query: &'a str,
}

impl Address<'_> {
    /// Only the end of a path counts, since every host and gateway has a prefix of its own.
    pub(crate) fn api(&self) -> Option<SocketApi> {
        let mut segments = self.path.trim_end_matches('/').rsplit('/');
        match (segments.next()?, segments.next().unwrap_or_default()) {
            // These have events of their own, so it is better to warn than to read them and find nothing.
            ("translations", _) | (_, "transcriptions" | "speech-to-text") => None,
            ("realtime", _) | (_, "realtime") => Some(SocketApi::OpenAiRealtime),
            ("responses", _) | ("ws", "responses") => Some(SocketApi::OpenAiResponses),
            (method, _) => method.contains("BidiGenerateContent").then_some(SocketApi::GeminiLive),
        }
    }

    /// The provider that the host is known to be.
    pub(crate) fn provider(&self) -> Option<&'static str> {
        providers::of(self.host, self.port)
    }

    /// Azure's older URLs name a deployment instead.
    pub(super) fn model(&self) -> Option<String> {
        let value = |name| self.query.split('&').find_map(|pair| pair.strip_prefix(name)).filter(|it| !it.is_empty());
        Some(percent_decode_str(value("model=").or_else(|| value("deployment="))?).decode_utf8().ok()?.into_owned())
    }
}
