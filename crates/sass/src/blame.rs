//! Which lanes of a warp caused its fault. A dump marks them all.

use std::collections::BTreeMap;

use crate::effect::{Access, Effect, Space};
use crate::exception;
use crate::listing::Listing;
use crate::replay::{Execution, Lane, Replay, Replayer, looks_like_pointer};

const LANES: usize = 32;
/// Linux maps nothing below this.
const NULL_BYTES: u64 = 64 << 10;
const PAGE_BYTES: u64 = 4 << 10;
/// The GPU maps device memory in blocks of this size.
const BLOCK_BYTES: u64 = 2 << 20;
/// Each block of a cluster, and local memory, has this much of the generic address space.
const WINDOW_BYTES: u64 = 16 << 20;
const MOST_CLUSTER_BLOCKS: u64 = 16;
/// So much above the shared window's base is not global memory.
const RESERVED_BYTES: u64 = 4 << 30;
/// The start of shared memory that the system keeps, and that a block's stated size may leave out.
const SYSTEM_SHARED_BYTES: u64 = 1 << 10;
/// An address that is farther than this from its pointer is suspect.
const FAR_BYTES: u64 = 32 << 20;
/// Where in constant bank 0 parameters lie, for all architectures.
const PARAMETERS: std::ops::Range<u32> = 0x160..0x1400;

/// What the dump says of the warp's surroundings.
pub struct Scene<'a> {
    /// As [`exception::usual`] gives it.
    pub exception: u32,
    /// Zero where unknown.
    pub shared_window: u64,
    pub local_window: u64,
    pub shared_bytes: Option<u64>,
    /// Whether an address is in global memory. Only `Some(true)` counts: a dump leaves out the host's
    /// memory that the GPU can use.
    pub is_mapped: &'a dyn Fn(u64) -> Option<bool>,
}

#[derive(Clone, Debug)]
pub struct Blame {
    /// Never empty. Other lanes may be guilty too.
    pub culprits: Vec<Culprit>,
    /// Otherwise it is only likely that these lanes are guilty. Their addresses are never estimates.
    pub is_proven: bool,
    /// Why these lanes, as a clause.
    pub reason: String,
}

#[derive(Clone, Debug)]
pub struct Culprit {
    /// Into the lanes that were given.
    pub index: usize,
    pub flaw: Flaw,
    pub replay: Replay,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flaw {
    Null,
    Misaligned,
    BeyondShared,
    /// An address meant for global memory, in the range that is kept for shared and local memory.
    InWindow,
    Unmapped,
    NotInMask,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Unknown {
    #[error("the warp ran on and overwrote the address, and what it was computed from")]
    Overwritten,
    #[error("the warp ran on into another function, and its registers are that function's")]
    LeftFunction,
    #[error("the registers no longer show which lanes ran the instruction")]
    MayHaveSkipped,
    #[error("the warp may have gone round its loop again, using what the failed access gave it")]
    Spoilt,
    #[error("the warp may have gone round its loop again, and the last addresses show nothing wrong")]
    Repeated,
    #[error("the lanes' addresses are known, but the dump does not show which of them are valid")]
    NoneStandsOut,
    #[error("the lanes that ran the instruction have exited")]
    Exited,
    #[error("the registers do not agree with the code before them")]
    Inconsistent,
    #[error("the way from the function's entry to the instruction cannot be followed")]
    Untraceable,
    #[error("the instruction has no address of its own for each lane")]
    NoAddress,
}

impl Flaw {
    fn reason(self) -> &'static str {
        match self {
            Flaw::Null => "the pointer is null",
            Flaw::Misaligned => "the address is not a multiple of the access's size",
            Flaw::BeyondShared => "the offset is beyond the block's shared memory",
            Flaw::InWindow => "the address is in the range that is kept for shared and local memory",
            Flaw::Unmapped => "the address is in no memory that the GPU can use",
            Flaw::NotInMask => "the lane is not in the mask that it gave",
        }
    }
}

impl Scene<'_> {
    fn is_beyond_shared(&self, offset: u64) -> bool {
        let is_past_end = |size: u64| offset % WINDOW_BYTES >= size.saturating_add(SYSTEM_SHARED_BYTES);
        self.exception == exception::OUT_OF_RANGE
            && (offset / WINDOW_BYTES >= MOST_CLUSTER_BLOCKS || self.shared_bytes.is_some_and(is_past_end))
    }

