//! The constants of the two binary interfaces.

use crate::layout::abi;

pub const ANY_TAG: i32 = -1;
pub const THREAD_MULTIPLE: u32 = 3;

#[derive(Clone, Copy, Debug)]
pub struct Constants {
    pub any_source: i32,
    pub proc_null: i32,
    /// `MPI_ROOT`
    pub root: i32,
    pub status_ignore: usize,
    /// The size of a status, and where its source is, in `int`s. The tag follows the source.
    pub status_length: usize,
    pub status_source: usize,
    pub lock_exclusive: i32,
    pub mode_nocheck: i32,
    pub error_truncate: i32,
    /// The bits of an error code that are its class.
    pub error_class: i32,
    /// The bits of a machine word that are a handle, other than a file's.
    pub handle: u64,
}

pub const fn constants(library: u32) -> Constants {
    match library {
        abi::OPEN_MPI => Constants {
            any_source: -1,
            proc_null: -2,
            root: -4,
            status_ignore: 0,
            status_length: 6,
            status_source: 0,
            lock_exclusive: 1,
            mode_nocheck: 1,
            error_truncate: 15,
            error_class: !0,
            handle: !0,
        },
        _ => Constants {
            any_source: -2,
            proc_null: -1,
            root: -3,
            status_ignore: 1,
            status_length: 5,
            status_source: 2,
            lock_exclusive: 234,
            mode_nocheck: 1024,
            error_truncate: 14,
            error_class: 0x7f,
            handle: 0xffff_ffff,
        },
    }
}

/// Whether it is the one request that stands for all that were complete at once. `empty` is Open MPI's.
#[inline(always)]
pub fn is_shared_request(library: u32, empty: u64, request: u64) -> bool {
    const MPICH_BUILT_IN: u64 = 1;
    if library == abi::OPEN_MPI { request == empty } else { request >> 30 == MPICH_BUILT_IN }
}

/// A handle that is the address of a symbol in Open MPI, and a number in MPICH.
pub struct Predefined {
    pub name: &'static str,
    pub open_mpi: &'static str,
    pub mpich: u32,
    /// In bytes, with the usual kinds of Fortran.
    pub size: u8,
}

macro_rules! predefined {
    ($($name:ident $symbol:ident $number:literal $size:literal),* $(,)?) => {
        [$(Predefined { name: stringify!($name), open_mpi: concat!(stringify!($symbol), "\0"), mpich: $number, size: $size }),*]
    };
}

