//! What each operand is for, what it is, and what it held.

use super::{any_matches, rows};
use crate::effect::{Effect, Space};
use crate::instruction::Instruction;
use crate::operand::{Form, Operand, Sign, Sum};
use crate::register::Register;
use crate::replay::Replay;

/// `roles` lists those of the sources. One that begins with `?` is for a predicate, and one that ends with
/// `*` also serves all later operands of its sort.
pub(super) fn role(instruction: &Instruction, index: usize, roles: &'static str) -> Option<&'static str> {
    let operand = &instruction.operands[index];
    let Some(source) = index.checked_sub(instruction.result_count()) else {
        return Some(match instruction.family() {
            _ if !operand.is_predicate() => "receives the result",
            "IADD3" | "IMAD" | "LEA" => "receives the carry",
            "LOP3" => "is set if the result is not zero",
            "SHFL" => "is set if the other lane exists",
            "ISETP" | "FSETP" | "DSETP" if index == 1 => "receives the outcome of the opposite test",
            _ => "receives the outcome",
        });
    };
    let is_alike = |it: &&Operand| it.is_predicate() == operand.is_predicate();
    let mut position = instruction.sources()[..source].iter().filter(is_alike).count();
    // Only the form for high words has the operand that is listed third.
    if instruction.family() == "LEA"
        && !operand.is_predicate()
        && position == 2
        && (!instruction.has("HI") || instruction.has("SX32"))
    {
        position = 3;
    }
    let fitting = roles.split(';').map(str::trim).filter(|it| it.starts_with('?') == operand.is_predicate());
    let (_, role) = fitting.enumerate().find(|(at, role)| *at == position || role.ends_with('*'))?;
    Some(role.trim_matches(['?', '*'])).filter(|role| !role.is_empty())
}

fn named(name: &str) -> Option<&'static str> {
    rows(include_str!("names.txt")).find(|row| any_matches(row[0], name)).map(|row| row[1])
}

fn span(first: Register, width: u8) -> String {
    match width {
        _ if first.fixed_value().is_some() => "zero".into(),
        0 | 1 => first.to_string(),
        2 => format!("{first} and {}", first.plus(1)),
        _ => format!("{first} to {}", first.plus(width - 1)),
    }
}

/// What registers held, the highest word first.
fn held(first: Register, width: u8, replay: Option<&Replay>) -> Option<String> {
    let word = |word| replay?.registers.iter().find(|it| it.0 == first.plus(word)).map(|it| it.1);
    let words: Vec<_> = (0..width).rev().map(word).collect::<Option<_>>()?;
    let Some(words) = words.into_iter().collect::<Option<Vec<_>>>() else {
        return Some("since overwritten".into());
    };
    let number = words.iter().fold(0_u128, |number, &word| number << 32 | u128::from(word));
    Some(match number {
        _ if first.is_predicate() => format!("was {}", number != 0),
        0..10 => format!("held {number}"),
        _ => format!("held {number:#x}"),
    })
}

fn sum(instruction: &Instruction, index: usize, place: &Sum, replay: Option<&Replay>) -> String {
    let terms = place.terms.iter().filter(|term| term.register.fixed_value().is_none()).map(|term| {
        let width = instruction.term_width(index, term);
        let mut words = span(term.register, width);
        if term.register == Register::STACK_POINTER {
            words = format!("the stack pointer {words}");
        }
        words.extend(held(term.register, width, replay).map(|value| format!(" ({value})")));
        if term.scale == 1 { words } else { format!("{words} times {}", term.scale) }
    });
    let terms = terms.collect::<Vec<_>>().join(", plus ");
    match place.offset {
        offset if terms.is_empty() => format!("{offset:#x}"),
        0 => terms,
        offset @ ..0 => format!("{terms}, minus {}", offset.unsigned_abs()),
        offset => format!("{terms}, plus {offset}"),
    }
}