    fn offset_in(window: u64, bytes: u64, address: u64) -> Option<u64> {
        address.checked_sub(window).filter(|&offset| window != 0 && offset < bytes)
    }

    fn is_global(&self, address: u64) -> bool {
        let offset = Self::offset_in(self.local_window, WINDOW_BYTES, address);
        offset.or(Self::offset_in(self.shared_window, RESERVED_BYTES, address)).is_none()
    }

    fn flaw(&self, access: Access, replay: &Replay) -> Option<Flaw> {
        let is_misaligned =
            replay.address.zip(access.bytes).is_some_and(|(it, size)| it % u64::from(size) != 0);
        if self.exception == exception::MISALIGNED {
            return is_misaligned.then_some(Flaw::Misaligned);
        }
        if replay.base.is_some_and(|base| base.pointer == 0) && self.exception == exception::ILLEGAL_ADDRESS {
            return Some(Flaw::Null);
        }
        let address = replay.address?;
        let is_wrong_space =
            matches!(self.exception, exception::ILLEGAL_INSTRUCTION | exception::WRONG_SPACE);
        let in_local = Self::offset_in(self.local_window, WINDOW_BYTES, address);
        match (access.space, Self::offset_in(self.shared_window, RESERVED_BYTES, address)) {
            (Space::Local | Space::Constant, _) => None,
            (Space::Shared, _) => self.is_beyond_shared(address).then_some(Flaw::BeyondShared),
            _ if address < NULL_BYTES => Some(Flaw::Null),
            (Space::Generic, _) if in_local.is_some() => None,
            (Space::Generic, Some(offset)) if offset < WINDOW_BYTES => {
                self.is_beyond_shared(offset).then_some(Flaw::BeyondShared)
            }
            _ if !self.is_global(address) => is_wrong_space.then_some(Flaw::InWindow),
            _ => None,
        }
    }
}

struct Suspect {
    index: usize,
    replay: Replay,
}

impl Suspect {
    fn accused(&self, flaw: Flaw) -> Culprit {
        Culprit { index: self.index, flaw, replay: self.replay.clone() }
    }

    /// The lowest and the highest that its address can be.
    fn bounds(&self) -> Option<(u64, u64)> {
        let around = |high: u32| (u64::from(high) << 32, u64::from(high) << 32 | 0xffff_ffff);
        self.replay.address.map(|address| (address, address)).or(self.replay.high_half.map(around))
    }
}

fn verdict(mut culprits: Vec<Culprit>, is_proof: bool, reason: &str) -> Option<Blame> {
    let best = culprits.iter().map(|it| it.replay.execution).max()?;
    culprits.retain(|it| it.replay.execution == best);
    let mut reason = reason.to_string();
    if culprits[0].replay.repeats {
        reason += " (in the last pass of a loop; an earlier one may have failed first)";
    }
    Some(Blame { culprits, is_proven: is_proof && best == Execution::Yes, reason })
}

/// The lanes that share the flaw of the first which has one.
fn by_flaw(suspects: &[Suspect], flaw_of: impl Fn(&Suspect) -> Option<Flaw>) -> Option<Blame> {
    let flaw = suspects.iter().find_map(&flaw_of)?;
    let culprits = suspects.iter().filter(|it| flaw_of(it) == Some(flaw)).map(|it| it.accused(flaw));
    verdict(culprits.collect(), true, flaw.reason())
}

/// Some lane is guilty. So if those that cannot be cleared are alike, they all are.
fn by_elimination(
    suspects: &[Suspect],
    flaw: Flaw,
    is_about_pages: bool,
    is_cleared: impl Fn(u64) -> bool,
) -> Option<Blame> {
    let left: Vec<_> = suspects.iter().filter(|it| !it.replay.address.is_some_and(&is_cleared)).collect();
    let share = |bytes: u64| {
        let page = |it: &Suspect| it.replay.address.map(|address| address / bytes);
        left.iter().all(|it| page(it).is_some() && page(it) == page(left[0]))
    };
    let is_proof = left.len() == 1 || share(1) || is_about_pages && share(PAGE_BYTES);
    let reason = match left.len() {
        _ if !(is_proof || is_about_pages && share(BLOCK_BYTES)) => return None,
        count if count < suspects.len() => "the addresses of all other lanes are valid",
        1 => "no other lane ran the instruction",
        _ if share(1) => "all lanes that ran the instruction used the same address",
        _ => "all lanes that ran the instruction used addresses close together",
    };
    verdict(left.iter().map(|it| it.accused(flaw)).collect(), is_proof, reason)
}

