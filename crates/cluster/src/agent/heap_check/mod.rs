//! Examines what `--check memory` finds in the ranks, and decides whether a guard page ends one.

pub mod fortran;
mod leaks;
mod unset;

use std::mem::offset_of;
use std::time::{Duration, Instant};

use rankscope_inspect::{Stack, Target, instruction};
use rankscope_model::end::{End, Ending};
use rankscope_model::fault::Access;
use rankscope_model::frame::responsible;
use rankscope_model::heap_check::{Block, Coverage, Deed, Family, Found, Incident, Place};
use rankscope_model::units::file_name;
use rankscope_model::{Frame, Kind, Owner, Signal};
use rankscope_observe::{Observer, Thread};
use rankscope_record::heap::{self, family, incident, news, occasion, shortage, state};
use rankscope_record::layout::Record;
use rankscope_record::message::Answer;

use super::Agent;
use super::happening::{Examination, Happening};
use super::processes::{Id, Process};
use crate::socket::Caller;

/// Other ranks get so long to make the same mistake, before it is shown.
const GATHERING: Duration = Duration::from_secs(1);
/// Tuned kernels load whole vectors, and discard what lies past an array's end.
const LONGEST_OVER_READ: u64 = 64;
const MOST_INCIDENTS: usize = 100;

#[derive(Clone, Copy, Debug, Default)]
pub struct HeapOptions {
    /// One of the words of [`heap::guard`].
    pub guard: &'static str,
    pub fills_nan: bool,
}

impl HeapOptions {
    /// The value of [`heap::VARIABLE`].
    pub fn setting(&self) -> String {
        format!("{}{}", self.guard, if self.fills_nan { heap::FILL_NAN } else { "" })
    }
}

fn place(observer: &Observer, target: &Target, stack: &heap::Stack) -> Place {
    let stack = Stack::of_addresses(target, stack.addresses());
    Place { frames: stack.frames(), source: observer.excerpt(target, &stack) }
}

fn family_of(number: u32) -> Family {
    match number as u8 {
        family::NEW => Family::New,
        family::NEW_ARRAY => Family::NewArray,
        family::MPI => Family::Mpi,
        _ => Family::Malloc,
    }
}

fn summary(process: &Process) -> Option<heap::Summary> {
    process.record.as_ref()?.read(offset_of!(Record, heap.summary), 1).pop()
}

/// What the instruction at a guard page did, and from which address.
fn access(target: &Target, thread: &Thread, address: u64, is_freed: bool) -> (Deed, u64) {
    let registers = &thread.state.registers;
    let operands =
        instruction::at(target, registers.pc()).map(|it| instruction::memory_operands(&it, registers));
    let operand = operands.iter().flatten().find(|it| address.wrapping_sub(it.address) < it.size);
    let (access, width) = (operand.map(|it| it.access), operand.map(|it| it.size));
    (Deed::Access { access, width, is_freed }, operand.map_or(address, |it| it.address))
}

fn deed(target: &Target, thread: &Thread, raw: &heap::Incident) -> Option<(Deed, u64)> {
    let found = match raw.occasion {
        occasion::RELEASE => Found::AtRelease,
        occasion::LATER => Found::Later,
        _ => Found::AtEnd,
    };
    let deed = match raw.kind {
        incident::OUTSIDE | incident::IN_FREED => {
            return Some(access(target, thread, raw.address, raw.kind == incident::IN_FREED));
        }
        incident::RED_ZONE_DAMAGED => Deed::Damage { length: raw.length, is_freed: false, found },
        incident::FREED_DAMAGED => Deed::Damage { length: raw.length, is_freed: true, found },
        incident::FREED_AGAIN => Deed::FreedAgain,
        incident::MISMATCH => Deed::Mismatch(family_of(raw.freed_by)),
        incident::FREED_INSIDE => Deed::FreedInside { is_freed: raw.freed.depth > 0 },
        incident::FREED_NOTHING => Deed::FreedNothing,
        incident::FREED_STACK => Deed::FreedStack,
        incident::FREED_STATIC => {
            Deed::FreedStatic(rankscope_observe::checks::global_around(target, raw.address).map(|it| it.name))
        }
        _ => return None,
    };
    Some((deed, raw.address))
}

