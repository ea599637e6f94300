//! Faults that the processor raises.

use rankscope_model::end::{End, Thread};
use rankscope_model::fault::{Access, Cause, Fault, MappedFile, Neighbour, Object, StackOverflow};
use rankscope_model::units::{Bytes, file_name};
use rankscope_model::{Confidence, Finding, Kind, Observation, Signal};

use crate::finding::{at_end, callee, relate, user_location};

const FIND_OVERRUN: &str =
    "-fsanitize=address, or -fcheck=bounds in Fortran, stops at the first access outside an array";

pub fn explain(end: &End, fault: &Fault, seen: &Observation) -> Finding {
    let crashed = |kind, what: &str| at_end(kind, end, seen, &format!("crashed: {what}"));
    let mut finding = match (&fault.cause, fault.signal) {
        (Cause::StackOverflow(overflow), _) => {
            stack_overflow(crashed(Kind::StackOverflow, "stack overflow"), end, overflow)
        }
        (Cause::MappedFile(file), _) => mapped_file(crashed, file),
        (_, Signal::FPE) => arithmetic(crashed, fault),
        // Pointer authentication has refused a return address.
        (_, Signal::ILL) if fault.access == Some(Access::Return) => segfault(crashed, end, fault),
        (_, Signal::TRAP) if fault.instruction.is_some() => illegal_instruction(crashed, fault),
        (_, Signal::ILL) => illegal_instruction(crashed, fault),
        (_, Signal::TRAP) => {
            crashed(Kind::IllegalInstruction, "it ran into a breakpoint instruction (SIGTRAP)")
        }
        (_, Signal::SYS) => {
            crashed(Kind::IllegalInstruction, "it made a system call that is forbidden here (SIGSYS)")
        }
        (Cause::Unknown, Signal::BUS) => bus_error(crashed, fault),
        _ => segfault(crashed, end, fault),
    };
    if let Some(function) = callee(&end.frames).filter(|_| finding.kind != Kind::StackOverflow) {
        finding.evidence.push(format!("the fault is inside {}, which this line calls", function.function()));
    }
    finding
}

fn verb(access: Option<Access>) -> (&'static str, &'static str) {
    match access {
        Some(Access::Read) => ("read", "from"),
        Some(Access::Write) => ("write", "to"),
        Some(Access::Call) => ("call", "to"),
        Some(Access::Return) => ("return", "to"),
        Some(Access::Execute) => ("jump", "to"),
        None => ("access", "to"),
    }
}

