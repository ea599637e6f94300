//! A thread's wait in `futex`, and what the words around it say of a holder.

use rankscope_control::procfs::{LiveMemory, SystemCall};
use rankscope_inspect::Memory;
use rankscope_inspect::abi::{self, PTHREAD_TID};

const TID_MASK: u32 = 0x3fff_ffff;
/// The value of a plain lock that is taken and has waiters.
const CONTENDED: u32 = 2;

#[derive(Clone, Copy, Debug)]
pub struct Futex {
    pub address: u64,
    /// What the thread found there before it went to sleep.
    pub expected: u32,
    pub is_timed: bool,
    /// The kernel lets no other process wake it.
    pub is_private: bool,
    /// A wait on a condition has, and an untimed one for a mutex has not.
    pub has_bitset: bool,
    inherits_priority: bool,
}

pub fn int(memory: &LiveMemory, address: u64) -> Option<u32> {
    let mut bytes = [0; 4];
    (memory.read(address, &mut bytes) == bytes.len()).then(|| u32::from_le_bytes(bytes))
}

pub fn word(memory: &LiveMemory, address: u64) -> Option<u64> {
    let mut bytes = [0; 8];
    (memory.read(address, &mut bytes) == bytes.len()).then(|| u64::from_le_bytes(bytes))
}

fn as_tid(number: u32) -> Option<i32> {
    const LARGEST: u32 = 1 << 22;
    (1..=LARGEST).contains(&number).then_some(number as i32)
}

fn is_thread(memory: &LiveMemory, pthread: u64) -> bool {
    abi::is_pthread(pthread, |address| word(memory, address))
}

impl Futex {
    pub fn of(call: &SystemCall) -> Option<Self> {
        (call.number == libc::SYS_futex).then(|| Self::from_arguments(call))?
    }

    /// A timed wait that was stopped goes on under another number, with its arguments in place.
    pub fn from_arguments(call: &SystemCall) -> Option<Self> {
        const FUTEX_LOCK_PI2: i32 = 13;
        let [address, operation, expected, timeout, ..] = call.arguments;
        let inherits_priority = match operation as i32 & libc::FUTEX_CMD_MASK {
            libc::FUTEX_WAIT | libc::FUTEX_WAIT_BITSET | libc::FUTEX_WAIT_REQUEUE_PI => false,
            libc::FUTEX_LOCK_PI | FUTEX_LOCK_PI2 => true,
            _ => return None,
        };
        let is_private = operation as i32 & libc::FUTEX_PRIVATE_FLAG != 0;
        Some(Self {
            address,
            expected: expected as u32,
            is_timed: timeout != 0,
            is_private,
            has_bitset: operation as i32 & libc::FUTEX_CMD_MASK == libc::FUTEX_WAIT_BITSET,
            inherits_priority,
        })
    }

    fn int_at(&self, memory: &LiveMemory, offset: i64) -> Option<u32> {
        int(memory, self.address.checked_add_signed(offset)?)
    }

    /// The holder, if this is a `pthread_mutex_t`. Thread ids are those that the process itself knows.
    pub fn mutex_holder(&self, memory: &LiveMemory) -> Option<i32> {
        const ROBUST: u32 = 16;
        const INHERITS: u32 = 32;
        const PROTECTS: u32 = 64;
        const ALL_KINDS: u32 = 0x3ff;
        const CEILING: u32 = 0xfff8_0000;
        let (state, kind) = (self.int_at(memory, 0)?, self.int_at(memory, 16).filter(|&it| it <= ALL_KINDS)?);
        if kind & (ROBUST | INHERITS) != 0 {
            return as_tid(state & TID_MASK).filter(|_| self.inherits_priority == (kind & INHERITS != 0));
        }
        let mask = if kind & PROTECTS != 0 { !CEILING } else { !0 };

        (state & mask == CONTENDED && self.expected & mask == CONTENDED).then_some(())?;
        as_tid(self.int_at(memory, 8)?)
    }

    /// The thread whose end this is the wait for.
    pub fn joined(&self, memory: &LiveMemory) -> Option<i32> {
        let tid = as_tid(self.expected).filter(|_| self.int_at(memory, 0) == Some(self.expected))?;
        is_thread(memory, self.address.checked_sub(PTHREAD_TID)?).then_some(tid)
    }

    /// The holder, if this is one of glibc's recursive locks, as a `FILE` has one.
    pub fn stream_holder(&self, memory: &LiveMemory) -> Option<i32> {
        (self.expected == CONTENDED && self.int_at(memory, 0)? == CONTENDED).then_some(())?;
        let pthread = word(memory, self.address.checked_add(8)?).filter(|&it| is_thread(memory, it))?;
        as_tid(int(memory, pthread.checked_add(PTHREAD_TID)?)?)
    }

    /// The writer, if this is a `pthread_rwlock_t` as glibc has had them since 2.25.
    pub fn writer(&self, memory: &LiveMemory, wants_to_write: bool) -> Option<i32> {
        const WRITTEN_AND_LOCKED: u32 = 3;
        let start = match (self.expected, wants_to_write) {
            (3, true) => -12,
            (3, false) => -8,
            _ => return None,
        };
        // The older layout counts waiters where this one has padding.
        let is_known = self.int_at(memory, start + 16)? == 0 && self.int_at(memory, start + 20)? == 0;
        (is_known && self.int_at(memory, start)? & WRITTEN_AND_LOCKED == WRITTEN_AND_LOCKED).then_some(())?;
        as_tid(self.int_at(memory, start + 24)?)
    }

    /// Who holds it if it is what it looks like. Only the thread's stack can say whether it is.
    pub fn hints(&self, memory: &LiveMemory) -> Vec<i32> {
        if self.expected == 0 && !self.inherits_priority {
            return Vec::new();
        }
        let locks = [self.mutex_holder(memory), self.joined(memory), self.stream_holder(memory)];
        locks.into_iter().chain([true, false].map(|writes| self.writer(memory, writes))).flatten().collect()
    }
}
