//! Processes that are killed, and stores that restart, stall or lose their answers.

use std::{
    error::Error,
    sync::{
        Arc,
        atomic::{AtomicU32, Ordering::Relaxed},
    },
    thread,
    time::{Duration, Instant},
};

use tower_genai::{
    Budget, BudgetStore,
    usage::{
        Limit, Spent,
        store::{Backend, Redis, Request, Response},
    },
};

use crate::{
    biller::*,
    provider::{self, Provider},
    replica::{Job, Replica, allowance},
    rules::{call, open_stream},
    server::{Server, signal, wait_until},
};

/// Reads the budget until the store answers and it is as wanted.
async fn eventually(budget: &Budget, is_so: impl Fn(&Spent) -> bool) -> Spent {
    let start = Instant::now();
    loop {
        match budget.fetch().await {
            Ok(spent) if is_so(&spent) => return spent,
            other => assert!(start.elapsed() < Duration::from_secs(60), "{other:?}"),
        }
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
}

/// Checks that the store has the provider's bill exactly, with no estimate and no hold.
async fn assert_exact(server: &Server, provider: &Provider) {
    let spent = allowance(&server.connect().await, "tenant").fetch().await.unwrap();
    assert_usd(spent.usd, provider.usd());
    assert_eq!((spent.calls, spent.tokens), (provider.calls(), provider.calls() * 2 * provider::TOKENS));
    assert_eq!((spent.estimated_usd, spent.held_usd, spent.calls_in_flight, spent.uncounted_calls), (0.0, 0.0, 0, 0));
}

#[tokio::test]
async fn the_holds_of_a_killed_process_become_estimates_and_those_of_a_living_one_stay() {
    let Some(server) = Server::start() else { return };
    let (provider, budget) = (Provider::start(None), allowance(&server.connect().await, "tenant"));
    let job = Job::new(&server, &provider, 10.0, 10);
    let [killed, living] = [(); 2].map(|()| Job { stalls: true, ..job.clone() }.start());
    Replica::finish([job.start()]);
    wait_until("all streams ran", || provider.calls() == 30);
    let before = eventually(&budget, |spent| spent.calls_in_flight == 20).await;
    drop(killed);

    let after = eventually(&budget, |spent| spent.calls_in_flight < 20).await;
    assert_eq!((after.calls, after.calls_in_flight, after.uncounted_calls), (30, 10, 10));
    assert_usd(after.estimated_usd, before.held_usd / 2.0);
    assert_usd(after.usd - after.estimated_usd, 10.0 * price(provider::TOKENS, provider::TOKENS));

    // A process that was only frozen takes back the estimates that it was charged meanwhile.
    let process = living.0.as_ref().unwrap().id();
    signal("STOP", process);
    assert_eq!(eventually(&budget, |spent| spent.calls_in_flight == 0).await.held_usd, 0.0);
    signal("CONT", process);
    assert_eq!(eventually(&budget, |spent| spent.calls_in_flight == 10).await, after);
}

#[tokio::test]
async fn a_store_that_restarts_loses_nothing_and_counts_nothing_twice() {
    // The second store comes back with a snapshot that lacks its last second.
    for appends in ["yes", "no"] {
        let Some(mut server) = Server::start_with(|it| _ = it.args(["--appendonly", appends])) else { return };
        let provider = Provider::start(None);
        let job = Job { gap: Duration::from_millis(25), ..Job::new(&server, &provider, 10.0, 200) };
        let replicas = [(); 3].map(|()| job.start());
        wait_until("the calls were under way", || provider.calls() > 100);
        server.query::<()>(&["SAVE"]);
        wait_until("more were made", || provider.calls() > 220);
        server.kill();
        thread::sleep(Duration::from_millis(500));
        server.restart();

        assert_eq!(Replica::finish(replicas).served, 600);
        assert_exact(&server, &provider).await;
    }
}

#[tokio::test]
async fn no_call_hangs_while_the_store_is_paused_for_thirty_seconds() {
    let Some(server) = Server::start() else { return };
    let provider = Provider::start(None);
    let job = Job { gap: Duration::from_millis(100), ..Job::new(&server, &provider, 10.0, 360) };
    let replicas = [(); 3].map(|()| job.start());
    wait_until("the calls were under way", || provider.calls() > 30);
    server.signal("STOP");
    let before = provider.calls();
    thread::sleep(Duration::from_secs(30));
    let meanwhile = provider.calls() - before;
    server.signal("CONT");

    let report = Replica::finish(replicas);
    println!("{meanwhile} calls in the outage: {report:?}");
    assert!((300..=310).contains(&meanwhile) && provider.calls() > before + meanwhile, "{meanwhile}");
    assert_eq!((report.served, report.store_down), (provider.calls(), 1_080 - provider.calls()));
    assert!(report.longest_call < Duration::from_secs(15), "{report:?}");
    assert_exact(&server, &provider).await;
}

#[tokio::test]
async fn an_outage_allows_what_the_user_chose_and_names_the_store() {
    for (while_down, served) in [(Budget::new().usd(LIMIT), 4), (Budget::new().calls(0), 0), (Budget::new(), 150)] {
        let Some(mut server) = Server::start() else { return };
        let (store, biller) = (server.connect().await.while_down(while_down), Biller::usual(Reply::Whole));
        server.kill();
        let budget = || store.budget("tenant").usd(100.0);
        for _ in 0..served {
            call(&biller, &budget()).await.unwrap();
        }
        if served < 150 {
            let refusal = refusal(call(&biller, &budget()).await);
            assert!(matches!(refusal.limit, Limit::StoreDown(_)) && refusal.retry_after().is_some());
            let expected = format!(
                r#"the budget "tenant" of scope refused a model call: the budget store 127.0.0.1:{} "#,
                server.port
            );
            assert!(refusal.to_string().starts_with(&expected), "{refusal}");
        }
        budget().fetch().await.unwrap_err();

        server.restart();
        store.flush().await.unwrap();
        call(&biller, &budget()).await.unwrap();
        assert_usd(budget().fetch().await.unwrap().usd, biller.usd());
    }
}

#[tokio::test]
async fn a_budget_that_was_spent_stays_spent_in_an_outage() {
    let Some(mut server) = Server::start() else { return };
    let (budget, biller) = (server.connect().await.budget("tenant").usd(LIMIT), Biller::usual(Reply::Whole));
    until_refused(async || call(&biller, &budget).await).await;
    server.kill();
    assert_eq!(refusal(call(&biller, &budget).await).limit, Limit::Usd(LIMIT));
}

/// Notes the most changes that any request has had.
struct Measured(Redis, Arc<AtomicU32>);

impl Backend for Measured {
    fn name(&self) -> String {
        self.0.name()
    }

    fn exchange(&mut self, request: &Request) -> Result<Response, Box<dyn Error + Send + Sync>> {
        self.1.fetch_max(request.changes.len() as u32, Relaxed);
        self.0.exchange(request)
    }
}

#[tokio::test]
async fn a_long_outage_leaves_little_to_settle() {
    let Some(mut server) = Server::start() else { return };
    let (most, biller) = (Arc::new(AtomicU32::new(0)), Biller::slow(Reply::Whole, Duration::from_millis(20)));
    let store = BudgetStore::new(Measured(Redis::open(server.url()).unwrap(), Arc::clone(&most))).unwrap();
    let store = store.while_down(Budget::new());
    server.kill();
    for _ in 0..100 {
        call(&biller, &store.budget("tenant")).await.unwrap();
    }
    server.restart();
    store.flush().await.unwrap();
    assert_usd(store.budget("tenant").fetch().await.unwrap().usd, biller.usd());
    assert_eq!(most.load(Relaxed), 1);
}

/// Applies every request, and loses the answer to every third.
struct Lossy(Redis, Arc<AtomicU32>);

impl Backend for Lossy {
    fn name(&self) -> String {
        self.0.name()
    }

    fn exchange(&mut self, request: &Request) -> Result<Response, Box<dyn Error + Send + Sync>> {
        let response = self.0.exchange(request)?;
        if self.1.fetch_add(1, Relaxed) % 3 == 2 { Err("the answer was lost".into()) } else { Ok(response) }
    }
}

#[tokio::test]
async fn a_request_whose_answer_is_lost_is_applied_once() {
    let Some(server) = Server::start() else { return };
    let (requests, biller) = (Arc::new(AtomicU32::new(0)), Biller::slow(Reply::Whole, Duration::from_millis(70)));
    let store = BudgetStore::new(Lossy(Redis::open(server.url()).unwrap(), Arc::clone(&requests))).unwrap();
    let budget = store.budget("tenant").usd(100.0);
    let stream = open_stream(&budget).await;
    for _ in 0..20 {
        call(&biller, &budget).await.unwrap();
        budget.credit_usd(0.001).unwrap();
    }
    store.flush().await.unwrap();

    let spent = server.connect().await.budget("tenant").fetch().await.unwrap();
    assert!(requests.load(Relaxed) > 9);
    assert_usd(spent.usd, biller.usd() - 0.02);
    assert_eq!((spent.calls, spent.calls_in_flight), (21, 1));
    drop(stream);
}

/// Answers only the requests that are about no budget.
struct Hollow(Redis);

impl Backend for Hollow {
    fn name(&self) -> String {
        self.0.name()
    }

    fn exchange(&mut self, request: &Request) -> Result<Response, Box<dyn Error + Send + Sync>> {
        if request.budgets.is_empty() { self.0.exchange(request) } else { Err("it is broken".into()) }
    }
}

#[tokio::test]
async fn a_store_that_only_seems_to_return_gives_no_new_allowance() {
    let Some(server) = Server::start() else { return };
    let store =
        BudgetStore::new(Hollow(Redis::open(server.url()).unwrap())).unwrap().while_down(Budget::new().calls(1));
    let biller = Biller::usual(Reply::Rejected(400));
    for _ in 0..2 {
        store.budget("tenant").fetch().await.unwrap_err();
    }
    for _ in 0..15 {
        _ = call(&biller, &store.budget("tenant")).await;
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
    assert_eq!(biller.calls(), 1);
}

#[tokio::test]
async fn the_first_process_back_from_a_long_outage_charges_no_other_its_holds() {
    let Some(server) = Server::start() else { return };
    let (provider, budget) = (Provider::start(None), allowance(&server.connect().await, "tenant"));
    let other = Job { stalls: true, ..Job::new(&server, &provider, 10.0, 2) }.start();
    wait_until("the streams ran", || provider.calls() == 2);
    signal("STOP", other.0.as_ref().unwrap().id());
    server.signal("STOP");
    budget.fetch().await.unwrap_err();
    tokio::time::sleep(Duration::from_secs(15)).await;
    server.signal("CONT");
    let spent = eventually(&budget, |_| true).await;
    assert_eq!((spent.calls_in_flight, spent.estimated_usd), (2, 0.0));
}

#[tokio::test]
async fn a_cluster_is_reached_when_the_node_in_the_url_has_gone() {
    let Some(mut nodes) = Server::cluster() else { return };
    nodes.iter().for_each(|node| node.query(&["CONFIG", "SET", "cluster-require-full-coverage", "no"]));
    let stores = futures_util::future::join_all(nodes.iter().map(Server::connect)).await;
    let owner = nodes.iter().position(|node| node.query::<u64>(&["DBSIZE"]) > 0).unwrap();
    let (gone, biller) = ((owner + 1) % 3, Biller::usual(Reply::Whole));
    nodes[gone].kill();
    // A pause makes the process give up its connections.
    nodes[owner].signal("STOP");
    call(&biller, &stores[gone].budget("tenant")).await.unwrap();
    thread::sleep(Duration::from_secs(8));
    nodes[owner].signal("CONT");
    assert_eq!(eventually(&stores[gone].budget("tenant"), |spent| spent.calls > 0).await.tokens, 2 * TOKENS);
}
