//! The driver's functions that we stand in front of, and the two entries to each.

use core::ffi::CStr;

use rankscope_record::gpu::{memory, step};

/// What a function does. The numbers are positions among its arguments.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Action {
    Start,
    LookUp,
    Launch {
        has_extra: bool,
    },
    LaunchConfigured,
    LaunchGraph,
    AddKernelNode {
        has_kernel: bool,
    },
    Allocate(u32),
    AllocateRows,
    /// Makes memory that is given to it usable on the device.
    Adopt(u32),
    /// Takes memory that has no address yet, or none that we can know.
    Reserve {
        size: Option<usize>,
    },
    Free,
    Unmap,
    FindBlock,
    Copy {
        kind: u32,
        source: usize,
        size: usize,
    },
    /// `size` is the word of its description at which `dimensions` extents start.
    CopyShape {
        size: usize,
        dimensions: usize,
    },
    Fill {
        width: usize,
    },
    Wait {
        for_all: bool,
    },
    Load {
        is_file: bool,
    },
    Unload,
    NameKernel,
    AliasKernel,
    FindVariable,
    SetLimit,
    DestroyContext,
    EndPrimaryContext {
        is_certain: bool,
    },
}

pub struct Function {
    pub symbol: &'static CStr,
    /// From this version of CUDA on, `cuGetProcAddress` gives this symbol for the name's stem.
    pub since: u32,
    pub action: Action,
}

impl Function {
    pub fn stem(&self) -> &[u8] {
        self.symbol.to_bytes().split(|&byte| byte == b'_').next().unwrap_or_default()
    }

    /// Whether its null stream is the thread's own.
    pub fn is_per_thread(&self) -> bool {
        matches!(self.symbol.to_bytes(), [.., b'_', b'p', b't', _, _])
    }
}

macro_rules! functions {
    ($($($symbol:ident)+: $since:literal, $action:expr;)*) => {
        #[allow(non_camel_case_types, clippy::enum_variant_names)]
        enum Index { $($($symbol,)+)* Count }

        pub const COUNT: usize = Index::Count as usize;

        pub static FUNCTIONS: [Function; COUNT] = {
            use Action::*;
            [$($(Function { symbol: c_name!(stringify!($symbol)), since: $since, action: $action },)+)*]
        };

        $($(
            #[unsafe(naked)]
            #[unsafe(no_mangle)]
            pub unsafe extern "C" fn $symbol() {
                crate::arch::jump_with_number!(COUNT + Index::$symbol as usize, enter)
            }
        )+)*
    };
}

const fn copy(kind: u32) -> Action {
    Action::Copy { kind, source: 1, size: 2 }
}

