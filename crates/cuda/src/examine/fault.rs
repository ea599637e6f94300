//! Examines the stop that is told: its instruction, its guilty thread, and the warps that failed with it.

use std::collections::BTreeSet;

use rankscope_model::frame;
use rankscope_model::gpu::{self, Event, Guilt, Pointer};
use rankscope_sass::{Disassembler, Effect, Instruction, Listing, Replay};

use super::{Examination, MOST_CROWDS, event};
use crate::blame::{Suspects, Verdict};
use crate::crowds::Gathering;
use crate::dump::{Grid, Lane, Warp};
use crate::stops::{self, Source, Stop};
use crate::thread::Thread;
use crate::values::View;
use crate::{assertion, contrast};

/// Where one warp does not tell which of its threads did it, the next may.
const MOST_WARPS_TRIED: usize = 4;
/// How many instructions are listed on each side of the guilty one.
const NEIGHBOURS: usize = 4;

/// What is known of a stop before any thread is judged.
struct Case<'a> {
    stop: &'a Stop,
    pc: u64,
    event: Option<Event>,
    listing: Option<&'a Listing>,
}

impl<'a> Examination<'a> {
    fn led_warps(&self, stop: &Stop) -> impl Iterator<Item = (Warp, Lane)> {
        stop.warps.iter().filter_map(|warp| Some((*warp, stops::leader(self.dump, warp)?)))
    }

    fn find_launch_without_warp(&mut self, stop: &Stop) {
        let entry =
            stop.pc(self.code).and_then(|pc| self.code.kernel_at(pc)).map(|kernel| kernel.range.start);
        let may_be_it = |grid: &Grid| entry.is_none_or(|entry| entry == grid.entry);
        let grids: Vec<Grid> =
            self.dump.grids(stop.multiprocessor.device).filter(may_be_it).take(2).collect();
        let grid = grids.first().copied().filter(|_| grids.len() == 1);
        self.name_kernel(grid, stop.pc(self.code));
        let why = match self.dump.is_partial {
            true => "is not in what is left of the dump",
            false => "had ended before the dump was written",
        };
        self.fault.facts.push(format!("the guilty warp {why}, so its block, thread and values are unknown"));
        let doubt = "the launch is the one that ran at the dump, and could be a later one";
        self.fault.facts.extend(grid.filter(|_| !self.dump.is_partial).map(|_| doubt.to_owned()));
    }

    fn list(&mut self, pc: u64) -> Option<Listing> {
        let cubin = self.code.cubin_at(pc)?;
        let listing = Disassembler::find().and_then(|it| it.list(cubin.bytes, pc));
        listing.map_err(|why| self.fault.no_listing = Some(why.to_string())).ok()
    }

    /// Fills in what the debug info and the source have not told of an assertion: its text, and
    /// its file and line, which are returned.
    fn read_assertion(&self, condition: &mut Option<String>, call: u64) -> Option<(String, u32)> {
        let has_lines = self.end.frames.iter().any(|frame| frame.location.line.is_some());
        let read = || {
            let cubin = self.code.cubin_at(call).filter(|_| condition.is_none() || !has_lines)?;
            assertion::arguments(cubin, &Disassembler::find().ok()?.list(cubin.bytes, call).ok()?, call)
        };
        let found = read().unwrap_or_default();
        *condition = condition.take().or(found.condition);
        found.place.filter(|_| !has_lines)
    }

    fn show_instruction(&mut self, listing: &Listing, pc: u64, replay: Option<&Replay>) {
        let start = self.code.function_at(pc).map_or(0, |function| function.range.start);
        let line = |it: &Instruction| {
            let offset = it.address.checked_sub(start)?;
            Some(gpu::Instruction { offset, text: it.text.clone(), guilty: it.address == pc })
        };
        self.fault.instructions = listing.around(pc, NEIGHBOURS).iter().filter_map(line).collect();
        let meanings = listing.at(pc).into_iter().flat_map(|it| it.explain(replay));
        self.fault.explanation =
            meanings.map(|it| gpu::Meaning { part: it.part, meaning: it.meaning }).collect();
    }

