//! A value: a type, and where its bytes are.

use std::ops::Range;
use std::rc::Rc;

use rankscope_inspect::dwarf::Die;

use crate::types::Type;
use crate::{Result, Scope};

/// Why there is no value.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Absent {
    #[error("optimised out")]
    OptimisedOut,
    #[error("cannot read memory at {0:#x}")]
    Unreadable(u64),
    #[error("not allocated")]
    NotAllocated,
    #[error("not associated")]
    NotAssociated,
    #[error("no variable `{0}` is visible here")]
    NoSuchName(String),
    /// It existed, but nothing has kept it.
    #[error("{0}")]
    Lost(&'static str),
    /// The debug info does not say, or says it in a way that we do not understand.
    #[error("unknown: {0}")]
    Unknown(&'static str),
    /// The object's own bookkeeping makes no sense.
    #[error("damaged or not yet constructed: {0}")]
    Damaged(String),
    /// The expression is at fault.
    #[error("{0}")]
    Invalid(String),
}

pub(crate) fn invalid<T>(why: impl Into<String>) -> Result<T> {
    Err(Absent::Invalid(why.into()))
}

/// Bytes that have no address: from registers, from constants, or computed.
#[derive(Default)]
pub(crate) struct Held {
    pub bytes: Vec<u8>,
    /// The parts that are optimised out.
    pub holes: Vec<Range<usize>>,
    /// Pointers that are optimised out although their targets are not: position, target, offset in it.
    pub pointers: Vec<(usize, Die, i64)>,
    pub home: Option<Home>,
}

impl Held {
    pub fn without_home(&self) -> Self {
        Self {
            bytes: self.bytes.clone(),
            holes: self.holes.clone(),
            pointers: self.pointers.clone(),
            home: None,
        }
    }
}

/// What held bytes are a copy of.
#[derive(Clone, Copy)]
pub(crate) enum Home {
    Register(u16),
    /// A GPU's, with its name spelt in the bytes of a number.
    Device(u64),
    Bits {
        address: u64,
        skipped: u64,
        width: u64,
    },
}

#[derive(Clone)]
pub(crate) enum Place {
    Memory(u64),
    Held(Rc<Held>, u64),
}

impl Place {
    pub fn holding(bytes: Vec<u8>) -> Self {
        Self::Held(Rc::new(Held { bytes, ..Held::default() }), 0)
    }

    pub fn copy_of(home: Option<Home>, bytes: Vec<u8>) -> Self {
        Self::Held(Rc::new(Held { bytes, home, ..Held::default() }), 0)
    }

    pub fn offset(&self, distance: i64) -> Self {
        match self {
            Self::Memory(address) => Self::Memory(address.wrapping_add_signed(distance)),
            Self::Held(held, start) => Self::Held(held.clone(), start.wrapping_add_signed(distance)),
        }
    }

    pub fn address(&self) -> Option<u64> {
        if let Self::Memory(address) = self { Some(*address) } else { None }
    }

    pub fn implicit_pointer(&self) -> Option<(Die, i64)> {
        let Self::Held(held, start) = self else { return None };
        held.pointers
            .iter()
            .find(|(at, ..)| *at as u64 == *start)
            .map(|&(_, target, offset)| (target, offset))
    }
}

#[derive(Clone)]
pub struct Value {
    pub(crate) ty: Type,
    pub(crate) place: Place,
}

impl Value {
    pub fn address(&self) -> Option<u64> {
        self.place.address()
    }

    pub(crate) fn pointer(to: Type, address: u64) -> Self {
        Self { ty: Type::Pointer(Rc::new(to)), place: Place::holding(address.to_le_bytes().to_vec()) }
    }
}

impl Scope<'_> {
    pub(crate) fn read(&self, place: &Place, buffer: &mut [u8]) -> Result<()> {
        match place {
            Place::Memory(address) if self.found.is_some() => return Err(Absent::Unreadable(*address)),
            Place::Memory(address) => {
                if let Some(device) = self.device {
                    return device.read(*address, buffer);
                }
                let mut done = self.target.memory.read(*address, buffer);
                // Cores leave out the constants that are in the binary.
                if done == 0 && self.target.maps.at(*address).is_some_and(|it| it.readable && !it.writable) {
                    let bytes = self.target.code(*address, buffer.len());
                    done = bytes.len();
                    buffer[..done].copy_from_slice(&bytes);
                }
                if done < buffer.len() {
                    return Err(Absent::Unreadable(address.wrapping_add(done as u64)));
                }
            }
            Place::Held(held, start) => {
                let range = *start as usize..(*start as usize).saturating_add(buffer.len());
                let has_hole = held.holes.iter().any(|hole| hole.start < range.end && range.start < hole.end);
                buffer.copy_from_slice(
                    held.bytes.get(range).filter(|_| !has_hole).ok_or(Absent::OptimisedOut)?,
                );
            }
        }
        Ok(())
    }

    /// A little-endian number of up to 16 bytes.
    pub(crate) fn unsigned(&self, place: &Place, size: u64) -> Result<u128> {
        let mut bytes = [0; 16];
        self.read(place, bytes.get_mut(..size as usize).ok_or(Absent::Unknown("a number of this size"))?)?;
        Ok(u128::from_le_bytes(bytes))
    }

    pub(crate) fn word(&self, place: &Place) -> Result<u64> {
        Ok(self.unsigned(place, 8)? as u64)
    }

    pub(crate) fn word_at(&self, address: u64, offset: i64) -> Result<u64> {
        self.word(&Place::Memory(address).offset(offset))
    }
}
