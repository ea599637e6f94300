//! An expression for one instruction, with its names looked up, for a condition that is tried very often.

use std::cell::Cell;
use std::rc::Rc;

use gimli::{Operation, constants as dw};
use rankscope_inspect::dwarf::{Die, Language};
use rankscope_inspect::registers::NAMES;
use rankscope_inspect::target::Loaded;
use rankscope_inspect::{Stack, Target, ThreadState};

use crate::expression::{Bound, Expression, Node, Site, is_built_in};
use crate::kept::Kept;
use crate::location::{constant, only_operation};
use crate::types::{MOST_NESTING, Type};
use crate::value::{Place, invalid};
use crate::{Absent, Effort, Result, Scope, Value};

pub struct Prepared {
    expression: Expression,
    entry: usize,
    language: Language,
    loaded: Option<Loaded>,
    /// It takes something from a caller's frame, such as the bounds of an array.
    pub needs_callers: bool,
}

/// Whether an array's extent is the same for every object, at every time.
fn has_fixed_extent(die: Die, depth: usize) -> bool {
    let is_fixed = |die: Die| {
        let names = [dw::DW_AT_lower_bound, dw::DW_AT_upper_bound, dw::DW_AT_count, dw::DW_AT_byte_stride];
        let names =
            names.into_iter().chain([dw::DW_AT_data_location, dw::DW_AT_allocated, dw::DW_AT_associated]);
        names.filter_map(|name| die.attribute(name)).all(|value| constant(&value).is_some())
    };
    let has_fixed_elements = || match Type::of(die) {
        Type::Dynamic(inner) => depth < MOST_NESTING && has_fixed_extent(inner, depth + 1),
        _ => true,
    };
    die.tag == dw::DW_TAG_array_type
        && is_fixed(die)
        && die.children().into_iter().all(is_fixed)
        && has_fixed_elements()
}

impl Prepared {
    /// `stack` starts at the instruction for which it was prepared, and may end with that frame.
    pub fn holds(
        &self,
        target: &Target,
        thread: &ThreadState,
        stack: &Stack,
        kept: Option<&Kept>,
    ) -> Result<bool> {
        let Self { entry, language, loaded, .. } = *self;
        let blank = Scope::without_frame(target, thread, stack, Effort::Asked);
        Scope { entry, language, loaded, physical: Some(0), kept, ..blank }.truth_of(&self.expression)
    }
}

