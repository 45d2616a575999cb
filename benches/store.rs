//! The time that a stored budget adds to a call, beside a bare `PING`, and the calls a second that it lets through.
//! It starts the `valkey-server` or `redis-server` that is on the `PATH`, on loopback.
//!
//! `cargo bench --all-features --bench store`
//!
//! `docs/performance.md` has the method.

#[allow(dead_code, reason = "no server is stopped or clustered here")]
#[path = "../tests/store/server.rs"]
mod server;
mod support;

use std::{
    cell::RefCell,
    env,
    process::ExitCode,
    rc::Rc,
    sync::mpsc,
    thread,
    time::{Duration, Instant},
};

use futures_util::future::{join_all, try_join_all};
use serde_json::Value;
use server::Server;
use support::{
    provider::{Provider, drain},
    timing::{Batch, Figure, Probe, measure},
    workloads,
};
use tokio::{runtime, task::LocalSet};
use tower::{Layer, ServiceExt};
use tower_genai::{Budget, BudgetStore, ChatLayer, Config, Period, Scope, WaitingChatLayer};

const LATENCY_ROUNDS: usize = 201;
const RATE_ROUNDS: usize = 9;
const CALLS_AT_ONCE: usize = 250;
const CALLS_IN_A_ROUND: usize = 20_000;
const TENANTS: usize = 10_000;
const USD_A_CALL: f64 = 0.001;
/// No call of the run waits for room.
const LIMIT_USD: f64 = 1e6;

/// Where the budget of each call is kept.
#[derive(Clone, Copy)]
enum Keeper {
    Process,
    Store { keys: usize },
}

/// An application with one client, on one thread, and its own count of the calls under each stored budget.
struct App {
    runtime: runtime::Runtime,
    provider: Provider,
    llm: <WaitingChatLayer as Layer<Provider>>::Service,
    local: Budget,
    store: BudgetStore,
    calls_by_tenant: RefCell<Vec<u64>>,
}

fn main() -> ExitCode {
    // `cargo test --all-targets` runs this too, unoptimised and without the flag.
    if !env::args().any(|arg| arg == "--bench") {
        return ExitCode::SUCCESS;
    }
    let Some(server) = Server::start() else { return ExitCode::FAILURE };
    let info: String = server.query(&["INFO", "server"]);
    let version = |name| Some(format!("{name} {}", field(&info, &format!("{name}_version:"))?));
    println!("The server is {}.", version("valkey").or_else(|| version("redis")).expect("a version"));

    let app = Rc::new(App::new(&server));
    print_latency(&app, &server);
    print_rates(&app, &server);
    println!("\nThe store has the calls, tokens and dollars of all {} calls, and no hold.", app.check_sums(&server));
    ExitCode::SUCCESS
}

fn print_latency(app: &Rc<App>, server: &Server) {
    let added = |label, time: fn(&App, Keeper, usize) -> Duration| {
        let side = |keeper| {
            let app = Rc::clone(app);
            Batch { cycle: 1, run: Box::new(move |calls| time(&app, keeper, calls)) }
        };
        Probe::added(label, side(Keeper::Store { keys: 1 }), side(Keeper::Process))
    };
    let mut probes = [
        Probe::total("a bare `PING`", by_the_clock(pinger(server))),
        Probe::total("a `PING` handed to another thread", by_the_clock(on_another_thread(pinger(server)))),
        added("admission, with the last call settled", App::time_apart),
        added("admission, straight after the last call", App::time_in_a_row),
    ];
    let figures = measure(&mut probes, LATENCY_ROUNDS);
    println!("\n| {:<40} | {:>8} | {:>16} | {:>8} |", "One at a time", "µs", "Quartiles", "`PING`s");
    println!("|---|--:|--:|--:|");
    for figure in &figures {
        println!("| {:<40} | {figure} | {:>8.2} |", figure.label, figure.nanos / figures[0].nanos);
    }
    let calls = 2_000;
    let Scripts { runs, micros } = Scripts::during(server, || _ = app.time_in_a_row(Keeper::Store { keys: 1 }, calls));
    let (runs_a_call, micros_a_run) = (runs / calls as f64, micros / runs);
    println!(
        "\nCalls in a row ran {runs_a_call:.2} scripts each, and the server took {micros_a_run:.1} µs for a script."
    );
}

