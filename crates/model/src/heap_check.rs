//! What `--check memory` has observed.

use std::mem::{discriminant, swap};

use serde::{Deserialize, Serialize};

use crate::end::End;
use crate::fault::Access;
use crate::frame::{Frame, Location, Owner, line_key, responsible};
use crate::rank::RankSet;
use crate::report::Excerpt;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Observed {
    /// The earliest first.
    pub incidents: Vec<Incident>,
    /// The largest first.
    pub leaks: Vec<Leak>,
    pub coverage: Coverage,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Incident {
    pub deed: Deed,
    pub block: Option<Block>,
    /// From the block's start to the address.
    pub offset: i64,
    /// The ranks, and the thread as it was.
    pub scene: End,
    /// The rank was ended for it.
    pub is_fatal: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Deed {
    /// A guard page has stopped it.
    Access {
        access: Option<Access>,
        width: Option<u64>,
        is_freed: bool,
    },
    /// A write that was found afterwards. So many bytes lie from the first that is changed to the last.
    Damage {
        length: u64,
        is_freed: bool,
        found: Found,
    },
    FreedAgain,
    Mismatch(Family),
    FreedInside {
        is_freed: bool,
    },
    FreedNothing,
    FreedStack,
    FreedStatic(Option<String>),
    /// An instruction has computed with one of the NaNs of `--fill-nan`.
    UsedUnset {
        is_vector: bool,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Found {
    AtRelease,
    Later,
    AtEnd,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Family {
    #[default]
    Malloc,
    New,
    NewArray,
    Mpi,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Block {
    pub size: Option<u64>,
    pub family: Family,
    pub allocated: Place,
    pub freed: Place,
    /// A variable that points to it.
    pub holder: Option<String>,
    /// The budget has left it without a guard page, and would do so again.
    pub is_beyond_budget: bool,
}

/// A stack of the past. It has no frames where it is unknown.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Place {
    pub frames: Vec<Frame>,
    pub source: Option<Excerpt>,
}

/// The blocks from one line to which nothing pointed at the exit, summed over the ranks.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Leak {
    pub ranks: RankSet,
    /// Of the stack that has lost the most, with those bytes.
    pub allocated: Place,
    pub most: u64,
    pub blocks: u64,
    pub bytes: u64,
    /// Those to which only other lost blocks point.
    pub indirect_blocks: u64,
    pub indirect_bytes: u64,
    /// A running thread's registers could not be searched.
    pub is_doubtful: bool,
}

/// How well the blocks of the processes that have ended were watched.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Coverage {
    pub ranks: RankSet,
    pub guarded: u64,
    pub unguarded: u64,
    pub reused_at_once: u64,
    pub lacked_time: bool,
    pub lacked_memory: bool,
    pub lacked_mappings: bool,
}

impl Place {
    pub fn location(&self) -> Option<&Location> {
        responsible(&self.frames)
    }

    /// Its line and, where that is in a wrapper such as `xmalloc`, the lines that call it.
    fn origin(&self) -> Vec<(Option<&str>, Option<u64>)> {
        let is_wrapper = |it: &&Frame| {
            let name = it.function().to_ascii_lowercase();
            ["alloc", "dup", "operator new"].iter().any(|part| name.contains(part))
        };
        let users = || self.frames.iter().filter(|it| it.owner == Owner::User);
        let callers = users().skip(1).take(users().take_while(is_wrapper).count());
        [self.location()].into_iter().chain(callers.map(|it| Some(&it.location))).map(line_key).collect()
    }

    /// The text of the user's line.
    pub fn text(&self) -> Option<&str> {
        let source = self.source.as_ref().filter(|it| it.warning.is_none())?;
        source.line(self.location()?.line?)
    }

    pub fn is_fortran(&self) -> bool {
        self.location().is_some_and(Location::is_fortran)
    }
}

impl Incident {
    /// Whether the two are one fault, to be told once.
    fn is_like(&self, other: &Self) -> bool {
        let key = |it: &Self| {
            let (is_freed, is_at_scene) = match it.deed {
                Deed::Access { is_freed, .. } => (is_freed, true),
                Deed::Damage { is_freed, .. } => (is_freed, false),
                _ => (false, true),
            };
            (discriminant(&it.deed), is_freed, is_at_scene, it.is_fatal)
        };
        fn places(it: &Incident, is_at_scene: bool) -> [(Option<&str>, Option<u64>); 2] {
            let scene = responsible(&it.scene.frames).filter(|_| is_at_scene);
            [scene, it.block.as_ref().and_then(|block| block.allocated.location())].map(line_key)
        }
        key(self) == key(other) && places(self, key(self).2) == places(other, key(self).2)
    }
}

impl Observed {
    pub fn is_troubled(&self) -> bool {
        !self.incidents.is_empty() || self.leaks.iter().any(|leak| leak.blocks > 0)
    }

    pub fn add_incident(&mut self, mut incident: Incident) {
        let order = |it: &Incident| (it.scene.at, it.scene.ranks.first());
        if let Some(index) = self.incidents.iter().position(|known| known.is_like(&incident)) {
            let mut later = self.incidents.remove(index);
            if order(&later) < order(&incident) {
                swap(&mut later, &mut incident);
            }
            incident.scene.ranks.add(&later.scene.ranks);
        }
        self.incidents.push(incident);
        self.incidents.sort_by_key(order);
    }

    pub fn add_leak(&mut self, mut leak: Leak) {
        let origin = leak.allocated.origin();
        if let Some(index) = self.leaks.iter().position(|it| it.allocated.origin() == origin) {
            let mut less = self.leaks.remove(index);
            if (less.most, &less.allocated.frames) > (leak.most, &leak.allocated.frames) {
                swap(&mut less, &mut leak);
            }
            leak.ranks.add(&less.ranks);
            leak.blocks = leak.blocks.saturating_add(less.blocks);
            leak.bytes = leak.bytes.saturating_add(less.bytes);
            leak.indirect_blocks = leak.indirect_blocks.saturating_add(less.indirect_blocks);
            leak.indirect_bytes = leak.indirect_bytes.saturating_add(less.indirect_bytes);
            leak.is_doubtful &= less.is_doubtful;
        }
        fn order(it: &Leak) -> impl Ord {
            (!it.bytes.saturating_add(it.indirect_bytes), it.allocated.origin())
        }
        let at = self.leaks.partition_point(|it| order(it) < order(&leak));
        self.leaks.insert(at, leak);
    }

    pub fn merge(&mut self, other: Self) {
        other.incidents.into_iter().for_each(|it| self.add_incident(it));
        other.leaks.into_iter().for_each(|it| self.add_leak(it));
        self.coverage.merge(other.coverage);
    }
}

impl Coverage {
    pub fn merge(&mut self, other: Self) {
        self.ranks.add(&other.ranks);
        self.guarded = self.guarded.saturating_add(other.guarded);
        self.unguarded = self.unguarded.saturating_add(other.unguarded);
        self.reused_at_once = self.reused_at_once.saturating_add(other.reused_at_once);
        self.lacked_time |= other.lacked_time;
        self.lacked_memory |= other.lacked_memory;
        self.lacked_mappings |= other.lacked_mappings;
    }
}
