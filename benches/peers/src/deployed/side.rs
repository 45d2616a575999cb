//! What each worker of `deployed` installs.

use std::hint::black_box;

use cpu_time::{ProcessTime, ThreadTime};
use opentelemetry_otlp_0_32::SpanExporter;
use opentelemetry_sdk_0_32::trace::SdkTracerProvider;
use reqwest_middleware::ClientBuilder;
use reqwest_tracing::TracingMiddleware;
use tower_genai::{Agent, Budget, Config, GenAiMiddleware, Scope, Telemetry};

use super::{FLUSH, Load};
use crate::{
    subscriber::{self, Detail},
    support::{
        middleware,
        provider::{Provider, Workload},
        timing::{Batch, run},
    },
    worker,
};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Side {
    Ours,
    /// The README's program, with its scope, agent, budget and hook.
    Readme,
    Peer,
    Bare,
}

impl Side {
    /// Every setting is the default, but for the endpoint, which is in the environment.
    pub fn work(self, workload: &Workload, load: Load) {
        // The collector counts the spans, so the batches expect none in this process.
        let provider = Provider::new(workload);
        match self {
            Self::Ours | Self::Readme => {
                let telemetry = Telemetry::builder().console_fallback().install().expect("telemetry");
                let add = |client: ClientBuilder| client.with(GenAiMiddleware::new());
                let batch =
                    if self == Self::Ours { middleware::batch(&provider, 0, add) } else { readme(&provider, add) };
                answer(batch, load, || telemetry.blocking_flush().expect("no loss"));
                assert!(provider.saw_traceparent());
            }
            Self::Peer => {
                let exporter = SpanExporter::builder().with_http().build().expect("an exporter");
                let traces = SdkTracerProvider::builder().with_batch_exporter(exporter).build();
                let subscriber = subscriber::dispatch_with_0_32(&traces, Detail::Default);
                tracing::dispatcher::set_global_default(subscriber).expect("no other subscriber");
                let batch = middleware::batch(&provider, 0, |client| client.with(TracingMiddleware::default()));
                answer(batch, load, || traces.force_flush().expect("no loss"));
                assert!(provider.saw_traceparent());
            }
            Self::Bare => answer(middleware::bare(workload), load, || {}),
        }
    }
}

fn readme(provider: &Provider, add: impl FnOnce(ClientBuilder) -> ClientBuilder) -> Batch {
    let hook = Config::new().on_usage(|record| black_box((record.output_tokens(), record.cost_usd())));
    hook.install().expect("no other settings");
    let (client, mut requests) = (middleware::client(provider, add), middleware::requests(provider));
    Batch::new(provider.workload().len(), 0, move || {
        let greet =
            async { Ok::<_, reqwest_middleware::Error>(middleware::read(client.execute(requests()).await?).await) };
        let agent = Agent::new("greeter").budget(Budget::new().usd(0.50).tokens(100_000)).run(greet);
        run(Scope::new().session("s-42").run(agent)).expect("a reply");
    })
}

/// Each answer is the CPU time since the set-up ended.
fn answer(mut batch: Batch, load: Load, flush: impl Fn()) {
    let (process, thread) = (ProcessTime::now(), ThreadTime::now());
    worker::answer_with(|calls| {
        match calls {
            FLUSH => flush(),
            _ => _ = (batch.run)(calls),
        }
        if load == Load::SmallOnCaller { thread.elapsed() } else { process.elapsed() }
    });
}
