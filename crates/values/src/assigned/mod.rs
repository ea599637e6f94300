//! Tells that a local has not been assigned yet.

#[cfg_attr(target_arch = "aarch64", path = "aarch64.rs")]
#[cfg_attr(target_arch = "x86_64", path = "x86_64.rs")]
mod arch;

use gimli::constants as dw;
use rankscope_inspect::dwarf::Die;

use crate::Scope;

impl Scope<'_> {
    pub(crate) fn is_declared_later(&self, variable: Die) -> bool {
        let here = self.stack.entries.get(self.entry).and_then(|entry| entry.source.line);
        let is_later = variable.declared_at().zip(here).is_some_and(|(declared, here)| {
            here.line != 0 && declared.line > here.line && declared.file.path == here.file.path
        });
        is_later && !self.is_fortran() && variable.tag == dw::DW_TAG_variable
    }

    /// Whether the local of this name still holds whatever was on the stack.
    pub fn is_unassigned(&self, name: &str) -> bool {
        let Some(variable) = self.local(name) else { return false };
        let is_proven = if self.device.is_some() { Some(false) } else { self.is_proven_unassigned(variable) };
        is_proven.is_some_and(|is_proven| is_proven || self.is_declared_later(variable))
    }
}