    fn judge(&self, case: &Case, threads: &[Thread]) -> Verdict {
        let suspects =
            Suspects { threads, code: self.code, bare: self.bare, exception: case.stop.usual_exception() };
        match case.event {
            None | Some(Event::BadCall { target: None }) => {}
            Some(Event::InDriver { .. }) if suspects.active().len() > 1 => {
                return suspects.any_active("they were in the driver's code together".to_owned());
            }
            Some(_) => return suspects.all_active(),
        }
        let why = match case.listing.map(|listing| suspects.by_machine_code(listing, case.pc)) {
            Some(Ok(verdict)) => return verdict,
            Some(Err(why)) => why,
            None => "that takes the machine code".to_owned(),
        };
        let effect = case.listing.and_then(|it| it.at(case.pc)).map(Instruction::effect);
        let may_be_access = effect.is_none_or(|it| matches!(it, Effect::Access(_)))
            && case.event.is_none()
            && case.stop.source == Source::ErrorPc;
        let verdict = may_be_access.then(|| suspects.by_values()).flatten();
        let verdict = verdict.unwrap_or_else(|| suspects.any_active(why));
        Verdict { replay: case.listing.map(|it| it.replay(case.pc, &threads[verdict.index])), ..verdict }
    }

    /// The threads of a guilty warp, and which of them did it.
    fn culprit<'b>(&self, case: &Case<'b>) -> Option<(Vec<Thread<'b>>, Verdict)>
    where
        'a: 'b,
    {
        let mut verdicts = self.led_warps(case.stop).take(MOST_WARPS_TRIED).map(|(warp, _)| {
            let thread = |lane| self.thread(warp, lane, case.listing, case.pc);
            let threads: Vec<Thread> = self.dump.lanes(&warp).map(thread).collect();
            let verdict = self.judge(case, &threads);
            (threads, verdict)
        });
        let first = verdicts.next()?;
        let better = if first.1.names_a_thread() { None } else { verdicts.find(|it| it.1.names_a_thread()) };
        Some(better.unwrap_or(first))
    }

    /// Adds the address, and the source's words for it.
    fn name_address(&mut self, thread: &Thread, verdict: &Verdict) {
        let replay = verdict.replay.as_ref();
        let address = replay.and_then(|it| it.address).or(verdict.reach.as_ref().map(|it| it.address));
        let view = View::new(thread, self.code, self.bare);
        let reaches = view.settled_statement().map(|(_, reaches)| reaches).unwrap_or_default();
        let in_source = || {
            reaches.iter().find(|it| address.is_some_and(|at| at.wrapping_sub(it.address) < it.size)).cloned()
        };
        let in_parameters = || {
            let base = replay?.base?;
            let offset = base.parameter?.checked_sub(self.grid?.parameters_at)? as usize;
            let name = self.arguments.iter().find_map(|it| it.name_of_word(offset))?;
            Some(Pointer { name, address: base.pointer })
        };
        // Of two accesses on one line, the values may have pointed to the other.
        let reach = verdict.reach.clone().filter(|it| address == Some(it.address)).or_else(in_source);
        let pointer = reach.as_ref().map(|it| Pointer { name: it.pointer.clone(), address: it.base });
        self.fault.base = pointer.or_else(in_parameters);
        self.fault.expression = reach.map(|it| it.expression);
        self.fault.address = address.filter(|_| verdict.names_a_thread());
        // The host may know one of the line's pointers for its own, or for one that was freed.
        for reach in reaches.into_iter().filter(|it| address.is_none() && it.base != 0) {
            if self.fault.pointers.iter().all(|known| known.address != reach.base) {
                self.fault.pointers.push(Pointer { name: reach.pointer, address: reach.base });
            }
        }
    }

    fn accuse(&mut self, thread: &Thread, verdict: &Verdict, pc: u64) {
        self.name_kernel(thread.memory.grid, Some(pc));
        self.place(Some(&thread.lane), pc);
        if self.end.frames.iter().any(|frame| frame.guessed) {
            let now = self.code.stack(&[thread.lane.pc]).swap_remove(0).location;
            self.fault.facts.push(format!(
                "the warp had left the function by the dump and was at {now}, so the callers are inferred"
            ));
        }
        self.name_address(thread, verdict);
        self.fault.guilt = verdict.guilt.clone();
        self.fault.thread = verdict.names_a_thread().then_some(thread.lane.id);
        self.fault.has_run_on = thread.has_run_on();
    }

    /// Notes the values in which the only guilty thread of a warp differs from those that ran with it.
    fn contrast(&mut self, threads: &[Thread], verdict: &Verdict) {
        let own = threads[verdict.index].lane;
        let is_alone = matches!(verdict.guilt, Guilt::Proven { threads: 1 } | Guilt::Likely { .. });
        let is_peer = |it: &&Thread| it.lane.is_active && it.lane.pc == own.pc && it.lane.row != own.row;
        let peers = threads.iter().filter(|_| is_alone && self.fault.has_thread_values).filter(is_peer);
        let views: Vec<View> = peers.map(|thread| View::new(thread, self.code, self.bare)).collect();
        let own = View::new(&threads[verdict.index], self.code, self.bare);
        for variable in self.end.readings.variables.iter_mut().filter(|it| it.note.is_none()) {
            let others: Option<Vec<String>> = views.iter().map(|view| view.settled(&variable.name)).collect();
            let values = own.settled(&variable.name).zip(others);
            variable.note = values.and_then(|(own, others)| contrast::note(&own, &others));
        }
    }

    fn failed_at(&mut self, stop: &Stop, leader: Option<(Warp, Lane)>, pc: u64) {
        let path = self.place(leader.as_ref().map(|(_, lane)| lane), pc);
        let leader = leader.map(|(warp, lane)| self.thread(warp, lane, None, pc));
        let mut event = self.plain_event(stop, &path, leader.as_ref());
        let shown = if let Some(Event::BadCall { target: Some(_) }) = event { path[1] } else { pc };
        let asserted_at = match &mut event {
            Some(Event::Assertion { condition }) => self.read_assertion(condition, pc),
            _ => None,
        };
        // Where the driver's code has failed, the call to it tells nothing.
        let listing = (stop.source != Source::DriverCall).then(|| self.list(shown)).flatten();
        let culprit = self.culprit(&Case { stop, pc, event: event.clone(), listing: listing.as_ref() });
        let (thread, verdict) = culprit.as_ref().map(|(threads, it)| (&threads[it.index], it)).unzip();
        if let Some((thread, verdict)) = thread.zip(verdict) {
            self.accuse(thread, verdict, pc);
        }
        self.read_values(thread);
        if let Some((threads, verdict)) = &culprit {
            self.contrast(threads, verdict);
        }
        if let Some(listing) = &listing {
            let replay = verdict.filter(|it| it.names_a_thread()).and_then(|it| it.replay.as_ref());
            self.show_instruction(listing, shown, replay);
        }
        self.fault.event = event.unwrap_or_else(|| {
            let instruction =
                listing.as_ref().and_then(|it| it.at(pc)).filter(|_| stop.source == Source::ErrorPc);
            let flaw = verdict.and_then(|it| it.flaw);
            self.fault.in_words = instruction.map(|it| it.fault(stop.usual_exception(), flaw));
            event::of_instruction(instruction, flaw, stop.usual_exception())
        });
        if let Some(((file, line), frame)) = asserted_at.zip(self.end.frames.first_mut()) {
            let location = &mut frame.location;
            (location.file, location.line, location.function_offset) = (Some(file), Some(line), None);
        }
        if stop.source == Source::LanePc && self.fault.event == Event::Reported {
            self.end.frames.iter_mut().for_each(|frame| frame.guessed = true);
        }
    }

    /// Counts the warps that failed at the line of `first`, and merges the others.
    fn count(&mut self, first: &Stop, others: &[Stop]) {
        let line_of = |stop: &Stop| Some(frame::sites(&self.code.stack(&[stop.pc(self.code)?])));
        let (line, mut warps) = (line_of(first), first.warps.clone());
        let mut elsewhere = Gathering::new(self.dump, self.code);
        let on_device = others.iter().filter(|it| it.multiprocessor.device == first.multiprocessor.device);
        for stop in on_device.take(MOST_CROWDS) {
            if stop.source == Source::ErrorPc && line_of(stop) == line {
                warps.extend(&stop.warps);
                continue;
            }
            for (warp, lane) in self.led_warps(stop) {
                let threads = self.dump.lanes(&warp).filter(|it| it.is_active).count();
                elsewhere.add(warp, lane, threads as u64, stop.pc(self.code), false);
            }
        }
        let blocks: BTreeSet<_> = warps.iter().map(|warp| warp.block.row).collect();
        (self.fault.warps, self.fault.blocks) = (warps.len() as u64, blocks.len() as u64);
        self.fault.crowds = elsewhere.finish().into_iter().take(MOST_CROWDS).map(|it| it.crowd).collect();
    }

    pub(super) fn failed(&mut self, stop: &Stop, others: &[Stop]) {
        self.fault.exception = Some(stop.exception).filter(|&it| it != 0);
        self.fault.driver_says = self.dump.sentence(&stop.multiprocessor);
        let leader = self.led_warps(stop).next();
        if leader.is_none() {
            self.find_launch_without_warp(stop);
        }
        match stop.pc(self.code) {
            Some(pc) => self.failed_at(stop, leader, pc),
            None => {
                self.fault.facts.push("the GPU has not recorded which instruction failed".to_owned());
                self.read_values(None);
            }
        }
        self.count(stop, others);
    }
}
