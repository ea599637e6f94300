//! Reads a thread that has not failed, at any of its frames.

use std::ops::RangeInclusive;

use rankscope_inspect::stack::is_scripted;
use rankscope_inspect::{Target, names, source};
use rankscope_model::Owner;
use rankscope_model::report::{Excerpt, Variable};
use rankscope_values::{Effort, Scope};

use crate::{Observer, Subject, Thread, python, values};

const MOST_FRAMES_SEARCHED: usize = 8;
const MOST_WATCHED: usize = 48;
const MOST_WATCHED_LINES: usize = 80;

/// The symbol of the global or static variable that holds `address`.
pub fn symbol_at(target: &Target, address: u64) -> Option<&'static str> {
    let loaded = target.load(target.module_below(address)?)?;
    let place = loaded.in_file(address);
    let symbol = loaded.binary.variable_below(place)?;
    (place.0 - symbol.address.0 < symbol.size).then_some(symbol.name)
}

impl Observer {
    /// All lines of the file that an entry of the stack is in.
    pub fn source_of(&self, target: &Target, thread: &Thread, entry: usize) -> Option<Vec<String>> {
        let found = thread.stack.entries.get(entry)?;
        match found.source.line {
            Some(line) => {
                let ages = self.ages(target, &thread.stack, entry);
                Some(source::read(&line.file.path, line.file.md5, ages).ok()?.lines)
            }
            None if is_scripted(&found.frame) => python::source_lines(self, &found.frame.location)?.0.ok(),
            None => None,
        }
    }

    /// The source around `line` of an entry's file, that line's variables, and what `--print` asks for.
    pub fn read_line(
        &self,
        subject: Subject,
        thread: &Thread,
        entry: usize,
        line: Option<u32>,
    ) -> (Option<Excerpt>, Vec<Variable>) {
        let mut thread = Thread { state: thread.state.clone(), stack: thread.stack.clone(), ..*thread };
        let Some(found) = thread.stack.entries.get_mut(entry) else { return (None, Vec::new()) };
        if is_scripted(&found.frame) {
            return python::read_line(self, subject.target, &thread, entry, line).unwrap_or_default();
        }
        if let Some((place, line)) = found.source.line.as_mut().zip(line) {
            place.line = line;
        }
        let place = found.source.line;
        let excerpt =
            place.and_then(|it| source::excerpt(it, self.ages(subject.target, &thread.stack, entry)));
        (excerpt, values::read_line(self, subject, &thread, entry))
    }

    /// The values that `lines` of an entry's source name, or without source those of its locals.
    pub fn watch(
        &self,
        target: &Target,
        thread: &Thread,
        entry: usize,
        source: Option<(&[String], RangeInclusive<u32>)>,
    ) -> Vec<Variable> {
        let (text, lines) = source
            .map_or((&[][..], Vec::new()), |(text, lines)| (text, lines.take(MOST_WATCHED_LINES).collect()));
        let mut variables = match thread.stack.entries.get(entry) {
            Some(found) if is_scripted(&found.frame) => {
                python::watch(target, thread, entry, text, &lines).unwrap_or_default()
            }
            _ => {
                let scope = Scope::new(target, &thread.state, &thread.stack, entry, Effort::Glance);
                let is_written = |name: &&str| {
                    let written = lines.iter().filter_map(|&it| text.get((it as usize).checked_sub(1)?));
                    let mut words =
                        written.flat_map(|it| it.split(|c: char| !c.is_alphanumeric() && c != '_'));
                    lines.is_empty() || words.any(|word| word.eq_ignore_ascii_case(name))
                };
                // A statement leaves out the variable that it only assigns to.
                let locals = scope.locals().into_iter().filter(is_written).map(str::to_owned);
                let mut names: Vec<String> = Vec::new();
                for name in lines.iter().flat_map(|&line| scope.statement(text, line).shown).chain(locals) {
                    if names.len() < MOST_WATCHED && !names.iter().any(|it| it.eq_ignore_ascii_case(&name)) {
                        names.push(name);
                    }
                }
                let read = |name: String| {
                    Some(Variable { value: scope.text(Ok(scope.evaluate(&name).ok()?)), name, note: None })
                };
                names.into_iter().filter_map(read).collect()
            }
        };
        variables.retain(|it| !it.value.starts_with('<'));
        variables.truncate(MOST_WATCHED);
        variables
    }

    /// What the user calls the object at `address`: by a global's name, or through a thread's variables.
    pub fn name_at(&self, target: &Target, thread: &Thread, address: u64) -> Option<String> {
        let entries = thread.stack.entries.iter().enumerate();
        let users = entries.filter(|(_, it)| it.frame.owner == Owner::User && !it.source.scopes.is_empty());
        let scope = |entry| Scope::new(target, &thread.state, &thread.stack, entry, Effort::Glance);
        let mut users = users.map(|(entry, _)| entry).take(MOST_FRAMES_SEARCHED);
        let by_symbol = symbol_at(target, address).map(names::of_symbol);
        if let Some(global) = &by_symbol {
            let last = global.rsplit("::").next().unwrap_or(global);
            let exact = users.clone().find_map(|it| scope(it).name_at(address, [global, last].into_iter()));
            return exact.or(by_symbol);
        }
        let mut through_pointer = None;
        let found = users.find_map(|entry| {
            let scope = scope(entry);
            let shown = values::statement(self, target, thread, entry, &scope).shown;
            let globals = scope.file_variables();
            let roots = shown.iter().map(String::as_str).chain(scope.locals());
            let name = scope.name_at(address, roots.chain(globals.iter().map(String::as_str)))?;
            // A wrapper knows it only as `*lock`, and its caller may know better.
            if name.starts_with('*') {
                through_pointer = Some(name);
                return None;
            }
            Some(name)
        });
        found.or(through_pointer)
    }
}