pub static TYPES: [Predefined; TYPE_COUNT] = predefined![
    MPI_CHAR ompi_mpi_char 0x4c00_0101 1,
    MPI_SIGNED_CHAR ompi_mpi_signed_char 0x4c00_0118 1,
    MPI_UNSIGNED_CHAR ompi_mpi_unsigned_char 0x4c00_0102 1,
    MPI_BYTE ompi_mpi_byte 0x4c00_010d 1,
    MPI_WCHAR ompi_mpi_wchar 0x4c00_040e 4,
    MPI_SHORT ompi_mpi_short 0x4c00_0203 2,
    MPI_UNSIGNED_SHORT ompi_mpi_unsigned_short 0x4c00_0204 2,
    MPI_INT ompi_mpi_int 0x4c00_0405 4,
    MPI_UNSIGNED ompi_mpi_unsigned 0x4c00_0406 4,
    MPI_LONG ompi_mpi_long 0x4c00_0807 8,
    MPI_UNSIGNED_LONG ompi_mpi_unsigned_long 0x4c00_0808 8,
    MPI_FLOAT ompi_mpi_float 0x4c00_040a 4,
    MPI_DOUBLE ompi_mpi_double 0x4c00_080b 8,
    MPI_LONG_DOUBLE ompi_mpi_long_double 0x4c00_100c 16,
    MPI_LONG_LONG_INT ompi_mpi_long_long_int 0x4c00_0809 8,
    MPI_UNSIGNED_LONG_LONG ompi_mpi_unsigned_long_long 0x4c00_0819 8,
    MPI_PACKED ompi_mpi_packed 0x4c00_010f 1,
    MPI_FLOAT_INT ompi_mpi_float_int 0x8c00_0000 8,
    MPI_DOUBLE_INT ompi_mpi_double_int 0x8c00_0001 12,
    MPI_LONG_INT ompi_mpi_long_int 0x8c00_0002 12,
    MPI_SHORT_INT ompi_mpi_short_int 0x8c00_0003 6,
    MPI_2INT ompi_mpi_2int 0x4c00_0816 8,
    MPI_LONG_DOUBLE_INT ompi_mpi_longdbl_int 0x8c00_0004 20,
    MPI_COMPLEX ompi_mpi_cplex 0x4c00_081e 8,
    MPI_DOUBLE_COMPLEX ompi_mpi_dblcplex 0x4c00_1022 16,
    MPI_LOGICAL ompi_mpi_logical 0x4c00_041d 4,
    MPI_REAL ompi_mpi_real 0x4c00_041c 4,
    MPI_DOUBLE_PRECISION ompi_mpi_dblprec 0x4c00_081f 8,
    MPI_INTEGER ompi_mpi_integer 0x4c00_041b 4,
    MPI_2INTEGER ompi_mpi_2integer 0x4c00_0820 8,
    MPI_2REAL ompi_mpi_2real 0x4c00_0821 8,
    MPI_2DOUBLE_PRECISION ompi_mpi_2dblprec 0x4c00_1023 16,
    MPI_CHARACTER ompi_mpi_character 0x4c00_011a 1,
    MPI_REAL4 ompi_mpi_real4 0x4c00_0427 4,
    MPI_REAL8 ompi_mpi_real8 0x4c00_0829 8,
    MPI_REAL16 ompi_mpi_real16 0x4c00_102b 16,
    MPI_COMPLEX8 ompi_mpi_complex8 0x4c00_0828 8,
    MPI_COMPLEX16 ompi_mpi_complex16 0x4c00_102a 16,
    MPI_COMPLEX32 ompi_mpi_complex32 0x4c00_202c 32,
    MPI_INTEGER1 ompi_mpi_integer1 0x4c00_012d 1,
    MPI_INTEGER2 ompi_mpi_integer2 0x4c00_022f 2,
    MPI_INTEGER4 ompi_mpi_integer4 0x4c00_0430 4,
    MPI_INTEGER8 ompi_mpi_integer8 0x4c00_0831 8,
    MPI_INT8_T ompi_mpi_int8_t 0x4c00_0137 1,
    MPI_INT16_T ompi_mpi_int16_t 0x4c00_0238 2,
    MPI_INT32_T ompi_mpi_int32_t 0x4c00_0439 4,
    MPI_INT64_T ompi_mpi_int64_t 0x4c00_083a 8,
    MPI_UINT8_T ompi_mpi_uint8_t 0x4c00_013b 1,
    MPI_UINT16_T ompi_mpi_uint16_t 0x4c00_023c 2,
    MPI_UINT32_T ompi_mpi_uint32_t 0x4c00_043d 4,
    MPI_UINT64_T ompi_mpi_uint64_t 0x4c00_083e 8,
    MPI_C_BOOL ompi_mpi_c_bool 0x4c00_013f 1,
    MPI_C_FLOAT_COMPLEX ompi_mpi_c_float_complex 0x4c00_0840 8,
    MPI_C_DOUBLE_COMPLEX ompi_mpi_c_double_complex 0x4c00_1041 16,
    MPI_C_LONG_DOUBLE_COMPLEX ompi_mpi_c_long_double_complex 0x4c00_2042 32,
    MPI_AINT ompi_mpi_aint 0x4c00_0843 8,
    MPI_OFFSET ompi_mpi_offset 0x4c00_0844 8,
    MPI_COUNT ompi_mpi_count 0x4c00_0845 8,
    MPI_CXX_BOOL ompi_mpi_cxx_bool 0x4c00_0133 1,
    MPI_CXX_FLOAT_COMPLEX ompi_mpi_cxx_cplex 0x4c00_0834 8,
    MPI_CXX_DOUBLE_COMPLEX ompi_mpi_cxx_dblcplex 0x4c00_1035 16,
    MPI_CXX_LONG_DOUBLE_COMPLEX ompi_mpi_cxx_ldblcplex 0x4c00_2036 32,
];
pub const TYPE_COUNT: usize = 62;
