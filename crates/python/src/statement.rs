//! Chooses the variables that explain a line of a script.

use std::collections::HashSet;

use rankscope_model::report::Variable;

use crate::expression::evaluate;
use crate::expression::lexer::{self, Sort, Token};
use crate::frame::ScriptFrame;
use crate::object::Kind;
use crate::render;
use crate::value::{Outcome, Problem, Value};

const MOST_VARIABLES: usize = 12;
const MOST_LINES: usize = 12;
const MOST_TOKENS: usize = 400;
const MOST_CANDIDATES: usize = 1000;

fn variable(name: &str, outcome: Outcome) -> Variable {
    let value = outcome.map_or_else(|problem| format!("<{problem}>"), |value| render::full(&value));
    Variable { name: name.to_owned(), value, ..Variable::default() }
}

/// The value of a `--print` expression, or why there is none. Where `frame` lacks one of its names, the
/// nearest of `callers` that has them all is used.
pub fn printed(frame: &ScriptFrame, callers: &[ScriptFrame], expression: &str) -> Variable {
    let knows_names = |outcome: &Outcome| !matches!(outcome, Err(Problem::NoSuchName(_)));
    let here = evaluate(expression, frame);
    let tried =
        callers.iter().filter(|_| !knows_names(&here)).map(|caller| (caller, evaluate(expression, caller)));
    match tried.into_iter().find(|(_, outcome)| knows_names(outcome)) {
        Some((caller, outcome)) => Variable {
            note: caller.function().map(|name| format!("in {name}")),
            ..variable(expression, outcome)
        },
        None => variable(expression, here),
    }
}

pub fn knows_names(frame: &ScriptFrame, expression: &str) -> bool {
    !matches!(evaluate(expression, frame), Err(Problem::NoSuchName(_)))
}

/// Whether it is data, and not a part of the program.
pub(crate) fn is_data(value: &Value) -> bool {
    let Value::Object(object) = value else { return true };
    !matches!(object.kind(), Kind::Module | Kind::Function | Kind::Type)
}

fn data<'a>(frame: &ScriptFrame<'a>) -> impl Iterator<Item = (String, Value<'a>)> {
    let named = frame
        .variables()
        .take(MOST_CANDIDATES)
        .filter(|(name, _)| !name.starts_with("__") && !name.starts_with('.'));
    named.map(|(name, object)| (name, Value::of(object))).filter(|(_, value)| is_data(value))
}

pub fn data_names(frame: &ScriptFrame) -> impl Iterator<Item = String> {
    data(frame).map(|(name, _)| name)
}

/// For a frame whose source cannot be read.
pub fn all_variables(frame: &ScriptFrame) -> Vec<Variable> {
    data(frame).take(MOST_VARIABLES).map(|(name, value)| variable(&name, Ok(value))).collect()
}

/// The first of `lines`, and those after it for as long as its brackets are open.
fn statement(lines: &[String]) -> String {
    let mut text = String::new();
    for line in lines.iter().take(MOST_LINES) {
        text = text + line + "\n";
        if lexer::tokens(&text).iter().map(Token::nesting).sum::<i32>() <= 0 && !line.ends_with('\\') {
            break;
        }
    }
    text
}

/// The names that a comprehension, loop or lambda binds, which may hide others of the same spelling.
fn bound_names<'a>(tokens: &[Token<'a>]) -> Vec<&'a str> {
    let binders = (0..tokens.len()).filter(|&index| matches!(tokens[index].text, "for" | "lambda"));
    let after = |index: usize| tokens[index + 1..].iter().take_while(|it| !matches!(it.text, "in" | ":"));
    binders.flat_map(after).filter(|token| token.sort == Sort::Name).map(|token| token.text).collect()
}

/// For a name at the start of `tokens`: the lengths of `a`, `a.b`, `a.b[i]` and so on.
fn chain_lengths(tokens: &[Token]) -> Vec<usize> {
    let mut lengths = vec![1];
    loop {
        let length = lengths[lengths.len() - 1];
        let mut depth = 0;
        let closes = |token: &Token| {
            depth += token.nesting();
            depth == 0
        };
        let more = match &tokens[length..] {
            [dot, name, ..] if dot.text == "." && name.sort == Sort::Name => Some(2),
            rest @ [bracket, ..] if bracket.text == "[" => rest.iter().position(closes).map(|it| it + 1),
            _ => None,
        };
        match more {
            Some(more) => lengths.push(length + more),
            None => return lengths,
        }
    }
}

/// Each name in a line, and each longer chain that starts with it.
pub(crate) fn chains(line: &str) -> Vec<&str> {
    let mut tokens = lexer::tokens(line);
    tokens.truncate(MOST_TOKENS);
    let is_start = |&at: &usize| tokens[at].sort == Sort::Name && (at == 0 || tokens[at - 1].text != ".");
    let from = |at: usize| {
        let tokens = &tokens[at..];
        chain_lengths(tokens).into_iter().map(move |length| &line[tokens[0].start..tokens[length - 1].end()])
    };
    (0..tokens.len()).filter(is_start).flat_map(from).collect()
}

