//! What a mistyped word may have meant.

/// "; did you mean `break`?"
pub fn hint<'a>(typed: &str, known: impl IntoIterator<Item = &'a str>) -> Option<String> {
    let allowed = typed.chars().count().div_ceil(3).min(3);
    let distances = known.into_iter().map(|word| (strsim::osa_distance(typed, word), word));
    let (_, word) = distances.filter(|(distance, _)| *distance <= allowed).min_by_key(|it| it.0)?;
    Some(format!("; did you mean `{word}`?"))
}
