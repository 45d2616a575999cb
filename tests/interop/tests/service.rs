//! The service example as a process, with a real SQLite file.

#[allow(dead_code, reason = "the rest is tested through the process")]
#[path = "../../../examples/support/allowances.rs"]
mod allowances;
#[allow(dead_code, reason = "no server is stopped or clustered here")]
#[path = "../../store/server.rs"]
mod server;
#[path = "../../../examples/support/usage_table.rs"]
mod usage_table;

use std::{
    path::{Path, PathBuf},
    slice,
    sync::mpsc,
    thread,
    time::{Duration, SystemTime},
};

use futures_util::future::try_join_all;
use serde_json::{Value, json};
use tower::BoxError;
use tower_genai::{ChatLayer, Config, GenAiMiddleware, Period, Scope, usage::UsageRecord};

use self::{
    allowances::{LocalBudgets, MAX_LOCAL_TENANTS},
    server::Server,
};
use crate::{TestResult, openai, process::Process, support::*};

const PROGRAM: &str = env!("CARGO_BIN_EXE_interop-service");

struct Service {
    process: Process,
    db: PathBuf,
}

type Row = (String, String, i64, i64, Option<f64>);

impl Service {
    async fn start(name: &str, flags: &[&str], variables: &[(&str, &str)]) -> Result<Self, BoxError> {
        Self::start_on(new_db(name)?, flags, variables).await
    }

    async fn start_on(db: PathBuf, flags: &[&str], variables: &[(&str, &str)]) -> Result<Self, BoxError> {
        let mut command = Process::command(PROGRAM);
        command.arg("--db").arg(&db).args(flags).envs(variables.iter().copied());
        Ok(Self { process: Process::start(command).await?, db })
    }

    async fn ask(&self, tenant: &str) -> reqwest::Result<reqwest::Response> {
        let request =
            reqwest::Client::builder().no_proxy().build()?.post(format!("http://{}/chat", self.process.address));
        request.header("x-tenant", tenant).body("Rain?").send().await
    }

    async fn run(&self, tenant: &str) -> Result<Vec<(String, Value)>, BoxError> {
        events(self.ask(tenant).await?).await
    }

    /// Sends SIGTERM, and gives the spans and the rows.
    async fn terminate(self) -> Result<(Vec<Value>, Vec<Row>), BoxError> {
        Ok((self.process.stop("TERM").await?, rows(&self.db)?))
    }
}

fn rows(db: &Path) -> rusqlite::Result<Vec<Row>> {
    let db = rusqlite::Connection::open(db)?;
    let mut query = db.prepare("SELECT tenant, model, input_tokens, output_tokens, cost_usd FROM usage")?;
    query.query_map([], |row| row.try_into())?.collect()
}

/// A tenant's tokens and dollars with their estimates, which is what a budget counts.
fn counted(db: &Path, tenant: &str) -> rusqlite::Result<(f64, f64)> {
    let query = "
        SELECT total(input_tokens) + total(output_tokens) + total(estimated_input_tokens + estimated_output_tokens),
               total(cost_usd) + total(estimated_cost_usd)
        FROM usage WHERE tenant = ?";
    rusqlite::Connection::open(db)?.query_row(query, [tenant], |row| row.try_into())
}

fn new_db(name: &str) -> std::io::Result<PathBuf> {
    let folder = PathBuf::from(env!("CARGO_TARGET_TMPDIR")).join(name);
    _ = std::fs::remove_dir_all(&folder);
    std::fs::create_dir_all(&folder)?;
    Ok(folder.join("usage.db"))
}

async fn events(response: reqwest::Response) -> Result<Vec<(String, Value)>, BoxError> {
    let text = response.error_for_status()?.text().await?;
    let event = |event: &str| {
        let (name, data) = event.strip_prefix("event: ").unwrap().split_once("\ndata: ").unwrap();
        (name.to_owned(), serde_json::from_str(data).unwrap())
    };
    Ok(text.split_terminator("\n\n").map(event).collect())
}

