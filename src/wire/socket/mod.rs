//! WebSocket APIs: which messages start and end a response, and which response each event belongs to.
//!
//! The events of one response are read by a format, as those of an HTTP stream are.

mod address;
mod commands;
mod history;
mod live;
mod open;
mod peek;
mod realtime;
mod responses;

pub(crate) use address::Address;
pub use address::SocketApi;
pub(crate) use open::{Ended, Ending, Key, MAX_ENDED};

use self::{live::Live, open::OpenResponses, realtime::Realtime, responses::Responses};
use super::json::parse;
use crate::model::ModelRequest;

/// Hears of a connection's responses.
pub(crate) trait Observer {
    /// What it holds for one response.
    type Call;
    type Refusal;

    /// Whether a response that started now would want content.
    fn wants_content(&mut self) -> bool;

    /// The server has confirmed a realtime session. It may do so again.
    fn session_started(&mut self, _id: Option<&str>, _model: Option<&str>) {}

    /// The server has detected that the user began to speak.
    fn speech_started(&mut self, _session: Option<&str>) {}

    fn speech_stopped(&mut self) {}

    /// The client is about to ask for a response.
    fn ask(&mut self, request: ModelRequest) -> Result<Self::Call, Self::Refusal>;

    /// The client is about to send audio or video, which the server may answer unasked.
    fn allow_media(&mut self) -> Result<(), Self::Refusal>;

    /// The server has started a response unasked.
    fn start(&mut self, request: ModelRequest) -> Self::Call;

    /// Whether this response's content is wanted.
    fn captures(&self, call: &Self::Call) -> bool;

    fn output(&mut self, call: &mut Self::Call);

    fn end(&mut self, ended: Ended<Self::Call>);
}

/// Reads the messages of one connection, in both directions.
pub(crate) struct SocketReader<C>(Protocol<C>);

enum Protocol<C> {
    Realtime(Box<Realtime<C>>),
    Responses(Box<Responses<C>>),
    Live(Box<Live<C>>),
}

impl<C> SocketReader<C> {
    pub(crate) fn new(api: SocketApi, address: &Address<'_>) -> Self {
        Self(match api {
            SocketApi::OpenAiRealtime => Protocol::Realtime(Box::new(Realtime::new(address))),
            SocketApi::OpenAiResponses => Protocol::Responses(Box::new(Responses::new())),
            SocketApi::GeminiLive => Protocol::Live(Box::new(Live::new())),
        })
    }

    /// Reads a message that the client is about to send. After a refusal it must not be sent.
    pub(crate) fn sending<O: Observer<Call = C>>(&mut self, data: &[u8], observer: &mut O) -> Result<(), O::Refusal> {
        match &mut self.0 {
            Protocol::Realtime(realtime) => realtime.sending(data, observer),
            Protocol::Responses(responses) => responses.sending(data, observer),
            Protocol::Live(live) => live.sending(data, observer),
        }
    }

    pub(crate) fn received(&mut self, data: &[u8], observer: &mut impl Observer<Call = C>) {
        match &mut self.0 {
            Protocol::Realtime(realtime) => realtime.received(data, observer),
            Protocol::Responses(responses) => responses.received(data, observer),
            Protocol::Live(live) => live.received(data, observer),
        }
    }

    /// Takes every response that is still open.
    pub(crate) fn abandon_all(&mut self) -> Vec<Ended<C>> {
        self.open().abandon(|_| true)
    }

    /// Takes the responses that were asked for and that the server has not begun.
    pub(crate) fn abandon_waiting(&mut self) -> Vec<Ended<C>> {
        self.open().abandon(|response| !response.has_begun)
    }

    fn open(&mut self) -> &mut OpenResponses<C> {
        match &mut self.0 {
            Protocol::Realtime(realtime) => &mut realtime.open,
            Protocol::Responses(responses) => &mut responses.open,
            Protocol::Live(live) => &mut live.open,
        }
    }
}