fn segfault(crashed: impl Fn(Kind, &str) -> Finding, end: &End, fault: &Fault) -> Finding {
    let ((verb, towards), address) = (verb(fault.access), fault.address.unwrap_or(0));
    let is_jump = matches!(fault.access, Some(Access::Call | Access::Execute));
    let what = match &fault.cause {
        _ if fault.access == Some(Access::Return) => {
            format!("smashed stack: a function returned to {address:#x}")
        }
        Cause::Null if is_jump => format!("{verb} through a null function pointer"),
        Cause::Null => format!("{verb} through a null pointer"),
        _ if is_jump => {
            format!("{verb} through a function pointer that holds {address:#x}, which is not code")
        }
        Cause::NonCanonical => format!("{verb} through a wild pointer, {address:#x}"),
        Cause::Unmapped => format!("{verb} {towards} unmapped address {address:#x}"),
        Cause::Misaligned { alignment } => {
            format!("{verb} {towards} {address:#x}, which is not aligned to {alignment} bytes")
        }
        Cause::Protected { object, readable: true } => {
            format!("{verb} {towards} read-only memory, in {object}")
        }
        Cause::Protected { .. } => format!("{verb} {towards} inaccessible memory at {address:#x}"),
        _ if fault.address.is_some() => format!("invalid {verb} {towards} address {address:#x}"),
        _ => "general protection fault".to_owned(),
    };
    let mut finding = crashed(Kind::Segfault, &what);
    if fault.cause == Cause::Null && address != 0 && !is_jump && fault.access != Some(Access::Return) {
        finding
            .evidence
            .push(format!("the address is {address:#x}: a null pointer plus a field's offset or an index"));
    }
    if fault.cause == Cause::NonCanonical {
        finding.evidence.extend(disguise(address));
    }
    if let Some(neighbour) = &fault.neighbour {
        describe_neighbour(&mut finding, neighbour);
    }
    if fault.access == Some(Access::Return) || fault.stack_damaged {
        finding.evidence.push(
            "a return address on the stack has been overwritten, so the callers are guesses".to_owned(),
        );
        finding.advice.push(format!("look for a write past the end of a local array; {FIND_OVERRUN}"));
    } else if matches!(fault.cause, Cause::Misaligned { .. }) {
        finding.advice.push(
            "allocate with aligned_alloc, or drop the cast or pragma that promises alignment".to_owned(),
        );
    } else if crate::abort::is_in_allocator(&end.frames) {
        finding.advice.push(
            "the heap was probably damaged earlier, elsewhere; `--check memory` finds where".to_owned(),
        );
    } else if fault.neighbour.is_some() {
        finding.advice.push(format!("check the index or length on this line; {FIND_OVERRUN}"));
    }
    if let Some(instruction) = fault.instruction.as_ref().filter(|_| fault.address.is_none()) {
        finding.evidence.push(format!("the instruction is `{}`", instruction.text));
    }
    finding
}

/// What a pointer that was overwritten with data looks like.
fn disguise(address: u64) -> Option<String> {
    let bytes = address.to_le_bytes();
    if bytes.iter().all(|byte| byte.is_ascii_graphic() || *byte == b' ') {
        return Some(format!("its bytes are the text {:?}", String::from_utf8_lossy(&bytes)));
    }
    let number = f64::from_bits(address);
    (1e-30..1e30).contains(&number.abs()).then(|| format!("read as a double, its bits are {number:.6e}"))
}

fn describe_neighbour(finding: &mut Finding, neighbour: &Neighbour) {
    let size = Bytes(neighbour.size);
    let object = match &neighbour.object {
        Object::Variable(name) => format!("`{name}` ({size})"),
        Object::Mapping(name) => format!("{name} ({size})"),
        Object::HeapBlock { allocated } => {
            let location = user_location(allocated);
            let place =
                location.as_ref().map(|location| format!(" allocated at {location}")).unwrap_or_default();
            relate(finding, "allocated", location);
            format!("a block of {size}{place}")
        }
    };
    let position =
        match u64::try_from(neighbour.distance).map(|distance| distance.saturating_sub(neighbour.size)) {
            Ok(0) => "just past the end of".to_owned(),
            Ok(past) => format!("{} past the end of", Bytes(past)),
            Err(_) => format!("{} before the start of", Bytes(neighbour.distance.unsigned_abs())),
        };
    let basis = if neighbour.by_pointer { ", from which the instruction counts" } else { "" };
    finding.evidence.push(format!("the address is {position} {object}{basis}"));
}

