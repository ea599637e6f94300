//! Expressions in Python's syntax, which we evaluate ourselves.

mod functions;
mod index;
pub mod lexer;
mod operators;
mod parser;
mod promotion;

use parser::Expression;
use promotion::Promotion;

use crate::frame::ScriptFrame;
use crate::number::Number;
use crate::object::{Kind, Object};
use crate::value::{Outcome, Problem, Value};

/// Where the maths functions are at home. They may be named with or without it.
const MATHS_MODULES: [&str; 3] = ["math", "np", "numpy"];

pub fn evaluate<'a>(text: &str, frame: &ScriptFrame<'a>) -> Outcome<'a> {
    let promotion = if frame.python.has_numpy_1() { Promotion::ByValue } else { Promotion::ByType };
    value_of(&parser::parse(text)?, Scope { look_up: &|name| frame.look_up(name), promotion })
}

#[derive(Clone, Copy)]
struct Scope<'s, 'a> {
    look_up: &'s dyn Fn(&str) -> Outcome<'a>,
    promotion: Promotion,
}

fn attribute<'a>(value: &Value<'a>, name: &str) -> Outcome<'a> {
    Ok(match (value, name) {
        (Value::Object(object), _) => return object.attribute(name),
        (Value::Array(array), "shape") => Value::Tuple(array.shape().into_iter().map(Value::int).collect()),
        (Value::Array(array), "size") => Value::int(array.size()),
        (Value::Array(array), "ndim") => Value::int(array.shape().len() as u64),
        (Value::Array(array), "T") => Value::Array(array.transposed()),
        (Value::Number(Number::Complex(real, _, width)), "real") => {
            Value::Number(Number::Float(*real, *width))
        }
        (Value::Number(Number::Complex(_, imaginary, width)), "imag") => {
            Value::Number(Number::Float(*imaginary, *width))
        }
        _ => return Err(Problem::unsupported(&format!(".{name}"), &[value])),
    })
}

/// A script's own `sum` or `log` is not ours, and `from numpy import *` gives the same ones.
fn is_defined_by_script(name: &str, scope: Scope) -> bool {
    let is_own = |it: Object| it.class_name() == "function" || it.kind() == Kind::Type;
    let is_numpys = |it: Object| {
        let module = it.members().find(|(name, _)| name == "__module__").and_then(|(_, it)| it.name());
        module.is_some_and(|module| module.starts_with("numpy"))
    };
    matches!((scope.look_up)(name), Ok(Value::Object(object)) if is_own(object) && !is_numpys(object))
}

fn call<'a>(callee: &Expression, arguments: &[Expression], scope: Scope<'_, 'a>) -> Outcome<'a> {
    let mut values = Vec::new();
    let name = match callee {
        Expression::Name(name) if !is_defined_by_script(name, scope) => name,
        Expression::Name(name) => return Err(Problem::NeedsCode(format!("{name}()"))),
        Expression::Attribute(base, name) => match &**base {
            Expression::Name(module) if MATHS_MODULES.contains(&module.as_str()) => name,
            base => match value_of(base, scope)? {
                array @ Value::Array(_) if arguments.is_empty() => {
                    values.push(array);
                    name
                }
                other => return Err(Problem::NeedsCode(format!("{}.{name}()", other.class_name()))),
            },
        },
        _ => return Err(Problem::NeedsCode("the call".to_owned())),
    };
    for argument in arguments {
        values.push(value_of(argument, scope)?);
    }
    // NumPy's second argument is an axis, where the built-in takes another number.
    if values.len() > 1 && matches!(callee, Expression::Attribute(..)) && functions::is_reduction(name) {
        return Err(Problem::NeedsCode(format!("{name}() along an axis")));
    }
    let is_numpys = match callee {
        _ if values.iter().any(|it| matches!(it, Value::Array(_))) => true,
        Expression::Attribute(base, _) => !matches!(&**base, Expression::Name(module) if module == "math"),
        _ => (scope.look_up)(name).is_ok_and(|it| it.class_name() == "numpy.ufunc"),
    };
    functions::call(name, &values, is_numpys, scope.promotion)
}

