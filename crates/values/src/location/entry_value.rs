//! What a parameter was when its function was entered, from the caller's description of the call.

use gimli::{DwAt, Operation, constants as dw};
use rankscope_inspect::ElfAddr;
use rankscope_inspect::dwarf::Die;
use rankscope_inspect::target::Loaded;

use super::Inputs;
use crate::scope::function_at;
use crate::{Absent, Result, Scope};

const MOST_ENTRIES: usize = 100_000;
const MOST_TAIL_CALLEES: usize = 32;

#[derive(Clone, Copy)]
pub enum Passed {
    In(u16),
    /// In the memory that the register pointed to.
    Behind(u16),
    /// Not at all, but the caller says what it would have been.
    As(Die),
}

fn call_sites(function: Die) -> Vec<Die> {
    let (mut sites, mut pending) = (Vec::new(), function.children());
    for _ in 0..MOST_ENTRIES {
        let Some(die) = pending.pop() else { break };
        match die.tag {
            dw::DW_TAG_call_site | dw::DW_TAG_GNU_call_site => sites.push(die),
            dw::DW_TAG_lexical_block | dw::DW_TAG_inlined_subroutine => pending.extend(die.children()),
            _ => {}
        }
    }
    sites
}

fn address_in(die: Die, name: DwAt) -> Option<u64> {
    die.unit.reference().attr_address(die.attribute(name)?).ok()?
}

fn origin(die: Die) -> Option<Die> {
    let names = [dw::DW_AT_call_origin, dw::DW_AT_call_parameter, dw::DW_AT_abstract_origin];
    names.into_iter().find_map(|name| die.follow(name))
}

fn symbol(function: Die) -> Option<&'static str> {
    function.linkage_name().or(function.name())
}

/// Whether tail calls can lead from `function` back to it, so that the call on the stack may not be
/// the one that entered it.
fn may_reenter(function: Die, loaded: Loaded) -> bool {
    let (mut reached, mut next) = (vec![function], 0);
    while let Some(&current) = reached.get(next) {
        next += 1;
        let is_tail_call =
            |site: &Die| site.flag(dw::DW_AT_call_tail_call) || site.flag(dw::DW_AT_GNU_tail_call);
        for site in call_sites(current).into_iter().filter(is_tail_call) {
            let Some(callee) = origin(site) else { return true };
            if symbol(callee) == symbol(function) || reached.len() > MOST_TAIL_CALLEES {
                return true;
            }
            let start = callee.ranges().next().map(|range| ElfAddr(range.begin));
            let start = start.or_else(|| Some(loaded.binary.symbol_named(symbol(callee)?)?.address));
            let body = start.and_then(|start| function_at(loaded, start));
            reached.extend(body.filter(|body| !reached.contains(body)));
        }
    }
    false
}

impl Scope<'_> {
    fn value_in(&self, die: Die, names: [DwAt; 2]) -> Result<u64> {
        let value = names.into_iter().find_map(|name| die.attribute(name)).ok_or(Absent::OptimisedOut)?;
        self.compute(die, self.expression(die, value)?, Inputs::default())
    }

    pub(super) fn entry_value(&self, passed: Passed) -> Result<u64> {
        let (function, loaded) = (self.physical_function()?, self.loaded()?);
        let caller = self.in_frame(self.physical.ok_or(Absent::OptimisedOut)? + 1);
        let calling = caller.frame().map_err(|_| Absent::OptimisedOut)?;
        // Where recursion is folded, the next frame is not the caller.
        if !calling.is_caller || self.frame()?.frame_address != Some(calling.registers.sp()) {
            return Err(Absent::OptimisedOut);
        }
        let returns_to = Some(caller.loaded()?.in_file(calling.registers.pc()).0);
        let is_it = |site: &Die| {
            address_in(*site, dw::DW_AT_call_return_pc).or(address_in(*site, dw::DW_AT_low_pc)) == returns_to
        };
        let site =
            call_sites(caller.physical_function()?).into_iter().find(is_it).ok_or(Absent::OptimisedOut)?;
        // The function that was called may have jumped to ours, with other arguments.
        let was_called = match origin(site) {
            Some(callee) if callee.ranges().next().is_some() => callee == function,
            Some(callee) => symbol(callee).is_some() && symbol(callee) == symbol(function),
            None => {
                let called =
                    caller.value_in(site, [dw::DW_AT_call_target, dw::DW_AT_GNU_call_site_target])?;
                function.covers(loaded.in_file(called))
            }
        };
        if !was_called || may_reenter(function, loaded) {
            return Err(Absent::OptimisedOut);
        }
        let register = |parameter: &Die| {
            let mut code = parameter.attribute(dw::DW_AT_location)?.exprloc_value()?.0;
            match Operation::parse(&mut code, site.unit.reference().encoding()) {
                Ok(Operation::Register { register }) => Some(register.0),
                _ => None,
            }
        };
        let parameter = site.children().into_iter().find(|parameter| match passed {
            Passed::In(number) | Passed::Behind(number) => register(parameter) == Some(number),
            Passed::As(wanted) => origin(*parameter) == Some(wanted),
        });
        let names = match passed {
            Passed::Behind(_) => [dw::DW_AT_call_data_value, dw::DW_AT_GNU_call_site_data_value],
            _ => [dw::DW_AT_call_value, dw::DW_AT_GNU_call_site_value],
        };
        let value = caller.value_in(parameter.ok_or(Absent::OptimisedOut)?, names);
        self.steps.set(caller.steps.get());
        value
    }
}
