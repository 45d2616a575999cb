//! Names and figures as a person reads them.

use std::time::Duration;

/// At most `limit` characters of `text`, with none that could steer a terminal or reorder a line.
pub(in crate::sdk) fn printable(text: &str, limit: usize) -> String {
    let mut chars = text.chars().map(|c| if steers(c) { char::REPLACEMENT_CHARACTER } else { c });
    let mut printable: String = chars.by_ref().take(limit).collect();
    printable.extend(chars.next().map(|_| '…'));
    printable
}

/// C0, delete and C1; the line and paragraph separators; the bidirectional marks, overrides and isolates.
fn steers(c: char) -> bool {
    c.is_control()
        || matches!(c, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

pub(super) fn count(count: f64) -> String {
    let mut digits = (count as u64).to_string();
    for position in (1..digits.len()).rev().skip(2).step_by(3) {
        digits.insert(position, ',');
    }
    digits
}

pub(super) fn dollars(cost: f64) -> String {
    if cost < 0.000_000_5 { "<$0.000001".to_owned() } else { format!("${cost:.6}") }
}

pub(super) fn duration(duration: Duration) -> String {
    let seconds = duration.as_secs();
    match duration.as_micros() {
        ..1_000 => format!("{} µs", duration.as_micros()),
        1_000..1_000_000 => format!("{} ms", duration.as_millis()),
        1_000_000..60_000_000 => format!("{:.2} s", duration.as_secs_f64()),
        60_000_000..3_600_000_000 => format!("{}m {:02}s", seconds / 60, seconds % 60),
        _ => format!("{}h {:02}m", seconds / 3600, seconds / 60 % 60),
    }
}
