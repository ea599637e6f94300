//! Where each version of CPython keeps what we read, on 64-bit Linux.

mod versions;

#[derive(Clone, Copy, Debug)]
pub enum Offset {
    /// This version has no such member.
    Absent,
    Fixed(u16),
    /// The interpreter states the offset itself, at this place in its `_Py_DebugOffsets`.
    Published(u16),
}

macro_rules! layout {
    ($($member:ident)*) => {
        /// `print_layout.c` says which member of which structure each of these is.
        pub struct Layout { $(pub $member: Offset),* }
        const NONE: Layout = Layout { $($member: Offset::Absent),* };
    };
}

layout! {
    runtime_interpreters interpreter_next interpreter_threads interpreter_sys
    thread_next thread_id thread_frame thread_c_frame c_frame_previous c_frame_current
    frame_previous frame_code frame_instruction frame_slots frame_owner frame_is_entry frame_globals frame_locals
    frame_copy_index frame_object_data frame_object_back
    code_function code_file code_first_line code_lines code_flags code_instructions code_first_traceable
    code_copies code_names code_slot_names code_slot_kinds code_cell_names code_free_names
    type_shared_keys tuple_items bytes_data bytearray_data ascii_data unicode_data
    exception_arguments exception_context exception_cause exception_traceback
}

pub fn of_version(minor: u8, is_free_threaded: bool) -> Option<&'static Layout> {
    Some(match (minor, is_free_threaded) {
        (9, false) => &versions::V3_9,
        (10, false) => &versions::V3_10,
        (11, false) => &versions::V3_11,
        (12, false) => &versions::V3_12,
        (13, false) => &versions::V3_13,
        (14, false) => &versions::V3_14,
        (15, false) => &versions::V3_15,
        (14, true) => &versions::V3_14T,
        _ => return None,
    })
}

/// A free-threaded build moves each of the offsets below by this much.
pub const FREE_THREADED_GROWTH: u64 = 16;

// These are the same in every version; `print_layout.c` asserts it.
pub const OBJECT_TYPE: u64 = 8;
/// Where an object's own members start. In one of variable size, the first is its length.
pub const OBJECT_BODY: u64 = 16;
pub const TYPE_NAME: u64 = 24;
pub const TYPE_BASIC_SIZE: u64 = 32;
pub const TYPE_STR: u64 = 136;
pub const TYPE_FLAGS: u64 = 168;
pub const TYPE_MEMBERS: u64 = 240;
pub const TYPE_BASE: u64 = 256;
pub const TYPE_DICT: u64 = 264;
pub const TYPE_DESCRIPTOR_GET: u64 = 272;
pub const TYPE_DESCRIPTOR_SET: u64 = 280;
pub const TYPE_DICT_OFFSET: u64 = 288;
pub const TYPE_MRO: u64 = 344;
pub const LIST_ITEMS: u64 = 24;
pub const STRING_STATE: u64 = 32;
pub const DICT_KEYS: u64 = 32;
pub const DICT_VALUES: u64 = 40;
pub const SET_USED: u64 = 24;
pub const SET_MASK: u64 = 32;
pub const SET_TABLE: u64 = 40;
pub const TRACEBACK_NEXT: u64 = 16;
pub const TRACEBACK_FRAME: u64 = 24;
pub const TRACEBACK_INSTRUCTION: u64 = 32;
pub const TRACEBACK_LINE: u64 = 36;