#[tokio::test]
async fn sigterm_in_the_middle_of_runs_loses_no_answer_row_or_span() -> TestResult {
    let service = Service::start("sigterm", &[], &[]).await?;
    assert_eq!(service.ask(" ").await?.status(), 400);
    let tenants: Vec<_> = (0..20).map(|index| format!("tenant's {index}")).collect();
    let started = try_join_all(tenants.iter().map(|tenant| service.ask(tenant))).await?;
    let ((spans, rows), runs) = tokio::try_join!(service.terminate(), try_join_all(started.into_iter().map(events)))?;

    for (tenant, events) in tenants.iter().zip(runs) {
        let answer: String = events.iter().filter_map(|(_, data)| data["text"].as_str()).collect();
        let (name, done) = events.last().unwrap();
        assert!(answer.ends_with("so bring one.") && name == "done", "{events:?}");

        let own: Vec<_> = rows.iter().filter(|row| row.0 == *tenant && row.1 == "gpt-4o-mini").collect();
        let sum = |count: fn(&Row) -> i64| own.iter().map(|&row| count(row)).sum::<i64>();
        assert_eq!(
            [&done["usage"]["input_tokens"], &done["usage"]["output_tokens"]],
            [sum(|row| row.2), sum(|row| row.3)]
        );
        let cost: f64 = own.iter().map(|row| row.4.unwrap()).sum();
        assert!(own.len() == 2 && cost > 0.0 && (done["cost_usd"].as_f64().unwrap() - cost).abs() < 1e-12);

        let trace: Vec<_> = spans.iter().filter(|span| span["trace"] == done["trace_id"]).collect();
        let parent =
            |span: &Value| trace.iter().find(|parent| parent["id"] == span["parent"]).map(|parent| &parent["name"]);
        let mut edges: Vec<_> = trace.iter().map(|span| json!([span["name"], parent(span), span["tenant"]])).collect();
        edges.sort_by_key(Value::to_string);
        let [chat, tool] =
            ["chat gpt-4o-mini", "execute_tool get_weather"].map(|name| json!([name, "invoke_agent travel", tenant]));
        let (root, agent) = (json!(["POST /chat", null, null]), json!(["invoke_agent travel", "POST /chat", tenant]));
        assert_eq!(edges, [root, chat.clone(), chat, tool.clone(), tool, agent]);
    }
    Ok(())
}

#[tokio::test]
async fn each_run_of_an_agent_that_never_stops_has_a_budget_of_its_own() -> TestResult {
    let call = json!({"index": 0, "id": "c", "function": {"name": "get_weather", "arguments": "{}"}});
    let provider =
        Provider::new(move |request| Ok(openai::reply(request, json!({"tool_calls": [call]}), "tool_calls")));
    let url = format!("http://{}/v1", serve(provider.clone()).await);
    let service = Service::start("budget", &["--budget-tokens", "30"], &[("OPENAI_BASE_URL", &url)]).await?;
    for _ in 0..2 {
        let [(_, error), (_, done)] = events(service.ask("acme").await?).await?.try_into().unwrap();
        assert_eq!(error["type"], "budget_exceeded");
        assert!(error["message"].as_str().unwrap().ends_with("33 tokens are spent, and the limit is 30"));
        assert_eq!((&done["usage"]["input_tokens"], &done["cost_usd"]), (&json!(27), &Value::Null));
    }
    let (spans, rows) = service.terminate().await?;
    assert_eq!((provider.requests().len(), rows.len()), (6, 6));
    assert_eq!(spans.iter().filter(|span| span["tower_genai.agent.finish_reason"] == "budget_exceeded").count(), 2);
    Ok(())
}

#[tokio::test]
async fn a_caller_that_hangs_up_leaves_a_row_that_says_it_is_short_and_has_an_estimate() -> TestResult {
    let provider = Provider::replying(Script::new(chat_events(9, 2)[..2].to_vec()).then_hang());
    let url = format!("http://{}/v1", serve(provider).await);
    let service = Service::start("hang-up", &["--tenant-usd", "1"], &[("OPENAI_BASE_URL", &url)]).await?;
    service.ask("acme").await?.chunk().await?.unwrap();
    let db = service.db.clone();
    let spans = tokio::time::timeout(Duration::from_secs(30), service.process.stop("TERM")).await??;
    assert!(spans.iter().any(|span| span["name"] == "chat gpt-4o-mini"));
    let query = "
        SELECT count(*) FROM usage WHERE tenant = 'acme' AND NOT is_complete AND cost_usd IS NULL
        AND estimated_input_tokens > 0 AND estimated_output_tokens > 0 AND estimated_cost_usd > 0";
    assert_eq!(rusqlite::Connection::open(db)?.query_row(query, [], |row| row.get::<_, i64>(0))?, 1);
    Ok(())
}

