//! The SQLite table of usage records, for the example `service`. Several processes may share its file.

use std::{
    iter,
    sync::mpsc,
    thread,
    time::{Duration, Instant, UNIX_EPOCH},
};

use rusqlite::{Connection, ErrorCode, TransactionBehavior, params};
use serde_json::json;
use tower::BoxError;
use tower_genai::usage::UsageRecord;

const LONGEST_WAIT_TO_OPEN: Duration = Duration::from_secs(60);

const USAGE_COLUMNS: &str = "
    CREATE TABLE IF NOT EXISTS usage (
        record_id TEXT NOT NULL, time_unix_ms INTEGER NOT NULL, tenant TEXT, model TEXT, input_tokens INTEGER,
        output_tokens INTEGER, cost_usd REAL, is_complete INTEGER NOT NULL, trace_id TEXT
    )";

/// A step of its own, so that a table which lacks these columns gains them and keeps its rows.
const ESTIMATE_COLUMNS: &str = "
    ALTER TABLE usage ADD COLUMN estimated_input_tokens INTEGER;
    ALTER TABLE usage ADD COLUMN estimated_output_tokens INTEGER;
    ALTER TABLE usage ADD COLUMN estimated_cost_usd REAL;
    ALTER TABLE usage ADD COLUMN replaces TEXT;
    CREATE INDEX usage_estimates ON usage (record_id) WHERE estimated_input_tokens IS NOT NULL;
    CREATE INDEX usage_replacements ON usage (replaces) WHERE replaces IS NOT NULL";

const INSERT: &str = "
    INSERT INTO usage (
        record_id, time_unix_ms, tenant, model, input_tokens, output_tokens, cost_usd, is_complete, trace_id,
        estimated_input_tokens, estimated_output_tokens, estimated_cost_usd, replaces
    ) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)";

/// It runs for both a record and the one that replaces it, since two tasks may send them in either order.
const CLEAR_REPLACED_ESTIMATE: &str = "
    UPDATE usage SET estimated_input_tokens = NULL, estimated_output_tokens = NULL, estimated_cost_usd = NULL
    WHERE record_id = ?1 AND estimated_input_tokens IS NOT NULL AND EXISTS (SELECT 1 FROM usage WHERE replaces = ?1)";

pub(crate) fn open(path: &str) -> rusqlite::Result<Connection> {
    let (mut db, start) = (Connection::open(path)?, Instant::now());
    // When several processes switch one file to a write-ahead log at once, SQLite fails some and does not wait.
    let is_busy = |error: &rusqlite::Error| error.sqlite_error_code() == Some(ErrorCode::DatabaseBusy);
    loop {
        match set_up(&mut db) {
            Err(error) if is_busy(&error) && start.elapsed() < LONGEST_WAIT_TO_OPEN => {
                thread::sleep(Duration::from_millis(20));
            }
            result => return result.map(|()| db),
        }
    }
}

fn set_up(db: &mut Connection) -> rusqlite::Result<()> {
    // With a write-ahead log, a report that reads the table does not hold up the writer.
    db.execute_batch("PRAGMA journal_mode = WAL")?;
    // The write lock comes before the look at the columns, so that only one process adds them.
    let transaction = db.transaction_with_behavior(TransactionBehavior::Immediate)?;
    transaction.execute_batch(USAGE_COLUMNS)?;
    if !transaction.column_exists(None, "usage", "replaces")? {
        transaction.execute_batch(ESTIMATE_COLUMNS)?;
    }
    transaction.commit()
}

/// Writes what has queued up in one transaction. Records that cannot be written are kept, and tried with the next.
pub(crate) fn write_rows(mut db: Connection, queued: &mpsc::Receiver<UsageRecord>) -> Result<(), BoxError> {
    let mut records = Vec::new();
    for first in queued {
        records.extend(iter::once(first).chain(queued.try_iter()));
        match insert(&mut db, &records) {
            Ok(()) => records.clear(),
            Err(error) => tracing::error!("{} usage records wait to be written: {error}", records.len()),
        }
    }
    if records.is_empty() {
        return Ok(());
    }
    insert(&mut db, &records).map_err(|error| format!("{error}, so these are not stored: {}", json!(records)).into())
}

fn insert(db: &mut Connection, records: &[UsageRecord]) -> rusqlite::Result<()> {
    let transaction = db.transaction_with_behavior(TransactionBehavior::Immediate)?;
    records.iter().try_for_each(|record| insert_record(&transaction, record))?;
    transaction.commit()
}

/// A record has one item, and so one row, for each model that was billed. Only the first row has its estimate.
fn insert_record(db: &Connection, record: &UsageRecord) -> rusqlite::Result<()> {
    for (index, item) in record.items.iter().enumerate() {
        let estimate = record.estimate.filter(|_| index == 0);
        db.prepare_cached(INSERT)?.execute(params![
            record.id.to_string(),
            record.time.duration_since(UNIX_EPOCH).unwrap_or_default().as_millis() as i64,
            record.scope.get("tenant").map(ToString::to_string),
            item.model,
            item.tokens.input_tokens.map(u64::cast_signed),
            item.tokens.output_tokens.map(u64::cast_signed),
            item.cost_usd,
            record.is_complete,
            record.trace_id.map(|id| id.to_string()),
            estimate.map(|estimate| estimate.input_tokens.cast_signed()),
            estimate.map(|estimate| estimate.output_tokens.cast_signed()),
            estimate.and_then(|estimate| estimate.cost_usd),
            record.replaces.map(|id| id.to_string()),
        ])?;
    }
    for id in record.replaces.into_iter().chain(record.estimate.map(|_| record.id)) {
        db.prepare_cached(CLEAR_REPLACED_ESTIMATE)?.execute([id.to_string()])?;
    }
    Ok(())
}
