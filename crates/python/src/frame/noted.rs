//! Frames that the probe notes as it passes, and that are read after they have returned.

use super::{OWNED_BY_INTERPRETER, ScriptFrame};
use crate::code::Code;
use crate::interpreter::Interpreter;

impl Interpreter<'_> {
    /// The members of the probe's `ScriptRecipe`, in their order.
    pub fn recipe(&self) -> Option<[u64; 8]> {
        const ABSENT: u64 = u64::MAX;
        let (layout, offset) = (self.layout, |member| self.member(0, member));
        let function = |name| Some(self.loaded.live(self.loaded.binary.symbol_named(name)?.address));
        // There each thread runs its own copy of the instructions.
        if self.is_free_threaded {
            return None;
        }
        Some([
            function("PyGILState_GetThisThreadState")?,
            function("Py_IsInitialized")?,
            offset(layout.thread_frame)?,
            if matches!(self.minor, 11 | 12) { offset(layout.c_frame_current)? } else { ABSENT },
            offset(layout.frame_previous)?,
            offset(layout.frame_code)?,
            offset(layout.frame_instruction)?,
            offset(layout.frame_owner).unwrap_or(ABSENT),
        ])
    }

    /// `code` has the frame's owner in its top byte. Its variables are gone, and so may its code be.
    pub fn noted_frame(&self, code: u64, instruction: u64) -> Option<ScriptFrame<'_>> {
        let owner = Some(code >> 56).filter(|&owner| owner < OWNED_BY_INTERPRETER)?;
        let code = Code::new(self.object(code & ((1 << 56) - 2))?)?;
        let offset = match self.minor {
            9 => (instruction as i32).into(),
            10 => 2 * i64::from(instruction as i32),
            _ => instruction.wrapping_sub(self.member(code.0.address, self.layout.code_instructions)?) as i64,
        };
        let frame = ScriptFrame {
            python: self,
            address: 0,
            code,
            offset,
            stated_line: None,
            has_unwound: true,
            stack_address: None,
        };
        (!frame.is_incomplete(Some(owner))).then_some(frame)
    }
}
