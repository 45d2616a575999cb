//! A web service with a streaming agent, which bills and limits each tenant. `docs/guide.md` explains it.
//!
//! ```sh
//! cargo run --example service --all-features -- --listen 127.0.0.1:3000 --db usage.db --budget-tokens 10000
//! curl -N -H 'x-tenant: acme' -d 'Should I pack an umbrella for Bergen?' http://127.0.0.1:3000/chat
//! sqlite3 usage.db 'SELECT tenant, sum(input_tokens), sum(output_tokens), sum(cost_usd) FROM usage GROUP BY tenant'
//! ```
//!
//! `--budget-tokens N` limits each run, and `--tenant-usd N` gives each tenant a monthly allowance. That is kept in the
//! process, unless `--store redis://HOST` shares it among replicas, which needs the feature `redis`.
//!
//! With no settings it talks to a scripted provider on loopback and prints its traces. Set `OPENAI_BASE_URL`,
//! `OPENAI_API_KEY` and optionally `OPENAI_MODEL` for a real server, and `OTEL_EXPORTER_OTLP_ENDPOINT` to export. If that
//! server is a proxy or a mock, `--provider openai` gives its calls that provider's prices.

#[path = "support/allowances.rs"]
mod allowances;
mod support;
#[path = "support/usage_table.rs"]
mod usage_table;

use std::{
    convert::Infallible,
    env, io,
    process::ExitCode,
    sync::{Arc, mpsc},
    time::Duration,
};

use allowances::Allowances;
use async_stream::try_stream;
use axum::{
    Router,
    extract::{Request, State},
    http::StatusCode,
    middleware::{self, Next},
    response::{IntoResponse, Response, Sse, sse::Event},
    routing::post,
};
use futures_util::{Stream, StreamExt, TryStreamExt, stream};
use pico_args::Arguments;
use reqwest_middleware::ClientWithMiddleware;
use serde_json::{Value, json};
use support::{
    openai::{self, Assistant, Call},
    travel::{Model, run_tool},
};
use tokio::{net::TcpListener, task::JoinSet};
use tower::{BoxError, ServiceBuilder, ServiceExt};
use tower_genai::{
    Agent, AgentFinish, Budget, BudgetExceeded, ChatLayer, Config, GenAiMiddleware, Handle, Scope, Telemetry,
    ToolLayer, opentelemetry::global,
};
use tower_http::trace::TraceLayer;
use tracing::Instrument;
use tracing_subscriber::{EnvFilter, filter::LevelFilter, prelude::*};

const USAGE: &str =
    "usage: service --listen ADDR --db FILE [--budget-tokens N] [--tenant-usd N] [--store URL] [--provider NAME]";
const MAX_TURNS: usize = 8;
/// A tenant's name is copied to every span and row, and to the name of its budget.
const MAX_TENANT_BYTES: usize = 256;

struct App {
    http: ClientWithMiddleware,
    model: Model,
    budget_tokens: Option<u64>,
    allowances: Option<Allowances>,
}

#[tokio::main]
async fn main() -> ExitCode {
    let Err(error) = run().await else { return ExitCode::SUCCESS };
    eprintln!("service: {error}");
    ExitCode::FAILURE
}

