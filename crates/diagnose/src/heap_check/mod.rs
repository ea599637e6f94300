//! What `--check memory` has found.

mod leaks;

use rankscope_model::end::{End, Ending};
use rankscope_model::fault::Access;
use rankscope_model::frame::responsible;
use rankscope_model::heap_check::{Block, Deed, Family, Found, Incident, Place};
use rankscope_model::report::OtherStack;
use rankscope_model::units::{Bytes, counted};
use rankscope_model::{Confidence, Finding, Kind, Observation, Owner, frame};

use self::leaks::leaks;
use crate::finding::{add_circumstances, at_end, at_full, callee, relate, subject};

/// The probe's patterns, as a pointer that was loaded from them.
const FROM_RED_ZONE: u64 = 0x9b9b_9b9b_9b9b_9b9b;
const FROM_FREED: u64 = 0x9d9d_9d9d_9d9d_9d9d;

/// Exact for as long as a reader could compare it with an index.
fn bytes(count: u64) -> String {
    if (1024..1_000_000).contains(&count) { format!("{count} bytes") } else { Bytes(count).to_string() }
}

/// "`flux`, a block of 800 bytes"
fn title(block: &Block) -> String {
    let name = block.holder.clone().or_else(|| Some(format!("`{}`", block.allocated.assignee()?)));
    let size = block.size.map(|size| format!(" of {}", bytes(size))).unwrap_or_default();
    format!("{}a block{size}", name.map(|name| format!("{name}, ")).unwrap_or_default())
}

/// Where an access lies that starts at `offset`, and reaches outside a block.
fn position(offset: i64, size: u64) -> String {
    match u64::try_from(offset).map(|offset| offset.checked_sub(size)) {
        Ok(None) => "across the end of".to_owned(),
        Ok(Some(0)) => "just past the end of".to_owned(),
        Ok(Some(past)) => format!("{} past the end of", bytes(past)),
        Err(_) => format!("{} before the start of", bytes(offset.unsigned_abs())),
    }
}

fn pair(family: Family) -> (&'static str, &'static str) {
    match family {
        Family::Malloc => ("malloc", "free"),
        Family::New => ("new", "delete"),
        Family::NewArray => ("new[]", "delete[]"),
        Family::Mpi => ("MPI_Alloc_mem", "MPI_Free_mem"),
    }
}

/// Adds an earlier event in the block's life.
fn recall(finding: &mut Finding, role: &str, place: &Place) {
    let Some(location) = place.location() else {
        let by = place.frames.iter().map(|it| it.module_name()).rfind(|name| !name.is_empty());
        let by = by.map_or("as MPI started, or at a place that was not kept".to_owned(), |it| {
            format!("inside {it}")
        });
        return finding.evidence.push(format!("the block was {role} {by}"));
    };
    let through = callee(&place.frames).and_then(|it| it.function().split(['<', '(']).next());
    let through = through.map(|name| format!(", through {name}")).unwrap_or_default();
    let above = frame::user_frame(&place.frames).map_or(&[][..], |index| &place.frames[index + 1..]);
    let caller = above.iter().find(|it| it.owner == Owner::User).and_then(|it| it.location.file_and_line());
    let caller = caller.map(|it| format!(" (called from {it})")).unwrap_or_default();
    finding.evidence.push(format!("the block was {role} at {location}{caller}{through}"));
    relate(finding, role, Some(location.clone()));
    finding.stacks.push(OtherStack { role: role.to_owned(), frames: place.frames.clone() });
}

fn at_place(kind: Kind, place: &Place) -> Finding {
    let (location, frames, source) = (place.location().cloned(), place.frames.clone(), place.source.clone());
    Finding { kind, location, frames, source, ..Finding::default() }
}

