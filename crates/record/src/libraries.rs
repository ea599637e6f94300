//! Tells libraries by the names of their files. A name's start is not enough: `libompl` is no `libomp`.

use crate::file_name;

/// The parts of Open MPI, MPICH, Intel MPI, MVAPICH, and the MPIs of Cray, HPE and IBM.
const MPI: &str = "libmpi libmpi++* libmpicxx libmpifort libmpich libmpichcxx libmpichfort libmpichf90 libfmpich \
    libmpigf libmpigc4 libmpijava libmpiprofilesupport libmpitrampoline libmpiwrapper";
/// What those put after `_` or `-`: a binding, a kind of build, or the compiler.
const MPI_VARIANTS: &str = "abi c cxx f08 f77 f90 java mpifh usempi usempif08 dbg ilp64 mt shm gtl ibm \
    amd aocc cray crayclang gfortran gnu intel nvidia pgi";

/// Whether a name ends here, or goes on with a version, or with the hash that a wheel's copy has.
fn is_end(rest: &[u8]) -> bool {
    match rest {
        [] | [b'.', ..] | [b'-', b'0'..=b'9', ..] => true,
        [b'-', hash @ ..] => hash.get(..8).is_some_and(|it| it.iter().all(u8::is_ascii_hexdigit)),
        _ => false,
    }
}

fn words(list: &str) -> impl Iterator<Item = &[u8]> {
    list.split_ascii_whitespace().map(str::as_bytes)
}

/// `list` has names without version and ending. One with a `*` stands for all that start so.
pub fn is_among(list: &str, path: impl AsRef<[u8]>) -> bool {
    let name = file_name(path.as_ref());
    words(list).any(|word| match word {
        [start @ .., b'*'] => name.starts_with(start),
        _ => name.strip_prefix(word).is_some_and(is_end),
    })
}

/// Whether it is MPI's own library, or one of its bindings.
pub fn is_mpi(path: impl AsRef<[u8]>) -> bool {
    let name = file_name(path.as_ref());
    let mut parts = name.split(|byte| b"_-.".contains(byte));
    let is_variant = |part| words(MPI_VARIANTS).any(|it| it == part);
    is_among(MPI, name)
        || (parts.next().is_some_and(|it| is_among(MPI, it)) && parts.next().is_some_and(is_variant))
}
