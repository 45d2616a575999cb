//! An application in a process of its own, which makes the calls that its job describes.

use std::{
    env,
    process::{Child, Command, Stdio},
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use futures_util::future::join_all;
use reqwest_middleware::ClientWithMiddleware;
use serde::{Deserialize, Serialize};
use serde_json::json;
use tower::BoxError;
use tower_genai::{
    Budget, BudgetExceeded, BudgetStore, ChatLayer, Config, GenAiMiddleware, Period, Scope, usage::Limit,
};

use crate::{
    biller::priced,
    provider::{Provider, TOKENS, text_of},
    server::Server,
};

const JOB: &str = "STORE_TEST_JOB";

#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Job {
    pub(crate) store: String,
    pub(crate) provider: String,
    /// Monthly allowances, by name.
    pub(crate) usd: Vec<(String, f64)>,
    pub(crate) tokens_a_minute: Option<u64>,
    pub(crate) max_wait: Option<Duration>,
    pub(crate) calls: u32,
    /// The time from the start of one call to that of the next.
    pub(crate) gap: Duration,
    /// Every so many calls, one is stopped halfway.
    pub(crate) stops_every: Option<u32>,
    /// Whether each stream falls silent halfway, and is waited for.
    pub(crate) stalls: bool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Report {
    pub(crate) served: u64,
    pub(crate) spent: u64,
    pub(crate) store_down: u64,
    pub(crate) other_refusals: u64,
    pub(crate) longest_call: Duration,
    /// How often the hook for 80% of an allowance ran.
    pub(crate) alerts: u64,
}

pub(crate) struct Replica(pub(crate) Option<Child>);

pub(crate) fn allowance(store: &BudgetStore, name: &str) -> Budget {
    store.budget(name).per(Period::Month)
}

impl Job {
    pub(crate) fn new(server: &Server, provider: &Provider, usd: f64, calls: u32) -> Self {
        let usd = vec![("tenant".to_owned(), usd)];
        Self { store: server.url(), provider: provider.url.clone(), usd, calls, ..Self::default() }
    }

    pub(crate) fn start(&self) -> Replica {
        self.start_as(Command::new(env::current_exe().unwrap()))
    }

    pub(crate) fn start_as(&self, mut command: Command) -> Replica {
        command.args(["--exact", "replica::main", "--ignored", "--nocapture"]).env(JOB, json!(self).to_string());
        Replica(Some(command.stdout(Stdio::piped()).spawn().unwrap()))
    }

    pub(crate) fn run_three(&self) -> Report {
        Replica::finish([(); 3].map(|()| self.start()))
    }

    async fn call(&self, http: &ClientWithMiddleware, number: u32) -> Result<(), BoxError> {
        let stops = self.stops_every.is_some_and(|every| number.is_multiple_of(every));
        let messages = json!([{"role": "user", "content": text_of(TOKENS)}]);
        let user = (stops || self.stalls).then_some(5);
        let body = json!({"model": "gpt-4o", "max_tokens": TOKENS, "stream": true, "messages": messages, "user": user});
        let (mut response, mut pieces) = (http.post(&self.provider).json(&body).send().await?.error_for_status()?, 0);
        while let Some(chunk) = response.chunk().await? {
            pieces += str::from_utf8(&chunk)?.matches("data: ").count();
            if stops && pieces == 5 {
                break;
            }
        }
        Ok(())
    }
}

impl Replica {
    /// Waits for all of them, and adds up their reports.
    pub(crate) fn finish(replicas: impl IntoIterator<Item = Self>) -> Report {
        replicas.into_iter().fold(Report::default(), |all, mut replica| {
            let output = replica.0.take().unwrap().wait_with_output().unwrap();
            let stdout = String::from_utf8(output.stdout).unwrap();
            assert!(output.status.success(), "{stdout}");
            let one: Report = serde_json::from_str(stdout.split("REPORT").nth(1).unwrap()).unwrap();
            Report {
                served: all.served + one.served,
                spent: all.spent + one.spent,
                store_down: all.store_down + one.store_down,
                other_refusals: all.other_refusals + one.other_refusals,
                longest_call: all.longest_call.max(one.longest_call),
                alerts: all.alerts + one.alerts,
            }
        })
    }
}

impl Drop for Replica {
    fn drop(&mut self) {
        if let Some(child) = &mut self.0 {
            child.kill().unwrap();
            child.wait().unwrap();
        }
    }
}

#[tokio::test]
#[ignore = "the other tests run it as their application"]
async fn main() {
    let Ok(job) = env::var(JOB) else { return };
    let (job, report) = (serde_json::from_str::<Job>(&job).unwrap(), Arc::new(Mutex::new(Report::default())));
    let store = BudgetStore::connect(&job.store).await.unwrap();
    let middleware = GenAiMiddleware::new().chat(ChatLayer::new().provider("openai")).config(priced(Config::new()));
    let http = middleware.wrap(reqwest::Client::builder().no_proxy()).unwrap();

    let call = async |number: u32| {
        tokio::time::sleep(job.gap * number).await;
        let allowances = job.usd.iter().map(|(name, usd)| {
            let report = Arc::clone(&report);
            allowance(&store, name).usd(*usd).on_threshold(0.8, move |_| report.lock().unwrap().alerts += 1)
        });
        let pace = job.tokens_a_minute.map(|limit| store.budget("openai").tokens(limit).per(Period::Minute));
        let budgets = allowances.chain(pace).map(|budget| job.max_wait.into_iter().fold(budget, Budget::max_wait));
        let (scope, start) = (budgets.fold(Scope::new(), Scope::budget), Instant::now());
        let result = scope.run(job.call(&http, number)).await;

        let report = &mut *report.lock().unwrap();
        report.longest_call = report.longest_call.max(start.elapsed());
        let refusal =
            result.err().map(|error| BudgetExceeded::find(error.as_ref()).unwrap_or_else(|| panic!("{error}")).clone());
        *match refusal {
            None => &mut report.served,
            Some(BudgetExceeded { limit: Limit::StoreDown(_), .. }) => &mut report.store_down,
            Some(refusal) if refusal.retry_after().is_none() => &mut report.spent,
            Some(_) => &mut report.other_refusals,
        } += 1;
    };
    join_all((0..job.calls).map(call)).await;
    store.flush().await.unwrap();
    println!("REPORT{}REPORT", json!(*report.lock().unwrap()));
}
