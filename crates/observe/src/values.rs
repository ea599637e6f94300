//! Chooses and reads the values that a verdict shows.

use rankscope_inspect::source;
use rankscope_model::end::{End, Ending};
use rankscope_model::report::Variable;
use rankscope_model::values::{Comparisons, Question, Sample};
use rankscope_model::{Owner, Signal, frame};
use rankscope_values::statement::Statement;
use rankscope_values::{Absent, Effort, Scope};

use crate::{Observer, Subject, Thread};

const MOST_SHOWN: usize = 12;
/// Of a line without variables, or without source, so many of the function's are shown instead.
const MOST_LOCALS: usize = 6;
const MOST_FRAMES_COMPARED: usize = 6;
/// For each frame, and for the globals.
const MOST_QUESTIONS: usize = 64;

fn scope<'a>(subject: Subject<'a>, thread: &'a Thread, entry: usize, effort: Effort) -> Scope<'a> {
    Scope::new(subject.target, &thread.state, &thread.stack, entry, effort)
}

fn user_entries(thread: &Thread) -> impl Iterator<Item = (usize, &str)> {
    let entries = thread.stack.entries.iter().enumerate();
    let described = entries.filter(|(_, it)| it.frame.owner == Owner::User && !it.source.scopes.is_empty());
    described.map(|(index, entry)| (index, entry.frame.function()))
}

fn variable(scope: &Scope, expression: &str) -> Variable {
    let note = scope.rests_on_unassigned(expression).map(|name| match name == expression {
        true => "not yet assigned".to_owned(),
        false => format!("{name} is not yet assigned"),
    });
    Variable { name: expression.to_owned(), value: scope.text(scope.evaluate(expression)), note }
}

fn statement(
    observer: &Observer,
    subject: Subject,
    thread: &Thread,
    entry: usize,
    scope: &Scope,
) -> Statement {
    let read = || {
        let line = thread.stack.entries.get(entry)?.source.line?;
        let ages = observer.ages(subject.target, &thread.stack, entry);
        Some(scope.statement(&source::read(&line.file.path, line.file.md5, ages).ok()?.lines, line.line))
    };
    let mut statement = read().unwrap_or_default();
    if statement.shown.is_empty() {
        let is_telling =
            |name: &&str| !scope.is_unassigned(name) && scope.gist(scope.evaluate(name)).is_some();
        statement.shown =
            scope.locals().into_iter().filter(is_telling).take(MOST_LOCALS).map(str::to_owned).collect();
    }
    statement.shown.truncate(MOST_SHOWN);
    statement
}

/// Evaluates at the failure, or else in the nearest caller that knows the expression's names.
fn printed(subject: Subject, thread: &Thread, entry: usize, expression: &str) -> Variable {
    let here = scope(subject, thread, entry, Effort::Asked);
    if !here.misses_a_name(expression) {
        return variable(&here, expression);
    }
    let in_caller =
        user_entries(thread).filter(|(index, _)| *index > entry).take(64).find_map(|(index, function)| {
            let caller = Some(scope(subject, thread, index, Effort::Asked))
                .filter(|it| !it.misses_a_name(expression))?;
            let found = variable(&caller, expression);
            let note = found.note.as_ref().map(|note| format!("; {note}")).unwrap_or_default();
            Some(Variable { note: Some(format!("in {function}{note}")), ..found })
        });
    in_caller.unwrap_or_else(|| variable(&here, expression))
}