fn value_of<'a>(expression: &Expression, scope: Scope<'_, 'a>) -> Outcome<'a> {
    let of = |expression| value_of(expression, scope);
    match expression {
        Expression::None => Ok(Value::None),
        Expression::Number(number) => Ok(Value::Number(*number)),
        Expression::Text(text) => Ok(Value::Text(text.clone())),
        Expression::Name(name) => (scope.look_up)(name),
        Expression::Attribute(base, name) => attribute(&of(base)?, name),
        Expression::Index(base, index) => index::index(&of(base)?, &of(index)?),
        Expression::Call(callee, arguments) => call(callee, arguments, scope),
        Expression::Tuple(items) => items.iter().map(of).collect::<Result<_, _>>().map(Value::Tuple),
        Expression::List(items) => items.iter().map(of).collect::<Result<_, _>>().map(Value::List),
        Expression::Slice(parts) => {
            let mut bounds = [None; 3];
            for (bound, part) in bounds.iter_mut().zip(parts) {
                *bound = match of(part)? {
                    Value::None => None,
                    value => Some(index::integer(&value)?),
                };
            }
            Ok(Value::Slice(bounds))
        }
        Expression::Unary(operator, operand) => operators::unary(operator, &of(operand)?),
        Expression::Binary(operator @ ("and" | "or"), left, right) => {
            let left = of(left)?;
            if left.is_true()? == (*operator == "or") { Ok(left) } else { of(right) }
        }
        Expression::Binary(operator, left, right) => {
            operators::binary(operator, &of(left)?, &of(right)?, scope.promotion)
        }
        Expression::Comparisons(first, chain) => {
            let (mut left, mut result) = (of(first)?, Value::bool(true));
            for (operator, right) in chain {
                if !result.is_true()? {
                    break;
                }
                let right = of(right)?;
                result = operators::compare(operator, &left, &right, scope.promotion)?;
                left = right;
            }
            Ok(result)
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::array::Array;

    /// `grid` is `numpy.arange(6).reshape(2, 3)`.
    fn shown(text: &str) -> String {
        let scope = |name: &str| match name {
            "grid" => Ok(Value::Array(Array::computed(&[2, 3], (0..6).map(Number::int).collect()))),
            _ => Err(Problem::NoSuchName(name.to_owned())),
        };
        let scope = Scope { look_up: &scope, promotion: Promotion::ByType };
        let outcome = parser::parse(text).and_then(|expression| value_of(&expression, scope));
        outcome.map_or_else(|problem| problem.to_string(), |value| crate::render::full(&value))
    }

    #[test]
    fn results_are_those_of_python() {
        for (text, expected) in [
            ("-2 ** 2 + 2 ** 3 ** 2", "508"),
            ("-7 // 2, -7 % 2, 7 % -2, 7 / 2, -7.5 // 2, 2 ** -1", "(-4, 1, -1, 3.5, -4.0, 0.5)"),
            (
                "1 < 2 < 2, 1 == 1.0, not 1 in [1], 'a' < 'b', None is not None",
                "(False, True, False, True, False)",
            ),
            ("0 or 'x', 1 << 4 | 0x0_1, ~5, 1e-3", "('x', 17, -6, 0.001)"),
            ("'abcdef'[::-2], [1, 2, 3][-9:2], (1, 2)[-1]", "('fdb', [1, 2], 2)"),
            ("round(2.5), floor(-0.5), max(1, 3.0), sum([1, True]), abs(3+4j)", "(2, -1, 3.0, 2, 5.0)"),
            ("grid[::-1, 1:]", "array([[4, 5], [1, 2]])"),
            ("grid.T[2], (grid > 2).sum(), np.max(grid * 2), grid.shape", "(array([2, 5]), 3, 10, (2, 3))"),
        ] {
            assert_eq!(shown(text), expected, "{text}");
        }
    }

    #[test]
    fn mistakes_are_explained() {
        for (text, expected) in [
            ("grid[0, 3]", "index 3 is out of range for length 3"),
            ("1 // 0", "division by zero"),
            ("2 ** 200", "the result needs more than 127 bits"),
            ("'a' - 1", "- is not supported for str and int"),
            ("open('x')", "open() is computed by code, which rankscope does not run"),
            ("grid[", "cannot parse it: it ends too early"),
            (&"(".repeat(500), "cannot parse it: it is too long"),
        ] {
            assert_eq!(shown(text), expected, "{text}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]
        #[test]
        fn any_expression_gives_a_value_or_a_reason(
            text in r"(grid|-|~|\*\*|//|%|<<|>>|\*|\[|\]|\(|\)|:|,|0|1|1e308|170141183460469231731687303715884105727|'é'|sum|abs|round| ){0,14}"
        ) {
            prop_assert!(!shown(&text).is_empty());
        }
    }
}