fn stopped(incident: &Incident, block: &Block, seen: &Observation) -> Option<Finding> {
    let Deed::Access { access, width, is_freed } = incident.deed else { return None };
    let (size, offset) = (block.size?, incident.offset);
    let verb = match access {
        Some(Access::Read) => "read",
        Some(Access::Write) => "wrote",
        _ => "reached",
    };
    let is_inside = u64::try_from(offset).is_ok_and(|offset| offset < size.max(1));
    let (kind, predicate) = match is_freed {
        true => {
            let verb = if verb == "wrote" { "wrote to" } else { verb };
            (Kind::UseAfterFree, format!("{verb} {}, after it was freed", title(block)))
        }
        false => (Kind::HeapOverflow, format!("{verb} {} {}", position(offset, size), title(block))),
    };
    let mut finding = at_end(kind, &incident.scene, seen, &predicate);
    let callee = callee(&incident.scene.frames).filter(|it| !it.inlined);
    finding.evidence.push(match (callee, width) {
        (Some(it), _) => {
            // A copy moves several bytes at once, and where that piece starts means nothing to the user.
            let byte = if is_inside && !is_freed { size as i64 } else { offset };
            format!("the access reaches byte {byte}, inside {}, which this line calls", it.function())
        }
        (None, Some(width)) => format!("the access is of {}, at byte {offset} of the block", bytes(width)),
        (None, None) => format!("the access is at byte {offset} of the block"),
    });
    let gap = if offset < 0 { offset.unsigned_abs() } else { (offset as u64).saturating_sub(size) };
    if (is_freed && !is_inside) || gap > 2048 {
        finding.confidence = Confidence::Likely;
        finding
            .evidence
            .push("that is the nearest block; the access may have strayed from another".to_owned());
    }
    if incident.is_fatal {
        finding.evidence.push("a guard page of --check memory has stopped it there, with SIGSEGV".to_owned());
    } else {
        finding.confidence = Confidence::Likely;
        finding
            .evidence
            .push("it was let pass, since some tuned libraries read a little too far on purpose".to_owned());
    }
    finding.advice.push(
        match (is_freed, callee) {
            (true, _) => "free it after its last use, or take the pointer anew after whatever resizes it",
            _ if size == 8 && offset >= 0 && block.allocated.text().is_some_and(|it| it.contains("sizeof")) => {
                "check the `sizeof` in the allocation: 8 bytes is the size of a pointer, whatever it points to"
            }
            (false, Some(_)) => "check the length that this line passes, against the size that was allocated",
            (false, None) => "check the index on this line, against the size that was allocated",
        }
        .to_owned(),
    );
    Some(finding)
}

fn damaged(incident: &Incident, block: &Block, seen: &Observation) -> Option<Finding> {
    let Deed::Damage { length, is_freed, found } = incident.deed else { return None };
    let (offset, scene) = (incident.offset, &incident.scene);
    let mut finding =
        at_place(if is_freed { Kind::UseAfterFree } else { Kind::HeapOverflow }, &block.allocated);
    let predicate = match is_freed {
        true => format!("wrote to {}, after it was freed", title(block)),
        false => format!("wrote {} {}", position(offset, block.size?), title(block)),
    };
    (finding.ranks, finding.summary) =
        (scene.ranks.clone(), format!("{} {predicate}", subject(&scene.ranks, seen)));
    let location = responsible(&scene.frames).cloned().filter(|_| found != Found::AtEnd);
    let at = at_full(location.as_ref());
    let when = match found {
        Found::AtRelease => format!("as the block was freed or resized{at}"),
        Found::Later => format!("during a later call to the allocator{at}"),
        Found::AtEnd => "as the program ended".to_owned(),
    };
    let changed = match length {
        1 => format!("byte {offset} is"),
        _ => format!("bytes {offset} to {} are", offset.saturating_add_unsigned(length) - 1),
    };
    finding.evidence.push(format!("{changed} changed; the write came earlier, and was found {when}"));
    relate(&mut finding, if found == Found::AtRelease { "freed" } else { "found" }, location);
    finding.advice.push(match (is_freed, offset < 0) {
        (true, _) => "look for a pointer to it that is kept after its release",
        _ if block.is_beyond_budget => {
            "look at what writes to the blocks of this line; this one was beyond the budget for guard pages, so to \
             stop at the very write, use a smaller input with `--guard exact` or `--guard before`, or `--check memcheck`"
        }
        (false, true) => "to stop at the very write, run again with `--guard before`",
        (false, false) if length == 1 && Some(offset as u64) == block.size && !block.allocated.is_fortran() => {
            "if it is a string, it needs a byte for its terminator; to stop at the very write, run again with `--guard exact`"
        }
        (false, false) => "to stop at the very write, run again with `--guard exact`",
    }
    .to_owned());
    Some(finding)
}

