//! The cases with prices, metrics and export: the CPU time of a process that traces calls and exports them.
//!
//! Each side is a worker process, since it installs global providers. This process is the collector.

mod collector;
mod seeded;
mod side;

use std::{
    env,
    fmt::Debug,
    path::{Path, PathBuf},
    time::Duration,
};

use self::collector::Collector;
pub use self::side::Side;
use crate::{
    corpus,
    support::{
        provider::{Exchange, Workload},
        timing::{Batch, Probe},
        workloads,
    },
    worker::Worker,
};

pub const WORKER_FLAG: &str = "--deployed-worker";

/// A run has at least this many calls and one flush, which collects every metric.
const CALLS_IN_A_RUN: usize = 20_000;
/// The SDK's queue drops spans past 2,048, and calls that wait for no model outrun any exporter. So every side makes
/// its calls in steps, and waits while more than two steps have not arrived.
const STEP: usize = 512;
/// The number of calls that asks a worker to flush.
const FLUSH: usize = 0;

/// Which calls are made, and whose time counts.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Load {
    /// Every format, and all threads.
    Mixed,
    /// 1 KB calls, and all threads.
    Small,
    /// 1 KB calls, and the thread that makes them.
    SmallOnCaller,
}

/// Ours and the peer's, each less the same calls with no instrumentation.
pub fn probes(ours: Side, load: Load, corpus: Option<&Path>) -> Result<[Probe; 2], String> {
    let workload = workload(load, corpus)?;
    let batch = |side| batch(side, load, &workload, corpus);
    let probe = |label, side| Probe::added(label, batch(side), batch(Side::Bare));
    Ok([probe("tower-genai, exported", ours), probe("reqwest-tracing, exported", Side::Peer)])
}

/// The worker process. Its arguments are the flag, its side, its load, and the corpus if there is one.
pub fn work() {
    fn named<T: Debug, const N: usize>(position: usize, all: [T; N]) -> T {
        all.into_iter().find(|one| env::args().nth(position) == Some(format!("{one:?}"))).expect("a known name")
    }
    let side = named(2, [Side::Ours, Side::Readme, Side::Peer, Side::Bare]);
    let load = named(3, [Load::Mixed, Load::Small, Load::SmallOnCaller]);
    let corpus = env::args_os().nth(4).map(PathBuf::from);
    side.work(&workload(load, corpus.as_deref()).expect("the corpus"), load);
}

/// The formats are mixed, as they are in a gateway.
fn workload(load: Load, corpus: Option<&Path>) -> Result<Workload, String> {
    if load != Load::Mixed {
        return Ok(workloads::small());
    }
    let mut calls: Vec<_> = match corpus {
        Some(folder) => corpus::read(folder)?.iter().flat_map(|group| group.workload.iter().cloned()).collect(),
        None => seeded::calls(),
    };
    fastrand::Rng::with_seed(0).shuffle(&mut calls);
    Ok(calls.into())
}

fn batch(side: Side, load: Load, workload: &Workload, corpus: Option<&Path>) -> Batch {
    let collector = Collector::start();
    let mut worker = Worker::new(|command| {
        // Nothing of the caller's settings may change the figures or send spans elsewhere.
        command.env_clear().env("OTEL_EXPORTER_OTLP_ENDPOINT", collector.url());
        command.args([WORKER_FLAG, &format!("{side:?}"), &format!("{load:?}")]).args(corpus)
    });
    let cycle = CALLS_IN_A_RUN.next_multiple_of(workload.len());
    let tokens_of_calls: Vec<_> = workload.iter().map(tokens).collect();
    let mut tokens_of_calls = tokens_of_calls.into_iter().cycle();
    let (mut made, mut tokens, mut time_so_far) = (0_usize, 0, Duration::ZERO);
    let spans_of_a_call = match side {
        Side::Bare => 0,
        Side::Ours | Side::Peer => 1,
        Side::Readme => 2,
    };
    let run = move |calls: usize| {
        for done in (0..calls).step_by(STEP) {
            collector.wait_for(made.saturating_sub(2 * STEP) * spans_of_a_call);
            let step = STEP.min(calls - done);
            worker.ask(step);
            made += step;
        }
        let time = worker.ask(FLUSH);
        tokens += tokens_of_calls.by_ref().take(calls).sum::<i64>();
        let arrived = collector.arrived();
        assert_eq!(arrived.spans, made * spans_of_a_call, "spans that arrived from {side:?}");
        if matches!(side, Side::Ours | Side::Readme) {
            // A few recordings state no counts, although their replies have some.
            assert!(
                (tokens..=tokens + tokens / 1_000).contains(&arrived.tokens),
                "{} of {tokens} tokens",
                arrived.tokens
            );
            let costs = [arrived.cost_on_spans, arrived.cost_in_metrics()];
            assert!((costs[0] / costs[1] - 1.0).abs() < 1e-6, "the cost on spans and in metrics: {costs:?}");
        }
        time - std::mem::replace(&mut time_so_far, time)
    };
    Batch { cycle, run: Box::new(run) }
}

fn tokens(exchange: &Exchange) -> i64 {
    let counts = exchange.expected.iter().filter(|(key, _)| collector::TOKEN_KEYS.contains(key));
    counts.map(|(_, count)| count.parse::<i64>().expect("a count")).sum()
}
