//! The MPI library that the process has initialised.

use core::cell::UnsafeCell;
use core::ffi::{CStr, c_int, c_void};
use core::mem::MaybeUninit;
use core::sync::atomic::{AtomicBool, Ordering::*};

use rankscope_record::file_name;
use rankscope_record::layout::abi;
use rankscope_record::mpi::predefined::{Constants, Predefined, constants, is_shared_request};

use super::exports::Frame;
use crate::{next, trace};

const MOST_BINDINGS: usize = 8;

pub struct Library {
    /// One of the `abi` constants.
    pub abi: u32,
    pub constants: Constants,
    /// An address in it.
    pub inside: usize,
    pub world: u64,
    pub comm_self: u64,
    pub null_comm: u64,
    pub null_group: u64,
    pub null_request: u64,
    pub null_info: u64,
    /// The request that Open MPI gives for whatever is complete at once.
    pub empty_request: u64,
    /// The starts and lengths of the libraries that serve Fortran and C++.
    bindings: [(u64, u64); MOST_BINDINGS],
    binding_count: usize,
    /// From the lowest of their addresses to the highest.
    hull: (u64, u64),
    pub functions: Functions,
}

macro_rules! functions {
    ($($field:ident $name:literal)*) => {
        /// The addresses of those that we call ourselves.
        pub struct Functions { $(pub $field: usize,)* }

        impl Functions {
            fn find(inside: usize) -> Option<Self> {
                Some(Self { $($field: next::for_caller(inside, $name)?,)* })
            }
        }
    };
}

functions! {
    comm_rank c"PMPI_Comm_rank"
    comm_size c"PMPI_Comm_size"
    comm_group c"PMPI_Comm_group"
    comm_remote_group c"PMPI_Comm_remote_group"
    comm_test_inter c"PMPI_Comm_test_inter"
    group_size c"PMPI_Group_size"
    group_translate_ranks c"PMPI_Group_translate_ranks"
    group_free c"PMPI_Group_free"
    query_thread c"PMPI_Query_thread"
    test_cancelled c"PMPI_Test_cancelled"
    type_size c"PMPI_Type_size"
}

struct WrittenOnce(UnsafeCell<MaybeUninit<Library>>);
// SAFETY: only `activate` writes it, before it sets `IS_ACTIVE`; `active` reads it only after that.
unsafe impl Sync for WrittenOnce {}

static LIBRARY: WrittenOnce = WrittenOnce(UnsafeCell::new(MaybeUninit::uninit()));
static IS_ACTIVE: AtomicBool = AtomicBool::new(false);

/// From the end of `MPI_Init` to the end of `MPI_Finalize`.
#[inline(always)]
pub fn active() -> Option<&'static Library> {
    // SAFETY: see `WrittenOnce`.
    IS_ACTIVE.load(Acquire).then(|| unsafe { (*LIBRARY.0.get()).assume_init_ref() })
}

/// Only the thread that initialises MPI may call this, and only once.
pub unsafe fn activate(mut library: Library) -> Option<&'static Library> {
    // SAFETY: `note_binding` expects a `Library`; for the rest, see `WrittenOnce`.
    unsafe {
        libc::dl_iterate_phdr(Some(note_binding), (&raw mut library).cast());
        (*LIBRARY.0.get()).write(library);
    }
    IS_ACTIVE.store(true, Release);
    active()
}

/// False while no MPI that we know is running.
pub fn is_null_info(handle: usize) -> bool {
    active().is_some_and(|it| {
        it.null_info == if it.abi == abi::MPICH { (handle as u32).into() } else { handle as u64 }
    })
}

pub fn deactivate() {
    IS_ACTIVE.store(false, Release);
}

unsafe extern "C" fn note_binding(info: *mut libc::dl_phdr_info, _: usize, library: *mut c_void) -> c_int {
    // SAFETY: the loader describes a loaded binary, and `activate` passes a `Library`.
    let (binary, library) = unsafe { (trace::Binary::of(&*info), &mut *library.cast::<Library>()) };
    if rankscope_record::libraries::is_mpi(binary.name)
        && let (Some((start, end)), Some(slot)) =
            (binary.span(), library.bindings.get_mut(library.binding_count))
    {
        *slot = (start, end - start);
        library.binding_count += 1;
        library.hull = (library.hull.0.min(start), library.hull.1.max(end));
    }
    0
}

