//! Lays a tree out in columns.

use opentelemetry::TraceId;
use unicode_width::UnicodeWidthStr;

use super::{row::Row, text};
use crate::sdk::amounts::{Amounts, Quantity};

/// The numbers are those of the terminal's escape sequences.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Style {
    #[default]
    Plain = 0,
    Bold = 1,
    Dim = 2,
    Red = 31,
    Yellow = 33,
}

type Cell = (Style, String);

#[derive(Default)]
pub(super) struct Line {
    pub(super) branches: String,
    pub(super) name: Cell,
    pub(super) time: Cell,
    pub(super) usage: [Cell; 3],
    pub(super) remarks: Vec<Cell>,
}

/// `is_partial` says that the parent of the top spans is still open, or was printed before them.
pub(super) fn render(trace: TraceId, rows: &[Row], is_partial: bool, color: bool) -> String {
    let name = (Style::Dim, format!("trace {}", trace));
    let [time, usage @ ..] = ["time", "tokens in ", "out ", "cost "].map(|title| (Style::Dim, title.to_owned()));
    let remarks = Vec::from_iter(is_partial.then(|| (Style::Yellow, "part of a trace".to_owned())));
    let (heading, total) = (Line { name, time, usage, remarks, ..Line::default() }, total(rows));
    let lines: Vec<_> = [&heading].into_iter().chain(rows.iter().map(|row| &row.line)).chain(&total).collect();

    let widest = |width: &dyn Fn(&Line) -> usize| lines.iter().map(|line| width(line)).max().unwrap_or_default();
    let name_width = |line: &Line| line.branches.width() + line.name.1.width();
    let (names_width, time_width) = (widest(&name_width), widest(&|line| line.time.1.width()));
    let used = (0..heading.usage.len()).filter(|&at| lines[1..].iter().any(|line| !line.usage[at].1.is_empty()));
    let columns: Vec<_> = used.map(|at| (at, widest(&|line| line.usage[at].1.width()))).collect();

    let paint = |style: Style, text: &str| match color && style != Style::Plain && !text.is_empty() {
        true => format!("\x1b[{}m{text}\x1b[0m", style as u8),
        false => text.to_owned(),
    };
    let align = |(style, text): &Cell, width: usize| " ".repeat(2 + width - text.width()) + &paint(*style, text);
    let mut table = String::new();
    for line @ Line { branches, name: (style, name), .. } in &lines {
        let style = if *style == Style::Plain && branches.is_empty() { Style::Bold } else { *style };
        let mut text = paint(Style::Dim, branches) + &paint(style, name);
        text += &align(&line.time, names_width - name_width(line) + time_width);
        text.extend(columns.iter().map(|&(at, width)| align(&line.usage[at], width)));
        text.extend(line.remarks.iter().map(|remark| align(remark, remark.1.width())));
        table.extend([text.trim_end_matches(' '), "\n"]);
    }
    table + "\n"
}

/// The plain sum that a backend would make.
fn total(rows: &[Row]) -> Option<Line> {
    let counted = || rows.iter().filter_map(|row| row.reported);
    let total = counted().reduce(|total, usage| total.plus(&usage))?;
    let unreported = rows.iter().map(|row| row.unreported_calls).max().unwrap_or_default();
    let unpriced = counted().filter(|usage| usage[Quantity::COST] == 0.0 && total[Quantity::COST] > 0.0).count();
    let gaps = [(unreported, "usage"), (unpriced, "a price")].into_iter().filter_map(|(calls, what)| match calls {
        0 => None,
        1 => Some((Style::Yellow, format!("1 call without {what}"))),
        _ => Some((Style::Yellow, format!("{calls} calls without {what}"))),
    });
    let session = rows.iter().find_map(|row| row.session.as_ref());
    let name = (Style::Bold, session.map_or_else(|| "total".to_owned(), |id| format!("total (session {id})")));
    Some(Line { name, usage: usage_cells(&total, Style::Bold), remarks: gaps.collect(), ..Line::default() })
}

/// Dim figures are those counted on other spans, and have brackets so that they stand out without colour.
pub(super) fn usage_cells(usage: &Amounts, style: Style) -> [Cell; 3] {
    let cell = |quantity, format: fn(f64) -> String| match usage[quantity] {
        0.0 => Cell::default(),
        amount if style == Style::Dim => (style, format!("({})", format(amount))),
        // The space stands where a bracket would, so that digits line up.
        amount => (style, format!("{} ", format(amount))),
    };
    [cell(Quantity::INPUT, text::count), cell(Quantity::OUTPUT, text::count), cell(Quantity::COST, text::dollars)]
}
