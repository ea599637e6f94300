//! Explains an instruction part by part. The sentences are in the three tables beside this file.
//!
//! NVIDIA publishes the opcodes' names and little else. What the tables say of modifiers and operands comes
//! from how compilers use them; one that is not in the tables is said to be unknown.

mod operands;

use std::collections::HashMap;
use std::sync::LazyLock;

use crate::instruction::Instruction;
use crate::operand::Sign;
use crate::replay::Replay;

/// `part` is as the listing writes it, and `meaning` is a clause without a full stop.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Meaning {
    pub part: String,
    pub meaning: String,
}

/// The columns of each row, of which the first holds one or more names.
fn rows(table: &'static str) -> impl Iterator<Item = Vec<&'static str>> {
    let lines = table.lines().filter(|line| !line.is_empty() && !line.starts_with('#'));
    lines.map(|line| line.split('|').map(str::trim).collect())
}

struct Opcode {
    meaning: &'static str,
    /// What its source operands are for, parted by semicolons.
    roles: &'static str,
}

static OPCODES: LazyLock<HashMap<&str, Opcode>> = LazyLock::new(|| {
    let entries = rows(include_str!("opcodes.txt")).flat_map(|row| {
        let (meaning, roles) = (row[1], row.get(2).copied().unwrap_or(""));
        row[0].split(' ').map(move |name| (name, Opcode { meaning, roles }))
    });
    entries.collect()
});

pub(crate) fn is_known(opcode: &str) -> bool {
    OPCODES.contains_key(opcode)
}

fn matches(pattern: &str, name: &str) -> bool {
    match (pattern.strip_suffix('*'), pattern.strip_prefix('*')) {
        (Some(start), _) => name.starts_with(start),
        (_, Some(end)) => name.ends_with(end),
        _ => pattern == name,
    }
}

fn any_matches(patterns: &str, name: &str) -> bool {
    patterns.split(' ').any(|pattern| matches(pattern, name))
}

/// `16816` and `64x128x16` are the sizes M, N and K of a matrix product.
fn shape(name: &str) -> Option<String> {
    let sizes: Vec<_> = match name.split('x').collect::<Vec<_>>()[..] {
        [m, n, k] => vec![m, n, k],
        _ => ["16", "8"]
            .into_iter()
            .find_map(|m| Some(vec![m, "8", name.strip_prefix(m)?.strip_prefix('8')?]))?,
    };
    let [m, n, k] = sizes[..] else { return None };
    sizes
        .iter()
        .all(|it| it.parse::<u16>().is_ok())
        .then(|| format!("multiplies a {m}×{k} matrix by a {k}×{n} one"))
}

impl Instruction {
    fn modifier_meaning(&self, position: usize) -> String {
        let name = self.modifiers[position].as_str();
        if let Some(shape) = shape(name).filter(|_| self.opcode.ends_with("MMA")) {
            return shape;
        }
        let applies = |row: &Vec<&str>| any_matches(row[0], name) && any_matches(row[1], self.family());
        let Some(row) = rows(include_str!("modifiers.txt")).find(applies) else {
            return "a variant that NVIDIA does not document, and that is not known here".into();
        };
        let Some(kind) = row[2].strip_prefix("type:") else { return row[2].into() };
        let is_float = name.contains('F') || name.starts_with('E');
        let is_type = |it: &&String| {
            rows(include_str!("modifiers.txt"))
                .any(|row| row[2].starts_with("type:") && any_matches(row[0], it))
        };
        let is_first = !self.modifiers[..position].iter().any(|it| is_type(&it));
        let subject = match self.family() {
            "F2I" | "F2IP" if is_float => "the source is",
            "I2F" | "I2FP" if !is_float => "the source is",
            "F2I" | "F2IP" | "I2F" | "I2FP" => "the result is",
            "F2F" | "F2FP" | "I2I" | "I2IP" => {
                if is_first {
                    "the result is"
                } else {
                    "the source is"
                }
            }
            "HMMA" | "HGMMA" | "QGMMA" if is_first => "each sum is",
            opcode if opcode.ends_with("MMA") => "each factor is",
            _ if self.place().is_some() => "the value is",
            _ => "each number is",
        };
        format!("{subject}{kind}")
    }

    /// The guard, the opcode, each modifier and each operand, with the values that `replay` knows.
    pub fn explain(&self, replay: Option<&Replay>) -> Vec<Meaning> {
        let mut parts = Vec::new();
        let mut add = |part: String, meaning: String| parts.push(Meaning { part, meaning });
        if let Some((guard, register)) = self.guard.as_ref().and_then(|it| Some((it, it.register()?))) {
            let state = if guard.sign == Sign::Inverted { "false" } else { "true" };
            add(format!("@{}", guard.text), format!("runs only where the predicate {register} is {state}"));
        }
        let opcode = OPCODES.get(self.opcode.as_str());
        let meaning = match opcode {
            Some(opcode) if self.family() != self.opcode => {
                format!("{}, once for the whole warp", opcode.meaning)
            }
            Some(opcode) => opcode.meaning.into(),
            None => "an opcode that is not among those of sm_75 to sm_90".into(),
        };
        add(self.opcode.clone(), meaning);
        for (position, name) in self.modifiers.iter().enumerate() {
            add(format!(".{name}"), self.modifier_meaning(position));
        }
        for (index, operand) in self.operands.iter().enumerate() {
            let what = operands::describe(self, index, replay);
            let role = opcode.and_then(|opcode| operands::role(self, index, opcode.roles));
            add(operand.text.clone(), role.map_or(what.clone(), |role| format!("{role}: {what}")));
        }
        parts
    }
}
