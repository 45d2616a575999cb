//! The rules of a budget. Each test runs once with a local budget, and once with a stored one.

use std::{
    sync::{Arc, Mutex, mpsc},
    time::{Duration, Instant, SystemTime},
};

use futures_util::{future::join_all, poll};
use serde_json::{Value, json};
use tower::{BoxError, Layer, ServiceExt};
use tower_genai::{
    Agent, Budget, BudgetLayer, ChatLayer, Config, ModelCall, Period, Scope,
    usage::{Limit, Spent},
};

use crate::{biller::*, server::Server, support::*};

pub(crate) fn scope(budget: &Budget) -> Scope {
    Scope::new().config(priced(Config::new())).budget(budget.clone())
}

async fn call_with(biller: &Biller, budget: &Budget, members: Value) -> Result<(), BoxError> {
    let llm = (BudgetLayer::new(), ChatLayer::new().waiting()).layer(biller.clone());
    without_hanging(scope(budget).run(async { fetch(llm, request_with(members)).await.map(drop) })).await
}

pub(crate) async fn call(biller: &Biller, budget: &Budget) -> Result<(), BoxError> {
    call_with(biller, budget, json!({})).await
}

/// A call that keeps its hold until it is dropped.
pub(crate) async fn open_stream(budget: &Budget) -> impl Sized + use<> {
    let llm =
        (BudgetLayer::new(), ChatLayer::new().waiting()).layer(Biller::usual(Reply::Stream { usage_after: None }));
    scope(budget).run(llm.oneshot(stream_request())).await.unwrap()
}

/// Queues a background response, and polls it for this usage. Returns what was spent between the two.
async fn bill_late(budget: &Budget, input: u64, output: u64) -> Spent {
    let config = priced(Config::new()).separate_ledger();
    let llm = |reply: Value| {
        let provider = tower::service_fn(move |_| std::future::ready(Ok::<_, BoxError>(json_response(&reply))));
        ChatLayer::new().config(config.clone()).waiting().layer(provider)
    };
    let queued = llm(json!({"id": "resp_1", "model": "gpt-4o", "status": "queued"}));
    Scope::new().budget(budget.clone()).run(fetch(queued, background_request())).await.unwrap();
    let between = budget.fetch().await.unwrap();

    let usage = json!({"input_tokens": input, "output_tokens": output});
    let done = llm(json!({"id": "resp_1", "model": "gpt-4o", "status": "completed", "usage": usage}));
    fetch(done, http::Request::get(format!("{RESPONSES_URL}/resp_1")).body(Default::default()).unwrap()).await.unwrap();
    between
}

fn whole() -> Biller {
    Biller::usual(Reply::Whole)
}

macro_rules! rules {
    ($(async fn $name:ident($new:ident) $body:block)*) => {$(
        mod $name {
            use super::*;

            async fn check($new: impl Fn(&str) -> Budget) $body

            #[tokio::test]
            async fn local() {
                check(|name| Budget::new().name(name)).await;
            }

            #[tokio::test]
            async fn stored() {
                let Some(server) = Server::start() else { return };
                let store = server.connect().await;
                check(|name| store.budget(name)).await;
            }
        }
    )*};
}

