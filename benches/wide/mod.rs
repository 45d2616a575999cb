//! The sections of `overhead.rs`.

#![allow(unreachable_pub, reason = "a program exports nothing")]

mod adapters;
mod bodies;
pub mod corpus;
mod formats;
mod levels;
mod media;
mod options;
#[cfg(all(feature = "async-openai", feature = "aws"))]
mod sdk_adapters;
mod sdk_span;
mod threads;

use crate::support::timing::{Probe, measure};

type Section = fn(&Options);

pub const SECTIONS: &[(&str, Section)] = &[
    ("sizes", bodies::sizes),
    ("frames", bodies::frames),
    ("compressed", bodies::compressed),
    ("formats", formats::formats),
    ("media", media::media),
    ("adapters", adapters::adapters),
    ("levels", levels::levels),
    ("options", options::options),
    ("baggage", options::baggage),
    ("processors", options::processors),
    // These two come last, since a `BudgetLayer` and a chat layer do more once any budget exists.
    ("billing", options::billing),
    ("threads", threads::threads),
];

pub struct Options {
    pub rounds: usize,
    pub corpus: Option<Vec<corpus::Group>>,
}

/// Measures and prints groups of rows. The first of each group is the floor for the others.
fn table(options: &Options, groups: impl IntoIterator<Item = Vec<Probe>>) {
    println!("| {:48} | Added µs | Quartiles        | Ratio |", "Row");
    println!("|{:-<50}|---------:|-----------------:|------:|", "");
    for mut group in groups {
        let figures = measure(&mut group, options.rounds);
        let (floor, rows) = figures.split_first().expect("a floor");
        println!("| {:48} | {floor} |       |", format!("*{}*", floor.label));
        for row in rows {
            println!("| {:48} | {row} | {:5.2} |", row.label, row.nanos / floor.nanos);
        }
    }
}
