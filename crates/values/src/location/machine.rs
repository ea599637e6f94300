//! DWARF's stack machine. gimli decodes the operations, but its evaluator knows neither
//! `DW_OP_GNU_variable_value` nor objects without an address, and loses all pieces if one is missing.

use std::rc::Rc;

use gimli::{
    DebugInfoOffset, DieReference, Expression, Operation, Reader as _, UnitOffset, Value as Word, ValueType,
    constants as dw,
};
use rankscope_inspect::ElfAddr;
use rankscope_inspect::dwarf::Die;

use super::entry_value::Passed;
use crate::value::{Held, Home, Place};
use crate::{Absent, Reader, Result, Scope};

const MOST_STEPS: usize = 20_000;
const LARGEST_IN_PIECES: u64 = 1 << 16;
const GNU_UNINIT: u8 = 0xf0;
const GNU_VARIABLE_VALUE: u8 = 0xfd;
/// Stands for the address of an object that has none. No process has such an address.
const HELD_OBJECT: u64 = 0xdead << 48;
const NOT_UNDERSTOOD: Absent = Absent::Unknown("its DWARF expression is not understood");

impl From<gimli::Error> for Absent {
    fn from(_: gimli::Error) -> Self {
        NOT_UNDERSTOOD
    }
}

#[derive(Clone, Copy, Default)]
pub struct Inputs<'a> {
    /// For `DW_OP_push_object_address`.
    pub object: Option<&'a Place>,
    /// What is on the stack at the start.
    pub pushed: Option<u64>,
}

impl<'a> From<Option<&'a Place>> for Inputs<'a> {
    fn from(object: Option<&'a Place>) -> Self {
        Self { object, pushed: None }
    }
}

struct Machine<'a> {
    scope: &'a Scope<'a>,
    owner: Die,
    object: Option<&'a Place>,
    stack: Vec<Word>,
    /// Set by an operation which says that the value is not in memory.
    place: Option<Place>,
}

enum Step {
    Standard(Operation<Reader>),
    VariableValue(DebugInfoOffset),
    /// A GPU's register, whose number is too large for gimli; with an offset, it holds an address.
    VirtualRegister(u64, Option<i64>),
}

fn decode(code: &mut Reader, encoding: gimli::Encoding, is_device: bool) -> Result<Step> {
    Ok(match code.first() {
        Some(&first) if is_device && [dw::DW_OP_regx.0, dw::DW_OP_bregx.0].contains(&first) => {
            code.skip(1)?;
            let spelt = code.read_uleb128()?;
            Step::VirtualRegister(
                spelt,
                (first == dw::DW_OP_bregx.0).then(|| code.read_sleb128()).transpose()?,
            )
        }
        Some(&GNU_VARIABLE_VALUE) => {
            code.skip(1)?;
            Step::VariableValue(DebugInfoOffset(code.read_offset(encoding.format)?))
        }
        Some(&GNU_UNINIT) => return Err(Absent::Unknown("not yet assigned")),
        _ => Step::Standard(Operation::parse(code, encoding)?),
    })
}

fn bits(word: Word) -> Result<u64> {
    Ok(match word {
        Word::F32(number) => number.to_bits().into(),
        Word::F64(number) => number.to_bits(),
        integer => integer.to_u64(!0)?,
    })
}

/// Puts pieces together, bit by bit where it must.
#[derive(Default)]
struct Assembly {
    held: Held,
    bits: u64,
}

impl Assembly {
    fn add(&mut self, scope: &Scope, piece: Result<Place>, size: u64, skipped: u64) -> Result<()> {
        if size.saturating_add(self.bits).saturating_add(skipped) > 8 * LARGEST_IN_PIECES {
            return Err(NOT_UNDERSTOOD);
        }
        let range = (self.bits / 8) as usize..(self.bits + size).div_ceil(8) as usize;
        self.held.bytes.resize(range.end, 0);
        if let Some((target, offset)) = piece.as_ref().ok().and_then(Place::implicit_pointer) {
            self.held.pointers.push((range.start, target, offset));
        }
        let mut bytes = vec![0; (skipped + size).div_ceil(8) as usize];
        if piece.and_then(|place| scope.read(&place, &mut bytes)).is_err() {
            self.held.holes.push(range);
        }
        for (from, to) in (skipped..skipped + size).zip(self.bits..) {
            self.held.bytes[(to / 8) as usize] |= (bytes[(from / 8) as usize] >> (from % 8) & 1) << (to % 8);
        }
        self.bits += size;
        Ok(())
    }
}

