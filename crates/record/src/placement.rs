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
pub const TORCHRUN: u32 = 5;
pub const FLUX: u32 = 6;
pub const PALS: u32 = 7;
pub const LSF: u32 = 8;
pub const PBS: u32 = 9;

/// Slurm numbers its batch, extern and interactive steps from here; they start no ranks.
const FIRST_SPECIAL_STEP: u32 = 0xffff_fff0;

/// One node's entry in a list of counts as Slurm writes it: `2(x3),1` is 2, 2, 2, 1.
fn count_for(mut node: u32, list: &[u8]) -> Option<u32> {
    for run in core::str::from_utf8(list).ok()?.split(',') {
        let (count, times) = run.strip_suffix(')').map_or(Some((run, "x1")), |it| it.split_once('('))?;
        match node.checked_sub(times.strip_prefix('x')?.parse().ok()?) {
            Some(rest) => node = rest,
            None => return count.parse().ok(),
        }
    }
    None
}

impl Placement {
    pub fn from_environment<T: AsRef<[u8]>>(variable: impl Fn(&str) -> Option<T>) -> Self {
        let number = |name| core::str::from_utf8(variable(name)?.as_ref()).ok()?.parse::<u32>().ok();
        let place = |launcher, rank, size, local_size| {
            let count = |name| number(name).unwrap_or(0);
            Some(Self { launcher, rank: number(rank)?, size: count(size), local_size: count(local_size) })
        };
        let in_slurm_step = || {
            number("SLURM_STEP_ID").filter(|&step| step < FIRST_SPECIAL_STEP)?;
            let here = || count_for(number("SLURM_NODEID")?, variable("SLURM_STEP_TASKS_PER_NODE")?.as_ref());
            let task = place(SLURM, "SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "")?;
            Some(Self { local_size: here().unwrap_or(0), ..task })
        };
        let by_pmi = || {
            let rank = place(PMI, "PMI_RANK", "PMI_SIZE", "MPI_LOCALNRANKS")
                .or_else(|| place(PMI, "PMI_ID", "PMI_SIZE", "MPI_LOCALNRANKS"))?;
            // Only Hydra counts the node's ranks under that name. PALS has another, and `srun` its list.
            let of_slurm = || in_slurm_step().filter(|task| (task.rank, task.size) == (rank.rank, rank.size));
            let here = Some(rank.local_size).filter(|&it| it > 0).or_else(|| number("PMI_LOCAL_SIZE"));
            Some(Self { local_size: here.or_else(|| Some(of_slurm()?.local_size)).unwrap_or(0), ..rank })
        };
        // Other tools set RANK too.
        let by_torchrun =
            || variable("TORCHELASTIC_RUN_ID").and(place(TORCHRUN, "RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE"));
        let by_blaunch = || {
            let task = place(LSF, "LSF_PM_TASKID", "", "")?;
            Some(Self { rank: task.rank.checked_sub(1)?, ..task })
        };
        // The job script is Torque's task 1, and has the same variables.
        let by_pbsdsh =
            || number("PBS_TASKNUM").filter(|&task| task > 1).and(place(PBS, "PBS_VNODENUM", "", ""));
        // From the innermost outwards: each of these may run inside a task of a later one.
        by_torchrun()
            .or_else(|| {
                place(OPEN_MPI, "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE")
            })
            .or_else(by_pmi)
            .or_else(|| place(FLUX, "FLUX_TASK_RANK", "FLUX_JOB_SIZE", ""))
            .or_else(|| place(PALS, "PALS_RANKID", "", "PALS_LOCAL_SIZE"))
            .or_else(|| place(LSF, "JSM_NAMESPACE_RANK", "JSM_NAMESPACE_SIZE", "JSM_NAMESPACE_LOCAL_SIZE"))
            .or_else(in_slurm_step)
            .or_else(|| place(PMIX, "PMIX_RANK", "", ""))
            .or_else(by_blaunch)
            .or_else(by_pbsdsh)
            .unwrap_or_default()
    }

    pub fn is_rank(&self) -> bool {
        self.launcher != 0
    }
}
