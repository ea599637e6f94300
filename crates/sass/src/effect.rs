//! What an instruction does that can fail, and the words for its failure.
//!
//! The words come from the instruction. The driver's code only breaks ties: one wild store is an
//! "illegal address" or an "illegal instruction", depending on where it lands.

use crate::blame::Flaw;
use crate::exception;
use crate::instruction::Instruction;
use crate::operand::{Form, Sum};
use crate::register::Register;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Effect {
    Access(Access),
    Call {
        through_pointer: bool,
    },
    Jump {
        through_pointer: bool,
    },
    Return,
    /// A shuffle, a vote, or the wait for the lanes of a mask that precedes them.
    WarpSync,
    Barrier,
    Trap,
    Other,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Access {
    pub direction: Direction,
    pub space: Space,
    /// For each lane. Bulk copies, textures and surfaces have none.
    pub bytes: Option<u32>,
    pub on_stack: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    Read,
    Write,
    Atomic,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Space {
    /// Global memory, unless the address is in the window of shared or of local memory.
    Generic,
    Global,
    Shared,
    Local,
    Constant,
}

impl Instruction {
    /// The operand that says where it accesses memory, with its index. Of a copy's two, that is the global one.
    pub(crate) fn place(&self) -> Option<(usize, &Sum)> {
        self.operands.iter().enumerate().rev().find_map(|(index, operand)| match &operand.form {
            Form::Address { place, .. } => Some((index, place)),
            Form::Constant { place, .. } if self.family() == "LDC" => Some((index, place)),
            _ => None,
        })
    }

    fn access(&self) -> Option<Access> {
        use {Direction::*, Space::*};
        let (each, bulk) = (Some(self.data_bytes()), None);
        let (direction, space, bytes) = match self.family() {
            "LD" => (Read, Generic, each),
            "LDG" | "LDGSTS" | "LDGMC" => (Read, Global, each),
            "LDS" => (Read, Shared, each),
            "LDSM" => (Read, Shared, Some(16)),
            "LDL" => (Read, Local, each),
            "LDC" => (Read, Constant, each),
            "ST" => (Write, Generic, each),
            "STG" => (Write, Global, each),
            "STS" => (Write, Shared, each),
            "STSM" => (Write, Shared, Some(16)),
            "STL" => (Write, Local, each),
            "ATOM" | "RED" => (Atomic, Generic, each),
            "ATOMG" | "REDG" => (Atomic, Global, each),
            "ATOMS" => (Atomic, Shared, each),
            "STAS" => (Write, Shared, bulk),
            "REDAS" | "SYNCS" | "ARRIVES" => (Atomic, Shared, bulk),
            "UBLKCP" if self.modifiers.first().is_some_and(|to| to == "G") => (Write, Global, bulk),
            "UBLKCP" | "UTMALDG" | "TEX" | "TLD" | "TLD4" | "TXD" | "SULD" => (Read, Global, bulk),
            "UTMASTG" | "SUST" => (Write, Global, bulk),
            "UBLKRED" | "UTMAREDG" | "SUATOM" | "SURED" => (Atomic, Global, bulk),
            _ => return None,
        };
        let terms = self.place().map_or(&[][..], |(_, place)| &place.terms);
        let on_stack = space == Local && terms.iter().any(|term| term.register == Register::STACK_POINTER);
        Some(Access { direction, space, bytes, on_stack })
    }

    pub fn effect(&self) -> Effect {
        let through_pointer = self.operands.iter().any(|operand| {
            matches!(operand.form, Form::Constant { .. } | Form::Register(_)) && !operand.is_predicate()
        });
        match self.family() {
            "CALL" => Effect::Call { through_pointer },
            "BRA" => Effect::Jump { through_pointer: false },
            "JMP" | "BRX" | "BRXU" | "JMX" | "JMXU" => Effect::Jump { through_pointer },
            "RET" => Effect::Return,
            "WARPSYNC" | "SHFL" | "VOTE" | "MATCH" | "REDUX" | "ELECT" => Effect::WarpSync,
            "BAR" | "UCGABAR_ARV" | "UCGABAR_WAIT" => Effect::Barrier,
            "BPT" => Effect::Trap,
            _ => self.access().map_or(Effect::Other, Effect::Access),
        }
    }

    /// Whether it is a copy that failed at its end in shared memory.
    pub(crate) fn overruns_destination(&self, exception: u32) -> bool {
        self.opcode == "LDGSTS" && exception == exception::OUT_OF_RANGE
    }

    /// The fault as a phrase without an article, such as "8-byte write to an invalid address".
    pub fn fault(&self, exception: u32, flaw: Option<Flaw>) -> String {
        let is_null = flaw == Some(Flaw::Null);
        match self.effect() {
            _ if self.overruns_destination(exception) => {
                "asynchronous copy to a place outside the block's shared memory"
            }
            Effect::Access(access) => return access_fault(access, exception, flaw),
            Effect::Call { through_pointer: true } if is_null => "call through a null function pointer",
            Effect::Call { through_pointer: true } => "call through a bad function pointer",
            Effect::Call { .. } if exception == exception::STACK_OVERFLOW => "stack overflow in a call",
            Effect::Call { .. } => "call to a function that is not loaded",
            Effect::Jump { .. } => "jump to an address that holds no code",
            Effect::Return => "return to an address that holds no code",
            Effect::WarpSync => "shuffle, vote or __syncwarp whose mask leaves out a lane that runs it",
            Effect::Barrier => "barrier with an invalid number or count of threads",
            Effect::Trap => "trap",
            Effect::Other if exception == exception::STACK_OVERFLOW => "stack overflow",
            Effect::Other if self.operands.iter().any(|it| matches!(it.form, Form::Constant { .. })) => {
                return format!("failure of {}, which reads constant memory", self.opcode);
            }
            Effect::Other => return format!("failure of the instruction {}", self.opcode),
        }
        .into()
    }
}

fn access_fault(access: Access, exception: u32, flaw: Option<Flaw>) -> String {
    let size = access.bytes.map_or(String::new(), |bytes| format!("{bytes}-byte "));
    let (noun, preposition) = match access.direction {
        Direction::Read => ("read", "from"),
        Direction::Write => ("write", "to"),
        Direction::Atomic => ("atomic operation", "on"),
    };
    let what = format!("{size}{noun}");
    let is_misaligned = flaw.map_or(exception == exception::MISALIGNED, |flaw| flaw == Flaw::Misaligned);
    match (access.space, flaw) {
        (Space::Shared, _) if is_misaligned => format!("misaligned {what} in shared memory"),
        (Space::Local, _) if is_misaligned => format!("misaligned {what} in local memory"),
        _ if is_misaligned => format!("misaligned {what}"),
        (_, Some(Flaw::Null)) => format!("{what} through a null pointer"),
        (Space::Shared, _) | (_, Some(Flaw::BeyondShared)) => {
            format!("{what} outside the block's shared memory")
        }
        (Space::Local, _) if access.on_stack => format!("stack overflow ({what} outside the thread's stack)"),
        (Space::Local, _) => format!("{what} outside the thread's local memory"),
        (Space::Constant, _) => format!("{what} outside constant memory"),
        (Space::Generic, _) if exception == exception::OUT_OF_RANGE => {
            format!("{what} outside shared or local memory")
        }
        _ => format!("{what} {preposition} an invalid address"),
    }
}
