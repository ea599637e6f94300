//! Arguments that no library need accept, and that some let pass.

use rankscope_record::check::{REDUCTIONS, USER_DEFINED, argument, fault};
use rankscope_record::layout::abi;
use rankscope_record::mpi::predefined::ANY_TAG;

use super::super::exports::ask;
use super::super::invocation::Invocation;
use super::super::library::Library;
use super::events::{Company, Origin};
use super::region::Region;
use super::sites::Site;
use super::types::Type;
use super::{State, decode, state};
use crate::next;

/// One of the `argument` constants, its value, and the limit of those that are valid.
pub type Invalid = [i64; 3];

#[derive(Clone, Copy)]
pub struct Constants {
    pub decoding: decode::Functions,
    in_place: usize,
    largest_tag: i32,
    null_datatype: u64,
    null_reduction: u64,
    reductions: [u64; REDUCTIONS.len()],
}

impl Constants {
    pub fn of(library: &Library) -> Option<Self> {
        let is_open_mpi = library.abi == abi::OPEN_MPI;
        let handle = |name, number| if is_open_mpi { library.definition(name).unwrap_or(0) } else { number };
        let (mut value, mut flag, key) = (0_usize, 0_i32, if is_open_mpi { 0 } else { 0x6440_0001 });
        let arguments = [library.world as usize, key, (&raw mut value) as usize, (&raw mut flag) as usize];
        let is_known = ask(next::for_caller(library.inside, c"PMPI_Comm_get_attr")?, arguments) && flag != 0;
        Some(Self {
            decoding: decode::Functions::find(library)?,
            in_place: if is_open_mpi { 1 } else { usize::MAX },
            // SAFETY: the attribute is the address of an `int`.
            largest_tag: if is_known && value != 0 { unsafe { *(value as *const i32) } } else { i32::MAX },
            null_datatype: handle(c"ompi_mpi_datatype_null", 0x0c00_0000),
            null_reduction: handle(c"ompi_mpi_op_null", 0x1800_0000),
            reductions: core::array::from_fn(|index| handle(REDUCTIONS[index].1, 0x5800_0001 + index as u64)),
        })
    }

    pub fn is_in_place(&self, call: &Invocation, letter: u8) -> bool {
        call.word(letter) == Some(self.in_place)
    }

    pub fn reduction(&self, call: &Invocation) -> Result<u32, Invalid> {
        match call.handle(b'O') {
            None => Ok(0),
            Some(handle) if handle == self.null_reduction => Err([argument::NULL_REDUCTION, 0, 0]),
            Some(handle) => Ok(self
                .reductions
                .iter()
                .position(|&it| it == handle)
                .map_or(USER_DEFINED, |it| it as u32 + 1)),
        }
    }

    pub fn tag(&self, tag: i32, is_receive: bool) -> Result<(), Invalid> {
        let is_valid = (0..=self.largest_tag).contains(&tag) || (is_receive && tag == ANY_TAG);
        is_valid.then_some(()).ok_or([argument::TAG, tag.into(), self.largest_tag.into()])
    }
}

/// `which` says what the rank is to the call.
pub fn rank(which: i64, rank: i32, company: Option<Company>) -> Result<(), Invalid> {
    match company.map(|it| it.peers()) {
        Some(size) if rank as u32 >= size => Err([which, rank.into(), size.into()]),
        _ => Ok(()),
    }
}

/// What every call on a communicator needs.
pub fn handles(call: &Invocation) -> Result<(), Invalid> {
    if call.handle(b'c') == Some(call.library.null_comm) {
        return Err([argument::NULL_COMMUNICATOR, 0, 0]);
    }
    (call.word(b'q') != Some(0)).then_some(()).ok_or([argument::NULL_REQUEST, 0, 0])
}

impl State {
    pub fn datatype(&self, count: i64, handle: u64) -> Result<Option<Type>, Invalid> {
        match count {
            ..=-1 => Err([argument::COUNT, count, 0]),
            1.. if handle == self.constants.null_datatype => Err([argument::NULL_DATATYPE, 0, 0]),
            _ => Ok(self.types.find(handle)),
        }
    }

    /// `None` if it is empty, or its datatype is unknown.
    pub fn region(
        &self,
        (buffer, offset): (usize, i64),
        count: i64,
        datatype: Option<Type>,
        is_written: bool,
    ) -> Result<Option<Region>, Invalid> {
        let address = (buffer as i64).wrapping_add(offset);
        match datatype.filter(|it| count > 0 && it.shape.size > 0) {
            None => Ok(None),
            Some(_) if buffer == self.constants.in_place => Err([argument::IN_PLACE, is_written.into(), 0]),
            // A null buffer is `MPI_BOTTOM`, and right for a datatype that holds addresses.
            Some(it) if address == 0 && it.shape.low == 0 => Err([argument::NULL_BUFFER, count, 0]),
            Some(it) => Ok(Some(Region { address, count, shape: it.shape, is_written: is_written.into() })),
        }
    }
}

#[cold]
pub fn report(site: &mut Site, invalid: Invalid) {
    let origin = site.origin();
    site.is_faulted = true;
    state().fault(fault::ARGUMENT, origin, Origin::NONE, 0, invalid);
}
