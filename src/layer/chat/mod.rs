//! Model calls, read from the HTTP bytes as they pass.

mod batch;
mod exchange;
mod inference;
mod layer;
pub(crate) mod read_on;
mod reading;
mod response_body;
mod round_trip;
mod usage_option;
mod waiting;

pub use exchange::ChatCall;
pub use layer::{Chat, ChatLayer};
pub(crate) use response_body::HttpResponse;
pub use response_body::ResponseBody;
pub use waiting::{Deferred, WaitingChat, WaitingChatLayer};
