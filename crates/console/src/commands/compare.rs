//! Finds the variables that differ between ranks.

use rankscope_debug::{Merged, Query, Reply, Selection, Shown, Which};
use rankscope_model::RankSet;

use super::{Command, Takes, data, words};
use crate::turn::{Done, Turn};
use crate::{Item, Row, Values};

const DEEPEST: u32 = 5;
const MOST_MEMBERS: u64 = 200;
/// Of an array that is named. Others are compared by their statistics.
const MOST_ELEMENTS: u64 = 4096;
const ELEMENTS_SHOWN: usize = 8;
const MOST_QUERIES: u32 = 400;

pub const COMMANDS: &[Command] = &[Command {
    names: &["compare"],
    takes: Takes::Expression,
    usage: "[globals | EXPR[, EXPR]...]",
    help: "List the frame's variables that differ between ranks, those with an odd rank first\n\
           Structures are compared by member. Arrays are compared by their statistics, and one that you name\n\
           by element.\n  compare\n  compare globals\n  compare *grid, u[0]@100",
    run: compare,
}];

struct Comparison<'a, 'b> {
    turn: &'a mut Turn<'b>,
    differences: Vec<Values>,
    queries_left: u32,
    /// Why the answer may be incomplete.
    caveats: Vec<String>,
}

impl Comparison<'_, '_> {
    fn ask(&mut self, ranks: &RankSet, query: Query) -> Merged<rankscope_debug::Answer> {
        self.queries_left = self.queries_left.saturating_sub(1);
        self.turn.debugger.query(ranks, self.turn.place.clone(), query)
    }

    /// The text of a structure or an array is cut short, so equal texts prove nothing.
    fn visit(&mut self, row: &Row, depth: u32, is_named: bool) -> Done {
        let (ranks, groups) = (row.1.ranks(), row.1.groups());
        let Some((_, first)) = groups.first().filter(|_| ranks.len() > 1) else { return Ok(()) };
        let whole = Values::by_gist(&(first.expression.clone(), row.1.clone()));
        let is_pointer = first.type_name.trim_end_matches("const").trim_end().ends_with('*');
        let has_parts = groups.iter().all(|(_, it)| it.parts > 0) && (!is_pointer || depth == 0);
        let before = self.differences.len();
        if has_parts && depth < DEEPEST && self.queries_left > 0 {
            match first.is_array {
                true => self.visit_array(first, &ranks, depth, is_named)?,
                false => self.visit_parts(first, &ranks, MOST_MEMBERS, depth, is_named)?,
            }
        }
        if self.differences.len() == before && whole.groups.len() > 1 {
            self.differences.push(whole);
        }
        Ok(())
    }

    fn visit_parts(&mut self, of: &Shown, ranks: &RankSet, most: u64, depth: u32, is_named: bool) -> Done {
        let answers = self.ask(ranks, Query::Parts { expression: of.expression.clone(), skip: 0, most });
        crate::rows(&answers).iter().try_for_each(|part| self.visit(part, depth + 1, is_named))
    }

    fn visit_array(&mut self, array: &Shown, ranks: &RankSet, depth: u32, is_named: bool) -> Done {
        let (name, before) = (&array.expression, self.differences.len());
        if is_named {
            self.visit_parts(array, ranks, MOST_ELEMENTS, depth, true)?;
            let found = self.differences.len() - before;
            if found > ELEMENTS_SHOWN {
                self.differences[before..].sort_by_key(oddness);
                self.differences.truncate(before + ELEMENTS_SHOWN);
                self.caveats.push(format!("{} more elements of {name} differ", found - ELEMENTS_SHOWN));
            }
            if array.parts > MOST_ELEMENTS {
                self.caveats.push(format!(
                    "only the first {MOST_ELEMENTS} elements of {name} were compared one by one"
                ));
            }
        }
        if self.differences.len() == before {
            self.queries_left = self.queries_left.saturating_sub(1);
            let summaries = self.turn.statistics(ranks, name)?.filter_map(|answer| match answer {
                Ok(Reply::Statistics(it)) => {
                    Some(Shown { text: crate::text::summary(it), ..Shown::default() })
                }
                _ => None,
            });
            self.differences.extend(Some(Values::of(name, &summaries)).filter(|it| it.groups.len() > 1));
        }
        Ok(())
    }
}

/// Lowest where one rank stands against all others, and highest where every rank has its own value.
fn oddness(values: &Values) -> (bool, u64) {
    let is_bad =
        |text: &str| text.split(|it: char| !it.is_alphabetic()).any(|word| word.eq_ignore_ascii_case("nan"));
    let sizes = values.groups.iter().map(|group| group.ranks.len());
    let dissenters = sizes.clone().sum::<u64>() - sizes.max().unwrap_or(0);
    (!values.groups.iter().any(|group| is_bad(&group.value)), dissenters)
}

fn compare(turn: &mut Turn, arguments: &str) -> Done {
    let stopped = turn.stopped_ranks()?;
    if stopped.len() < 2 {
        return Err("comparing takes two stopped ranks in focus; `status` shows where they are".to_owned());
    }
    let answers = turn.query(Query::Select(Selection::Unchanged))?;
    let functions = answers.filter_map(|answer| match answer {
        Ok(Reply::Frame { frame, .. }) if arguments.is_empty() => Some(frame.function().to_owned()),
        Ok(_) => Some(String::new()),
        Err(_) => None,
    });
    let groups = functions.groups();
    for &(ranks, function) in &groups {
        match groups.len() {
            1 => {}
            _ if ranks.len() == 1 => {
                turn.remark(format!("only {} is in {function}", ranks.phrase()));
                continue;
            }
            _ => turn.remark(format!("{} are in {function}:", ranks.phrase())),
        }
        compare_on(turn, ranks, arguments)?;
    }
    turn.tell_refusals(&answers);
    Ok(())
}

fn compare_on(turn: &mut Turn, ranks: &RankSet, arguments: &str) -> Done {
    let mut comparison =
        Comparison { turn, differences: Vec::new(), queries_left: MOST_QUERIES, caveats: Vec::new() };
    let mut listed = |which| crate::rows(&comparison.ask(ranks, Query::Variables(which)));
    let (rows, is_named) = match arguments {
        "" => ([Which::Arguments, Which::Locals].map(listed).concat(), false),
        "globals" => (listed(Which::Globals), false),
        _ => {
            let evaluate = |expression: &str| {
                let answers = comparison.ask(ranks, Query::print(expression, None));
                comparison.turn.tell_refusals(&answers);
                (expression.to_owned(), answers.filter_map(|answer| data::value_of(answer.as_ref().ok()?)))
            };
            (words::list(arguments).into_iter().map(evaluate).collect(), true)
        }
    };
    let mut alike = Vec::new();
    for row in rows.iter().filter(|row| row.1.ranks().len() > 1) {
        let before = comparison.differences.len();
        comparison.visit(row, 0, is_named)?;
        alike.extend((comparison.differences.len() == before).then_some(row.0.as_str()));
    }
    let Comparison { turn, mut differences, queries_left, caveats } = comparison;
    differences.sort_by_key(oddness);
    turn.say(Item::Variables { variables: differences });
    caveats.into_iter().for_each(|caveat| turn.remark(caveat));
    if queries_left == 0 {
        turn.remark("there was too much to look into every structure and array; name the ones that matter");
    }
    match alike.len() {
        0 if rows.is_empty() => turn.remark("there are no variables here"),
        0 => {}
        1..=12 => turn.remark(format!("no difference found in {}", alike.join(", "))),
        count => turn.remark(format!("no difference found in {count} variables")),
    }
    Ok(())
}
