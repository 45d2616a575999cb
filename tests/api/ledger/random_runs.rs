//! Random stacks, limits, replies and cancellations, each run from a seed.
//!
//! When the last call was let through, what was spent and held was under the limit, and no call is charged more than it
//! held. So the charges without the largest are under the limit, whatever the rule of estimates. The same follows for
//! the provider's own bill only if no estimate is short, so most runs use a rule that knows this provider.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
    time::Duration,
};

use bytes::Bytes;
use fastrand::Rng;
use futures_util::{FutureExt as _, future::join_all};
use http::{Request, Response};
use http_body_util::{BodyExt, Full};
use opentelemetry::context::FutureExt;
use serde_json::json;
use tower::{
    BoxError, Layer, Service, ServiceExt,
    buffer::BufferLayer,
    hedge::{self, Hedge},
    retry::{self, RetryLayer},
    service_fn,
    timeout::TimeoutLayer,
    util::BoxCloneService,
};
use tower_genai::{
    Agent, Budget, BudgetExceeded, BudgetLayer, CarryContextLayer, ChatLayer, Config, RequestBody, Scope,
    current_context,
    model::Usage,
    usage::{Evidence, UsageRecord},
};

use super::biller::*;
use crate::support::*;

type Req = Request<Full<Bytes>>;
type Stack = BoxCloneService<Req, Response<ReplyBody>, BoxError>;

const PROMPT_TOKENS: u64 = 40;
const TASKS: usize = 12;
const CALLS_OF_A_TASK: usize = 4;

/// Output is dear, so that a hold is little more than a long reply, and one hold too few shows in the bill.
fn cost(input: u64, output: u64) -> f64 {
    input as f64 * 1e-6 + output as f64 * 1e-2
}

/// Never short: the provider sends a token in each event, and finishes a reply that nobody waits for.
fn generous_rule(call: &Evidence<'_>) -> Usage {
    let most = call.request.max_tokens.unwrap();
    let seen = call.output.filter(|_| call.request.stream);
    Usage::new(PROMPT_TOKENS, seen.map_or(most, |seen| seen.chunks.min(most)))
}

fn millis(rng: &mut Rng, below: u64) -> Duration {
    Duration::from_millis(rng.u64(..below))
}

fn provider(seed: u64) -> Biller {
    let rng = Mutex::new(Rng::with_seed(seed));
    Biller::new(move |request| {
        let (rng, most) = (&mut *rng.lock().unwrap(), request["max_tokens"].as_u64().unwrap());
        let reply = match (rng.u8(..16), request["stream"] == true) {
            (0, _) => Reply::Rejected(429),
            (1, _) => Reply::Rejected(503),
            (2, _) => Reply::Unreachable,
            (3, _) => Reply::GatewayTimeout,
            (4, true) => Reply::Broken,
            (5, true) => Reply::Stream { usage_after: None },
            (_, true) => Reply::Stream { usage_after: Some(millis(rng, 4)) },
            (4, false) => Reply::Zeros,
            (_, false) => Reply::Whole,
        };
        let output = if rng.bool() { most } else { rng.u64(1..=most) };
        Plan { reply, input: PROMPT_TOKENS, output, delay: millis(rng, 8) }
    })
}

