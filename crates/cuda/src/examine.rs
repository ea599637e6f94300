//! From a dump to the end of a rank.

use std::collections::BTreeSet;

use rankscope_inspect::Target;
use rankscope_model::end::{End, Ending, Sender};
use rankscope_model::gpu::{self, Event, GpuFault, Guilt, Kernel, Pointer};
use rankscope_model::report::Variable;
use rankscope_model::{Rank, Signal, frame};
use rankscope_observe::Observer;
use rankscope_sass::{self as sass, Disassembler, Effect, Listing};

use crate::arguments::{self, Argument};
use crate::blame::{self, Verdict};
use crate::code::Code;
use crate::crowds::{self, Gathering};
use crate::dump::{Dump, Grid, Warp, kind};
use crate::stops::{self, Source, Stop, exception};
use crate::thread::{self, Thread};
use crate::values::{NO_VARIABLES, View};
use crate::{DumpError, HostFacts};

/// Where one warp does not tell which of its threads did it, the next may.
const MOST_WARPS_TRIED: usize = 4;
const MOST_CROWDS: usize = 32;
const MOST_ARGUMENTS_SHOWN: usize = 8;
/// How many instructions are listed on each side of the guilty one.
const NEIGHBOURS: usize = 4;

struct Examination<'a> {
    dump: &'a Dump,
    host: &'a HostFacts,
    code: &'a Code<'a>,
    bare: Target,
    end: End,
    fault: GpuFault,
    grid: Option<Grid>,
    arguments: Vec<Argument<'a>>,
}

fn access(access: sass::Access, flaw: gpu::Flaw) -> Event {
    let verb = match access.direction {
        sass::Direction::Read => gpu::Verb::Read,
        sass::Direction::Write => gpu::Verb::Write,
        sass::Direction::Atomic => gpu::Verb::Atomic,
    };
    let space = match access.space {
        sass::Space::Generic | sass::Space::Global => gpu::Space::Generic,
        sass::Space::Shared => gpu::Space::Shared,
        sass::Space::Local => gpu::Space::Local,
        sass::Space::Constant => gpu::Space::Constant,
    };
    Event::Access(gpu::Access { verb, space, bytes: access.bytes, flaw })
}

impl<'a> Examination<'a> {
    fn name_kernel(&mut self, grid: Option<Grid>, pc: Option<u64>) {
        let Some(kernel) = grid.map(|grid| grid.entry).or(pc).and_then(|pc| self.code.kernel_at(pc)) else {
            return;
        };
        let parameters = grid.map_or(&[][..], |grid| self.dump.parameters(&grid));
        (self.grid, self.arguments) = (grid, arguments::of(self.code, &kernel, parameters));
        self.fault.pointers = arguments::pointers(&self.arguments);
        self.fault.uses_device_heap =
            self.code.cubin_at(kernel.range.start).is_some_and(|it| it.imports("malloc"));
        self.fault.kernel = Some(Kernel {
            name: self.code.kernel_name(kernel.range.start),
            symbol: kernel.name,
            grid_id: grid.map(|grid| grid.id),
            grid: grid.map(|grid| grid.size),
            block: grid.map(|grid| grid.block_size),
            parameters: parameters.to_vec(),
        });
    }

    fn place(&mut self, path: &[u64]) {
        self.end.frames = self.code.stack(path);
        let shown = frame::user_frame(&self.end.frames).map(|index| &self.end.frames[index].location);
        let mut lines = path.iter().take(thread::MOST_UNWOUND).flat_map(|&pc| {
            self.code.frames_at(pc).into_iter().map(move |(frame, source)| (pc, frame.location, source.line))
        });
        let found = lines.find(|(_, location, _)| Some(location) == shown);
        self.end.source = found.and_then(|(pc, _, line)| self.code.excerpt(pc, line?));
    }

    /// The user's line, where it is known to be the one that was compiled.
    fn line_of_source(&self) -> Option<&str> {
        let line = self.end.frames[frame::user_frame(&self.end.frames)?].location.line?;
        let source = self.end.source.as_ref().filter(|source| source.warning.is_none())?;
        source.lines.get(line.checked_sub(source.first_line)? as usize).map(String::as_str)
    }

