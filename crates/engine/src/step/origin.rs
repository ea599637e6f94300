//! The line that a step is leaving, and whether a position is beyond it. The rules are GDB's.

use rankscope_inspect::dwarf::{Die, Line};

use super::Goal;
use crate::position::{Level, Position, is_same_line};

#[derive(Clone, Default)]
pub struct Origin {
    /// The frame's address, which is greater for callers.
    pub frame: u64,
    /// The function, and the inlined calls in it that the step is inside of.
    pub functions: Vec<Die>,
    pub line: Option<Line>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Verdict {
    Stay,
    /// The thread is in the middle of another line, which is now the one to leave.
    Adopt,
    Stop {
        hidden: usize,
    },
}

fn are_foreign(levels: &[Level]) -> bool {
    levels.iter().all(|level| level.is_foreign)
}

impl Origin {
    pub fn at(frame: u64, position: &Position) -> Self {
        let mut origin =
            Self { line: position.visible().last().and_then(|level| level.line), ..Self::default() };
        origin.move_into(frame, Some(position));
        origin
    }

    /// Keeps the line.
    pub fn move_into(&mut self, frame: u64, position: Option<&Position>) {
        self.frame = frame;
        self.functions = position.iter().flat_map(|it| it.visible()).map(|level| level.function).collect();
    }

    pub fn is_unknown(&self) -> bool {
        self.functions.is_empty()
    }

    /// A tail call keeps the frame's address, but not the function.
    pub fn is_frame(&self, frame: u64, position: &Position) -> bool {
        frame == self.frame && self.functions.first() == position.levels.first().map(|level| &level.function)
    }

    pub(super) fn judge(&self, goal: Goal, frame: u64, address: u64, position: &Position) -> Verdict {
        let (visible, depth) = (position.visible(), self.functions.len());
        let stop = Verdict::Stop { hidden: position.fresh };
        let is_within = |levels: &[Level]| {
            frame == self.frame && levels.iter().map(|level| &level.function).take(depth).eq(&self.functions)
        };
        let is_new_line = !is_same_line(position.line(), self.line);
        let is_new_statement = is_new_line && position.starts_row && position.is_statement;
        if !is_within(&position.levels) {
            // The function that the origin is inlined into has to go on, or else its caller.
            let shared = visible.iter().zip(&self.functions).take_while(|(a, b)| a.function == **b).count();
            let is_in_header = visible.last().is_some_and(|level| level.is_foreign) && frame == self.frame;
            return match goal {
                Goal::Out => stop,
                _ if is_in_header && visible.len() > shared => Verdict::Stay,
                _ if is_new_statement => stop,
                _ => Verdict::Adopt,
            };
        }
        let callees = &position.levels[depth..];
        let enters = goal == Goal::Into && !are_foreign(callees);
        match goal {
            Goal::Out => Verdict::Stay,
            Goal::Beyond(passed) if address < passed => Verdict::Stay,
            _ if visible.len() > depth && enters => stop,
            _ if visible.len() > depth => Verdict::Stay,
            _ if !callees.is_empty() => match is_same_line(position.levels[depth - 1].line, self.line) {
                false => Verdict::Stop { hidden: callees.len() },
                true if enters => Verdict::Stop { hidden: callees.len() - 1 },
                true => Verdict::Stay,
            },
            _ if is_new_statement => Verdict::Stop { hidden: 0 },
            _ if is_new_line && position.is_statement => Verdict::Adopt,
            _ => Verdict::Stay,
        }
    }
}