/// An array is in one piece. So if any address made from its pointer is outside it, the farthest one is.
fn by_distance(suspects: &[Suspect], lane: &dyn Lane, scene: &Scene) -> Option<Blame> {
    let distance =
        |it: &Suspect, from: u64| it.bounds().map(|(low, high)| from.abs_diff(from.clamp(low, high)));
    let parameters = || {
        let word = |offset| lane.constant(0, offset).map(u64::from);
        let numbers =
            PARAMETERS.step_by(8).filter_map(move |offset| Some(word(offset + 4)? << 32 | word(offset)?));
        numbers.filter(|&number| looks_like_pointer(number))
    };
    let is_near =
        |&pointer: &u64| suspects.iter().filter_map(|it| distance(it, pointer)).any(|it| it < FAR_BYTES);
    let is_usual = |&address: &u64| {
        let near = suspects.iter().filter(|it| distance(it, address).is_some_and(|it| it < FAR_BYTES));
        near.count() * 8 >= suspects.len() * 7
    };
    let base =
        suspects.first()?.replay.base.filter(|base| suspects.iter().all(|it| it.replay.base == Some(*base)));
    let home = base.map(|base| base.pointer).or_else(|| parameters().find(is_near));
    let home = home.or_else(|| suspects.iter().filter_map(|it| it.replay.address).find(is_usual))?;
    let mut far = Vec::new();
    for suspect in suspects {
        let ((low, _), distance) = suspect.bounds().zip(distance(suspect, home))?;
        let is_cleared = suspect.replay.address.is_some_and(|it| (scene.is_mapped)(it) == Some(true));
        if distance >= FAR_BYTES && !is_cleared && suspect.replay.address.is_none_or(|it| scene.is_global(it))
        {
            far.push((distance, low > home, suspect));
        }
    }
    let &(farthest, side, _) = far.iter().max_by_key(|it| it.0)?;
    if far.iter().any(|it| it.1 != side) {
        return None;
    }
    far.retain(|it| farthest - it.0 < BLOCK_BYTES);
    // Many lanes beyond a boundary of 4 GiB may just be in an array that crosses it.
    if far[0].2.replay.address.is_none() && far.len() * 4 > suspects.len() && farthest < RESERVED_BYTES {
        return None;
    }
    let reason = if base.is_some() {
        "its address is the warp's farthest from the array's pointer"
    } else {
        "the address is far from those of the other lanes"
    };
    verdict(far.iter().map(|it| it.2.accused(Flaw::Unmapped)).collect(), false, reason)
}

/// The registers of a lane that skipped the instruction hold leftovers. Those may well be null or misaligned,
/// but hardly point into the very range that the driver complains of.
fn by_coincidence(suspects: &[Suspect], access: Access, scene: &Scene) -> Option<Blame> {
    let supposed = |it: &Suspect| Some(Suspect { index: it.index, replay: *it.replay.if_it_ran.clone()? });
    let supposed: Vec<_> = suspects.iter().filter_map(supposed).collect();
    by_flaw(&supposed, |it| scene.flaw(access, &it.replay).filter(|&flaw| flaw == Flaw::InWindow))
}

fn obstacle(suspects: &[Suspect], someone_repeats: bool) -> Unknown {
    let lost = || suspects.iter().filter(|it| it.replay.address.is_none() && it.replay.mask.is_none());
    match lost().map(|it| it.replay.obstacle.clone().unwrap_or(Unknown::Overwritten)).next() {
        Some(obstacle) => obstacle,
        None if someone_repeats => Unknown::Repeated,
        None if suspects.is_empty() => Unknown::Exited,
        None => Unknown::NoneStandsOut,
    }
}

impl Listing {
    /// What one lane did at `error_pc`.
    pub fn replay(&self, error_pc: u64, lane: &dyn Lane) -> Replay {
        let replay = |faulting| Replayer::new(self, faulting, lane.pc(), false).replay(lane);
        self.index_of(error_pc).map(replay).unwrap_or_default()
    }