functions! {
    cuInit: 2000, Start;
    cuGetProcAddress: 11030, LookUp;
    cuGetProcAddress_v2: 12000, LookUp;
    cuLaunchKernel cuLaunchKernel_ptsz: 4000, Launch { has_extra: true };
    cuLaunchCooperativeKernel cuLaunchCooperativeKernel_ptsz: 9000, Launch { has_extra: false };
    cuLaunchKernelEx cuLaunchKernelEx_ptsz: 11060, LaunchConfigured;
    cuGraphLaunch cuGraphLaunch_ptsz: 10000, LaunchGraph;
    cuGraphAddKernelNode: 10000, AddKernelNode { has_kernel: false };
    cuGraphAddKernelNode_v2: 12000, AddKernelNode { has_kernel: true };
    cuMemAlloc_v2: 3020, Allocate(memory::DEVICE);
    cuMemAllocManaged: 6000, Allocate(memory::MANAGED);
    cuMemAllocHost_v2: 3020, Allocate(memory::PINNED);
    cuMemHostAlloc: 2020, Allocate(memory::PINNED);
    cuMemAllocAsync cuMemAllocAsync_ptsz: 11020, Allocate(memory::POOL);
    cuMemAllocFromPoolAsync cuMemAllocFromPoolAsync_ptsz: 11020, Allocate(memory::POOL);
    cuMemAllocPitch_v2: 3020, AllocateRows;
    cuMemHostRegister_v2: 6050, Adopt(memory::PINNED);
    cuMemMap: 10020, Adopt(memory::MAPPED);
    cuMemCreate: 10020, Reserve { size: Some(1) };
    cuArrayCreate_v2 cuArray3DCreate_v2: 3020, Reserve { size: None };
    cuMipmappedArrayCreate: 5000, Reserve { size: None };
    cuImportExternalMemory: 10000, Reserve { size: None };
    cuGraphAddMemAllocNode: 11040, Reserve { size: None };
    cuMemPoolImportPointer: 11020, Reserve { size: None };
    cuMemFree_v2: 3020, Free;
    cuMemFreeHost: 2000, Free;
    cuMemHostUnregister: 4000, Free;
    cuMemFreeAsync cuMemFreeAsync_ptsz: 11020, Free;
    cuMemGetAddressRange_v2: 3020, FindBlock;
    cuMemUnmap: 10020, Unmap;
    cuMemcpy cuMemcpy_ptds cuMemcpyAsync cuMemcpyAsync_ptsz: 4000, copy(step::COPY);
    cuMemcpyHtoD_v2 cuMemcpyHtoD_v2_ptds cuMemcpyHtoDAsync_v2 cuMemcpyHtoDAsync_v2_ptsz: 3020, copy(step::TO_DEVICE);
    cuMemcpyDtoH_v2 cuMemcpyDtoH_v2_ptds cuMemcpyDtoHAsync_v2 cuMemcpyDtoHAsync_v2_ptsz: 3020, copy(step::TO_HOST);
    cuMemcpyDtoD_v2 cuMemcpyDtoD_v2_ptds cuMemcpyDtoDAsync_v2 cuMemcpyDtoDAsync_v2_ptsz: 3020, copy(step::ON_DEVICE);
    cuMemcpyPeer cuMemcpyPeer_ptds cuMemcpyPeerAsync cuMemcpyPeerAsync_ptsz:
        4000, Copy { kind: step::ON_DEVICE, source: 2, size: 4 };
    cuMemcpy2D_v2 cuMemcpy2D_v2_ptds cuMemcpy2DAsync_v2 cuMemcpy2DAsync_v2_ptsz
    cuMemcpy2DUnaligned_v2 cuMemcpy2DUnaligned_v2_ptds: 3020, CopyShape { size: 14, dimensions: 2 };
    cuMemcpy3D_v2 cuMemcpy3D_v2_ptds cuMemcpy3DAsync_v2 cuMemcpy3DAsync_v2_ptsz:
        3020, CopyShape { size: 22, dimensions: 3 };
    cuMemsetD8_v2 cuMemsetD8_v2_ptds cuMemsetD8Async cuMemsetD8Async_ptsz: 3020, Fill { width: 1 };
    cuMemsetD16_v2 cuMemsetD16_v2_ptds cuMemsetD16Async cuMemsetD16Async_ptsz: 3020, Fill { width: 2 };
    cuMemsetD32_v2 cuMemsetD32_v2_ptds cuMemsetD32Async cuMemsetD32Async_ptsz: 3020, Fill { width: 4 };
    cuCtxSynchronize: 2000, Wait { for_all: true };
    cuCtxSynchronize_v2: 13000, Wait { for_all: true };
    cuStreamSynchronize cuStreamSynchronize_ptsz cuStreamQuery cuStreamQuery_ptsz
    cuEventSynchronize cuEventQuery: 2000, Wait { for_all: false };
    cuModuleLoad: 2000, Load { is_file: true };
    cuLibraryLoadFromFile: 12000, Load { is_file: true };
    cuModuleLoadData cuModuleLoadDataEx cuModuleLoadFatBinary: 2000, Load { is_file: false };
    cuLibraryLoadData: 12000, Load { is_file: false };
    cuModuleUnload: 2000, Unload;
    cuLibraryUnload: 12000, Unload;
    cuModuleGetFunction: 2000, NameKernel;
    cuLibraryGetKernel: 12000, NameKernel;
    cuKernelGetFunction: 12000, AliasKernel;
    cuModuleGetGlobal_v2: 3020, FindVariable;
    cuLibraryGetGlobal: 12000, FindVariable;
    cuCtxSetLimit: 3010, SetLimit;
    cuCtxDestroy: 2000, DestroyContext;
    cuCtxDestroy_v2: 4000, DestroyContext;
    cuDevicePrimaryCtxReset: 7000, EndPrimaryContext { is_certain: true };
    cuDevicePrimaryCtxReset_v2: 11000, EndPrimaryContext { is_certain: true };
    cuDevicePrimaryCtxRelease: 7000, EndPrimaryContext { is_certain: false };
    cuDevicePrimaryCtxRelease_v2: 11000, EndPrimaryContext { is_certain: false };
}

/// Lays the six arguments in registers below the return address and those on the stack, and calls
/// `receive` with the entry's number. A compiled wrapper would take the stack's words for its own.
#[unsafe(naked)]
unsafe extern "C" fn enter() {
    crate::arch::call_with_number!(super::calls::receive)
}

// The entries that lookups hand out. They are not the exports, since a tool between us and the driver
// may look the driver's function up, and must not be led back to itself.
core::arch::global_asm!(
    ".pushsection .text",
    ".balign 16",
    ".globl rankscope_handed_out",
    ".hidden rankscope_handed_out",
    "rankscope_handed_out:",
    ".set rankscope_entry, 0",
    ".rept {count}",
    crate::arch::numbered_entry!(),
    ".balign 16",
    ".set rankscope_entry, rankscope_entry + 1",
    ".endr",
    ".popsection",
    count = const COUNT,
    enter = sym enter,
);

pub fn handed_out(index: usize) -> usize {
    unsafe extern "C" {
        fn rankscope_handed_out();
    }
    rankscope_handed_out as *const () as usize + 16 * index
}
