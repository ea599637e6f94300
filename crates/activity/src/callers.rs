//! What a stack says through its libraries and symbols alone, without debug info.

use rankscope_inspect::ownership::libraries::{is_among, is_mpi};
use rankscope_inspect::ownership::{OPENMP_LIBRARIES, is_runtime_library};
use rankscope_inspect::unwind::{Backtrace, PhysicalFrame, tail_calls};
use rankscope_inspect::{Target, names};
use rankscope_model::units::file_name;

/// Each of these lists is for [`is_among`].
const C_LIBRARY: &str = "libc libpthread librt libdl ld-linux* ld-2 rankscope-probe-* [vdso]";
/// With MPI's, the libraries with threads of their own, which wake the threads that wait inside them.
const COMMUNICATION: &str = "libopen-rte libopen-pal libprrte libpmi libpmi2 libpmix libpmix_* libmca_* mca_* libucp \
    libucs libuct libuct_* libucm libucc libhcoll* libfabric libpsm2 libpsm3* libpsmx* libpsm_infinipath libibverbs \
    librdmacm libcuda libcudart libnccl* libnvshmem*";
const CALLED_BY_COMMUNICATION: &str =
    "libevent libevent_core libevent_pthreads libhwloc libnuma libasan libtsan";
const OTHER_POOLS: &str = "libopenblas* libscipy_openblas* libblas libblis libblis-* libblis64* libtbb";
/// Functions of a runtime that is linked in statically, by the start of their names.
const STATIC_RUNTIME: &str = "__ pthread_ sem_ futex do_futex syscall gomp_ GOMP_ omp_ _IO_ _gfortran";
const MOST_INSIDE: usize = 12;

fn communicates(module: &str) -> bool {
    is_mpi(module) || is_among(COMMUNICATION, module)
}

pub fn has_prefix(list: &str, name: &str) -> bool {
    list.split_ascii_whitespace().any(|prefix| name.starts_with(prefix))
}

pub struct Callers<'a> {
    /// The file of each frame, from the innermost outwards.
    modules: Vec<&'a str>,
    /// The runtime's functions that the thread is in, from the innermost up to the one that it called.
    pub inside: Vec<&'static str>,
    /// The program counter and the stack pointer with which that call will return.
    pub returns_to: Option<(u64, u64)>,
    /// It was followed to the thread's first frame without a guess.
    pub is_complete: bool,
    pub is_in_handler: bool,
    is_in_mpi_call: bool,
}

impl<'a> Callers<'a> {
    pub fn new(target: &'a Target, backtrace: &Backtrace) -> Self {
        let frames = &backtrace.frames;
        let module =
            |it: &PhysicalFrame| target.module_at(it.address()).map_or("", |it| file_name(it.path()));
        let modules: Vec<&str> = frames.iter().map(module).collect();
        let symbol = |frame: &PhysicalFrame| {
            let (binary, address) = target.binary_at(frame.address())?;
            Some(binary.function_at(address)?.name)
        };
        let is_program = |module: &str| module == file_name(&target.program);
        let (mut inside, mut returns_to) = (Vec::new(), None);
        for (frame, module) in frames.iter().zip(&modules).take(MOST_INSIDE) {
            if frame.is_signal_frame || (frame.guessed && !inside.is_empty()) {
                break;
            }
            // `sem_wait` and many others jump to a function that a stripped library does not name.
            let called = frame.is_caller.then(|| tail_calls::callee(target, frame.registers.pc())).flatten();
            inside.extend(called.map(|symbol| symbol.name));
            let is_library =
                is_runtime_library(module) && !is_program(module) && !module.starts_with("libpython");
            let name = (is_library || is_program(module)).then(|| symbol(frame)).flatten();
            if !is_library && !name.is_some_and(|name| has_prefix(STATIC_RUNTIME, name)) {
                returns_to = called.map(|_| (frame.registers.pc(), frame.registers.sp()));
                break;
            }
            inside.extend(name);
        }
        // MPI may be linked into the program, and a thread's function may have jumped to it.
        let may_be_mpi = |(_, it): &(_, &&str)| is_program(it) || communicates(it);
        let mut functions =
            frames.iter().zip(&modules).filter(may_be_mpi).filter_map(|(frame, _)| symbol(frame));
        Self {
            is_in_mpi_call: functions.any(|name| names::mpi_function(name).is_some() && is_mpis(name)),
            is_complete: !backtrace.damaged && frames.iter().all(|frame| !frame.guessed) && frames.len() > 1,
            is_in_handler: frames.iter().any(|frame| frame.is_signal_frame && !frame.guessed),
            modules,
            inside,
            returns_to,
        }
    }

    pub fn is_inside(&self, parts: &[&str]) -> bool {
        self.inside.iter().any(|name| parts.iter().any(|part| name.contains(part)))
    }

    fn beyond_c_library(&self) -> impl DoubleEndedIterator<Item = &'a str> {
        self.modules.iter().copied().filter(|module| !is_among(C_LIBRARY, module))
    }

    /// The file that called the C library.
    pub fn client(&self) -> &str {
        self.beyond_c_library().next().unwrap_or("")
    }

    pub fn is_in_openmp(&self) -> bool {
        is_among(OPENMP_LIBRARIES, self.client()) || self.is_inside(&["gomp_", "GOMP_", "__kmp"])
    }

    pub fn is_in_loader(&self) -> bool {
        let inner = self.modules.iter().take_while(|module| is_among(C_LIBRARY, module));
        inner.into_iter().any(|module| module.starts_with("ld-"))
    }

    pub fn is_communicating(&self) -> bool {
        self.is_in_mpi_call || self.modules.iter().any(|module| communicates(module))
    }

    fn started_and_stays_in(&self, is_origin: fn(&str) -> bool, others: &str) -> bool {
        self.is_complete
            && !self.is_in_mpi_call
            && self.beyond_c_library().next_back().is_some_and(is_origin)
            && self.beyond_c_library().all(|module| is_origin(module) || is_among(others, module))
    }

    /// `None` if this stack does not tell, as that of a thread which has only just been started.
    pub fn is_helper(&self) -> Option<bool> {
        (self.is_complete && !self.client().is_empty() && !self.is_in_handler)
            .then(|| self.started_and_stays_in(communicates, CALLED_BY_COMMUNICATION))
    }

    /// It belongs to a pool, and runs nobody else's code now.
    pub fn is_idle_in_pool(&self) -> bool {
        let has_pool = |module: &str| is_among(OPENMP_LIBRARIES, module) || is_among(OTHER_POOLS, module);
        self.started_and_stays_in(has_pool, "libasan libtsan")
    }
}

/// Users call their own functions `mpi_setup`, but only the library's have a profiling name or the standard's.
fn is_mpis(name: &str) -> bool {
    has_prefix("MPI_ PMPI_ pmpi_ ompi_", name)
}