    /// The same for all the live lanes of a warp, which can tell more.
    fn replay_warp(&self, error_pc: u64, lanes: &[&dyn Lane]) -> Vec<Replay> {
        let Some(faulting) = self.index_of(error_pc) else { return vec![Replay::default(); lanes.len()] };
        let is_together = lanes.iter().all(|lane| lane.pc() == lanes[0].pc());
        let mut replayers = BTreeMap::new();
        let replay = |lane: &&dyn Lane| {
            let new = || Replayer::new(self, faulting, lane.pc(), is_together);
            replayers.entry(lane.pc()).or_insert_with(new).replay(*lane)
        };
        lanes.iter().map(replay).collect()
    }

    /// `lanes` are all the live lanes of the warp that faulted at `error_pc`.
    pub fn blame(&self, error_pc: u64, lanes: &[&dyn Lane], scene: &Scene) -> Result<Blame, Unknown> {
        let instruction = self.at(error_pc).ok_or(Unknown::Untraceable)?;
        let lanes = &lanes[..lanes.len().min(LANES)];
        let replays = self.replay_warp(error_pc, lanes);
        let someone_repeats = replays.iter().any(|it| it.repeats);
        let suspects = replays.into_iter().enumerate().map(|(index, replay)| Suspect { index, replay });
        let suspects: Vec<_> = suspects.filter(|it| it.replay.execution != Execution::No).collect();
        let blame = match instruction.effect() {
            _ if instruction.overruns_destination(scene.exception) => return Err(Unknown::NoAddress),
            Effect::Access(access) if access.bytes.is_some() => {
                let is_whole = lanes.len() == LANES || suspects.iter().all(|it| !it.replay.may_have_parted);
                self.blame_access(access, &suspects, lanes, scene, is_whole && !someone_repeats)
            }
            Effect::Call { through_pointer: true } => {
                by_flaw(&suspects, |it| (it.replay.address? < NULL_BYTES).then_some(Flaw::Null))
            }
            Effect::WarpSync if instruction.opcode == "WARPSYNC" => by_flaw(&suspects, |it| {
                (it.replay.mask?.checked_shr(lanes[it.index].number())? & 1 == 0).then_some(Flaw::NotInMask)
            }),
            _ => return Err(Unknown::NoAddress),
        };
        blame.ok_or_else(|| obstacle(&suspects, someone_repeats))
    }

    /// `is_complete` is whether the guilty lane must be among the suspects, with the access that failed.
    fn blame_access(
        &self,
        access: Access,
        suspects: &[Suspect],
        lanes: &[&dyn Lane],
        scene: &Scene,
        is_complete: bool,
    ) -> Option<Blame> {
        if let Some(blame) = by_flaw(suspects, |it| scene.flaw(access, &it.replay)) {
            return Some(blame);
        }
        if let Some(blame) = by_coincidence(suspects, access, scene) {
            return Some(blame);
        }
        let is_global = matches!(access.space, Space::Generic | Space::Global);
        let is_unmapped = is_global && scene.exception == exception::ILLEGAL_ADDRESS;
        let flaw = match scene.exception {
            exception::MISALIGNED => Flaw::Misaligned,
            exception::OUT_OF_RANGE if access.space == Space::Shared => Flaw::BeyondShared,
            exception::ILLEGAL_INSTRUCTION | exception::WRONG_SPACE if is_global => Flaw::InWindow,
            _ => Flaw::Unmapped,
        };
        // Where an address is known, it has just been found free of the first two flaws.
        let is_cleared = |address| {
            matches!(flaw, Flaw::Misaligned | Flaw::InWindow)
                || is_unmapped && (scene.is_mapped)(address) == Some(true)
        };
        // A function may have been called again since.
        let is_kernel = !self.instructions.iter().any(|it| it.opcode == "RET" && it.has("ABS"));
        let eliminated = || {
            let blame = by_elimination(suspects, flaw, is_unmapped, is_cleared).filter(|_| is_complete)?;
            Some(Blame { is_proven: blame.is_proven && is_kernel, ..blame })
        };
        let is_wild =
            is_unmapped || flaw == Flaw::InWindow && suspects.iter().all(|it| it.replay.address.is_none());
        eliminated().or_else(|| by_distance(suspects, *lanes.first().filter(|_| is_wild)?, scene))
    }
}
