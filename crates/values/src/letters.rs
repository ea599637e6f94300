//! GDB's letters for showing a number.

use rankscope_inspect::{Target, names};

use crate::Number;
use crate::types::{Class, Scalar};

/// `main+4` or `grid+16`, if a function or a global variable is there.
pub fn symbolic(target: &Target, address: u64) -> Option<String> {
    let loaded = target.load(target.module_below(address)?)?;
    let (binary, place) = (loaded.binary, loaded.in_file(address));
    let variable = || binary.variable_below(place).filter(|it| place.0 - it.address.0 < it.size);
    let symbol = binary.function_at(place).or_else(variable)?;
    Some(match (names::of_symbol(symbol.name), place.0 - symbol.address.0) {
        (name, 0) => name,
        (name, distance) => format!("{name}+{distance}"),
    })
}

/// None where the letter changes nothing. A real shows its bits.
pub(crate) fn in_format(target: &Target, letter: char, scalar: Scalar, bits: u128) -> Option<String> {
    let size = if scalar.class == Class::Extended { 10 } else { scalar.size };
    let read_as = |class| Number::from_bits(Scalar { class, size }, bits).integer();
    let (unsigned, digits) = (read_as(Class::Unsigned) as u128, 2 * size as usize);
    Some(match letter {
        'x' => format!("{unsigned:#x}"),
        'z' => format!("0x{unsigned:0digits$x}"),
        'o' if unsigned == 0 => "0".to_owned(),
        'o' => format!("0{unsigned:o}"),
        't' => format!("{unsigned:b}"),
        'd' => read_as(Class::Signed).to_string(),
        'u' => unsigned.to_string(),
        'c' => {
            let byte = Number::from_bits(scalar, bits).integer() as u8;
            let number = if scalar.is_signed() { i16::from(byte as i8) } else { byte.into() };
            match byte {
                32..127 | b'\n' | b'\t' | b'\r' => format!("{number} '{}'", byte.escape_ascii()),
                _ => format!("{number} '\\{byte:03o}'"),
            }
        }
        'a' => match symbolic(target, unsigned as u64) {
            Some(name) => format!("{unsigned:#x} <{name}>"),
            None => format!("{unsigned:#x}"),
        },
        _ => return None,
    })
}
