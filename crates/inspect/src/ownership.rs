//! Tells the user's own code from installed libraries and from runtimes.
//!
//! The user's code is what shares a source tree with the program's entry point.

use std::cell::RefCell;
use std::collections::HashMap;
use std::path::{Component, Path, PathBuf};
use std::rc::Rc;

use rankscope_model::Owner;
use rankscope_model::units::file_name;
pub use rankscope_record::libraries;

use crate::elf::Binary;
use crate::paths;
use crate::target::Target;

pub const OPENMP_LIBRARIES: &str = "libgomp libgomp-plugin* libomp libomp5 libomptarget libiomp5 libnvomp";
pub const PYTHON_LIBRARIES: &str = "libpython2 libpython3";
/// With those and MPI's, the libraries whose insides never help a user.
const RUNTIME_LIBRARIES: &str = "ld-linux* ld-2 libc libm libmvec libpthread libdl librt libgcc_s libstdc++ \
    libc++ libc++abi libunwind libunwind-* libgfortran libquadmath libflang libflangrti libflang_rt \
    libFortranRuntime libFortranDecimal libifcore libifcoremt libifport libimf libsvml libintlc libirc libnvf \
    libnvf-avx* libnvc libnvcpumath libnvcpumath-* libompitrace libopen-rte libopen-pal libopen-orted* libprrte \
    libpmi libpmi2 libpmix libpmix_* libmca_* mca_* libevent libevent_core libevent_extra libevent_pthreads \
    libhwloc libucp libucs libucs_* libuct libuct_* libucm libucm_* libfabric libpsm2 libpsm3* libpsmx* \
    libpsm_infinipath libibverbs libasan libtsan libubsan liblsan libclang_rt libffi libcuda libcudart \
    libcudadebugger rankscope-probe-* vgpreload_* [vdso] linux-vdso";

/// The same for functions that were linked in statically, by the start of their name.
const RUNTIME_PREFIXES: &str = "_ std:: MPI_ MPIR_ MPID MPII_ MPL_ PMPI_ PMI ompi_ opal_ orte_ mca_ GOMP_ gomp_ pthread_ \
    operator malloc_ tcache_ for__ libcudart_ cudart:: cudaMem cudaMalloc cudaFree cudaHost cudaLaunch cudaDevice \
    cudaStream cudaEvent cudaGraph";
const RUNTIME_FUNCTIONS: &str = "abort raise exit malloc calloc realloc free memcpy memmove memset strlen strcpy printf \
    fprintf vfprintf puts fputs fwrite fread fclose read write sleep usleep nanosleep clock_nanosleep pause poll qsort \
    start_thread clone clone3 syscall sched_yield munmap_chunk unlink_chunk sysmalloc";

/// Folders that hold other people's software.
pub const INSTALLED: &str = "spack spack-stage spack-src easybuild _deps vcpkg_installed .conan2";
/// These hold other people's software even below a folder that the user has named.
const PYTHON_PACKAGES: &str = "site-packages dist-packages";
pub const SYSTEM_HEADERS: [&str; 5] =
    ["/usr/include/", "/usr/lib/", "/include/c++/", "/lib/gcc/", "/lib/clang/"];
const REPOSITORY_MARKS: [&str; 3] = [".git", ".hg", ".svn"];
const BUILD_FILES: [&str; 7] =
    ["CMakeLists.txt", "Makefile", "makefile", "configure", "meson.build", "fpm.toml", "pyproject.toml"];
/// Folders that are, by their name, part of a larger project.
const PROJECT_PARTS: &str =
    "src source sources app apps bin build main driver drivers example examples test tests";

fn is_listed(list: &str, name: &str) -> bool {
    list.split_ascii_whitespace().any(|word| word == name)
}

fn has_listed_prefix(list: &str, name: &str) -> bool {
    list.split_ascii_whitespace().any(|prefix| name.starts_with(prefix))
}

