//! What the values at a failure add to its finding.
//!
//! A pointer or an index is blamed only if it leads to the very address that the processor refused.

use rankscope_model::end::{End, Ending};
use rankscope_model::fault::{Cause, Fault};
use rankscope_model::glimpse::{Printed, Value};
use rankscope_model::report::Variable;
use rankscope_model::values::{Answers, Comparisons, Gist, Sample, Subscripted, Use};
use rankscope_model::{Finding, RankSet, frame};

const MOST_ODD_ONES: usize = 4;

pub fn explain(finding: &mut Finding, end: &End, comparisons: &Comparisons) {
    finding.variables.clone_from(&end.readings.variables);
    // An exception's finding may be placed where it was thrown, in a frame that is gone.
    let read_at = frame::user_location(&end.frames);
    if let Some(place) = read_at.filter(|&place| finding.location.as_ref().is_some_and(|it| it != place)) {
        for variable in &end.readings.variables {
            add_note(finding, &variable.name, &format!("at {place}"));
        }
    }
    let fault = if let Ending::Fault(fault) = &end.ending { Some(fault) } else { None };
    let mut culprits = Vec::new();
    for found in &end.readings.uses {
        let is_refused = |bytes: &std::ops::Range<u64>| {
            fault.and_then(|it| it.address).is_some_and(|it| bytes.contains(&it))
        };
        match found {
            Use::BadPointer { name, address: 0, bytes } if is_refused(bytes) => {
                culprits.push(format!("{name} is null"))
            }
            Use::BadPointer { name, address, bytes } if *address != 0 => {
                add_note(finding, name, "points to no memory");
                culprits.extend(is_refused(bytes).then(|| format!("{name} points to no memory")));
            }
            Use::Missing { name, why } if fault.is_some_and(|it| it.cause == Cause::Null) => {
                finding.evidence.push(format!("the line uses {name}, which is {why}"));
            }
            Use::Subscripted(access) => {
                let Subscripted { array, index, value, .. } = access;
                let Some(bounds) = broken_bounds(access, fault) else {
                    if is_refused(&access.bytes) {
                        finding.evidence.push(format!("the address is that of element {value} of {array}"));
                    }
                    continue;
                };
                let is_shown = add_note(finding, index, &bounds);
                let named = if *index == value.to_string() {
                    format!("index {value}")
                } else {
                    format!("{index} = {value}")
                };
                let fact = format!("{named} is {bounds}");
                if is_refused(&access.bytes) {
                    culprits.push(fact);
                } else if !is_shown {
                    finding.evidence.push(fact);
                }
            }
            _ => {}
        }
    }
    culprits.dedup();
    match &culprits[..] {
        [culprit] => finding.summary += &format!(": {culprit}"),
        _ => drop(finding.evidence.splice(..0, culprits)),
    }
    compare(finding, end, comparisons);
}

/// A pointer has the bounds of the block that it starts.
fn broken_bounds(access: &Subscripted, fault: Option<&Fault>) -> Option<String> {
    let of_block = || {
        let (address, block) = (fault?.address?, fault?.neighbour.as_ref()?);
        let is_its_start = access.pointer == Some(address.wrapping_sub(block.distance as u64));
        let count = block.size.checked_div(access.bytes.end - access.bytes.start).filter(|_| is_its_start)?;
        Some(i64::try_from(count).ok()? - 1)
    };
    let Subscripted { value, lower, .. } = *access;
    let array = access.dimension.map(|it| format!("dimension {it} of ")).unwrap_or_default() + &access.array;
    match access.upper.or_else(of_block) {
        Some(upper) if upper < lower => Some(format!("outside {array}, which is empty")),
        Some(upper) if value < lower || upper < value => {
            Some(format!("outside the bounds {lower}:{upper} of {array}"))
        }
        None if value < lower && access.pointer.is_none() => {
            Some(format!("below the lower bound {lower} of {array}"))
        }
        _ => None,
    }
}

