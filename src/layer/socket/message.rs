use std::fmt;

use bytes::Bytes;

/// What a WebSocket message holds.
#[derive(Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Payload<'a> {
    /// A whole text or binary message.
    Data(&'a [u8]),
    /// A close frame, with its code if it has one.
    Close(Option<u16>),
    /// Anything else, such as a ping.
    Other,
}

impl fmt::Debug for Payload<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Data(data) => write!(f, "Data({} bytes)", data.len()),
            Self::Close(code) => f.debug_tuple("Close").field(code).finish(),
            Self::Other => f.write_str("Other"),
        }
    }
}

/// The message type of a WebSocket library.
///
/// Rust lets you implement this trait for another crate's type only if `Marker` is a type of your own. Any empty
/// struct will do, and it is inferred wherever the socket is wrapped. See [`SocketTracer`](super::SocketTracer).
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not known as a WebSocket message",
    note = "write `struct Marker; impl SocketMessage<Marker> for {Self} {{ … }}`"
)]
pub trait SocketMessage<Marker = ()> {
    /// What the message holds.
    fn payload(&self) -> Payload<'_>;
}

macro_rules! data_messages {
    ($($message:ty),*) => {$(
        impl SocketMessage for $message {
            fn payload(&self) -> Payload<'_> {
                Payload::Data(self.as_ref())
            }
        }
    )*};
}

data_messages!(String, Vec<u8>, Bytes);
