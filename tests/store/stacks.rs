//! Each way of making a call, under a stored budget.

use std::time::Duration;

use futures_util::future::join_all;
use tower::{BoxError, Layer, ServiceBuilder};
use tower_genai::{
    Budget, BudgetLayer, ChatLayer, ModelCall, Period, Scope,
    model::{ModelResponse, Usage},
    usage::Limit,
};

use crate::{
    biller::*,
    rules::{call, open_stream, scope},
    server::Server,
    support::*,
};

fn describe() -> Result<(), BoxError> {
    ModelCall::current().response(ModelResponse::default().usage(Usage::new(TOKENS, TOKENS)));
    Ok(())
}

/// Makes calls until one is refused, each under a new handle of the budget, and checks the store's sum.
pub(crate) async fn assert_four_are_served(server: &Server, name: &str, call: impl AsyncFn() -> Result<(), BoxError>) {
    let store = server.connect().await;
    let budget = || store.budget(name).usd(LIMIT);
    let refusal = until_refused(async || without_hanging(scope(&budget()).run(call())).await).await;
    let spent = budget().fetch().await.unwrap();
    assert_eq!((refusal.limit, spent.calls, spent.calls_in_flight, spent.held_usd), (Limit::Usd(LIMIT), 4, 0, 0.0));
    assert_usd(spent.usd, LIMIT);
}

#[tokio::test]
async fn described_calls_and_stacked_layers_count_once() {
    let Some(server) = Server::start() else { return };
    let model = || ModelCall::chat("openai", "gpt-4o");
    assert_four_are_served(&server, "async", async || model().run(async { describe() }).await).await;
    assert_four_are_served(&server, "sync", async || model().run_sync(describe)).await;

    let stacked =
        || (BudgetLayer::new(), ChatLayer::new().waiting(), ChatLayer::new()).layer(Biller::usual(Reply::Whole));
    let ask = async || fetch(stacked(), usual_request()).await.map(drop);
    assert_four_are_served(&server, "stacked", ask).await;
    assert_four_are_served(&server, "around", async || model().run(ask()).await).await;
}

#[tokio::test]
async fn stacked_layers_keep_to_the_allowance_for_an_outage() {
    let Some(mut server) = Server::start() else { return };
    let stores = [server.connect().await, server.connect().await, server.connect().await];
    server.kill();
    let allowances = [Budget::new().usd(LIMIT), Budget::new().calls(4), Budget::new().tokens(7 * TOKENS)];
    for (store, allowance) in stores.into_iter().zip(allowances) {
        let (budget, biller) = (store.while_down(allowance.clone()).budget("tenant"), Biller::usual(Reply::Whole));
        let llm = (BudgetLayer::new(), ChatLayer::new().waiting(), ChatLayer::new()).layer(biller.clone());
        let ask = async || ModelCall::chat("openai", "gpt-4o").run(fetch(llm.clone(), usual_request())).await;
        let refusal = until_refused(async || without_hanging(scope(&budget).run(ask())).await).await;
        assert!(matches!(refusal.limit, Limit::StoreDown(_)) && holds_nothing(&allowance), "{refusal}");
        assert_eq!(biller.calls(), 4);
    }
}

#[tokio::test]
async fn an_allowance_for_an_outage_that_is_also_around_the_call_holds_it_once() {
    let Some(mut server) = Server::start() else { return };
    let (local, biller) = (Budget::new().usd(LIMIT), Biller::usual(Reply::Whole));
    let stored = server.connect().await.while_down(local.clone()).budget("tenant");
    server.kill();
    scope(&stored).run(call(&biller, &local)).await.unwrap();
    assert!(holds_nothing(&local) && local.spent().calls == 1, "{local:?}");
}

#[tokio::test]
async fn any_number_of_handles_can_be_fetched_at_once() {
    let Some(server) = Server::start() else { return };
    let store = server.connect().await;
    call(&Biller::usual(Reply::Whole), &store.budget("tenant")).await.unwrap();
    let handles = Vec::from_iter((0..1_500).map(|_| store.budget("tenant")));
    let mut fetches = Box::pin(tokio::task::unconstrained(join_all(handles.iter().map(Budget::fetch))));
    server.signal("STOP");
    assert!(futures_util::poll!(&mut fetches).is_pending());
    server.signal("CONT");
    assert!(fetches.await.into_iter().all(|spent| spent.unwrap().tokens == 2 * TOKENS));
}

