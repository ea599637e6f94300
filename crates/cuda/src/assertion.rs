//! Reads the arguments of a failed assertion off the instructions before its call. That gives its
//! text, file and line even in a library without debug info.

use rankscope_sass::{Effect, Instruction, Listing, Register};

use crate::cubin::Cubin;

/// `__assertfail(text, file, line, ...)` gets its line here.
const LINE: Register = Register::General(8);
const LONGEST_CALL: usize = 32;

#[derive(Default)]
pub struct Arguments {
    pub condition: Option<String>,
    pub place: Option<(String, u32)>,
}

/// The instructions that must have run just before `call`, the last first.
fn leading_to(listing: &Listing, call: u64) -> Vec<&Instruction> {
    let all = listing.instructions();
    let jumps: Vec<_> = all.iter().filter(|it| matches!(it.effect(), Effect::Jump { .. })).collect();
    // Two assertions may share the end of their calls.
    let is_target = |address: u64| jumps.iter().any(|it| it.text.contains(&format!("{address:#x}")));
    let goes_on =
        |it: &Instruction| !matches!(it.effect(), Effect::Jump { .. } | Effect::Call { .. } | Effect::Return);
    let before = all[..all.partition_point(|it| it.address <= call)].windows(2).rev().take(LONGEST_CALL);
    before.take_while(|pair| goes_on(&pair[0]) && !is_target(pair[1].address)).map(|pair| &pair[0]).collect()
}

/// Optimised code takes the addresses of literals from constant bank 4.
fn slot(instruction: &Instruction) -> Option<u64> {
    u64::from_str_radix(instruction.text.split_once("c[0x4][0x")?.1.split_once(']')?.0, 16).ok()
}

fn is_source_file(text: &str) -> bool {
    let extension = text.rsplit_once('.').map(|(_, extension)| extension);
    extension.is_some_and(|it| ["cu", "cuh", "h", "hpp", "hh", "cpp", "cc", "cxx", "c", "inl"].contains(&it))
        && (text.contains('/') || !text.contains(' '))
}

pub fn arguments(cubin: &Cubin, listing: &Listing, call: u64) -> Option<Arguments> {
    listing.at(call).filter(|it| matches!(it.effect(), Effect::Call { .. }))?;
    let before = leading_to(listing, call);
    let literals = cubin.literals_in_slots(&before.iter().filter_map(|it| slot(it)).collect::<Vec<_>>());
    let (files, conditions): (Vec<&str>, Vec<&str>) = literals.into_iter().partition(|it| is_source_file(it));
    let only = |texts: Vec<&str>| texts.first().filter(|_| texts.len() == 1).map(|it| (*it).to_owned());
    // ptxas has three ways to load a number, and all keep it in the instruction's second word.
    let is_number = |it: &&&Instruction| {
        ["MOV", "IMAD", "HFMA2"].contains(&it.opcode.as_str())
            && it.reads().is_empty()
            && !it.text.contains('[')
    };
    let setter = before.iter().find(|it| it.writes().contains(&LINE)).filter(is_number);
    let line = setter.and_then(|it| cubin.instruction_at(it.address)).map(|it| it.u32(4));
    Some(Arguments { condition: only(conditions), place: only(files).zip(line) })
}