async fn run() -> Result<(), BoxError> {
    let Options { store, listen, db, budget_tokens, tenant_usd, provider } =
        Options::parse().map_err(|problem| format!("{problem}\n{USAGE}"))?;
    let store = match store {
        Some(url) => Some(allowances::connect(&url).await.map_err(|error| format!("--store: {error}"))?),
        None => None,
    };
    let db = usage_table::open(&db).map_err(|error| format!("--db {db}: {error}"))?;
    let listener = TcpListener::bind(&listen).await.map_err(|error| format!("--listen {listen}: {error}"))?;
    let stop = support::signal::stop_signal()?;

    let telemetry = Telemetry::builder().console_fallback().install()?;
    let spans = tracing_opentelemetry::layer().with_tracer(global::tracer("service")).with_filter(LevelFilter::INFO);
    let log_filter = EnvFilter::builder().with_default_directive(LevelFilter::WARN.into()).from_env_lossy();
    let logs = tracing_subscriber::fmt::layer().with_writer(io::stderr).with_filter(log_filter);
    tracing_subscriber::registry().with(spans).with(logs).init();

    let (rows, queued) = mpsc::channel();
    let writer = tokio::task::spawn_blocking(move || usage_table::write_rows(db, &queued));
    let config =
        Config::from_env()?.metric_attributes(["tenant"])?.on_usage(move |record| _ = rows.send(record.clone()));

    let model = Model::from_env().await?;
    // An unknown host has no prices until it is named.
    let provider = provider.or_else(|| model.is_scripted.then(|| "openai".to_owned()));
    let chat_layer = provider.into_iter().fold(ChatLayer::new(), ChatLayer::provider);
    // A provider that falls silent would otherwise hold up the shutdown for ever.
    let client = reqwest::Client::builder().read_timeout(Duration::from_secs(120));
    let http = GenAiMiddleware::new().chat(chat_layer).config(config).wrap(client)?;

    let app = Arc::new(App { http, model, budget_tokens, allowances: Allowances::new(store.clone(), tenant_usd) });

    let request_span = |_: &Request| tracing::info_span!("request", otel.name = "POST /chat", otel.kind = "server");
    let tenant_layer = middleware::from_fn_with_state(Arc::clone(&app), enter_tenant);
    let layers = (TraceLayer::new_for_http().make_span_with(request_span), tenant_layer);
    let app = Router::new().route("/chat", post(chat).route_layer(layers)).with_state(app);

    eprintln!("listening on {}", listener.local_addr()?);
    let served = axum::serve(listener, app).with_graceful_shutdown(stop).await;

    // The client and its calls hold the channel's only senders, so the writer ends after the last call's record.
    let written = writer.await?;
    // This also waits until the store has all that was spent.
    let exported = telemetry.shutdown().await;
    served?;
    written?;
    Ok(exported?)
}

/// Everything that the request does, its streamed answer included, is billed to the tenant.
async fn enter_tenant(State(app): State<Arc<App>>, request: Request, next: Next) -> Response {
    let tenant = request.headers().get("x-tenant").and_then(|tenant| str::from_utf8(tenant.as_bytes()).ok());
    let Some(tenant) = tenant.map(str::trim).filter(|tenant| (1..=MAX_TENANT_BYTES).contains(&tenant.len())) else {
        let problem = format!("the header x-tenant must name the tenant, in at most {MAX_TENANT_BYTES} bytes\n");
        return (StatusCode::BAD_REQUEST, problem).into_response();
    };
    let mut scope = Scope::new().attribute("tenant", tenant.to_owned());
    if let Some(allowances) = &app.allowances {
        let Some(allowance) = allowances.of(tenant) else {
            return (StatusCode::SERVICE_UNAVAILABLE, "there is no room for another tenant this month\n")
                .into_response();
        };
        scope = scope.budget(allowance);
    }
    scope.run(next.run(request)).await
}

async fn chat(State(app): State<Arc<App>>, question: String) -> impl IntoResponse {
    let budget = app.budget_tokens.into_iter().fold(Budget::new(), Budget::tokens);
    let mut run = None;
    let start = async {
        run = Some(Agent::current());
        Ok::<_, Infallible>(answer(app, question))
    };
    let Ok(pieces) = Agent::new("travel").budget(budget).run_stream(start).await;

    let events = pieces.map(|piece| match piece {
        Ok(text) => event("text", &json!({"text": text})),
        Err(error) => event("error", &describe(&error)),
    });
    let done = stream::iter(run).map(|run| event("done", &summary(&run)));
    Sse::new(events.chain(done).map(Ok::<_, Infallible>))
}

