//! A provider that keeps its own bill, and a budget that pays for four of its usual calls.

use std::{
    io,
    sync::{Arc, Mutex},
    task::{Context, Poll},
    time::Duration,
};

use bytes::Bytes;
use futures_util::{FutureExt, future::BoxFuture};
use http::{Request, Response};
use http_body::{Body, Frame};
use http_body_util::{BodyExt, Full, StreamBody, combinators::UnsyncBoxBody};
use serde_json::{Value, json};
use tower::{BoxError, Service};
use tower_genai::{Budget, BudgetExceeded, Config};

use crate::support::*;

pub(crate) const LIMIT: f64 = 0.05;
/// The price of [`usual_body`] with a reply of its full length.
pub(crate) const ONE_CALL: f64 = 0.0125;
/// The tokens of a usual prompt, and of a usual reply.
pub(crate) const TOKENS: u64 = 1000;
pub(crate) const RESPONSES_URL: &str = "https://api.openai.com/v1/responses";
/// Less than any price, and more than any error of rounding.
pub(crate) const ROUNDING: f64 = 1e-9;

/// Four bytes to a token, as is usual for English.
const TOKEN: &str = " the";

pub(crate) type ReplyBody = UnsyncBoxBody<Bytes, BoxError>;

pub(crate) fn price(input: u64, output: u64) -> f64 {
    (input as f64 * 2.5 + output as f64 * 10.0) / 1e6
}

/// Gives `gpt-4o` its list price, with or without the price table.
pub(crate) fn priced(config: Config) -> Config {
    config.price(|billed| {
        let cost = price(billed.usage.input_tokens.unwrap_or(0), billed.usage.output_tokens.unwrap_or(0));
        (billed.model == "gpt-4o").then_some(cost)
    })
}

pub(crate) fn text_of(tokens: u64) -> String {
    TOKEN.repeat(tokens as usize)
}

pub(crate) fn usual_body() -> Value {
    json!({"model": "gpt-4o", "max_tokens": TOKENS, "messages": [{"role": "user", "content": text_of(TOKENS)}]})
}

/// The usual request, with these members added or replaced.
pub(crate) fn request_with(members: Value) -> Request<Full<Bytes>> {
    let mut body = usual_body();
    body.as_object_mut().unwrap().extend(members.as_object().unwrap().clone());
    post(CHAT_URL, body)
}

pub(crate) fn usual_request() -> Request<Full<Bytes>> {
    post(CHAT_URL, usual_body())
}

pub(crate) fn stream_request() -> Request<Full<Bytes>> {
    request_with(json!({"stream": true}))
}

pub(crate) fn background_request() -> Request<Full<Bytes>> {
    let body = json!({"model": "gpt-4o", "background": true, "max_output_tokens": TOKENS, "input": text_of(TOKENS)});
    post(RESPONSES_URL, body)
}

/// How the provider answers one request.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Plan {
    pub(crate) reply: Reply,
    pub(crate) input: u64,
    pub(crate) output: u64,
    /// The time to the response's head.
    pub(crate) delay: Duration,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Reply {
    /// It is billed in full, whether or not anybody waits for it.
    Whole,
    /// The same, with a usage of all zeros.
    Zeros,
    /// A background response, which is billed in full.
    Queued,
    /// One token to an event, billed as far as it is sent. The usage comes so long after the finish reason, if at all.
    Stream { usage_after: Option<Duration> },
    /// A stream whose connection breaks before the finish reason.
    Broken,
    /// A proxy gives up with a 504, and the provider behind it bills the call: in full, unless it is a stream.
    GatewayTimeout,
    /// This status, and no charge.
    Rejected(u16),
    /// No connection, and no charge.
    Unreachable,
}

/// One request that arrived, and what it has been billed so far.
#[derive(Clone, Debug, Default)]
pub(crate) struct Entry {
    pub(crate) user: Value,
    pub(crate) input: u64,
    pub(crate) output: u64,
    /// Whether the client has read the usage.
    pub(crate) is_reported: bool,
}

#[derive(Clone)]
pub(crate) struct Biller {
    plan: Arc<dyn Fn(&Value) -> Plan + Send + Sync>,
    entries: Arc<Mutex<Vec<Entry>>>,
    is_eager: bool,
}