#[tokio::test]
async fn a_buffer_with_its_context_carried_asks_the_store() {
    let Some(server) = Server::start() else { return };
    let buffer = tower_genai::CarryContextLayer::new(tower::buffer::BufferLayer::new(8));
    let llm = ServiceBuilder::new().layer(BudgetLayer::new()).layer(buffer).layer(ChatLayer::new().waiting());
    let llm = llm.service(Biller::usual(Reply::Whole));
    assert_four_are_served(&server, "buffer", async || fetch(llm.clone(), usual_request()).await.map(drop)).await;
}

#[tokio::test]
async fn a_stack_that_cannot_ask_says_what_to_do() {
    let Some(server) = Server::start() else { return };
    let (store, other, biller) = (server.connect().await, server.connect().await, Biller::usual(Reply::Whole));
    let plain = (BudgetLayer::new(), ChatLayer::new()).layer(biller.clone());
    let refusals = [
        (scope(&store.budget("a")).run(fetch(plain, usual_request())).await.map(drop), "`ChatLayer::new().waiting()`"),
        (scope(&other.budget("b")).run(call(&biller, &store.budget("a"))).await, "in two stores"),
        (call(&biller, &store.budget("a").spent_tokens(5)).await, "starts from what its store has"),
    ];
    for (result, advice) in refusals {
        let refusal = refusal(result);
        assert!(refusal.to_string().contains(advice) && refusal.retry_after().is_none(), "{refusal}");
    }
    assert_eq!((biller.calls(), store.budget("a").fetch().await.unwrap().tokens), (0, 0));
}

#[tokio::test]
async fn local_and_stored_budgets_nest() {
    let Some(server) = Server::start() else { return };
    let store = server.connect().await;
    for (name, local, stored) in [("local is tighter", LIMIT, 10.0), ("stored is tighter", 10.0, LIMIT)] {
        let (local, biller) = (Budget::new().usd(local), Biller::slow(Reply::Whole, Duration::from_millis(10)));
        let both = async || Scope::new().budget(store.budget(name).usd(stored)).run(call(&biller, &local)).await;
        join_all((0..50).map(|_| both())).await;
        assert_eq!((biller.calls(), local.spent().calls), (4, 4));
        assert_eq!(store.budget(name).fetch().await.unwrap(), local.spent());
        assert!(holds_nothing(&local), "{local:?}");
    }
}

#[tokio::test]
async fn two_handles_of_one_budget_count_a_call_once_and_both_limit_it() {
    let Some(server) = Server::start() else { return };
    let store = server.connect().await;
    for (name, outer, inner) in [("inner", 1_000_000, 2), ("outer", 4 * TOKENS, 100)] {
        let (outer, inner, biller) =
            (store.budget(name).tokens(outer), store.budget(name).calls(inner), Biller::usual(Reply::Whole));
        until_refused(async || scope(&outer).run(call(&biller, &inner)).await).await;
        assert_eq!((biller.calls(), store.budget(name).fetch().await.unwrap().tokens), (2, 4 * TOKENS));
    }
}

#[tokio::test]
async fn a_call_that_is_dropped_at_any_moment_leaves_no_hold() {
    let Some(server) = Server::start() else { return };
    let (store, mut random) = (server.connect().await, fastrand::Rng::with_seed(7));
    let (stored, local) = (store.budget("a").tokens(10_000_000), Budget::new().usd(1_000.0));
    let biller = Biller::slow(Reply::Whole, Duration::from_secs(3_600));
    for _ in 0..200 {
        let mut call = Box::pin(scope(&stored).run(call(&biller, &local)));
        for _ in 0..random.u8(1..4) {
            assert!(futures_util::poll!(&mut call).is_pending());
            std::thread::sleep(Duration::from_micros(random.u64(0..400)));
        }
    }
    // A grant that was on its way is given back after the first read.
    stored.fetch().await.unwrap();
    assert_eq!(stored.fetch().await.unwrap(), local.spent());
    assert!(holds_nothing(&stored) && (1..200).contains(&local.spent().calls), "{stored:?}");
}

#[tokio::test]
async fn a_call_that_waits_in_one_process_is_not_overtaken_from_another() {
    let Some(server) = Server::start() else { return };
    let [first, second] = [server.connect().await, server.connect().await].map(|store| store.budget("a").usd(ONE_CALL));
    let (stream, biller) = (open_stream(&first).await, Biller::usual(Reply::Whole));
    let early = call(&biller, &second);
    let late = async {
        tokio::time::sleep(Duration::from_millis(500)).await;
        drop(stream);
        call(&biller, &first).await
    };
    let (early, late) = tokio::join!(early, late);
    assert!(early.is_ok() && refusal(late).retry_after().is_none());
}

