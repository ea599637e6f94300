//! The variable that holds an address, from the binary alone: its process may have gone on, or ended.

use std::cell::RefCell;
use std::collections::HashMap;
use std::ops::Range;
use std::rc::Rc;

use gimli::{AttributeValue, Reader as _, constants as dw};
use rankscope_inspect::dwarf::{Die, Language};
use rankscope_inspect::{Binary, ElfAddr, Target, names};

use crate::types::{MOST_NESTING, type_entry};

const MOST_ENTRIES: usize = 1 << 16;
const MOST_CACHED: usize = 4096;

/// A frame as it was during a call.
#[derive(Clone, Copy)]
pub struct FrameRegisters {
    pub address: u64,
    pub sp: u64,
    pub fp: u64,
    /// The caller's stack pointer.
    pub top: u64,
}

#[derive(Clone, Copy)]
enum Base {
    Top,
    Sp,
    Fp,
}

/// A local variable with one place and one size for all its life.
struct Slot {
    name: &'static str,
    base: Base,
    offset: i64,
    size: u64,
    is_in_scope: bool,
}

fn constant(die: Die, name: gimli::DwAt) -> Option<i64> {
    match die.attribute(name)? {
        AttributeValue::Sdata(number) => Some(number),
        other => other.udata_value()?.try_into().ok(),
    }
}

fn fixed_size(owner: Die, depth: usize) -> Option<u64> {
    let die = type_entry(owner).filter(|_| depth < MOST_NESTING)?;
    if die.attribute(dw::DW_AT_data_location).is_some() {
        return None;
    }
    let length = |range: Die| {
        let first = match range.attribute(dw::DW_AT_lower_bound) {
            Some(_) => constant(range, dw::DW_AT_lower_bound)?,
            None => (die.unit.language() == Language::Fortran).into(),
        };
        let from_bounds = || constant(range, dw::DW_AT_upper_bound)?.checked_sub(first)?.checked_add(1);
        u64::try_from(constant(range, dw::DW_AT_count).or_else(from_bounds)?).ok()
    };
    die.number(dw::DW_AT_byte_size).or_else(|| match die.tag {
        dw::DW_TAG_array_type => {
            let element = fixed_size(die, depth + 1)?;
            die.children().into_iter().try_fold(element, |size, range| size.checked_mul(length(range)?))
        }
        dw::DW_TAG_typedef | dw::DW_TAG_const_type | dw::DW_TAG_volatile_type => fixed_size(die, depth + 1),
        dw::DW_TAG_pointer_type => Some(8),
        _ => None,
    })
}

fn place(variable: Die, frame_base: Option<Base>) -> Option<(Base, i64)> {
    let mut code = variable.attribute(dw::DW_AT_location)?.exprloc_value()?.0;
    let base = match gimli::DwOp(code.read_u8().ok()?) {
        dw::DW_OP_fbreg => frame_base?,
        dw::DW_OP_breg6 => Base::Fp,
        dw::DW_OP_breg7 => Base::Sp,
        _ => return None,
    };
    Some((base, code.read_sleb128().ok()?)).filter(|_| code.is_empty())
}

fn slots(binary: &'static Binary, address: ElfAddr) -> Option<Vec<Slot>> {
    let function = binary.debug_info()?.unit_at(address)?.function_at(address)?;
    let frame_base = match function.attribute(dw::DW_AT_frame_base)?.exprloc_value()?.0.slice() {
        [code] if *code == dw::DW_OP_call_frame_cfa.0 => Some(Base::Top),
        [code] if *code == dw::DW_OP_reg6.0 => Some(Base::Fp),
        [code] if *code == dw::DW_OP_reg7.0 => Some(Base::Sp),
        _ => None,
    };
    let (mut slots, mut left) =
        (Vec::new(), Vec::from_iter(function.children().into_iter().map(|it| (it, true))));
    for _ in 0..MOST_ENTRIES {
        let Some((die, is_in_scope)) = left.pop() else { return Some(slots) };
        if matches!(die.tag, dw::DW_TAG_lexical_block | dw::DW_TAG_inlined_subroutine) {
            let is_in_scope = is_in_scope && die.covers(address);
            left.extend(die.children().into_iter().map(|it| (it, is_in_scope)));
        } else if let Some(((base, offset), size)) =
            place(die, frame_base).and_then(|it| Some((it, fixed_size(die, 0)?)))
        {
            let name = die.name().filter(|_| !die.flag(dw::DW_AT_artificial)).unwrap_or("");
            slots.push(Slot { name, base, offset, size, is_in_scope: is_in_scope && !name.is_empty() });
        }
    }
    None
}

/// The name and the addresses of the frame's variable that holds `address`.
pub fn local_around(target: &Target, frame: FrameRegisters, address: u64) -> Option<(String, Range<u64>)> {
    type Known = HashMap<(*const Binary, u64), Rc<[Slot]>>;
    thread_local! {
        static KNOWN: RefCell<Known> = RefCell::default();
    }
    let (binary, at) = target.binary_at(frame.address)?;
    let slots = KNOWN.with_borrow_mut(|known| {
        if known.len() >= MOST_CACHED {
            known.clear();
        }
        known.entry((binary, at.0)).or_insert_with(|| slots(binary, at).unwrap_or_default().into()).clone()
    });
    let span = |slot: &Slot| {
        let base = match slot.base {
            Base::Top => frame.top,
            Base::Sp => frame.sp,
            Base::Fp => frame.fp,
        };
        let start = base.wrapping_add_signed(slot.offset);
        start..start.saturating_add(slot.size)
    };
    // Variables of different blocks share a slot, and an optimiser blurs which block the call is in.
    let sharing = || slots.iter().filter(|slot| span(slot).contains(&address));
    let (own, largest) =
        (sharing().find(|slot| slot.is_in_scope)?, sharing().map(|slot| span(slot).end).max()?);
    Some((own.name.to_owned(), span(own).start..largest))
}

/// The same for a variable that has a symbol.
pub fn global_around(target: &Target, address: u64) -> Option<(String, Range<u64>)> {
    let loaded = target.load(target.module_below(address)?)?;
    let symbol = loaded.binary.variable_below(loaded.in_file(address))?;
    let start = loaded.live(symbol.address);
    // Compilers number a function's static variables, and merge others into blocks with names of their own.
    let name = symbol.name.split('.').next().filter(|it| !it.is_empty())?;
    Some((names::of_symbol(name), start..start.checked_add(symbol.size)?))
        .filter(|it| it.1.contains(&address))
}