impl Biller {
    pub(crate) fn new(plan: impl Fn(&Value) -> Plan + Send + Sync + 'static) -> Self {
        Self { plan: Arc::new(plan), entries: Arc::default(), is_eager: false }
    }

    /// Bills each request as a usual call.
    pub(crate) fn usual(reply: Reply) -> Self {
        Self::slow(reply, Duration::ZERO)
    }

    pub(crate) fn slow(reply: Reply, delay: Duration) -> Self {
        Self::new(move |_| Plan { reply, input: TOKENS, output: TOKENS, delay })
    }

    /// An eager provider takes a request inside `call`, as hyper's `SendRequest` does, and not at the first poll.
    pub(crate) fn eager(self, is_eager: bool) -> Self {
        Self { is_eager, ..self }
    }

    pub(crate) fn entries(&self) -> Vec<Entry> {
        self.entries.lock().unwrap().clone()
    }

    pub(crate) fn calls(&self) -> u64 {
        self.entries.lock().unwrap().len() as u64
    }

    pub(crate) fn usd(&self) -> f64 {
        self.entries().iter().map(|entry| price(entry.input, entry.output)).sum()
    }

    /// Checks that the money was used, and that at most one call crossed [`LIMIT`].
    #[track_caller]
    pub(crate) fn assert_limit_held(&self) {
        let (usd, calls) = (self.usd(), self.calls());
        assert!((LIMIT - ROUNDING..=LIMIT + ONE_CALL + ROUNDING).contains(&usd), "${usd} for {calls} calls");
    }

    async fn answer(self, request: Bytes) -> Result<Response<ReplyBody>, BoxError> {
        let request: Value = serde_json::from_slice(&request)?;
        let Plan { reply, input, output, delay } = (self.plan)(&request);
        let billed = match reply {
            Reply::Rejected(_) | Reply::Unreachable => (0, 0),
            Reply::Stream { .. } | Reply::Broken => (input, 0),
            Reply::GatewayTimeout if request["stream"] == true => (input, 0),
            _ => (input, output),
        };
        let number = {
            let mut entries = self.entries.lock().unwrap();
            entries.push(Entry {
                user: request["user"].clone(),
                input: billed.0,
                output: billed.1,
                is_reported: false,
            });
            entries.len() - 1
        };
        pause(delay).await;

        let (status, content_type) = match reply {
            Reply::Unreachable => return Err(io::Error::from(io::ErrorKind::ConnectionRefused).into()),
            Reply::Rejected(status) => (status, "application/json"),
            Reply::GatewayTimeout => (504, "application/json"),
            Reply::Stream { .. } | Reply::Broken => (200, "text/event-stream"),
            _ => (200, "application/json"),
        };
        let (id, model) = (format!("reply_{number}"), request["model"].clone());
        let note = move |change: fn(&mut Entry)| change(&mut self.entries.lock().unwrap()[number]);
        let usage = json!({"prompt_tokens": input, "completion_tokens": output});
        let frames = async_stream::stream! {
            let chat = |choices, usage| json!({"id": id, "model": model, "choices": choices, "usage": usage});
            let whole = |usage| {
                let message = json!({"role": "assistant", "content": text_of(output)});
                chat(json!([{"index": 0, "message": message, "finish_reason": "stop"}]), usage).to_string()
            };
            let event = |choices, usage| format!("data: {}\n\n", chat(choices, usage));
            let delta = |delta, reason| event(json!([{"index": 0, "delta": delta, "finish_reason": reason}]), json!(null));
            match reply {
                Reply::Whole => {
                    note(|entry| entry.is_reported = true);
                    yield Ok(whole(usage));
                }
                Reply::Zeros => yield Ok(whole(json!({"prompt_tokens": 0, "completion_tokens": 0, "total_tokens": 0}))),
                Reply::Queued => yield Ok(json!({"id": id, "model": model, "status": "queued"}).to_string()),
                Reply::Stream { .. } | Reply::Broken => {
                    let token = delta(json!({"content": TOKEN}), None);
                    for _ in 0..output {
                        note(|entry| entry.output += 1);
                        yield Ok(token.clone());
                    }
                    let Reply::Stream { usage_after } = reply else {
                        yield Err(BoxError::from("reset"));
                        return;
                    };
                    yield Ok(delta(json!({}), Some("stop")));
                    if let Some(delay) = usage_after {
                        pause(delay).await;
                        note(|entry| entry.is_reported = true);
                        yield Ok(event(json!([]), usage));
                    }
                    yield Ok("data: [DONE]\n\n".to_owned());
                }
                _ => yield Ok(json!({"error": {"type": "server_error"}}).to_string()),
            }
        };
        let frames = futures_util::TryStreamExt::map_ok(frames, |text: String| Frame::data(Bytes::from(text)));
        let head = Response::builder().status(status).header("content-type", content_type);
        Ok(head.body(StreamBody::new(frames).boxed_unsync())?)
    }
}

