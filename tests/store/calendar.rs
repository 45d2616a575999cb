//! Periods end by the store's clock, or by the process's if there is no store. libfaketime sets those clocks.

use std::{
    env,
    process::Command,
    time::{Duration, UNIX_EPOCH},
};

use http::Request;
use jiff::Timestamp;
use serde_json::json;
use tower::Layer;
use tower_genai::{Budget, ChatLayer, Period};

use crate::{
    biller::*,
    rules::{call, open_stream, scope},
    server::{Server, program},
    support::*,
};

/// A period, its time zone, its end, and the end of the next.
const CASES: [(Period, &str, &str, &str); 4] = [
    (Period::Month, "UTC", "2031-02-01T00:00Z", "2031-03-01T00:00Z"),
    (Period::Month, "UTC", "2032-03-01T00:00Z", "2032-04-01T00:00Z"),
    (Period::Day, "UTC", "2032-02-29T00:00Z", "2032-03-01T00:00Z"),
    (Period::Day, "Europe/Oslo", "2031-03-30T00:00+01", "2031-03-31T00:00+02"),
];
const CASE: &str = "STORE_TEST_CASE";
/// Long enough for a busy machine to load the price table.
const SECONDS_BEFORE: i64 = 8;
const UNTIL_AFTER_THE_END: Duration = Duration::from_secs(SECONDS_BEFORE.unsigned_abs() + 1);

fn seconds(time: &str) -> i64 {
    time.parse::<Timestamp>().unwrap().as_second()
}

/// The variables that put a program's clock just before `end`.
fn clock_before(end: &str) -> Option<[(&'static str, String); 3]> {
    let library =
        Command::new(program(&["faketime"])?).args(["-m", "-f", "+0", "printenv", "LD_PRELOAD"]).output().unwrap();
    let ahead = seconds(end) - SECONDS_BEFORE - Timestamp::now().as_second();
    // Debian's Redis has jemalloc, which deadlocks with libfaketime at the start, so libc's allocator goes first.
    let library = format!("{}:libc.so.6", String::from_utf8(library.stdout).unwrap().trim());
    Some([("LD_PRELOAD", library), ("FAKETIME", format!("{ahead:+}")), ("FAKETIME_DONT_FAKE_MONOTONIC", "1".into())])
}

async fn assert_starts_again(budget: Budget, (period, zone, end, next_end): (Period, &str, &str, &str)) {
    let ((sender, alerts), biller) = (std::sync::mpsc::channel(), Biller::usual(Reply::Whole));
    let budget = budget.usd(LIMIT).per(period).time_zone(zone).on_threshold(0.5, move |_| sender.send(()).unwrap());
    let ends_at = |time| Some(UNIX_EPOCH + Duration::from_secs(seconds(time).unsigned_abs()));
    let use_up = async || until_refused(async || call(&biller, &budget).await).await;

    assert_eq!((use_up().await.period_end(), biller.calls()), (ends_at(end), 4));
    budget.set_usd(LIMIT + 0.001).unwrap();
    let stream = open_stream(&budget).await;
    tokio::time::sleep(UNTIL_AFTER_THE_END).await;
    let spent = budget.fetch().await.unwrap();
    assert_eq!((spent.usd, spent.calls_in_flight, budget.period_end()), (0.0, 1, ends_at(next_end)));

    drop(stream);
    let spent = use_up().await.spent;
    assert!(spent.estimated_usd > 0.0 && biller.calls() == 8, "{spent:?}");
    (0..2).for_each(|_| alerts.recv_timeout(Duration::from_secs(30)).unwrap());
    assert_eq!(alerts.try_iter().count(), 0);
}

#[tokio::test]
async fn a_stored_budget_starts_again_by_the_stores_clock() {
    let check = async |case: (Period, &str, &str, &str)| {
        let Some(clock) = clock_before(case.2) else { return };
        let Some(server) = Server::start_with(|command| _ = command.envs(clock)) else { return };
        assert_starts_again(server.connect().await.budget("a"), case).await;
    };
    futures_util::future::join_all(CASES.map(check)).await;
}

/// Runs the calling test again for each case, in a process whose period is about to end. There it runs `check`.
async fn before_each_end(cases: &[(Period, &str, &str, &str)], check: impl AsyncFn((Period, &str, &str, &str))) {
    if let Ok(index) = env::var(CASE) {
        return check(cases[index.parse::<usize>().unwrap()]).await;
    }
    let start = |(index, case): (usize, &(Period, &str, &str, &str))| {
        let mut command = Command::new(env::current_exe().unwrap());
        command.args(["--exact", std::thread::current().name().unwrap()]).env(CASE, index.to_string());
        command.envs(clock_before(case.2)?).stdout(std::process::Stdio::piped()).spawn().ok()
    };
    for child in Vec::from_iter(cases.iter().enumerate().map_while(start)) {
        let output = child.wait_with_output().unwrap();
        assert!(String::from_utf8_lossy(&output.stdout).contains("ok. 1 passed"), "{output:?}");
    }
}

#[tokio::test]
async fn a_local_budget_starts_again_by_the_clock_of_its_process() {
    before_each_end(&CASES, async |case| assert_starts_again(Budget::new(), case).await).await;
}

#[tokio::test]
async fn what_a_budget_starts_from_belongs_to_the_period_in_which_it_is_made() {
    before_each_end(&CASES[3..], async |(period, zone, ..)| {
        let spent = |budget: Budget| budget.usd(LIMIT).spent_usd(LIMIT).spent_tokens(7).spent_calls(7);
        let budgets = [
            spent(Budget::new().per(period).time_zone(zone)),
            spent(Budget::new().per(period)).time_zone(zone),
            spent(Budget::new().time_zone(zone)).per(period),
        ];
        tokio::time::sleep(UNTIL_AFTER_THE_END).await;
        assert_eq!(budgets.map(|budget| (budget.spent(), budget.reached())), [(); 3].map(|()| Default::default()));
    })
    .await;
}

#[tokio::test]
async fn a_bill_replaces_the_estimate_that_was_the_first_charge_of_a_period() {
    before_each_end(&CASES[3..], async |(period, zone, ..)| {
        let budgets = [(); 2].map(|()| Budget::new().usd(LIMIT).per(period).time_zone(zone));
        let queue = ChatLayer::new().layer(Biller::slow(Reply::Queued, UNTIL_AFTER_THE_END));
        let usage = json!({"input_tokens": TOKENS, "output_tokens": TOKENS});
        let done = ok(json!({"id": "reply_0", "model": "gpt-4o", "status": "completed", "usage": usage}));
        let poll = Request::get(format!("{RESPONSES_URL}/reply_0")).body(Default::default()).unwrap();
        let calls = async {
            fetch(queue, background_request()).await.unwrap();
            assert!(budgets.iter().all(|budget| budget.spent().estimated_usd > 0.0));
            fetch(ChatLayer::new().layer(Provider::in_turn([done])), poll).await.unwrap();
        };
        scope(&budgets[0]).budget(budgets[1].clone()).run(calls).await;
        assert_eq!(budgets.map(|budget| (budget.spent().usd, budget.spent().tokens)), [(ONE_CALL, 2 * TOKENS); 2]);
    })
    .await;
}
