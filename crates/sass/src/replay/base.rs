//! Finds the pointer that an address was computed from: the 64-bit term that was added in unscaled.

use super::values::{Id, Values};
use crate::operand::Operand;
use crate::register::Register;

const MOST_TERMS: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Base {
    pub pointer: u64,
    /// Its offset in constant bank 0, if it is one of the kernel's parameters or part of one.
    pub parameter: Option<u32>,
}

/// Where one word of a term comes from.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Source {
    Constant {
        bank: u32,
        offset: u32,
    },
    /// A step that we do not look behind, such as a load.
    Step {
        position: Option<usize>,
        slot: usize,
    },
}

pub(crate) fn looks_like_pointer(number: u64) -> bool {
    (1 << 40..1 << 57).contains(&number)
}

/// The operands that an instruction adds into one word of its result, each with the word that it gives.
fn addends<'a>(values: &Values<'a>, position: usize, result: Register) -> Option<Vec<(&'a Operand, u8)>> {
    let instruction = values.instruction(position).filter(|_| values.guard_holds(position) == Some(true))?;
    let word = u8::from(instruction.results().first()?.register()? != result);
    Some(match (instruction.family(), instruction.sources()) {
        ("MOV" | "LDC", [a]) => vec![(a, word)],
        ("IADD3", [a, b, c, ..]) => vec![(a, 0), (b, 0), (c, 0)],
        ("VIADD", [a, b]) => vec![(a, 0), (b, 0)],
        ("IMAD", [a, b, c, ..]) if b.integer() == Some(1) && !instruction.has("WIDE") => vec![(a, 0), (c, 0)],
        ("IMAD", [_, _, c, ..]) if !instruction.has("HI") => vec![(c, word)],
        ("LEA", [_, b, ..]) => vec![(b, 0)],
        _ => return None,
    })
}

fn terms(values: &Values, word: Id) -> Vec<(Source, u32)> {
    let (mut terms, mut waiting) = (Vec::new(), vec![word]);
    for _ in 0..MOST_TERMS {
        let Some(id) = waiting.pop() else { break };
        let origin = values.origin(id);
        let Some((position, addends)) =
            origin.and_then(|(at, result)| Some((at, addends(values, at, result)?)))
        else {
            // The values that a function is entered with are numbered as their registers.
            let source =
                Source::Step { position: origin.map(|it| it.0), slot: origin.map_or(id, |it| it.1.slot()) };
            terms.extend(values.number(id).map(|number| (source, number)));
            continue;
        };
        for (operand, word) in addends.into_iter().filter(|it| it.0.is_plain()) {
            waiting.extend(operand.register().and_then(|it| values.id_before(position, it.plus(word))));
            terms.extend(values.with_inputs(position, |inputs| {
                let (bank, offset) = inputs.constant_place(operand)?;
                let source = Source::Constant { bank, offset: offset.checked_add(4 * u32::from(word))? };
                Some((source, inputs.bits(operand, word)?))
            }));
        }
    }
    terms
}

/// `registers` are the low words of the 64-bit terms of an address that the step at `position` uses.
pub(super) fn find(values: &Values, position: usize, registers: &[Register], is_low: bool) -> Option<Base> {
    let words = |word| {
        let ids = registers.iter().filter_map(|register| values.id_before(position, register.plus(word)));
        ids.flat_map(|id| terms(values, id)).collect::<Vec<_>>()
    };
    let (mut found, highs) = (Vec::new(), words(1));
    for (source, low) in words(0) {
        let (partner, parameter) = match source {
            Source::Constant { bank, offset } => {
                (Source::Constant { bank, offset: offset.wrapping_add(4) }, (bank == 0).then_some(offset))
            }
            // What a gap leaves in a register may be any sum.
            Source::Step { position: Some(at), .. } if values.instruction(at).is_none() => continue,
            Source::Step { position, slot } => (Source::Step { position, slot: slot + 1 }, None),
        };
        let high = highs.iter().find(|it| it.0 == partner);
        found.extend(high.map(|it| Base { pointer: u64::from(it.1) << 32 | u64::from(low), parameter }));
    }
    let pointers: Vec<_> = found.iter().copied().filter(|it| looks_like_pointer(it.pointer)).collect();
    match (&pointers[..], &found[..]) {
        ([base], _) => Some(*base),
        ([], [base]) if is_low && base.pointer == 0 => Some(*base),
        _ => None,
    }
}