/// Users have stored this table, so its text here never changes.
fn first_version_db(name: &str, journal_mode: &str) -> Result<PathBuf, BoxError> {
    let path = new_db(name)?;
    let db = rusqlite::Connection::open(&path)?;
    db.pragma_update(None, "journal_mode", journal_mode)?;
    db.execute_batch(
        "CREATE TABLE usage (
             record_id TEXT NOT NULL, time_unix_ms INTEGER NOT NULL, tenant TEXT, model TEXT, input_tokens INTEGER,
             output_tokens INTEGER, cost_usd REAL, is_complete INTEGER NOT NULL, trace_id TEXT
         );
         INSERT INTO usage VALUES ('a61a438f07dab45abb18e598756c9d76', 1, 'old', 'gpt-4o', 7, 3, 0.5, 1, NULL)",
    )?;
    Ok(path)
}

#[tokio::test]
async fn a_table_of_the_first_version_keeps_its_rows_and_takes_more_from_three_replicas() -> TestResult {
    let db = first_version_db("first-version", "WAL")?;
    for _ in 0..2 {
        let replicas = try_join_all((0..3).map(|_| Service::start_on(db.clone(), &[], &[]))).await?;
        try_join_all(replicas.iter().map(|replica| replica.run("new"))).await?;
        try_join_all(replicas.into_iter().map(Service::terminate)).await?;
    }
    let rows = rows(&db)?;
    assert_eq!(rows[0], ("old".to_owned(), "gpt-4o".to_owned(), 7, 3, Some(0.5)));
    assert_eq!(Vec::from_iter(rows[1..].iter().map(|row| &*row.0)), ["new"; 12]);
    assert_eq!(counted(&db, "old")?, (10.0, 0.5));
    Ok(())
}

/// The file is locked until all have started, so they meet. SQLite locks it for threads as it does for processes.
#[test]
fn many_open_one_file_at_the_same_moment() -> TestResult {
    for (db, old) in [
        (new_db("same-moment-new")?, (0.0, 0.0)),
        (first_version_db("same-moment-wal", "WAL")?, (10.0, 0.5)),
        (first_version_db("same-moment-journal", "DELETE")?, (10.0, 0.5)),
    ] {
        let writer = rusqlite::Connection::open(&db)?;
        writer.execute_batch("BEGIN IMMEDIATE")?;
        thread::scope(|scope| {
            (0..6).for_each(|_| _ = scope.spawn(|| usage_table::open(db.to_str().unwrap()).unwrap()));
            thread::sleep(Duration::from_millis(200));
            writer.execute_batch("ROLLBACK")
        })?;
        assert_eq!(counted(&db, "old")?, old);
    }
    Ok(())
}

/// The records of a background response that is queued, and of the poll that finds it finished.
async fn queued_and_finished() -> Result<[UsageRecord; 2], BoxError> {
    let provider = Provider::new(|request| {
        let mut reply = json!({"id": "resp_table", "object": "response", "model": "gpt-4o-mini", "background": true});
        reply["status"] = json!("queued");
        if request.method() == "GET" {
            (reply["status"], reply["usage"]) = (json!("completed"), json!({"input_tokens": 9, "output_tokens": 2}));
        }
        Ok(status(200, reply))
    });
    let url = format!("http://{}/v1/responses", serve(provider).await);
    let (sender, records) = mpsc::channel();
    let config = Config::new().on_usage(move |record| _ = sender.send(record.clone()));
    let middleware = GenAiMiddleware::new().chat(ChatLayer::new().provider("openai")).config(config);
    let http = middleware.wrap(reqwest::Client::builder().no_proxy())?;
    let calls = async {
        let request = json!({"model": "gpt-4o-mini", "input": "Rain?", "background": true});
        http.post(&url).json(&request).send().await?.bytes().await?;
        Ok::<_, BoxError>(http.get(format!("{url}/resp_table")).send().await?.bytes().await?)
    };
    Scope::new().attribute("tenant", "acme").run(calls).await?;
    Ok(Vec::from_iter(records.try_iter()).try_into().unwrap())
}