/// How often each thing that the runs are meant to mix has happened.
#[derive(Clone, Debug, Default)]
struct Tally(Arc<Mutex<BTreeMap<&'static str, u64>>>);

impl Tally {
    fn note(&self, event: &'static str) {
        *self.0.lock().unwrap().entry(event).or_default() += 1;
    }
}

/// Retries any failure, refusals included, and hedges any request.
#[derive(Clone)]
struct Again(u8, Tally);

impl retry::Policy<Req, Response<ReplyBody>, BoxError> for Again {
    type Future = std::future::Ready<()>;

    fn retry(&mut self, _: &mut Req, result: &mut Result<Response<ReplyBody>, BoxError>) -> Option<Self::Future> {
        self.0 = self.0.checked_sub(1).filter(|_| !result.as_ref().is_ok_and(|reply| reply.status().is_success()))?;
        self.1.note("retried");
        Some(std::future::ready(()))
    }

    fn clone_request(&mut self, request: &Req) -> Option<Req> {
        Some(request.clone())
    }
}

impl hedge::Policy<Req> for Again {
    fn clone_request(&self, request: &Req) -> Option<Req> {
        Some(request.clone())
    }

    fn can_retry(&self, _: &Req) -> bool {
        self.1.note("hedged");
        true
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Part {
    Retry,
    Hedge,
    Timeout,
    Buffer,
    CarriedBuffer,
}

#[derive(Debug)]
struct Setup {
    #[expect(dead_code, reason = "a failure prints it")]
    seed: u64,
    /// From the innermost outwards, between the chat layer and the budget layer.
    parts: Vec<Part>,
    waits: bool,
    /// A second chat layer around the parts, which gives the whole call a span.
    has_outer_layer: bool,
    is_eager: bool,
    has_usual_rule: bool,
    limit: Cap,
}

#[derive(Clone, Copy, Debug)]
enum Cap {
    Usd(f64),
    Tokens(u64),
    Calls(u64),
}

fn boxed<S, B>(service: S) -> Stack
where
    S: Service<Req, Response = Response<B>, Error = BoxError, Future: Send> + Clone + Send + 'static,
    B: http_body::Body<Data = Bytes, Error = BoxError> + Send + 'static,
{
    Stack::new(service.map_response(|response| response.map(BodyExt::boxed_unsync)))
}

impl Setup {
    fn new(seed: u64, rng: &mut Rng) -> Self {
        let all = [Part::Retry, Part::Hedge, Part::Timeout, Part::Buffer, Part::CarriedBuffer];
        let parts = Vec::from_iter((0..rng.u8(..4)).map(|_| all[rng.usize(..all.len())]));
        Self {
            seed,
            waits: rng.bool(),
            has_outer_layer: rng.u8(..4) == 0,
            // Beneath a plain buffer an eager client sends before any budget is known, so there is no bound to check.
            is_eager: rng.bool() && !parts.contains(&Part::Buffer),
            has_usual_rule: rng.u8(..4) == 0,
            limit: match rng.u8(..6) {
                0 => Cap::Tokens(rng.u64(100..1000)),
                1 => Cap::Calls(rng.u64(1..20)),
                _ => Cap::Usd(f64::from(rng.u8(10..200)) / 100.0),
            },
            parts,
        }
    }

    fn stack(&self, biller: Biller, tally: &Tally) -> Stack {
        let (chat, again) = (ChatLayer::new(), Again(2, tally.clone()));
        let mut stack =
            if self.waits { boxed(chat.clone().waiting().layer(biller)) } else { boxed(chat.layer(biller)) };
        for part in &self.parts {
            let again = again.clone();
            stack = match part {
                Part::Retry => boxed(RetryLayer::new(again).layer(stack)),
                Part::Hedge => boxed(service_fn(move |request| {
                    let period = Duration::from_secs(600);
                    Hedge::new_with_mock_latencies(stack.clone(), again.clone(), 1, 0.5, period, &[3]).oneshot(request)
                })),
                Part::Timeout => boxed(TimeoutLayer::new(Duration::from_millis(6)).layer(stack)),
                Part::Buffer => boxed(BufferLayer::new(3).layer(stack)),
                Part::CarriedBuffer => boxed(CarryContextLayer::new(BufferLayer::new(3)).layer(stack)),
            };
        }
        if self.has_outer_layer {
            let in_memory =
                |body: RequestBody<_>| Full::new(body.collect().now_or_never().unwrap().unwrap().to_bytes());
            let inner = stack.map_request(move |request: Request<RequestBody<Full<Bytes>>>| request.map(in_memory));
            stack = if self.waits { boxed(chat.waiting().layer(inner)) } else { boxed(chat.layer(inner)) };
        }
        boxed(BudgetLayer::new().layer(stack))
    }
}

/// Makes calls one after another, and gives some of them up: after a time, after some polls, or after some frames.
async fn caller(llm: Stack, mut rng: Rng, tally: Tally) {
    for _ in 0..CALLS_OF_A_TASK {
        pause(millis(&mut rng, 6)).await;
        let (most, is_stream) = (rng.u64(5..20), rng.bool());
        let messages = json!([{"role": "user", "content": text_of(PROMPT_TOKENS)}]);
        let request = request_with(json!({"max_tokens": most, "stream": is_stream, "messages": messages}));
        let frames = if rng.bool() { u64::MAX } else { rng.u64(..=most + 1) };
        let (service, reading) = (llm.clone(), millis(&mut rng, 3));
        let mut call = Box::pin(async move {
            let response = service.oneshot(request).await?;
            pause(reading).await;
            stop_after(response, frames).await
        });
        let result = match rng.u8(..8) {
            0 => tokio::time::timeout(millis(&mut rng, 10), call).await.ok(),
            1 => {
                let mut result = None;
                for _ in 0..rng.u8(1..4) {
                    result = result.or_else(|| call.as_mut().now_or_never());
                    tokio::task::yield_now().await;
                }
                result
            }
            _ => Some(call.await),
        };
        tally.note(
            match result.as_ref().map(|result| result.as_ref().map_err(|it| BudgetExceeded::find(it.as_ref()))) {
                None => "cancelled",
                Some(Ok(())) => "answered",
                Some(Err(None)) => "failed",
                Some(Err(Some(refusal))) if refusal.retry_after().is_some() => "refused for holds",
                Some(Err(Some(_))) => "refused for good",
            },
        );
    }
}

/// The tokens and the dollars that a budget is charged for a record.
fn charge(record: &UsageRecord) -> (u64, f64) {
    let estimate = record.estimate.unwrap_or_default();
    let tokens = record.input_tokens() + record.output_tokens() + estimate.input_tokens + estimate.output_tokens;
    (tokens, record.cost_usd().unwrap_or(0.0) + estimate.cost_usd.unwrap_or(0.0))
}

/// Checks that all but the largest of these amounts stay under the limit. Returns whether all of them reach it.
#[track_caller]
fn assert_one_crosses(amounts: &[(u64, f64)], what: &str, setup: &Setup) -> bool {
    let (amounts, limit): (Vec<f64>, _) = match setup.limit {
        Cap::Usd(limit) => (amounts.iter().map(|amount| amount.1).collect(), limit),
        Cap::Tokens(limit) => (amounts.iter().map(|amount| amount.0 as f64).collect(), limit as f64),
        Cap::Calls(limit) => (vec![1.0; amounts.len()], limit as f64),
    };
    let (all, largest) = (amounts.iter().sum::<f64>(), amounts.iter().copied().fold(0.0, f64::max));
    assert!(all - largest < limit, "{what} is {all}, of {amounts:?}, in {setup:?}");
    all >= limit
}

async fn run(seed: u64, tally: &Tally) {
    let mut rng = Rng::with_seed(seed);
    let setup = Setup::new(seed, &mut rng);
    let (recorder, biller) = (Recorder::new(), provider(rng.u64(..)).eager(setup.is_eager));
    let config: Config = recorder.config().on_warning(|_| ());
    let config = config.price(|billed| Some(cost(billed.usage.input_tokens?, billed.usage.output_tokens?)));
    let config = if setup.has_usual_rule { config } else { config.estimate(generous_rule) };
    let budget = match setup.limit {
        Cap::Usd(limit) => Budget::new().usd(limit),
        Cap::Tokens(limit) => Budget::new().tokens(limit),
        Cap::Calls(limit) => Budget::new().calls(limit),
    };
    // Each task is in one of two more budgets, so that a call can wait for one budget and then for another.
    let teams = [Budget::new().usd(0.8), Budget::new().usd(100.0)];

    let llm = setup.stack(biller.clone(), tally);
    let tasks = async {
        let tasks = (0..TASKS).map(|task| {
            let calls =
                Scope::new().budget(teams[task % 2].clone()).run(caller(llm.clone(), rng.fork(), tally.clone()));
            tokio::spawn(calls.with_context(current_context()))
        });
        join_all(tasks).await.into_iter().for_each(Result::unwrap);
        Agent::current()
    };
    let agent = Agent::new("a").config(config).budget(budget.clone()).run_infallible(tasks);
    let agent = tokio::time::timeout(Duration::from_secs(30), agent).await;
    let agent = agent.unwrap_or_else(|_| panic!("a call hangs in {setup:?}, with {budget:?}"));

    // Streams that are read on, and calls that were given up in a buffer, end on other tasks.
    drop(llm);
    let runtime = tokio::runtime::Handle::current().metrics();
    for _ in (0..10_000).take_while(|_| runtime.num_alive_tasks() > 0) {
        pause(Duration::from_millis(1)).await;
    }
    for budget in teams.iter().chain([&budget]) {
        assert!(holds_nothing(budget), "a hold is left over in {setup:?}: {budget:?}");
    }

    let (spent, entries, records) = (budget.spent(), biller.entries(), recorder.records());
    let charges = Vec::from_iter(records.iter().map(charge));
    let reported = entries.iter().filter(|entry| entry.is_reported);
    let reported = reported.fold((0, 0), |sum, entry| (sum.0 + entry.input as i64, sum.1 + entry.output as i64));
    assert_eq!([recorder.recorded(), recorder.billed(), recorder.metered()], [reported; 3], "{setup:?}");
    let totals = agent.usage().unwrap();
    let in_totals =
        totals.input_tokens + totals.output_tokens + totals.estimated_input_tokens + totals.estimated_output_tokens;
    let in_teams = teams.iter().map(|team| team.spent().tokens).sum();
    assert_eq!([charges.iter().map(|charge| charge.0).sum(), in_totals, in_teams], [spent.tokens; 3], "{setup:?}");
    assert!((spent.usd - charges.iter().map(|charge| charge.1).sum::<f64>()).abs() < ROUNDING, "{setup:?}");
    assert!(biller.calls() <= spent.calls, "{} calls were received in {setup:?}: {spent:?}", biller.calls());

    if assert_one_crosses(&charges, "what was charged", &setup) {
        tally.note("runs that reached the limit");
    }
    if !setup.has_usual_rule {
        let bill = Vec::from_iter(entries.iter().map(|it| (it.input + it.output, cost(it.input, it.output))));
        let usd: f64 = bill.iter().map(|amount| amount.1).sum();
        assert!(usd <= spent.usd + ROUNDING, "${usd} was billed in {setup:?}: {spent:?}");
        assert_one_crosses(&bill, "the provider's bill", &setup);
    }
    records.iter().for_each(|record| tally.note(if record.is_complete { "reported" } else { "estimated" }));
}

/// The clock is paused, so a run that hangs fails at once. The variable `RANDOM_RUNS` sets the number of runs.
#[tokio::test(start_paused = true)]
async fn at_most_one_call_crosses_a_limit_and_none_hangs_or_keeps_its_hold() {
    let (tally, runs) = (Tally::default(), std::env::var("RANDOM_RUNS").map_or(150, |runs| runs.parse().unwrap()));
    for seed in 0..runs {
        run(seed, &tally).await;
    }
    let tally = tally.0.lock().unwrap();
    let calls = ["answered", "failed", "cancelled", "retried", "hedged", "reported", "estimated"];
    for event in calls.into_iter().chain(["refused for holds", "refused for good"]) {
        assert!(tally.get(event) >= Some(&runs), "the runs are too tame, with few {event}: {tally:?}");
    }
    assert!(tally["runs that reached the limit"] >= runs / 3, "the runs are too tame: {tally:?}");
}

/// The seed does not fix the order of the threads, but what is checked holds in any order.
#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn the_same_holds_on_several_threads() {
    let tally = Tally::default();
    for seed in 1_000_000..1_000_020 {
        run(seed, &tally).await;
    }
    assert!(tally.0.lock().unwrap().contains_key("runs that reached the limit"), "{tally:?}");
}
