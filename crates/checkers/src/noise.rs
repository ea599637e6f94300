//! Tells errors in the user's program from those that MPI, OpenMP and other runtimes cause by themselves.
//!
//! A list of suppressions would fit one version of one MPI. These rules go by whose code and whose memory it is.

use std::path::Path;

use rankscope_inspect::ownership::{is_in_python_packages, is_runtime_library};
use rankscope_model::checker::{Checker, Error, Flaw, Role};
use rankscope_model::{Frame, Owner};

use crate::{Call, Namer, Told};

/// These work only on what their caller gives them, so their errors are the caller's.
const SERVANTS: &str = "vgpreload_ libasan libtsan liblsan libubsan libclang_rt libc. libc- libm. libm- libmvec \
    libpthread libstdc++ libc++ libgcc_s libgfortran libquadmath libflang libFortran libif libimf libsvml libintlc \
    libirc libnvf libnvc libpython python libffi";
const CHECKERS: &str = "vgpreload_ libtsan libclang_rt";

fn is_among(names: &str, module: &str) -> bool {
    names.split_ascii_whitespace().any(|start| module.starts_with(start))
}

/// MPI with all below it, OpenMP, CUDA's driver or the dynamic loader.
pub fn has_own_affairs(frame: &Frame) -> bool {
    let is_runtime = frame.location.module.as_deref().is_some_and(is_runtime_library);
    frame.is_mpi_call() || (is_runtime && !is_among(SERVANTS, frame.module_name()))
}

/// Under an interpreter, the user's extensions pass for libraries.
fn is_users(frame: &Frame) -> bool {
    let is_installed = |path: &str| {
        ["/usr/", "/lib"].iter().any(|it| path.starts_with(it))
            || path.contains("/lib/")
            || is_in_python_packages(Path::new(path))
    };
    frame.owner == Owner::User
        || (frame.owner == Owner::Library
            && frame.location.module.as_deref().is_some_and(|it| !is_installed(it)))
}

/// Whether the user's code asked for what the innermost frame does, by way of no runtime with its own affairs.
fn is_for_user(frames: &[Frame]) -> bool {
    frames.iter().position(is_users).is_some_and(|user| {
        let inner = &frames[..user];
        inner.iter().any(|it| it.function() == "MPI_Alloc_mem") || !inner.iter().any(has_own_affairs)
    })
}

/// The probe reads stacks and records in ways that no checker can approve of.
pub fn is_about_probe(told: &Told) -> bool {
    let is_probes = |calls: &[Call]| {
        let is_helper = |it: &&Call| {
            is_among(CHECKERS, it.module_name()) || it.place.function.as_deref() == Some("syscall")
        };
        calls.iter().find(|it| !is_helper(it)).is_some_and(Call::is_in_probe)
    };
    let mut accesses = told.others.iter().filter(|(role, _)| matches!(role, Role::OtherAccess(_)));
    let is_of_heap = matches!(told.error.flaw, Flaw::Leak | Flaw::InvalidFree | Flaw::MismatchedFree);
    !is_of_heap && (is_probes(&told.stack) || accesses.any(|(_, calls)| is_probes(calls)))
}

/// Runtimes guard their data with atomics and futexes, which checkers do not see.
fn is_inside_runtime(frames: &[Frame]) -> bool {
    let is_checker = |it: &&Frame| {
        is_among(CHECKERS, it.module_name())
            || (it.location.file.is_none()
                && it.owner == Owner::Runtime
                && !is_runtime_library(it.module_name()))
    };
    frames.iter().find(|it| !is_checker(it)).is_some_and(|it| {
        it.location.module.as_deref().is_some_and(is_runtime_library)
            || (it.owner != Owner::User && !is_for_user(frames) && frames.iter().any(Frame::is_mpi_call))
    }) || (!frames.is_empty() && frames.iter().all(|it| it.owner == Owner::Runtime))
}

/// Fortran never frees the allocatables of the main program, and gfortran keeps them on the stack.
fn is_main_programs_array(error: &Error) -> bool {
    let mut users = error.frames.iter().filter(|it| it.owner == Owner::User);
    error.leaked.1 == 1 && users.next().is_some_and(Frame::is_fortran) && users.next().is_none()
}

pub fn is_noise(error: &Error, has_mpi: bool) -> bool {
    let source = error.other(|it| matches!(it, Role::Allocated | Role::Declared));
    let is_users_memory = source.is_some_and(is_for_user);
    match error.flaw {
        // It has ended the process, or was compiled into the code on purpose.
        _ if matches!(error.checker, Checker::Address | Checker::Undefined | Checker::Memory) => false,
        Flaw::Race => {
            is_inside_runtime(&error.frames)
                || error.other(|it| matches!(it, Role::OtherAccess(_))).is_some_and(is_inside_runtime)
        }
        Flaw::Leak if is_main_programs_array(error) => true,
        // Its stacks end at the first library without frame pointers.
        Flaw::Leak if error.checker == Checker::Leak && !error.frames.iter().any(is_users) => {
            let is_language = |it: &Frame| is_among("libstdc++ libc++ libgfortran", it.module_name());
            has_mpi && !error.frames.iter().any(is_language)
        }
        // What a network has delivered looks unset.
        Flaw::Unset
            if source.is_some_and(|it| it.iter().take_while(|it| !is_users(it)).any(has_own_affairs)) =>
        {
            !is_users_memory
        }
        _ if is_for_user(&error.frames) => false,
        // Sending a structure with padding is no mistake.
        Flaw::Unset => !is_users_memory || error.words.starts_with("Syscall"),
        // A count that is too large, or a buffer that was freed too early.
        Flaw::Access => !is_users_memory,
        _ => true,
    }
}

/// To helgrind an atomic load or store is a plain one.
pub fn is_atomic(error: &Error, namer: &Namer) -> bool {
    let is_atomic = |frames: &[Frame]| {
        let is_in_header = |it: &Frame| {
            [
                "std::__atomic",
                "std::atomic",
                "std::__1::__cxx_atomic",
                "std::_Sp_counted",
                "__gnu_cxx::__exchange",
            ]
            .iter()
            .any(|start| it.function().starts_with(start))
        };
        let is_marked = namer.excerpt(frames).is_some_and(|(excerpt, line)| {
            let has = |line: u32, words: &[&str]| {
                excerpt.line(line).is_some_and(|text| words.iter().any(|it| text.to_lowercase().contains(it)))
            };
            has(line, &["omp atomic", "atomic_load", "atomic_store"])
                || (has(line.saturating_sub(1), &["omp atomic"])
                    && !has(line.saturating_sub(1), &["end atomic"]))
        });
        is_marked || frames.iter().any(is_in_header)
    };
    (error.checker, error.flaw) == (Checker::Helgrind, Flaw::Race)
        && is_atomic(&error.frames)
        && error.other(|it| matches!(it, Role::OtherAccess(_))).is_none_or(is_atomic)
}