fn space(instruction: &Instruction, index: usize) -> &'static str {
    let Effect::Access(access) = instruction.effect() else { return "memory" };
    match access.space {
        _ if instruction.opcode == "LDGSTS" && index == 0 => "shared memory",
        _ if access.bytes.is_none() => "memory",
        Space::Generic => "memory",
        Space::Global => "global memory",
        Space::Shared => "shared memory",
        Space::Local => "the thread's local memory",
        Space::Constant => "constant memory",
    }
}

fn register(instruction: &Instruction, index: usize, register: Register, replay: Option<&Replay>) -> String {
    let (is_result, width) = (index < instruction.result_count(), instruction.width(index));
    let kind = match (register.fixed_value(), register.is_predicate()) {
        (Some(_), _) if is_result => return "discarded".into(),
        (Some(_), true) => return (instruction.operands[index].sign == Sign::Plain).to_string(),
        (Some(_), false) => return "zero".into(),
        (None, true) => "predicate",
        (None, false) if !is_result && instruction.opcode.ends_with("MMA") => {
            return format!("the registers from {register} on");
        }
        (None, false) if width > 1 => "registers",
        (None, false) => "register",
    };
    let owner = if register.is_uniform() { "the warp's " } else { "" };
    let value = held(register, width, replay.filter(|_| !is_result)).map(|value| format!(" ({value})"));
    format!("{owner}{kind} {}{}", span(register, width), value.unwrap_or_default())
}

pub(super) fn describe(instruction: &Instruction, index: usize, replay: Option<&Replay>) -> String {
    let operand = &instruction.operands[index];
    let is_code = matches!(instruction.effect(), Effect::Call { .. } | Effect::Jump { .. } | Effect::Return)
        || instruction.opcode == "BSSY";
    let mut words = match &operand.form {
        Form::Register(it) => register(instruction, index, *it, replay),
        Form::Integer(_) if instruction.is_patched => "a value that the loader fills in".into(),
        Form::Integer(address) if is_code => format!("the address {address:#x}"),
        Form::Integer(number) => format!("the number {number}"),
        Form::Real(_) => format!("the number {}", operand.text),
        Form::Constant { bank, place } => {
            let contents = match bank {
                0 => ", which holds the launch's sizes and the kernel's parameters",
                3 => ", which holds __constant__ variables",
                4 => ", which holds the addresses of global variables and functions",
                _ => "",
            };
            format!("offset {} in constant bank {bank}{contents}", sum(instruction, index, place, replay))
        }
        Form::Address { place, .. }
            if instruction.opcode.starts_with("UTMA") || instruction.opcode.starts_with("UBLK") =>
        {
            format!("as the warp's registers give it, from {} on", sum(instruction, index, place, None))
        }
        Form::Address { descriptor, place } => {
            let mut words =
                format!("{} at {}", space(instruction, index), sum(instruction, index, place, replay));
            words.extend(descriptor.map(|it| {
                format!("; the descriptor in {it} says how to access it, and is no part of the address")
            }));
            words
        }
        Form::Name(name) => match name.strip_prefix("`(").and_then(|it| it.strip_suffix(')')) {
            Some(symbol) => format!("the code at {symbol}"),
            None => named(name).unwrap_or("an operand that is not known here").into(),
        },
    };
    if operand.register().is_some_and(|it| it.fixed_value().is_some() && it.is_predicate()) {
        return words;
    }
    for selector in &operand.selectors {
        words +=
            &format!(", {}", named(&format!(".{selector}")).unwrap_or("in a form that is not known here"));
    }
    let sign = match operand.sign {
        Sign::Plain => "",
        Sign::Negated => ", negated",
        Sign::Inverted if operand.is_predicate() => ", inverted",
        Sign::Inverted => ", with its bits flipped",
    };
    format!("{words}{}{sign}", if operand.is_absolute { ", without its sign" } else { "" })
}
