//! From a dump to the end of a rank.

mod event;
mod fault;

use std::collections::BTreeSet;

use rankscope_inspect::Target;
use rankscope_model::end::{End, Ending, Sender};
use rankscope_model::gpu::{Event, GpuFault, Guilt, Kernel};
use rankscope_model::report::Variable;
use rankscope_model::{Rank, Signal, frame};
use rankscope_observe::Observer;
use rankscope_sass::Listing;

use crate::arguments::{self, Argument};
use crate::code::Code;
use crate::dump::{Dump, Grid, Lane, Warp, kind};
use crate::stops::{self, Stop};
use crate::thread::{self, Thread};
use crate::values::View;
use crate::{DumpError, HostFacts, crowds, occupancy};

const MOST_CROWDS: usize = 32;
const MOST_ARGUMENTS_SHOWN: usize = 8;
const MOST_DEVICES: usize = 16;

/// Of one device. It fills in `end` and `fault`.
struct Examination<'a> {
    dump: &'a Dump,
    host: &'a HostFacts,
    code: &'a Code<'a>,
    /// Stands in for code without debug info.
    bare: &'a Target,
    end: End,
    fault: GpuFault,
    grid: Option<Grid>,
    arguments: Vec<Argument<'a>>,
}

impl<'a> Examination<'a> {
    fn thread<'b>(&self, warp: Warp, lane: Lane, listing: Option<&'b Listing>, pc: u64) -> Thread<'b>
    where
        'a: 'b,
    {
        Thread::new((self.dump, self.host), self.code, listing, (warp, lane), pc)
    }

    /// That of the grid, or else the one that has `pc`.
    fn name_kernel(&mut self, grid: Option<Grid>, pc: Option<u64>) {
        let entry = grid.map(|grid| grid.entry).or(pc);
        let Some(kernel) = entry.and_then(|pc| self.code.kernel_at(pc)) else { return };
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

    /// Sets the stack and the source to those of `lane` when it was at `pc`. Returns the stack's addresses.
    fn place(&mut self, lane: Option<&Lane>, pc: u64) -> Vec<u64> {
        let (path, is_exact) =
            lane.map_or((vec![pc], true), |lane| thread::path_at(self.dump, self.code, lane, pc));
        // A thread that has returned from the function is somewhere after the calls that led there.
        let chain = self.grid.filter(|_| !is_exact).and_then(|grid| self.code.only_chain(pc, grid.entry));
        let path = chain.unwrap_or(path);
        self.end.frames = self.code.stack(&path);
        let callers = self.end.frames.iter_mut().skip(self.code.frames_at(pc).len());
        callers.for_each(|frame| frame.guessed = !is_exact);
        let shown = frame::user_frame(&self.end.frames).map(|index| &self.end.frames[index].location);
        let line_at = |&pc: &u64| {
            let (_, source) =
                self.code.frames_at(pc).into_iter().find(|(it, _)| Some(&it.location) == shown)?;
            self.code.excerpt(pc, source.line?)
        };
        self.end.source = path.iter().take(thread::MOST_UNWOUND).find_map(line_at);
        path
    }

    fn read_values(&mut self, thread: Option<&Thread>) {
        let view = thread.map(|thread| View::new(thread, self.code, self.bare));
        let passed: Vec<Variable> = self.arguments.iter().filter_map(Argument::variable).collect();
        let described = view.as_ref().filter(|view| view.has_variables());
        let mut variables = described
            .map_or_else(|| passed.iter().take(MOST_ARGUMENTS_SHOWN).cloned().collect(), View::unasked);
        let print = |name: &String| {
            let gone = || Variable {
                name: name.clone(),
                value: "<the thread is not in the dump>".to_owned(),
                note: None,
            };
            view.as_ref().map_or_else(gone, |view| view.print(name))
        };
        let prints = &self.code.observer.prints;
        variables.retain(|variable| !prints.contains(&variable.name));
        variables.extend(prints.iter().map(print));
        let has_value = |variable: &Variable| !variable.value.starts_with('<');
        self.fault.has_thread_values = variables.iter().any(|it| has_value(it) && !passed.contains(it));
        // In another function, the same name is another variable.
        if described.is_none_or(View::is_in_kernel) {
            for variable in variables.iter_mut().filter(|it| !has_value(it)) {
                *variable = passed.iter().find(|it| it.name == variable.name).unwrap_or(variable).clone();
            }
        }
        self.end.readings.variables = variables;
    }

    fn map_blocks(&mut self, stops: &[Stop], device: u32) {
        let on_device = stops.iter().filter(|stop| stop.multiprocessor.device == device);
        let failed: Vec<Warp> = on_device.flat_map(|stop| &stop.warps).copied().collect();
        let in_warp = if let Guilt::InWarp { first, .. } = self.fault.guilt { Some(first) } else { None };
        let map = |(grid, shown)| occupancy::of(self.dump, self.code, &grid, device, &failed, shown);
        self.fault.occupancy = self.grid.zip(self.fault.thread.or(in_warp)).map(map);
    }

    fn running(&mut self, device: u32) {
        let crowds = crowds::of_running(self.dump, self.code, device);
        let Some(first) = crowds.first() else { return };
        let thread = self.thread(first.warp, first.lane, None, first.lane.pc);
        self.name_kernel(thread.memory.grid, None);
        self.place(Some(&first.lane), first.pc);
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

    /// Those that have failed or, if none has, those that run a kernel.
    fn telling_devices(&self, stops: &[Stop]) -> BTreeSet<u32> {
        // In a part of a dump, the warp that failed may be among those that are missing.
        if !stops.is_empty() || self.is_partial {
            return stops.iter().map(|stop| stop.multiprocessor.device).collect();
        }
        self.multiprocessors().filter(|it| self.warps(*it).next().is_some()).map(|it| it.device).collect()
    }

    fn sentence_on(&self, observer: &Observer, device: u32, stops: &[Stop]) -> Option<String> {
        let (code, index) = (self.code_of(observer, device), self.device(device).index);
        let Some(stop) = stops.iter().find(|stop| stop.multiprocessor.device == device) else {
            return Some(format!(
                "GPU {index} was running {}",
                code.kernel_name(self.grids(device).next()?.entry)
            ));
        };
        let frames = code.stack(&[stop.pc(&code)?]);
        Some(format!(
            "GPU {index} failed too, at {}",
            frames[frame::user_frame(&frames).unwrap_or(0)].location
        ))
    }

    pub fn examine(&self, observer: &Observer, rank: Rank, host: &HostFacts) -> Result<End, DumpError> {
        let stops = stops::find(self);
        let devices = self.telling_devices(&stops);
        let nothing =
            if self.is_partial { DumpError::CutShort { length: self.length() } } else { DumpError::Idle };
        let Some(device) = stops.first().map(|it| it.multiprocessor.device).or(devices.first().copied())
        else {
            return Err(nothing);
        };
        let mut examination = Examination {
            dump: self,
            host,
            code: &self.code_of(observer, device),
            bare: &Target::without_memory(&observer.context, Vec::new(), ""),
            end: End::default(),
            fault: GpuFault { device: self.device(device), ..GpuFault::default() },
            grid: None,
            arguments: Vec::new(),
        };
        match stops.split_first() {
            Some((stop, others)) => examination.failed(stop, others),
            None => examination.running(device),
        }
        examination.map_blocks(&stops, device);
        let Examination { end, mut fault, .. } = examination;
        if stops.is_empty() && fault.crowds.is_empty() {
            return Err(nothing);
        }
        let others = devices.into_iter().filter(|&other| other != device).take(MOST_DEVICES);
        fault.facts.extend(others.filter_map(|other| self.sentence_on(observer, other, &stops)));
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
