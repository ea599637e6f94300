//! Chooses and reads the values of a GPU thread, with the evaluator that the CPU's go through.

use rankscope_inspect::{Stack, Target, ThreadState};
use rankscope_model::report::Variable;
use rankscope_model::{Owner, frame};
use rankscope_values::statement::{Reach, Statement};
use rankscope_values::{Absent, Effort, Scope};

use crate::code::Code;
use crate::thread::Thread;

const MOST_SHOWN: usize = 12;
/// Of a line without variables, or without source, so many of the function's are shown instead.
const MOST_LOCALS: usize = 8;
const NO_VARIABLES: &str = "<unknown: only code compiled with -G describes its variables>";

/// A thread as the evaluator sees it.
pub struct View<'a> {
    thread: &'a Thread<'a>,
    code: &'a Code<'a>,
    target: &'a Target,
    stack: Stack,
    state: ThreadState,
    /// The innermost entry of the user's.
    entry: usize,
}

impl<'a> View<'a> {
    /// `bare` is a target without modules, for code without debug info.
    pub fn new(thread: &'a Thread<'a>, code: &'a Code<'a>, bare: &'a Target) -> Self {
        let stack = code.stack_with_scopes(thread.frames().iter().map(|it| (it.pc, it.address)));
        let entry = frame::user_frame(&stack.frames()).unwrap_or(0);
        let mut view = Self { thread, code, target: bare, stack, state: ThreadState::default(), entry };
        let module = code.module_at(view.pc(entry));
        view.target = module.and_then(|it| it.target(&code.observer.context)).unwrap_or(bare);
        view
    }

    fn pc(&self, entry: usize) -> u64 {
        self.stack.backtrace.frames[self.stack.entries[entry].physical].address()
    }

    fn scope(&self, entry: usize, effort: Effort) -> Scope<'_> {
        Scope::new(self.target, &self.state, &self.stack, entry, effort).on_device(self.thread)
    }

    pub fn has_variables(&self) -> bool {
        !self.stack.entries[self.entry].source.scopes.is_empty()
    }

    /// Whether the user's frame is the kernel's own.
    pub fn is_in_kernel(&self) -> bool {
        !self.stack.entries[self.entry].frame.inlined && self.code.kernel_at(self.pc(self.entry)).is_some()
    }

    /// What the user's line shows and reaches, unless its text is missing or may be another.
    fn statement(&self) -> Option<(Statement, Vec<Reach>)> {
        let line = self.stack.entries[self.entry].source.line.filter(|_| self.has_variables())?;
        let text = self.code.source(self.pc(self.entry), &line.file.path).filter(|it| it.doubt.is_none())?;
        Some(self.scope(self.entry, Effort::Glance).statement_with_reaches(&text.lines, line.line))
    }

    /// The same, if the guilty instruction is of that very line and no value can have changed since.
    pub fn settled_statement(&self) -> Option<(Statement, Vec<Reach>)> {
        self.thread.labels.take();
        let statement = (self.entry == 0).then(|| self.statement())??;
        self.thread.labels.take().is_empty().then_some(statement)
    }

    fn variable(&self, entry: usize, expression: &str, effort: Effort) -> Variable {
        let scope = self.scope(entry, effort);
        self.thread.labels.take();
        let value = match scope.evaluate(expression) {
            Err(Absent::NoSuchName(_)) if !self.has_variables() => NO_VARIABLES.to_owned(),
            value => scope.text(value),
        };
        let caller =
            (entry != self.entry).then(|| format!("in {}", self.stack.entries[entry].frame.function()));
        let unassigned =
            scope.rests_on_unassigned(expression).map(|name| format!("{name} is not yet assigned"));
        let labels = self.thread.labels.take().into_iter().map(str::to_owned);
        let notes = caller.into_iter().chain(unassigned).chain(labels);
        Variable {
            name: expression.to_owned(),
            value,
            note: notes.reduce(|first, second| format!("{first}; {second}")),
        }
    }

    /// In the user's frame, or else in the nearest caller that knows the expression's names.
    pub fn print(&self, expression: &str) -> Variable {
        let is_users =
            |index: &usize| *index == self.entry || self.stack.entries[*index].frame.owner == Owner::User;
        let knows = |index: &usize| !self.scope(*index, Effort::Asked).misses_a_name(expression);
        let entry = (self.entry..self.stack.entries.len()).filter(is_users).find(knows);
        self.variable(entry.unwrap_or(self.entry), expression, Effort::Asked)
    }

    /// The value as text, unless it may have changed since the fault.
    pub fn settled(&self, expression: &str) -> Option<String> {
        let variable = self.variable(self.entry, expression, Effort::Glance);
        variable.note.is_none().then_some(variable.value)
    }

    /// The variables of the user's line.
    pub fn unasked(&self) -> Vec<Variable> {
        let mut shown = self.statement().map(|(statement, _)| statement.shown).unwrap_or_default();
        if shown.is_empty() {
            let scope = self.scope(self.entry, Effort::Glance);
            let is_gone = |name: &str| scope.evaluate(name).err() == Some(Absent::OptimisedOut);
            let is_telling = |name: &&str| scope.rests_on_unassigned(name).is_none() && !is_gone(name);
            shown =
                scope.locals().into_iter().filter(is_telling).take(MOST_LOCALS).map(str::to_owned).collect();
        }
        shown.iter().take(MOST_SHOWN).map(|it| self.variable(self.entry, it, Effort::Glance)).collect()
    }
}
