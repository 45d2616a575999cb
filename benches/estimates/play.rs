//! Plays one recorded call through a `ChatLayer`, under a budget.

use std::{
    convert::Infallible,
    future::pending,
    sync::{Arc, Mutex},
};

use bytes::Bytes;
use futures_util::{FutureExt, StreamExt, stream};
use http::{Request, Response};
use http_body::Frame;
use http_body_util::{BodyExt, Full, StreamBody};
use serde::Serialize;
use serde_json::{Value, json};
use tower::{Layer, ServiceExt, service_fn};
use tower_genai::{Budget, ChatLayer, Config, Scope};

use crate::support::provider::{Exchange, Frames};

#[derive(Clone, Copy, Debug, Default, Serialize)]
pub(crate) struct Tokens {
    pub(crate) input: f64,
    pub(crate) output: f64,
}

impl Tokens {
    fn new(input: u64, output: u64) -> Self {
        Self { input: input as f64, output: output as f64 }
    }

    pub(crate) fn total(self) -> f64 {
        self.input + self.output
    }
}

pub(crate) enum Reply {
    Whole(Response<Frames>),
    DroppedAfter(usize),
    Never,
}

#[derive(Clone, Default, Serialize)]
pub(crate) struct Played {
    pub(crate) held: f64,
    pub(crate) reported: Tokens,
    pub(crate) reasoning: f64,
    pub(crate) is_complete: bool,
    pub(crate) is_inference: bool,
    estimated: Tokens,
    evidence: Value,
}

impl Played {
    pub(crate) fn charged(&self) -> Tokens {
        let Self { reported, estimated, .. } = self;
        Tokens { input: reported.input + estimated.input, output: reported.output + estimated.output }
    }
}

pub(crate) fn play(exchange: &Exchange, reply: Reply) -> Played {
    let (played, budget) = (Arc::<Mutex<Played>>::default(), Budget::new().tokens(u32::MAX.into()));
    let (response, events, answers) = match reply {
        Reply::Whole(response) => (response, None, true),
        Reply::DroppedAfter(events) => (exchange.http_response(), Some(events), true),
        Reply::Never => (exchange.http_response(), None, false),
    };
    let provider = service_fn(|_: Request<_>| async {
        played.lock().unwrap().held = budget.spent().held_tokens as f64;
        if !answers {
            pending::<()>().await;
        }
        Ok::<_, Infallible>(response.clone().map(|body| {
            let frames = body.frames()[..events.unwrap_or(body.frames().len())].to_vec();
            let silence = stream::pending().take(events.map_or(0, |_| 1));
            let frame = |data: Bytes| Ok::<_, Infallible>(Frame::data(data));
            StreamBody::new(stream::iter(frames).chain(silence).map(frame))
        }))
    });
    // The recorded reply answers the request as it was, so the request must stay so.
    let client = ChatLayer::new().config(config(&played)).include_usage(false).layer(provider);
    let request = exchange.http_request().map(|body| Full::new(body.bytes()));
    let call = async { client.oneshot(request).await.unwrap().into_body().collect().await.map(drop) };
    // The call is dropped at its first wait. With no runtime, nothing reads on.
    Scope::new().budget(budget.clone()).run(call).now_or_never();
    played.lock().unwrap().clone()
}

fn config(played: &Arc<Mutex<Played>>) -> Config {
    let (for_rule, for_record) = (Arc::clone(played), Arc::clone(played));
    let config = Config::new().separate_ledger().on_warning(|_| ()).estimate(move |call| {
        for_rule.lock().unwrap().evidence = json!({
            "model": call.reported.model, "host": call.reported.host, "max_tokens": call.request.max_tokens,
            "reasoning_level": call.request.reasoning_level, "text_bytes": call.text_bytes,
            "media_bytes": call.media_bytes, "chunks": call.output.map(|output| output.chunks),
            "bytes": call.output.map(|output| output.bytes),
        });
        call.usual_estimate()
    });
    config.on_usage(move |record| {
        let (mut played, estimate) = (for_record.lock().unwrap(), record.estimate.unwrap_or_default());
        played.reported = Tokens::new(record.input_tokens(), record.output_tokens());
        played.estimated = Tokens::new(estimate.input_tokens, estimate.output_tokens);
        played.reasoning = record.items.iter().filter_map(|item| item.tokens.reasoning_tokens).sum::<u64>() as f64;
        played.is_complete = record.is_complete;
        played.is_inference = matches!(record.operation.as_str(), "chat" | "text_completion" | "generate_content");
    })
}
