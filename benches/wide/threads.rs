//! Two threads against one. Only a machine with two idle cores shows contention.

use std::{
    sync::Barrier,
    thread,
    time::{Duration, Instant},
};

use opentelemetry::global;
use tower::Layer;
use tower_genai::{Budget, BudgetLayer, Config, Scope};

use super::{Options, sdk_span};
use crate::support::{
    layers,
    provider::Provider,
    recorder,
    timing::{Batch, Figure},
    workloads,
};

const RUN_TIME: Duration = Duration::from_millis(25);

type Row<'a> = (&'a str, &'a (dyn Fn() -> Batch + Sync));

pub fn threads(options: &Options) {
    // The threads share the layers, as clones of one client do, and nothing of the harness.
    let global = layers::three(&Config::new());
    let own = layers::three(&Config::new().tracer_provider(&recorder::tracer_provider()));
    let through = |three: &(_, _, _)| {
        let provider = Provider::new(&workloads::small());
        layers::batch(&provider, 1, Layer::layer(three, provider.clone()))
    };
    let shared = Budget::new().tokens(u64::MAX);
    let within = |budget: Budget| {
        let provider = Provider::new(&workloads::small());
        let service = (Scope::new().budget(budget), BudgetLayer::new(), &global).layer(provider.clone());
        layers::batch(&provider, 1, service)
    };
    let rows: [Row<'_>; _] = [
        ("*the harness alone*", &|| layers::bare(&workloads::small())),
        ("*bare SDK spans, tracer kept*", &sdk_span::chat_batch),
        ("*bare SDK spans, global tracer each time*", &|| {
            Batch::new(1, 1, || sdk_span::chat(&global::tracer("floor")))
        }),
        ("1 KB calls, global provider", &|| through(&global)),
        ("1 KB calls, provider in `Config`", &|| through(&own)),
        ("1 KB calls, a budget for each thread", &|| within(Budget::new().tokens(u64::MAX))),
        ("1 KB calls, one budget for both", &|| within(shared.clone())),
    ];
    let mut samples = rows.map(|_| Vec::new());
    for _ in 0..options.rounds {
        for ((_, batch), samples) in rows.iter().zip(&mut samples) {
            samples.push([1, 2].map(|threads| Rates::of(threads, batch)));
        }
    }
    assert!(shared.spent().tokens > 0);
    println!("| {:42} | Calls a ms, one thread | Two threads | Scaling | By CPU time |", "Row");
    println!("|{:-<44}|-----------------------:|------------:|--------:|------------:|", "");
    for ((label, _), samples) in rows.iter().zip(samples) {
        let median = |of: fn(&[Rates; 2]) -> f64| Figure::new("", samples.iter().map(of).collect()).nanos;
        let (one, two) = (median(|[one, _]| one.wall), median(|[_, two]| two.wall));
        let (wall, cpu) = (median(|[one, two]| two.wall / one.wall), median(|[one, two]| two.cpu / one.cpu));
        println!("| {label:42} | {one:22.0} | {two:11.0} | {wall:7.2} | {cpu:11.2} |");
    }
}

/// Calls a millisecond, summed over the threads.
struct Rates {
    wall: f64,
    cpu: f64,
}

impl Rates {
    fn of(threads: usize, batch: &(impl Fn() -> Batch + Sync)) -> Self {
        const CALLS: usize = 256;
        let barrier = Barrier::new(threads);
        let work = || {
            let mut batch = batch();
            (batch.run)(CALLS);
            barrier.wait();
            let (start, mut calls, mut cpu) = (Instant::now(), 0, Duration::ZERO);
            while start.elapsed() < RUN_TIME {
                cpu += (batch.run)(CALLS);
                calls += CALLS;
            }
            [start.elapsed(), cpu].map(|time| calls as f64 / time.as_secs_f64() / 1e3)
        };
        let rates: Vec<_> = thread::scope(|scope| {
            let handles: Vec<_> = (0..threads).map(|_| scope.spawn(work)).collect();
            handles.into_iter().map(|handle| handle.join().expect("no panic")).collect()
        });
        Self { wall: rates.iter().map(|[wall, _]| wall).sum(), cpu: rates.iter().map(|[_, cpu]| cpu).sum() }
    }
}
