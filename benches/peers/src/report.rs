//! Measures a case, and prints the results.

use crate::{
    cases::{Case, Rows},
    support::timing::{Figure, measure},
};

pub struct Outcome {
    pub case: &'static Case,
    ours: Figure,
    baseline: Figure,
    rows: Vec<Figure>,
}

impl Outcome {
    pub fn measure(case: &'static Case, rows: Rows, rounds: usize) -> Self {
        let (ours, baselines) = (rows.ours.len(), rows.baselines.len());
        let rows = measure(&mut rows.into_probes(), rounds);
        let by_time = |a: &&Figure, b: &&Figure| a.nanos.total_cmp(&b.nanos);
        let baseline = rows[ours..][..baselines].iter().min_by(by_time).expect("a baseline").clone();
        let ours = rows[..ours].iter().max_by(by_time).expect("a row of ours").clone();
        Self { case, ours, baseline, rows }
    }
}

pub fn print_json(outcomes: &[Outcome]) {
    for Outcome { case, ours, baseline, .. } in outcomes {
        println!(
            r#"{{"case":"{}","ours_ns":{:.1},"baseline":"{}","baseline_ns":{:.1}}}"#,
            case.name, ours.nanos, baseline.label, baseline.nanos
        );
    }
}

pub fn print_tables(outcomes: &[Outcome]) {
    println!("| Case       | Ours, µs | Baseline                  | Its µs   | Ratio |");
    println!("|------------|---------:|---------------------------|---------:|------:|");
    for Outcome { case, ours, baseline, .. } in outcomes {
        let (label, ours, theirs) = (&baseline.label, ours.nanos / 1e3, baseline.nanos / 1e3);
        println!("| {:10} | {ours:8.2} | {label:25} | {theirs:8.2} | {:5.3} |", case.name, ours / theirs);
    }
    println!();
    println!("| Case       | Row                              | Added µs | Quartiles        | To baseline |");
    println!("|------------|----------------------------------|---------:|-----------------:|------------:|");
    for Outcome { case, baseline, rows, .. } in outcomes {
        for row in rows {
            println!("| {:10} | {:32} | {row} | {:11.3} |", case.name, row.label, row.nanos / baseline.nanos);
        }
    }
}