/// Returns whether such a variable is shown.
fn add_note(finding: &mut Finding, name: &str, note: &str) -> bool {
    let Some(variable) = finding.variables.iter_mut().find(|variable| variable.name == name) else {
        return false;
    };
    match &mut variable.note {
        Some(known) if known.contains(note) => {}
        Some(known) => *known += &format!("; {note}"),
        None => variable.note = Some(note.to_owned()),
    }
    true
}

fn predicate(gist: &Gist) -> String {
    match gist {
        Gist::Equals(value) => format!("is {value}"),
        Gist::Described(predicate) => predicate.clone(),
    }
}

fn others(ranks: &RankSet) -> String {
    if ranks.len() > 2 { format!("{} other ranks", ranks.len()) } else { ranks.phrase() }
}

/// None where several ranks failed alike, since only one of those was read.
fn by_rank(name: &str, sample: &Sample, answers: &Answers, end: &End) -> Option<Printed> {
    let Answers::Few(groups) = answers else { return None };
    let own = Some(&end.ranks).filter(|ranks| ranks.len() == 1)?;
    let mut groups = groups.clone();
    groups.entry(sample.gist.clone()).or_default().add(own);
    let value = |(gist, ranks)| match gist {
        Gist::Equals(value) => Value { ranks, value, note: None },
        Gist::Described(predicate) => Value { ranks, value: format!("<{predicate}>"), note: None },
    };
    let mut values: Vec<Value> = groups.into_iter().map(value).collect();
    values.sort_by_key(|it| (it.ranks.len(), it.ranks.first()));
    Some(Printed { name: name.to_owned(), values })
}

fn contrast(sample: &Sample, answers: &Answers) -> String {
    let Answers::Few(groups) = answers else {
        return format!("it varies among {}", others(&answers.ranks()));
    };
    let group = |(gist, ranks): (&Gist, &RankSet)| match groups.len() {
        1 if *gist == sample.gist => format!("on {} it {} too", others(ranks), predicate(gist)),
        1 => format!("on {} it {}", others(ranks), predicate(gist)),
        _ => format!("on {} it {}", ranks.phrase(), predicate(gist)),
    };
    let mut by_rank: Vec<_> = groups.iter().collect();
    by_rank.sort_by_key(|(_, ranks)| ranks.first());
    by_rank.into_iter().map(group).collect::<Vec<_>>().join(", ")
}

fn compare(finding: &mut Finding, end: &End, comparisons: &Comparisons) {
    let (mut noted, mut odd_ones) = (Vec::new(), 0);
    for sample in &end.readings.samples {
        // The questions were those of the first failure, and this one may be among those who answered.
        let Some(answers) = comparisons.get(&sample.question).filter(|it| !it.ranks().intersects(&end.ranks))
        else {
            continue;
        };
        let agreed = match answers {
            Answers::Few(groups) if groups.len() == 1 => groups.first_key_value(),
            _ => None,
        };
        let is_same = agreed.is_some_and(|(gist, _)| *gist == sample.gist);
        let place = sample
            .question
            .function
            .as_ref()
            .filter(|it| finding.location.as_ref().is_none_or(|here| here.function.as_ref() != Some(it)));
        match &sample.shown_as {
            _ if is_same => {}
            Some(name) if noted.contains(&name) => {}
            Some(name) => {
                noted.push(name);
                add_note(finding, name, &contrast(sample, answers));
                finding.compared.extend(by_rank(name, sample, answers, end));
            }
            // Of two ranks, neither is the odd one.
            None if odd_ones < MOST_ODD_ONES && agreed.is_some_and(|(_, ranks)| ranks.len() > 1) => {
                odd_ones += 1;
                let place = place.map(|function| format!("in {function}; ")).unwrap_or_default();
                let value = match &sample.gist {
                    Gist::Equals(value) => value.clone(),
                    Gist::Described(predicate) => format!("<{predicate}>"),
                };
                let (name, note) =
                    (sample.question.expression.clone(), Some(place + &contrast(sample, answers)));
                // A report has one variable of each name.
                match finding.variables.iter().any(|variable| variable.name == name) {
                    true => odd_ones -= 1,
                    false => {
                        finding.compared.extend(by_rank(&name, sample, answers, end));
                        finding.variables.push(Variable { name, value, note });
                    }
                }
            }
            None => {}
        }
    }
}