impl Scope<'_> {
    fn truth_of(&self, expression: &Expression) -> Result<bool> {
        match self.operand(expression)? {
            Value { ty: Type::Array(_), .. } => {
                invalid("it is an array; write any(...) or all(...) around it")
            }
            value => Ok(self.number(&value)?.is_true()),
        }
    }

    pub fn parses_in_any_language(&self, text: &str) -> bool {
        [Language::Cpp, Language::Fortran]
            .into_iter()
            .any(|language| Self { language, ..self.clone() }.parse(text).is_ok())
    }

    pub fn holds(&self, text: &str) -> Result<bool> {
        self.truth_of(&self.parse(text)?)
    }

    fn site_of(&self, variable: Die) -> Option<Site> {
        let (owner, location) = variable.inherited(dw::DW_AT_location)?;
        let code = self.expression(owner, location).ok()?;
        let base = || {
            let function = self.physical_function().ok()?;
            only_operation(
                function,
                self.expression(function, function.attribute(dw::DW_AT_frame_base)?).ok()?,
            )
        };
        let is_general = |register: gimli::Register| usize::from(register.0) < NAMES.len();
        Some(match (only_operation(owner, code), base()) {
            (Some(Operation::FrameOffset { offset }), Some(Operation::CallFrameCFA)) => {
                Site::FromFrameAddress(offset)
            }
            (Some(Operation::FrameOffset { offset }), Some(Operation::Register { register }))
            | (Some(Operation::RegisterOffset { register, offset, .. }), _) => {
                Site::FromRegister(register.0, offset)
            }
            (Some(Operation::Register { register }), _) if is_general(register) => {
                Site::InRegister(register.0)
            }
            _ => Site::Computed(owner, code),
        })
    }

    /// Only one of the frame's own unit, whose addresses are known to be of the frame's binary.
    fn thread_private(&self, variable: Die) -> Option<(Type, Site)> {
        let code = variable.attribute(dw::DW_AT_location)?.exprloc_value()?;
        let is_private =
            [dw::DW_OP_form_tls_address.0, dw::DW_OP_GNU_push_tls_address.0].contains(code.0.last()?);
        (is_private
            && code.0.first() == Some(&dw::DW_OP_const8u.0)
            && std::ptr::eq(variable.unit, self.blocks().first()?.unit))
        .then(|| (Type::of(variable), Site::Computed(variable, code)))
    }

    /// What a name means if that does not depend on the frame or on the memory.
    fn fixed(&self, name: &Expression) -> Option<(Type, Site)> {
        let entry = Cell::new(None);
        let Ok(Value { ty, place }) = self.finding(&entry).value_of(name) else {
            return self.thread_private(entry.get()?);
        };
        let is_there = place.address().is_some() || self.read(&place, &mut [0]).is_ok();
        is_there.then_some((ty, Site::Fixed(place)))
    }

    fn bind_name(&self, expression: &Expression, name: &str) -> Option<Node> {
        let local = self.local(name).and_then(|variable| Some((Type::of(variable), self.site_of(variable)?)));
        if let Some((ty, site)) = local.or_else(|| self.fixed(expression)) {
            let ty = match ty {
                Type::Dynamic(die) if has_fixed_extent(die, 0) => self.object(ty, Place::Memory(0)).ok()?.ty,
                other => other,
            };
            return Some(Node::Bound(Rc::new(Bound { ty, site })));
        }
        let this = self.local("this").filter(|_| self.local(name).is_none())?;
        let (ty, site) = (Type::of(this), self.site_of(this)?);
        self.member_names(&Value { ty: ty.clone(), place: Place::Memory(0) }).contains(&name).then_some(())?;
        let this =
            Expression { node: Node::Bound(Rc::new(Bound { ty, site })), span: expression.span.clone() };
        Some(Node::Member(this.into(), name.to_owned()))
    }

    fn bind(&self, expression: &mut Expression, into: &mut Prepared) {
        match &mut expression.node {
            Node::Name(name) if self.local(name).is_some_and(|it| self.lender(it, name).is_some()) => {
                into.needs_callers = true;
            }
            Node::Name(name) => {
                let name = name.clone();
                if let Some(node) = self.bind_name(expression, &name) {
                    expression.node = node;
                }
            }
            Node::Call(callee, _) => {
                if let Node::Name(name) = &mut callee.node
                    && is_built_in(name)
                    && matches!(self.lookup(name), Err(Absent::NoSuchName(_)))
                {
                    *name = format!("std::{}", name.trim_start_matches("std::").to_ascii_lowercase());
                }
            }
            _ => {}
        }
        let is_function = |it: &Expression| matches!(&it.node, Node::Name(name) if name.starts_with("std::") && is_built_in(name));
        expression
            .parts_mut()
            .into_iter()
            .filter(|it| !is_function(it))
            .for_each(|part| self.bind(part, into));
    }

    /// Needs nothing of the scope's frame but its instruction. Refuses a name that is not visible there.
    pub fn prepare(&self, text: &str) -> Result<Prepared> {
        let mut expression = self.parse(text)?;
        if self.calls_program(text) {
            return invalid("a condition cannot call the program's functions, nor can a tracepoint");
        } else if let Some(name) = self.missing_name(text) {
            return Err(Absent::NoSuchName(name));
        }
        self.check_members(&expression)?;
        self.settle_kinds(&mut expression)?;
        let Self { entry, language, loaded, .. } = *self;
        let unbound = expression.clone();
        let mut prepared = Prepared { expression: unbound, entry, language, loaded, needs_callers: false };
        self.bind(&mut expression, &mut prepared);
        Ok(Prepared { expression, ..prepared })
    }
}