/// Always lets other tasks run, and needs no timer for that.
pub(crate) async fn pause(time: Duration) {
    if time.is_zero() { tokio::task::yield_now().await } else { tokio::time::sleep(time).await }
}

impl<B: Body<Data: Send, Error: Into<BoxError>> + Send + 'static> Service<Request<B>> for Biller {
    type Response = Response<ReplyBody>;
    type Error = BoxError;
    type Future = BoxFuture<'static, Result<Self::Response, BoxError>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<B>) -> Self::Future {
        let (this, body) = (self.clone(), request.into_body());
        let mut answer = Box::pin(async move {
            let request = body.collect().await.map_err(Into::into)?.to_bytes();
            this.answer(request).await
        });
        if self.is_eager {
            assert!(answer.as_mut().now_or_never().is_none(), "every answer pauses once it has the request");
        }
        answer
    }
}

/// Reads this many frames of a response, and drops the rest.
pub(crate) async fn stop_after<B>(response: Response<B>, frames: u64) -> Result<(), BoxError>
where
    B: Body<Error: Into<BoxError>>,
{
    let mut body = Box::pin(response.into_body());
    for _ in 0..frames {
        let Some(frame) = body.frame().await else { break };
        frame.map_err(Into::into)?;
    }
    Ok(())
}

#[track_caller]
pub(crate) fn refusal<T>(result: Result<T, BoxError>) -> BudgetExceeded {
    let error = result.err().expect("a call was refused");
    BudgetExceeded::find(error.as_ref()).unwrap_or_else(|| panic!("not a refusal: {error:?}")).clone()
}

/// Repeats a call, whatever other errors it has, until a budget refuses it.
pub(crate) async fn until_refused<T>(call: impl AsyncFn() -> Result<T, BoxError>) -> BudgetExceeded {
    for _ in 0..200 {
        if let Some(refusal) = call().await.err().and_then(|error| BudgetExceeded::find(error.as_ref()).cloned()) {
            return refusal;
        }
    }
    panic!("no call was refused");
}

/// Turns a hang into a failure. The time is shorter than a call may wait by default, so a lost wake-up fails too.
pub(crate) async fn without_hanging<T>(work: impl Future<Output = T>) -> T {
    tokio::time::timeout(Duration::from_secs(30), work).await.expect("it hangs")
}

pub(crate) fn holds_nothing(budget: &Budget) -> bool {
    let spent = budget.spent();
    (spent.held_usd, spent.held_tokens, spent.calls_in_flight) == (0.0, 0, 0)
}

/// Waits for the calls that end on other tasks.
pub(crate) async fn settled(budget: &Budget) {
    let waiting = async {
        while !holds_nothing(budget) {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    };
    let result = tokio::time::timeout(Duration::from_secs(30), waiting).await;
    assert!(result.is_ok(), "a hold is left over: {budget:?}");
}

#[track_caller]
pub(crate) fn assert_usd(actual: f64, expected: f64) {
    assert!((actual - expected).abs() < ROUNDING, "${actual} is not ${expected}");
}

pub(crate) fn with_warnings(config: Config) -> (Config, std::sync::mpsc::Receiver<String>) {
    let (sender, warnings) = std::sync::mpsc::channel();
    (config.on_warning(without_price_age(move |warning| _ = sender.send(warning.to_owned()))), warnings)
}
