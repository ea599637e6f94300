//! Lists of variables, turned so that each variable has its values by rank.

use rankscope_debug::{Answer, Merged, Reply, Shown};

use crate::Values;

/// A variable's name, and what each rank has.
pub type Row = (String, Merged<Shown>);

/// From lists of values by rank to ranks by value, in the order of the first rank's list.
pub fn rows(answers: &Merged<Answer>) -> Vec<Row> {
    let mut rows: Vec<Row> = Vec::new();
    let mut positions = std::collections::HashMap::new();
    for (ranks, answer) in answers.groups() {
        let Ok(Reply::Values(values)) = answer else { continue };
        // An inner block may use a name again.
        let mut uses = std::collections::HashMap::new();
        for shown in values {
            let nth = *uses.entry(&shown.name).and_modify(|count| *count += 1).or_insert(0);
            let position = *positions.entry((&shown.name, nth)).or_insert(rows.len());
            if position == rows.len() {
                rows.push((shown.name.clone(), Merged::default()));
            }
            rows[position].1.add(ranks.clone(), shown.clone());
        }
    }
    rows
}

impl Values {
    /// Addresses differ between ranks for no reason, so what they point to stands in for them.
    pub fn by_gist((name, values): &Row) -> Self {
        let gist =
            |it: &Shown| Some(Shown { text: it.gist.clone().unwrap_or(it.text.clone()), ..it.clone() });
        match Self::of(name, values) {
            plain if plain.groups.len() == 1 => plain,
            _ => Self::of(name, &values.filter_map(gist)),
        }
    }
}