/// An executable that names one of Open MPI's objects has its own copy, which then is the real one.
fn object(inside: usize, name: &CStr) -> Option<u64> {
    // SAFETY: the name ends with a NUL, and `dlerror` has no preconditions.
    let copy = unsafe {
        let copy = libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr());
        libc::dlerror();
        copy as usize
    };
    Some(copy).filter(|&it| it != 0).or_else(|| next::seen_from(inside, name)).map(|it| it as u64)
}

impl Library {
    /// `None` for a binary interface that we do not know. `target` is its `MPI_Init`, or a tool's.
    pub fn identify(target: usize) -> Option<Self> {
        let marked = |abi, name| next::for_caller(target, name).map(|inside| (abi, inside));
        let (abi, inside) =
            marked(abi::OPEN_MPI, c"ompi_mpi_init").or_else(|| marked(abi::MPICH, c"MPIR_Dup_fn"))?;
        // Both also offer the standard's interface, whose handles are different. Its library has a fixed
        // name, and may leave the marks to one that it shares with the native interface.
        let is_standard = |binary: libc::Dl_info| {
            // SAFETY: the loader's name is a C string.
            let path = unsafe { CStr::from_ptr(binary.dli_fname) }.to_bytes();
            let name = file_name(path);
            name.windows(7).any(|part| part == b"mpi_abi")
        };
        let parts = [inside, target, next::for_caller(target, c"PMPI_Comm_size")?];
        if parts.into_iter().filter_map(next::binary_at).any(is_standard) {
            return None;
        }
        let handle = |name, number| if abi == abi::OPEN_MPI { object(inside, name) } else { Some(number) };
        Some(Self {
            abi,
            constants: constants(abi),
            inside,
            world: handle(c"ompi_mpi_comm_world", 0x4400_0000)?,
            comm_self: handle(c"ompi_mpi_comm_self", 0x4400_0001)?,
            null_comm: handle(c"ompi_mpi_comm_null", 0x0400_0000)?,
            null_group: handle(c"ompi_mpi_group_null", 0x0800_0000)?,
            null_request: handle(c"ompi_request_null", 0x2c00_0000)?,
            null_info: handle(c"ompi_mpi_info_null", 0x1c00_0000).unwrap_or(0),
            empty_request: handle(c"ompi_request_empty", 0).unwrap_or(0),
            bindings: [(0, 0); MOST_BINDINGS],
            binding_count: 0,
            hull: (u64::MAX, 0),
            functions: Functions::find(inside)?,
        })
    }

    /// What the program's own use of the name leads to.
    pub fn definition(&self, name: &CStr) -> Option<u64> {
        object(self.inside, name)
    }

    pub fn predefined(&self, handle: &Predefined) -> Option<u64> {
        match self.abi {
            abi::OPEN_MPI => object(self.inside, CStr::from_bytes_with_nul(handle.open_mpi.as_bytes()).ok()?),
            _ => Some(handle.mpich.into()),
        }
    }

    /// Whether the function at `address` is this library's, or that of a tool in front of it.
    pub fn provides(&self, address: usize) -> bool {
        next::for_caller(address, c"PMPI_Comm_size") == Some(self.functions.comm_size)
    }

    #[inline(always)]
    pub fn is_shared_request(&self, request: u64) -> bool {
        is_shared_request(self.abi, self.empty_request, request)
    }

    /// The source and the tag in a status that the library has filled in.
    #[inline(always)]
    pub fn envelope(&self, status: usize) -> [i32; 2] {
        // SAFETY: callers pass such a status.
        unsafe {
            (status as *const i32).add(self.constants.status_source).cast::<[i32; 2]>().read_unaligned()
        }
    }

    /// A receive that fails in this way has still taken its message.
    #[inline(always)]
    pub fn is_truncation(&self, error: c_int) -> bool {
        error & self.constants.error_class == self.constants.error_truncate
    }

    #[inline(always)]
    pub fn may_contain(&self, address: u64) -> bool {
        (self.hull.0..self.hull.1).contains(&address)
    }

    #[inline(always)]
    fn contains(&self, address: u64) -> bool {
        self.may_contain(address)
            && self.bindings.iter().any(|(start, length)| address.wrapping_sub(*start) < *length)
    }

    /// The call in the program, from which Fortran's calls come by way of a binding.
    #[inline(always)]
    pub fn site(&self, frame: &Frame, frame_pointer: u64) -> u64 {
        let address = frame.site();
        if !self.contains(address) {
            return address;
        }
        trace::first_outside(address, frame.return_slot() as u64 + 8, frame_pointer, |it| self.contains(it))
    }
}
