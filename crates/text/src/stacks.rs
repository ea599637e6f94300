//! Stacks as text: one as a list, and many as a tree.

use rankscope_model::stacks::{self, Branch, Stack};
use rankscope_model::{Frame, Owner};

use super::Style;

/// Real stacks are folded to far fewer frames; a report from elsewhere may claim any number.
const DEEPEST: usize = 2000;

pub fn frame(frame: &Frame, style: Style) -> String {
    let mut text = if frame.is_mpi_call() { frame.function().to_owned() } else { frame.location.to_string() };
    let marks = [
        (frame.openmp, "OpenMP region"),
        (frame.inlined, "inlined"),
        (frame.interrupted, "interrupted by a signal"),
        (frame.guessed, "guessed"),
    ];
    marks.iter().filter(|(is_set, _)| *is_set).for_each(|(_, mark)| text += &format!(" ({mark})"));
    match frame.repeat {
        Some(repeat) if repeat.frames == 1 => text += &format!(" ({} times)", repeat.times),
        Some(repeat) => text += &format!(" (a cycle of {} frames, {} times)", repeat.frames, repeat.times),
        None => {}
    }
    if frame.omitted > 0 {
        text += &format!(" ({} more frames left out)", frame.omitted);
    }
    if frame.owner == Owner::User { super::style::printable(&text) } else { style.faint(&text) }
}

/// Indents only where the ranks part ways.
fn branches(level: &[Branch], indent: usize, is_fork: bool, style: Style, lines: &mut Vec<String>) {
    for branch in level {
        let label = format!("[{}]", branch.ranks.phrase().split_once(' ').map_or("", |(_, ranks)| ranks));
        let inner = if is_fork { indent + 2 } else { indent };
        if is_fork {
            lines.push(format!("{:indent$}{}", "", style.ranks(&label)));
        }
        lines.push(format!("{:inner$}{}", "", frame(branch.frame, style)));
        let parts =
            branch.callees.len() > 1 || branch.callees.iter().any(|callee| callee.ranks != branch.ranks);
        branches(&branch.callees, inner, parts, style, lines);
    }
}

/// From the outermost frames inwards.
pub fn tree(stacks: &[Stack], style: Style) -> Vec<String> {
    let stacks: Vec<Stack> = stacks.iter().filter(|stack| stack.frames.len() <= DEEPEST).cloned().collect();
    let mut lines = Vec::new();
    branches(&stacks::tree(&stacks), 0, true, style, &mut lines);
    lines
}

/// "in MPI_Allreduce, solver.c:26 in main"
pub fn place(stack: &Stack) -> String {
    let user = rankscope_model::frame::leading_frame(&stack.frames);
    let inside =
        stack.frames.first().filter(|_| user != Some(0)).map(|frame| match &frame.location.function {
            Some(function) => format!("in {function}"),
            None => format!("in {}", frame.location),
        });
    let at = user.map(|index| format!("at {}", stack.frames[index].location));
    // In an installed program, all the work is done in its libraries.
    let library = stack.frames[..user.unwrap_or(0)]
        .iter()
        .position(|it| it.owner == Owner::Library && it.location.function.is_some());
    let from =
        library.filter(|&index| index > 0).map(|index| format!("from {}", stack.frames[index].function()));
    inside.into_iter().chain(from).chain(at).collect::<Vec<_>>().join(" ")
}