/// A blocking connection, which is the least that a round trip can take.
fn pinger(server: &Server) -> impl FnMut() + Send + use<> {
    let mut connection = redis::Client::open(server.url()).and_then(|it| it.get_connection()).expect("a connection");
    move || redis::cmd("PING").exec(&mut connection).expect("a PONG")
}

/// A store talks to its server from a thread of its own, so this shows what waking that thread and the caller costs.
fn on_another_thread(mut work: impl FnMut() + Send + 'static) -> impl FnMut() {
    let ((ask, asked), (answer, answered)) = (mpsc::channel(), mpsc::channel());
    thread::spawn(move || {
        for () in asked {
            work();
            answer.send(()).expect("a caller that waits");
        }
    });
    move || ask.send(()).ok().and_then(|()| answered.recv().ok()).expect("a thread that answers")
}

/// `Batch::new` takes the thread's CPU time, which leaves out waiting.
fn by_the_clock(mut call: impl FnMut() + 'static) -> Batch {
    let run = move |calls| {
        let start = Instant::now();
        (0..calls).for_each(|_| call());
        start.elapsed()
    };
    Batch { cycle: 1, run: Box::new(run) }
}

fn print_rates(app: &Rc<App>, server: &Server) {
    let mut sides = [
        ("a local budget", Keeper::Process),
        ("one key", Keeper::Store { keys: 1 }),
        ("10,000 keys", Keeper::Store { keys: TENANTS }),
    ]
    .map(|(label, keeper)| (label, keeper, Vec::new(), Scripts::default()));
    // This warms each side up, and makes every key.
    sides.iter().for_each(|&(_, keeper, ..)| _ = app.time_at_once(keeper));
    for round in 0..RATE_ROUNDS {
        for place in 0..sides.len() {
            let (_, keeper, samples, total) = &mut sides[(round + place) % sides.len()];
            let time_a_call = || app.time_at_once(*keeper).as_nanos() as f64 / CALLS_IN_A_ROUND as f64;
            let scripts = Scripts::during(server, || samples.push(time_a_call()));
            *total = Scripts { runs: total.runs + scripts.runs, micros: total.micros + scripts.micros };
        }
    }
    println!("\n| {CALLS_AT_ONCE} calls at once | Calls a second | Quartiles | Scripts a call | Server's µs a call |");
    println!("|---|--:|--:|--:|--:|");
    for (label, _, samples, scripts) in sides {
        let Figure { nanos, quartiles: [fast, slow], .. } = Figure::new(label, samples);
        let [median, low, high] = [nanos, slow, fast].map(|nanos| 1e9 / nanos);
        let [runs, micros] = [scripts.runs, scripts.micros].map(|sum| sum / (RATE_ROUNDS * CALLS_IN_A_ROUND) as f64);
        println!("| {label:<17} | {median:>14.0} | {low:>6.0} to {high:>6.0} | {runs:>6.3} | {micros:>6.1} |");
    }
}

impl App {
    fn new(server: &Server) -> Self {
        let runtime = runtime::Builder::new_current_thread().build().expect("a runtime");
        let provider = Provider::new(&workloads::small());
        let layer = ChatLayer::new().config(Config::new().price(|_| Some(USD_A_CALL))).waiting();
        Self {
            llm: layer.layer(provider.clone()),
            local: Budget::new().usd(LIMIT_USD).per(Period::Month),
            // By default, calls go on for a while without a store that is down, and those would be timed too.
            store: runtime.block_on(server.connect()).while_down(Budget::new().calls(0)),
            calls_by_tenant: RefCell::new(vec![0; TENANTS]),
            runtime,
            provider,
        }
    }

