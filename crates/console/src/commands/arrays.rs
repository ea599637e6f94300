//! Commands for whole arrays.

use std::path::Path;

use rankscope_debug::{Elements, Query, Reply};
use rankscope_model::{Rank, RankSet};

use super::{Command, Takes, words};
use crate::export::{Format, Sheet};
use crate::statistics::total;
use crate::turn::{Done, Turn};
use crate::{Group, Item};

const ELEMENTS_AT_ONCE: u64 = 1 << 16;

pub const COMMANDS: &[Command] = &[
    Command {
        names: &["stats", "statistics"],
        takes: Takes::Expression,
        usage: "ARRAY",
        help: "Show an array's least, greatest and mean element, and where its first NaN is\n  stats u\n  \
               stats p[0]@n\n  stats a(:,3)",
        run: statistics,
    },
    Command {
        names: &["export"],
        takes: Takes::Expression,
        usage: "ARRAY FILE",
        help: "Save an array as .npy or .csv\n\
               A CSV file has a row for each element of each rank. Of .npy files each rank gets its own: its\n\
               number replaces %r in the name, or comes before the ending.\n  export u u.npy\n  \
               export p[0]@n part-%r.npy\n  export a(:,3) column.csv",
        run: export,
    },
];

fn statistics(turn: &mut Turn, expression: &str) -> Done {
    let answers = turn.statistics(&turn.stopped_ranks()?, expression)?;
    let answers = turn.with_running(answers);
    let pick = |reply: &Reply| if let Reply::Statistics(it) = reply { Some(it.clone()) } else { None };
    turn.answer(&answers, pick, |turn, summaries| {
        let total = (summaries.groups().len() > 1).then(|| total(&summaries));
        turn.say(Item::Statistics { name: expression.to_owned(), groups: Group::all(&summaries), total });
    });
    Ok(())
}

/// The expression and the file, in either order. A name with spaces is in double quotes.
fn operands(arguments: &str) -> Option<(&str, &str, Format)> {
    let last = match arguments.strip_suffix('"') {
        Some(rest) => rest.rsplit_once('"'),
        None => arguments.rsplit_once(char::is_whitespace),
    };
    let (file, expression) = words::split(arguments);
    let typed = |(expression, file)| Some((str::trim(expression), file, Format::of(file)?));
    last.and_then(typed)
        .or_else(|| typed((expression, file)))
        .filter(|(expression, ..)| !expression.is_empty())
}

fn fetch(turn: &mut Turn, rank: Rank, expression: &str, skip: u64) -> Result<Elements, String> {
    turn.check_interruption()?;
    let query = Query::Elements { expression: expression.to_owned(), skip, most: ELEMENTS_AT_ONCE };
    match turn.debugger.query_one(rank, turn.place.clone(), query).map_err(|it| it.to_string())? {
        Reply::Array(elements) => Ok(elements),
        _ => Err(format!("`{expression}` is not an array")),
    }
}

fn export(turn: &mut Turn, arguments: &str) -> Done {
    let (expression, name, format) =
        operands(arguments).ok_or("write `export ARRAY FILE`, with a file that ends in .npy or .csv")?;
    let answers = turn.query(Query::Elements { expression: expression.to_owned(), skip: 0, most: 0 })?;
    let ranks = crate::debugger::accepted(&answers);
    let name = match name.rsplit_once('.') {
        Some((stem, ending)) if format == Format::Npy && turn.ranks.len() > 1 && !name.contains("%r") => {
            format!("{stem}.%r.{ending}")
        }
        _ => name.to_owned(),
    };
    let files: Vec<(String, RankSet)> = match name.contains("%r") {
        true => ranks.iter().map(|rank| (name.replace("%r", &rank.to_string()), rank.into())).collect(),
        false => vec![(name.clone(), ranks.clone())],
    };
    let mut elements = 0;
    for (file, ranks) in files.iter().filter(|(_, ranks)| !ranks.is_empty()) {
        let mut sheet = Sheet::create(Path::new(file), format)?;
        for rank in ranks.iter() {
            elements += sheet.add(rank, |skip| fetch(turn, rank, expression, skip))?;
        }
        sheet.finish()?;
    }
    if !ranks.is_empty() {
        let file = if let [(only, _)] = &files[..] { only.clone() } else { name };
        turn.say(Item::Exported { file, ranks, elements });
    }
    turn.tell_refusals(&answers);
    Ok(())
}
