//! What the probe keeps of a rank's MPI calls: enough to tell whom it waits for, in bounded space.

pub mod functions;
pub mod predefined;
pub mod signature;
pub mod table;

use bytemuck::{Pod, Zeroable};
use table::{Table, mix};

pub const THREADS: usize = 64;
pub const HISTORY: usize = 256;
pub const POLLS: usize = 4;
pub const AWAITED: usize = 1024;
pub const OBJECTS: usize = 4096;
pub const CHANNELS: usize = 8192;
pub const REQUESTS: usize = 16384;
pub const TYPES: usize = 1024;
pub const RUNS: usize = 16384;
pub const TALLIES: usize = 8;
pub const ORIGIN_DEPTH: usize = 12;
/// The id of `MPI_COMM_WORLD`.
pub const WORLD: u64 = 1;
/// In [`Call::peer`] and [`Call::tag`] of a function that has none.
pub const ABSENT: i32 = i32::MIN;
/// In [`Pulse::current`], added to an index of [`Thread::polls`].
pub const POLLING: u32 = 1 << 16;
/// The tags under which a window's channels count the two signals of an epoch.
pub const POST_TAG: i32 = 0;
pub const COMPLETE_TAG: i32 = 1;

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Section {
    pub pulses: [Pulse; THREADS],
    pub summary: Summary,
    pub threads: [Thread; THREADS],
    pub tables: Tables,
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Summary {
    /// Calls have been recorded since `MPI_Init`.
    pub is_active: u32,
    /// Some were not, so no count can be trusted.
    pub has_gaps: u32,
    pub thread_level: u32,
    pub thread_count: u32,
    pub null_request: u64,
    pub empty_request: u64,
    /// Communicators, files and windows that have been made and not freed, also those that did not fit.
    pub live_objects: u64,
    pub predefined: [Datatype; predefined::TYPE_COUNT],
}

/// The part of a thread's state that tells whether it moves.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
pub struct Pulse {
    pub tid: i32,
    /// The call that it is in, as an index of [`Thread::history`] plus one; 0 outside MPI.
    pub current: u32,
    /// How many calls have entered the history.
    pub calls: u64,
    /// How many operations have completed.
    pub completed: u64,
    /// How many polls have found nothing.
    pub polls: u64,
    /// How many requests the last wait or test was given.
    pub awaited: u64,
    /// Keeps threads on cache lines of their own.
    pub spare: [u64; 3],
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Thread {
    pub history: [Call; HISTORY],
    /// Polls, by their site. Those whose `number` is [`Pulse::calls`] came after the last other call.
    pub polls: [Call; POLLS],
    pub last_error: Call,
    /// The first handles that the last wait or test was given.
    pub awaited: [u64; AWAITED],
}

/// One call. A send-and-receive is two, the send first.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Call {
    /// An index of `FUNCTIONS`.
    pub function: u16,
    /// Of the `flag` constants.
    pub flags: u16,
    pub error: i32,
    /// The id of its communicator, file or window; 0 for one that we do not know.
    pub object: u64,
    /// An address inside the program's call instruction.
    pub site: u64,
    /// Its peer or root, as the program gave it.
    pub peer: i32,
    pub tag: i32,
    pub count: i64,
    pub datatype: u64,
    /// Of a collective: which it is on its object, from 1. Of a receive: its place among all that were
    /// posted. Of a send: the count of its [`Tally`], itself included.
    pub number: u64,
    /// An offset. Without one: the sum of an array of counts, or the type of a lock.
    pub detail: i64,
}

pub mod flag {
    /// This is the receiving half of a send-and-receive.
    pub const RECEIVING: u16 = 1;
    /// The function's `_c` form, with counts of 64 bits.
    pub const LARGE: u16 = 2;
    /// A persistent request that is not under way.
    pub const INACTIVE: u16 = 4;
    pub const CANCELLED: u16 = 8;
    /// Its array of counts or displacements has a negative entry, which `count` holds.
    pub const NEGATIVE_ENTRY: u16 = 16;
    /// Work between a message's arrival and the answer adds to the latency, and work before a receive or
    /// after a send does not. So a plain send is counted as it returns, and a plain receive as it begins.
    /// While such a call is the current one, readers must correct for that.
    pub const COUNTED_LATE: u16 = 32;
    pub const COUNTED_EARLY: u16 = 64;
}

/// What all threads share.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Tables {
    pub receives_posted: u64,
    /// How many requests can be accounted for only from their status.
    pub need_status: u64,
    pub run_count: u64,
    /// By handle. Freed ones stay a while, since their messages may still be under way.
    pub objects: Table<Object, OBJECTS>,
    /// By the index of their object and their peer.
    pub channels: Table<Channel, CHANNELS>,
    /// By handle.
    pub requests: Table<Request, REQUESTS>,
    /// Committed datatypes, by handle.
    pub types: Table<Datatype, TYPES>,
    /// By the hash of their members.
    pub groups: Table<KnownGroup, OBJECTS>,
    pub runs: [Run; RUNS],
}