/// The service's own calls are never in the background, so these records go straight to its table.
#[tokio::test]
async fn a_sum_has_each_estimate_once_until_usage_replaces_it() -> TestResult {
    let [mut queued, finished] = queued_and_finished().await?;
    queued.items.push(queued.items[0].clone());
    let estimate = queued.estimate.unwrap();
    let estimated = ((estimate.input_tokens + estimate.output_tokens) as f64, estimate.cost_usd.unwrap());
    let billed = (11.0, finished.cost_usd().unwrap());
    let mut unrelated = finished.clone();
    unrelated.replaces = None;
    for (records, expected) in [
        (&[&queued][..], estimated),
        (&[&queued, &unrelated], (estimated.0 + billed.0, estimated.1 + billed.1)),
        (&[&queued, &finished], billed),
        (&[&finished, &queued], billed),
    ] {
        let (db, (sender, channel)) = (new_db("replaces")?, mpsc::channel());
        records.iter().try_for_each(|&record| sender.send(record.clone()).map_err(|_| "closed"))?;
        drop(sender);
        usage_table::write_rows(usage_table::open(db.to_str().unwrap())?, &channel)?;
        assert_eq!(counted(&db, "acme")?, expected);
    }
    Ok(())
}

/// Each call costs $0.15, so the seventh crosses an allowance of $1.
async fn dear_provider() -> (Provider, String) {
    let provider = Provider::new(|_| {
        let choice = json!({"index": 0, "delta": {"content": "Rain."}, "finish_reason": "stop"});
        let usage = json!({"prompt_tokens": 9, "completion_tokens": 2, "cost": 0.15});
        let chunk = json!({"model": "gpt-4o-mini", "choices": [choice], "usage": usage});
        let body = Script::new([format!("data: {chunk}\n\n"), "data: [DONE]\n\n".to_owned()]);
        Ok(http::Response::builder().header("content-type", "text/event-stream").body(body).unwrap())
    });
    let url = format!("http://{}/v1", serve(provider.clone()).await);
    (provider, url)
}

/// Starts `each` runs on every replica at once, and counts the answers. All others must be refused for good.
async fn answered(replicas: &[Service], tenant: &str, each: usize) -> Result<usize, BoxError> {
    let runs = try_join_all(replicas.iter().flat_map(|replica| (0..each).map(|_| replica.run(tenant)))).await?;
    let errors = Vec::from_iter(runs.iter().flatten().filter(|(name, _)| name == "error"));
    for (_, error) in &errors {
        let message = error["message"].as_str().unwrap();
        assert!(message.contains(&format!("\"tenant:{tenant}\"")), "{error}");
        assert!(message.contains("the limit is $1 until ") && message.ends_with("-01T00:00:00Z"), "{error}");
        assert_eq!((&error["type"], error.get("retry_after_seconds")), (&json!("budget_exceeded"), Some(&Value::Null)));
    }
    Ok(runs.len() - errors.len())
}

#[tokio::test]
async fn three_replicas_share_an_allowance_across_a_restart() -> TestResult {
    let Some(server) = Server::start() else { return Ok(()) };
    let ((provider, url), db, store) = (dear_provider().await, new_db("replicas")?, server.url());
    let (flags, variables) = (["--store", &store, "--tenant-usd", "1"], [("OPENAI_BASE_URL", &*url)]);
    let start = || try_join_all((0..3).map(|_| Service::start_on(db.clone(), &flags, &variables)));

    let replicas = start().await?;
    assert_eq!(answered(&replicas, "acme", 1).await?, 3);
    try_join_all(replicas.into_iter().map(Service::terminate)).await?;

    let replicas = start().await?;
    assert_eq!(answered(&replicas, "acme", 10).await?, 4);
    assert_eq!(answered(&replicas, "{other} tenant:*", 1).await?, 3);
    try_join_all(replicas.into_iter().map(Service::terminate)).await?;

    let spent = server.connect().await.budget("tenant:acme").per(Period::Month).fetch().await?;
    assert_eq!((provider.requests().len(), spent.calls, spent.calls_in_flight), (10, 7, 0));
    assert!((spent.usd - 1.05).abs() < 1e-9 && (counted(&db, "acme")?.1 - 1.05).abs() < 1e-9, "{spent:?}");
    Ok(())
}