/// Whether it is `python3.12` or the like, as opposed to a program that embeds Python.
pub fn is_python_executable(path: &str) -> bool {
    let version = file_name(path).trim_start_matches("platform-").strip_prefix("python");
    version.is_some_and(|it| it.chars().all(|letter| letter.is_ascii_digit() || ".dmt".contains(letter)))
}

pub fn is_in_python_packages(path: &Path) -> bool {
    path.iter().any(|part| is_listed(PYTHON_PACKAGES, &part.to_string_lossy()))
}

pub fn is_runtime_library(path: &str) -> bool {
    let lists = [RUNTIME_LIBRARIES, OPENMP_LIBRARIES, PYTHON_LIBRARIES];
    lists.iter().any(|list| libraries::is_among(list, path))
        || libraries::is_mpi(path)
        || is_python_executable(path)
}

/// Whether unrelated things live in it, so that sharing it says nothing.
fn is_common_ground(folder: &Path) -> bool {
    let depth = folder.components().filter(|part| matches!(part, Component::Normal(_))).count();
    let is_top = |name| folder == Path::new(name);
    let tops = [
        "/",
        "/tmp",
        "/var",
        "/var/tmp",
        "/usr",
        "/usr/local",
        "/opt",
        "/home",
        "/scratch",
        "/work",
        "/root",
    ];
    tops.into_iter().any(is_top)
        || (folder.starts_with("/home") && depth == 2)
        || std::env::var_os("HOME").is_some_and(|home| folder == Path::new(&home))
}

/// The root of the project that `folder` is part of.
pub(crate) fn project_root(folder: &Path) -> PathBuf {
    let mut above = folder.ancestors().take_while(|folder| folder.is_absolute() && !is_common_ground(folder));
    let has =
        |folder: &Path, names: &[&str]| names.iter().any(|name| paths::real(folder).join(name).exists());
    if let Some(repository) = above.clone().find(|folder| has(folder, &REPOSITORY_MARKS)) {
        return repository.to_owned();
    }
    let mut root = above.next().unwrap_or(folder);
    for parent in above {
        let name = root.file_name().unwrap_or_default().to_string_lossy();
        if !is_listed(PROJECT_PARTS, &name) && !has(parent, &BUILD_FILES) {
            break;
        }
        root = parent;
    }
    root.to_owned()
}

pub struct UserCode {
    program: String,
    roots: Vec<PathBuf>,
    /// The user named the roots, so nothing else counts.
    is_given: bool,
}

impl UserCode {
    pub fn find(program: &str, binary: Option<&Binary>, given: &[PathBuf]) -> Self {
        let mut roots: Vec<PathBuf> =
            given.iter().map(|root| root.to_string_lossy().as_ref().into()).collect();
        // Where the interpreter was built or installed says nothing about the script.
        if given.is_empty() && !is_python_executable(program) {
            let entry = binary.and_then(|binary| {
                let main = ["MAIN__", "_QQmain", "main"].iter().find_map(|name| binary.symbol_named(name))?;
                let unit = binary.debug_info()?.unit_at(main.address)?;
                let source = unit.source().or_else(|| Some(unit.line_at(main.address)?.file.path.clone()))?;
                Some((PathBuf::from(source), PathBuf::from(unit.folder())))
            });
            match entry {
                Some((source, built_in)) => {
                    let folder = source.parent().unwrap_or(&source);
                    roots.push(project_root(folder));
                    // A build folder beside the sources shows how far the tree goes; it also has generated code.
                    let shared = built_in.ancestors().take(2).find(|above| folder.starts_with(above));
                    let more = [shared, Some(built_in.as_path())].into_iter().flatten();
                    roots.extend(
                        more.filter(|it| it.is_absolute() && !is_common_ground(it)).map(Path::to_owned),
                    );
                }
                None => roots.extend(
                    Path::new(program).parent().filter(|it| !it.starts_with("/usr")).map(project_root),
                ),
            }
        }
        Self { program: program.to_owned(), roots, is_given: !given.is_empty() }
    }

