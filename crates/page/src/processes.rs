//! A look into a job has a row for each rank. As columns, these compress to half the size.

use std::collections::BTreeSet;

use serde_json::{Map, Value};

const ROWS: &str = "/glimpse/processes";
/// These grow in small steps, so each is stored as the difference from the one before.
const ASCENDING: [&str; 2] = ["rank", "pid"];

pub fn pack(report: &mut Value) {
    let Some(place) = report.pointer_mut(ROWS) else { return };
    let Some(rows) = place.as_array() else { return };
    let names: BTreeSet<&String> = rows.iter().filter_map(Value::as_object).flat_map(Map::keys).collect();
    let column = |name: &String| {
        let cells = rows.iter().map(|row| &row[name]);
        let step = |before: &mut i64, cell: &Value| {
            let number = cell.as_i64().unwrap_or(0);
            Some(number.wrapping_sub(std::mem::replace(before, number)))
        };
        match ASCENDING.contains(&name.as_str()) {
            true => (name.clone(), cells.scan(0, step).collect()),
            false => (name.clone(), cells.cloned().collect()),
        }
    };
    *place = Value::Object(names.into_iter().map(column).collect());
}

pub fn unpack(report: &mut Value) {
    let Some(place) = report.pointer_mut(ROWS) else { return };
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
