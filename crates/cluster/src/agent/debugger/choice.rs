//! Which of a job's processes are the user's program, and not a launcher, a wrapper or a script's tool.

use rankscope_model::units::file_name;

use crate::agent::processes::{Id, Process};
use crate::agent::{Agent, launch_line, peers};

/// Also where they are not the system's own.
const WRAPPERS: [&str; 8] =
    ["env", "hwloc-bind", "nice", "numactl", "rankscope", "taskset", "time", "timeout"];

pub fn links_mpi(process: &Process) -> bool {
    !is_before_static(process) && process.links_mpi()
}

/// A static program has no probe, so it is presented before its `exec`.
pub fn is_before_static(process: &Process) -> bool {
    process.exec.is_some()
}

fn is_users_script(process: &Process) -> bool {
    let line = process.pid().read("cmdline").unwrap_or_default();
    let words: Vec<&str> = line.split('\0').skip(1).take(2).collect();
    let launches = |word: &&str| file_name(word) == "torchrun" || word.starts_with("torch.distributed");
    !words.iter().any(launches) && (process.is_top || words.first() != Some(&"-c"))
}

impl Agent<'_> {
    fn has_debug_info(&self, process: &Process) -> bool {
        let program = process.pid().target(&self.observer.context).and_then(|it| it.executable());
        program.is_some_and(|it| it.binary.debug_info().is_some())
    }

    pub(super) fn is_users_program(&self, id: Id) -> bool {
        let Some(process) = self.processes.get(id) else { return false };
        let name = file_name(&process.program);
        if let Some(wanted) = self.options.debugging.as_ref().and_then(|it| it.program.as_ref()) {
            return name == file_name(wanted) && !self.processes.is_helper(id);
        }
        let serves_launcher = process.launch == 0
            && self.processes.ancestors(id).any(|(_, it)| launch_line::is_launcher(&it.program));
        let is_known = peers::DAEMONS.contains(&name) || WRAPPERS.contains(&name);
        if process.is_launcher || serves_launcher || is_known || self.processes.is_helper(id) {
            return false;
        }
        match name.starts_with("python") {
            true => is_users_script(process),
            false if process.is_system_tool() => links_mpi(process),
            false => {
                process.is_top
                    || is_before_static(process)
                    || links_mpi(process)
                    || self.has_debug_info(process)
            }
        }
    }
}
