//! Which rank a launcher made a process, as its environment tells.

use bytemuck::{Pod, Zeroable};

#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Pod, Zeroable)]
pub struct Placement {
    /// One of the constants of this module, or 0 outside any launcher.
    pub launcher: u32,
    pub rank: u32,
    /// The number of ranks in the job, and on this node; 0 where the launcher does not say.
    pub size: u32,
    pub local_size: u32,
}

pub const OPEN_MPI: u32 = 1;
pub const PMI: u32 = 2;
pub const SLURM: u32 = 3;
pub const PMIX: u32 = 4;

/// Slurm numbers its batch, extern and interactive steps from here; they start no ranks.
const FIRST_SPECIAL_STEP: u32 = 0xffff_fff0;

impl Placement {
    pub fn from_environment<T: AsRef<[u8]>>(variable: impl Fn(&str) -> Option<T>) -> Self {
        let number = |name| core::str::from_utf8(variable(name)?.as_ref()).ok()?.parse::<u32>().ok();
        let in_slurm_step = number("SLURM_STEP_ID").is_some_and(|step| step < FIRST_SPECIAL_STEP);
        let place = |launcher, rank, size, local_size| {
            let count = |name| number(name).unwrap_or(0);
            Some(Self { launcher, rank: number(rank)?, size: count(size), local_size: count(local_size) })
        };
        // An MPI's own launcher comes first: it may run inside a step of the scheduler.
        place(OPEN_MPI, "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE")
            .or_else(|| place(PMI, "PMI_RANK", "PMI_SIZE", "MPI_LOCALNRANKS"))
            .or_else(|| place(PMI, "PMI_ID", "PMI_SIZE", "MPI_LOCALNRANKS"))
            .or_else(|| place(SLURM, "SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "").filter(|_| in_slurm_step))
            .or_else(|| place(PMIX, "PMIX_RANK", "", ""))
            .unwrap_or_default()
    }

    pub fn is_rank(&self) -> bool {
        self.launcher != 0
    }
}
