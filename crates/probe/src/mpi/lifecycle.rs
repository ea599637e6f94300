//! MPI's start, its end, and its ways to abort.

use core::ffi::{CStr, c_int};

use rankscope_record::layout::{Record, phase};
use rankscope_record::message::Topic;
use rankscope_record::mpi::Datatype;
use rankscope_record::mpi::predefined::TYPES;
use rankscope_record::store_text;

use super::exports::{Words, ask, forward};
use super::library::{self, Library};
use super::{check, late, objects};
use crate::process::{self, KeepErrno};
use crate::{arch, ending, float, next};

/// A fatal error handler ends in one of these, which tell the launcher.
macro_rules! aborts {
    ($($name:ident $code_at:literal),*) => {$(
        #[allow(non_snake_case)]
        mod $name {
            use super::*;
            extern "C" fn wrapped(a: usize, b: usize, c: usize, d: usize, caller: usize) -> c_int {
                let name = c_name!(stringify!($name));
                let target = next::for_caller(caller, name).or_else(|| next::in_any_library(name));
                ending::mpi_abort([a, b][$code_at] as c_int);
                forward(target.unwrap_or(0), &[a, b, c, d, 0, 0, 0, 0, 0, 0, 0, 0, 0])
            }
            arch::export_with_caller!($name => wrapped);
        }
    )*};
}

aborts!(ompi_mpi_abort 1, PMIx_Abort 0, PMI_Abort 0, PMI2_Abort 0);

/// What a function says through the `int` that is its second argument.
pub fn number_of(function: usize, handle: u64) -> Option<i32> {
    let mut number: c_int = -1;
    ask(function, [handle as usize, (&raw mut number) as usize]).then_some(number)
}

#[cold]
pub fn initialize(target: usize, words: &Words) -> c_int {
    // A rank that is a plain fork of its launcher's child has no record yet.
    let Some(record) = process::own_record().or_else(process::register).filter(|_| target != 0) else {
        return forward(target, words);
    };
    // SAFETY: the record is mapped, and MPI allows only one thread to initialise it.
    let mpi = unsafe { &raw mut (*record).head.mpi };
    // A call from inside the outer one, or a second one, changes nothing. Serial stubs of MPI, as
    // MUMPS and LAMMPS have them, lack the profiling interface.
    // SAFETY: as above.
    if unsafe { (*mpi).phase } != 0 || next::for_caller(target, c"PMPI_Comm_size").is_none() {
        return forward(target, words);
    }
    let library = Library::identify(target);
    // SAFETY: as above; the loader's name is a C string.
    unsafe {
        (*mpi).phase = phase::STARTING;
        (*mpi).abi = library.as_ref().map_or(0, |it| it.abi);
        if let Some(binary) = next::binary_at(library.as_ref().map_or(target, |it| it.inside)) {
            store_text(&mut (*mpi).library, CStr::from_ptr(binary.dli_fname).to_bytes());
        }
    }
    float::turn_off();
    let error = crate::checkers::around_mpi_start(|| forward(target, words));
    float::turn_on();
    let _errno = KeepErrno::new();
    // SAFETY: as above.
    unsafe {
        library.filter(|_| error == 0).and_then(|library| start_recording(record, library));
        (*mpi).phase = if error == 0 { phase::RUNNING } else { 0 };
    }
    process::tell(Topic::MpiStarted, 0, 0);
    error
}

/// The caller must be the thread that has just initialised MPI.
unsafe fn start_recording(record: *mut Record, library: Library) -> Option<()> {
    let of_world = |function| u32::try_from(number_of(function, library.world)?).ok();
    let (rank, size) = (of_world(library.functions.comm_rank)?, of_world(library.functions.comm_size)?);
    let mut thread_level: c_int = 0;
    ask(library.functions.query_thread, [(&raw mut thread_level) as usize]);
    // SAFETY: the record is mapped, and no other thread writes this part until the library is active.
    let (head, section) = unsafe { (&mut (*record).head.mpi, &mut (*record).mpi) };
    (head.rank, head.size) = (rank, size);
    section.summary.thread_level = thread_level as u32;
    (section.summary.null_request, section.summary.empty_request) =
        (library.null_request, library.empty_request);
    for (slot, predefined) in section.summary.predefined.iter_mut().zip(&TYPES) {
        // Asking for the size of a type that the library was built without would be a fatal error.
        *slot =
            Datatype { handle: library.predefined(predefined).unwrap_or(0), size: predefined.size.into() };
    }
    objects::add_predefined(&mut section.tables, &library, rank, size);
    section.summary.is_active = 1;
    // Lists the program's binaries in the record, so that sites can be named after the process is gone.
    core::hint::black_box(crate::trace::here());
    // SAFETY: passed on to the caller.
    late::put_in_place(unsafe { library::activate(library) }?);
    check::start();
    Some(())
}

pub fn finalized() {
    library::deactivate();
    if let Some(record) = process::own_record() {
        // SAFETY: the record is mapped, and MPI allows only one thread to finalize.
        unsafe {
            if (*record).head.mpi.phase != 0 {
                (*record).head.mpi.phase = phase::FINALIZED;
            }
        }
    }
}

/// MPICH's built-in client tells the launcher of an abort by a line on `PMI_FD`.
pub fn notice_pmi_command(command: &[u8]) {
    let find =
        |word: &[u8]| command.windows(word.len()).position(|part| part == word).map(|at| at + word.len());
    if find(b"cmd=abort").is_some_and(|end| end <= 16) {
        let digits = find(b"exitcode=").and_then(|at| command[at..].split(u8::is_ascii_whitespace).next());
        ending::mpi_abort(digits.and_then(|text| core::str::from_utf8(text).ok()?.parse().ok()).unwrap_or(1));
    }
}
