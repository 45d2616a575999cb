//! How close an estimate comes to the bill, and whether a hold covers it, on recorded calls. Nothing is sent anywhere.
//!
//! `cargo bench --profile dev --bench estimates -- FOLDER [--tuning] [--each]`
//!
//! `docs/billing.md` has the method. `--tuning` takes the half of the recordings that the rule is fitted on, in place
//! of the half that judges it. `--each` prints every trial with its evidence, in place of the tables.

#[allow(dead_code, unreachable_pub, reason = "shared with the other benchmarks")]
#[path = "../wide/corpus.rs"]
mod corpus;
#[allow(dead_code, unreachable_pub, reason = "shared with the other benchmarks")]
#[path = "../support"]
mod support {
    pub mod provider;
}

mod play;
mod recording;

use std::process::ExitCode;

use play::{Played, Reply, Tokens, play};
use recording::{Kind, Recording};

const CUTS_IN_A_STREAM: usize = 5;
/// An output token costs about this many input tokens.
const OUTPUT_WEIGHT: f64 = 4.0;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Loss {
    RandomCut,
    CutBeforeUsage,
    UsageWithheld,
    TimedOut,
}

struct Trial<'a> {
    loss: Loss,
    recording: &'a Recording<'a>,
    played: Played,
    truth: Tokens,
}

fn main() -> ExitCode {
    let mut args = pico_args::Arguments::from_env();
    // `cargo test --all-targets` runs this too, without the flag.
    if !args.contains("--bench") {
        return ExitCode::SUCCESS;
    }
    let (is_tuning, prints_each) = (args.contains("--tuning"), args.contains("--each"));
    let groups = match &*args.finish() {
        [folder] => corpus::read(folder.as_ref()),
        _ => Err("the folder of recordings is needed".to_owned()),
    };
    let groups = match groups {
        Ok(groups) => groups,
        Err(error) => {
            eprintln!("{error}\n\nusage: estimates FOLDER [--tuning] [--each]");
            return ExitCode::from(2);
        }
    };
    let recordings: Vec<_> = groups.iter().flat_map(Recording::all_in).collect();
    let half = recordings.iter().filter(|recording| recording.seed.is_multiple_of(2) == is_tuning);
    let trials: Vec<_> = half.flat_map(trials).collect();
    if prints_each {
        trials.iter().for_each(print_trial);
    } else {
        for loss in [Loss::RandomCut, Loss::CutBeforeUsage, Loss::UsageWithheld, Loss::TimedOut] {
            print_table(loss, &trials);
        }
        print_holds(&recordings);
    }
    ExitCode::SUCCESS
}

fn trials<'a>(recording: &'a Recording<'a>) -> Vec<Trial<'a>> {
    let trial = |loss, reply, truth| Trial { loss, recording, played: play(recording.exchange, reply), truth };
    let bill = recording.whole.reported;
    if !recording.is_streamed {
        let withheld = trial(Loss::UsageWithheld, Reply::Whole(recording.without_usage()), bill);
        assert!(!withheld.played.is_complete, "usage is left in the reply to {}", recording.exchange.uri);
        return vec![withheld, trial(Loss::TimedOut, Reply::Never, bill)];
    }
    let Some(cuts) = recording.cuts() else { return Vec::new() };
    let cut = |loss, events| trial(loss, Reply::DroppedAfter(events), recording.bill_after(events));
    let mut random = fastrand::Rng::with_seed(recording.seed);
    let mut trials: Vec<_> = (0..CUTS_IN_A_STREAM).map(|_| cut(Loss::RandomCut, random.usize(cuts.clone()))).collect();
    if recording.share_after(*cuts.end()) == 1.0 {
        trials.push(cut(Loss::CutBeforeUsage, *cuts.end()));
    }
    trials
}

fn print_trial(Trial { loss, recording, played, truth }: &Trial<'_>) {
    let line = serde_json::json!({
        "loss": format!("{loss:?}"), "kind": recording.kind.name(), "api": recording.api, "seed": recording.seed,
        "played": played, "truth": truth,
    });
    println!("{line}");
}

fn print_table(loss: Loss, trials: &[Trial<'_>]) {
    println!("\n{loss:?}\n\n| Calls | Trials | Median | Within 25% | Within 2× | Sums |\n|---|--:|--:|--:|--:|--:|");
    let row = |name: &str, includes: &dyn Fn(Kind) -> bool, measure: fn(Tokens) -> f64| {
        let trials = trials.iter().filter(|trial| trial.loss == loss && includes(trial.recording.kind));
        let pairs = trials.map(|trial| (measure(trial.played.charged()), measure(trial.truth)));
        print_row(name, &pairs.filter(|&(_, truth)| truth > 0.0).collect::<Vec<_>>());
    };
    let cost = |tokens: Tokens| tokens.input + OUTPUT_WEIGHT * tokens.output;
    for kind in Kind::ALL {
        row(kind.name(), &|other| other == kind, cost);
    }
    row("All", &|_| true, cost);
    row("All but server tools and references", &|kind| kind != Kind::Unseen, cost);
    row("The same, tokens unweighted", &|kind| kind != Kind::Unseen, Tokens::total);
    row("The same, input alone", &|kind| kind != Kind::Unseen, |tokens| tokens.input);
    row("The same, output alone", &|kind| kind != Kind::Unseen, |tokens| tokens.output);
}

/// Each pair is what was charged, and the truth.
fn print_row(name: &str, pairs: &[(f64, f64)]) {
    let mut ratios: Vec<_> = pairs.iter().map(|(charged, truth)| charged / truth).collect();
    ratios.sort_by(f64::total_cmp);
    let (count, Some(median)) = (ratios.len(), ratios.get(ratios.len() / 2)) else { return };
    let within = |low, high| ratios.iter().filter(|&ratio| (low..=high).contains(ratio)).count() as f64 / count as f64;
    let (close, near) = (100.0 * within(0.75, 1.25), 100.0 * within(0.5, 2.0));
    let sums = pairs.iter().map(|pair| pair.0).sum::<f64>() / pairs.iter().map(|pair| pair.1).sum::<f64>();
    println!("| {name} | {count} | {median:.2} | {close:.0}% | {near:.0}% | {sums:.2} |");
}

/// Takes both halves, since a bound must hold for every call.
fn print_holds(recordings: &[Recording<'_>]) {
    let bounded: Vec<_> = recordings.iter().filter(|it| it.max_tokens.is_some() && it.kind != Kind::Unseen).collect();
    let short: Vec<_> = bounded.iter().filter(|it| it.whole.held < it.whole.reported.total()).collect();
    println!("\nThe hold covered {} of {} calls that set max_tokens.", bounded.len() - short.len(), bounded.len());
    let overran = bounded.iter().filter(|it| it.max_tokens < Some(it.whole.reported.output as u64)).count();
    println!("The output of {overran} was above max_tokens.");
    for Recording { exchange, whole: Played { held, reported, .. }, max_tokens, .. } in short {
        println!("- {}: {held} held for max_tokens {max_tokens:?}, billed {reported:?}", exchange.uri);
    }
}
