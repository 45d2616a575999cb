//! The service example as a process, with a real SQLite file.

use std::{path::PathBuf, time::Duration};

use futures_util::future::try_join_all;
use serde_json::{Value, json};
use tower::BoxError;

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

    /// Sends SIGTERM, and gives the spans and the rows.
    async fn terminate(self) -> Result<(Vec<Value>, Vec<Row>), BoxError> {
        let spans = self.process.stop("TERM").await?;
        let db = rusqlite::Connection::open(self.db)?;
        let mut query = db.prepare("SELECT tenant, model, input_tokens, output_tokens, cost_usd FROM usage")?;
        let rows = query.query_map([], |row| row.try_into())?.collect::<Result<_, _>>()?;
        Ok((spans, rows))
    }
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
async fn a_caller_that_hangs_up_leaves_a_row_that_says_it_is_short() -> TestResult {
    let provider = Provider::replying(Script::new(chat_events(9, 2)[..2].to_vec()).then_hang());
    let url = format!("http://{}/v1", serve(provider).await);
    let service = Service::start("hang-up", &[], &[("OPENAI_BASE_URL", &url)]).await?;
    service.ask("acme").await?.chunk().await?.unwrap();
    let db = service.db.clone();
    let spans = tokio::time::timeout(Duration::from_secs(30), service.process.stop("TERM")).await??;
    assert!(spans.iter().any(|span| span["name"] == "chat gpt-4o-mini"));
    let query = "SELECT count(*) FROM usage WHERE tenant = 'acme' AND NOT is_complete";
    assert_eq!(rusqlite::Connection::open(db)?.query_row(query, [], |row| row.get::<_, i64>(0))?, 1);
    Ok(())
}

/// Users have stored this table, so its text here never changes.
#[tokio::test]
async fn a_table_of_the_first_version_keeps_its_rows_and_takes_more() -> TestResult {
    let db = new_db("first-version")?;
    rusqlite::Connection::open(&db)?.execute_batch(
        "CREATE TABLE usage (
             record_id TEXT NOT NULL, time_unix_ms INTEGER NOT NULL, tenant TEXT, model TEXT, input_tokens INTEGER,
             output_tokens INTEGER, cost_usd REAL, is_complete INTEGER NOT NULL, trace_id TEXT
         );
         INSERT INTO usage VALUES ('a61a438f07dab45abb18e598756c9d76', 1, 'old', 'gpt-4o', 7, 3, 0.5, 1, NULL)",
    )?;
    let service = Service::start_on(db, &[], &[]).await?;
    events(service.ask("new").await?).await?;
    let (_, rows) = service.terminate().await?;
    assert_eq!(rows[0], ("old".to_owned(), "gpt-4o".to_owned(), 7, 3, Some(0.5)));
    assert_eq!(Vec::from_iter(rows.iter().map(|row| &*row.0)), ["old", "new", "new"]);
    Ok(())
}

#[tokio::test]
async fn a_bad_flag_is_named() -> TestResult {
    for (flags, problem) in [
        (&["--listen", "127.0.0.1:0"][..], "--db"),
        (&["--listen", "127.0.0.1:0", "--db", ":memory:", "--budget-tokens", "-5"], "--budget-tokens"),
        (&["--listen", "127.0.0.1:0", "--db", "/"], "--db /"),
    ] {
        let output = Process::command(PROGRAM).args(flags).output().await?;
        let first_line = String::from_utf8(output.stderr)?.lines().next().unwrap().to_owned();
        assert!(!output.status.success() && first_line.contains(problem), "{first_line}");
    }
    Ok(())
}
