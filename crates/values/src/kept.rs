//! The value history and the convenience variables of one process: `$1`, `$`, `$$` and `$name`.

use std::cell::RefCell;
use std::collections::{BTreeMap, VecDeque};

use crate::value::invalid;
use crate::{Result, Value};

const LONGEST_HISTORY: usize = 200;

#[derive(Default)]
pub struct Kept {
    /// The latest comes first. What a function has returned has no number.
    history: RefCell<VecDeque<(Option<u32>, Result<Value>)>>,
    variables: RefCell<BTreeMap<String, Value>>,
}

impl Kept {
    pub fn add(&self, number: Option<u32>, value: Result<Value>) {
        let mut history = self.history.borrow_mut();
        history.push_front((number, value));
        history.truncate(LONGEST_HISTORY);
    }

    pub fn set(&self, name: &str, value: Value) {
        self.variables.borrow_mut().insert(name.to_owned(), value);
    }

    /// `name` is without its first `$`. None if it is no part of the history, and nothing has set it.
    pub(crate) fn get(&self, name: &str) -> Option<Result<Value>> {
        let history = self.history.borrow();
        let entry = match (name, name.strip_prefix('$'), name.parse::<u32>()) {
            ("" | "0", ..) => history.front(),
            ("$", ..) => history.get(1),
            (_, Some(distance), _) => distance.parse().ok().and_then(|it: usize| history.get(it)),
            (.., Ok(number)) => history.iter().find(|(own, _)| *own == Some(number)),
            _ => return self.variables.borrow().get(name).cloned().map(Ok),
        };
        let absent =
            || invalid(format!("`${name}` is not among the values that `print` has shown in this run"));
        Some(entry.map_or_else(absent, |(_, value)| value.clone()))
    }
}
