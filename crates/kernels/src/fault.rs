//! Finds the warp that has failed, and says how.

use std::rc::Rc;

use rankscope_debug::GpuThread;
use rankscope_model::Rank;
use rankscope_model::gpu::Guilt;
use rankscope_model::report::Variable;

use crate::driver::Warp;
use crate::gpus::Gpus;
use crate::{lists, places};

const ASSERTION: u32 = 12;
/// That of so many takes a second.
const MOST_WARPS_IN_A_DUMP: usize = 1024;

pub struct Fault {
    pub sentence: String,
    /// None if it has ended since.
    pub thread: Option<(Rc<Warp>, u32)>,
    /// Those of the guilty line, which the thread may have left.
    pub values: Option<String>,
}

impl Fault {
    /// The driver does not say which thread of a warp did it. The reader of dumps can work that out.
    pub fn with_blame(self, gpus: &Gpus) -> Self {
        let blamed = || {
            let (warp, _) = self.thread.as_ref().filter(|_| gpus.warps().len() <= MOST_WARPS_IN_A_DUMP)?;
            let (error_pc, folder) = (warp.error_pc?, tempfile::tempdir().ok()?);
            let path = folder.path().join("dump");
            gpus.driver.dump(&path).ok()?;
            let end =
                rankscope_cuda::examine(gpus.code.observer, &path, Rank(0), &Default::default()).ok()?;
            let found = end.gpu.as_ref()?;
            let (id, by) = match found.guilt {
                Guilt::Proven { .. } => (found.thread?, "by"),
                Guilt::Likely { .. } => (found.thread?, "probably by"),
                _ => return None,
            };
            let wanted = GpuThread { block: id.block, thread: id.thread };
            let peers = gpus.warps().iter().filter(|it| (it.grid, it.error_pc) == (warp.grid, warp.error_pc));
            let (warp, lane) = peers
                .flat_map(|warp| warp.valid_lanes().map(move |it| (warp, it)))
                .find(|(warp, lane)| warp.who(*lane).id == wanted)?;
            let what =
                found.in_words.clone().unwrap_or_else(|| in_words(warp.lanes[lane as usize].exception));
            let sentence = format!(
                "GPU fault: {what}{}, {by} this thread{}",
                place(gpus, Some(error_pc)),
                since(gpus, warp)
            );
            let value = |it: &Variable| {
                format!(
                    "{} = {}{}",
                    it.name,
                    it.value,
                    it.note.as_ref().map_or(String::new(), |it| format!(" ({it})"))
                )
            };
            let values =
                end.readings.variables.iter().map(value).reduce(|first, second| format!("{first}, {second}"));
            Some(Self {
                sentence,
                thread: Some((warp.clone(), lane)),
                values: values.map(|it| format!("at the GPU fault, {it}")),
            })
        };
        blamed().unwrap_or(self)
    }
}

fn since(gpus: &Gpus, warp: &Warp) -> &'static str {
    let line = |pc| places::location(&gpus.code, pc);
    if warp.error_pc.is_some_and(|pc| line(pc) != line(warp.pc())) {
        "; the warp has run on since"
    } else {
        ""
    }
}

fn in_words(exception: u32) -> String {
    let words = match exception {
        2 | 3 | 9 | 33 | 35 => "a stack overflow",
        // A wild address that is taken for one in shared memory gives this too.
        4 => "an illegal instruction, or an access to an invalid address",
        5 | 17 => "an access beyond the end of shared or local memory",
        6 | 11 => "a misaligned access",
        1 | 7 | 10 | 14 | 30 => "an access to an invalid address",
        8 | 23 | 24 => "a jump to an invalid address",
        ASSERTION => "a failed assertion",
        other => return format!("exception {other}"),
    };
    words.to_owned()
}

fn place(gpus: &Gpus, error_pc: Option<u64>) -> String {
    let found = error_pc.filter(|&pc| gpus.code.function_at(pc).is_some());
    found.map_or(String::new(), |pc| format!(" at {}", lists::place(&places::location(&gpus.code, pc))))
}

pub fn in_warp(gpus: &Gpus, warp: &Rc<Warp>) -> Option<Fault> {
    let failed: Vec<u32> = warp.valid_lanes().filter(|&it| warp.lanes[it as usize].exception != 0).collect();
    let lane = failed.iter().copied().min_by_key(|&it| !warp.is_active(it))?;
    let exception = warp.lanes[lane as usize].exception;
    let threads = lists::indices(failed.iter().map(|&it| warp.who(it).id.thread), gpus.grid(warp).block_size);
    let who = match failed.len() {
        1 => format!("thread {threads}"),
        _ if exception == ASSERTION => format!("threads {threads}"),
        _ => format!("at least one of threads {threads}"),
    };
    let sentence = format!(
        "GPU fault: {}{}, in {who} of block {}",
        in_words(exception),
        place(gpus, warp.error_pc),
        warp.block
    );
    Some(Fault { sentence: sentence + since(gpus, warp), thread: Some((warp.clone(), lane)), values: None })
}

pub fn find(gpus: &Gpus) -> Option<Fault> {
    let of_ended_warp = |&device: &u32| {
        let first = *gpus.driver.failed_multiprocessors(device).ok()?.first()?;
        let (exception, pc) = gpus.driver.exception(device, first).ok()?;
        let sentence =
            format!("GPU fault: {}{}, in a warp that has ended since", in_words(exception), place(gpus, pc));
        Some(Fault { sentence, thread: None, values: None })
    };
    gpus.warps()
        .iter()
        .find_map(|it| in_warp(gpus, it))
        .or_else(|| gpus.devices.iter().find_map(of_ended_warp))
}
