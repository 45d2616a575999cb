//! Measures tower-genai beside its peers in one run. `docs/performance.md` has the method.

mod captured;
mod cases;
#[allow(dead_code, reason = "the formats are not told apart here")]
#[path = "../../wide/corpus.rs"]
mod corpus;
mod deployed;
mod genai_peer;
mod http_peers;
mod loopback;
mod report;
mod rig_peer;
mod subscriber;
#[path = "../../support/mod.rs"]
mod support;
mod worker;

use std::{env, path::PathBuf, process::ExitCode, time::Duration};

use cases::{CASES, Case};
use report::Outcome;
use support::timing::Batch;

const USAGE: &str = "\
usage: tower-genai-peers [--json] [--rounds N] [--corpus FOLDER] [CASE...]
       tower-genai-peers --loop CALLS [--row N] [--bare] [--corpus FOLDER] CASE

CASE       small, long, stream, image, embeddings, content or off; all by default
           A build with `--features prices` runs deployed, caller and readme, and no others
--corpus   recorded calls for deployed, in place of seeded ones
--json     one line a case, in place of the tables
--rounds   interleaved rounds; 101 by default, and 21 with prices
--loop     makes that many calls of one row and nothing else, for a profiler
--row      which of the case's rows in the second table, from 0; by default the first, which is ours
--bare     loops over the same calls with no instrumentation, to subtract";

#[derive(Default)]
struct Options {
    json: bool,
    rounds: Option<usize>,
    calls: Option<usize>,
    row: usize,
    is_bare: bool,
    corpus: Option<PathBuf>,
    cases: Vec<&'static Case>,
}

impl Options {
    fn parse(mut args: impl Iterator<Item = String>) -> Result<Self, String> {
        let mut options = Self::default();
        while let Some(arg) = args.next() {
            let mut number = |least: usize| {
                let number = args.next().and_then(|text| text.parse().ok()).filter(|&number| number >= least);
                number.ok_or(format!("{arg} needs a number of at least {least}"))
            };
            match &*arg {
                "--json" => options.json = true,
                "--bare" => options.is_bare = true,
                "--rounds" => options.rounds = Some(number(1)?),
                "--loop" => options.calls = Some(number(1)?),
                "--row" => options.row = number(0)?,
                "--corpus" => options.corpus = Some(args.next().ok_or("--corpus needs a folder")?.into()),
                name => {
                    let case = CASES.iter().find(|case| case.name == name);
                    options.cases.push(case.ok_or(format!("unknown case or option `{name}`"))?);
                }
            }
        }
        if let Some(case) = options.cases.iter().find(|case| !case.fits_this_build()) {
            let with = if cfg!(feature = "prices") { "without" } else { "with" };
            return Err(format!("`{}` needs a build {with} `--features prices`", case.name));
        }
        if options.calls.is_some() && options.cases.len() != 1 {
            return Err("--loop needs exactly one case".to_owned());
        }
        if options.cases.is_empty() {
            options.cases.extend(CASES.iter().filter(|case| case.fits_this_build()));
        }
        Ok(options)
    }
}

fn main() -> ExitCode {
    match env::args().nth(1).as_deref() {
        Some(genai_peer::WORKER_FLAG) => genai_peer::work(),
        Some(deployed::WORKER_FLAG) => deployed::work(),
        _ => {
            if let Err(error) = Options::parse(env::args().skip(1)).and_then(run) {
                eprintln!("{error}\n\n{USAGE}");
                return ExitCode::from(2);
            }
        }
    }
    ExitCode::SUCCESS
}

fn run(mut options: Options) -> Result<(), String> {
    let corpus = options.corpus.as_deref();
    if let Some(calls) = options.calls {
        let mut probes = options.cases[0].rows(corpus)?.into_probes();
        let probe = probes.get_mut(options.row).ok_or("the case has no such row")?;
        let batch = if options.is_bare { probe.without.as_mut() } else { Some(&mut probe.with) };
        let batch = batch.ok_or("that row subtracts nothing")?;
        // The first calls make what all calls share.
        (batch.run)(batch.cycle);
        let time = profiled_calls(batch, calls);
        println!("{}: {} ns a call, with the harness", probe.label, time.as_nanos() / calls as u128);
        return Ok(());
    }
    // The global provider cannot be taken back, so the case that has none goes first.
    options.cases.sort_by_key(|case| case.has_provider());
    let mut outcomes = Vec::new();
    for case in options.cases {
        outcomes.push(Outcome::measure(case, case.rows(corpus)?, options.rounds.unwrap_or(case.usual_rounds())));
    }
    outcomes.sort_by_key(|outcome| !outcome.case.has_provider());
    if options.json {
        report::print_json(&outcomes);
    } else {
        report::print_tables(&outcomes);
    }
    Ok(())
}

/// A symbol for callgrind's `--toggle-collect`, which leaves out the set-up and its checks.
#[inline(never)]
fn profiled_calls(batch: &mut Batch, calls: usize) -> Duration {
    std::hint::black_box((batch.run)(calls))
}
