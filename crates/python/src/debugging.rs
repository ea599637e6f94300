//! What a debugger asks of a script's frame.

use crate::expression::evaluate;
use crate::frame::ScriptFrame;
use crate::render;
use crate::statement::is_data;
use crate::value::{Problem, Value};

const MOST_NAMES: usize = 1000;

pub struct Printed {
    pub class: String,
    pub text: String,
}

pub enum Mistake {
    NoSuchName(String),
    Other(String),
}

impl From<Problem> for Mistake {
    fn from(problem: Problem) -> Self {
        match problem {
            Problem::NoSuchName(name) => Self::NoSuchName(name),
            other => Self::Other(other.to_string()),
        }
    }
}

impl ScriptFrame<'_> {
    pub fn print(&self, expression: &str) -> Result<Printed, Mistake> {
        match evaluate(expression, self) {
            Ok(value) => Ok(Printed { class: value.class_name(), text: render::full(&value) }),
            Err(problem @ (Problem::Unreadable | Problem::Unassigned)) => {
                Ok(Printed { class: String::new(), text: format!("<{problem}>") })
            }
            Err(problem) => Err(problem.into()),
        }
    }

    pub fn holds(&self, expression: &str) -> Result<bool, Mistake> {
        Ok(evaluate(expression, self)?.is_true()?)
    }

    /// The names of its module's data.
    pub fn global_names(&self) -> Vec<String> {
        let entries = self.globals().and_then(|it| it.table()).into_iter().flat_map(|table| table.entries());
        let data = entries.take(MOST_NAMES).filter(|(_, object)| is_data(&Value::of(*object)));
        data.filter_map(|(name, _)| name.name()).filter(|name| !name.starts_with("__")).collect()
    }

    /// The attributes that the object stores itself.
    pub fn attribute_names(&self, expression: &str) -> Vec<String> {
        let Ok(Value::Object(object)) = evaluate(expression, self) else { return Vec::new() };
        object.attributes().take(MOST_NAMES).map(|(name, _)| name).collect()
    }
}
