//! Answers questions about suspended GPUs.

use std::collections::BTreeMap;

use rankscope_cuda::cubin::INSTRUCTION_SIZE;
use rankscope_cuda::indices;
use rankscope_debug::*;
use rankscope_model::gpu::Dim;
use rankscope_sass::{Disassembler, Register};
use rankscope_values::DeviceThread;

use crate::debugger::{Debugger, Focus};
use crate::driver::{LANES, Warp};
use crate::gpus::Who;
use crate::thread::Thread;
use crate::view::{NO_KERNEL, View};
use crate::{lists, places};

fn registers(view: &View, frame: u32, with_uniform: bool) -> Answer {
    let (physical, pc) = view.machine_frame(frame)?;
    let code = &view.thread.gpus.code;
    let used = code.cubin_at(pc).zip(code.function_at(view.thread.gpus.grid(&view.thread.warp).entry));
    let count = used.and_then(|(cubin, kernel)| cubin.register_count(&kernel)).unwrap_or(255);
    let uniform = (0..63).map(Register::Uniform).chain((0..7).map(Register::UniformPredicate));
    let all = (0..count).map(Register::General).chain((0..7).map(Register::Predicate));
    let names = all.chain(uniform.filter(|_| with_uniform)).map(|it| it.to_string());
    let shown = |name: String| {
        let bytes = view.thread.machine_register(physical, &name.to_lowercase())?.ok()?;
        let number = bytes.iter().rfold(0, |sum: u64, &byte| sum << 8 | u64::from(byte));
        let (type_name, text) = match bytes.len() {
            1 => ("bool", (number != 0).to_string()),
            4 => ("unsigned int", format!("{number:#x} ({})", number as i32)),
            _ => ("void *", format!("{number:#x}")),
        };
        Some(Shown {
            expression: format!("${name}"),
            name,
            type_name: type_name.into(),
            text,
            ..Shown::default()
        })
    };
    Ok(Reply::Values(std::iter::once("pc".to_owned()).chain(names).filter_map(shown).collect()))
}

/// Those of the function at `address`.
fn instructions(view: &View, address: u64, current: u64) -> Result<Vec<Instruction>, Refusal> {
    let code = &view.thread.gpus.code;
    let found = code.cubin_at(address).zip(code.function_at(address));
    let (cubin, function) =
        found.ok_or_else(|| Refusal::because(format!("there is no GPU code at {address:#x}")))?;
    let listing =
        Disassembler::find().and_then(|it| it.list(cubin.bytes, address)).map_err(Refusal::because)?;
    let describe = |it: &rankscope_sass::Instruction| {
        let parts = it.explain(None).into_iter().map(|it| format!("{}: {}", it.part, it.meaning));
        let mut location = places::location(code, it.address);
        location.function_offset = Some(it.address - function.range.start);
        Instruction {
            address: it.address,
            bytes: cubin.instruction_at(it.address).map(|it| it.0.to_vec()).unwrap_or_default(),
            text: it.text.clone(),
            location,
            is_current: it.address == current,
            explanation: parts
                .reduce(|first, second| format!("{first}; {second}"))
                .filter(|_| it.address == current),
        }
    };
    Ok(listing
        .instructions()
        .iter()
        .filter(|it| function.range.contains(&it.address))
        .map(describe)
        .collect())
}

fn coordinates_text(wanted: &Coordinates) -> String {
    let parts = [
        ("device", wanted.device.map(|it| it.to_string())),
        ("kernel", wanted.kernel.map(|it| it.to_string())),
        ("block", wanted.block.map(|it| it.to_string())),
        ("thread", wanted.thread.map(|it| it.to_string())),
        ("warp", wanted.warp.map(|it| it.to_string())),
        ("lane", wanted.lane.map(|it| it.to_string())),
    ];
    parts
        .into_iter()
        .filter_map(|(name, value)| Some(format!("{name} {}", value?)))
        .collect::<Vec<_>>()
        .join(" ")
}

