//! Facts about a fault that the processor raised.

use serde::{Deserialize, Serialize};

use crate::frame::Frame;
use crate::signal::Signal;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Fault {
    pub signal: Signal,
    /// The kernel's `si_code`.
    pub code: i32,
    /// The address that was refused, where it is known.
    pub address: Option<u64>,
    pub access: Option<Access>,
    pub instruction: Option<Instruction>,
    pub cause: Cause,
    /// The object that the access most probably meant.
    pub neighbour: Option<Neighbour>,
    /// A return address on the stack is no address of code.
    pub stack_damaged: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Access {
    Read,
    Write,
    Call,
    Return,
    /// Execution reached the address, by a call, a return or a jump.
    Execute,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Instruction {
    pub text: String,
    /// The CPUID features that it needs, and whether this processor has each, where that is known.
    pub features: Vec<(String, Option<bool>)>,
    /// One that compilers emit in order to stop, such as `ud2`.
    pub is_trap: bool,
    /// It works on several numbers at once.
    pub is_vector: bool,
    pub divisor: Option<u64>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Cause {
    #[default]
    Unknown,
    Null,
    Unmapped,
    /// No process can have such an address.
    NonCanonical,
    Misaligned {
        alignment: u64,
    },
    /// Mapped, but not for this kind of access.
    Protected {
        object: String,
        readable: bool,
    },
    StackOverflow(StackOverflow),
    MappedFile(MappedFile),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct StackOverflow {
    /// The stack's size; for the main thread, its limit.
    pub size: Option<u64>,
    /// What the frames needed when the fault came.
    pub needed: u64,
    /// The largest frame: its size and its function.
    pub largest_frame: Option<(u64, String)>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct MappedFile {
    pub path: String,
    /// The position in the file that was accessed.
    pub offset: u64,
    pub size: Option<u64>,
    /// The free and the total bytes of its file system.
    pub space: Option<(u64, u64)>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Neighbour {
    pub object: Object,
    pub size: u64,
    /// From the object's start to the faulting address.
    pub distance: i64,
    /// The instruction's base register points into it. Otherwise it is merely close by.
    pub by_pointer: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Object {
    Variable(String),
    HeapBlock { allocated: Vec<Frame> },
    Mapping(String),
}
