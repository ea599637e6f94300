//! Some lists have a row for each rank. As columns, these compress to half the size.

use std::collections::BTreeSet;

use serde_json::{Map, Value};

const LISTS: [&str; 2] = ["/glimpse/processes", "/heap/ranks"];
/// These grow in small steps, so each is stored as the difference from the one before.
const ASCENDING: [&str; 2] = ["rank", "pid"];

/// In longer lists, sizes keep only their leading bits: the others are noise that does not compress.
const MOST_EXACT_ROWS: usize = 10_000;
const BITS_KEPT: u32 = 11;

fn rounded(size: &Value) -> Value {
    let cut = |size: u64| size & (u64::MAX << (u64::BITS - size.leading_zeros()).saturating_sub(BITS_KEPT));
    size.as_u64().map(cut).into()
}

fn change_lists(report: &mut Value, change: fn(&mut Value)) {
    LISTS.iter().for_each(|list| report.pointer_mut(list).into_iter().for_each(change));
}

pub fn pack(report: &mut Value) {
    change_lists(report, to_columns);
}

pub fn unpack(report: &mut Value) {
    change_lists(report, to_rows);
}

fn to_columns(place: &mut Value) {
    let Some(rows) = place.as_array() else { return };
    let names: BTreeSet<&String> = rows.iter().filter_map(Value::as_object).flat_map(Map::keys).collect();
    let column = |name: &String| {
        let cells = rows.iter().map(|row| &row[name]);
        let step = |before: &mut i64, cell: &Value| {
            let number = cell.as_i64().unwrap_or(0);
            Some(number.wrapping_sub(std::mem::replace(before, number)))
        };
        let cells = match name.as_str() {
            name if ASCENDING.contains(&name) => cells.scan(0, step).collect(),
            name if name.ends_with("_bytes") && rows.len() > MOST_EXACT_ROWS => cells.map(rounded).collect(),
            _ => cells.cloned().collect(),
        };
        (name.clone(), cells)
    };
    *place = Value::Object(names.into_iter().map(column).collect());
}

fn to_rows(place: &mut Value) {
    let Some(columns) = place.as_object() else { return };
    let mut rows: Vec<Map<String, Value>> = Vec::new();
    for (name, cells) in columns.iter().filter_map(|(name, cells)| Some((name, cells.as_array()?))) {
        rows.resize_with(rows.len().max(cells.len()), Map::new);
        let mut sum = 0i64;
        for (row, cell) in rows.iter_mut().zip(cells).filter(|(_, cell)| !cell.is_null()) {
            sum = sum.wrapping_add(cell.as_i64().unwrap_or(0));
            row.insert(
                name.clone(),
                if ASCENDING.contains(&name.as_str()) { sum.into() } else { cell.clone() },
            );
        }
    }
    *place = rows.into_iter().collect();
}