impl Machine<'_> {
    fn pop(&mut self) -> Result<Word> {
        self.stack.pop().ok_or(NOT_UNDERSTOOD)
    }

    fn value_type(&self, offset: UnitOffset) -> Result<ValueType> {
        if offset.0 == 0 {
            return Ok(ValueType::Generic);
        }
        let read = || {
            let die = Die::at(self.owner.unit, offset)?;
            let gimli::AttributeValue::Encoding(encoding) = die.attribute(dw::DW_AT_encoding)? else {
                return None;
            };
            let encoding = match encoding {
                dw::DW_ATE_signed_char => dw::DW_ATE_signed,
                dw::DW_ATE_unsigned_char | dw::DW_ATE_boolean => dw::DW_ATE_unsigned,
                other => other,
            };
            ValueType::from_encoding(encoding, die.number(dw::DW_AT_byte_size)?)
        };
        read().ok_or(NOT_UNDERSTOOD)
    }

    fn typed(&self, bits: u64, base_type: UnitOffset) -> Result<Word> {
        Ok(match self.value_type(base_type)? {
            ValueType::F32 => Word::F32(f32::from_bits(bits as u32)),
            ValueType::F64 => Word::F64(f64::from_bits(bits)),
            integer => Word::from_u64(integer, bits)?,
        })
    }

    fn memory(&self, address: u64) -> Place {
        match self.object {
            Some(object @ Place::Held(..)) if address >> 32 == HELD_OBJECT >> 32 => {
                object.offset((address - HELD_OBJECT) as i64)
            }
            _ => Place::Memory(address),
        }
    }

    fn entry_at(&self, offset: DebugInfoOffset) -> Result<Die> {
        self.owner.resolve(gimli::AttributeValue::DebugInfoRef(offset)).ok_or(NOT_UNDERSTOOD)
    }

    fn register(&self, number: u16) -> Result<u64> {
        self.scope.word(&Place::holding(self.scope.register(number)?))
    }

    fn virtual_register(&mut self, spelt: u64, offset: Option<i64>) -> Result<()> {
        let mut bytes = self.scope.virtual_register(self.scope.device.ok_or(NOT_UNDERSTOOD)?, spelt)?;
        let Some(offset) = offset else {
            self.place = Some(Place::copy_of(Some(Home::Device(spelt)), bytes));
            return Ok(());
        };
        bytes.resize(8, 0);
        self.stack.push(Word::Generic(self.scope.word(&Place::holding(bytes))?.wrapping_add_signed(offset)));
        Ok(())
    }

    fn frame_base(&self) -> Result<u64> {
        let function = self.scope.physical_function()?;
        let base = function.attribute(dw::DW_AT_frame_base).ok_or(Absent::OptimisedOut)?;
        self.scope.compute(function, self.scope.expression(function, base)?, Inputs::default())
    }

    fn entry_value(&self, mut code: Reader) -> Result<Word> {
        let encoding = self.owner.unit.reference().encoding();
        let first = Operation::parse(&mut code, encoding)?;
        let second = (!code.is_empty()).then(|| Operation::parse(&mut code, encoding)).transpose()?;
        let (passed, base_type) = match (first, second) {
            (Operation::Register { register }, None) => (Passed::In(register.0), UnitOffset(0)),
            (Operation::RegisterOffset { register, offset: 0, base_type }, None) => {
                (Passed::In(register.0), base_type)
            }
            (
                Operation::RegisterOffset { register, offset: 0, .. },
                Some(Operation::Deref { base_type, .. }),
            ) => (Passed::Behind(register.0), base_type),
            _ => return Err(Absent::OptimisedOut),
        };
        self.typed(self.scope.entry_value(passed)?, base_type)
    }

    fn binary(&mut self, operation: fn(Word, Word, u64) -> gimli::Result<Word>) -> Result<Word> {
        let (right, left) = (self.pop()?, self.pop()?);
        // Clang mixes typed and untyped operands.
        let (left, right) = match (left, right) {
            (Word::Generic(_), _) => (left.convert(right.value_type(), !0)?, right),
            (_, Word::Generic(_)) => (left, right.convert(left.value_type(), !0)?),
            _ => (left, right),
        };
        Ok(operation(left, right, !0)?)
    }

    fn shift_right(&mut self, is_arithmetic: bool) -> Result<Word> {
        let (count, word) = (bits(self.pop()?)?.min(64), self.pop()?);
        let unused = 128 - word.value_type().bit_size(!0);
        let wide = u128::from(bits(word)?) << unused;
        let shifted = if is_arithmetic {
            (wide as i128 >> unused >> count) as u64
        } else {
            (wide >> unused >> count) as u64
        };
        Ok(Word::from_u64(word.value_type(), shifted)?)
    }

    /// Runs an operation that neither jumps nor ends a piece.
    fn apply(&mut self, operation: Operation<Reader>) -> Result<()> {
        use Operation as Op;
        let (scope, unit) = (self.scope, self.owner.unit.reference());
        let word = match operation {
            Op::Nop => return Ok(()),
            Op::Drop => return self.pop().map(drop),
            Op::Swap | Op::Rot => {
                let start = self.stack.len().checked_sub(if operation == Op::Swap { 2 } else { 3 });
                self.stack[start.ok_or(NOT_UNDERSTOOD)?..].rotate_right(1);
                return Ok(());
            }
            Op::Register { .. } | Op::ImplicitValue { .. } | Op::StackValue | Op::ImplicitPointer { .. } => {
                self.place = Some(match operation {
                    Op::Register { register } => {
                        Place::copy_of(Some(Home::Register(register.0)), scope.register(register.0)?)
                    }
                    Op::ImplicitValue { data } => Place::holding(data.to_vec()),
                    Op::ImplicitPointer { value, byte_offset } => {
                        let pointers = vec![(0, self.entry_at(value)?, byte_offset)];
                        Place::Held(Rc::new(Held { pointers, ..Held::default() }), 0)
                    }
                    _ => Place::holding(bits(self.pop()?)?.to_le_bytes().to_vec()),
                });
                return Ok(());
            }
            Op::Pick { index } => *self.stack.iter().rev().nth(index.into()).ok_or(NOT_UNDERSTOOD)?,
            Op::Deref { base_type, size, space: false } => {
                let address = bits(self.pop()?)?;
                self.typed(scope.unsigned(&self.memory(address), size.into())? as u64, base_type)?
            }
            Op::Abs => self.pop()?.abs(!0)?,
            Op::Neg => self.pop()?.neg(!0)?,
            Op::Not => self.pop()?.not(!0)?,
            Op::And => self.binary(Word::and)?,
            Op::Div => self.binary(Word::div)?,
            Op::Minus => self.binary(Word::sub)?,
            Op::Mod => self.binary(Word::rem)?,
            Op::Mul => self.binary(Word::mul)?,
            Op::Or => self.binary(Word::or)?,
            Op::Plus => self.binary(Word::add)?,
            Op::Shl => self.binary(Word::shl)?,
            Op::Shr => self.shift_right(false)?,
            Op::Shra => self.shift_right(true)?,
            Op::Xor => self.binary(Word::xor)?,
            Op::Eq => self.binary(Word::eq)?,
            Op::Ge => self.binary(Word::ge)?,
            Op::Gt => self.binary(Word::gt)?,
            Op::Le => self.binary(Word::le)?,
            Op::Lt => self.binary(Word::lt)?,
            Op::Ne => self.binary(Word::ne)?,
            Op::PlusConstant { value } => {
                self.stack.push(Word::Generic(value));
                self.binary(Word::add)?
            }
            Op::UnsignedConstant { value } => Word::Generic(value),
            Op::SignedConstant { value } => Word::Generic(value as u64),
            Op::RegisterOffset { register, offset, base_type } => {
                self.typed(self.register(register.0)?.wrapping_add_signed(offset), base_type)?
            }
            Op::FrameOffset { offset } => Word::Generic(self.frame_base()?.wrapping_add_signed(offset)),
            Op::CallFrameCFA => Word::Generic(scope.frame()?.frame_address.ok_or(Absent::OptimisedOut)?),
            Op::PushObjectAddress => {
                Word::Generic(self.object.ok_or(NOT_UNDERSTOOD)?.address().unwrap_or(HELD_OBJECT))
            }
            Op::TLS => Word::Generic(scope.thread_local(bits(self.pop()?)?)?),
            Op::Address { address } => self.relocated(address)?,
            Op::AddressIndex { index } => self.relocated(unit.address(index)?)?,
            Op::ConstantIndex { index } => Word::Generic(unit.address(index)?),
            Op::EntryValue { expression } => self.entry_value(expression)?,
            Op::ParameterRef { offset } => {
                let parameter = Die::at(self.owner.unit, offset).ok_or(NOT_UNDERSTOOD)?;
                Word::Generic(scope.entry_value(Passed::As(parameter))?)
            }
            Op::TypedLiteral { base_type, value } => Word::parse(self.value_type(base_type)?, value)?,
            Op::Convert { base_type } => match (self.pop()?, self.value_type(base_type)?) {
                // gimli converts between integers and reals as if every integer were unsigned.
                (Word::F32(real), to) if !is_real(to) => Word::from_u64(to, real as i128 as u64)?,
                (Word::F64(real), to) if !is_real(to) => Word::from_u64(to, real as i128 as u64)?,
                (word @ (Word::I8(_) | Word::I16(_) | Word::I32(_) | Word::I64(_)), to) if is_real(to) => {
                    Word::F64(bits(word)? as i64 as f64).convert(to, !0)?
                }
                (word, to) => word.convert(to, !0)?,
            },
            Op::Reinterpret { base_type } => {
                let word = self.pop()?;
                self.typed(bits(word)?, base_type)?
            }
            Op::Call { offset } => {
                let procedure = match offset {
                    DieReference::UnitRef(offset) => {
                        Die::at(self.owner.unit, offset).ok_or(NOT_UNDERSTOOD)?
                    }
                    DieReference::DebugInfoRef(offset) => self.entry_at(offset)?,
                };
                let location = procedure.attribute(dw::DW_AT_location).ok_or(Absent::OptimisedOut)?;
                let code = scope.expression(procedure, location)?;
                let caller = std::mem::replace(&mut self.owner, procedure);
                let result = scope.nested(|| self.run(code));
                self.owner = caller;
                return result.map(drop);
            }
            _ => return Err(NOT_UNDERSTOOD),
        };
        self.stack.push(word);
        Ok(())
    }

    /// Linkers leave 0 for the address of a variable that they have discarded.
    fn relocated(&self, address: u64) -> Result<Word> {
        // On a GPU, shared memory starts at 0.
        if matches!(address, 0 | u64::MAX) && self.scope.device.is_none() {
            return Err(Absent::OptimisedOut);
        }
        Ok(Word::Generic(self.scope.loaded()?.live(ElfAddr(address))))
    }

    fn outcome(&mut self) -> Result<Place> {
        match (self.place.take(), self.stack.pop()) {
            (Some(place), _) => Ok(place),
            (None, Some(address)) => Ok(self.memory(bits(address)?)),
            (None, None) => Err(Absent::OptimisedOut),
        }
    }

    /// Gives the pieces, if the expression has any.
    fn run(&mut self, Expression(whole): Expression<Reader>) -> Result<Option<Place>> {
        let (mut code, encoding) = (whole, self.owner.unit.reference().encoding());
        let (mut pieces, mut failure) = (None::<Assembly>, None);
        while !code.is_empty() {
            if self.scope.steps.replace(self.scope.steps.get() + 1) > MOST_STEPS {
                return Err(NOT_UNDERSTOOD);
            }
            match decode(&mut code, encoding, self.scope.device.is_some())? {
                Step::Standard(Operation::Piece { size_in_bits, bit_offset }) => {
                    let outcome = self.outcome();
                    let piece = failure.take().map_or(outcome, Err);
                    pieces.get_or_insert_default().add(
                        self.scope,
                        piece,
                        size_in_bits,
                        bit_offset.unwrap_or(0),
                    )?;
                    self.stack.clear();
                }
                // The next piece may still be there.
                _ if failure.is_some() => {}
                Step::Standard(jump @ (Operation::Skip { target } | Operation::Bra { target })) => {
                    if matches!(jump, Operation::Skip { .. }) || bits(self.pop()?)? != 0 {
                        let position = code.offset_from(whole).checked_add_signed(target.into());
                        code = whole;
                        code.skip(position.ok_or(NOT_UNDERSTOOD)?)?;
                    }
                }
                Step::Standard(operation) => failure = self.apply(operation).err(),
                Step::VirtualRegister(spelt, offset) => failure = self.virtual_register(spelt, offset).err(),
                Step::VariableValue(offset) => match self.scope.integer_in(self.entry_at(offset)?) {
                    Ok(number) => self.stack.push(Word::Generic(number as u64)),
                    Err(why) => failure = Some(why),
                },
            }
        }
        failure.map_or(Ok(pieces.map(|pieces| Place::Held(Rc::new(pieces.held), 0))), Err)
    }
}

fn is_real(value_type: ValueType) -> bool {
    matches!(value_type, ValueType::F32 | ValueType::F64)
}

impl Scope<'_> {
    /// Runs a location description of `owner`.
    pub(crate) fn locate(&self, owner: Die, code: Expression<Reader>, inputs: Inputs) -> Result<Place> {
        let stack = inputs.pushed.map(Word::Generic).into_iter().collect();
        let mut machine = Machine { scope: self, owner, object: inputs.object, stack, place: None };
        self.nested(|| machine.run(code))?.map_or_else(|| machine.outcome(), Ok)
    }

    /// Runs an expression that gives a number.
    pub(crate) fn compute(&self, owner: Die, code: Expression<Reader>, inputs: Inputs) -> Result<u64> {
        let place = self.locate(owner, code, inputs)?;
        place.address().map_or_else(|| self.word(&place), Ok)
    }
}
