//! Values in a form that can be compared between ranks.

use rankscope_model::values::Gist;

use crate::expression::evaluate;
use crate::frame::ScriptFrame;
use crate::render;
use crate::value::Value;

const LONGEST: usize = 40;

/// Small values stand for themselves. Large ones differ by design, so only their form counts.
pub fn gist(frame: &ScriptFrame, expression: &str) -> Option<Gist> {
    let value = evaluate(expression, frame).ok()?;
    let class = value.class_name();
    Some(match (&value, value.length()) {
        (Value::None | Value::Number(_), _) => Gist::Equals(render::full(&value)),
        (Value::Array(_), _) => Gist::Described(format!("is an {class}")),
        (_, Ok(length)) if class == "str" && length <= LONGEST as u64 => Gist::Equals(render::full(&value)),
        (_, Ok(length)) => Gist::Described(format!("is a {class} of length {length}")),
        (_, Err(_)) => Gist::Described(format!("is of class {class}")),
    })
}
