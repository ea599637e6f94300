//! What the probe and the agent share about Valgrind and the compilers' sanitizers.

use core::ffi::CStr;

/// The path of `rankscope`, which the probe runs with [`VALGRIND_COMMAND`] in a program's place.
pub const VALGRIND_VARIABLE: &CStr = c"RANKSCOPE_PROBE_VALGRIND";
pub const VALGRIND_COMMAND: &CStr = c"under-valgrind";
/// The ranks that run under Valgrind, as in `0-3,7`, if not all do.
pub const RANKS_VARIABLE: &CStr = c"RANKSCOPE_PROBE_VALGRIND_RANKS";
/// A program of the system's that the user has named, and so wants checked.
pub const PROGRAM_VARIABLE: &CStr = c"RANKSCOPE_PROBE_VALGRIND_PROGRAM";
/// It is `1` on the way to Valgrind, which may lead through scripts and their tools.
pub const STARTING_VARIABLE: &CStr = c"RANKSCOPE_PROBE_VALGRIND_STARTING";
/// After the probe's path, this gives that of the library which annotates OpenMP.
pub const OPENMP_SUFFIX: &str = ".openmp.so";

/// The functions of a sanitizer that the probe calls, in the order of `Record::static_sanitizer`.
pub const SANITIZER_FUNCTIONS: [&str; 4] =
    ["__sanitizer_set_report_fd", "__sanitizer_set_death_callback", "__lsan_disable", "__lsan_enable"];

/// The `number` of a [`crate::message::Topic::Checker`]. The sender of each waits.
pub mod word {
    /// It is about to become Valgrind. Text: the program, the profile's file. Descriptors: the log, the XML.
    pub const VALGRIND: i32 = 1;
    /// It has a sanitizer. Descriptor: the file to which that now reports.
    pub const SANITIZER: i32 = 2;
    /// Valgrind cannot load it, since it takes `other` MB. Text: the program.
    pub const TOO_LARGE: i32 = 3;
    /// Valgrind cannot run it, since it has a sanitizer. `other` is 1 for ThreadSanitizer.
    pub const SANITIZED: i32 = 4;
    /// This is a moment to note where its libraries are.
    pub const LOOK: i32 = 5;
    /// Its sanitizer is ending it. `other` is 1 if it was exiting anyway, and then `Resume` means that
    /// all reports were about runtimes, so that it may keep its status.
    pub const DYING: i32 = 6;
    /// It needs the library that annotates OpenMP. `Resume` means that the file is in place.
    pub const OPENMP: i32 = 7;
    /// Rank 0 has ended under `--error-exitcode`, in the inside form. `Found` means that a check found something.
    pub const GATE: i32 = 8;
    /// Its executable has a `malloc`, which may be a sanitizer's. The agent fills in `Record::static_sanitizer`.
    pub const OWN_MALLOC: i32 = 9;
}

/// Whether it is one of Valgrind's tools, which are static but load the probe into their program.
pub fn is_valgrind_tool(path: &[u8]) -> bool {
    path.ends_with(crate::arch::VALGRIND_TOOL_SUFFIX)
}
