//! Which thread of a warp did it. Every lane carries the warp's exception, so that is worked out:
//! from the machine code where it can be read, and otherwise from the values of the guilty line.

use rankscope_inspect::Target;
use rankscope_model::gpu::Guilt;
use rankscope_model::values::Use;
use rankscope_sass::{self as sass, Listing, Replay, Scene, exception};
use rankscope_values::statement::Reach;

use crate::code::{Code, NULL_PAGE};
use crate::indices;
use crate::thread::Thread;
use crate::values::View;

/// Small allocations share a block of this size, so nearer addresses do not fault.
const FAR: u64 = 2 << 20;
/// How many times further from its pointer than the others an address must be to stand out.
const CONTRAST: u64 = 64;

pub struct Verdict {
    /// The index of the thread whose values are shown.
    pub index: usize,
    pub guilt: Guilt,
    pub flaw: Option<sass::Flaw>,
    pub replay: Option<Replay>,
    /// The source's words for the access, where they gave the verdict.
    pub reach: Option<Reach>,
}

impl Verdict {
    pub fn names_a_thread(&self) -> bool {
        !matches!(self.guilt, Guilt::InWarp { .. })
    }
}

/// The threads of a warp that has failed.
pub struct Suspects<'a> {
    /// All that are live. There is at least one.
    pub threads: &'a [Thread<'a>],
    pub code: &'a Code<'a>,
    pub bare: &'a Target,
    pub exception: u32,
}

/// What one thread's values say of the guilty line.
struct Reading {
    index: usize,
    reaches: Vec<Reach>,
    /// An index outside the bounds of an array, in words.
    outside: Option<String>,
}

impl Suspects<'_> {
    pub fn active(&self) -> Vec<usize> {
        let all = 0..self.threads.len();
        let is_any = self.threads.iter().any(|thread| thread.lane.is_active);
        all.filter(|&index| self.threads[index].lane.is_active || !is_any).collect()
    }

    /// For an instruction that each active thread answers for, such as a failed assertion.
    pub fn all_active(&self) -> Verdict {
        let active = self.active();
        let guilt = Guilt::Proven { threads: active.len() as u64 };
        Verdict { index: active[0], guilt, flaw: None, replay: None, reach: None }
    }

    /// Whether the warp still has all the threads that it started with.
    fn is_whole(&self) -> bool {
        let Some(size) = self.threads[0].memory.grid.map(|grid| grid.block_size) else { return false };
        let first = indices::position(self.threads[0].lane.id.thread, size) / 32 * 32;
        self.threads.len() as u64 == size.count().saturating_sub(first).min(32)
    }

    /// `why` is what keeps us from telling the threads apart.
    pub fn any_active(&self, why: String) -> Verdict {
        let active = self.active();
        match (self.threads.len(), active.len()) {
            (1, _) if self.is_whole() => return self.all_active(),
            (_, 1) if self.is_whole() => {
                let why = "it alone was running, and the rest of its warp was waiting".to_owned();
                return Verdict { guilt: Guilt::Likely { why }, ..self.all_active() };
            }
            _ => {}
        }
        let (first, last) =
            (self.threads[active[0]].lane.id, self.threads[active[active.len() - 1]].lane.id.thread);
        Verdict {
            guilt: Guilt::InWarp { first, last, threads: active.len() as u32, why },
            ..self.all_active()
        }
    }

    pub fn by_machine_code(&self, listing: &Listing, pc: u64) -> Result<Verdict, String> {
        let memory = &self.threads[0].memory;
        let scene = Scene {
            exception: self.exception,
            shared_window: memory.windows.shared,
            local_window: memory.windows.local,
            shared_bytes: memory.shared().map(|bytes| bytes.len() as u64),
            is_mapped: &|address| memory.is_known(address).then_some(true),
        };
        let lanes: Vec<&dyn sass::Lane> = self.threads.iter().map(|thread| thread as _).collect();
        let blame = listing.blame(pc, &lanes, &scene).map_err(|why| why.to_string())?;
        let threads = blame.culprits.len() as u64;
        let first = blame.culprits.into_iter().next().ok_or("no thread stands out")?;
        let guilt =
            if blame.is_proven { Guilt::Proven { threads } } else { Guilt::Likely { why: blame.reason } };
        Ok(Verdict {
            index: first.index,
            guilt,
            flaw: Some(first.flaw),
            replay: Some(first.replay),
            reach: None,
        })
    }

    fn reading(&self, index: usize) -> Option<Reading> {
        let (statement, reaches) =
            View::new(&self.threads[index], self.code, self.bare).settled_statement()?;
        let outside = statement.uses.iter().find_map(|found| match found {
            Use::Subscripted(it) if it.pointer.is_none() => {
                Some(format!("its index {} is outside {}, which ends at {}", it.value, it.array, it.upper?))
            }
            _ => None,
        });
        Some(Reading { index, reaches, outside })
    }

    /// `found` are the threads whose values look bad, for one reason.
    fn first_of(&self, found: Vec<Verdict>) -> Option<Verdict> {
        let are_several = found.iter().any(|it| it.index != found[0].index);
        let first = found.into_iter().next()?;
        if are_several && self.threads[first.index].may_have_been_joined() {
            let why = "several have bad values, and some of them may have skipped the line".to_owned();
            return Some(Verdict { flaw: first.flaw, reach: first.reach, ..self.any_active(why) });
        }
        Some(first)
    }

    /// It is never more than likely: the line may not have run all that it says.
    pub fn by_values(&self) -> Option<Verdict> {
        let readings: Vec<Reading> =
            self.active().into_iter().map(|index| self.reading(index)).collect::<Option<_>>()?;
        let reaches = || readings.iter().flat_map(|it| it.reaches.iter().map(|reach| (it.index, reach)));
        let verdict = |index, flaw, reach: Option<&Reach>, why| Verdict {
            index,
            guilt: Guilt::Likely { why },
            flaw,
            replay: None,
            reach: reach.cloned(),
        };
        let find = |flaw, complaint: &dyn Fn(&Reach) -> Option<String>| {
            let accuse = |(index, reach)| Some(verdict(index, Some(flaw), Some(reach), complaint(reach)?));
            self.first_of(reaches().filter_map(accuse).collect())
        };
        let misaligned = |it: &Reach| {
            let is_bad = [2, 4, 8].contains(&it.size) && !it.address.is_multiple_of(it.size);
            is_bad.then(|| format!("there, the address of {} is no multiple of {}", it.expression, it.size))
        };
        let null = |it: &Reach| {
            (it.base == 0 && it.address < NULL_PAGE).then(|| format!("there, {} is null", it.pointer))
        };
        let distance = |it: &Reach| it.address.abs_diff(it.base);
        let far = |it: &Reach| {
            let same = reaches().filter(|(_, other)| other.expression == it.expression);
            let near = same.filter(|(_, other)| distance(other) < distance(it) / CONTRAST).count();
            let is_bad = distance(it) >= FAR
                && 2 * near > readings.len()
                && !self.threads[0].memory.is_known(it.address);
            is_bad.then(|| {
                format!("there, {} lies far from where it does in the rest of the warp", it.expression)
            })
        };
        let outside = |it: &Reading| Some(verdict(it.index, None, None, it.outside.clone()?));
        if self.exception == exception::MISALIGNED {
            return find(sass::Flaw::Misaligned, &misaligned);
        }
        find(sass::Flaw::Null, &null)
            .or_else(|| self.first_of(readings.iter().filter_map(outside).collect()))
            .or_else(|| find(sass::Flaw::Unmapped, &far))
    }
}