rules! {
    async fn at_most_one_of_many_calls_crosses_a_limit(new) {
        let limits = [
            (new("a").usd(LIMIT), Limit::Usd(LIMIT)),
            (new("b").tokens(7 * TOKENS), Limit::Tokens(7 * TOKENS)),
            (new("c").calls(4), Limit::Calls(4)),
        ];
        for (budget, limit) in limits {
            let biller = Biller::slow(Reply::Whole, Duration::from_millis(20));
            let results = join_all((0..100).map(|_| call(&biller, &budget))).await;
            let refusals: Vec<_> = results.into_iter().filter(Result::is_err).map(refusal).collect();
            assert!(refusals.iter().all(|refusal| refusal.limit == limit && refusal.retry_after().is_none()));
            let spent = budget.fetch().await.unwrap();
            assert_eq!((refusals.len(), biller.calls(), spent.calls, spent.tokens), (96, 4, 4, 8 * TOKENS));
            assert_usd(spent.usd, biller.usd());
            assert!(holds_nothing(&budget) && budget.reached() == Some(limit), "{budget:?}");
        }
    }

    async fn a_call_holds_in_all_of_its_budgets_or_in_none(new) {
        let (outer, inner, biller) = (new("outer").usd(10.0), new("inner").calls(1), whole());
        let both = async || Scope::new().budget(outer.clone()).run(call(&biller, &inner)).await;
        both().await.unwrap();
        assert_eq!(refusal(both().await).name(), Some("inner"));
        assert_eq!(outer.fetch().await.unwrap(), inner.fetch().await.unwrap());
        assert_eq!((outer.spent().calls, outer.spent().held_tokens), (1, 0));
    }

    async fn a_hold_is_apart_from_spending_and_a_stopped_call_is_an_estimate(new) {
        let budget = new("a").usd(0.001).max_wait(Duration::from_millis(200));
        let stream = open_stream(&budget).await;
        let spent = budget.fetch().await.unwrap();
        assert!(spent.usd == 0.0 && spent.held_usd > ONE_CALL && spent.calls_in_flight == 1, "{spent:?}");
        let late = refusal(call(&whole(), &budget).await);
        assert_eq!((&late.limit, late.retry_after()), (&Limit::Usd(0.001), Some(Duration::from_secs(1))));

        drop(stream);
        let spent = budget.fetch().await.unwrap();
        assert!(spent.usd > 0.0 && spent.usd == spent.estimated_usd && spent.uncounted_calls == 1, "{spent:?}");
        assert!(holds_nothing(&budget), "{budget:?}");
    }

    async fn a_limit_on_calls_in_flight_makes_no_call_wait(new) {
        let budget = new("a").calls_in_flight(1);
        let stream = open_stream(&budget).await;
        assert_eq!(refusal(call(&whole(), &budget).await).limit, Limit::CallsInFlight(1));
        drop(stream);
        call(&whole(), &budget).await.unwrap();
    }

    async fn a_free_model_passes_a_spent_dollar_limit_and_estimates_can_be_left_out(new) {
        let (budget, biller) = (new("a").usd(0.0), whole());
        refusal(call(&biller, &budget).await);
        let llm = ChatLayer::new().config(Config::new().price(|_| Some(0.0))).waiting().layer(biller.clone());
        Scope::new().budget(budget).run(fetch(llm, usual_request())).await.unwrap();
        assert_eq!(biller.calls(), 1);

        let budget = new("b").usd(0.001).allow_unpriced();
        drop(open_stream(&budget).await);
        assert_eq!((budget.fetch().await.unwrap().usd, budget.reached()), (0.0, None));
    }

    async fn late_usage_replaces_its_estimate(new) {
        let budget = new("a").usd(10.0);
        assert!(bill_late(&budget, 10, 20).await.estimated_usd > 0.0);
        let spent = budget.fetch().await.unwrap();
        assert_usd(spent.usd, price(10, 20));
        assert_eq!((spent.tokens, spent.estimated_usd, spent.calls, spent.uncounted_calls), (30, 0.0, 1, 0));
    }

    async fn a_rate_refills_the_larger_of_an_estimate_and_its_late_bill(new) {
        let estimate = bill_late(&new("sample"), 1, 1).await.tokens;
        for (name, bill) in [("larger", 2 * estimate), ("smaller", estimate / 2)] {
            // It refills a token a second.
            let budget = new(name).tokens(60).per(Period::Minute).max_wait(Duration::ZERO);
            bill_late(&budget, 0, bill).await;
            let owed = refusal(call(&whole(), &budget).await).retry_after().unwrap().as_secs();
            assert!(owed.abs_diff(bill.max(estimate)) < 30, "{owed} tokens for {estimate} and then {bill}");
        }
    }

    async fn a_budget_can_be_raised_credited_set_and_reset(new) {
        let (budget, biller) = (new("a").usd(ONE_CALL).calls(100), whole());
        let serves = async || {
            let before = biller.calls();
            until_refused(async || call(&biller, &budget).await).await;
            biller.calls() - before
        };
        assert_eq!(serves().await, 1);
        budget.set_usd(3.0 * ONE_CALL).unwrap();
        assert_eq!(serves().await, 2);
        budget.credit_usd(ONE_CALL).unwrap();
        assert_eq!(serves().await, 1);
        budget.set_spent_usd(ONE_CALL).unwrap();
        assert_eq!(serves().await, 2);
        budget.fetch().await.unwrap();
        assert_eq!(budget.reset().calls, 6);
        budget.set_calls(2);
        assert_eq!((serves().await, budget.reached()), (2, Some(Limit::Calls(2))));
        assert_eq!(budget.credit_usd(f64::NAN).unwrap_err().setting(), "Budget::credit_usd");
    }

    async fn a_spent_allowance_names_itself_and_its_end_and_never_looks_retryable(new) {
        let budget = new("a \"tenant\"\n").usd(0.0).per(Period::Month).time_zone(" europe/oslo ");
        let llm = ChatLayer::new().waiting().layer(whole());
        let response = scope(&budget).run(llm.oneshot(usual_request())).await.unwrap();
        assert!(response.status() == 402 && !response.headers().contains_key("retry-after"));

        let refusal = refusal(call(&whole(), &budget).await);
        let left = refusal.period_end().unwrap().duration_since(SystemTime::now()).unwrap();
        assert!(refusal.retry_after().is_none() && left.as_secs() <= 32 * 86_400);
        let message = refusal.to_string();
        assert!(message.starts_with(r#"the budget "a \"tenant\"\n" of scope refused a model call: $0 is spent"#));
        assert!(message.ends_with("T23:00:00Z") || message.ends_with("T22:00:00Z"), "{message}");
    }

    async fn a_bad_setting_refuses_every_call_and_is_named(new) {
        let bad = [
            (new("a").per(Period::Day).time_zone("Mars/Olympus"), "Budget::time_zone"),
            (new("b").on_threshold(f64::NAN, |_| {}), "Budget::on_threshold"),
            (new("c").usd(-1.0), "Budget::usd"),
        ];
        for (budget, setting) in bad {
            let Limit::Invalid(error) = refusal(call(&whole(), &budget).await).limit else { panic!("{setting}") };
            assert_eq!(error.setting(), setting);
        }
    }

    async fn a_rate_of_calls_refills_steadily_and_calls_wait_in_order(new) {
        let (budget, biller) = (new("a").calls(240).per(Period::Minute), whole());
        let start = Instant::now();
        let calls = (0..248).map(|number| call_with(&biller, &budget, json!({"user": number, "messages": []})));
        join_all(calls).await.into_iter().for_each(Result::unwrap);
        assert!(start.elapsed() >= Duration::from_millis(1_990));
        let order: Vec<_> = biller.entries().iter().map(|entry| entry.user.as_u64().unwrap()).collect();
        assert_eq!(order[240..], [240, 241, 242, 243, 244, 245, 246, 247]);
    }

    async fn a_small_call_does_not_overtake_a_large_one_unless_that_is_dropped(new) {
        let used = Biller::new(|_| Plan { reply: Reply::Whole, input: 55_000, output: 0, delay: Duration::ZERO });
        let (budget, biller) = (new("a").tokens(60_000).per(Period::Minute), whole());
        call(&used, &budget).await.unwrap();
        let mut large = Box::pin(call_with(&biller, &budget, json!({"max_tokens": 40_000})));
        let mut small = Box::pin(call_with(&biller, &budget, json!({"max_tokens": 1, "messages": [], "user": "small"})));
        assert!(poll!(&mut large).is_pending());
        let both = futures_util::future::select(&mut large, &mut small);
        assert!(tokio::time::timeout(Duration::from_secs(1), both).await.is_err());

        drop(large);
        small.await.unwrap();
        assert_eq!(Vec::from_iter(biller.entries().into_iter().map(|entry| entry.user)), ["small"]);
    }

    async fn a_rate_refuses_at_the_deadline_and_says_when_to_retry(new) {
        let budget = new("pace").calls(2).per(Period::Minute).max_wait(Duration::from_millis(300));
        let biller = whole();
        for _ in 0..2 {
            call(&biller, &budget).await.unwrap();
        }
        let start = Instant::now();
        let refusal = refusal(call(&biller, &budget).await);
        assert!(start.elapsed() >= Duration::from_millis(300) && budget.reached().is_none());
        assert_eq!(refusal.limit, Limit::CallsPerMinute(2));
        assert!((10.0..=30.0).contains(&refusal.retry_after().unwrap().as_secs_f64()), "{refusal}");
        assert!(refusal.to_string().contains(r#""pace" of scope refused a model call: the limit is 2 calls a minute; try"#));
    }

    async fn a_call_larger_than_its_rate_passes_when_the_rate_is_unused(new) {
        let budget = new("a").tokens(100).per(Period::Minute).max_wait(Duration::ZERO);
        call(&whole(), &budget).await.unwrap();
        let refusal = refusal(call(&whole(), &budget).await);
        assert!(refusal.limit == Limit::TokensPerMinute(100) && refusal.retry_after() > Some(Duration::from_secs(600)));
    }

    async fn a_rate_of_zero_is_spent(new) {
        let refusal = refusal(call(&whole(), &new("a").calls(0).per(Period::Minute)).await);
        assert_eq!((refusal.retry_after(), refusal.limit), (None, Limit::Calls(0)));
    }

    async fn each_threshold_alerts_once_until_the_budget_starts_again(new) {
        let ((sender, alerts), biller) = (mpsc::channel(), whole());
        let sender = Arc::new(Mutex::new(sender));
        let budget = [0.5, 0.8, 1.0].into_iter().fold(new("a").usd(LIMIT), |budget, share| {
            let sender = Arc::clone(&sender);
            budget.on_threshold(share, move |reached| sender.lock().unwrap().send(reached.clone()).unwrap())
        });
        let after_a_call = async |expected: usize| {
            call(&biller, &budget).await.unwrap();
            budget.fetch().await.unwrap();
            let due = (0..expected).map(|_| alerts.recv_timeout(Duration::from_secs(30)).unwrap());
            let mut shares = Vec::from_iter(due.chain(alerts.try_iter()).map(|it| (it.share, it.name.unwrap(), it.spent.calls)));
            shares.sort_by(|a, b| a.0.total_cmp(&b.0));
            shares
        };
        for _ in 0..2 {
            assert_eq!(after_a_call(0).await, []);
            assert_eq!(after_a_call(1).await, [(0.5, "a".into(), 2)]);
            budget.credit_usd(ONE_CALL).unwrap();
            assert_eq!(after_a_call(0).await, []);
            assert_eq!(after_a_call(0).await, []);
            assert_eq!(after_a_call(2).await, [(0.8, "a".into(), 5), (1.0, "a".into(), 5)]);
            budget.reset();
        }
    }

    async fn a_described_call_around_a_client_holds_the_size_of_the_request(new) {
        let slow = |_: &Value| Plan { reply: Reply::Whole, input: 30_000, output: 100, delay: Duration::from_millis(20) };
        let (budget, biller) = (new("a").tokens(100_000).calls(5), Biller::new(slow));
        let large = json!({"messages": [{"role": "user", "content": text_of(30_000)}]});
        let described = || ModelCall::chat("openai", "gpt-4o").run(call_with(&biller, &budget, large.clone()));
        scope(&budget).run(join_all((0..12).map(|_| async { described().await }))).await;
        assert!((1..=4).contains(&biller.calls()), "{}", biller.calls());

        let budget = new("b").calls(1);
        let around = ModelCall::chat("openai", "gpt-4o").run(call_with(&biller, &budget, large));
        scope(&budget).run(around).await.unwrap();
    }

    async fn an_unpriced_model_does_not_pass_a_spent_limit(new) {
        let budget = new("a").usd(0.001).allow_unpriced();
        call(&whole(), &budget).await.unwrap();
        assert_eq!(refusal(call_with(&whole(), &budget, json!({"model": "mystery"})).await).limit, Limit::Usd(0.001));
    }

    async fn a_waiting_call_keeps_nobody_out_of_its_other_budgets(new) {
        let (shared, paced, biller) = (Budget::new().calls_in_flight(2), new("a").calls(1).per(Period::Minute), whole());
        call(&biller, &paced).await.unwrap();
        let mut waiting = Vec::from_iter((0..2).map(|_| Box::pin(scope(&shared).run(call(&biller, &paced)))));
        assert!(tokio::time::timeout(Duration::from_millis(500), join_all(&mut waiting)).await.is_err());
        call(&biller, &shared).await.unwrap();
    }

    async fn only_a_wait_for_room_is_measured_and_under_the_name_of_that_budget(new) {
        let (recorder, roomy, full) = (Recorder::new(), new("roomy").usd(100.0), new("full").usd(2.0 * ONE_CALL));
        let (scope, biller) = (Scope::new().config(recorder.config()).budget(roomy), whole());
        scope.clone().run(call(&biller, &new("other").usd(100.0))).await.unwrap();
        let stream = open_stream(&full).await;
        let ending = async move {
            tokio::time::sleep(Duration::from_millis(300)).await;
            drop(stream);
        };
        tokio::join!(scope.run(call(&biller, &full)), ending).0.unwrap();
        let waits = recorder.metric("tower_genai.budget.wait.duration");
        let waits = Vec::from_iter(waits.iter().map(|it| (it.count, json!(it.attributes), it.sum > 0.1)));
        assert_eq!(waits, [(1, json!({"tower_genai.budget.name": "full"}), true)]);
    }

    async fn a_waiting_call_that_nobody_polls_loses_its_place(new) {
        let (budget, biller) = (new("a").usd(2.0 * ONE_CALL), whole());
        let stream = open_stream(&budget).await;
        let mut parked = Box::pin(call(&biller, &budget));
        assert!(tokio::time::timeout(Duration::from_millis(200), &mut parked).await.is_err());
        drop(stream);
        call(&biller, &budget).await.unwrap();
        parked.await.unwrap();
    }

    async fn a_budget_that_is_around_a_call_twice_counts_it_once(new) {
        let (budget, biller) = (new("a").calls(2), whole());
        let twice = async || Agent::new("support").budget(budget.clone()).run(call(&biller, &budget)).await;
        until_refused(twice).await;
        assert_eq!((biller.calls(), budget.fetch().await.unwrap().calls), (2, 2));
    }
}

fn json_response(body: &Value) -> http::Response<http_body_util::Full<bytes::Bytes>> {
    http::Response::builder().header("content-type", "application/json").body(body.to_string().into()).unwrap()
}
