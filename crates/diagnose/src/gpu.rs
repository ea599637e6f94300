//! Faults and hangs in GPU kernels.
//!
//! The words come from the instruction. The driver's code is only quoted: one wild store gets another
//! code in each run.

use rankscope_model::end::End;
use rankscope_model::gpu::{Access, Crowd, Details, Event, Flaw, GpuFault, Guilt, Space, Verb};
use rankscope_model::units::{Bytes, counted};
use rankscope_model::{Confidence, Finding, Kind, Observation, Owner};

use crate::finding::{after, at_end, relate, user_location};

const MOST_CROWDS_TOLD: usize = 4;

/// As NVIDIA's tools call the driver's exceptions, from number 1 on.
const EXCEPTIONS: [&str; 19] = [
    "Lane Illegal Address",
    "Lane User Stack Overflow",
    "Device Hardware Stack Overflow",
    "Warp Illegal Instruction",
    "Warp Out-of-range Address",
    "Warp Misaligned Address",
    "Warp Invalid Address Space",
    "Warp Invalid PC",
    "Warp Hardware Stack Overflow",
    "Device Illegal Address",
    "Lane Misaligned Address",
    "Warp Assert",
    "Lane Syscall Error",
    "Warp Illegal Address",
    "Lane Nonmigratable Atomic",
    "Lane Invalid Atomic",
    "Cluster Out-of-range Address",
    "Cluster Block Not Present",
    "Warp Stack Canary",
];

fn code(exception: u32) -> String {
    match EXCEPTIONS.get((exception as usize).wrapping_sub(1)) {
        Some(name) => format!("\"{name}\" (exception {exception})"),
        None => format!("exception {exception}"),
    }
}

/// The driver prints "file:line: function: block: [0,0,0], thread: [7,0,0] Assertion `x` failed."
fn printed_assertion(end: &End) -> Option<&str> {
    after(&end.last_words, "] Assertion `")?.strip_suffix("` failed.")
}

fn is_null(fault: &GpuFault) -> bool {
    matches!(fault.event, Event::Access(Access { flaw: Flaw::Null, .. }))
}

fn what_happened(end: &End, fault: &GpuFault) -> Option<String> {
    let words = match (&fault.event, &fault.in_words) {
        (Event::Assertion { condition }, _) => condition.as_deref().or(printed_assertion(end))?.to_owned(),
        (Event::Running, _) => return None,
        (Event::StackOverflow, _) => "stack overflow".to_owned(),
        (Event::Trap, _) => "it ran into a trap".to_owned(),
        (Event::InDriver { function }, _) if function.is_empty() => "fault in the driver's code".to_owned(),
        (Event::InDriver { function }, _) => format!("fault inside {function}"),
        (Event::BadCall { target: Some(0) }, _) => "call through a null pointer".to_owned(),
        (Event::BadCall { target: Some(target) }, _) => {
            format!("call through a bad pointer: {target:#x} is not code")
        }
        (Event::BadCall { target: None }, _) => "call or jump through a bad pointer".to_owned(),
        (_, Some(words)) => words.clone(),
        _ if is_null(fault) => "access through a null pointer".to_owned(),
        _ => format!("the driver reports {}", code(fault.exception?)),
    };
    let culprit = fault.base.as_ref().filter(|base| is_null(fault) && base.address == 0);
    Some(words + &culprit.map(|base| format!(": {} is null", base.name)).unwrap_or_default())
}

fn predicate(end: &End, fault: &GpuFault) -> String {
    let kernel =
        fault.kernel.as_ref().map(|kernel| format!(" in kernel {}", kernel.name)).unwrap_or_default();
    let verb = match fault.event {
        Event::Assertion { .. } => "failed an assertion",
        Event::Running => "was still running",
        _ => "faulted",
    };
    let what = what_happened(end, fault).map(|words| format!(": {words}")).unwrap_or_default();
    format!("{verb} on the GPU{kernel}{what}")
}

fn guilt(fault: &GpuFault) -> Option<String> {
    Some(match &fault.guilt {
        Guilt::Proven { threads: 0 | 1 } => format!("{} did it", fault.thread?),
        Guilt::Proven { threads } => {
            format!("{} did it, and so did {} more of its warp", fault.thread?, threads - 1)
        }
        Guilt::Likely { why } => format!("it was probably {}: {why}", fault.thread?),
        Guilt::InWarp { first, threads: 0 | 1, why, .. } => {
            format!(
                "only {first} was still active in the guilty warp, but the dump does not prove that it did it: {why}"
            )
        }
        Guilt::InWarp { first, last, why, .. } => format!(
            "it was in the warp of threads {} to {last} of block {}; which of them did it is unknown: {why}",
            first.thread, first.block
        ),
        Guilt::Unknown => return None,
    })
}

