//! Joins a dump, or the lack of one, with the journal into an account of a process's end.

use rankscope_cuda::{DumpError, HostFacts};
use rankscope_inspect::Target;
use rankscope_inspect::ownership::libraries;
use rankscope_inspect::stack::is_scripted;
use rankscope_model::end::{End, Ending};
use rankscope_model::gpu::{Device, Dim, Event, GpuFault, Kernel, Space};
use rankscope_model::gpu_host::{self, History, Memory, Whereabouts, Work};
use rankscope_model::units::Bytes;
use rankscope_model::{Frame, Owner, Signal, frame};
use rankscope_observe::Observer;
use rankscope_record::gpu::{Head, Step, dumps, step};

use super::addresses::Addresses;
use super::launches::Launches;
use super::{Watched, steps};
use crate::agent::processes::Process;
use crate::agent::record::{RecordFile, text};

const ASSERTION: u32 = 710;

pub struct Account<'a> {
    pub observer: &'a Observer,
    pub process: &'a Process,
    pub watched: &'a Watched,
    pub target: &'a Target,
}

fn why_no_dump(head: &Head, error: Option<&DumpError>) -> String {
    let why = match (head.dumps, error) {
        (_, Some(DumpError::CutShort { length, .. })) => {
            format!("the driver gave its dump up after {}", Bytes(*length))
        }
        (_, Some(error)) => return format!("the driver's file {error}"),
        (dumps::OPTED_OUT, _) => "--no-gpu-dump turned the driver's dump off".to_owned(),
        (dumps::OFF_IN_ENVIRONMENT, _) => {
            "CUDA_ENABLE_COREDUMP_ON_EXCEPTION turns the driver's dump off".to_owned()
        }
        (dumps::OLD_DRIVER, _) => {
            "this driver is older than CUDA 11, and cannot keep a dump small".to_owned()
        }
        (dumps::TOO_LATE, _) => "the driver had started before a dump could be asked for".to_owned(),
        (dumps::REFUSED, _) => "the driver refused the settings for a small dump".to_owned(),
        (dumps::NO_FOLDER, _) => "there was no folder for a dump (set TMPDIR to one)".to_owned(),
        _ => "the driver left no dump, as happens under a profiler or on a full disk".to_owned(),
    };
    format!("{why}, so the line in the kernel is unknown")
}

