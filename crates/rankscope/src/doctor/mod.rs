//! Tries what rankscope needs of a machine, by doing it.

mod cores;
mod gpu;
mod jobs;
mod kernel;
pub mod nodes;
mod settings;
mod tools;
pub mod trial;

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Grade {
    Ok,
    /// Jobs are watched, but reports have less in them.
    Limited,
    /// Something that only some jobs need is not here.
    Absent,
    Untried,
    Broken,
}

impl Grade {
    pub fn word(self) -> &'static str {
        match self {
            Self::Ok => "ok",
            Self::Limited => "limited",
            Self::Absent => "absent",
            Self::Untried => "untried",
            Self::Broken => "broken",
        }
    }

    fn because(self, fact: impl Into<String>) -> Answer {
        Answer { grade: self, lines: vec![fact.into()] }
    }
}

#[derive(Serialize, Deserialize)]
pub struct Answer {
    pub grade: Grade,
    pub lines: Vec<String>,
}

impl Answer {
    fn and(mut self, lines: impl IntoIterator<Item = String>) -> Self {
        self.lines.extend(lines);
        self
    }

    fn fix(self, what: &str) -> Self {
        self.and([format!("fix: {what}")])
    }

    fn ask(self, request: &str) -> Self {
        self.and([format!("ask your administrator: \"{request}\"")])
    }
}

pub struct Ability {
    pub name: &'static str,
    pub trial: fn() -> Answer,
}

pub const ABILITIES: [Ability; 14] = [
    Ability { name: "probe", trial: jobs::probe },
    Ability { name: "ptrace", trial: kernel::ptrace },
    Ability { name: "attach", trial: kernel::attach },
    Ability { name: "perf", trial: kernel::perf },
    Ability { name: "pidfd", trial: kernel::pidfd },
    Ability { name: "launcher", trial: jobs::launcher },
    Ability { name: "mpi", trial: jobs::mpi },
    Ability { name: "nodes", trial: nodes::nodes },
    Ability { name: "cores", trial: cores::cores },
    Ability { name: "gpu", trial: gpu::driver },
    Ability { name: "nvdisasm", trial: tools::nvdisasm },
    Ability { name: "compute-sanitizer", trial: tools::compute_sanitizer },
    Ability { name: "valgrind", trial: tools::valgrind },
    Ability { name: "settings", trial: settings::settings },
];

fn kernel_setting(name: &str) -> Option<String> {
    Some(std::fs::read_to_string(format!("/proc/sys/kernel/{name}")).ok()?.trim().to_owned())
}
