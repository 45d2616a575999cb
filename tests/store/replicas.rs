//! One allowance and one rate, across three processes.

use std::time::Duration;

use crate::{
    biller::{ROUNDING, price},
    provider::{Provider, TOKENS},
    replica::{Job, allowance},
    server::Server,
};

/// What half of the calls would cost.
const LIMIT: f64 = 0.35;

/// Makes 300 calls at once, of which a fifth are stopped.
async fn crowd(server: &Server, provider: &Provider, usd: Vec<(String, f64)>) {
    let job = Job { usd, stops_every: Some(5), ..Job::new(server, provider, LIMIT, 100) };
    let report = job.run_three();
    let (billed, spent) = (provider.usd(), allowance(&server.connect().await, "tenant").fetch().await.unwrap());
    println!("${billed:.4} billed and ${:.4} charged of ${LIMIT}: {report:?}", spent.usd);

    assert!((0.9 * LIMIT..=LIMIT + price(TOKENS, TOKENS) + ROUNDING).contains(&billed), "${billed}");
    assert!((LIMIT..LIMIT + price(TOKENS, TOKENS)).contains(&spent.usd) && spent.estimated_usd > 0.0, "{spent:?}");
    assert_eq!((report.served, report.spent, report.alerts), (provider.calls(), 300 - provider.calls(), 1));
    assert_eq!((spent.calls, spent.calls_in_flight, spent.held_usd), (provider.calls(), 0, 0.0));

    // A restart refills nothing, and alerts nobody again.
    let report = Job { calls: 2, ..job }.run_three();
    assert_eq!((report.spent, report.alerts), (6, 0));
}

#[tokio::test]
async fn three_replicas_share_one_allowance() {
    let Some(server) = Server::start() else { return };
    crowd(&server, &Provider::start(None), vec![("tenant".into(), LIMIT)]).await;
}

#[tokio::test]
async fn nested_budgets_hold_in_a_cluster() {
    let Some(nodes) = Server::cluster() else { return };
    let (provider, company) = (Provider::start(None), "{another} tag");
    crowd(&nodes[0], &provider, vec![(company.into(), 10.0), ("tenant".into(), LIMIT)]).await;
    for node in &nodes {
        let store = node.connect().await;
        let [outer, inner] = [company, "tenant"].map(|name| allowance(&store, name));
        assert_eq!(outer.fetch().await.unwrap(), inner.fetch().await.unwrap());
    }
}

#[test]
fn three_replicas_that_want_five_times_a_rate_use_it_and_never_pass_it() {
    const RATE: u64 = 120_000;
    const SECONDS: u32 = 20;
    let Some(server) = Server::start() else { return };
    let (provider, calls_a_second) = (Provider::start(Some(RATE)), (RATE / 60 / (2 * TOKENS)) as u32);
    // The first calls empty the bucket, which starts with a minute's tokens.
    let job = Job {
        tokens_a_minute: Some(RATE),
        max_wait: Some(Duration::from_secs(5)),
        ..Job::new(&server, &provider, 100.0, 150)
    };
    let burst = [(); 3].map(|()| job.start());
    let gap = Duration::from_secs(3) / (5 * calls_a_second);
    let steady = Job { gap, calls: 5 * calls_a_second * SECONDS / 3, ..job }.run_three();
    crate::replica::Replica::finish(burst);

    let bill = provider.bill.lock().unwrap();
    let (from, to) = (bill.times[0] + Duration::from_secs(8), bill.times[0] + Duration::from_secs(SECONDS.into()));
    let share = bill.times.iter().filter(|&time| (from..to).contains(time)).count() as f64
        / f64::from(calls_a_second * (SECONDS - 8));
    println!("{:.0}% of the rate: {steady:?}", share * 100.0);
    assert_eq!((bill.throttled, steady.spent), (0, 0));
    assert!(share >= 0.9 && steady.other_refusals > 0, "{share}");
}
