//! What a script's threads wait for: locks, each other, and the interpreter.

use crate::expression::evaluate;
use crate::frame::ScriptFrame;
use crate::interpreter::Interpreter;
use crate::layout::OBJECT_BODY;
use crate::statement::chains;
use crate::value::Value;

/// The state of a `PyMutex` that is locked, and on which a thread sleeps.
const LOCKED_AND_AWAITED: u64 = 3;

/// A `threading.Lock` or `RLock`. Thread ids are those that the process itself knows.
pub struct ScriptLock {
    pub name: String,
    pub address: u64,
    /// Only an `RLock` knows it.
    pub holder: Option<i32>,
    /// A semaphore's address, or in newer versions a `PyMutex`.
    first_word: u64,
}

impl ScriptLock {
    pub fn is_built_on(&self, semaphore: u64) -> bool {
        self.first_word == semaphore
    }

    /// Newer versions put each waiter to sleep on a semaphore of its own, and only mark the lock.
    pub fn is_marked_as_awaited(&self) -> bool {
        self.first_word & 0xff == LOCKED_AND_AWAITED
    }
}

impl Interpreter<'_> {
    fn id_of(&self, pthread: u64) -> Option<i32> {
        // A thread's descriptor starts with its own address.
        (self.word(pthread)? == pthread).then_some(())?;
        Some(self.number(pthread.checked_add(rankscope_inspect::abi::PTHREAD_TID)?, 4)? as i32)
            .filter(|&id| id > 0)
    }

    /// The thread whose `PyThreadState` is at this address.
    pub fn thread_with_state(&self, state: u64) -> Option<i32> {
        self.all_thread_states().find(|&it| it == state)?;
        self.id_of(self.pointer(state, self.layout.thread_id)?)
    }

    pub fn has_imported(&self, module: &str) -> bool {
        self.sys("modules").and_then(|modules| modules.get(module)).is_some()
    }
}

impl ScriptFrame<'_> {
    /// Whether its function names a global or an attribute so.
    pub fn mentions(&self, name: &str) -> bool {
        self.code.mentions(name)
    }

    pub fn integer(&self, expression: &str) -> Option<i64> {
        crate::render::full(&evaluate(expression, self).ok()?).parse().ok()
    }

    /// The locks that a line of its source names.
    pub fn locks_in(&self, line: &str) -> Vec<ScriptLock> {
        let lock = |name: &str| {
            let Value::Object(object) = evaluate(name, self).ok()? else { return None };
            let holder = match object.class_name().as_str() {
                "_thread.lock" => None,
                "_thread.RLock" => object.python.id_of(object.word(OBJECT_BODY + 8)?),
                _ => return None,
            };
            let first_word = object.word(OBJECT_BODY)?;
            Some(ScriptLock { name: name.to_owned(), address: object.address, holder, first_word })
        };
        chains(line).into_iter().filter_map(lock).collect()
    }
}
