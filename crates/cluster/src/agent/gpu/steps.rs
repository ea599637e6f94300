//! From the journal's steps and sites to words and lines.

use rankscope_cuda::kernel_name;
use rankscope_inspect::{Stack, Target};
use rankscope_model::gpu::Dim;
use rankscope_model::gpu_host::{self, Direction, Memory, Work};
use rankscope_model::{Location, Owner, frame};
use rankscope_record::gpu::{Site, Step, UNDER_WAY, is_kernel_failure, memory, step};

use super::journal::JournalFile;
use crate::agent::record::text;

/// Without the launch's own scaffolding: nvcc gives each kernel a host function of its name, which
/// claims the kernel's first line and calls a stub.
pub fn stack(target: &Target, site: &Site) -> Stack {
    let mut stack = Stack::of_addresses(target, site.trace.addresses());
    let places: Vec<_> =
        site.script.iter().filter(|it| it.code != 0).map(|it| (it.code, it.instruction)).collect();
    rankscope_observe::add_recorded_script(target, &mut stack, &places);
    if let Some(stub) = stack.entries.iter().rposition(|it| it.frame.function().contains("__device_stub_")) {
        let function = |index: usize| stack.entries.get(index).map_or("", |it| it.frame.function());
        let has_namesake = is_stub_of(function(stub), function(stub + 1));
        stack.entries.drain(..=stub + usize::from(has_namesake));
    }
    stack
}

/// A stub's name has the kernel's: mangled, or plain for a template or `extern "C"`.
fn is_stub_of(stub: &str, function: &str) -> bool {
    let name = function.split('<').next().and_then(|it| it.rsplit("::").next()).unwrap_or("");
    let is_plain = stub.split('<').next().is_some_and(|it| it.ends_with(&format!("_stub_{name}")));
    !name.is_empty() && (is_plain || stub.contains(&format!("{}{name}", name.len())))
}

/// In the user's own code, or else in the library that made the call.
pub fn location(target: &Target, site: &Site) -> Option<Location> {
    let frames = stack(target, site).frames();
    let index =
        frame::user_frame(&frames).or_else(|| frames.iter().position(|it| it.owner == Owner::Library))?;
    Some(frames[index].location.clone())
}

pub fn memory_kind(code: u32) -> Memory {
    match code {
        memory::MANAGED => Memory::Managed,
        memory::PINNED => Memory::Pinned,
        _ => Memory::Device,
    }
}

pub fn work(journal: &JournalFile, it: &Step) -> Work {
    let copy = |direction| Work::Copy { direction, bytes: it.bytes };
    match it.kind {
        step::LAUNCH | step::CAPTURE => Work::Launch {
            kernel: journal
                .kernel(it)
                .map_or("a kernel".to_owned(), |kernel| kernel_name(&text(&kernel.name))),
            grid: Dim(it.grid),
            block: Dim(it.block),
            shared_bytes: it.bytes,
            is_captured: it.kind == step::CAPTURE,
        },
        step::GRAPH => Work::Graph,
        step::TO_DEVICE => copy(Some(Direction::ToDevice)),
        step::TO_HOST => copy(Some(Direction::ToHost)),
        step::ON_DEVICE => copy(Some(Direction::OnDevice)),
        step::FILL => Work::Fill { bytes: it.bytes },
        step::ALLOCATE => Work::Allocate { memory: memory_kind(it.which), bytes: it.bytes },
        step::FREE => Work::Free { bytes: it.bytes },
        _ => copy(None),
    }
}

/// The code with which the driver turned the step itself down.
pub fn refusal(step: &Step) -> Option<u32> {
    Some(step.status).filter(|&status| status != 0 && status != UNDER_WAY && !is_kernel_failure(status))
}

pub fn describe(journal: &JournalFile, target: &Target, step: &Step) -> gpu_host::Step {
    gpu_host::Step {
        work: work(journal, step),
        location: location(target, &step.site),
        refused: refusal(step),
        times: 1,
    }
}