    async fn call(&self, keeper: Keeper, number: usize) {
        let budget = match keeper {
            Keeper::Process => self.local.clone(),
            Keeper::Store { keys } => {
                self.calls_by_tenant.borrow_mut()[number % keys] += 1;
                allowance(&self.store, number % keys)
            }
        };
        let call = async {
            let Ok(response) = self.llm.clone().oneshot(self.provider.current().http_request()).await;
            assert_eq!(response.status(), 200, "a call was refused");
            drain(response.into_body());
        };
        Scope::new().budget(budget).run(call).await;
    }

    /// Each call is settled before the next starts, outside the time.
    fn time_apart(&self, keeper: Keeper, calls: usize) -> Duration {
        (0..calls).map(|_| self.time_in_a_row(keeper, 1)).sum()
    }

    /// Each call may have to wait for the round trip that settles the one before.
    fn time_in_a_row(&self, keeper: Keeper, calls: usize) -> Duration {
        self.runtime.block_on(async {
            let start = Instant::now();
            for number in 0..calls {
                self.call(keeper, number).await;
            }
            let time = start.elapsed();
            self.store.flush().await.expect("a flush");
            time
        })
    }

    /// The time runs until the store has the last call's charge.
    fn time_at_once(self: &Rc<Self>, keeper: Keeper) -> Duration {
        let (tasks, start) = (LocalSet::new(), Instant::now());
        let caller = |first| {
            let app = Rc::clone(self);
            tasks.spawn_local(async move {
                for number in (first..CALLS_IN_A_ROUND).step_by(CALLS_AT_ONCE) {
                    app.call(keeper, number).await;
                }
            })
        };
        tasks.block_on(&self.runtime, try_join_all((0..CALLS_AT_ONCE).map(caller))).expect("every call");
        self.runtime.block_on(self.store.flush()).expect("a flush");
        start.elapsed()
    }

    /// Reads every budget as another process would, and gives the number of calls.
    fn check_sums(&self, server: &Server) -> u64 {
        let reply: Value = serde_json::from_slice(&self.provider.current().reply.bytes()).expect("a JSON reply");
        let tokens_a_call = reply["usage"]["total_tokens"].as_u64().expect("the reply's usage");
        let reader = self.runtime.block_on(server.connect());
        let fetches = (0..TENANTS).map(async |tenant| allowance(&reader, tenant).fetch().await.expect("a balance"));
        let (sums, made) = (self.runtime.block_on(join_all(fetches)), self.calls_by_tenant.borrow());
        for (tenant, (spent, &calls)) in sums.iter().zip(&*made).enumerate() {
            let counts = (spent.calls, spent.tokens, spent.calls_in_flight, spent.held_tokens);
            assert_eq!(counts, (calls, calls * tokens_a_call, 0, 0), "tenant {tenant}");
            assert!((spent.usd - calls as f64 * USD_A_CALL).abs() < 1e-9, "tenant {tenant}: {spent:?}");
        }
        made.iter().sum()
    }
}

fn allowance(store: &BudgetStore, tenant: usize) -> Budget {
    store.budget(format!("tenant:{tenant}")).usd(LIMIT_USD).per(Period::Month)
}

/// How often the server ran the store's script, and for how long, by its own count.
#[derive(Default)]
struct Scripts {
    runs: f64,
    micros: f64,
}

impl Scripts {
    fn during(server: &Server, work: impl FnOnce()) -> Self {
        server.query::<()>(&["CONFIG", "RESETSTAT"]);
        work();
        let info: String = server.query(&["INFO", "commandstats"]);
        let stats = field(&info, "cmdstat_evalsha:").expect("a run of the script");
        let number = |name| field(&stats.replace(',', "\n"), name).and_then(|it| it.parse().ok()).expect("a number");
        Self { runs: number("calls="), micros: number("usec=") }
    }
}

fn field<'a>(lines: &'a str, prefix: &str) -> Option<&'a str> {
    lines.lines().find_map(|line| line.strip_prefix(prefix))
}