    fn read_values(&mut self, thread: Option<&Thread>) {
        let view = thread.map(|thread| View::new(thread, self.code, &self.bare));
        let kernel = self.fault.kernel.as_ref().map_or("", |kernel| &kernel.name);
        let passed: Vec<Variable> = self.arguments.iter().filter_map(|it| it.variable(kernel)).collect();
        let mut variables = match view.as_ref().filter(|view| view.has_variables()) {
            Some(view) => view.unasked(),
            None => passed.iter().take(MOST_ARGUMENTS_SHOWN).cloned().collect(),
        };
        let prints = &self.code.observer.prints;
        variables.retain(|variable| !prints.contains(&variable.name));
        variables.extend(prints.iter().map(|name| {
            let gone = || Variable {
                name: name.clone(),
                value: "<the thread is not in the dump>".to_owned(),
                note: None,
            };
            let argument = || passed.iter().find(|it| it.name == *name).cloned();
            match view.as_ref().map(|view| view.print(name)) {
                Some(variable) if variable.value != NO_VARIABLES => variable,
                unknown => argument().or(unknown).unwrap_or_else(gone),
            }
        }));
        self.end.readings.variables = variables;
    }

    fn list(&mut self, pc: u64) -> Option<Listing> {
        let cubin = self.code.cubin_at(pc)?;
        let listing = Disassembler::find().and_then(|it| it.list(cubin.bytes, pc));
        listing.map_err(|why| self.fault.no_listing = Some(why.to_string())).ok()
    }

    fn show_instruction(&mut self, listing: &Listing, pc: u64, verdict: Option<&Verdict>) {
        let Some(instruction) = listing.at(pc) else { return };
        let start = self.code.function_at(pc).map_or(0, |function| function.range.start);
        let line = |it: &sass::Instruction| {
            Some(gpu::Instruction {
                offset: it.address.checked_sub(start)?,
                text: it.text.clone(),
                guilty: it.address == pc,
            })
        };
        self.fault.instructions = listing.around(pc, NEIGHBOURS).iter().filter_map(line).collect();
        let meanings = instruction.explain(verdict.and_then(|it| it.replay.as_ref()));
        self.fault.explanation =
            meanings.into_iter().map(|it| gpu::Meaning { part: it.part, meaning: it.meaning }).collect();
    }

    /// What the driver's code was called for. Only the source tells, unless the module calls just one.
    fn driver_function(&self, pc: u64) -> String {
        let cubin = self.code.cubin_at(pc);
        let imported =
            ["free", "malloc", "vprintf"].into_iter().filter(|name| cubin.is_some_and(|it| it.imports(name)));
        let mut names: Vec<&str> = imported.map(|name| name.trim_start_matches('v')).collect();
        let is_called =
            |name: &&str| self.line_of_source().is_some_and(|line| line.contains(&format!("{name}(")));
        if names.iter().any(is_called) {
            names.retain(is_called);
        }
        names.join(" or ")
    }

    /// The event, unless it takes the instruction to tell.
    fn plain_event(&self, stop: &Stop, path: &[u64], leader: Option<&Thread>) -> Option<Event> {
        let has_overflowed = exception::STACK_OVERFLOW.contains(&stop.exception)
            || (stop.exception == exception::OUT_OF_RANGE && leader.is_some_and(Thread::has_left_its_stack));
        let pc = *path.first()?;
        Some(match stop.source {
            _ if stop.exception == exception::ASSERTION => {
                let is_helper =
                    |pc: &&u64| self.code.function_at(**pc).is_some_and(|it| it.name.contains("__assert"));
                let call = *path.iter().find(|pc| !is_helper(pc)).unwrap_or(&pc);
                Event::Assertion {
                    condition: self
                        .code
                        .cubin_at(call)
                        .and_then(|it| it.assertion(call, self.line_of_source())),
                }
            }
            _ if has_overflowed => Event::StackOverflow,
            Source::Trap => Event::Trap,
            Source::DriverCall => Event::InDriver { function: self.driver_function(pc) },
            _ if self.code.function_at(pc).is_none()
                && !self.dump.all(kind::CUBIN).is_empty()
                && path.len() > 1 =>
            {
                Event::BadCall { target: Some(pc) }
            }
            _ if stop.exception == exception::INVALID_PC => Event::BadCall { target: None },
            _ => return None,
        })
    }

