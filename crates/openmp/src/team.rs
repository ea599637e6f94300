//! The team that a thread is in, as a set of tags.

use core::sync::atomic::{AtomicU32, Ordering::Relaxed};

use crate::system::{pthread_getspecific, pthread_key_create, pthread_setspecific};

#[derive(Clone, Copy)]
pub enum Tag {
    Start,
    End,
    /// Each task releases it as it ends.
    Tasks,
    Ordered,
    Copy,
    EvenBarrier,
    OddBarrier,
}

/// Only its addresses are used. ThreadSanitizer wants them to be of real memory.
#[derive(Default)]
pub struct Tags([u64; 7]);

static OUTSIDE: Tags = Tags([0; 7]);
static KEY: AtomicU32 = AtomicU32::new(0);

#[used]
#[unsafe(link_section = ".init_array")]
static CONSTRUCTOR: extern "C" fn() = make_key;

extern "C" fn make_key() {
    let mut key = 0;
    // SAFETY: the pointer is to a local, and there is no destructor.
    if KEY.load(Relaxed) == 0 && unsafe { pthread_key_create(&raw mut key, 0) } == 0 {
        KEY.store(key + 1, Relaxed);
    }
}

/// Another library's constructor may use OpenMP before ours has run.
fn key() -> u32 {
    make_key();
    KEY.load(Relaxed).wrapping_sub(1)
}

/// The address of a team's tags, and in the lowest bit whether the thread's next barrier is an odd one.
/// A thread can be at the next barrier before another has left the last, but not at the one after that.
#[derive(Clone, Copy)]
pub struct Team(usize);

impl Team {
    pub fn with(tags: &Tags) -> Self {
        Self(tags.0.as_ptr() as usize)
    }

    pub fn current() -> Self {
        match pthread_getspecific(key()) {
            0 => Self::with(&OUTSIDE),
            word => Self(word),
        }
    }

    pub fn enter(self) {
        pthread_setspecific(key(), self.0);
    }

    pub fn tag(self, tag: Tag) -> usize {
        (self.0 & !1) + 8 * tag as usize
    }

    pub fn barrier(self) -> usize {
        self.tag(if self.0 & 1 == 0 { Tag::EvenBarrier } else { Tag::OddBarrier })
    }

    pub fn past_barrier(self) -> Self {
        Self(self.0 ^ 1)
    }
}