fn wrong_free(incident: &Incident, seen: &Observation) -> Option<Finding> {
    let (block, offset) = (incident.block.as_ref(), incident.offset);
    let only_blocks = "free only what an allocation has returned".to_owned();
    let (predicate, advice) = match &incident.deed {
        Deed::FreedAgain => (
            format!("freed {}, a second time", title(block?)),
            "give the block one owner, and clear other pointers to it when it is freed".to_owned(),
        ),
        Deed::Mismatch(by) => {
            let (allocator, right) = pair(block?.family);
            let predicate =
                format!("released {}, with {}, but it is from {allocator}", title(block?), pair(*by).1);
            (predicate, format!("release it with {right}"))
        }
        // `new[]` keeps the count of objects with a destructor before the first.
        Deed::FreedInside { is_freed: false }
            if block?.family == Family::NewArray && matches!(offset, 8 | 16) =>
        {
            (
                format!("released the first object in {}, by itself, but it is from new[]", title(block?)),
                "release it with delete[]".to_owned(),
            )
        }
        Deed::FreedInside { .. } if (0..block?.size? as i64).contains(&offset) => (
            format!("freed a pointer {} into {}", bytes(offset as u64), title(block?)),
            "keep the pointer that the allocation returned, and free that".to_owned(),
        ),
        Deed::FreedInside { .. } => {
            let advice = match (block?.family, offset) {
                (Family::New, -16 | -8) => "it is from new: release it with delete, not delete[]".to_owned(),
                _ => only_blocks,
            };
            (format!("freed a pointer {} {}", position(offset, block?.size?), title(block?)), advice)
        }
        Deed::FreedNothing => (
            "freed a pointer to no block: it is wild, or its block was freed long before".to_owned(),
            only_blocks,
        ),
        Deed::FreedStack => ("freed a pointer to the stack".to_owned(), only_blocks),
        Deed::FreedStatic(Some(name)) => {
            (format!("freed a pointer to the static variable `{name}`"), only_blocks)
        }
        Deed::FreedStatic(None) => ("freed a pointer to static data".to_owned(), only_blocks),
        _ => return None,
    };
    let mut finding = at_end(Kind::InvalidFree, &incident.scene, seen, &predicate);
    finding.advice.push(advice);
    Some(finding)
}

fn unset(incident: &Incident, block: &Block, seen: &Observation) -> Option<Finding> {
    let Deed::UsedUnset { is_vector } = incident.deed else { return None };
    let from = block.allocated.assignee().map(|name| format!(" from `{name}`")).unwrap_or_default();
    let predicate = format!("computed with a real{from} that was never set");
    let mut finding = at_end(Kind::Uninitialized, &incident.scene, seen, &predicate);
    finding
        .evidence
        .push("it is still the NaN that --fill-nan put into a fresh block, or a copy of it".to_owned());
    if is_vector {
        finding.confidence = Confidence::Likely;
        let caution =
            "the instruction works on several numbers, and optimisers compute some that they then discard";
        finding.evidence.push(caution.to_owned());
    }
    finding.advice.push("set every element after the allocation, ghost cells too".to_owned());
    Some(finding)
}

fn explain(incident: &Incident, seen: &Observation) -> Option<Finding> {
    let of_block =
        |block| [stopped, damaged, unset].iter().find_map(|explain| explain(incident, block, seen));
    let mut finding = incident.block.as_ref().and_then(of_block).or_else(|| wrong_free(incident, seen))?;
    if let Some(block) = &incident.block {
        recall(&mut finding, "allocated", &block.allocated);
        if !block.freed.frames.is_empty() {
            recall(&mut finding, "freed", &block.freed);
        }
    }
    if !matches!(incident.deed, Deed::Damage { .. }) {
        finding.variables = incident.scene.readings.variables.clone();
        add_circumstances(&mut finding, &incident.scene);
    }
    Some(finding)
}

/// A crash through a pointer that was loaded from one of our patterns.
fn add_origin_of_pointer(finding: &mut Finding, end: &End) -> Option<()> {
    let Ending::Fault(fault) = &end.ending else { return None };
    let is_near = |pattern: u64| fault.address.is_some_and(|address| address.abs_diff(pattern) < 1 << 32);
    let (kind, from) = match () {
        () if is_near(FROM_FREED) => (Kind::UseAfterFree, "a freed block, or from one that was never set"),
        () if is_near(FROM_RED_ZONE) => (Kind::HeapOverflow, "just outside a block"),
        () => return None,
    };
    finding
        .evidence
        .insert(0, format!("the pointer was read from {from}: it has the pattern of --check memory"));
    (finding.kind, finding.confidence) = (kind, Confidence::Likely);
    Some(())
}

