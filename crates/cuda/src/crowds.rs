//! Merges threads by where they are.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, HashMap};

use rankscope_model::frame::{self, Site};
use rankscope_model::gpu::{Crowd, ThreadId};

use crate::code::{BARRIER, Code};
use crate::dump::{Dump, Lane, Row, Warp};
use crate::{indices, thread};

/// Beyond these, places are told apart without their callers.
const MOST_PATHS: usize = 1 << 12;

/// A crowd, and the thread that speaks for it with the instruction that it is at.
pub struct Gathered {
    pub crowd: Crowd,
    pub warp: Warp,
    pub lane: Lane,
    pub pc: u64,
    warps: BTreeSet<Row>,
    blocks: BTreeSet<Row>,
}

pub struct Gathering<'a> {
    dump: &'a Dump,
    code: &'a Code<'a>,
    crowds: Vec<Gathered>,
    by_path: HashMap<(Vec<u64>, bool), usize>,
    by_place: BTreeMap<(Vec<Site>, bool), usize>,
}

fn order(id: ThreadId) -> impl Ord {
    [id.block, id.thread].map(indices::order)
}

impl<'a> Gathering<'a> {
    pub fn new(dump: &'a Dump, code: &'a Code<'a>) -> Self {
        Self { dump, code, crowds: Vec::new(), by_path: HashMap::new(), by_place: BTreeMap::new() }
    }

    /// Adds `threads` of a warp, which are where `lane` is, or were at `guilty_pc`.
    pub fn add(&mut self, warp: Warp, lane: Lane, threads: u64, guilty_pc: Option<u64>, waiting: bool) {
        let pc = guilty_pc.unwrap_or(lane.pc);
        let mut path = thread::path_at(self.dump, self.code, &lane, pc).0;
        if self.by_path.len() >= MOST_PATHS {
            path.truncate(1);
        }
        let index = *self.by_path.entry((path, waiting)).or_insert_with_key(|(path, _)| {
            let frames = self.code.stack(path);
            // What the user's line has called in a library makes no other place.
            let place = frame::sites(&frames[frame::user_frame(&frames).unwrap_or(0)..]);
            *self.by_place.entry((place, waiting)).or_insert_with(|| {
                let kernel = self.dump.grid_of(&warp.block).map(|grid| self.code.kernel_name(grid.entry));
                let crowd = Crowd {
                    kernel: kernel.unwrap_or_default(),
                    frames,
                    first: lane.id,
                    waiting,
                    ..Crowd::default()
                };
                self.crowds.push(Gathered {
                    crowd,
                    warp,
                    lane,
                    pc,
                    warps: BTreeSet::new(),
                    blocks: BTreeSet::new(),
                });
                self.crowds.len() - 1
            })
        });
        let gathered = &mut self.crowds[index];
        if order(lane.id) < order(gathered.lane.id) {
            (gathered.crowd.first, gathered.warp, gathered.lane, gathered.pc) = (lane.id, warp, lane, pc);
        }
        gathered.crowd.threads += threads;
        gathered.warps.insert(warp.row);
        gathered.blocks.insert(warp.block.row);
    }

    /// Those that run come first, as the others wait for them; among those that wait, the few.
    /// The user's code comes before a runtime's idle threads.
    pub fn finish(mut self) -> Vec<Gathered> {
        for it in &mut self.crowds {
            (it.crowd.warps, it.crowd.blocks) = (it.warps.len() as u64, it.blocks.len() as u64);
        }
        let size = |crowd: &Crowd| {
            if crowd.waiting { (crowd.threads, Reverse(0)) } else { (0, Reverse(crowd.threads)) }
        };
        let is_foreign = |crowd: &Crowd| frame::user_frame(&crowd.frames).is_none();
        self.crowds.sort_by_key(|it| {
            (it.crowd.waiting, is_foreign(&it.crowd), size(&it.crowd), order(it.crowd.first))
        });
        self.crowds
    }
}

/// Where all the threads of a running device are.
pub fn of_running(dump: &Dump, code: &Code, device: u32) -> Vec<Gathered> {
    let (mut gathering, mut barriers) = (Gathering::new(dump, code), HashMap::new());
    for warp in dump.multiprocessors().filter(|it| it.device == device).flat_map(|it| dump.warps(it)) {
        let mut lanes: Vec<Lane> = dump.lanes(&warp).collect();
        lanes.sort_by_key(|lane| (lane.pc, lane.is_blocked));
        for together in lanes.chunk_by(|a, b| (a.pc, a.is_blocked) == (b.pc, b.is_blocked)) {
            let lane = together[0];
            // A warp that waits at a barrier has its program counter past it.
            let barrier = *barriers.entry(lane.pc).or_insert_with(|| code.preceding(lane.pc, &BARRIER));
            gathering.add(warp, lane, together.len() as u64, barrier, lane.is_blocked || barrier.is_some());
        }
    }
    gathering.finish()
}
