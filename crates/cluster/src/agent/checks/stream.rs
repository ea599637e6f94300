//! One rank's events and sites, which outlive its process.

use std::collections::HashMap;
use std::mem::offset_of;
use std::os::unix::fs::FileExt;

use bytemuck::Pod;
use rankscope_control::Pid;
use rankscope_inspect::{Registers, Stack, Target, ThreadState};
use rankscope_model::misuse::Place;
use rankscope_observe::checks::{
    FrameRegisters, frame_chain, global_around, is_array_temporary, local_around,
};
use rankscope_observe::{Observer, Thread};
use rankscope_record::check::{Extent, Held, RING_WORDS, SITES, ScriptLayout, StackFrame};
use rankscope_record::layout::{Record, Trace};

use super::super::processes::{Id, Process};
use super::super::record::RecordFile;

pub struct Stream {
    /// `None` once the process is dead.
    pub process: Option<Id>,
    pub record: RecordFile,
    /// Its events are damaged, or the probe has stopped checking.
    pub is_cut: bool,
    /// How many words have been copied for the root. `None` after a gap.
    pub copied: Option<u64>,
    copied_sites: u16,
    script_sites: Vec<u16>,
    pid: Pid,
    program: String,
    folder: String,
    consumed: u64,
    /// For naming addresses, with the number of modules that the record had then.
    remains: Option<(u32, Target)>,
    places: HashMap<u16, Place>,
}

fn registers(StackFrame { address, sp, fp, top }: StackFrame) -> FrameRegisters {
    FrameRegisters { address, sp, fp, top }
}

impl Stream {
    pub fn new(id: Id, process: &Process) -> Option<Self> {
        Some(Self {
            process: Some(id),
            record: RecordFile(
                process.record.as_ref()?.0.try_clone().ok()?,
                process.record.as_ref()?.1.clone(),
            ),
            is_cut: false,
            copied: Some(0),
            copied_sites: 0,
            script_sites: Vec::new(),
            pid: process.pid(),
            program: process.program.clone(),
            folder: process.folder.clone(),
            consumed: 0,
            remains: None,
            places: HashMap::new(),
        })
    }

    fn read<T: Pod>(&self, offset: usize) -> T {
        self.record.read(offset, 1)[0]
    }

    /// If it fails, the probe runs out of room, and says so.
    fn write<T: Pod>(&self, offset: usize, value: &T) {
        let _ = self.record.0.write_all_at(bytemuck::bytes_of(value), offset as u64);
    }

    /// Takes the new events out of the ring.
    pub fn drain(&mut self, words: &mut Vec<u64>) {
        words.clear();
        if self.is_cut {
            return;
        }
        let was_cut = self.read::<u64>(offset_of!(Record, check.is_cut)) != 0;
        // The kernel may copy a word in pieces, while the probe changes it.
        let written = || self.read::<u64>(offset_of!(Record, check.written));
        let Some(written) = (0..16).find_map(|_| Some(written()).filter(|it| *it == written())) else {
            return;
        };
        let length = written.wrapping_sub(self.consumed);
        self.is_cut = was_cut || length > RING_WORDS as u64;
        if length == 0 || length > RING_WORDS as u64 {
            return;
        }
        words.resize(length as usize, 0);
        let start = self.consumed as usize % RING_WORDS;
        let (before, after) = words.split_at_mut((length as usize).min(RING_WORDS - start));
        for (part, at) in [(before, start), (after, 0)] {
            let offset = offset_of!(Record, check.ring) + 8 * at;
            self.is_cut |=
                self.record.0.read_exact_at(bytemuck::cast_slice_mut(part), offset as u64).is_err();
        }
        self.consumed = written;
        self.write(offset_of!(Record, check.consumed), &written);
    }

    fn remains(&mut self, observer: &Observer) -> &Target {
        let modules = self.read::<u32>(offset_of!(Record, head.module_count));
        self.remains.take_if(|it| it.0 != modules);
        let new = || (modules, self.record.remains(&observer.context, &self.program, &self.folder));
        &self.remains.get_or_insert_with(new).1
    }

    fn trace(&self, site: u16) -> Option<Trace> {
        let index = usize::from(site).checked_sub(1).filter(|&index| index < SITES)?;
        Some(self.read(offset_of!(Record, check.sites) + size_of::<Trace>() * index))
    }

    pub fn place(&mut self, observer: &Observer, site: u16) -> Place {
        if !self.places.contains_key(&site)
            && let Some(trace) = self.trace(site)
        {
            let target = self.remains(observer);
            let stack = Stack::of_addresses(target, trace.addresses());
            let place = Place { frames: stack.frames(), source: observer.excerpt(target, &stack) };
            self.places.insert(site, place);
        }
        self.places.get(&site).cloned().unwrap_or_default()
    }

    /// Of the sites that have been added since the last call. A script's are known only from their events.
    pub fn new_places(&mut self, observer: &Observer) -> Vec<(u16, Place)> {
        let count = self.read::<u64>(offset_of!(Record, check.site_count)).min(SITES as u64) as u16;
        let mut sites = Vec::from_iter(std::mem::replace(&mut self.copied_sites, count) + 1..=count);
        sites.append(&mut self.script_sites);
        sites.into_iter().map(|site| (site, self.place(observer, site))).collect()
    }

    /// The variable that the buffer overruns, and its bytes from the buffer's start on.
    pub fn measure(&mut self, observer: &Observer, extent: &Extent) -> Option<(String, u64)> {
        let (target, frame) = (self.remains(observer), registers(extent.frame));
        let variable = match frame.address {
            0 => global_around(target, extent.start)?,
            _ => local_around(target, frame, extent.start)?,
        };
        let overruns = extent.first_end <= variable.end && extent.end > variable.room_end;
        overruns.then(|| (variable.name, variable.end - extent.start))
    }

    /// A caller's temporary lasts until the function returns, so only the call's own frame counts.
    pub fn is_temporary(&mut self, observer: &Observer, site: u16, extent: &Extent) -> bool {
        extent.is_kept != 0
            && extent.frame.address != 0
            && self.trace(site).is_some_and(|trace| trace.addresses[0] == extent.frame.address)
            && is_array_temporary(self.remains(observer), registers(extent.frame), extent.start..extent.end)
    }

    pub fn tell_script_layout(&self, observer: &Observer) -> Option<()> {
        let chain = frame_chain(&self.pid.target(&observer.context)?)?;
        let (previous, code, instruction) = (chain.previous, chain.code, chain.instruction);
        let mut layout = ScriptLayout { previous, code, instruction, ..ScriptLayout::default() };
        layout.to_frame.get_mut(..chain.to_frame.len())?.copy_from_slice(&chain.to_frame);
        layout.hops = chain.to_frame.len() as u64;
        self.write(offset_of!(Record, check.script), &layout);
        Some(())
    }

    /// The thread must still be waiting.
    pub fn read_script(&mut self, observer: &Observer, site: u16, held: &Held) -> Option<()> {
        let state = ThreadState {
            tid: held.tid as i32,
            registers: Registers::from_signal_context(&held.registers).preserved(),
            thread_pointer: Some(held.thread_pointer),
            ..Default::default()
        };
        let target = self.pid.target(&observer.context).filter(|_| self.process.is_some())?;
        let stack = Thread::new(&target, state, held.tid as i32 == self.pid.0).stack;
        let mut frames = stack.frames();
        frames.truncate(rankscope_record::layout::TRACE_DEPTH);
        self.script_sites.push(site);
        self.places.insert(site, Place { frames, source: observer.excerpt(&target, &stack) });
        Some(())
    }
}
