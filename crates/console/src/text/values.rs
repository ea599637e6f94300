//! Values by rank as text, so that the odd rank stands out.

use rankscope_model::RankSet;
use rankscope_text::{Style, printable};

use super::{Look, lines_of};
use crate::{Group, Summary, Value, Values};

const GROUPS_OF_A_VALUE: usize = 24;
const GROUPS_IN_A_TABLE: usize = 8;
const WIDTH: usize = 100;

/// Those to show, and the ranks of the rest. A cut keeps the largest group, the extremes and what is no number.
fn chosen<'a>(groups: &'a [Value], most: usize, look: &Look) -> (Vec<&'a Value>, RankSet) {
    if !look.is_brief || groups.len() <= most {
        return (groups.iter().collect(), RankSet::default());
    }
    let number = |index: &usize| groups[*index].value.parse::<f64>().ok().filter(|it| it.is_finite());
    let (mut numbers, others): (Vec<usize>, Vec<usize>) =
        (0..groups.len()).partition(|it| number(it).is_some());
    numbers.sort_by(|one, other| number(one).unwrap_or(0.0).total_cmp(&number(other).unwrap_or(0.0)));
    let largest = (0..groups.len()).rev().max_by_key(|&index| groups[index].ranks.len());
    let extremes = [numbers.first().copied(), numbers.last().copied(), largest].into_iter().flatten();
    let mut kept = std::collections::BTreeSet::new();
    for index in extremes.chain(others).chain(0..groups.len()) {
        if kept.len() < most {
            kept.insert(index);
        }
    }
    let rest =
        (0..groups.len()).filter(|index| !kept.contains(index)).map(|index| &groups[index].ranks).collect();
    (kept.into_iter().map(|index| &groups[index]).collect(), rest)
}

fn text(value: &Value, all: &[Value], look: &Look) -> String {
    let is_odd =
        all.len() <= GROUPS_IN_A_TABLE && all.iter().any(|it| it.ranks.len() > 2 * value.ranks.len());
    let lines =
        value.value.split('\n').map(|line| if is_odd { look.style.alarm(line) } else { printable(line) });
    let note = value.note.as_ref().map(|note| look.style.faint(&format!("  ({note})"))).unwrap_or_default();
    lines.collect::<Vec<_>>().join("\n") + &note
}

fn labelled(values: &Values, most: usize, look: &Look) -> Vec<String> {
    let (shown, rest) = chosen(&values.groups, most, look);
    let left = values.groups.len() - shown.len();
    let line = |it: &Value| format!("{}{}", look.label(&it.ranks), text(it, &values.groups, look));
    let more = (left > 0).then(|| look.style.faint(&format!("and {left} more values, on {}", rest.phrase())));
    shown.into_iter().map(line).chain(more).collect()
}

pub fn values(values: &Values, look: &Look) -> Vec<String> {
    let mut lines = match look.size {
        1 => variables(std::slice::from_ref(values), look),
        _ => labelled(values, GROUPS_OF_A_VALUE, look),
    };
    if let Some((number, last)) = values.number.zip(lines.last_mut()).filter(|_| look.is_brief) {
        *last = format!("{}  {}", last.trim_end(), look.style.faint(&format!("(${number})")));
    }
    lines
}

fn is_rank(value: &Value) -> bool {
    value.ranks.len() == 1 && value.note.is_none() && value.value == value.ranks.to_string()
}

pub fn variables(variables: &[Values], look: &Look) -> Vec<String> {
    let everyone: RankSet = variables.iter().flat_map(|it| &it.groups).map(|it| &it.ranks).collect();
    let width = variables.iter().map(|it| it.name.chars().count()).max().unwrap_or(0).min(24);
    let mut lines = Vec::new();
    for values in variables {
        let head = format!("{:width$} = ", printable(&values.name));
        if let [only] = &values.groups[..]
            && only.ranks == everyone
        {
            lines.push(head + &text(only, &values.groups, look));
            continue;
        }
        if values.groups.len() > GROUPS_IN_A_TABLE && values.groups.iter().all(is_rank) {
            let ranks = values.groups.iter().map(|it| &it.ranks).collect();
            lines.push(format!("{head}{}each its own rank", look.label(&ranks)));
            continue;
        }
        let indent = head.chars().count();
        // Colour takes no room.
        let lengths = labelled(values, GROUPS_IN_A_TABLE, &Look { style: Style::PLAIN, ..*look });
        let (mut line, mut used) = (head, indent);
        for (text, plain) in labelled(values, GROUPS_IN_A_TABLE, look).iter().zip(lengths) {
            let length = plain.chars().count();
            if used > indent && (used + length > WIDTH || length > WIDTH / 3) {
                lines.push(std::mem::replace(&mut line, " ".repeat(indent)));
                used = indent;
            }
            line += &format!("{text}  ");
            used += length + 2;
        }
        lines.push(line);
    }
    lines
}

/// To six digits: the exact numbers are in the JSON.
fn rounded(text: &str) -> String {
    match text.parse::<f64>() {
        Ok(number) if text.len() > 9 && text.contains(['.', 'e']) => {
            format!("{:?}", format!("{number:.5e}").parse().unwrap_or(number))
        }
        _ => text.to_owned(),
    }
}

fn describe(it: &Summary, number: impl Fn(&str) -> String) -> String {
    let mut parts = vec![format!("{} {}", it.count, if it.count == 1 { "element" } else { "elements" })];
    let counts = [(it.nans, "NaN"), (it.infinities, "infinite")].into_iter().filter(|(count, _)| *count > 0);
    let bad = counts.map(|(count, what)| format!("{count} {what}")).collect::<Vec<_>>().join(" and ");
    let first = it.first_bad.as_ref().map(|at| format!(" (the first at {at})")).unwrap_or_default();
    parts.extend((!bad.is_empty()).then(|| bad + &first));
    let figures =
        [("min", &it.least), ("max", &it.greatest), ("mean", &it.mean), ("deviation", &it.deviation)];
    parts.extend(
        figures.into_iter().filter_map(|(name, it)| Some(format!("{name} {}", number(it.as_ref()?)))),
    );
    parts.extend((it.zeros > 0).then(|| format!("{} zero", it.zeros)));
    parts.join(", ")
}

/// Exact, so that arrays that differ read differently.
pub fn summary(it: &Summary) -> String {
    describe(&Summary { deviation: None, ..it.clone() }, str::to_owned)
}

pub fn statistics(groups: &[Group<Summary>], total: Option<&Summary>, look: &Look) -> Vec<String> {
    let is_bad = |it: &Summary| it.nans > 0 || it.infinities > 0;
    let mut shown = groups.to_vec();
    if look.is_brief && groups.len() > GROUPS_OF_A_VALUE {
        shown.sort_by_key(|it| !is_bad(&it.value));
        shown.truncate(GROUPS_OF_A_VALUE);
    }
    let mut lines = look.blocks(&shown, |it| match describe(it, rounded) {
        text if is_bad(it) => vec![look.style.alarm(&text)],
        text => lines_of(&text),
    });
    lines.extend((shown.len() < groups.len()).then(|| format!("and {} more", groups.len() - shown.len())));
    lines.extend(total.map(|total| printable(&format!("together: {}", describe(total, rounded)))));
    lines
}
