//! What is different about a thread on a GPU: its registers have names in place of numbers, and its
//! memory comes in several spaces.

use std::collections::BTreeSet;

use gimli::{Reader as _, constants as dw};
use rankscope_inspect::dwarf::Die;

use crate::array::Array;
use crate::types::{Class, Scalar, Type};
use crate::value::{Home, Place, invalid};
use crate::{Absent, Reader, Result, Scope, Value};

pub const NOT_LIVE: Absent = Absent::Lost("not live at this instruction");
const MOST_VERSIONS: usize = 4096;
const UNSIGNED: Scalar = Scalar { class: Class::Unsigned, size: 4 };

/// One GPU thread. `frame` is an index into the scope's backtrace.
pub trait DeviceThread {
    /// Addresses are generic: each space has a window among them.
    fn read(&self, address: u64, buffer: &mut [u8]) -> Result<()>;

    /// Where the space with this `DW_AT_address_class` starts among generic addresses.
    fn window(&self, address_class: u64) -> u64;

    /// A register of the PTX code, such as `%rd1`.
    fn virtual_register(&self, frame: usize, name: &str) -> Result<Vec<u8>>;

    /// A register of the machine, by its name in lower case. None if there is no such register.
    fn machine_register(&self, frame: usize, name: &str) -> Option<Result<Vec<u8>>>;

    /// `threadIdx` and the like.
    fn coordinates(&self, name: &str) -> Option<[u32; 3]>;

    /// Whether its registers are as they were before its frame's instruction. In a dump it may have run on.
    fn is_exact(&self) -> bool {
        false
    }
}

pub(crate) fn register_name(spelt: u64) -> String {
    spelt.to_be_bytes().into_iter().skip_while(|&letter| letter == 0).map(char::from).collect()
}

/// The PTX code has a new register for each assignment to a variable, and for each join of branches.
fn versions(variable: Die) -> BTreeSet<u64> {
    let location = variable.inherited(dw::DW_AT_location);
    let mut list = location.and_then(|(owner, it)| owner.unit.reference().attr_locations(it).ok()?);
    let register = |mut bytes: Reader| {
        let (opcode, spelt) = (bytes.read_u8().ok()?, bytes.read_uleb128().ok()?);
        (opcode == dw::DW_OP_regx.0 && bytes.is_empty()).then_some(spelt)
    };
    let entries = std::iter::from_fn(|| list.as_mut()?.next().ok()?);
    entries.take(MOST_VERSIONS).filter_map(|it| register(it.data.0)).collect()
}

fn unsigned(number: u32) -> Value {
    Value { ty: Type::Scalar(UNSIGNED), place: Place::holding(number.to_le_bytes().to_vec()) }
}

impl<'a> Scope<'a> {
    pub fn on_device(self, device: &'a dyn DeviceThread) -> Self {
        Self { device: Some(device), ..self }
    }

    /// The operand of `DW_OP_regx` spells the register's name.
    pub(crate) fn virtual_register(&self, device: &dyn DeviceThread, spelt: u64) -> Result<Vec<u8>> {
        let frame = self.physical.ok_or(crate::scope::NOT_RUNNING)?;
        device.virtual_register(frame, &register_name(spelt))
    }

    /// For a variable that has no value where the debug info says. That names the register which comes last
    /// in the code, also on a branch that has not written it. One that is still to be read has the value.
    pub(crate) fn other_version(&self, variable: Die, why: Absent) -> Result<Place> {
        let Some(device) = self.device.filter(|it| it.is_exact()) else { return Err(why) };
        if why != NOT_LIVE {
            return Err(if why == Absent::OptimisedOut { NOT_LIVE } else { why });
        }
        let read = |spelt| Some((spelt, self.virtual_register(device, spelt).ok()?));
        let mut live = versions(variable).into_iter().filter_map(read);
        let (spelt, bytes) = live.next().ok_or(NOT_LIVE)?;
        let do_agree = live.all(|(_, other)| other == bytes);
        do_agree.then(|| Place::copy_of(Some(Home::Device(spelt)), bytes)).ok_or(NOT_LIVE)
    }

    /// The other registers of the variable in `name` that have its value now. The code may read any of them.
    pub fn copies_of_register(&self, frame: usize, name: &str) -> BTreeSet<String> {
        let Some(device) = self.device else { return BTreeSet::new() };
        let Ok(value) = device.virtual_register(frame, name) else { return BTreeSet::new() };
        let blocks =
            self.stack.entries.iter().filter(|it| it.physical == frame).flat_map(|it| &it.source.scopes);
        let names = |variable| versions(variable).into_iter().map(register_name).collect::<Vec<_>>();
        let lists =
            blocks.flat_map(|it| it.children()).map(names).filter(|all| all.iter().any(|it| it == name));
        let is_copy =
            |it: &String| it != name && device.virtual_register(frame, it).is_ok_and(|it| it == value);
        lists.flatten().filter(is_copy).collect()
    }

    pub(crate) fn machine_register(&self, device: &dyn DeviceThread, name: &str) -> Result<Value> {
        let Some(bytes) = device.machine_register(self.physical.unwrap_or(0), name) else {
            return invalid(format!("there is no register ${name} on a GPU; try $R4, $UR4, $P0 or $pc"));
        };
        let bytes = bytes?;
        let ty = match bytes.len() {
            1 => Type::Scalar(Scalar::BOOL),
            4 => Type::Scalar(UNSIGNED),
            _ => Type::Pointer(Type::Void.into()),
        };
        let spelt = name.bytes().fold(0, |sum, letter| sum << 8 | u64::from(letter));
        Ok(Value { ty, place: Place::copy_of(Some(Home::Device(spelt)), bytes) })
    }

    /// A variable's location is an address within its own space.
    pub(crate) fn in_its_space(&self, variable: Die, place: Place) -> Place {
        let class = || match variable.inherited(dw::DW_AT_address_class)?.1 {
            gimli::AttributeValue::AddressClass(class) => Some(class.0),
            other => other.udata_value(),
        };
        match (self.device, &place) {
            (Some(device), Place::Memory(_)) => {
                place.offset(class().map_or(0, |it| device.window(it)) as i64)
            }
            _ => place,
        }
    }

    /// The compiler does not describe CUDA's built-in variables.
    pub(crate) fn built_in(&self, name: &str, member: Option<&str>) -> Option<Value> {
        let device = self.device.filter(|_| self.local(name).is_none())?;
        if (name, member) == ("warpSize", None) {
            return Some(unsigned(32));
        }
        let coordinates = device.coordinates(name)?;
        let Some(member) = member else {
            let bytes = coordinates.iter().flat_map(|it| it.to_le_bytes()).collect();
            return Some(Array::row(Type::Scalar(UNSIGNED), 3, 4).at(Place::holding(bytes)));
        };
        Some(unsigned(coordinates[["x", "y", "z"].iter().position(|it| *it == member)?]))
    }
}
