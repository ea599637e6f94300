//! What a name means in a frame: a local, a member of `this`, a host's variable, or a global.

use gimli::constants as dw;
use rankscope_inspect::dwarf::{Die, Language};

use crate::types::Type;
use crate::{Absent, Result, Scope, Value};

/// gfortran puts this before the name of a function for the variable that holds its result.
pub(crate) const RESULT_PREFIX: &str = "__result_";

pub(crate) fn is_variable(die: &Die) -> bool {
    matches!(die.tag, dw::DW_TAG_variable | dw::DW_TAG_formal_parameter | dw::DW_TAG_constant)
}

/// What a block declares. An inlined copy may leave out what only its origin has.
fn declared_in(block: Die) -> Vec<Die> {
    let mut children = block.children();
    if let Some(origin) = block.follow(dw::DW_AT_abstract_origin) {
        let copied: Vec<Die> =
            children.iter().filter_map(|it| it.follow(dw::DW_AT_abstract_origin)).collect();
        children.extend(origin.children().into_iter().filter(|it| !copied.contains(it)));
    }
    let is_group = |die: &Die| {
        matches!(die.tag, dw::DW_TAG_common_block | dw::DW_TAG_GNU_formal_parameter_pack)
            || (die.tag == dw::DW_TAG_lexical_block
                && block.unit.language() == Language::Fortran
                && die.ranges().next().is_none())
    };
    children.into_iter().flat_map(|die| if is_group(&die) { die.children() } else { vec![die] }).collect()
}

impl Scope<'_> {
    pub(crate) fn is_named(&self, found: Option<&str>, name: &str) -> bool {
        found.is_some_and(
            |found| if self.is_fortran() { found.eq_ignore_ascii_case(name) } else { found == name },
        )
    }

    /// Everything that the frame's blocks declare, the innermost first.
    pub(crate) fn declared(&self) -> &[Die] {
        self.declared.get_or_init(|| self.blocks().iter().rev().copied().flat_map(declared_in).collect())
    }

    /// The names of the parameters and local variables, without the compiler's own.
    pub fn locals(&self) -> Vec<&'static str> {
        let is_written = |die: &&Die| !die.flag(dw::DW_AT_artificial) || die.name() == Some("this");
        let variables =
            self.declared().iter().filter(|die| is_variable(die) && die.tag != dw::DW_TAG_constant);
        let mut names = Vec::new();
        for name in variables.filter(is_written).filter_map(|die| die.name()) {
            if !name.starts_with(['_', '.']) && !names.contains(&name) {
                names.push(name);
            }
        }
        names
    }

    /// In C and C++, a variable that is declared further down does not hide an outer one yet.
    pub(crate) fn local(&self, name: &str) -> Option<Die> {
        let has_name = |die: &Die| {
            let own = die.name();
            self.is_named(own, name) || self.is_named(own.and_then(|it| it.strip_prefix(RESULT_PREFIX)), name)
        };
        let mut named = self.declared().iter().copied().filter(|it| is_variable(it) && has_name(it));
        named.clone().find(|die| !self.is_declared_later(*die)).or_else(|| named.next())
    }

    /// A member of `this`, or what a lambda has captured.
    fn implicit_member(&self, name: &str) -> Option<Result<Value>> {
        let this = self.local("this").or_else(|| self.local("__closure"))?;
        let Type::Pointer(class) = Type::of(this) else { return None };
        let object = self.place_of(this).and_then(|place| self.pointee(&place));
        let absent = crate::value::Place::holding(Vec::new());
        let object = Value { ty: (*class).clone(), place: object.unwrap_or(absent) };
        let member = |object: &Value, name: &str| self.member(object, name).transpose();
        let is_lambda = matches!(&*class, Type::Record(die) if die.name().is_none());
        member(&object, name).or_else(|| {
            let captured = |name| member(&object, &format!("__{name}")).or_else(|| member(&object, name));
            let outer = || self.dereference(&captured("this")?.ok()?).ok();
            is_lambda.then(|| captured(name).or_else(|| member(&outer()?, name)))?
        })
    }

    /// A variable of the function that contains this one, as in Fortran's host association.
    fn host_variable(&self, host: Die, name: &str) -> Option<Result<Value>> {
        let scope = self.running(host);
        let variable =
            if scope.physical.is_some() { scope.local(name) } else { self.variable_in(host, name) };
        Some(scope.declared_variable(variable?).and_then(|value| scope.detached(value)))
    }

    fn variable_in(&self, function: Die, name: &str) -> Option<Die> {
        declared_in(function).into_iter().find(|it| is_variable(it) && self.is_named(it.name(), name))
    }

    /// GCC gives a contained function its own entry for a host's array, but with the host's type, whose
    /// bounds are in the host's frame.
    pub(crate) fn lender(&self, variable: Die, name: &str) -> Option<Die> {
        Type::of(variable).extent().and_then(|extent| {
            let has_it = |host: &Die| {
                self.variable_in(*host, name).and_then(|it| Type::of(it).extent()) == Some(extent)
            };
            self.surroundings().into_iter().filter(|die| die.tag == dw::DW_TAG_subprogram).find(has_it)
        })
    }

    fn local_value(&self, variable: Die, name: &str) -> Result<Value> {
        self.note(variable);
        let Some(host) = self.lender(variable, name).map(|host| self.running(host)) else {
            return self.declared_variable(variable);
        };
        host.detached(host.object(Type::of(variable), self.place_of(variable)?)?)
    }

    pub(crate) fn lookup(&self, name: &str) -> Result<Value> {
        if let Some(variable) = self.local(name) {
            return self.local_value(variable, name);
        }
        let around = self.surroundings();
        let hosts = around.iter().rev().filter(|die| die.tag == dw::DW_TAG_subprogram);
        (self.language == Language::Cpp)
            .then(|| self.implicit_member(name))
            .flatten()
            .or_else(|| self.imported(self.declared(), name, 0))
            .or_else(|| hosts.into_iter().find_map(|host| self.host_variable(*host, name)))
            .or_else(|| self.global(&around, name))
            .unwrap_or_else(|| Err(Absent::NoSuchName(name.to_owned())))
    }
}
