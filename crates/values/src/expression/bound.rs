//! A variable that has been looked up beforehand, so that reading it takes no search.

use rankscope_inspect::dwarf::Die;

use crate::location::Inputs;
use crate::types::Type;
use crate::value::Place;
use crate::{Absent, Reader, Result, Scope, Value};

pub(crate) enum Site {
    Fixed(Place),
    FromFrameAddress(i64),
    FromRegister(u16, i64),
    InRegister(u16),
    Computed(Die, gimli::Expression<Reader>),
}

/// A variable whose type and site are known.
pub(crate) struct Bound {
    pub ty: Type,
    pub site: Site,
}

impl Scope<'_> {
    pub(super) fn bound_value(&self, bound: &Bound) -> Result<Value> {
        let general = |number| self.frame()?.registers.get(number).ok_or(Absent::OptimisedOut);
        let place = match bound.site {
            Site::Fixed(ref place) => place.clone(),
            Site::FromFrameAddress(offset) => {
                Place::Memory(self.frame()?.frame_address.ok_or(Absent::OptimisedOut)?).offset(offset)
            }
            Site::FromRegister(number, offset) => Place::Memory(general(number)?).offset(offset),
            Site::InRegister(number) => Place::holding(general(number)?.to_le_bytes().to_vec()),
            Site::Computed(owner, code) => self.locate(owner, code, Inputs::default())?,
        };
        self.object(bound.ty.clone(), place)
    }
}