fn stack_overflow(mut finding: Finding, end: &End, overflow: &StackOverflow) -> Finding {
    let depth_of = |frame: &rankscope_model::Frame| {
        let repeated = frame.repeat.map_or(0, |it| it.frames.saturating_mul(it.times.saturating_sub(1)));
        u64::from(frame.omitted) + u64::from(repeated)
    };
    let depth = end.frames.len() as u64 + end.frames.iter().map(depth_of).sum::<u64>();
    let stack = overflow.size.map_or("the stack".to_owned(), |size| format!("the stack of {}", Bytes(size)));
    let is_recursion = depth > 200;
    if is_recursion {
        let start = end
            .frames
            .iter()
            .enumerate()
            .max_by_key(|(_, frame)| depth_of(frame))
            .map_or(0, |(index, _)| index);
        let cycle =
            end.frames[start..].iter().take(end.frames[start].repeat.map_or(1, |it| it.frames as usize));
        let mut names: Vec<&str> =
            cycle.map(|frame| frame.function()).filter(|name| !name.is_empty()).collect();
        names.sort();
        names.dedup();
        finding.summary += &format!(" in a recursion {depth} calls deep");
        finding.evidence.push(format!("the recursion of {} has filled {stack}", names.join(", ")));
        finding.advice.push(
            "check the condition that should end the recursion, and the data that it follows".to_owned(),
        );
    } else {
        // A frame that is probed page by page faults before it has shown its size.
        finding.evidence.push(match overflow.size.is_none_or(|size| overflow.needed > size + size / 8) {
            true => format!("at least {} are needed, more than {stack} has", Bytes(overflow.needed)),
            false => format!("{stack} is full"),
        });
        if let Some((size, function)) =
            overflow.largest_frame.as_ref().filter(|(size, _)| *size >= overflow.needed / 4)
        {
            finding
                .evidence
                .push(format!("the local variables of {function} take at least {}", Bytes(*size)));
        }
        finding
            .advice
            .push("put large local arrays on the heap (allocatable, malloc or std::vector)".to_owned());
    }
    let megabytes =
        (overflow.needed.saturating_mul(4) >> 20).max(16).checked_next_power_of_two().unwrap_or(u64::MAX);
    let raise = match end.thread {
        Thread::Main => format!(
            "`ulimit -s {}` or `ulimit -s unlimited`, where the ranks start",
            megabytes.saturating_mul(1024)
        ),
        Thread::OpenMp => format!("OMP_STACKSIZE={megabytes}M"),
        Thread::Other => {
            "pthread_attr_setstacksize; the default is `ulimit -s`, or 2 MB if that is unlimited".to_owned()
        }
    };
    let condition = if is_recursion { "if it is meant to go that deep," } else { "or" };
    finding.advice.push(format!("{condition} raise the limit: {raise}"));
    finding
}

fn mapped_file(crashed: impl Fn(Kind, &str) -> Finding, file: &MappedFile) -> Finding {
    let (name, path) = (file_name(&file.path), &file.path);
    let folder = if path.starts_with("/dev/shm/") {
        "/dev/shm".to_owned()
    } else {
        format!("the file system of {path}")
    };
    let (what, evidence, advice) = match (file.size, file.space) {
        (Some(size), _) if file.offset >= size => (
            format!("bus error past the end of the mapped file {name}"),
            format!("{path} has {size} bytes, and the access was at byte {}", file.offset),
            "map no more than the file holds, or extend it first; check that nothing truncates it meanwhile",
        ),
        (_, Some((free, total))) if total > 0 && free < 64 * 1024 => (
            format!("bus error because {folder} is full"),
            format!("{} of its {} are free, and {path} needed another page", Bytes(free), Bytes(total)),
            "remove what earlier jobs have left there, or make it larger (--shm-size in a container)",
        ),
        _ => (
            format!("bus error in the mapped file {name}"),
            format!("the kernel could not supply byte {} of {path}", file.offset),
            "the file may have been cut short or replaced, or its file system may have failed or be over quota",
        ),
    };
    let mut finding = crashed(Kind::BusError, &what);
    finding.evidence.push(evidence);
    finding.advice.push(advice.to_owned());
    finding
}

fn bus_error(crashed: impl Fn(Kind, &str) -> Finding, fault: &Fault) -> Finding {
    const BUS_MCEERR_AR: i32 = 4;
    const BUS_MCEERR_AO: i32 = 5;
    if matches!(fault.code, BUS_MCEERR_AR | BUS_MCEERR_AO) {
        let mut finding = crashed(Kind::BusError, "the node's memory has a hardware error");
        finding.advice.push("tell the administrators, and run on another node".to_owned());
        return finding;
    }
    crashed(
        Kind::BusError,
        &format!("bus error{}", fault.address.map(|it| format!(" at {it:#x}")).unwrap_or_default()),
    )
}