/// What to ask the other ranks. We cannot know yet which of our frames they share.
fn samples(subject: Subject, thread: &Thread, entry: usize, shown: &[String]) -> Vec<Sample> {
    let here = scope(subject, thread, entry, Effort::Glance);
    let identities: Vec<_> =
        shown.iter().map(|it| here.evaluate(it).ok().and_then(|it| here.identity(&it))).collect();
    let ask = |scope: &Scope, function: Option<&str>, expressions: Vec<String>, is_here: bool| {
        let mut samples: Vec<Sample> = Vec::new();
        for expression in expressions.into_iter().take(4 * MOST_QUESTIONS) {
            if samples.len() == MOST_QUESTIONS
                || samples.iter().any(|it| it.question.expression == expression)
            {
                continue;
            }
            let value = scope.evaluate(&expression);
            let identity = value.as_ref().ok().and_then(|value| scope.identity(value));
            let Some(gist) = scope.gist(value).filter(|_| scope.rests_on_unassigned(&expression).is_none())
            else {
                continue;
            };
            let by_name = shown.iter().position(|it| is_here && *it == expression);
            let same = by_name.or_else(|| identities.iter().position(|it| it.is_some() && *it == identity));
            let question = Question { function: function.map(str::to_owned), expression };
            samples.push(Sample { question, gist, shown_as: same.map(|index| shown[index].clone()) });
        }
        samples
    };
    let parts = |scope: &Scope, names: Vec<&str>| -> Vec<String> {
        names.into_iter().take(MOST_QUESTIONS).flat_map(|name| scope.parts(name)).collect()
    };
    let (global, local): (Vec<String>, Vec<String>) =
        shown.iter().cloned().partition(|it| here.is_global(it));
    let mut frames: Vec<(usize, &str)> = Vec::new();
    for (index, function) in user_entries(thread).filter(|(index, _)| *index >= entry) {
        if !frames.iter().any(|(_, known)| *known == function) {
            frames.push((index, function));
        }
    }
    // The outermost frames are the likeliest to be shared.
    frames.drain(
        frames.len().min(2)..frames.len().saturating_sub(MOST_FRAMES_COMPARED - 2).max(frames.len().min(2)),
    );
    let mut all = Vec::new();
    for (index, function) in frames {
        let scope = scope(subject, thread, index, Effort::Glance);
        let first = if index == entry { local.clone() } else { Vec::new() };
        all.extend(ask(
            &scope,
            Some(function),
            [first, parts(&scope, scope.locals())].concat(),
            index == entry,
        ));
    }
    let (outside, names) = (here.without_locals(), here.file_variables());
    let globals = parts(&outside, names.iter().map(String::as_str).collect());
    all.extend(ask(&outside, None, [global, globals].concat(), true));
    all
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
    let Statement { mut shown, uses } =
        if is_own_doing { statement(observer, subject, thread, entry, &here) } else { Statement::default() };
    shown.retain(|expression| !observer.prints.contains(expression));
    let unasked = shown.iter().map(|expression| variable(&here, expression));
    let asked = observer.prints.iter().map(|expression| printed(subject, thread, entry, expression));
    end.readings.variables = unasked.chain(asked).collect();
    end.readings.uses = uses;
    shown.extend(observer.prints.iter().cloned());
    if is_own_doing {
        end.readings.samples = samples(subject, thread, entry, &shown);
    }
}

/// Answers the failure's questions about globals, and those about the innermost frame that this rank shares.
pub fn compare(_: &Observer, subject: Subject, threads: &[Thread], failure: &End, into: &mut Comparisons) {
    let questions = || failure.readings.samples.iter().map(|sample| &sample.question);
    let mut answer = |scope: &Scope, function: Option<&str>| {
        for question in questions().filter(|question| question.function.as_deref() == function) {
            let gist = scope.gist(scope.evaluate(&question.expression));
            if let Some(gist) = gist.filter(|_| scope.rests_on_unassigned(&question.expression).is_none()) {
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
    let place = frame::user_frame(&failure.frames).map(|index| &failure.frames[index].location);
    let address = place.and_then(|place| {
        let module = subject.target.modules().iter().find(|it| Some(it.path()) == place.module.as_deref())?;
        Some(subject.target.load(module)?.live(rankscope_inspect::ElfAddr(place.offset?)))
    });
    if let (Some(address), Some(thread)) = (address, threads.first()) {
        let stack = rankscope_inspect::Stack::of_addresses(subject.target, &[address]);
        let entry = frame::user_frame(&stack.frames()).unwrap_or(0);
        answer(
            &Scope::new(subject.target, &thread.state, &stack, entry, Effort::Glance).without_locals(),
            None,
        );
    }
}
