//! Chooses and reads the values that a verdict shows.

use rankscope_inspect::{ElfAddr, Stack, Target, source};
use rankscope_model::end::{End, Ending};
use rankscope_model::report::Variable;
use rankscope_model::values::{Comparisons, Gist, Question, Sample};
use rankscope_model::{Owner, Signal, frame};
use rankscope_values::statement::Statement;
use rankscope_values::{Absent, Effort, Scope};

use crate::{Observer, Subject, Thread};

const MOST_SHOWN: usize = 12;
/// Of a line without variables, or without source, so many of the function's are shown instead.
const MOST_LOCALS: usize = 6;
const MOST_CALLERS_TRIED: usize = 64;
const MOST_FRAMES_COMPARED: usize = 6;
/// For each frame, and for the globals.
const MOST_QUESTIONS: usize = 64;

pub fn scope<'a>(subject: Subject<'a>, thread: &'a Thread, entry: usize, effort: Effort) -> Scope<'a> {
    Scope::new(subject.target, &thread.state, &thread.stack, entry, effort)
}

pub fn user_entries(thread: &Thread) -> impl Iterator<Item = (usize, &str)> {
    let entries = thread.stack.entries.iter().enumerate();
    let described = entries.filter(|(_, it)| it.frame.owner == Owner::User && !it.source.scopes.is_empty());
    described.map(|(index, entry)| (index, entry.frame.function()))
}

pub fn variable(scope: &Scope, expression: &str, caller: Option<&str>) -> Variable {
    let unassigned = scope.rests_on_unassigned(expression).map(|name| match name == expression {
        true => "not yet assigned".to_owned(),
        false => format!("{name} is not yet assigned"),
    });
    let notes = caller.map(|function| format!("in {function}")).into_iter().chain(unassigned);
    let note = notes.reduce(|first, second| format!("{first}; {second}"));
    Variable { name: expression.to_owned(), value: scope.text(scope.evaluate(expression)), note }
}

fn gist(scope: &Scope, expression: &str) -> Option<Gist> {
    scope.gist(scope.evaluate(expression)).filter(|_| scope.rests_on_unassigned(expression).is_none())
}

pub fn statement(
    observer: &Observer,
    target: &Target,
    thread: &Thread,
    entry: usize,
    scope: &Scope,
) -> Statement {
    let read = || {
        let line = thread.stack.entries.get(entry)?.source.line?;
        let ages = observer.ages(target, &thread.stack, entry);
        Some(scope.statement(&source::read(&line.file.path, line.file.md5, ages).ok()?.lines, line.line))
    };
    let mut statement = read().unwrap_or_default();
    if statement.shown.is_empty() {
        let is_telling = |name: &&str| gist(scope, name).is_some();
        statement.shown =
            scope.locals().into_iter().filter(is_telling).take(MOST_LOCALS).map(str::to_owned).collect();
    }
    statement.shown.truncate(MOST_SHOWN);
    statement
}

/// An expression, and the entry of the stack in which it is evaluated.
struct Shown {
    expression: String,
    entry: usize,
    effort: Effort,
}

/// The failure's frame, or else the nearest caller that knows the expression's names.
pub fn entry_for(subject: Subject, thread: &Thread, entry: usize, expression: &str) -> usize {
    let callers = user_entries(thread).map(|(index, _)| index).filter(|&index| index > entry);
    let knows = |index: &usize| !scope(subject, thread, *index, Effort::Asked).misses_a_name(expression);
    std::iter::once(entry).chain(callers.take(MOST_CALLERS_TRIED)).find(knows).unwrap_or(entry)
}

/// One frame of each function, from the innermost outwards. The outermost are the likeliest to be shared.
fn compared_frames(thread: &Thread) -> Vec<(usize, &str)> {
    let mut seen = std::collections::HashSet::new();
    let mut frames: Vec<_> = user_entries(thread).filter(|(_, function)| seen.insert(*function)).collect();
    if frames.len() > MOST_FRAMES_COMPARED {
        frames.drain(2..2 + frames.len() - MOST_FRAMES_COMPARED);
    }
    frames
}

/// What to ask the other ranks. We cannot know yet which of our frames they share.
fn samples(subject: Subject, thread: &Thread, entry: usize, shown: &[Shown]) -> Vec<Sample> {
    let at = |entry| scope(subject, thread, entry, Effort::Glance);
    let identity = |scope: &Scope, expression: &str| scope.identity(&scope.evaluate(expression).ok()?);
    let identities: Vec<_> = shown.iter().map(|it| identity(&at(it.entry), &it.expression)).collect();
    let ask = |scope: &Scope, function: Option<&str>, own: Vec<&Shown>, names: Vec<&str>| {
        let parts = names.into_iter().take(MOST_QUESTIONS).flat_map(|name| scope.parts(name));
        let parts = parts.filter(|part| own.iter().all(|it| it.expression != *part)).map(|part| {
            let identity = identity(scope, &part);
            let same = shown.iter().zip(&identities).find(|(_, it)| it.is_some() && **it == identity);
            (part, same.map(|(shown, _)| shown))
        });
        let sample = |(expression, same): (String, Option<&Shown>)| {
            let (gist, shown_as) = (gist(scope, &expression)?, same.map(|it| it.expression.clone()));
            Some(Sample {
                question: Question { function: function.map(str::to_owned), expression },
                gist,
                shown_as,
            })
        };
        let all = own.iter().map(|it| (it.expression.clone(), Some(*it))).chain(parts);
        all.filter_map(sample).take(MOST_QUESTIONS).collect::<Vec<_>>()
    };
    let (global, local): (Vec<&Shown>, Vec<&Shown>) =
        shown.iter().partition(|it| it.entry == entry && at(entry).is_global(&it.expression));
    let mut all = Vec::new();
    for (index, function) in compared_frames(thread) {
        let (scope, own) = (at(index), local.iter().copied().filter(|it| it.entry == index).collect());
        all.extend(ask(&scope, Some(function), own, scope.locals()));
    }
    let (outside, names) = (at(entry).without_locals(), at(entry).file_variables());
    all.extend(ask(&outside, None, global, names.iter().map(String::as_str).collect()));
    all
}

