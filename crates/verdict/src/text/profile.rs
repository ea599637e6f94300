//! The top lines of a profile, with their spread over the ranks.

use rankscope_model::profile::{Profile, Spread};
use rankscope_model::units::Bytes;

use super::{Detail, Style, printable};

fn amount(profile: &Profile, amount: u64) -> String {
    match amount {
        _ if profile.is_bytes => Bytes(amount).to_string(),
        ..10_000 => amount.to_string(),
        _ => {
            let power = amount.ilog(1000);
            let unit = ["k", "M", "G", "T", "P", "E"][power as usize - 1];
            format!("{:.1} {unit}", amount as f64 / 1000_f64.powi(power as i32))
        }
    }
}

/// "1.2 M to 4.8 M (rank 3)", or one amount where all ranks have much the same.
fn spread(profile: &Profile, spread: &Spread) -> String {
    let least = amount(profile, if spread.ranks == profile.ranks { spread.least } else { 0 });
    match amount(profile, spread.most) {
        most if most == least => most,
        most => format!("{least} to {most} (rank {})", spread.most_on),
    }
}

pub fn render(profile: &Profile, detail: Detail, style: Style) -> Vec<String> {
    let ranks = match profile.ranks.len() {
        1 if profile.ranks.to_string() == "0" => String::new(),
        1 => format!(" on {}", profile.ranks.phrase()),
        _ => format!(" on each of {}", profile.ranks.phrase()),
    };
    let title = format!("{}, {}{ranks}: {}", profile.tool, profile.measure, spread(profile, &profile.total));
    let share = |sum: u64| 100.0 * sum as f64 / profile.total.sum.max(1) as f64;
    let shown = profile.lines.iter().take(if detail == Detail::Brief { 8 } else { 40 });
    let shown = shown.enumerate().filter(|(index, it)| *index == 0 || share(it.spread.sum) >= 0.05);
    let rows: Vec<_> = shown.map(|(_, it)| (it, spread(profile, &it.spread))).collect();
    let width = rows.iter().map(|(_, text)| text.len()).max().unwrap_or(0);
    let mut lines = vec![style.strong(&title)];
    lines.extend(rows.iter().map(|(line, text)| {
        printable(&format!("{:>5.1}%  {text:width$}  {}", share(line.spread.sum), line.location))
    }));
    let rest = rows.iter().fold(profile.total.sum, |rest, (line, _)| rest.saturating_sub(line.spread.sum));
    if share(rest) >= 0.05 {
        lines.push(style.faint(&format!("{:>5.1}%  elsewhere", share(rest))));
    }
    lines
}

/// Where the tool's own files are, and what shows them.
pub fn files(profiles: &[Profile]) -> Vec<String> {
    let Some((profile, first)) = profiles.first().and_then(|it| Some((it, it.files.first()?))) else {
        return Vec::new();
    };
    let viewer = match profile.tool.as_str() {
        "massif" => "ms_print or massif-visualizer",
        "dhat" => "Valgrind's dh_view.html",
        "cachegrind" => "cg_annotate or kcachegrind",
        _ => "callgrind_annotate or kcachegrind",
    };
    let more = Some(profile.files.len() - 1).filter(|&it| it > 0).map(|it| format!(" and {it} more"));
    vec![printable(&format!("for {viewer}: {first}{}", more.unwrap_or_default()))]
}
