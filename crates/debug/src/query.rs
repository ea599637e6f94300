//! Questions to a stopped rank, live or in a core. Each names the reply that it gets.

use serde::{Deserialize, Serialize};

use crate::{GpuQuery, Spot};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Query {
    /// `Value`. `format` is one of GDB's letters. With a number, the value enters the rank's history.
    Print {
        expression: String,
        format: Option<char>,
        number: Option<u32>,
    },
    /// `Truth`
    Holds(String),
    /// `Value`: that of the left side afterwards. Written as `target = value`, or with C's `+=` and the like.
    Assign(String),
    /// `Text`: `ptype` if `expanded`, and else `whatis`. Takes a type's name too.
    TypeOf {
        expression: String,
        expanded: bool,
    },
    /// `Values`
    Variables(Which),
    /// `Values`: the members or elements of a value, for a tree.
    Parts {
        expression: String,
        skip: u64,
        most: u64,
    },
    /// `Statistics` of a whole array or section. Only callers of the web server's `/api` ask this.
    Statistics(String),
    /// `Array`: at most `most` of an array's elements, from the position `skip` on, in the order of its language.
    Elements {
        expression: String,
        skip: u64,
        most: u64,
    },
    /// `Text`: GDB's `x`.
    Examine {
        expression: String,
        count: u32,
        format: char,
        size: Option<char>,
    },
    /// `Bytes`, as many as can be read.
    ReadMemory {
        address: u64,
        length: u32,
    },
    /// `Done`
    WriteMemory {
        address: u64,
        bytes: Vec<u8>,
    },
    /// `Stack`
    Backtrace,
    /// `Threads`
    Threads,
    /// `Frame`. Changes the rank's selection.
    Select(Selection),
    /// `Source`. Without a spot, around the frame's line.
    Source {
        spot: Option<Spot>,
        before: u32,
        after: u32,
    },
    /// `Instructions`: a function's, by default the frame's.
    Disassemble(Option<Spot>),
    /// `Instructions`, counted from the one at `address`.
    InstructionsAt {
        address: u64,
        skip: i64,
        count: u32,
    },
    /// `Placed`: where a breakpoint would go.
    Locate(Spot),
    /// `Names` that start with the prefix.
    Complete {
        prefix: String,
        of: Names,
    },
    Gpu(GpuQuery),
    /// `Statistics` of the elements that `Elements` would give.
    StatisticsOfPart {
        expression: String,
        skip: u64,
        most: u64,
    },
}

impl Query {
    /// Leaves the history as it is.
    pub fn print(expression: &str, format: Option<char>) -> Self {
        Self::Print { expression: expression.to_owned(), format, number: None }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Which {
    Locals,
    Arguments,
    /// Those of the frame's file, and of the modules that it uses.
    Globals,
    Registers,
    AllRegisters,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Selection {
    Unchanged,
    Thread(u32),
    Frame(u32),
    /// Negative is down.
    Up(i32),
    /// The innermost frame of this function.
    Function(String),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Names {
    /// Variables, and members after `.`, `->` or `%`.
    Expressions,
    /// Functions and files.
    Locations,
}
