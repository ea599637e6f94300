//! The host's side of GPU work: launches, copies and allocations.

use rankscope_model::end::End;
use rankscope_model::frame::at;
use rankscope_model::gpu_host::{
    AbsentData, Block, History, Memory, Region, Role, Step, Whereabouts, Work, error_name,
};
use rankscope_model::units::Bytes;
use rankscope_model::{Finding, Kind, Observation, Rank, frame};

use crate::finding::{relate, subject};

const MOST_LAUNCHES_NAMED: usize = 4;

/// Faults that the program, or its wrapper, did not let on.
pub fn explain(seen: &Observation) -> Vec<Finding> {
    let is_told = |end: &&End| seen.ends.iter().any(|told| told.gpu.is_some() && told.program == end.program);
    let explain = |end| {
        let mut finding = crate::explain(end, seen);
        finding.evidence.push("the job went on as if nothing had happened".to_owned());
        finding.advice.push("if the program is meant to survive this, run it with --no-gpu-dump".to_owned());
        finding
    };
    seen.gpu.unheeded.iter().filter(|end| !is_told(end)).map(explain).collect()
}

fn describe(block: &Block) -> String {
    let memory = match block.memory {
        Memory::Device => block.other_device.map(|it| format!(" on another GPU ({it}),")).unwrap_or_default(),
        Memory::Managed => " of managed memory".to_owned(),
        Memory::Pinned => " of pinned host memory".to_owned(),
    };
    let size = if block.size < 1024 { format!("{}-byte", block.size) } else { Bytes(block.size).to_string() };
    let allocated = block.allocated.as_ref().map(|_| format!(" allocated{}", at(&block.allocated)));
    let freed = block.is_freed.then(|| format!(", which had been freed{}", at(&block.freed)));
    format!("the {size} block{memory}{}{}", allocated.unwrap_or_default(), freed.unwrap_or_default())
}

fn advise(finding: &mut Finding, advice: &str) {
    if !finding.advice.iter().any(|it| it == advice) {
        finding.advice.insert(0, advice.to_owned());
    }
}

fn relate_block(finding: &mut Finding, block: &Block) {
    relate(finding, "allocated", block.allocated.clone());
    relate(finding, "freed", block.freed.clone());
}

/// The host's own code has followed a pointer to the device's memory.
fn add_host_fault(
    finding: &mut Finding,
    end: &End,
    seen: &Observation,
    address: u64,
    block: &Block,
    peer: Option<Rank>,
) {
    finding.evidence.retain(|line| !line.contains(&format!("{address:#x}")));
    let whose = peer.map(|rank| format!(" of rank {rank}")).unwrap_or_default();
    finding.evidence.insert(0, format!("address {address:#x}{whose} is in GPU memory: {}", describe(block)));
    let subject = subject(&end.ranks, seen);
    let giver = peer.map(|rank| format!(", by rank {rank},")).unwrap_or_default();
    match frame::mpi_call(&end.frames).map(|index| end.frames[index].function()) {
        Some(call) => {
            finding.summary = format!(
                "{subject} crashed in {call}: this MPI was given{giver} a device pointer that it cannot use"
            );
            finding.advice = vec![
                "copy the data to host memory around the call, or use a CUDA-aware MPI: some need a switch, \
                 such as MPICH_GPU_SUPPORT_ENABLED=1, MV2_USE_CUDA=1 or I_MPI_OFFLOAD=1"
                    .to_owned(),
            ];
        }
        None => {
            finding.summary = format!("{subject} crashed: host code used a device pointer");
            finding.advice =
                vec!["copy the data with cudaMemcpy, or allocate it with cudaMallocManaged".to_owned()];
        }
    }
    relate_block(finding, block);
}

fn add_whereabouts(
    finding: &mut Finding,
    end: &End,
    seen: &Observation,
    Whereabouts { role, address, region }: &Whereabouts,
) {
    let (subject, is_pointer) = match (role, region) {
        (Role::HostFault, Region::Inside(block)) => {
            return add_host_fault(finding, end, seen, *address, block, None);
        }
        (Role::PeersBuffer(rank), Region::Inside(block)) => {
            return add_host_fault(finding, end, seen, *address, block, Some(*rank));
        }
        (Role::Fault | Role::HostFault | Role::PeersBuffer(_), _) => (format!("address {address:#x}"), false),
        (Role::Base(name) | Role::Argument(name), _) => (format!("{name} ({address:#x})"), true),
    };
    let sentence = match region {
        Region::Inside(block) => {
            relate_block(finding, block);
            if block.other_device.is_some() && !block.is_freed {
                advise(
                    finding,
                    "a kernel can reach another GPU's memory only after cudaDeviceEnablePeerAccess",
                );
            }
            let verb = if is_pointer { "points" } else { "is" };
            match address.saturating_sub(block.start) {
                0 if is_pointer => format!("{subject} points to {}", describe(block)),
                0 => format!("{subject} is the start of {}", describe(block)),
                offset => format!("{subject} {verb} {} into {}", Bytes(offset), describe(block)),
            }
        }
        Region::Beside { block, through } => {
            relate_block(finding, block);
            let distance = match address.checked_sub(block.start.saturating_add(block.size)) {
                Some(0) => "just past".to_owned(),
                Some(past) => format!("{} past", Bytes(past)),
                None => format!("{} before", Bytes(block.start.saturating_sub(*address))),
            };
            let link = match through {
                Some(name) => format!("into which {name} points"),
                None => "the nearest that the kernel may have meant".to_owned(),
            };
            format!("{subject} is {distance} {}, {link}", describe(block))
        }
        Region::Host { part, allocated } => {
            relate(finding, "allocated", allocated.clone());
            advise(finding, "give the kernel memory from cudaMalloc, cudaMallocManaged or cudaMallocHost");
            let origin =
                allocated.as_ref().map(|_| format!(", allocated{}", at(allocated))).unwrap_or_default();
            let what = if is_pointer { "a host pointer" } else { "a host address" };
            format!("{subject} is {what}: it is in the host's {part}{origin}, and not on the device")
        }
    };
    let named = finding.evidence.iter().rposition(|line| line.contains(&format!("{address:#x}")));
    finding.evidence.insert(named.map_or(finding.evidence.len(), |at| at + 1), sentence);
}