/// A communicator, a window or a file.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Object {
    /// The same in all its members, and made without a word between them.
    pub id: u64,
    /// How many collectives this rank has begun on it.
    pub collectives: u64,
    /// The index in `FUNCTIONS` of the one that made it.
    pub maker: u32,
    /// This rank's number in it.
    pub rank: u32,
    pub is_freed: u32,
    /// Its channels' counts may be wrong.
    pub has_gaps: u32,
    /// The index of its newest channel, plus one.
    pub channels: u32,
    /// Of a window: `MPI_Win_lock_all` has returned.
    pub locks_all: u32,
    pub members: Group,
    /// Empty, but in an intercommunicator.
    pub remote: Group,
    /// Of a window: the groups of `MPI_Win_start` and `MPI_Win_post`.
    pub targets: Group,
    pub origins: Group,
    /// The innermost of the stack that made it.
    pub origin: [u64; ORIGIN_DEPTH],
    pub name: [u8; 64],
}

#[repr(C)]
#[derive(Clone, Copy, Default, Pod, Zeroable)]
pub struct Group {
    pub size: u32,
    /// Its members are `runs[start..][..length]`. `length` is 0 where they are not known.
    pub start: u16,
    pub length: u16,
    pub hash: u64,
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct KnownGroup {
    pub group: Group,
    /// How many communicators it has formed without a common parent.
    pub uses: u64,
}

/// Ranks of the world at equal distances.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
pub struct Run {
    pub first: u32,
    pub stride: i32,
    pub count: u32,
}

/// All traffic with one peer on one object.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Channel {
    pub object: u64,
    pub peer: i32,
    /// `peer` is a rank of the world, and the tallies count the signals of epochs.
    pub is_for_epochs: u32,
    /// The index of the object's channel before this one, plus one.
    pub older: u32,
    /// Of a window: one of the `lock` constants, for the lock that is held on the peer.
    pub lock: u32,
    pub sent: [Tally; TALLIES],
    /// Counted when the program learns of a receive's end.
    pub received: [Tally; TALLIES],
}

pub mod lock {
    pub const SHARED: u32 = 1;
    pub const EXCLUSIVE: u32 = 2;
}

/// Sums over messages. The sender's less the receiver's describes those that are unmatched, in the
/// same space however many tags a program uses.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
pub struct Tally {
    pub count: u32,
    pub tags: u32,
    pub hashes: u64,
}

impl Tally {
    #[inline(always)]
    pub fn index_of(tag: i32) -> usize {
        ((tag as u32).wrapping_mul(0x9e37_79b1) >> 29) as usize
    }

    /// Adds `count` messages, or takes them away.
    #[inline(always)]
    pub fn add(&mut self, tag: i32, count: i32) {
        self.count = self.count.wrapping_add(count as u32);
        self.tags = self.tags.wrapping_add(tag.wrapping_mul(count) as u32);
        self.hashes = self.hashes.wrapping_add(mix(mix(tag as u64 ^ 1 << 40)).wrapping_mul(count as u64));
    }

    pub fn less(self, other: Self) -> Self {
        Self {
            count: self.count.wrapping_sub(other.count),
            tags: self.tags.wrapping_sub(other.tags),
            hashes: self.hashes.wrapping_sub(other.hashes),
        }
    }
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Request {
    /// The call that made it. Of a send-and-receive, the receiving half.
    pub call: Call,
    /// The index of its object.
    pub object: u64,
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Datatype {
    pub handle: u64,
    /// In bytes; negative where it is too large for an `int`.
    pub size: i64,
}