impl Debugger {
    pub fn answer(&mut self, frame: Option<u32>, query: &Query) -> Answer {
        match query {
            Query::Gpu(GpuQuery::List(what)) => {
                return lists::table(&self.gpus, self.focus.map(|it| it.who), *what);
            }
            Query::Gpu(GpuQuery::Focus(wanted)) => {
                self.focus = Some(self.find(wanted)?);
                return self
                    .answer(None, &Query::Select(Selection::Frame(self.view()?.users_frame().0 as u32)));
            }
            _ => {}
        }
        let (view, mut selected) = (self.view()?, self.focus.map_or(0, |it| it.frame));
        let asked = frame.unwrap_or(selected);
        let answer = match query {
            Query::Gpu(GpuQuery::Across { expression, extent }) => {
                self.across(&view, asked, expression, *extent)
            }
            Query::Variables(which @ (Which::Registers | Which::AllRegisters)) => {
                registers(&view, asked, *which == Which::AllRegisters)
            }
            Query::Disassemble(spot) => {
                let (code, pc) = (&self.gpus.code, view.machine_frame(asked)?.1);
                let address = spot.as_ref().map_or(Ok(pc), |spot| {
                    let mut found =
                        self.gpus.modules().flat_map(|(_, it)| places::find(code, &it.cubin, spot));
                    found.next().ok_or_else(|| {
                        Refusal::NoSuchSpot(format!("{spot} is not in the GPU code that is loaded"))
                    })
                });
                instructions(&view, address?, pc).map(Reply::Instructions)
            }
            Query::InstructionsAt { address, skip, count } => {
                let first = address.saturating_add_signed(skip.saturating_mul(INSTRUCTION_SIZE as i64));
                let end = first.saturating_add(u64::from(*count) * INSTRUCTION_SIZE);
                let mut all = instructions(&view, *address, view.machine_frame(asked)?.1)?;
                all.retain(|it| (first..end).contains(&it.address));
                Ok(Reply::Instructions(all))
            }
            _ => view.ask(&mut selected, frame, query),
        };
        drop(view);
        self.focus.iter_mut().for_each(|focus| focus.frame = selected);
        answer
    }

    fn find(&self, wanted: &Coordinates) -> Result<Focus, Refusal> {
        let old = self.focus.ok_or(Refusal::because(NO_KERNEL))?.who;
        fn fits<T: PartialEq>(wanted: Option<T>, own: T) -> bool {
            wanted.is_none_or(|it| it == own)
        }
        let is_in_block = |it: &&std::rc::Rc<Warp>| {
            fits(wanted.device, it.slot.device)
                && fits(wanted.kernel, it.grid)
                && fits(wanted.block, it.block)
        };
        let lanes = self.gpus.warps().iter().filter(is_in_block).flat_map(|warp| {
            let size = self.gpus.grid(warp).block_size;
            let is_it = move |it: &Who| {
                let warp = indices::position(it.id.thread, size) / u64::from(LANES);
                fits(wanted.thread, it.id.thread)
                    && fits(wanted.lane, it.lane)
                    && fits(wanted.warp.map(u64::from), warp)
            };
            warp.valid_lanes().map(|lane| warp.who(lane)).filter(is_it)
        });
        let distance = |it: &Who| {
            let is_elsewhere =
                (it.slot.device != old.slot.device, it.grid != old.grid, it.id.block != old.id.block);
            (is_elsewhere, it.id.thread != old.id.thread, it.slot != old.slot, it.lane != old.lane)
        };
        let who = lanes.min_by_key(distance).ok_or_else(|| {
            Refusal::because(format!(
                "{} is not on the GPU now: it has ended, has not started, or does not exist; \
                 `info cuda threads` lists what is",
                coordinates_text(wanted)
            ))
        })?;
        Ok(self.focus.filter(|_| who == old).unwrap_or(Focus { who, hidden: 0, frame: 0 }))
    }

    fn across(&self, own: &View, frame: u32, expression: &str, extent: Extent) -> Answer {
        let query = Query::print(expression, None);
        own.ask(&mut 0, Some(frame), &query)?;
        let (me, frames) = (own.thread.warp.who(own.thread.lane), own.frames());
        let (function, from_outside) = (frames[frame as usize].function(), frames.len() - frame as usize);
        let is_chosen =
            |it: &Warp| if extent == Extent::Warp { it.slot == me.slot } else { it.is_in_block_of(&me) };
        let mut groups = BTreeMap::<(String, String), Vec<Dim>>::new();
        for warp in self.gpus.warps().iter().filter(|it| is_chosen(it)) {
            for lane in warp.valid_lanes() {
                let view = View::new(Thread::new(&self.gpus, warp.clone(), lane), 0);
                let theirs = view.frames();
                let index =
                    theirs.len().checked_sub(from_outside).filter(|&it| theirs[it].function() == function);
                let value = match index.map(|it| view.ask(&mut 0, Some(it as u32), &query)) {
                    Some(Ok(Reply::Value(Shown { note: Some(note), .. }))) => format!("<{note}>"),
                    Some(Ok(Reply::Value(shown))) => shown.text,
                    Some(Err(why)) => format!("<{why}>"),
                    _ => format!("<not in {function}>"),
                };
                let place = lists::place(&theirs[index.unwrap_or(0)].location);
                groups.entry((value, place)).or_default().push(view.id().thread);
            }
        }
        Ok(Reply::Table(lists::of_values(
            expression,
            groups,
            me.id.thread,
            self.gpus.grid(&own.thread.warp).block_size,
        )))
    }
}