fn list(steps: &[Step]) -> String {
    steps.iter().map(Step::to_string).collect::<Vec<_>>().join("; ")
}

fn add_launches(finding: &mut Finding, history: &History) {
    match &history.launches[..] {
        [] => {}
        [only] => {
            let doubt = if history.is_guess { "probably " } else { "" };
            let is_captured = matches!(only.work, Work::Launch { is_captured: true, .. });
            if is_captured {
                let graph = history.graph.as_ref().and_then(|graph| graph.location.clone());
                let last = graph.as_ref().map(|_| format!("; the last graph was launched{}", at(&graph)));
                finding.evidence.push(format!(
                    "the kernel was {doubt}put into a graph{}{}",
                    at(&only.location),
                    last.unwrap_or_default()
                ));
                relate(finding, "graph launched", graph);
            } else {
                finding
                    .evidence
                    .push(format!("this is {doubt}the {}", Step { times: 1, refused: None, ..only.clone() }));
            }
            relate(finding, if is_captured { "captured" } else { "launched" }, only.location.clone());
        }
        several => {
            let named = &several[..several.len().min(MOST_LAUNCHES_NAMED)];
            let more = if named.len() < several.len() {
                format!("; and {} more", several.len() - named.len())
            } else {
                String::new()
            };
            finding
                .evidence
                .push(format!("it is one of these, which cannot be told apart: {}{more}", list(named)));
            named.iter().for_each(|launch| relate(finding, "perhaps launched", launch.location.clone()));
        }
    }
    if !history.before.is_empty() {
        finding.evidence.push(format!("before it: {}", list(&history.before)));
    }
}

fn add_absent_data(finding: &mut Finding, subject: &str, absent: &AbsentData) {
    let size = absent.bytes.map(|bytes| format!(" ({})", Bytes(bytes))).unwrap_or_default();
    let data = absent.variable.as_deref().unwrap_or("data that this construct needs");
    let state = if absent.is_partly_present { "only partly" } else { "not" };
    finding.kind = Kind::RuntimeError;
    finding.summary = format!(
        "{subject} was ended by the offloading runtime: {data}{size} is {state} present on the device"
    );
    finding.evidence.insert(0, format!("libgomp says: {}", absent.message));
    finding.advice = vec![match absent.is_partly_present {
        true => {
            "map the whole range in the first data clause, or unmap the part before mapping more".to_owned()
        }
        false => "map it first, with `enter data` or a data region around this line, and keep it until here"
            .to_owned(),
    }];
}

/// Adds what the host did before, to the finding for any end.
pub fn add_to(finding: &mut Finding, end: &End, seen: &Observation) {
    let Some(history) = &end.gpu_history else { return };
    if let Some(absent) = &history.absent {
        add_absent_data(finding, &subject(&end.ranks, seen), absent);
    }
    if let Some((code, location)) = &history.error {
        let when = if end.gpu.is_some() { "" } else { "earlier, a kernel had failed: " };
        finding.evidence.push(format!(
            "{when}the program got {} from the driver{}",
            error_name(*code),
            at(location)
        ));
        if matches!(code, 715 | 717) && history.no_dump.is_some() {
            finding.evidence.push("that code can mislead: a wild load or store may get it too".to_owned());
        }
        relate(
            finding,
            "error returned",
            location.clone().filter(|it| finding.location.as_ref() != Some(it)),
        );
    }
    finding.evidence.extend(history.no_dump.clone());
    history.whereabouts.iter().for_each(|whereabouts| add_whereabouts(finding, end, seen, whereabouts));
    if let Some(failed) = &history.failed_allocation {
        let why = failed.refused.map(|code| format!(" with {}", error_name(code))).unwrap_or_default();
        finding.evidence.push(format!("earlier, a GPU {} failed{}{why}", failed.work, at(&failed.location)));
        relate(finding, "failed allocation", failed.location.clone());
    }
    add_launches(finding, history);
}