    fn threads<'b>(&self, warp: &Warp, listing: Option<&'b Listing>, pc: u64) -> Vec<Thread<'b>>
    where
        'a: 'b,
    {
        let thread = |lane| Thread::new((self.dump, self.host), self.code, listing, (*warp, lane), pc);
        self.dump.lanes(warp).map(thread).collect()
    }

    fn judge(
        &self,
        stop: &Stop,
        threads: &[Thread],
        event: Option<&Event>,
        listing: Option<&Listing>,
        pc: u64,
    ) -> Verdict {
        let warp = blame::Warp { threads, code: self.code, bare: &self.bare, exception: stop.exception };
        let why = match (event, listing) {
            (Some(Event::InDriver { .. }), _)
                if warp.all_active().guilt != (Guilt::Proven { threads: 1 }) =>
            {
                return warp.any_active("they were in the driver's code together".to_owned());
            }
            (Some(Event::BadCall { target: None }) | None, Some(listing)) => {
                match warp.by_machine_code(listing, pc) {
                    Ok(verdict) => return verdict,
                    Err(why) => why,
                }
            }
            (Some(Event::BadCall { target: None }) | None, None) => "that takes the machine code".to_owned(),
            (Some(_), _) => return warp.all_active(),
        };
        let is_access =
            listing.and_then(|it| it.at(pc)).is_none_or(|it| matches!(it.effect(), Effect::Access(_)));
        let by_values =
            (is_access && event.is_none() && stop.source == Source::ErrorPc).then(|| warp.by_values());
        by_values.flatten().unwrap_or_else(|| warp.any_active(why))
    }

    /// Adds the address, and the source's words for it.
    fn name_address(&mut self, thread: &Thread, verdict: &Verdict) {
        let replay = verdict.replay.as_ref();
        let address = replay.and_then(|it| it.address).or(verdict.reach.as_ref().map(|it| it.address));
        let in_source = || {
            let (address, view) = (address?, View::new(thread, self.code, &self.bare));
            let reaches = view.is_at_users_line().then(|| view.statement())??.1;
            reaches.into_iter().find(|it| address.wrapping_sub(it.address) < it.size)
        };
        let reach = verdict.reach.clone().or_else(in_source);
        let in_parameters = || {
            let base = replay?.base?;
            let offset = base.parameter?.checked_sub(self.grid?.parameters_at)? as usize;
            Some(Pointer {
                name: self.arguments.iter().find_map(|it| it.name_of_word(offset))?,
                address: base.pointer,
            })
        };
        let base = reach
            .as_ref()
            .map(|it| Pointer { name: it.pointer.clone(), address: it.base })
            .or_else(in_parameters);
        (self.fault.base, self.fault.expression) = (base, reach.map(|it| it.expression));
        self.fault.address = address.filter(|_| self.fault.thread.is_some());
    }

    fn find_launch_without_warp(&mut self, stop: &Stop) {
        let entry = stop.pc.and_then(|pc| self.code.kernel_at(pc)).map(|kernel| kernel.range.start);
        let grids = self.dump.grids(stop.multiprocessor.device);
        let grids: Vec<Grid> =
            grids.filter(|grid| entry.is_none_or(|entry| entry == grid.entry)).take(2).collect();
        let grid = grids.first().copied().filter(|_| grids.len() == 1);
        self.name_kernel(grid, stop.pc);
        let why = if self.dump.is_partial {
            "is not in what is left of the dump"
        } else {
            "had ended before the dump was written"
        };
        self.fault.facts.push(format!("the guilty warp {why}, so its block, thread and values are unknown"));
        if grid.is_some() {
            self.fault
                .facts
                .push("the launch is the one that ran at the dump, and could be a later one".to_owned());
        }
    }

    fn fault_at(&mut self, stop: &Stop) {
        self.fault.exception = Some(stop.exception).filter(|&it| it != 0);
        self.fault.driver_says = self.dump.sentence(&stop.multiprocessor);
        let warps = stop.warps.iter().filter_map(|warp| Some((*warp, stops::leader(self.dump, warp)?)));
        let warps: Vec<_> = warps.take(MOST_WARPS_TRIED).collect();
        match warps.first() {
            Some((warp, _)) => self.name_kernel(self.dump.grid_of(&warp.block), stop.pc),
            None => self.find_launch_without_warp(stop),
        }
        let Some(pc) = stop.pc else {
            self.fault.facts.push("the GPU has not recorded which instruction failed".to_owned());
            return self.read_values(None);
        };
        let leader = warps.first().map(|&it| Thread::new((self.dump, self.host), self.code, None, it, pc));
        let (path, is_exact) = leader
            .as_ref()
            .map_or((vec![pc], true), |it| thread::path_at(self.dump, self.code, &it.lane, pc));
        self.place(&path);
        let event = self.plain_event(stop, &path, leader.as_ref());
        let shown = if let Some(Event::BadCall { target: Some(_) }) = event { path[1] } else { pc };
        // The source says all that there is to say of an assertion.
        let listing = (!matches!(event, Some(Event::Assertion { .. }))).then(|| self.list(shown)).flatten();
        let listing = listing.as_ref();
        let mut best: Option<(Vec<Thread>, Verdict)> = None;
        for (warp, _) in &warps {
            let threads = self.threads(warp, listing, pc);
            let verdict = self.judge(stop, &threads, event.as_ref(), listing, pc);
            let is_found = !matches!(verdict.guilt, Guilt::InWarp { .. });
            if best.is_none() || is_found {
                best = Some((threads, verdict));
            }
            if is_found {
                break;
            }
        }
        if let Some((threads, verdict)) = &mut best {
            let thread = &threads[verdict.index];
            let (path, is_exact) = thread::path_at(self.dump, self.code, &thread.lane, pc);
            self.place(&path);
            self.mark_callers(pc, is_exact);
            self.name_kernel(thread.memory.grid, stop.pc);
            if verdict.replay.is_none() && event.is_none() {
                verdict.replay = listing.map(|listing| listing.replay(pc, thread));
            }
            self.fault.guilt = verdict.guilt.clone();
            self.fault.thread =
                Some(thread.lane.id).filter(|_| !matches!(verdict.guilt, Guilt::InWarp { .. }));
            self.name_address(thread, verdict);
        } else {
            self.mark_callers(pc, is_exact);
        }
        let (thread, verdict) =
            best.as_ref().map(|(threads, verdict)| (&threads[verdict.index], verdict)).unzip();
        self.read_values(thread);
        self.fault.has_run_on = thread.is_some_and(Thread::has_run_on);
        let flaw = verdict.and_then(|it| it.flaw);
        let instruction = listing.and_then(|it| it.at(shown)).filter(|_| stop.source == Source::ErrorPc);
        self.fault.in_words =
            instruction.filter(|_| event.is_none()).map(|it| it.fault(stop.exception, flaw));
        self.fault.event = event.unwrap_or_else(|| {
            match (instruction.map(|it| it.effect()), blame::flaw(flaw, stop.exception)) {
                (Some(Effect::Access(found)), flaw) => access(found, flaw),
                (Some(_), _) => Event::Instruction,
                (None, gpu::Flaw::Null) => {
                    Event::Access(gpu::Access { flaw: gpu::Flaw::Null, ..gpu::Access::default() })
                }
                (None, _) => Event::Reported,
            }
        });
        if let Some(listing) = listing {
            self.show_instruction(listing, shown, verdict);
        }
        if stop.source == Source::LanePc {
            self.end
                .frames
                .iter_mut()
                .for_each(|frame| frame.guessed = self.fault.event != Event::StackOverflow);
        }
    }

    /// A thread that has returned from the guilty function is somewhere after the call.
    fn mark_callers(&mut self, pc: u64, is_exact: bool) {
        let own = self.code.frames_at(pc).len();
        self.end.frames.iter_mut().skip(own).for_each(|frame| frame.guessed = !is_exact);
    }

    /// Counts the warps that failed at the first stop's line, and merges the others.
    fn count(&mut self, stops: &[Stop]) {
        let line_of = |stop: &Stop| Some(frame::sites(&self.code.stack(&[stop.pc?])));
        let (first, device) = (line_of(&stops[0]), stops[0].multiprocessor.device);
        let (mut blocks, mut others) = (BTreeSet::new(), Gathering::new(self.dump, self.code));
        for (index, stop) in
            stops.iter().enumerate().take(MOST_CROWDS).filter(|(_, it)| it.multiprocessor.device == device)
        {
            if index == 0 || (stop.source == Source::ErrorPc && line_of(stop) == first) {
                self.fault.warps += stop.warps.len() as u64;
                blocks.extend(stop.warps.iter().map(|warp| warp.block.row));
                continue;
            }
            for (warp, lane) in
                stop.warps.iter().filter_map(|warp| Some((*warp, stops::leader(self.dump, warp)?)))
            {
                others.add(
                    warp,
                    lane,
                    self.dump.lanes(&warp).filter(|it| it.is_active).count() as u64,
                    stop.pc,
                    false,
                );
            }
        }
        self.fault.blocks = blocks.len() as u64;
        self.fault.crowds = others.finish().into_iter().map(|it| it.crowd).collect();
    }

    fn running(&mut self, device: u32) {
        let crowds = crowds::of_running(self.dump, self.code, device);
        let Some(first) = crowds.first() else { return };
        let thread =
            Thread::new((self.dump, self.host), self.code, None, (first.warp, first.lane), first.lane.pc);
        self.name_kernel(thread.memory.grid, None);
        self.place(&thread::path_at(self.dump, self.code, &first.lane, first.pc).0);
        self.read_values(Some(&thread));
        (self.fault.event, self.fault.thread) = (Event::Running, Some(first.lane.id));
        (self.fault.warps, self.fault.blocks) = (first.crowd.warps, first.crowd.blocks);
        self.fault.crowds = crowds.into_iter().take(MOST_CROWDS).map(|it| it.crowd).collect();
    }
}

