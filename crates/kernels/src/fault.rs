//! Finds the warp that has failed, and says how.

use std::rc::Rc;

use rankscope_debug::GpuThread;
use rankscope_model::end::{End, Ending, Sender};
use rankscope_model::gpu::{Device, Event, GpuFault, Guilt, Kernel};
use rankscope_model::report::Variable;
use rankscope_model::{Rank, Signal};
use rankscope_sass::exception::{self, ASSERTION};

use crate::driver::Warp;
use crate::gpus::Gpus;
use crate::thread::Thread;
use crate::{lists, places};

/// That of so many takes a second.
const MOST_WARPS_IN_A_DUMP: usize = 1024;

#[derive(Default)]
pub struct Fault {
    pub sentence: String,
    /// None if it has ended since.
    pub thread: Option<(Rc<Warp>, u32)>,
    /// Those of the guilty line, which the thread may have left.
    pub values: Option<String>,
    device: u32,
    /// None for a trap instruction.
    exception: Option<u32>,
    error_pc: Option<u64>,
    /// As far as the driver tells.
    culprits: Option<String>,
}

fn value(variable: &Variable) -> String {
    let note = variable.note.as_ref().map_or(String::new(), |it| format!(" ({it})"));
    format!("{} = {}{note}", variable.name, variable.value)
}

fn read_dump(gpus: &Gpus) -> Option<End> {
    let folder = (gpus.warps().len() <= MOST_WARPS_IN_A_DUMP).then(tempfile::tempdir)?.ok()?;
    let path = folder.path().join("dump");
    gpus.driver.dump(&path).ok()?;
    let end = rankscope_cuda::examine(gpus.code.observer, &path, Rank(0), &Default::default()).ok()?;
    Some(end).filter(|end| end.gpu.as_ref().is_some_and(|it| it.event != Event::Running))
}

impl Fault {
    pub fn trap(warp: &Rc<Warp>) -> Self {
        Self {
            sentence: "GPU fault: a trap instruction".to_owned(),
            thread: Some((warp.clone(), warp.leader())),
            device: warp.slot.device,
            ..Self::default()
        }
    }

    /// The driver does not say which thread of a warp did it. The reader of dumps can work that out, and
    /// its account of the rank's end serves for the verdict.
    pub fn examine(mut self, gpus: &Gpus) -> (Self, End) {
        let end = read_dump(gpus).unwrap_or_else(|| self.sketch(gpus));
        self.blame(gpus, &end);
        (self, end)
    }

    fn blame(&mut self, gpus: &Gpus, end: &End) -> Option<()> {
        let ((first, _), found) = (self.thread.as_ref()?, end.gpu.as_ref()?);
        let (id, by) = match found.guilt {
            Guilt::Proven { .. } => (found.thread?, "by"),
            Guilt::Likely { .. } => (found.thread?, "probably by"),
            _ => return None,
        };
        let (wanted, error_pc) = (GpuThread { block: id.block, thread: id.thread }, Some(self.error_pc?));
        let peers = gpus.warps().iter().filter(|it| (it.grid, it.error_pc) == (first.grid, error_pc));
        let (warp, lane) = peers
            .flat_map(|warp| warp.valid_lanes().map(move |it| (warp, it)))
            .find(|(warp, lane)| warp.who(*lane).id == wanted)?;
        let what = found.in_words.clone().unwrap_or_else(|| in_words(warp.lanes[lane as usize].exception));
        self.sentence =
            format!("GPU fault: {what}{}, {by} this thread{}", place(gpus, error_pc), since(gpus, warp));
        let values: Vec<_> = end.readings.variables.iter().map(value).collect();
        self.values = (!values.is_empty()).then(|| format!("at the GPU fault, {}", values.join(", ")));
        self.thread = Some((warp.clone(), lane));
        Some(())
    }

    /// The account that can be given without a dump.
    fn sketch(&self, gpus: &Gpus) -> End {
        let of_thread = self.thread.as_ref().map(|(warp, lane)| Thread::new(gpus, warp.clone(), *lane).path);
        let guilty = self.error_pc.filter(|&pc| gpus.code.function_at(pc).is_some());
        let path = guilty.map(|pc| vec![pc]).or(of_thread).unwrap_or_default();
        let stack = gpus.code.stack_with_scopes(path.iter().map(|&pc| (pc, None)));
        let kernel = self.thread.as_ref().map(|(warp, _)| {
            let grid = gpus.grid(warp);
            Kernel {
                name: gpus.code.kernel_name(grid.entry),
                symbol: gpus.code.function_at(grid.entry).map(|it| it.name).unwrap_or_default(),
                grid_id: Some(warp.grid),
                grid: Some(grid.size),
                block: Some(grid.block_size),
                ..Kernel::default()
            }
        });
        let fault = GpuFault {
            device: Device { index: self.device, ..Device::default() },
            kernel,
            event: match self.exception {
                None => Event::Trap,
                Some(ASSERTION) => Event::Assertion { condition: None },
                Some(_) => Event::Reported,
            },
            in_words: self.exception.map(in_words),
            facts: self.culprits.iter().map(|who| format!("it was in {who}")).collect(),
            ..GpuFault::default()
        };
        End {
            // As when the driver writes a dump.
            ending: Ending::Signalled { signal: Signal::ABRT, sender: Sender::Itself },
            frames: stack.frames(),
            source: path.first().and_then(|&pc| gpus.code.observer.excerpt(gpus.target_at(pc), &stack)),
            gpu: Some(Box::new(fault)),
            ..End::default()
        }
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

fn in_words(number: u32) -> String {
    const OUT_OF_CLUSTER: u32 = 17;
    const ILLEGAL_ADDRESS_ON_DEVICE: u32 = 10;
    let words = match exception::usual(number) {
        exception::STACK_OVERFLOW => "a stack overflow",
        // A wild address that is taken for one in shared memory gives this too.
        exception::ILLEGAL_INSTRUCTION => "an illegal instruction, or an access to an invalid address",
        exception::OUT_OF_RANGE | OUT_OF_CLUSTER => "an access beyond the end of shared or local memory",
        exception::MISALIGNED => "a misaligned access",
        exception::ILLEGAL_ADDRESS | exception::WRONG_SPACE | ILLEGAL_ADDRESS_ON_DEVICE => {
            "an access to an invalid address"
        }
        exception::INVALID_PC => "a jump to an invalid address",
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
    let (culprits, place) = (format!("{who} of block {}", warp.block), place(gpus, warp.error_pc));
    Some(Fault {
        sentence: format!("GPU fault: {}{place}, in {culprits}{}", in_words(exception), since(gpus, warp)),
        thread: Some((warp.clone(), lane)),
        values: None,
        device: warp.slot.device,
        exception: Some(exception),
        error_pc: warp.error_pc,
        culprits: Some(culprits),
    })
}

pub fn find(gpus: &Gpus) -> Option<Fault> {
    let of_ended_warp = |&device: &u32| {
        let first = *gpus.driver.failed_multiprocessors(device).ok()?.first()?;
        let (exception, pc) = gpus.driver.exception(device, first).ok()?;
        let sentence =
            format!("GPU fault: {}{}, in a warp that has ended since", in_words(exception), place(gpus, pc));
        Some(Fault { sentence, device, exception: Some(exception), error_pc: pc, ..Fault::default() })
    };
    gpus.warps()
        .iter()
        .find_map(|it| in_warp(gpus, it))
        .or_else(|| gpus.devices.iter().find_map(of_ended_warp))
}