/// Whether this is damage in the padding that the overflow `stop` has crossed before its guard page.
fn is_on_way_to(damage: &Incident, stop: &Incident) -> bool {
    let (Some(block), Some(other)) = (&damage.block, &stop.block) else { return false };
    matches!(damage.deed, Deed::Damage { is_freed: false, found: Found::AtEnd, .. })
        && matches!(stop.deed, Deed::Access { is_freed: false, access: Some(Access::Write), .. })
        && (damage.offset < 0) == (stop.offset < 0)
        && block.allocated.frames == other.allocated.frames
        && damage.scene.ranks.is_within(&stop.scene.ranks)
}

/// A fault that has ended a rank takes the place of its crash. A stray write before a rank's crash may
/// have caused it, and goes first.
pub fn add_to(findings: &mut Vec<Finding>, seen: &Observation) {
    let checked = |finding: Finding| Finding { check: Some("memory".to_owned()), ..finding };
    for finding in findings.iter_mut().filter(|it| it.kind == Kind::Segfault) {
        let end = seen.ends.iter().find(|end| end.ranks == finding.ranks);
        end.and_then(|end| add_origin_of_pointer(finding, end));
    }
    let (mut causes, mut others) = (Vec::new(), Vec::new());
    let fatal = |incident: &&Incident| incident.is_fatal;
    let incidents = &seen.heap_check.incidents;
    let is_separate =
        |it: &Incident| !it.is_fatal && !incidents.iter().filter(fatal).any(|stop| is_on_way_to(it, stop));
    for incident in incidents.iter().filter(fatal).chain(incidents.iter().filter(|it| is_separate(it))) {
        let Some(mut finding) = explain(incident, seen).map(checked) else { continue };
        let is_its_crash = |it: &Finding| {
            matches!(it.kind, Kind::Segfault | Kind::Arithmetic)
                && incident.is_fatal
                && it.ranks.intersects(&finding.ranks)
        };
        let crash = findings.iter().position(is_its_crash).map(|index| findings.remove(index));
        let may_follow = |it: &Finding| {
            use Kind::*;
            matches!(incident.deed, Deed::Damage { .. })
                && matches!(it.kind, Segfault | BusError | Abort | Arithmetic | HeapOverflow | UseAfterFree)
                && it.ranks.intersects(&finding.ranks)
        };
        let is_cause = crash.is_some() || findings.first().is_some_and(may_follow);
        if let Some(crash) = crash.filter(|it| it.location == finding.location) {
            (finding.variables, finding.compared) = (crash.variables, crash.compared);
        }
        if is_cause { causes.push(finding) } else { others.push(finding) }
    }
    findings.splice(..0, causes);
    findings.extend(others.into_iter().chain(leaks(seen).into_iter().map(checked)));
}

/// How much the check could see, and what it may therefore have missed.
pub fn notes(seen: &Observation) -> Vec<String> {
    let it = &seen.heap_check.coverage;
    let all = it.guarded.saturating_add(it.unguarded);
    let lacks = [
        (it.lacked_time, "time"),
        (it.lacked_memory, "memory"),
        (it.lacked_mappings, "mappings (vm.max_map_count)"),
    ];
    let lacks: Vec<&str> = lacks.into_iter().filter(|it| it.0).map(|it| it.1).collect();
    let why = if lacks.is_empty() { String::new() } else { format!(", to save {}", lacks.join(" and ")) };
    let watched = match it.unguarded {
        0 => format!("--check memory watched {}, each with a guard page", counted(all, "block")),
        unguarded => format!(
            "--check memory watched {}; {unguarded} had red zones and no guard page{why}, so a read outside \
             those or after their release would be missed",
            counted(all, "block")
        ),
    };
    let reused = (it.reused_at_once > 0).then(|| {
        let count = counted(it.reused_at_once, "block");
        format!("--check memory reused {count} without a quarantine, to save time, so a use after their release could be missed")
    });
    (!it.ranks.is_empty()).then_some(watched).into_iter().chain(reused).collect()
}