/// The variables of an entry's line, and then what `--print` asks for.
pub fn read_line(observer: &Observer, subject: Subject, thread: &Thread, entry: usize) -> Vec<Variable> {
    let here = scope(subject, thread, entry, Effort::Glance);
    let shown = statement(observer, subject.target, thread, entry, &here).shown;
    let unasked = shown.iter().filter(|it| !observer.prints.contains(it)).map(|it| variable(&here, it, None));
    let asked = observer.prints.iter().map(|expression| {
        let knowing = entry_for(subject, thread, entry, expression);
        let caller =
            thread.stack.entries.get(knowing).filter(|_| knowing != entry).map(|it| it.frame.function());
        variable(&scope(subject, thread, knowing, Effort::Asked), expression, caller)
    });
    unasked.chain(asked).collect()
}

pub fn read_at_end(observer: &Observer, subject: Subject, thread: &Thread, end: &mut End) {
    if subject.target.maps.all().is_empty() {
        let value = format!("<{}>", Absent::Unknown("the process was gone before we could look"));
        let gone = |name: &String| Variable { name: name.clone(), value: value.clone(), note: None };
        end.readings.variables = observer.prints.iter().map(gone).collect();
        return;
    }
    let entry = frame::user_frame(&end.frames).unwrap_or(0);
    let here = scope(subject, thread, entry, Effort::Glance);
    if end.ending.signal() == Some(Signal::ABRT) && end.thrown.is_none() {
        end.thrown = here.current_exception();
    }
    // A signal from outside finds the rank at a line that is not to blame.
    let is_own_doing = end.ending.is_crash() || !matches!(end.ending, Ending::Signalled { .. });
    let Statement { mut shown, uses } = if is_own_doing {
        statement(observer, subject.target, thread, entry, &here)
    } else {
        Statement::default()
    };
    shown.retain(|expression| !observer.prints.contains(expression));
    let unasked = shown.into_iter().map(|expression| Shown { expression, entry, effort: Effort::Glance });
    let asked = observer.prints.iter().map(|expression| Shown {
        expression: expression.clone(),
        entry: entry_for(subject, thread, entry, expression),
        effort: Effort::Asked,
    });
    let shown: Vec<Shown> = unasked.chain(asked).collect();
    let read = |it: &Shown| {
        let caller =
            thread.stack.entries.get(it.entry).filter(|_| it.entry != entry).map(|it| it.frame.function());
        variable(&scope(subject, thread, it.entry, it.effort), &it.expression, caller)
    };
    (end.readings.variables, end.readings.uses) = (shown.iter().map(read).collect(), uses);
    end.caveats.extend(here.caveat().filter(|_| !shown.is_empty()).map(str::to_owned));
    if is_own_doing {
        end.readings.samples = samples(subject, thread, entry, &shown);
    }
}

/// Answers the failure's questions about globals, and those about the innermost frame that this rank shares.
pub fn compare(subject: Subject, threads: &[Thread], failure: &End, into: &mut Comparisons) {
    let questions = || failure.readings.samples.iter().map(|sample| &sample.question);
    let mut answer = |scope: &Scope, function: Option<&str>| {
        for question in questions().filter(|question| question.function.as_deref() == function) {
            if let Some(gist) = gist(scope, &question.expression) {
                into.add(question.clone(), gist, subject.rank.into());
            }
        }
    };
    let shared = questions().filter_map(|question| question.function.as_deref()).find_map(|function| {
        let file = failure
            .frames
            .iter()
            .find(|frame| frame.function() == function)
            .map(|frame| &frame.location.file);
        threads.iter().find_map(|thread| {
            let is_it = |(index, name): &(usize, &str)| {
                *name == function && Some(&thread.stack.entries[*index].frame.location.file) == file
            };
            Some((thread, user_entries(thread).find(is_it)?))
        })
    });
    if let Some((thread, (entry, function))) = shared {
        answer(&scope(subject, thread, entry, Effort::Glance), Some(function));
    }
    // Globals are seen from the failure's function, so that a name means the same variable.
    let place = frame::user_location(&failure.frames);
    let address = place.and_then(|place| {
        let module = subject.target.modules().iter().find(|it| Some(it.path()) == place.module.as_deref())?;
        Some(subject.target.load(module)?.live(ElfAddr(place.offset?)))
    });
    if let (Some(address), Some(thread)) = (address, threads.first()) {
        let stack = Stack::of_addresses(subject.target, &[address]);
        let entry = frame::user_frame(&stack.frames()).unwrap_or(0);
        answer(
            &Scope::new(subject.target, &thread.state, &stack, entry, Effort::Glance).without_locals(),
            None,
        );
    }
}