/// The binary that asked for an allocation or a release, past the C and C++ libraries.
fn asker(frames: &[Frame]) -> Option<&str> {
    let is_standard = |it: &&Frame| {
        ["libc.", "libc-", "libstdc++", "libc++"].iter().any(|name| it.module_name().starts_with(name))
    };
    frames.iter().find(|it| !is_standard(it))?.location.module.as_deref()
}

/// A binary with its own hidden `new` and `delete` pairs them with ours, through no fault of the program's.
fn is_true_mismatch(incident: &Incident, block: &Block) -> bool {
    let is_own_operator =
        |frames: &[Frame]| frames.first().is_some_and(|it| it.function().starts_with("operator "));
    let involves_mpi = block.family == Family::Mpi || incident.deed == Deed::Mismatch(Family::Mpi);
    let (allocated, freed) = (&block.allocated.frames, &incident.scene.frames);
    !allocated.is_empty()
        && !is_own_operator(allocated)
        && !is_own_operator(freed)
        && (involves_mpi || asker(allocated) == asker(freed))
}

/// The width of a read just past a block's end, if a library that is not the C library has made it.
fn library_over_read(incident: &Incident, program: &str) -> Option<u64> {
    let Deed::Access { access: Some(Access::Read), width: Some(width), is_freed: false } = incident.deed
    else {
        return None;
    };
    let (reader, size) = (incident.scene.frames.first()?, incident.block.as_ref()?.size?);
    let is_library = reader.owner == Owner::Library && reader.location.module.as_deref() != Some(program);
    (is_library && u64::try_from(incident.offset).ok()? < size + LONGEST_OVER_READ).then_some(width)
}

