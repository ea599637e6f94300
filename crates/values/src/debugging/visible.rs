//! The names that can be written in a frame, for lists and completion.

use gimli::constants as dw;
use rankscope_inspect::dwarf::Die;

use crate::Scope;
use crate::globals::children;
use crate::lookup::is_variable;
use crate::spelling::{MOST_NAMES, written_name};

impl Scope<'_> {
    fn variables_tagged(&self, tag: gimli::DwTag) -> Vec<&'static str> {
        let is_own = |die: &&Die| die.tag == tag && die.attribute(dw::DW_AT_declaration).is_none();
        let mut names = Vec::new();
        for name in
            self.declared().iter().filter(is_own).filter_map(|die| written_name(*die)).take(MOST_NAMES)
        {
            if !names.contains(&name) {
                names.push(name);
            }
        }
        names
    }

    pub fn arguments(&self) -> Vec<&'static str> {
        self.variables_tagged(dw::DW_TAG_formal_parameter)
    }

    /// Without the arguments; those of the innermost block first.
    pub fn own_variables(&self) -> Vec<&'static str> {
        self.variables_tagged(dw::DW_TAG_variable)
    }

    /// Whether the debug info says what the frame's variables are.
    pub fn is_described(&self) -> bool {
        !self.blocks().is_empty()
    }

    /// The index and the function of the nearest caller that has a local of this name.
    pub fn caller_with(&self, name: &str) -> Option<(usize, &str)> {
        let has_it = |(entry, _): &(usize, _)| {
            Scope::new(self.target, self.thread, self.stack, *entry, self.effort).local(name).is_some()
        };
        let callers = self.stack.entries.iter().enumerate().skip(self.entry.saturating_add(1));
        callers.take(64).find(has_it).map(|(index, entry)| (index, entry.frame.function()))
    }

    /// The variables of the Fortran modules that the frame's code uses.
    pub fn used_variables(&self) -> Vec<&'static str> {
        let around = self.surroundings().into_iter().flat_map(|die| children(die).to_vec());
        let imports = self.declared().iter().copied().chain(around).filter(|_| self.is_fortran());
        let names = |import: Die| {
            let Some(original) = import.follow(dw::DW_AT_import) else { return Vec::new() };
            let elsewhere = self.loaded.zip(original.name()).filter(|_| original.flag(dw::DW_AT_declaration));
            match (original.tag, elsewhere) {
                (dw::DW_TAG_variable, _) => import.name().or(original.name()).into_iter().collect(),
                (dw::DW_TAG_module, Some((loaded, module))) => {
                    crate::symbols::in_module(loaded.binary, module)
                }
                (dw::DW_TAG_module, None) => {
                    let members = children(original);
                    members
                        .iter()
                        .filter(|it| it.tag == dw::DW_TAG_variable)
                        .filter_map(|it| it.name())
                        .collect()
                }
                _ => Vec::new(),
            }
        };
        imports.flat_map(names).filter(|name| !name.starts_with('_')).take(MOST_NAMES).collect()
    }

    /// Variables, members of `this` and enumerators, the nearest first. Some may come twice.
    pub fn visible_names(&self) -> Vec<String> {
        let around = self.surroundings().into_iter().rev().flat_map(|die| children(die).to_vec());
        let top_level = self.blocks().first().map_or(&[][..], |function| function.unit.top_level());
        let all = self.declared().iter().copied().chain(around).chain(top_level.iter().copied());
        let all = all
            .flat_map(|die| if die.tag == dw::DW_TAG_enumeration_type { die.children() } else { vec![die] });
        let is_named = |die: &Die| is_variable(die) || die.tag == dw::DW_TAG_enumerator;
        let members = self.evaluate("this").map(|this| self.member_names(&this)).unwrap_or_default();
        let names = all.filter(is_named).filter_map(written_name).chain(members).chain(self.used_variables());
        names.map(str::to_owned).collect()
    }

    /// The types that the frame's unit has outside namespaces, and in modules.
    pub(super) fn type_names(&self) -> Vec<&'static str> {
        let top_level = self.blocks().first().map_or(&[][..], |function| function.unit.top_level());
        let in_modules =
            top_level.iter().filter(|it| it.tag == dw::DW_TAG_module).flat_map(|it| it.children());
        let all = top_level.iter().chain(self.declared()).copied().chain(in_modules);
        all.filter(crate::globals::is_type).filter_map(Die::name).collect()
    }
}