#[tokio::test]
async fn a_long_queue_for_a_rate_does_not_keep_a_call_that_another_budget_refuses() {
    let Some(server) = Server::start() else { return };
    let (store, biller) = (server.connect().await, Biller::usual(Reply::Whole));
    let pace = store.budget("pace").calls(1).per(Period::Minute);
    scope(&store.budget("spent")).run(call(&biller, &pace)).await.unwrap();
    let _stream = open_stream(&server.connect().await.budget("busy")).await;
    let mut waiting = Box::pin(join_all((0..20).map(|_| call(&biller, &pace))));
    assert!(tokio::time::timeout(Duration::from_millis(300), &mut waiting).await.is_err());

    let (spent, busy) = (store.budget("spent").calls(1), store.budget("busy").calls_in_flight(1));
    for (budget, limit) in [(spent, Limit::Calls(1)), (busy, Limit::CallsInFlight(1))] {
        let refused = tokio::time::timeout(Duration::from_secs(10), scope(&budget).run(call(&biller, &pace)));
        assert_eq!(refusal(refused.await.expect("the call waited")).limit, limit);
    }
}

#[tokio::test]
async fn calls_wait_in_order_for_a_limit_that_only_the_store_knows() {
    let Some(server) = Server::start() else { return };
    let (store, biller) = (server.connect().await, Biller::usual(Reply::Whole));
    let pace = || store.budget("pace").per(Period::Minute);
    pace().set_tokens(20_000);
    let _stream = open_stream(&pace()).await;
    let llm = (BudgetLayer::new(), ChatLayer::new().waiting()).layer(biller.clone());
    let mut large = Box::pin(scope(&pace()).run(fetch(llm, request_with(serde_json::json!({"max_tokens": 19_000})))));
    assert!(tokio::time::timeout(Duration::from_millis(300), &mut large).await.is_err());

    let small = async { join_all((0..20).map(async |_| call(&biller, &pace()).await)).await };
    assert!(tokio::time::timeout(Duration::from_secs(1), small).await.is_err());
    assert_eq!(biller.calls(), 0);
}

#[tokio::test]
async fn many_overloaded_processes_do_not_all_leave_the_room_of_a_rate_to_each_other() {
    let Some(server) = Server::start() else { return };
    let billing = |output| Biller::new(move |_| Plan { reply: Reply::Whole, input: 1, output, delay: Duration::ZERO });
    // The rate never has room for two holds, and refills five of these bills a second.
    let (biller, body) = (billing(200), serde_json::json!({"max_tokens": 39_000, "messages": []}));
    let mut paces = Vec::new();
    for _ in 0..6 {
        let pace = server.connect().await.budget("pace").tokens(60_000).per(Period::Minute);
        paces.push(pace.max_wait(Duration::from_secs(2)));
    }
    call(&billing(21_000), &paces[0]).await.unwrap();
    let ask = async |number: u32| {
        tokio::time::sleep(Duration::from_millis(17) * number).await;
        let llm = (BudgetLayer::new(), ChatLayer::new().waiting()).layer(biller.clone());
        _ = scope(&paces[number as usize % 6]).run(fetch(llm, request_with(body.clone()))).await;
        biller.calls()
    };
    let served_by_then = without_hanging(join_all((0..600).map(ask))).await;
    // This call ends after ten seconds, while every process still has a queue.
    assert!(served_by_then[470] >= 25, "{}", served_by_then[470]);
}

#[cfg(feature = "otlp")]
#[tokio::test]
async fn the_shutdown_of_telemetry_settles_what_was_spent() {
    use tower_genai::{
        BudgetStore, Telemetry,
        usage::store::{Backend, Redis, Request, Response},
    };

    struct Slow(Redis);

    impl Backend for Slow {
        fn name(&self) -> String {
            self.0.name()
        }

        fn exchange(&mut self, request: &Request) -> Result<Response, BoxError> {
            std::thread::sleep(Duration::from_millis(300));
            self.0.exchange(request)
        }
    }

    let Some(server) = Server::start() else { return };
    let store = BudgetStore::new(Slow(Redis::open(server.url()).unwrap())).unwrap();
    call(&Biller::usual(Reply::Whole), &store.budget("a")).await.unwrap();
    // With providers of its own, `Telemetry` exports nothing. Other tests' stores may be down, so the result is ignored.
    let builder = Telemetry::builder().tracer_provider(Default::default()).meter_provider(Default::default());
    _ = builder
        .logger_provider(opentelemetry_sdk::logs::SdkLoggerProvider::builder().build())
        .install()
        .unwrap()
        .shutdown()
        .await;
    assert_eq!(server.connect().await.budget("a").fetch().await.unwrap().tokens, 2 * TOKENS);
}