fn address(fault: &GpuFault) -> Option<String> {
    let address = fault.address?;
    let of = fault.expression.as_ref().map(|it| format!(" of {it}")).unwrap_or_default();
    let space = match fault.event {
        Event::Access(Access { space: Space::Shared, .. }) => " in shared memory",
        Event::Access(Access { space: Space::Local, .. }) => " in local memory",
        Event::Access(Access { space: Space::Constant, .. }) => " in constant memory",
        _ => "",
    };
    let from = fault.base.as_ref().filter(|base| base.address != 0).map(|base| {
        match address.abs_diff(base.address) {
            0 => format!(", the value of {}", base.name),
            distance => {
                let side = if address > base.address { "after" } else { "before" };
                format!(", {} {side} {}", Bytes(distance), base.name)
            }
        }
    });
    let doubt = if fault.in_words.is_none() { "by these values, " } else { "" };
    Some(format!("{doubt}the address{of} is {address:#x}{space}{}", from.unwrap_or_default()))
}

fn launch(fault: &GpuFault) -> Option<String> {
    let (device, kernel) = (&fault.device, fault.kernel.as_ref());
    let sizes = kernel.and_then(|it| Some(format!(" as {} blocks of {} threads", it.grid?, it.block?)));
    let gpu = (!device.name.is_empty())
        .then(|| format!(" on GPU {} ({}, {})", device.index, device.name, device.architecture));
    let known: String = sizes.into_iter().chain(gpu).collect();
    (!known.is_empty()).then(|| format!("the kernel ran{known}"))
}

fn drivers_code(fault: &GpuFault) -> Option<String> {
    let code = code(fault.exception?);
    let says = fault.driver_says.as_ref().map(|words| format!(", and says: {words}")).unwrap_or_default();
    Some(match (&fault.event, fault.exception?) {
        (Event::Assertion { .. }, _) => return None,
        (Event::Reported | Event::Access(Access { verb: Verb::Unknown, .. }), _) => format!(
            "the driver's code, {code}, can mislead: a wild load or store may be reported as an illegal \
             instruction or an invalid address space{says}"
        ),
        (Event::Access(Access { space: Space::Generic, .. }), 4 | 7) => {
            format!(
                "the driver calls it {code}, which misleads: the instruction is sound, and its address is not{says}"
            )
        }
        _ => format!("the driver calls it {code}{says}"),
    })
}

fn on_values(end: &End, fault: &GpuFault) -> Vec<String> {
    let mut remarks = Vec::new();
    if end.ranks.len() > 1 && (fault.thread.is_some() || !end.readings.variables.is_empty()) {
        remarks.push("the thread and the values are those of one rank, the first to fail".to_owned());
    }
    if let (Guilt::InWarp { first, .. }, true) = (&fault.guilt, fault.has_thread_values) {
        remarks.push(format!("the values are those of thread {}, which may be innocent", first.thread));
    }
    if fault.has_thread_values && fault.has_run_on && fault.no_listing.is_some() {
        remarks.push("the warp ran on a little after the fault, so values may have changed".to_owned());
    }
    remarks
}

fn crowd(crowd: &Crowd, fault: &GpuFault) -> String {
    let place = user_location(&crowd.frames)
        .or(crowd.frames.first().map(|it| it.location.clone()))
        .unwrap_or_default();
    let verb = match (&fault.event, crowd.waiting, crowd.threads) {
        (Event::Running, true, 1) => "waits for others",
        (Event::Running, true, _) => "wait for others",
        (Event::Running, false, 1) => "runs",
        (Event::Running, false, _) => "run",
        _ => "failed too,",
    };
    let is_elsewhere = fault.kernel.as_ref().is_some_and(|it| it.name != crowd.kernel);
    let kernel = if is_elsewhere { format!(" of kernel {}", crowd.kernel) } else { String::new() };
    let who = match (crowd.threads, crowd.blocks) {
        (1, _) => crowd.first.to_string(),
        (threads, 1) => format!("{threads} threads of block {}", crowd.first.block),
        (threads, blocks) => format!("{threads} threads in {blocks} blocks"),
    };
    format!("{who}{kernel} {verb} at {place}")
}

