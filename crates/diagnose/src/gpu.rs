//! Faults and hangs in GPU kernels.

use rankscope_model::end::End;
use rankscope_model::gpu::GpuFault;
use rankscope_model::{Finding, Kind, Observation};

pub fn explain(end: &End, _fault: &GpuFault, seen: &Observation) -> Finding {
    crate::finding::at_end(Kind::GpuFault, end, seen, "faulted on the GPU")
}
