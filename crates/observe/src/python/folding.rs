//! Shortens a stack of script frames, or of both sorts, as the unwinder does a native one.

use rankscope_inspect::stack::is_scripted;
use rankscope_inspect::unwind::{Backtrace, PhysicalFrame};
use rankscope_model::frame::{Frame, Owner, Repeat};

/// A frame that is left after folding.
pub struct Kept {
    pub index: usize,
    repeat: Option<Repeat>,
    omitted: u32,
}

impl Kept {
    pub fn mark(&self, frame: Frame) -> Frame {
        Frame {
            repeat: self.repeat.or(frame.repeat),
            omitted: self.omitted.saturating_add(frame.omitted),
            ..frame
        }
    }
}

/// Frames with equal keys are at the same place.
pub fn fold(keys: &[u64]) -> Vec<Kept> {
    // `rounds` is a cycle's last frame, and the number of frames in its further rounds.
    let (mut next, mut rounds) = (0, (0, 0));
    let locate = |(position, kept): (usize, &PhysicalFrame)| {
        let counted = next;
        if let Some(Repeat { frames, times }) = kept.repeat {
            rounds = (position + frames as usize - 1, frames as usize * (times as usize - 1));
        }
        next += 1 + kept.omitted as usize + if position == rounds.0 { rounds.1 } else { 0 };
        // A gap in the middle may cut through a cycle, so the count is checked.
        let mut near = (counted..keys.len()).chain((0..counted.min(keys.len())).rev());
        let index = near.find(|&index| keys[index] == kept.address())?;
        Some(Kept { index, repeat: kept.repeat, omitted: kept.omitted })
    };
    Backtrace::from_addresses(keys).frames.iter().enumerate().filter_map(locate).collect()
}

/// How many frames are left without those that only start the user's, as `runpy` and `mpi4py.run` do.
pub fn without_start_up<'a>(frames: impl Iterator<Item = &'a Frame>) -> usize {
    let frames: Vec<&Frame> = frames.collect();
    let has_user_code = frames.iter().any(|frame| frame.owner == Owner::User);
    let matters = |frame: &&Frame| match frame.owner {
        Owner::User => true,
        Owner::Library => !(has_user_code && is_scripted(frame)),
        Owner::Runtime => false,
    };
    let length = frames.iter().rposition(matters).map_or(frames.len(), |outermost| outermost + 1);
    let cycle_ends =
        frames[..length].iter().zip(0..).filter_map(|(it, index)| Some(index + it.repeat?.frames as usize));
    cycle_ends.fold(length, usize::max).min(frames.len())
}
