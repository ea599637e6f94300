//! The variable that holds an address, from the binary alone: its process may have gone on, or ended.

use std::cell::RefCell;
use std::collections::HashMap;
use std::ops::Range;
use std::rc::Rc;

use gimli::{Operation, constants as dw};
use rankscope_inspect::dwarf::{Die, Language};
use rankscope_inspect::registers::{FP, SP};
use rankscope_inspect::{Binary, ElfAddr, Target, names};

use crate::location::{self, only_operation};
use crate::types::{MOST_NESTING, type_entry};

const MOST_ENTRIES: usize = 1 << 16;
/// An optimiser moves variables up to this size about, and describes them in ways that we do not follow.
const LARGEST_SCALAR: u64 = 16;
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
    location::constant(&die.attribute(name)?)?.try_into().ok()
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

fn base_in(register: gimli::Register) -> Option<Base> {
    match register.0 {
        FP => Some(Base::Fp),
        SP => Some(Base::Sp),
        _ => None,
    }
}

fn place(variable: Die, frame_base: Option<Base>) -> Option<(Base, i64)> {
    match only_operation(variable, variable.attribute(dw::DW_AT_location)?.exprloc_value()?)? {
        Operation::FrameOffset { offset } => Some((frame_base?, offset)),
        Operation::RegisterOffset { register, offset, .. } => Some((base_in(register)?, offset)),
        _ => None,
    }
}

#[derive(Default)]
struct Layout {
    slots: Vec<Slot>,
    /// It is Fortran's, the call is not in inlined code, and no array on the stack is missing from `slots`.
    shows_temporaries: bool,
}

/// Whether a variable that has no slot may be an array on the stack.
fn may_hide_array(die: Die) -> bool {
    let is_variable = die.tag == dw::DW_TAG_variable && die.attribute(dw::DW_AT_location).is_some();
    let code = die.attribute(dw::DW_AT_location).and_then(|it| it.exprloc_value());
    let is_static = code.is_some_and(|it| it.0.first() == Some(&dw::DW_OP_addr.0));
    let is_descriptor = type_entry(die)
        .is_some_and(|it| it.attribute(dw::DW_AT_allocated).or(it.attribute(dw::DW_AT_associated)).is_some());
    is_variable && !is_static && !is_descriptor && fixed_size(die, 0).is_none_or(|size| size > LARGEST_SCALAR)
}

fn read_layout(binary: &'static Binary, address: ElfAddr) -> Option<Layout> {
    let function = binary.debug_info()?.unit_at(address)?.function_at(address)?;
    let frame_base =
        match only_operation(function, function.attribute(dw::DW_AT_frame_base)?.exprloc_value()?) {
            Some(Operation::CallFrameCFA) => Some(Base::Top),
            Some(Operation::Register { register }) => base_in(register),
            _ => None,
        };
    let mut layout =
        Layout { slots: Vec::new(), shows_temporaries: function.unit.language() == Language::Fortran };
    let mut left = Vec::from_iter(function.children().into_iter().map(|it| (it, true)));
    for _ in 0..MOST_ENTRIES {
        let Some((die, is_in_scope)) = left.pop() else { return Some(layout) };
        if matches!(die.tag, dw::DW_TAG_lexical_block | dw::DW_TAG_inlined_subroutine) {
            let is_in_scope = is_in_scope && die.covers(address);
            layout.shows_temporaries &=
                !is_in_scope || die.tag == dw::DW_TAG_lexical_block || die.flag(dw::DW_AT_main_subprogram);
            left.extend(die.children().into_iter().map(|it| (it, is_in_scope)));
        } else if let Some(((base, offset), size)) =
            place(die, frame_base).and_then(|it| Some((it, fixed_size(die, 0)?)))
        {
            let name = die.name().filter(|_| !die.flag(dw::DW_AT_artificial)).unwrap_or("");
            layout.slots.push(Slot {
                name,
                base,
                offset,
                size,
                is_in_scope: is_in_scope && !name.is_empty(),
            });
        } else if may_hide_array(die) {
            layout.shows_temporaries = false;
        }
    }
    None
}

fn layout(target: &Target, frame: FrameRegisters) -> Option<Rc<Layout>> {
    thread_local! {
        static KNOWN: RefCell<HashMap<(*const Binary, u64), Rc<Layout>>> = RefCell::default();
    }
    let (binary, at) = target.binary_at(frame.address)?;
    Some(KNOWN.with_borrow_mut(|known| {
        if known.len() >= MOST_CACHED {
            known.clear();
        }
        known
            .entry((binary, at.0))
            .or_insert_with(|| read_layout(binary, at).unwrap_or_default().into())
            .clone()
    }))
}

impl Slot {
    fn span(&self, frame: FrameRegisters) -> Range<u64> {
        let base = match self.base {
            Base::Top => frame.top,
            Base::Sp => frame.sp,
            Base::Fp => frame.fp,
        };
        let start = base.wrapping_add_signed(self.offset);
        start..start.saturating_add(self.size)
    }
}

pub struct Variable {
    pub name: String,
    /// The address after its last byte.
    pub end: u64,
    /// The same for the largest variable that it might be mistaken for.
    pub room_end: u64,
}

/// The frame's variable that holds `address`.
pub fn local_around(target: &Target, frame: FrameRegisters, address: u64) -> Option<Variable> {
    let layout = layout(target, frame)?;
    // Variables of different blocks share a slot, and an optimiser blurs which block the call is in.
    let sharing = || layout.slots.iter().filter(|slot| slot.span(frame).contains(&address));
    let (own, room_end) =
        (sharing().find(|slot| slot.is_in_scope)?, sharing().map(|slot| slot.span(frame).end).max()?);
    Some(Variable { name: own.name.to_owned(), end: own.span(frame).end, room_end })
}

/// Whether an array in a Fortran frame is none of its variables.
pub fn is_array_temporary(target: &Target, frame: FrameRegisters, bytes: Range<u64>) -> bool {
    let is_apart = |slot: &Slot| !slot.span(frame).contains(&bytes.start);
    bytes.end.saturating_sub(bytes.start) > LARGEST_SCALAR
        && layout(target, frame)
            .is_some_and(|it| it.shows_temporaries && !it.slots.is_empty() && it.slots.iter().all(is_apart))
}

/// The variable with a symbol that holds `address`.
pub fn global_around(target: &Target, address: u64) -> Option<Variable> {
    let loaded = target.load(target.module_below(address)?)?;
    let symbol = loaded.binary.variable_below(loaded.in_file(address))?;
    let end = loaded.live(symbol.address).checked_add(symbol.size).filter(|&end| address < end)?;
    // Compilers number a function's static variables, and merge others into blocks with names of their own.
    let name = symbol.name.split('.').next().filter(|it| !it.is_empty())?;
    Some(Variable { name: names::of_symbol(name), end, room_end: end })
}