/// The data that some lines read or assign, in their order.
pub fn variables_named(frame: &ScriptFrame, lines: &[&str]) -> Vec<Variable> {
    let mut seen = HashSet::new();
    let names = lines.iter().flat_map(|line| chains(line)).filter(|name| seen.insert(*name));
    let read = |name| {
        let value = evaluate(name, frame).ok().filter(is_data)?;
        Some(variable(name, Ok(value)))
    };
    names
        .filter(|name| !["None", "True", "False"].contains(name))
        .take(MOST_TOKENS)
        .filter_map(read)
        .collect()
}

/// What is worth showing of one chain: its end, and each container that it indexes. A part that cannot be
/// evaluated ends it, and is shown if it is the mistake itself.
fn chain_values<'a, 's>(
    frame: &ScriptFrame<'a>,
    source: &'s str,
    tokens: &[Token],
    hidden: &[&str],
) -> Vec<(&'s str, Outcome<'a>)> {
    let (mut shown, mut last) = (Vec::new(), None);
    for length in chain_lengths(tokens) {
        let (chain, next) = (&tokens[..length], tokens.get(length).map_or("", |token| token.text));
        if chain.iter().any(|token| hidden.contains(&token.text)) {
            break;
        }
        let text = &source[chain[0].start..chain[length - 1].end()];
        match evaluate(text, frame) {
            Ok(value) if !is_data(&value) && next != "." => break,
            Ok(value) if next == "[" => {
                shown.push((text, Ok(value)));
                last = None;
            }
            Ok(value) => last = is_data(&value).then_some((text, Ok(value))),
            // A store makes the key that is missing.
            Err(Problem::NoSuchKey(_)) if next == "=" => break,
            // It may be the `e` of `except ... as e`, and if not, the exception names it.
            Err(Problem::Unassigned) if frame.has_unwound => break,
            Err(problem @ (Problem::OutOfRange { .. } | Problem::NoSuchKey(_) | Problem::Unassigned)) => {
                shown.push((text, Err(problem)));
                break;
            }
            Err(_) => break,
        }
    }
    shown.extend(last);
    shown
}

/// Whether the name at `index` is only given a value: by an assignment, by `as`, or as a keyword in a call.
fn is_target(tokens: &[Token], index: usize) -> bool {
    let is_in_list = |token: &&Token| token.sort == Sort::Name || token.text == ",";
    let after_first_names = tokens.iter().take_while(is_in_list).count();
    let is_followed = |index: usize| tokens.get(index).is_some_and(|it| matches!(it.text, "=" | ":="));
    is_followed(index + 1)
        || (index < after_first_names && is_followed(after_first_names))
        || (index > 0 && tokens[index - 1].text == "as")
}

/// The names whose values in `frame`, if it has any, are not those that the statement means.
fn hidden_names<'s>(frame: &ScriptFrame, tokens: &[Token<'s>], following: &'s str) -> Vec<&'s str> {
    // The line may be inside a comprehension whose `for` comes later.
    let (following, mut depth) = (lexer::tokens(following), 0);
    let enclosing = following.iter().position(|token| {
        depth += token.nesting();
        depth < 0
    });
    let mut hidden =
        bound_names(enclosing.map_or(tokens, |end| &following[..end.max(tokens.len()).min(following.len())]));
    let are_restored = frame.has_unwound && !frame.is_expression();
    hidden.retain(|name| are_restored || frame.slot(name).is_none());
    hidden
}

fn variables_in(frame: &ScriptFrame, lines: &[String]) -> Vec<Variable> {
    let (source, following) = (statement(lines), lines[..lines.len().min(MOST_LINES)].join("\n") + "\n");
    let mut tokens = lexer::tokens(&source);
    tokens.truncate(MOST_TOKENS);
    let mut hidden = hidden_names(frame, &tokens, &following);
    // The frame of a lambda runs only a part of its line, and would take the others' names for globals.
    if frame.is_expression() {
        let names = tokens.iter().filter(|token| token.sort == Sort::Name).map(|token| token.text);
        hidden.extend(names.filter(|name| frame.slot(name).is_none() && !frame.code.mentions(name)));
    }
    let is_read = |&index: &usize| {
        tokens[index].sort == Sort::Name
            && !["None", "True", "False"].contains(&tokens[index].text)
            && (index == 0 || tokens[index - 1].text != ".")
            && !is_target(&tokens, index)
    };
    let chains = (0..tokens.len()).filter(is_read);
    let values = chains.flat_map(|index| chain_values(frame, &source, &tokens[index..], &hidden));
    let mut seen = HashSet::new();
    let distinct = values.filter(|(text, _)| seen.insert(*text)).take(MOST_VARIABLES);
    let on_one_line = |text: &str| text.lines().map(str::trim).collect::<Vec<_>>().join(" ");
    distinct.map(|(text, outcome)| variable(&on_one_line(text), outcome)).collect()
}

/// The variables in the statement that starts at the first of `lines`, in their order there. Where it has
/// none, those of the function.
pub fn statement_variables(frame: &ScriptFrame, callers: &[ScriptFrame], lines: &[String]) -> Vec<Variable> {
    let mut variables = variables_in(frame, lines);
    let has_rest_of_line = |caller: &&ScriptFrame| {
        frame.is_expression() && (caller.file(), caller.line()) == (frame.file(), frame.line())
    };
    for more in callers.first().filter(has_rest_of_line).into_iter().flat_map(|it| variables_in(it, lines)) {
        if variables.iter().all(|known| known.name != more.name) {
            variables.push(more);
        }
    }
    if variables.is_empty() && frame.code.is_function() { all_variables(frame) } else { variables }
}