impl Agent<'_> {
    fn examine_incident(&self, process: &Process) -> Option<Incident> {
        let raw: heap::Incident =
            process.record.as_ref()?.read(offset_of!(Record, heap.incident), 1).pop()?;
        let examination = Examination::new(&self.observer, process, true);
        let (target, thread) = (&examination.target, examination.thread(&Happening::recorded(&raw.event)?));
        let (deed, address) = deed(target, &thread, &raw)?;
        let is_elsewhere = matches!(deed, Deed::Damage { found: Found::Later | Found::AtEnd, .. });
        let holder =
            || rankscope_observe::heap::holder(&self.observer, examination.subject(), &thread, raw.start);
        let block = (raw.start != 0).then(|| Block {
            size: Some(raw.size),
            family: family_of(raw.family),
            allocated: place(&self.observer, target, &raw.allocated),
            freed: place(&self.observer, target, &raw.freed),
            holder: (!is_elsewhere).then(holder).flatten(),
            is_beyond_budget: raw.has_pages == 0
                && self.options.heap.is_some_and(|it| it.guard != heap::guard::NONE),
        });
        let is_fatal = matches!(deed, Deed::Access { .. });
        let scene = self.heap_scene(&examination, &thread, raw.event.time_ns);
        Some(Incident { deed, block, offset: address.wrapping_sub(raw.start) as i64, scene, is_fatal })
    }

    fn heap_scene(&self, examination: &Examination, thread: &Thread, time_ns: u64) -> End {
        let ending =
            Ending::Fault(rankscope_model::fault::Fault { signal: Signal::SEGV, ..Default::default() });
        let mut end = self.observer.end(examination.subject(), thread, ending);
        end.readings.samples.clear();
        End { at: self.moment(time_ns), ..end }
    }

    fn is_excused(&self, incident: &Incident) -> bool {
        let allocated = incident.block.as_ref().map(|block| &block.allocated.frames);
        let (kind, frames) = match (&incident.deed, allocated) {
            (Deed::Damage { is_freed: true, .. }, Some(frames)) => (Kind::UseAfterFree, frames),
            (Deed::Damage { .. }, Some(frames)) => (Kind::HeapOverflow, frames),
            (Deed::Access { is_freed: true, .. }, _) => (Kind::UseAfterFree, &incident.scene.frames),
            (Deed::Access { .. }, _) => (Kind::HeapOverflow, &incident.scene.frames),
            (Deed::UsedUnset { .. }, _) => (Kind::Uninitialized, &incident.scene.frames),
            _ => (Kind::InvalidFree, &incident.scene.frames),
        };
        let is_innocent =
            |block| matches!(incident.deed, Deed::Mismatch(_)) && !is_true_mismatch(incident, block);
        incident.block.as_ref().is_some_and(is_innocent) || self.is_suppressed(kind, frames)
    }

    fn add_incident(&mut self, launch: usize, incident: Incident) {
        let launch = self.launches.entry(launch).or_default();
        launch.report_at.get_or_insert(Instant::now() + GATHERING);
        if launch.seen.heap_check.incidents.len() < MOST_INCIDENTS || incident.is_fatal {
            launch.seen.heap_check.add_incident(incident);
        } else {
            launch
                .seen
                .urgent_notes
                .insert(format!("--check memory: only the first {MOST_INCIDENTS} faults are told"));
        }
    }

    fn on_incident(&mut self, id: Id) -> Option<Answer> {
        let process = self.processes.get(id)?;
        let (launch, mut incident) = (process.launch, self.examine_incident(process)?);
        if self.is_excused(&incident) {
            return Some(Answer::Resume);
        }
        let over_read = library_over_read(&incident, &process.program);
        if over_read.is_some_and(|width| width > 8) {
            let library = incident.scene.frames[0].module_name();
            let note = format!(
                "--check memory let {library} load a vector from just past the end of a block, as tuned kernels do"
            );
            self.launches.entry(launch).or_default().seen.urgent_notes.insert(note);
            return Some(Answer::ResumeAlways);
        }
        incident.is_fatal &= over_read.is_none();
        let answer = if incident.is_fatal { Answer::Die } else { Answer::ResumeAlways };
        // What a runtime does to its own blocks, on a thread of its own, is nothing that the user could mend.
        let allocated = incident.block.as_ref().and_then(|block| block.allocated.location());
        let is_write = matches!(incident.deed, Deed::Access { access: Some(Access::Write), .. });
        if incident.is_fatal && !is_write && allocated.or(responsible(&incident.scene.frames)).is_none() {
            return Some(Answer::ResumeAlways);
        }
        self.add_incident(launch, incident);
        Some(answer)
    }

    pub(super) fn on_heap_message(&mut self, id: Id, caller: Caller, number: i32) {
        let answer = match number {
            news::LEAKS => self.on_leaks(id),
            news::FORTRAN => self.on_fortran_program(id),
            _ => self.on_incident(id),
        };
        caller.answer(answer.unwrap_or(Answer::Resume));
    }

    /// The process is dead, and about to leave the table.
    pub(super) fn close_heap_check_of(&mut self, id: Id) {
        let counts =
            |it: &&Process| !it.is_launcher && (!it.is_system_tool() || self.processes.is_principal(id));
        let Some(process) = self.processes.get(id).filter(|_| self.options.heap.is_some()).filter(counts)
        else {
            return;
        };
        let (summary, seen) = (summary(process), &mut self.launches.entry(process.launch).or_default().seen);
        let why = match summary {
            Some(it) if it.state == state::CHECKED => {
                if it.shortages & shortage::SEARCH != 0 {
                    seen.urgent_notes.insert(
                        "--check memory could not search for leaks, for want of /proc or of memory"
                            .to_owned(),
                    );
                }
                return seen.heap_check.coverage.merge(Coverage {
                    ranks: process.rank().into(),
                    guarded: it.guarded,
                    unguarded: it.unguarded,
                    reused_at_once: it.reused_at_once,
                    lacked_time: it.shortages & shortage::TIME != 0,
                    lacked_memory: it.shortages & shortage::MEMORY != 0,
                    lacked_mappings: it.shortages & shortage::MAPPINGS != 0,
                });
            }
            Some(it) if it.state == state::HAS_OWN_ALLOCATOR => {
                "it has a `malloc` of its own; link it without"
            }
            Some(it) if it.state == state::HAS_SANITIZER => "a sanitizer watches its heap already",
            Some(it) if it.state == state::LACKS_MEMORY => "there was no memory for the check's tables",
            None if process.is_traced => "it is static; link it dynamically",
            _ => return,
        };
        seen.urgent_notes
            .insert(format!("--check memory did not check {}: {why}", file_name(&process.program)));
    }
}
