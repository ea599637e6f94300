//! From the reason why an expression has no value to a sentence that says what to do.

use rankscope_debug::Refusal;
use rankscope_values::debugging::nearest;
use rankscope_values::{Absent, Scope};

use crate::locator::catalog;

/// The end of a sentence, or nothing.
pub fn hint(near: Option<impl AsRef<str>>) -> String {
    near.map(|near| format!("; did you mean `{}`?", near.as_ref())).unwrap_or_default()
}

fn advice(scope: &Scope, name: &str) -> String {
    if let Some((depth, function)) = scope.caller_with(name) {
        return format!("; frame {depth}, in {function}, has one");
    }
    let target = scope.target();
    let elsewhere = || nearest(name, catalog::variables(target).chain(catalog::functions(target, "")));
    match nearest(name, scope.visible_names()).or_else(elsewhere) {
        None if !scope.is_described() => "; this frame has no debug info".to_owned(),
        near => hint(near),
    }
}

pub fn refusal(scope: &Scope, text: &str, why: Absent) -> Refusal {
    // A function that is not built in has a sentence of its own, which does not know the program's.
    let is_about = |name: &String| matches!(&why, Absent::Invalid(why) if why.starts_with(&format!("`{name}` is neither")));
    Refusal::Because(match (&why, scope.missing_name(text).filter(is_about)) {
        (_, Some(name)) => format!("no function or array is called `{name}`{}", advice(scope, &name)),
        (Absent::NoSuchName(name), _) => format!("{why}{}", advice(scope, name)),
        _ => why.to_string(),
    })
}
