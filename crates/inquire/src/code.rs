//! Machine code, with the names and lines that belong to it.

use std::cell::OnceCell;

use rankscope_debug::{Answer, Instruction, Refusal, Reply, Spot};
use rankscope_inspect::elf::{Import, Slot};
use rankscope_inspect::instruction::{self, Printer};
use rankscope_inspect::target::Loaded;
use rankscope_inspect::{Target, names};
use rankscope_values::debugging::symbolic;

use crate::Standpoint;
use crate::locator::{self, location_at};

const LONGEST: u64 = instruction::LONGEST as u64;
const MOST_INSTRUCTIONS: u32 = 20_000;
const WITHOUT_FUNCTION: u32 = 32;

fn decode(target: &Target, start: u64, length: u64) -> (Vec<instruction::Instruction>, Vec<u8>) {
    let bytes = target.code(start, length.min(LONGEST * u64::from(MOST_INSTRUCTIONS)) as usize);
    (instruction::decode(&bytes, start).collect(), bytes)
}

fn function_around(target: &Target, address: u64) -> Option<std::ops::Range<u64>> {
    let (binary, place) = target.binary_at(address)?;
    let symbol = binary.function_at(place)?;
    let start = address - (place.0 - symbol.address.0);
    Some(start..start.saturating_add(symbol.size))
}

struct Lister<'a> {
    target: &'a Target,
    loaded: Option<Loaded>,
    slots: OnceCell<Vec<Slot>>,
}

impl Lister<'_> {
    fn name_at(&self, address: u64) -> Option<String> {
        symbolic(self.target, address).or_else(|| {
            let (loaded, place) = (self.loaded?, self.loaded?.in_file(address));
            let slots = self.slots.get_or_init(|| loaded.binary.slots());
            let slot = slots.iter().find(|slot| slot.address == place || slot.stub == Some(place))?;
            let name = match slot.import {
                Import::Named(name) => name,
                Import::Picked(picker) => loaded.binary.function_at(picker)?.name,
            };
            Some(format!("{}@{}", names::of_symbol(name), if slot.address == place { "got" } else { "plt" }))
        })
    }
}

/// Those that start in the `length` bytes from `start`, but no more than `count`.
fn list(here: &Standpoint, start: u64, length: u64, count: u32) -> Vec<Instruction> {
    let (target, mut printer) = (here.target(), Printer::default());
    let loaded = target.module_at(start).and_then(|module| target.load(module));
    let lister = Lister { target, loaded, slots: OnceCell::new() };
    let frame = here.entry().and_then(|entry| here.thread.stack.backtrace.frames.get(entry.physical));
    let (instructions, bytes) = decode(target, start, length);
    let describe = |instruction: &instruction::Instruction| {
        let (address, mut location) = (instruction.ip(), location_at(target, instruction.ip(), None));
        location.function_offset = function_around(target, address).map(|function| address - function.start);
        Instruction {
            address,
            bytes: bytes
                .iter()
                .copied()
                .skip(address.wrapping_sub(start) as usize)
                .take(instruction.next_ip().wrapping_sub(address) as usize)
                .collect(),
            text: printer.text(target, instruction, |address| lister.name_at(address)),
            location,
            is_current: frame.is_some_and(|frame| frame.registers.pc() == address),
            ..Instruction::default()
        }
    };
    instructions.iter().take(count.min(MOST_INSTRUCTIONS) as usize).map(describe).collect()
}

/// Instructions have no one length, so this decodes from further back, for as long as that leads here.
fn start_before(target: &Target, address: u64, count: u64) -> u64 {
    let reach = address.saturating_sub(LONGEST * (count + 1));
    let reach = reach.max(target.maps.at(address).map_or(reach, |mapping| mapping.start));
    let known = function_around(target, reach).map(|it| it.start).filter(|start| reach - start < 1 << 16);
    let leading_here = |start: u64| {
        let (instructions, _) = decode(target, start, address - start);
        instructions.last().filter(|last| !last.is_invalid() && last.next_ip() == address)?;
        Some(instructions[instructions.len().saturating_sub(count as usize)].ip())
    };
    known
        .into_iter()
        .chain(reach..address)
        .take(LONGEST as usize + 1)
        .find_map(leading_here)
        .unwrap_or(address)
}

pub fn around(here: &Standpoint, address: u64, skip: i64, count: u32) -> Vec<Instruction> {
    let (target, distance) = (here.target(), skip.unsigned_abs().min(MOST_INSTRUCTIONS.into()));
    let start = match skip {
        0 => address,
        ..0 => start_before(target, address, distance),
        _ => match decode(target, address, LONGEST * (distance + 1)).0.get(distance as usize) {
            Some(instruction) => instruction.ip(),
            None => return Vec::new(),
        },
    };
    list(here, start, LONGEST * u64::from(count), count)
}

pub fn of_function(here: &Standpoint, spot: Option<&Spot>) -> Answer {
    let frames = &here.thread.stack.backtrace.frames;
    let address = match spot {
        Some(spot) => locator::require(here.target(), spot)?[0].address,
        None => here
            .entry()
            .and_then(|it| frames.get(it.physical))
            .or(frames.first())
            .map_or(0, |it| it.address()),
    };
    let instructions = match function_around(here.target(), address).filter(|function| !function.is_empty()) {
        Some(function) => list(here, function.start, function.end - function.start, MOST_INSTRUCTIONS),
        None => {
            let frame = frames.iter().find(|frame| spot.is_none() && frame.address() == address);
            around(
                here,
                frame.map_or(address, |it| it.registers.pc()),
                -i64::from(WITHOUT_FUNCTION / 4),
                WITHOUT_FUNCTION,
            )
        }
    };
    match instructions.is_empty() {
        true => Err(Refusal::because(format!("cannot read code at {address:#x}"))),
        false => Ok(Reply::Instructions(instructions)),
    }
}
