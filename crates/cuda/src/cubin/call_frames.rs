//! `.debug_frame`, which gimli cannot read here: the numbers of a GPU's registers exceed 16 bits.

use std::collections::BTreeMap;

use gimli::{Reader as _, constants as dw};
use rankscope_sass::Register;

use super::{Home, Reader};

/// Where the caller's value of a general register is. Without a rule it is gone.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rule {
    Same,
    /// In local memory, at this distance from the frame's address.
    Saved(i64),
    In(u8),
}

#[derive(Clone, Debug, Default)]
pub struct FrameRules {
    /// The frame's address is this general register plus this size.
    pub base: Option<(u8, u64)>,
    pub registers: BTreeMap<u8, Rule>,
}

struct Machine {
    code_unit: u64,
    data_unit: i64,
    initial: FrameRules,
    rules: FrameRules,
}

fn general(number: u64) -> Option<u8> {
    match Home::decode(number)? {
        Home::Register(Register::General(number)) => Some(number),
        _ => None,
    }
}

impl Machine {
    fn set(&mut self, register: u64, rule: Option<Rule>) {
        match (general(register), rule) {
            (Some(register), Some(rule)) => _ = self.rules.registers.insert(register, rule),
            (Some(register), None) => _ = self.rules.registers.remove(&register),
            (None, _) => {}
        }
    }

    /// Runs until the rules are those at `distance` from the function's start.
    fn run(&mut self, mut code: Reader, mut distance: u64) -> Option<()> {
        while !code.is_empty() {
            let opcode = code.read_u8().ok()?;
            let mut number = || code.read_uleb128().ok();
            let mut advance = 0;
            match gimli::DwCfa(opcode) {
                dw::DW_CFA_nop => {}
                _ if opcode >> 6 == 1 => advance = u64::from(opcode & 0x3f),
                dw::DW_CFA_advance_loc1 => advance = code.read_u8().ok()?.into(),
                dw::DW_CFA_advance_loc2 => advance = code.read_u16().ok()?.into(),
                dw::DW_CFA_advance_loc4 => advance = code.read_u32().ok()?.into(),
                dw::DW_CFA_def_cfa => self.rules.base = Some((general(number()?)?, number()?)),
                dw::DW_CFA_def_cfa_register => self.rules.base.as_mut()?.0 = general(number()?)?,
                dw::DW_CFA_def_cfa_offset => self.rules.base.as_mut()?.1 = number()?,
                dw::DW_CFA_undefined => self.set(number()?, None),
                dw::DW_CFA_same_value => self.set(number()?, Some(Rule::Same)),
                dw::DW_CFA_register => self.set(number()?, general(number()?).map(Rule::In)),
                dw::DW_CFA_offset_extended => {
                    self.set(number()?, Some(Rule::Saved((number()? as i64).wrapping_mul(self.data_unit))));
                }
                dw::DW_CFA_restore_extended => {
                    let register = number()?;
                    self.set(
                        register,
                        general(register).and_then(|it| self.initial.registers.get(&it).copied()),
                    );
                }
                _ => return None,
            }
            // ptxas steps backwards by letting 32 bits overflow.
            let Some(rest) = distance.checked_sub(advance.wrapping_mul(self.code_unit) & 0xffff_ffff) else {
                break;
            };
            distance = rest;
        }
        Some(())
    }
}

/// The next entry's body, and the offset of its common entry, which such an entry has not.
fn entry<'a>(rest: &mut Reader<'a>) -> Option<(Reader<'a>, Option<usize>)> {
    let (length, format) = rest.read_initial_length().ok()?;
    let mut body = rest.split(length).ok()?;
    let common = body.read_offset(format).ok()?;
    Some((body, Some(common).filter(|&it| it != usize::MAX && it != u32::MAX as usize)))
}

fn start(mut common: Reader) -> Option<Machine> {
    let version = common.read_u8().ok()?;
    common
        .read_null_terminated_slice()
        .ok()
        .filter(|augmentation| augmentation.is_empty() && version == 3)?;
    let (code_unit, data_unit) = (common.read_uleb128().ok()?, common.read_sleb128().ok()?);
    common.skip_leb128().ok()?;
    let mut machine =
        Machine { code_unit, data_unit, initial: FrameRules::default(), rules: FrameRules::default() };
    machine.run(common, u64::MAX)?;
    machine.initial = machine.rules.clone();
    Some(machine)
}

pub fn rules_at(section: Reader, pc: u64) -> Option<FrameRules> {
    let (mut rest, mut common, mut best) = (section, None, None::<(u64, Reader, Reader)>);
    while let Some((mut body, pointer)) = entry(&mut rest) {
        // Each function has its own common entry just before it. Linking leaves the pointers stale.
        if pointer.is_none() {
            common = Some(body);
            continue;
        }
        let (distance, size) = (pc.wrapping_sub(body.read_u64().ok()?), body.read_u64().ok()?);
        // The functions inside an optimised kernel have entries of their own.
        if distance < size && best.is_none_or(|(nearest, ..)| distance < nearest) {
            best = Some((distance, common?, body));
        }
    }
    let (distance, common, body) = best?;
    let mut machine = start(common)?;
    machine.run(body, distance)?;
    Some(machine.rules)
}
