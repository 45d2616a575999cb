//! The cases: what we do in each, and what it is compared with.

use std::path::Path;

use opentelemetry::global;
use serde_json::Value;
use tower_genai::{Config, ContentMode};

use crate::{
    captured::assert_captured,
    deployed::{self, Load, Side},
    genai_peer, http_peers, rig_peer,
    subscriber::Detail,
    support::{floors, layers, middleware, recorder, timing::Probe, workloads},
};

const OURS: &str = "tower-genai layers";

pub struct Case {
    pub name: &'static str,
    setting: Setting,
}

/// What a case needs around it, and how its rows are built.
enum Setting {
    /// Prices, metrics and export, with a folder of recorded calls if there is one.
    Deployed(Side, Load),
    /// A tracer that discards its spans, and nothing else.
    Traced(fn() -> Rows),
    NoProvider(fn() -> Rows),
}

pub struct Rows {
    /// The slowest counts.
    pub ours: Vec<Probe>,
    /// The fastest counts.
    pub baselines: Vec<Probe>,
    /// Shown beside them.
    pub others: Vec<Probe>,
}

pub const CASES: &[Case] = &[
    Case { name: "deployed", setting: Setting::Deployed(Side::Ours, Load::Mixed) },
    Case { name: "caller", setting: Setting::Deployed(Side::Ours, Load::SmallOnCaller) },
    Case { name: "readme", setting: Setting::Deployed(Side::Readme, Load::Small) },
    Case { name: "small", setting: Setting::Traced(small) },
    Case { name: "long", setting: Setting::Traced(long) },
    Case { name: "stream", setting: Setting::Traced(stream) },
    Case { name: "image", setting: Setting::Traced(image) },
    Case { name: "embeddings", setting: Setting::Traced(embeddings) },
    Case { name: "content", setting: Setting::Traced(content) },
    Case { name: "off", setting: Setting::NoProvider(off) },
];

impl Case {
    /// The price table is compiled in or out, so each build runs only some of the cases.
    pub fn fits_this_build(&self) -> bool {
        matches!(self.setting, Setting::Deployed(..)) == cfg!(feature = "prices")
    }

    pub fn has_provider(&self) -> bool {
        !matches!(self.setting, Setting::NoProvider(_))
    }

    /// A round of `deployed` is far longer than the others'.
    pub fn usual_rounds(&self) -> usize {
        if matches!(self.setting, Setting::Deployed(..)) { 21 } else { 101 }
    }

    pub fn rows(&self, corpus: Option<&Path>) -> Result<Rows, String> {
        match self.setting {
            Setting::Deployed(side, load) => {
                let [ours, baseline] = deployed::probes(side, load, corpus)?;
                Ok(Rows { ours: vec![ours], baselines: vec![baseline], others: Vec::new() })
            }
            Setting::Traced(build) => {
                global::set_tracer_provider(recorder::tracer_provider());
                Ok(build())
            }
            Setting::NoProvider(build) => Ok(build()),
        }
    }
}

impl Rows {
    pub fn into_probes(self) -> Vec<Probe> {
        [self.ours, self.baselines, self.others].into_iter().flatten().collect()
    }
}

fn small() -> Rows {
    let workload = workloads::small();
    Rows {
        ours: vec![middleware::traced("tower-genai reqwest middleware", &workload)],
        baselines: vec![http_peers::reqwest_tracing(&workload, Detail::Default)],
        others: vec![
            layers::traced(OURS, &workload, &Config::new()),
            http_peers::reqwest_tracing(&workload, Detail::Lean),
            http_peers::trace_layer(&workload, Detail::Default),
        ],
    }
}

fn long() -> Rows {
    let workload = workloads::long();
    Rows {
        ours: vec![layers::traced(OURS, &workload, &Config::new())],
        baselines: vec![floors::serde_struct(&workload)],
        others: vec![http_peers::reqwest_tracing(&workload, Detail::Default)],
    }
}

fn stream() -> Rows {
    let workload = workloads::stream();
    Rows {
        ours: vec![layers::traced(OURS, &workload, &Config::new())],
        baselines: vec![http_peers::trace_layer(&workload, Detail::Default), rig_peer::stream(&workload)],
        others: vec![
            http_peers::trace_layer(&workload, Detail::Lean),
            http_peers::reqwest_tracing(&workload, Detail::Default),
        ],
    }
}

fn image() -> Rows {
    let workload = workloads::image();
    Rows {
        ours: vec![layers::traced(OURS, &workload, &Config::new())],
        baselines: vec![floors::memchr(&workload, |exchange| &exchange.request)],
        others: Vec::new(),
    }
}

fn embeddings() -> Rows {
    let workload = workloads::embeddings();
    Rows {
        ours: vec![layers::traced(OURS, &workload, &Config::new())],
        baselines: vec![floors::memchr(&workload, |exchange| &exchange.reply)],
        others: Vec::new(),
    }
}

fn content() -> Rows {
    let workload = workloads::long();
    let config = Config::new().capture_content(ContentMode::SpanOnly).max_content_bytes(usize::MAX);
    let mut ours = layers::traced(OURS, &workload, &config);
    for (conversation, exchange) in workloads::conversations().iter().zip(workload.iter()) {
        let span = ours.with.spans().remove(0);
        assert_captured(&span, conversation, exchange);
        let tools: Vec<Value> = serde_json::from_str(span.get("gen_ai.tool.definitions")).expect("a JSON list");
        assert_eq!(tools.len(), conversation.tools.len());
    }
    Rows { ours: vec![ours], baselines: vec![genai_peer::content(), rig_peer::content(&workload)], others: Vec::new() }
}

fn off() -> Rows {
    let ours = |name, workload| layers::untraced(format!("{OURS}, {name}"), &workload, &Config::new());
    Rows {
        ours: vec![
            ours("small", workloads::small()),
            ours("long", workloads::long()),
            ours("image", workloads::image()),
            ours("embeddings", workloads::embeddings()),
        ],
        baselines: vec![http_peers::reqwest_tracing(&workloads::small(), Detail::Default)],
        others: vec![ours("1,000 frames", workloads::stream())],
    }
}
