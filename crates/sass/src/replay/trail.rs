//! The way that a lane must have taken: instructions that it certainly ran, and gaps where it had a choice.

use std::collections::BTreeSet;

use crate::flow::Flow;

/// Gaps repeat the bodies of nested loops. Only a damaged listing makes them this large.
const MOST_IN_GAPS: usize = 4_000_000;

#[derive(Clone)]
pub(super) enum Step {
    Ran(usize),
    /// Any of these instructions, any number of times, or none.
    Gap {
        region: BTreeSet<usize>,
        is_settled: bool,
    },
}

impl Step {
    fn size(&self) -> usize {
        if let Step::Gap { region, .. } = self { region.len() } else { 1 }
    }
}

/// It ends at the instruction that the lane has yet to run.
#[derive(Clone)]
pub(super) struct Trail {
    pub steps: Vec<Step>,
    pub end: usize,
    /// The last step has read its operands, but written nothing.
    pub is_last_pending: bool,
}

fn gap(region: BTreeSet<usize>, is_settled: bool) -> Option<Step> {
    (!region.is_empty()).then_some(Step::Gap { region, is_settled })
}

/// The steps from the last time that `start` ran, up to but without `end`, by way of `region`.
fn steps_from(flow: &Flow, start: usize, end: usize, region: &BTreeSet<usize>) -> Option<Vec<Step>> {
    let reached = flow.following(start, |index| index != start && region.contains(&index));
    let (mut steps, mut room) = (Vec::new(), MOST_IN_GAPS);
    for pair in flow.milestones(start, end, &reached)?.windows(2) {
        let between = flow.leading_to(pair[1], |index| index != pair[0] && reached.contains(&index));
        room = room.checked_sub(between.len())?;
        steps.push(Step::Ran(pair[0]));
        steps.extend(gap(between, false));
    }
    Some(steps)
}

/// The same from the first time that `start` was reached.
fn steps_entering(flow: &Flow, start: usize, end: usize, region: &BTreeSet<usize>) -> Option<Vec<Step>> {
    if !region.contains(&start) {
        return (start == end).then(Vec::new);
    }
    let reached = flow.following(start, |index| region.contains(&index));
    let rounds = flow.leading_to(start, |index| reached.contains(&index));
    Some(gap(rounds, true).into_iter().chain(steps_from(flow, start, end, region)?).collect())
}

impl Trail {
    /// `None` if the function's entry does not lead there.
    pub fn from_entry(flow: &Flow, end: usize) -> Option<Self> {
        Some(Self {
            steps: steps_entering(flow, 0, end, &flow.leading_to(end, |_| true))?,
            end,
            is_last_pending: false,
        })
    }

    pub fn size(&self) -> usize {
        self.steps.iter().map(Step::size).sum()
    }

    /// The instruction of this step, or for a gap, the one that follows it.
    pub fn instruction_from(&self, position: usize) -> usize {
        let ran = |step: &Step| if let Step::Ran(index) = step { Some(*index) } else { None };
        self.steps.iter().skip(position).find_map(ran).unwrap_or(self.end)
    }

    /// The last step before `position` in which the instruction ran, or may have.
    pub fn last_with(&self, index: usize, position: usize) -> Option<usize> {
        self.steps[..position].iter().rposition(|step| match step {
            Step::Ran(ran) => *ran == index,
            Step::Gap { region, .. } => region.contains(&index),
        })
    }

    /// Narrows the gap at `position`, given that the lane entered it at `first`. `None` if it cannot have.
    pub fn enter_gap(&mut self, flow: &Flow, position: usize, first: usize) -> Option<()> {
        let Step::Gap { region, .. } = &self.steps[position] else { return None };
        let steps = steps_entering(flow, first, self.instruction_from(position + 1), region)?;
        self.steps.splice(position..=position, steps);
        Some(())
    }

    /// Supposes that the instruction did run in the gap at `position`. Returns how many steps replace the gap.
    pub fn suppose(&mut self, flow: &Flow, position: usize, index: usize) -> Option<usize> {
        let Step::Gap { region, is_settled } = &self.steps[position] else { return None };
        let (before, after) =
            (position.checked_sub(1).map(|it| &self.steps[it]), self.instruction_from(position + 1));
        let mut steps = match before {
            Some(&Step::Ran(before)) if !is_settled => steps_from(flow, before, index, region)?.split_off(1),
            _ => gap(region.clone(), true).into_iter().collect(),
        };
        if index == after {
            steps.push(Step::Ran(index));
            steps.extend(gap(region.iter().copied().filter(|&it| it != index).collect(), false));
        } else {
            steps.extend(steps_from(flow, index, after, region)?);
        }
        let count = steps.len();
        self.steps.splice(position..=position, steps);
        Some(count)
    }
}