impl Account<'_> {
    fn addresses(&self, moment: u64) -> Addresses<'_> {
        let heap = self.process.record.as_ref().map(RecordFile::heap_blocks).unwrap_or_default();
        Addresses::new(&self.watched.journal, self.target, heap, moment)
    }

    /// What bears on any end. An allocation that was tried again with success does not.
    fn history(&self, moment: u64) -> History {
        let journal = &self.watched.journal;
        let (head, place) = (journal.head(), |site| steps::location(self.target, site));
        let failure = &head.failed_allocation;
        let is_retry = |it: &Step| it.kind == step::ALLOCATE && it.status == 0 && it.site == failure.site;
        let is_mended = || journal.steps().iter().any(|it| it.number > failure.after && is_retry(it));
        let memory = journal.step(failure.after).filter(|it| it.kind == step::ALLOCATE).map(|it| it.which);
        let failed = || gpu_host::Step {
            work: Work::Allocate {
                memory: memory.map_or(Memory::Device, steps::memory_kind),
                bytes: failure.bytes,
            },
            location: place(&failure.site),
            refused: Some(failure.status),
            times: 1,
        };
        History {
            failed_allocation: (failure.status != 0 && failure.after <= moment && !is_mended()).then(failed),
            error: (head.error.status != 0).then(|| (head.error.status, place(&head.error.site))),
            ..History::default()
        }
    }

    /// Where the dump has no arguments, the recorded ones may show which launch had unusable memory.
    fn by_arguments(&self, launches: &Launches, found: &[Step]) -> Option<(Vec<Step>, Vec<Whereabouts>)> {
        let mut addresses = self.addresses(0);
        let mut unusable = found.to_vec();
        unusable.retain(|launch| {
            addresses.set_moment(launches.moment_of(Some(launch)));
            launches.pointers(launch).iter().any(|pointer| addresses.is_unusable(pointer.address))
        });
        let first = unusable.first()?;
        addresses.set_moment(launches.moment_of(Some(first)));
        let mut whereabouts = addresses.of_arguments(&launches.pointers(first));
        whereabouts.retain(|it| {
            unusable
                .iter()
                .all(|launch| launches.pointers(launch).iter().any(|own| own.address == it.address))
        });
        Some((unusable, whereabouts))
    }

    /// A library's kernel has no line of the user's, nor has one that a script compiles, so the line
    /// that launched it is the place.
    fn place_at_launch(&self, end: &mut End, launch: &Step) {
        let stack = steps::stack(self.target, &launch.site);
        let frames = stack.frames();
        let Some(first) = frame::user_frame(&frames) else { return };
        let own = frame::user_location(&end.frames);
        let is_librarys =
            |it: &Frame| it.owner == Owner::Library && it.location.module != frames[first].location.module;
        let is_foreign = is_scripted(&frames[first]) || frames[..first].iter().any(is_librarys);
        if own.is_none_or(|it| it.line.is_none() && is_foreign) {
            end.frames
                .iter_mut()
                .filter(|it| it.owner == Owner::User)
                .for_each(|it| it.owner = Owner::Library);
            end.frames.extend_from_slice(&frames[first..]);
            end.source = self.observer.excerpt(self.target, &stack);
        }
    }

    fn add_host_side(&self, end: &mut End, launches: &Launches, found: &[Step]) {
        let Some(fault) = &end.gpu else { return };
        let may_be_pointers = match fault.event {
            Event::Access(access) => access.space == Space::Generic,
            ref other => *other == Event::Reported,
        };
        let lacks_arguments =
            may_be_pointers && fault.kernel.as_ref().is_none_or(|it| it.parameters.is_empty());
        let odd_ones = lacks_arguments.then(|| self.by_arguments(launches, found)).flatten();
        let is_guess =
            odd_ones.as_ref().is_some_and(|(odd, _)| found.iter().any(|it| it.site != odd[0].site));
        let found = odd_ones.as_ref().map_or(found, |(unusable, _)| unusable);
        let moment = launches.moment_of(found.first());
        // Any of several launches may have come after a failed allocation.
        let mut history =
            self.history(found.iter().map(|it| launches.moment_of(Some(it))).max().unwrap_or(moment));
        launches.tell(self.target, found, &mut history);
        history.is_guess = is_guess;
        let by_dump = || self.addresses(moment).on_device(found.first().map(|it| it.device)).of_kernel(fault);
        history.whereabouts = odd_ones.as_ref().map_or_else(by_dump, |(_, it)| it.clone());
        if let Some(launch) = found.first().filter(|_| history.launches.len() == 1) {
            self.place_at_launch(end, launch);
        }
        end.gpu_history = Some(Box::new(history));
    }

    /// `None` if the driver has written nothing.
    pub fn read_dump(&self) -> Option<Result<End, DumpError>> {
        let (path, journal) = (self.watched.dump()?, &self.watched.journal);
        let launches = Launches::new(journal);
        let blocks = journal.blocks();
        // With several GPUs, an address inside a block may be the very fault.
        let is_one_gpu = blocks.windows(2).all(|pair| pair[0].1.device == pair[1].1.device);
        let in_use = blocks.iter().filter(|(_, it)| it.died == 0 && is_one_gpu);
        let allocations: Vec<_> =
            in_use.map(|(_, it)| it.address..it.address.saturating_add(it.size)).collect();
        let examine = |copies| {
            let facts =
                HostFacts { program: self.process.program.clone(), copies, allocations: allocations.clone() };
            rankscope_cuda::examine(self.observer, &path, self.process.rank(), &facts)
        };
        let latest = journal.copies(u64::MAX);
        let account = examine(latest.clone()).and_then(|mut end| {
            let kernel = end.gpu.as_ref().and_then(|fault| fault.kernel.as_ref());
            let found = kernel.map(|kernel| launches.of(kernel)).unwrap_or_default();
            // The host runs ahead, and may have queued the values for later launches.
            let in_time = journal.copies(launches.moment_of(found.first()));
            if in_time.len() != latest.len() {
                end = examine(in_time)?;
            }
            self.add_host_side(&mut end, &launches, &found);
            Ok(end)
        });
        Some(account)
    }

    /// From the journal alone, at the launch where only one can be meant.
    pub fn without_dump(&self, event: Event, error: Option<&DumpError>, ending: Ending) -> End {
        let (journal, is_stuck) = (&self.watched.journal, event == Event::Running);
        let (head, launches) = (journal.head(), Launches::new(journal));
        let found = if is_stuck { launches.stuck() } else { launches.suspects() };
        let only = |is_same: fn(&Step, &Step) -> bool| {
            found.first().filter(|first| found.iter().all(|it| is_same(first, it)))
        };
        let kernel = only(|a, b| a.name_hash == b.name_hash).and_then(|launch| {
            let symbol = text(&journal.kernel(launch)?.name);
            let sized = only(|a, b| (a.grid, a.block) == (b.grid, b.block));
            let (grid, block) = sized.map(|it| (Dim(it.grid), Dim(it.block))).unzip();
            Some(Kernel {
                name: rankscope_cuda::kernel_name(&symbol),
                symbol,
                grid,
                block,
                ..Kernel::default()
            })
        });
        let index = found.first().filter(|_| is_stuck).map_or(head.error.device, |launch| launch.device);
        let fault =
            GpuFault { device: Device { index, ..Device::default() }, kernel, event, ..GpuFault::default() };
        let stack =
            steps::stack(self.target, only(|a, b| a.site == b.site).map_or(&head.error.site, |it| &it.site));
        let mut end = End {
            ranks: self.process.rank().into(),
            ending,
            program: self.process.program.clone(),
            frames: stack.frames(),
            source: self.observer.excerpt(self.target, &stack),
            gpu: Some(Box::new(fault)),
            ..End::default()
        };
        self.add_host_side(&mut end, &launches, &found);
        end.gpu_history.iter_mut().for_each(|history| history.no_dump = Some(why_no_dump(&head, error)));
        end
    }

    /// The kernel's failure, if there was one and the process has not recovered from it.
    pub fn fault(&self, ending: &Ending) -> Option<End> {
        if let Some(known) = self.watched.fault.get() {
            return Some(known.clone());
        }
        let (journal, head) = (&self.watched.journal, self.watched.journal.head());
        let is_abort = ending.is_crash() && ending.signal() == Some(Signal::ABRT);
        let gave_up =
            is_abort || matches!(ending, Ending::Exit { .. } | Ending::MpiAbort { .. } | Ending::Uncaught);
        let has_recovered = || {
            journal
                .steps()
                .iter()
                .any(|it| it.number > head.error.after && it.kind == step::LAUNCH && it.status == 0)
        };
        let has_failed = head.error.status != 0 && gave_up && !has_recovered();
        let event = if head.error.status == ASSERTION {
            Event::Assertion { condition: None }
        } else {
            Event::Reported
        };
        let end = match self.read_dump() {
            Some(Ok(end)) => end,
            Some(Err(error)) if has_failed || (is_abort && !matches!(error, DumpError::Idle)) => {
                self.without_dump(event, Some(&error), ending.clone())
            }
            None if has_failed || (is_abort && self.watched.is_aborted_by_driver(self.process)) => {
                self.without_dump(event, None, ending.clone())
            }
            _ => return None,
        };
        Some(self.watched.fault.get_or_init(|| end).clone())
    }

    /// The driver's dump writer can crash. Unless we asked for a dump, only a kernel's failure starts it.
    fn fault_behind_crash(&self, host: &End) -> Option<End> {
        let is_in_writer = matches!(host.ending, Ending::Fault(_))
            && libraries::is_among("libcudadebugger", host.frames.first()?.module_name())
            && host.frames.iter().all(|it| it.owner == Owner::Runtime);
        let is_for_fault =
            self.watched.journal.head().dumps == dumps::OURS && !self.watched.is_asked_for_dump.get();
        (is_in_writer && is_for_fault).then_some(())?;
        let mut end = self.without_dump(Event::Reported, None, host.ending.clone());
        let why = "the driver crashed in the library that dumps a failed kernel, so the line in the kernel is \
                   unknown; another run may give it";
        end.gpu_history.iter_mut().for_each(|history| history.no_dump = Some(why.to_owned()));
        Some(self.watched.fault.get_or_init(|| end).clone())
    }

    /// Puts a kernel's failure in place of what it led to on the host, or adds to the host's own.
    pub fn complete(&self, mut host: End) -> End {
        if let Some(fault) = self.fault(&host.ending).or_else(|| self.fault_behind_crash(&host)) {
            return End { mpi: host.mpi, last_words: host.last_words, ..fault };
        }
        let mut history = self.history(u64::MAX);
        if let Ending::Fault(fault) = &mut host.ending {
            history
                .whereabouts
                .extend(fault.address.and_then(|address| self.addresses(u64::MAX).of_host_fault(address)));
            if !history.whereabouts.is_empty() {
                (fault.neighbour, history.failed_allocation) = (None, None);
            }
        } else if host.ending.signal().is_some() && !host.ending.is_crash() {
            history.failed_allocation = None;
        }
        host.gpu_history = Some(Box::new(history));
        host
    }
}
