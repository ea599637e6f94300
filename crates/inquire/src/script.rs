//! Questions about values, in a frame of a Python script.

use rankscope_debug::{Answer, Names, Query, Refusal, Reply, Shown, Which};
use rankscope_python::debugging::Mistake;
use rankscope_python::{ScriptFrame, data_names};
use rankscope_values::debugging::nearest;

use crate::mistakes::hint;
use crate::{Standpoint, complete};

fn names(frame: &ScriptFrame) -> impl Iterator<Item = String> {
    data_names(frame).chain(frame.global_names())
}

fn refusal(frame: &ScriptFrame, mistake: Mistake) -> Refusal {
    Refusal::Because(match mistake {
        Mistake::NoSuchName(name) => {
            format!("no variable `{name}` is visible here{}", hint(nearest(&name, names(frame))))
        }
        Mistake::Other(why) => why,
    })
}

fn print(frame: &ScriptFrame, expression: &str) -> Result<Shown, Refusal> {
    let printed = frame.print(expression).map_err(|mistake| refusal(frame, mistake))?;
    let (name, expression) = (expression.to_owned(), expression.to_owned());
    Ok(Shown { name, expression, type_name: printed.class, text: printed.text, ..Shown::default() })
}

fn in_frame(frame: &ScriptFrame, query: &Query) -> Option<Answer> {
    let list =
        |names: Vec<String>| Ok(Reply::Values(names.iter().filter_map(|it| print(frame, it).ok()).collect()));
    Some(match query {
        Query::Print { expression, format: None, .. } => print(frame, expression).map(Reply::Value),
        Query::Holds(text) => frame.holds(text).map(Reply::Truth).map_err(|mistake| refusal(frame, mistake)),
        Query::TypeOf { expression, .. } => {
            print(frame, expression).map(|shown| Reply::Text(shown.type_name))
        }
        Query::Variables(Which::Locals) => list(data_names(frame).collect()),
        Query::Variables(Which::Globals) => list(frame.global_names()),
        Query::Variables(Which::Arguments) => {
            Err(Refusal::because("a script's arguments are among its locals"))
        }
        Query::Complete { prefix, of: Names::Expressions } => {
            let (head, start) = complete::split(prefix);
            let names =
                head.strip_suffix('.').map_or_else(|| names(frame).collect(), |it| frame.attribute_names(it));
            Ok(complete::words(head, start, false, names.into_iter()))
        }
        Query::Print { .. }
        | Query::Assign(_)
        | Query::Parts { .. }
        | Query::Statistics(_)
        | Query::StatisticsOfPart { .. }
        | Query::Elements { .. } => {
            Err(Refusal::because("in a Python frame, values can only be printed, and without a format"))
        }
        _ => return None,
    })
}

/// None for a question that is not about the script's values.
pub fn answer(here: &Standpoint, query: &Query) -> Option<Answer> {
    let answer =
        rankscope_observe::with_script_frame(here.target(), &here.thread, here.index(), |frame, _| {
            in_frame(frame, query)
        })??;
    if let (Query::Print { number: number @ Some(_), .. }, Ok(_)) = (query, &answer) {
        here.scope().keep(*number, Err(rankscope_values::Absent::Lost("Python's values are not kept")));
    }
    Some(answer)
}
