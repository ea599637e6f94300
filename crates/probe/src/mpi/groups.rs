//! The members of groups, as ranks of the world.

use core::ops::Range;
use core::slice;
use core::sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed};

use rankscope_record::mpi::table::mix;
use rankscope_record::mpi::{Group, KnownGroup, RUNS, Run, Tables};

use super::exports::ask;
use super::library::Library;
use super::lifecycle::number_of;
use super::recorder::Recorder;
use crate::arch::local;

/// Open MPI searches the whole world for each member. This many steps take a few milliseconds.
const MOST_STEPS: u64 = 1 << 22;

static WORLD_GROUP: AtomicU64 = AtomicU64::new(0);
static WORLD_SIZE: AtomicU32 = AtomicU32::new(0);
/// The program's groups that were looked at last: a handle, and its `Group`. Used with the tables held.
static BY_HANDLE: [[AtomicU64; 3]; 16] = [const { [const { AtomicU64::new(0) }; 3] }; 16];

fn group_from(library: &Library, function: usize, comm: u64) -> Option<u64> {
    let mut group = 0_u64;
    ask(function, [comm as usize, (&raw mut group) as usize]).then_some(group & library.constants.handle)
}

fn free(library: &Library, mut group: u64) {
    ask(library.functions.group_free, [(&raw mut group) as usize]);
}

pub fn start(library: &Library, size: u32) {
    WORLD_GROUP.store(group_from(library, library.functions.comm_group, library.world).unwrap_or(0), Relaxed);
    WORLD_SIZE.store(size, Relaxed);
}

/// Before `MPI_Finalize`, which may complain of a group that is left.
pub fn stop(library: &Library) {
    match WORLD_GROUP.swap(0, Relaxed) {
        0 => {}
        group => free(library, group),
    }
}

fn runs_of(mut ranks: &[i32]) -> impl Iterator<Item = Run> + Clone {
    core::iter::from_fn(move || {
        let (first, stride) =
            (*ranks.first()?, ranks.get(1).map_or(1, |second| second.wrapping_sub(ranks[0])));
        let count = 1 + ranks.windows(2).take_while(|pair| pair[1].wrapping_sub(pair[0]) == stride).count();
        ranks = &ranks[count..];
        Some(Run { first: first as u32, stride, count: count as u32 })
    })
}

/// Stores the runs, unless an equal group has been stored before or there is no room.
fn intern(tables: &mut Tables, size: u32, runs: impl Iterator<Item = Run> + Clone) -> Group {
    let hash = runs.clone().fold(u64::from(size), |hash, run| {
        mix(mix(hash ^ (u64::from(run.first) << 32 | u64::from(run.stride as u32))) ^ u64::from(run.count))
    });
    if let Some(index) = tables.groups.find(hash) {
        return tables.groups.at(index).group;
    }
    let (start, length) = (tables.run_count as usize, runs.clone().count());
    let mut group = Group { size, hash, ..Group::default() };
    if let Some(room) = tables.runs.get_mut(start.min(RUNS)..).and_then(|rest| rest.get_mut(..length)) {
        room.iter_mut().zip(runs).for_each(|(slot, run)| *slot = run);
        (group.start, group.length) = (start as u16, length as u16);
        tables.run_count += length as u64;
    }
    tables.groups.insert(hash, KnownGroup { group, uses: 0 });
    group
}

pub fn of_range(tables: &mut Tables, ranks: Range<u32>) -> Group {
    let count = ranks.end - ranks.start;
    intern(tables, count, core::iter::once(Run { first: ranks.start, stride: 1, count }))
}

/// Of a large group in a large world, only the first member is asked for. `None` if some member is
/// of another world.
fn translate(library: &Library, recorder: &Recorder, group: u64) -> Option<Group> {
    let world = Some(WORLD_GROUP.load(Relaxed)).filter(|&world| world != 0)?;
    let size = u32::try_from(number_of(library.functions.group_size, group)?).ok()?;
    let is_affordable = u64::from(size) * u64::from(WORLD_SIZE.load(Relaxed)) <= MOST_STEPS;
    let count = if is_affordable { size as usize } else { 1 };
    if count == 0 {
        return Some(Group::default());
    }
    // SAFETY: the scratch memory has this size, and no wait of this thread's is using it.
    let numbers =
        unsafe { slice::from_raw_parts_mut(local().mpi.handles.get(8 * count)? as *mut i32, 2 * count) };
    let (own, in_world) = numbers.split_at_mut(count);
    own.iter_mut().zip(0..).for_each(|(slot, rank)| *slot = rank);
    let arguments =
        [group as usize, count, own.as_ptr() as usize, world as usize, in_world.as_mut_ptr() as usize];
    if !ask(library.functions.group_translate_ranks, arguments) || in_world.iter().any(|&rank| rank < 0) {
        return None;
    }
    Some(match is_affordable {
        true => intern(&mut recorder.tables(), size, runs_of(in_world)),
        false => Group { size, hash: mix(u64::from(size) << 32 | in_world[0] as u64), ..Group::default() },
    })
}

/// A communicator's group, and the remote one of an intercommunicator.
pub fn of_communicator(library: &Library, recorder: &Recorder, comm: u64) -> Option<(Group, Group)> {
    let side = |function| {
        let group = group_from(library, function, comm)?;
        let members = translate(library, recorder, group);
        free(library, group);
        members
    };
    let is_inter = number_of(library.functions.comm_test_inter, comm)? != 0;
    let remote = if is_inter { side(library.functions.comm_remote_group)? } else { Group::default() };
    Some((side(library.functions.comm_group)?, remote))
}

/// For a group of the program's, which it may pass in every step.
pub fn of_handle(library: &Library, recorder: &Recorder, handle: u64) -> Option<Group> {
    if handle == 0 || handle == library.null_group {
        return None;
    }
    let entry = &BY_HANDLE[mix(handle) as usize % BY_HANDLE.len()];
    let tables = recorder.tables();
    if entry[0].load(Relaxed) == handle {
        return Some(bytemuck::cast([entry[1].load(Relaxed), entry[2].load(Relaxed)]));
    }
    drop(tables);
    let group = translate(library, recorder, handle)?;
    let ([first, second], _tables): ([u64; 2], _) = (bytemuck::cast(group), recorder.tables());
    entry.iter().zip([handle, first, second]).for_each(|(slot, word)| slot.store(word, Relaxed));
    Some(group)
}

pub fn forget_handles(_: &mut Tables) {
    BY_HANDLE.iter().for_each(|entry| entry[0].store(0, Relaxed));
}

/// How often these members have formed a communicator without a common parent, this time included.
pub fn count_use(tables: &mut Tables, hash: u64) -> Option<u64> {
    let key = mix(hash);
    let unused = KnownGroup { group: Group::default(), uses: 0 };
    let index = tables.groups.find(key).or_else(|| tables.groups.insert(key, unused))?;
    tables.groups.at(index).uses += 1;
    Some(tables.groups.at(index).uses)
}