impl Dump {
    fn code_of<'a>(&'a self, observer: &'a Observer, device: u32) -> Code<'a> {
        let cubins = self.all(kind::CUBIN).iter().filter(|cubin| self.device_of(cubin) == device);
        Code::new(observer, cubins.map(|cubin| self.bytes(cubin)))
    }

    /// A sentence on each further device that has failed, or that runs a kernel if none has.
    fn other_devices(
        &self,
        observer: &Observer,
        stops: &[Stop],
        busy: &BTreeSet<u32>,
        first: u32,
    ) -> Vec<String> {
        let sentence = |&device: &u32| {
            let (code, index) = (self.code_of(observer, device), self.device(device).index);
            if stops.is_empty() {
                return Some(format!(
                    "GPU {index} was running {}",
                    code.kernel_name(self.grids(device).next()?.entry)
                ));
            }
            let frames = code.stack(&[stops.iter().find(|stop| stop.multiprocessor.device == device)?.pc?]);
            Some(format!(
                "GPU {index} failed too, at {}",
                frames[frame::user_frame(&frames).unwrap_or(0)].location
            ))
        };
        busy.iter().filter(|&&device| device != first).take(MOST_CROWDS).filter_map(sentence).collect()
    }

    pub fn examine(&self, observer: &Observer, rank: Rank, host: &HostFacts) -> Result<End, DumpError> {
        let stops = stops::find(self);
        let busy: BTreeSet<u32> = match stops.is_empty() {
            true => self
                .multiprocessors()
                .filter(|it| self.warps(*it).next().is_some())
                .map(|it| it.device)
                .collect(),
            false => stops.iter().map(|stop| stop.multiprocessor.device).collect(),
        };
        let nothing =
            || if self.is_partial { DumpError::CutShort { length: self.length() } } else { DumpError::Idle };
        // In a part of a dump, the warp that failed may be among those that are missing.
        let running = busy.first().copied().filter(|_| !self.is_partial);
        let device = stops.first().map(|stop| stop.multiprocessor.device).or(running).ok_or_else(nothing)?;
        let code = self.code_of(observer, device);
        let mut examination = Examination {
            dump: self,
            host,
            code: &code,
            bare: Target::without_memory(&observer.context, Vec::new(), ""),
            end: End::default(),
            fault: GpuFault { device: self.device(device), ..GpuFault::default() },
            grid: None,
            arguments: Vec::new(),
        };
        match stops.first() {
            Some(stop) => {
                examination.fault_at(stop);
                examination.count(&stops);
            }
            None => examination.running(device),
        }
        let Examination { end, mut fault, .. } = examination;
        if stops.is_empty() && fault.crowds.is_empty() {
            return Err(nothing());
        }
        fault.facts.extend(self.other_devices(observer, &stops, &busy, device));
        Ok(End {
            ranks: rank.into(),
            // That is how the driver ends a process once it has written the dump.
            ending: Ending::Signalled { signal: Signal::ABRT, sender: Sender::Itself },
            program: host.program.clone(),
            caveats: self.flaws.iter().map(|flaw| format!("the GPU dump {flaw}")).collect(),
            gpu: Some(Box::new(fault)),
            ..end
        })
    }
}