    /// For a process whose entry point is a script.
    pub fn of_script(target: &Target, script: &str) -> Rc<Self> {
        // Finding a root looks at the file system, which all threads of all ranks would repeat.
        thread_local! {
            static TREES: RefCell<HashMap<String, Rc<UserCode>>> = RefCell::default();
        }
        let find = || Rc::new(Self::find(script, None, &[]));
        let tree =
            || TREES.with_borrow_mut(|trees| trees.entry(script.to_owned()).or_insert_with(find).clone());
        Some(target.user_code()).filter(|it| it.is_given).unwrap_or_else(tree)
    }

    pub fn is_given(&self) -> bool {
        self.is_given
    }

    pub(crate) fn contains(&self, path: &str) -> bool {
        self.roots.iter().any(|root| {
            let Ok(rest) = Path::new(path).strip_prefix(root) else { return false };
            let parts = rest.parent().into_iter().flatten().map(|part| part.to_string_lossy());
            let is_installed = parts.clone().any(|part| is_listed(INSTALLED, &part));
            // An empty root, from a build that records relative paths, takes in no absolute ones.
            rest.is_relative()
                && !is_in_python_packages(rest)
                && (self.is_given || !(is_installed || (is_common_ground(root) && parts.count() > 0)))
        })
    }

    /// `file` is the frame's source file, where there is debug info.
    pub fn owner(&self, module: &str, file: Option<&str>, function: Option<&str>) -> Owner {
        let is_program = module == self.program;
        let is_runtime_function =
            |name| has_listed_prefix(RUNTIME_PREFIXES, name) || is_listed(RUNTIME_FUNCTIONS, name);
        match file {
            _ if is_runtime_library(module) => Owner::Runtime,
            Some(file) if SYSTEM_HEADERS.iter().any(|mark| file.contains(mark)) && !self.is_given => {
                Owner::Runtime
            }
            // What nvcc generates to launch a kernel.
            Some(file) if file.ends_with(".cudafe1.stub.c") => Owner::Runtime,
            // Distributions record relative paths, which say nothing outside the program itself.
            Some(file) if self.contains(file) && (file.starts_with('/') || is_program) => Owner::User,
            Some(file) if !file.starts_with('/') && !is_program && self.contains(module) => Owner::User,
            _ if function.is_some_and(is_runtime_function) && (is_program || file.is_some()) => {
                Owner::Runtime
            }
            None if (is_program && !self.is_given) || self.contains(module) => Owner::User,
            _ => Owner::Library,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_library_is_no_runtime_for_starting_like_one() {
        let mpis = "libmpi.so.40 libmpi_mpifh-gfortran.so.40 libmpi_usempi_ignore_tkr.so libmpi_cxx.so \
            libmpich.so.12 libmpichfort.so.12 libmpifort.so.12 libmpicxx.so.12 libmpi_ilp64.so libmpi_gnu_91.so.12 \
            libmpifort_cray.so.12 libmpich_intel.so.3 libmpi_gtl_cuda.so.0 libmpi_mt.so libmpi++abi1002.so \
            libmpi_ibm.so.3 libmpi_ibm_usempi.so libmpi-c0ffee12.so.12 /opt/lib/libmpi.so";
        let runtimes = "libcuda.so.1 libcudart.so.12 libdl-2.17.so libevent_core-2.1.so.7 ld-2.17.so libiomp5.so \
            libgomp-a34b3233.so.1.0.0 libpython3.13t.so.1.0 libpsm2.so.2 libpmix.so.2 mca_pml_ob1.so [vdso]";
        let others = "libcuda_kernels.so libdlaf.so libeventgen.so libmpiutils.so libmpi_helpers.so libmpi-io.so \
            libmpichecks.so libmpir.so.23 libompl.so.17 libomp_utils.so libpsmile.so libnvcomp.so libffield.so \
            libpthreadpool.so libpython_bindings.so libimfit.so libevent_loop.so /opt/libmpi.d/solver";
        for (names, expected) in [(mpis, (true, true)), (runtimes, (true, false)), (others, (false, false))] {
            for name in names.split_ascii_whitespace() {
                assert_eq!((is_runtime_library(name), libraries::is_mpi(name)), expected, "{name}");
            }
        }
    }
}
