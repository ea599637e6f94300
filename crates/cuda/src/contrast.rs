//! Says where a value of the guilty thread differs from those in the rest of its warp.

/// `own` and `others` are values as text. None if `own` does not stand out.
pub fn note(own: &str, others: &[String]) -> Option<String> {
    let is_absent = |text: &str| text.starts_with('<');
    let [first, rest @ ..] = others else { return None };
    if rest.is_empty() || is_absent(own) || others.iter().any(|it| is_absent(it) || it == own) {
        return None;
    }
    if rest.iter().all(|it| it == first) {
        return Some(format!("the rest of its warp has {first}"));
    }
    if own == "NULL" {
        return Some("it is not null in the rest of its warp".to_owned());
    }
    let number = |text: &str| text.parse::<f64>().ok().filter(|it| it.is_finite());
    let mut numbers: Vec<(f64, &String)> =
        others.iter().map(|it| Some((number(it)?, it))).collect::<Option<_>>()?;
    numbers.sort_by(|a, b| a.0.total_cmp(&b.0));
    let (own, (low, low_text), (high, high_text)) = (number(own)?, numbers.first()?, numbers.last()?);
    let distance = (low - own).max(own - high);
    (distance > high - low).then(|| format!("the rest of its warp has {low_text} to {high_text}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_odd_one_gets_a_note() {
        let note = |own, others: [&str; 3]| note(own, &others.map(str::to_owned));
        assert_eq!(note("-900", ["3", "1", "2"]).unwrap(), "the rest of its warp has 1 to 3");
        assert_eq!(note("4", ["3", "1", "2"]), None);
        assert_eq!(note("NULL", ["0x10", "NULL", "0x30"]), None);
        assert_eq!(note("9", ["1", "1", "<optimised out>"]), None);
    }
}