fn arithmetic(crashed: impl Fn(Kind, &str) -> Finding, fault: &Fault) -> Finding {
    let divisor = fault.instruction.as_ref().and_then(|instruction| instruction.divisor);
    // The `FPE_` codes of `si_code`. The processor has one trap for both failures of a division.
    let what = match (fault.code, divisor) {
        (1, Some(0)) => "integer division by zero",
        (1, Some(_)) | (2, _) => "integer overflow in a division, as of the smallest integer by -1",
        (1, None) => "integer division by zero, or of the smallest integer by -1",
        (3, _) => "floating-point division by zero gives an infinity",
        (4, _) => "floating-point overflow gives an infinity",
        (5, _) => "floating-point underflow",
        (6, _) => "inexact floating-point result",
        (7, _) => "invalid floating-point operation gives a NaN",
        _ => "arithmetic exception",
    };
    let mut finding = crashed(Kind::Arithmetic, what);
    if let Some(instruction) = fault.instruction.as_ref().filter(|_| fault.code > 2) {
        let mnemonic = instruction.text.split(' ').next().unwrap_or("");
        let meanings = [
            ("sqrt", "the square root of a negative number"),
            ("div", "0/0 or infinity/infinity"),
            ("mul", "0 times infinity"),
            ("cvt", "the conversion of a NaN, or of a number that is too large"),
            ("comi", "a comparison with a NaN that was made earlier"),
            ("add", "infinity minus infinity"),
            ("sub", "infinity minus infinity"),
        ];
        let is_own = callee(&finding.frames).is_none();
        let meaning = meanings.iter().find(|(stem, _)| fault.code == 7 && is_own && mnemonic.contains(stem));
        let meaning = meaning.map(|(_, meaning)| format!(": {meaning}")).unwrap_or_default();
        finding.evidence.push(format!("the instruction is `{}`{meaning}", instruction.text));
        if instruction.is_vector {
            let caution = "it works on several numbers, and optimisers compute some that they then discard; -O0 rules that out";
            finding.evidence.push(caution.to_owned());
        }
    }
    finding
}

fn illegal_instruction(crashed: impl Fn(Kind, &str) -> Finding, fault: &Fault) -> Finding {
    let Some(instruction) = &fault.instruction else {
        return crashed(Kind::IllegalInstruction, "illegal instruction");
    };
    if instruction.is_trap {
        let mut finding =
            crashed(Kind::IllegalInstruction, &format!("it ran into a trap (`{}`)", instruction.text));
        let why = "compilers put one at __builtin_trap, and where behaviour is undefined, as after a missing `return`";
        finding.evidence.push(why.to_owned());
        return finding;
    }
    let named = |wanted: fn(Option<bool>) -> bool| {
        let names = instruction
            .features
            .iter()
            .filter(|(_, present)| wanted(*present))
            .map(|(name, _)| name.as_str());
        names.collect::<Vec<_>>().join(" and ")
    };
    let (lacking, unknown) = (named(|present| present == Some(false)), named(|present| present.is_none()));
    let mut finding =
        crashed(Kind::IllegalInstruction, &format!("illegal instruction `{}`", instruction.text));
    if !lacking.is_empty() {
        finding.summary += &format!(": this CPU lacks {lacking}");
    } else if !unknown.is_empty() {
        finding.summary += &format!(", which needs {unknown}");
        finding.confidence = Confidence::Likely;
    } else {
        finding.evidence.push(
            "this CPU has the features that it needs: it may be privileged, or data run as code".to_owned(),
        );
        return finding;
    }
    let module = finding.frames.first().map_or("the program", |frame| frame.module_name());
    finding.advice.push(format!(
        "build {module} for the nodes that run it: -march=native means the node that compiles"
    ));
    finding
}
