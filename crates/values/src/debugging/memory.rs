//! Memory without a type.

use crate::letters::in_format;
use crate::types::{Class, Scalar, Type};
use crate::value::{Home, Place, invalid};
use crate::{Absent, Number, Result, Scope, Value};

impl Scope<'_> {
    /// Where a pointer, an integer, an array or a function leads. A Fortran variable stands for its address.
    pub fn address_in(&self, value: Value) -> Result<u64> {
        let value = self.plain(value)?;
        match (&value.ty, value.address()) {
            (Type::Pointer(_), _) => self.word(&value.place),
            (_, Some(address)) if self.is_fortran() => Ok(address),
            (Type::Scalar(scalar), _) if !scalar.is_real() => Ok(self.integer(&value)? as u64),
            (_, Some(address)) => Ok(address),
            _ => invalid("an address is needed here, such as a pointer or `&name`"),
        }
    }

    /// What the value stands for, with its address and its size.
    pub fn in_memory(&self, value: Value) -> Result<(Value, u64, u64)> {
        let value = self.target_of(value)?;
        match (&value.place, &value.ty) {
            (Place::Held(held, _), _) => invalid(match held.home {
                Some(Home::Register(_) | Home::Device(_)) => "it is in a register here, not in memory",
                Some(Home::Bits { .. }) => {
                    "a bit field has no bytes of its own; take the structure around it"
                }
                None => "it is computed, and not in memory; name a variable, a member or an element",
            }),
            (_, Type::Array(array)) if !self.is_contiguous(array) => {
                invalid("its elements are not side by side")
            }
            (&Place::Memory(address), ty) => self.size_of(ty).map(|size| (value.clone(), address, size)),
        }
    }

    /// As many of the bytes as can be read.
    pub fn readable_bytes(&self, address: u64, length: u32) -> Vec<u8> {
        const MOST_BYTES: u32 = 16 << 20;
        let mut bytes = vec![0; length.min(MOST_BYTES) as usize];
        if let Err(why) = self.read(&Place::Memory(address), &mut bytes) {
            let end = if let Absent::Unreadable(end) = why { end } else { address };
            bytes.truncate(end.saturating_sub(address) as usize);
            if self.read(&Place::Memory(address), &mut bytes).is_err() {
                bytes.clear();
            }
        }
        bytes
    }

    /// One unit of GDB's `x`, of `size` bytes.
    pub fn unit_at(&self, address: u64, letter: char, size: u64) -> Result<String> {
        let class = if letter == 'f' && size >= 4 { Class::Float } else { Class::Signed };
        let (scalar, bits) = (Scalar { class, size }, self.unsigned(&Place::Memory(address), size)?);
        Ok(match letter {
            't' => format!("{bits:00$b}", 8 * size as usize),
            _ => in_format(self.target, if letter == 'x' { 'z' } else { letter }, scalar, bits)
                .unwrap_or_else(|| Number::from_bits(scalar, bits).text(scalar)),
        })
    }

    /// The C string at `address` in quotes, and how many bytes that shows.
    pub fn string_at(&self, address: u64) -> Result<(String, u64)> {
        const LONGEST: usize = 200;
        let (bytes, has_end) = self.terminated(&Place::Memory(address), LONGEST)?;
        let text = format!("\"{}\"{}", crate::format::escaped(&bytes, '"'), if has_end { "" } else { "..." });
        Ok((text, bytes.len() as u64 + u64::from(has_end)))
    }
}