/// The agent's loop, as a stream of the pieces of its answer.
fn answer(app: Arc<App>, question: String) -> impl Stream<Item = Result<String, BoxError>> {
    try_stream! {
        Agent::current().input(&question);
        let mut messages = vec![json!({"role": "user", "content": question})];
        for _ in 0..MAX_TURNS {
            let request = app.http.post(&app.model.url).bearer_auth(&app.model.key).json(&app.model.request(&messages));
            let mut chunks = openai::chunks(request.send().await?.error_for_status()?);
            let mut reply = Assistant::default();
            while let Some(chunk) = chunks.try_next().await? {
                if let Some(text) = reply.extend(&chunk) {
                    yield text;
                }
            }
            if reply.tool_calls.is_empty() {
                Agent::current().output(&reply.content);
                return;
            }
            messages.push(json!(reply));
            messages.extend(run_tools(reply.tool_calls).await);
        }
        Agent::current().finish_reason(AgentFinish::MaxTurns);
    }
}

/// Runs each call on a task of its own. `in_current_span` keeps it beneath the agent, in its scope and its budget.
async fn run_tools(calls: Vec<Call>) -> Vec<Value> {
    let tools = ServiceBuilder::new().layer(ToolLayer::new()).service_fn(run_tool);
    let tasks = calls.into_iter().map(|call| {
        let (tools, id) = (tools.clone(), call.id.clone());
        let task = async move {
            // A failure goes back to the model, so it marks the tool's span and not the run.
            let result = tools.oneshot(call).await.unwrap_or_else(|error| error.to_string());
            json!({"role": "tool", "tool_call_id": id, "content": result})
        };
        task.in_current_span()
    });
    JoinSet::from_iter(tasks).join_all().await
}

fn event(name: &str, data: &Value) -> Event {
    Event::default().event(name).data(data.to_string())
}

/// A provider's error can quote a key or a URL, so only the log gets its text.
fn describe(error: &BoxError) -> Value {
    if let Some(refusal) = BudgetExceeded::find(error.as_ref()) {
        let retry_after = refusal.retry_after().map(|pause| pause.as_secs_f64());
        return json!({"type": "budget_exceeded", "message": refusal.to_string(), "retry_after_seconds": retry_after});
    }
    tracing::error!("the run failed: {error}");
    json!({"type": "failed", "message": "the model could not answer"})
}

fn summary(run: &Handle<Agent>) -> Value {
    let totals = run.usage().ok();
    let trace_id = run.trace_id().map(|id| id.to_string());
    json!({"usage": totals, "cost_usd": totals.and_then(|totals| totals.cost_usd), "trace_id": trace_id})
}

struct Options {
    store: Option<String>,
    listen: String,
    db: String,
    budget_tokens: Option<u64>,
    tenant_usd: Option<f64>,
    provider: Option<String>,
}

impl Options {
    /// A store's URL may have a password, so no error here repeats a value.
    fn parse() -> Result<Self, BoxError> {
        let mut arguments = Arguments::from_vec(env::args_os().skip(1).collect());
        let dollars = |text: &str| text.parse().ok().filter(|usd: &f64| usd.is_finite() && *usd >= 0.0);
        let options = Self {
            store: optional(&mut arguments, "--store", "a URL", |url| Some(url.to_owned()))?,
            listen: arguments.value_from_str("--listen")?,
            db: arguments.value_from_str("--db")?,
            budget_tokens: optional(&mut arguments, "--budget-tokens", "a whole number, 0 or more", |n| {
                n.parse().ok()
            })?,
            tenant_usd: optional(&mut arguments, "--tenant-usd", "an amount of dollars, 0 or more", dollars)?,
            provider: optional(&mut arguments, "--provider", "a name", |name| Some(name.to_owned()))?,
        };
        let Some(unknown) = arguments.finish().into_iter().next() else { return Ok(options) };
        let name: String = unknown.to_string_lossy().chars().take_while(|c| !"=:".contains(*c)).collect();
        Err(format!("unknown or repeated argument {name:?}").into())
    }
}

fn optional<T>(
    arguments: &mut Arguments,
    flag: &'static str,
    expected: &str,
    parse: impl FnOnce(&str) -> Option<T>,
) -> Result<Option<T>, String> {
    let problem = || format!("{flag} needs {expected}");
    let text: Option<String> = arguments.opt_value_from_str(flag).map_err(|_| problem())?;
    text.map(|text| parse(&text).ok_or_else(problem)).transpose()
}