#[tokio::test]
async fn shutdown_waits_until_the_store_has_what_was_spent() -> TestResult {
    let Some(server) = Server::start() else { return Ok(()) };
    let (_provider, url) = dear_provider().await;
    let service = Service::start("flush", &["--store", &server.url()], &[("OPENAI_BASE_URL", &url)]).await?;
    // A server that is out of memory refuses each write, so the charge is still in the process at the signal.
    server.query::<()>(&["CONFIG", "SET", "maxmemory", "1"]);
    assert_eq!(answered(slice::from_ref(&service), "acme", 1).await?, 1);
    let recover = async {
        tokio::time::sleep(Duration::from_secs(1)).await;
        server.query::<()>(&["CONFIG", "SET", "maxmemory", "0"]);
    };
    tokio::join!(service.terminate(), recover).0?;
    let spent = server.connect().await.budget("tenant:acme").per(Period::Month).fetch().await?;
    assert_eq!((spent.calls, spent.usd), (1, 0.15));
    Ok(())
}

#[tokio::test]
async fn without_a_store_each_tenant_has_an_allowance_in_the_process() -> TestResult {
    let (provider, url) = dear_provider().await;
    let service = [Service::start("local", &["--tenant-usd", "1"], &[("OPENAI_BASE_URL", &url)]).await?];
    assert_eq!(answered(&service, "acme", 20).await?, 7);
    assert_eq!(answered(&service, &"n".repeat(256), 2).await?, 2);
    assert_eq!(service[0].ask(&"n".repeat(257)).await?.status(), 400);
    assert_eq!((answered(&service, "acme", 1).await?, provider.requests().len()), (0, 9));
    Ok(())
}

#[test]
fn a_full_map_keeps_its_tenants_and_takes_no_more_until_the_month_ends() {
    let (mut budgets, now) = (LocalBudgets::new(1.0), SystemTime::now());
    budgets.of("acme", now).unwrap().set_spent_usd(0.5).unwrap();
    assert!((1..MAX_LOCAL_TENANTS).all(|tenant| budgets.of(&tenant.to_string(), now).is_some()));
    assert!(budgets.of("late", now).is_none());
    let acme = budgets.of("acme", now).unwrap();
    assert_eq!(acme.spent().usd, 0.5);
    assert!(budgets.of("late", acme.period_end().unwrap()).is_some());
}

async fn assert_fails_to_start(flags: &[&str], problem: &str) -> TestResult {
    let output = Process::command(PROGRAM).args(["--listen", "127.0.0.1:0"]).args(flags).output();
    let output = tokio::time::timeout(Duration::from_secs(30), output).await??;
    let (printed, errors) = (String::from_utf8(output.stdout)?, String::from_utf8(output.stderr)?);
    assert!(!output.status.success() && errors.lines().next().unwrap().contains(problem), "{flags:?}: {errors}");
    assert!(!(printed + &errors).contains("hunter2"), "{errors}");
    Ok(())
}

#[tokio::test]
async fn a_bad_flag_is_named_and_no_password_is_shown() -> TestResult {
    assert_fails_to_start(&[], "--db").await?;
    assert_fails_to_start(&["--db", "/"], "--db /").await?;
    // The port stays ours, and refuses connections since nothing listens there.
    let closed = tokio::net::TcpSocket::new_v4()?;
    closed.bind("127.0.0.1:0".parse()?)?;
    let address = closed.local_addr()?;
    let url = format!("redis://:hunter2@{address}");
    for (flags, problem) in [
        (&["--budget-tokens", "-5"][..], "--budget-tokens"),
        (&["--tenant-usd", "-1"], "--tenant-usd"),
        (&["--tenant-usd", "NaN"], "--tenant-usd"),
        (&["--tenant-usd", "inf"], "--tenant-usd"),
        (&["--tenant-usd", &url], "--tenant-usd"),
        (&["--store"], "--store"),
        (&["--store", &url], &format!("--store: the budget store {address}")),
        (&["--store", &format!("{url}/first")], "--store"),
        (&["--store", &url.replace("redis", "http")], "--store"),
        (&[&format!("--stor={url}")], "--stor"),
        (&[&url], "unknown"),
    ] {
        assert_fails_to_start(&[&["--db", ":memory:"], flags].concat(), problem).await?;
    }
    Ok(())
}

#[tokio::test]
async fn a_wrong_password_is_not_shown() -> TestResult {
    let Some(server) = Server::start_with(|it| _ = it.args(["--requirepass", "other"])) else { return Ok(()) };
    let url = format!("redis://:hunter2@127.0.0.1:{}", server.port);
    assert_fails_to_start(&["--db", ":memory:", "--store", &url], "--store").await
}