fn crowds(finding: &mut Finding, fault: &GpuFault) {
    finding.evidence.extend(fault.crowds.iter().take(MOST_CROWDS_TOLD).map(|it| crowd(it, fault)));
    let untold = fault.crowds.iter().skip(MOST_CROWDS_TOLD).map(|it| it.threads).sum::<u64>();
    finding
        .evidence
        .extend((untold > 0).then(|| format!("other places have {}", counted(untold, "more thread"))));
    for other in fault.crowds.iter().take(MOST_CROWDS_TOLD) {
        let role = match (&fault.event, other.waiting) {
            (Event::Running, true) => "waiting",
            (Event::Running, false) => "running",
            _ => "failed too",
        };
        let location = user_location(&other.frames).filter(|it| Some(it) != finding.location.as_ref());
        relate(finding, role, location);
    }
}

fn advice(end: &End, fault: &GpuFault) -> Vec<String> {
    let is_unknown = matches!(fault.guilt, Guilt::InWarp { .. } | Guilt::Unknown);
    let is_passed_null = fault.base.as_ref().is_some_and(|base| fault.pointers.contains(base));
    let is_recursive = end.frames.iter().skip(1).any(|it| it.function() == end.frames[0].function());
    let cure = match &fault.event {
        Event::Access(_) if is_null(fault) && fault.uses_device_heap && !is_passed_null => Some(
            "if the pointer comes from malloc or new in the kernel, the device heap is exhausted: it has 8 MB, \
             unless cudaDeviceSetLimit(cudaLimitMallocHeapSize, ...) asks for more before the first launch",
        ),
        Event::StackOverflow if is_recursive => Some(
            "end the recursion sooner, or give each thread more than its 1 kB of stack with \
             cudaDeviceSetLimit(cudaLimitStackSize, ...)",
        ),
        Event::StackOverflow => Some(
            "look for recursion, or give each thread more stack with cudaDeviceSetLimit(cudaLimitStackSize, ...)",
        ),
        Event::InDriver { function } if function.contains("free") => {
            Some("in a kernel, free takes only what malloc gave in a kernel, and takes it once")
        }
        Event::Running if !fault.crowds.is_empty() && fault.crowds.iter().all(|it| it.waiting) => {
            Some("all threads wait: look for a barrier or a warp's mask that not all of its threads reach")
        }
        Event::Access(_) if is_unknown => {
            Some("`rankscope run --check gpu` names the thread and the address, at a cost in time")
        }
        _ => None,
    };
    let lacks_lines = end.frames.iter().all(|it| it.location.line.is_none())
        && end.frames.iter().any(|it| it.owner == Owner::User);
    let lines = lacks_lines.then_some("compile the kernel with -lineinfo to see its lines, which costs no speed, or with -G to see its variables too");
    let listing = fault.no_listing.as_ref().map(|why| format!("the instruction could not be read: {why}"));
    cure.into_iter().chain(lines).map(str::to_owned).chain(listing).collect()
}

fn details(fault: &GpuFault) -> Details {
    let block = if let Guilt::InWarp { first, .. } = &fault.guilt { Some(*first) } else { fault.thread };
    Details {
        device: fault.device.clone(),
        kernel: fault.kernel.clone(),
        block: block.map(|id| id.block),
        thread: fault.thread.map(|id| id.thread),
        thread_is_likely: matches!(fault.guilt, Guilt::Likely { .. }),
        address: fault.address,
        exception: fault.exception,
        instructions: fault.instructions.clone(),
        explanation: fault.explanation.clone(),
        crowds: fault.crowds.clone(),
        occupancy: fault.occupancy.clone(),
    }
}

pub fn explain(end: &End, fault: &GpuFault, seen: &Observation) -> Finding {
    let kind = match fault.event {
        Event::Assertion { .. } => Kind::GpuAssert,
        Event::Running => Kind::GpuHang,
        _ => Kind::GpuFault,
    };
    let mut finding = at_end(kind, end, seen, &predicate(end, fault));
    if is_null(fault) && !matches!(fault.guilt, Guilt::Proven { .. }) {
        finding.confidence = Confidence::Likely;
    }
    finding.evidence.extend(guilt(fault).into_iter().chain(address(fault)));
    if fault.warps > 1 && fault.event != Event::Running {
        finding.evidence.push(format!(
            "{} warps of {} failed at this line",
            fault.warps,
            counted(fault.blocks, "block")
        ));
    }
    finding.evidence.extend(on_values(end, fault));
    crowds(&mut finding, fault);
    finding.evidence.extend(fault.facts.iter().cloned().chain(drivers_code(fault)).chain(launch(fault)));
    finding.advice.extend(advice(end, fault));
    finding.gpu = Some(details(fault));
    finding
}
