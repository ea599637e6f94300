//! Keeps a stack of any depth short while it is being unwound.

use rankscope_model::frame::Repeat;

use super::PhysicalFrame;

const LONGEST_CYCLE: usize = 48;
/// Shallow recursion is more useful in full, with each level's values.
const FEWEST_FOLDED: usize = 12;
/// So many frames are kept at each end of a stack that does not fold.
const KEPT: usize = 128;

#[derive(Default)]
pub struct Folder {
    /// The first frames, which stay as they are, and how many there are to be.
    unfolded: (Vec<PhysicalFrame>, usize),
    frames: Vec<PhysicalFrame>,
    /// Frames below this index belong to an earlier cycle.
    settled: usize,
    /// While a cycle goes on: its length, and the frames seen of its next round.
    cycle: Option<(usize, Vec<PhysicalFrame>)>,
}

impl Folder {
    pub fn keeping(count: usize) -> Self {
        Self { unfolded: (Vec::new(), count), ..Self::default() }
    }

    pub fn push(&mut self, frame: PhysicalFrame) {
        if self.unfolded.0.len() < self.unfolded.1 {
            return self.unfolded.0.push(frame);
        }
        if let Some((length, round)) = &mut self.cycle {
            let start = self.frames.len() - *length;
            if self.frames[start + round.len()].address() == frame.address() {
                round.push(frame);
                if let Some(repeat) = self.frames[start].repeat.as_mut().filter(|_| round.len() == *length) {
                    repeat.times += 1;
                    round.clear();
                }
                return;
            }
            self.end_cycle();
        }
        self.frames.push(frame);
        self.find_cycle();
        if self.cycle.is_none() && self.frames.len() >= 4 * KEPT {
            self.drop_middle();
        }
    }

    fn end_cycle(&mut self) {
        if let Some((_, round)) = self.cycle.take() {
            self.settled = self.frames.len();
            self.frames.extend(round);
        }
    }

    fn find_cycle(&mut self) {
        let open = &self.frames[self.settled..];
        let times = |length: usize| FEWEST_FOLDED.div_ceil(length).max(3);
        let repeats = |&length: &usize| {
            let tail = open.len().checked_sub(length * times(length)).map(|start| &open[start..]);
            tail.is_some_and(|tail| tail.iter().zip(&tail[length..]).all(|(a, b)| a.address() == b.address()))
        };
        if let Some(length) = (1..=LONGEST_CYCLE).find(repeats) {
            let start = self.frames.len() - length * times(length);
            self.frames.truncate(start + length);
            self.frames[start].repeat = Some(Repeat { frames: length as u32, times: times(length) as u32 });
            self.cycle = Some((length, Vec::new()));
        }
    }

    fn drop_middle(&mut self) {
        let weight = |frame: PhysicalFrame| {
            1 + frame.omitted + frame.repeat.map_or(0, |it| it.frames * (it.times - 1))
        };
        let dropped: u32 = self.frames.drain(KEPT..self.frames.len() - KEPT).map(weight).sum();
        self.frames[KEPT - 1].omitted += dropped;
        self.settled = self.frames.len();
    }

    pub fn finish(mut self) -> Vec<PhysicalFrame> {
        self.end_cycle();
        if self.frames.len() > 2 * KEPT {
            self.drop_middle();
        }
        self.frames.splice(..0, self.unfolded.0);
        self.frames
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), cases: 64, ..Default::default() })]

        #[test]
        fn folding_accounts_for_every_frame(runs in prop::collection::vec((prop::collection::vec(1..6_u64, 1..5), 1..40_usize), 0..60)) {
            let addresses: Vec<u64> = runs.iter().flat_map(|(cycle, times)| cycle.repeat(*times)).collect();
            let mut folder = Folder::default();
            addresses.iter().for_each(|&address| folder.push(PhysicalFrame::at(address)));
            let frames = folder.finish();
            let count = |it: &PhysicalFrame| 1 + it.omitted + it.repeat.map_or(0, |it| it.frames * (it.times - 1));
            prop_assert_eq!(frames.iter().map(count).sum::<u32>() as usize, addresses.len());
            prop_assert_eq!(frames.first().map(PhysicalFrame::address), addresses.first().copied());
            prop_assert!(frames.len() <= 2 * KEPT);
        }
    }
}
