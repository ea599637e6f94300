//! GPU instructions: their listing, meaning and operands. API first; the bodies follow.
#![allow(unused_variables)]
use std::collections::BTreeSet;

#[derive(Debug, thiserror::Error)]
pub enum ListingError {
    #[error("nvdisasm was not found")]
    Missing,
}
pub struct Disassembler {}
impl Disassembler {
    pub fn find() -> Result<Self, ListingError> { Err(ListingError::Missing) }
    pub fn list(&self, cubin: &[u8], pc: u64) -> Result<Listing, ListingError> { Err(ListingError::Missing) }
}
pub struct Listing { instructions: Vec<Instruction> }
impl Listing {
    pub fn at(&self, pc: u64) -> Option<&Instruction> { None }
    pub fn around(&self, pc: u64, reach: usize) -> &[Instruction] { &self.instructions }
    pub fn written_between(&self, error_pc: u64, lane_pc: u64) -> Option<BTreeSet<Register>> { None }
    pub fn replay(&self, error_pc: u64, lane: &dyn Lane) -> Replay { Replay::default() }
    pub fn blame(&self, error_pc: u64, lanes: &[&dyn Lane], scene: &Scene) -> Result<Blame, Unknown> { Err(Unknown::Overwritten) }
}
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Register { General(u8), Predicate(u8), Uniform(u8), UniformPredicate(u8) }
#[derive(Clone, Debug)]
pub struct Instruction { pub address: u64, pub text: String, pub opcode: String }
impl Instruction {
    pub fn parse(text: &str) -> Option<Self> { None }
    pub fn effect(&self) -> Effect { Effect::Other }
    pub fn explain(&self, replay: Option<&Replay>) -> Vec<Meaning> { Vec::new() }
    pub fn fault(&self, exception: u32, flaw: Option<Flaw>) -> String { String::new() }
}
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Meaning { pub part: String, pub meaning: String }
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Effect { Access(Access), Call { through_pointer: bool }, Jump { through_pointer: bool }, Return, WarpSync, Barrier, Trap, Other }
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Access { pub direction: Direction, pub space: Space, pub bytes: Option<u32>, pub on_stack: bool }
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction { Read, Write, Atomic }
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Space { Generic, Global, Shared, Local, Constant }
pub trait Lane {
    fn pc(&self) -> u64;
    /// The position in the warp, from 0 to 31.
    fn number(&self) -> u32;
    /// A predicate is 0 or 1.
    fn register(&self, register: Register) -> Option<u32>;
    fn thread_index(&self) -> [u32; 3];
    fn block_index(&self) -> [u32; 3];
    /// The sizes of the block and of the grid.
    fn dimensions(&self) -> Option<([u32; 3], [u32; 3])>;
    /// Four bytes of a constant bank. The parameters are in bank 0, from the grid's offset on.
    fn constant(&self, bank: u32, offset: u32) -> Option<u32>;
    /// Four bytes of global memory, where the dump has them.
    fn global(&self, address: u64) -> Option<u32>;
}
pub struct Scene<'a> {
    pub exception: u32,
    pub shared_window: u64,
    pub local_window: u64,
    pub shared_bytes: Option<u64>,
    pub is_mapped: &'a dyn Fn(u64) -> Option<bool>,
}
#[derive(Clone, Debug, Default)]
pub struct Replay { pub address: Option<u64>, pub base: Option<Base>, pub registers: Vec<(Register, Option<u32>)> }
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Base { pub pointer: u64, pub parameter: Option<u32> }
#[derive(Clone, Debug)]
pub struct Blame { pub culprits: Vec<Culprit>, pub is_proven: bool, pub reason: String }
#[derive(Clone, Debug)]
pub struct Culprit { pub index: usize, pub flaw: Flaw, pub replay: Replay }
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flaw { Null, Misaligned, BeyondShared, InWindow, Unmapped, NotInMask }
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Unknown {
    #[error("later instructions have overwritten the address")]
    Overwritten,
}
