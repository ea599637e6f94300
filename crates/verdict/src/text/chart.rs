//! Memory over time, in plain characters.

use rankscope_model::memory::Growth;
use rankscope_model::units::{Bytes, Millis};

const COLUMNS: u64 = 6;

/// A table with a row for each line and a column for each of a few moments.
pub fn render(lines: &[Growth]) -> Vec<String> {
    let times = || lines.iter().flat_map(|line| &line.samples).map(|sample| sample.ms);
    let Some((first, last)) = times().min().zip(times().max()) else { return Vec::new() };
    let mut moments: Vec<u64> =
        (0..COLUMNS).map(|column| last - (last - first) / (COLUMNS - 1) * (COLUMNS - 1 - column)).collect();
    moments.dedup();
    let label = |line: &Growth| format!("{}{}", line.ranks.phrase(), line.ranks.agree("", ", each"));
    let width = lines.iter().map(|line| label(line).len()).max().unwrap_or(0).max("memory after".len());
    let row = |label: &str, cells: Vec<String>| {
        format!("{label:width$}{}", cells.iter().map(|it| format!(" {it:>10}")).collect::<String>())
    };
    let cell = |line: &Growth, moment: u64| {
        let sample = line.samples.iter().rfind(|sample| sample.ms <= moment);
        sample.map_or("-".to_owned(), |sample| Bytes(sample.bytes).to_string())
    };
    let head = row("memory after", moments.iter().map(|&moment| Millis(moment).to_string()).collect());
    let rows = lines
        .iter()
        .map(|line| row(&label(line), moments.iter().map(|&moment| cell(line, moment)).collect()));
    std::iter::once(head).chain(rows).collect()
}
