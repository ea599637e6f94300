//! Follows MPI's start and end, without `mpi.h`: arguments are passed on as machine words.
//!
//! Both `MPI_X` and `PMPI_X` are exported, since Fortran bindings call the latter. Each goes to the
//! next definition of its own name, so other PMPI tools keep working.

use core::ffi::{CStr, c_int};
use core::mem::transmute;

use rankscope_record::layout::{abi, phase};
use rankscope_record::message::Topic;
use rankscope_record::store_text;

use crate::process::{self, KeepErrno};
use crate::{arch, ending, float, next};

type Words = [usize; 4];

const MPICH_COMM_WORLD: usize = 0x4400_0000;
/// What a caller gets who found our export although no MPI is loaded.
const NO_MPI: c_int = 16;

struct Call {
    target: Option<usize>,
    words: Words,
}

impl Call {
    fn run(&self) -> c_int {
        let [a, b, c, d] = self.words;
        // SAFETY: the target is the function that the caller meant, and gets the caller's registers.
        self.target.map_or(NO_MPI, |target| unsafe {
            transmute::<usize, unsafe extern "C" fn(usize, usize, usize, usize) -> c_int>(target)(a, b, c, d)
        })
    }
}

macro_rules! wrap {
    ($wrapper:expr; $($name:ident),*) => {$(
        #[allow(non_snake_case)]
        mod $name {
            use super::*;
            extern "C" fn wrapped(a: usize, b: usize, c: usize, d: usize, caller: usize) -> c_int {
                let name = c_name!(stringify!($name));
                let target = next::for_caller(caller, name).or_else(|| next::in_any_library(name));
                let wrapper: fn(Call) -> c_int = $wrapper;
                // No tail call: the agent knows from this frame which function was called.
                core::hint::black_box(wrapper(Call { target, words: [a, b, c, d] }))
            }
            arch::export_with_caller!($name => wrapped);
        }
    )*};
}

wrap!(initialize; MPI_Init, PMPI_Init, MPI_Init_thread, PMPI_Init_thread);
wrap!(finalize; MPI_Finalize, PMPI_Finalize);
wrap!(|call| abort(call, 1); MPI_Abort, PMPI_Abort);
// A fatal error handler ends in one of these, which tell the launcher.
wrap!(|call| abort(call, 1); ompi_mpi_abort);
wrap!(|call| abort(call, 0); PMIx_Abort, PMI_Abort, PMI2_Abort);

fn abort(call: Call, code_at: usize) -> c_int {
    ending::mpi_abort(call.words[code_at] as c_int);
    call.run()
}

/// Finds the library's ABI and its world, or leaves both unknown.
fn identify(inside: usize) -> Option<(u32, usize, usize)> {
    let symbol = |name: &CStr| next::for_caller(inside, name);
    if let Some(marker) = symbol(c"ompi_mpi_init") {
        // An executable that names the world has its own copy of it, which then is the real one.
        // SAFETY: the name ends with a NUL.
        let copy = unsafe { libc::dlsym(libc::RTLD_DEFAULT, c"ompi_mpi_comm_world".as_ptr()) } as usize;
        let world = if copy != 0 { copy } else { symbol(c"ompi_mpi_comm_world")? };
        return Some((abi::OPEN_MPI, world, marker));
    }
    symbol(c"MPIR_Dup_fn").map(|marker| (abi::MPICH, MPICH_COMM_WORLD, marker))
}

fn ask_world(inside: usize, name: &CStr, world: usize) -> Option<u32> {
    let mut number: c_int = -1;
    Call { target: next::for_caller(inside, name), words: [world, (&raw mut number) as usize, 0, 0] }.run();
    number.try_into().ok()
}

fn initialize(call: Call) -> c_int {
    // A rank that is a plain fork of its launcher's child has no record yet.
    let (Some(target), Some(record)) = (call.target, process::own_record().or_else(process::register)) else {
        return call.run();
    };
    // SAFETY: the record is mapped, and MPI allows only one thread to initialise it.
    let mpi = unsafe { &raw mut (*record).head.mpi };
    // SAFETY: as above. A call from inside the outer one, or a second one, changes nothing.
    if unsafe { (*mpi).phase } != 0 {
        return call.run();
    }
    // Serial stubs of MPI, as MUMPS and LAMMPS have them, lack the profiling interface.
    if next::for_caller(target, c"PMPI_Comm_size").is_none() {
        return call.run();
    }
    let library = identify(target);
    // SAFETY: as above; the loader's name is a C string.
    unsafe {
        (*mpi).phase = phase::STARTING;
        (*mpi).abi = library.map_or(0, |(abi, ..)| abi);
        if let Some(binary) = next::binary_at(library.map_or(target, |(.., marker)| marker)) {
            store_text(&mut (*mpi).library, CStr::from_ptr(binary.dli_fname).to_bytes());
        }
    }
    float::turn_off();
    let error = call.run();
    float::turn_on();
    let _errno = KeepErrno::new();
    let world = library.filter(|_| error == 0).and_then(|(_, world, _)| {
        ask_world(target, c"PMPI_Comm_rank", world).zip(ask_world(target, c"PMPI_Comm_size", world))
    });
    // SAFETY: as above.
    unsafe {
        ((*mpi).rank, (*mpi).size) = world.unwrap_or_default();
        (*mpi).phase = if error == 0 { phase::RUNNING } else { 0 };
    }
    process::tell(Topic::MpiStarted, 0, 0);
    error
}

fn finalize(call: Call) -> c_int {
    let error = call.run();
    if let Some(record) = process::own_record() {
        // SAFETY: the record is mapped, and MPI allows only one thread to finalize.
        unsafe {
            if (*record).head.mpi.phase != 0 {
                (*record).head.mpi.phase = phase::FINALIZED;
            }
        }
    }
    error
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
