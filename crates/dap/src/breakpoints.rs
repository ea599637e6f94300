//! The editor's breakpoints of every kind. It always sends a whole set, which replaces the one before.

use std::collections::BTreeMap;

use rankscope_console::Item;
use rankscope_debug::{
    Access, Breakpoint, BreakpointId, Effect, Place, Query, Selection, Spot, Trigger, Visits,
};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::adapter::Adapter;
use crate::threads::{Scope, source};
use crate::variables::Naming;
use crate::{Response, memory};

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Set {
    source: File,
    breakpoints: Vec<Wish>,
    filters: Vec<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct File {
    path: String,
}

/// Has the fields of all kinds.
#[derive(Clone, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Wish {
    line: u32,
    name: String,
    instruction_reference: String,
    offset: i64,
    data_id: String,
    access_type: Option<String>,
    condition: Option<String>,
    hit_condition: Option<String>,
    log_message: Option<String>,
}

struct Granted {
    wish: Wish,
    id: BreakpointId,
    is_pending: bool,
}

#[derive(Default)]
pub struct Table {
    /// By request, and for lines by file.
    sets: BTreeMap<(String, String), Vec<Granted>>,
    /// What may be watched, by its position as the id.
    offers: Vec<(Scope, String)>,
}

impl Table {
    fn find(&self, id: BreakpointId) -> Option<(&str, &Granted)> {
        self.sets
            .iter()
            .find_map(|((request, _), set)| Some((request.as_str(), set.iter().find(|it| it.id == id)?)))
    }

    /// Of a stop at it.
    pub fn reason_for(&self, id: BreakpointId) -> Option<&'static str> {
        Some(match self.find(id)?.0 {
            "setFunctionBreakpoints" => "function breakpoint",
            "setInstructionBreakpoints" => "instruction breakpoint",
            "setExceptionBreakpoints" => "exception",
            _ => "breakpoint",
        })
    }
}

/// `5` and `>=5` stop from the fifth hit on, `==5` only then, and `%5` at every fifth.
fn visits(text: &str) -> Option<Visits> {
    let (sign, number) = text.split_at(text.find(|letter: char| letter.is_ascii_digit())?);
    let number: u64 = number.trim().parse().ok()?;
    match sign.trim() {
        "" | ">=" => Some(Visits { first: number.max(1), ..Visits::ALL }),
        ">" => Some(Visits { first: number.checked_add(1)?, ..Visits::ALL }),
        "=" | "==" if number > 0 => Some(Visits { first: number, every: 1, times: Some(1) }),
        "%" if number > 0 => Some(Visits { first: number, every: number, times: None }),
        _ => None,
    }
}

/// The expressions in braces.
fn holes(message: &str) -> impl Iterator<Item = &str> {
    message.split('{').skip(1).filter_map(|rest| Some(rest.split_once('}')?.0))
}

impl Adapter {
    pub fn set_breakpoints(&mut self, request: &str, mut set: Set) -> Value {
        set.breakpoints.extend(set.filters.into_iter().map(|name| Wish { name, ..Wish::default() }));
        let key = (request.to_owned(), set.source.path);
        // Those that stay keep their hits. The others go first, since watchpoints are few.
        let (mut kept, gone): (Vec<_>, Vec<_>) =
            (self.table.sets.remove(&key).unwrap_or_default().into_iter()).partition(|it| {
                set.breakpoints.contains(&it.wish) && self.console.debugger.breakpoint(it.id).is_ok()
            });
        gone.iter().for_each(|it| drop(self.console.debugger.delete_breakpoint(it.id)));
        let (mut granted, mut answers) = (Vec::new(), Vec::new());
        for wish in set.breakpoints {
            let known = kept.iter().position(|it| it.wish == wish).map(|index| Ok(kept.remove(index).id));
            match known.unwrap_or_else(|| self.grant(request, &key.1, &wish)) {
                Ok(id) => {
                    answers.push(self.describe(id));
                    granted.push(Granted { wish, id, is_pending: self.is_pending(id) });
                }
                Err(why) => answers.push(json!({ "verified": false, "reason": "failed", "message": why })),
            }
        }
        kept.iter().for_each(|it| drop(self.console.debugger.delete_breakpoint(it.id)));
        self.table.sets.insert(key, granted);
        json!({ "breakpoints": answers })
    }

    fn grant(&mut self, request: &str, file: &str, wish: &Wish) -> Result<BreakpointId, String> {
        let (mut ranks, mut place) = (self.console.debugger.all(), Place::default());
        let trigger = match (request, wish.name.as_str()) {
            ("setBreakpoints", _) => {
                let line = wish.line.saturating_add(1 - self.client.first_line);
                Trigger::At(Spot::Line { file: file.to_owned(), line })
            }
            ("setFunctionBreakpoints", name) => Trigger::At(name.parse()?),
            ("setInstructionBreakpoints", _) => Trigger::At(self.instruction(wish)?),
            ("setExceptionBreakpoints", "throw") => Trigger::Throw,
            ("setExceptionBreakpoints", "catch") => Trigger::Catch,
            ("setExceptionBreakpoints", other) => return Err(format!("there is no filter `{other}`")),
            _ => {
                let offer = wish.data_id.parse().ok().and_then(|index: usize| self.table.offers.get(index));
                let (scope, expression) = offer.cloned().ok_or("this watchpoint is of an earlier session")?;
                (ranks, place) = (scope.0.iter().map(|(ranks, _)| ranks).collect(), scope.lead().1);
                if scope.0.len() > 1 {
                    // The frame's number differs between the ranks, so each selects its own.
                    place.frame = None;
                    for (ranks, own) in scope.0 {
                        let selection = Selection::Frame(own.frame.unwrap_or(0));
                        self.console.debugger.query(&ranks, place.clone(), Query::Select(selection));
                    }
                }
                let access = match wish.access_type.as_deref() {
                    Some("read") => Access::Read,
                    Some("readWrite") => Access::Any,
                    _ => Access::Change,
                };
                Trigger::Watch { expression, access }
            }
        };
        let given = |text: &Option<String>| text.clone().filter(|text| !text.trim().is_empty());
        let bad_count = |text: &str| format!("`{text}` is no hit count; write 5, >5, ==5 or %5");
        let visits = given(&wish.hit_condition)
            .map_or(Ok(Visits::ALL), |it| visits(&it).ok_or_else(|| bad_count(&it)))?;
        let log = |message: String| Effect::Log {
            expressions: holes(&message).map(String::from).collect(),
            with_stack: false,
        };
        let effect = given(&wish.log_message).map_or(Effect::Stop, log);
        let condition = given(&wish.condition);
        let breakpoint =
            Breakpoint { condition, visits, effect, may_wait: true, ..Breakpoint::new(0, trigger) };
        self.console
            .debugger
            .add_breakpoint(&ranks, place, breakpoint)
            .map(|(id, _)| id)
            .map_err(|it| it.to_string())
    }

    /// The same instruction in every rank, although their addresses differ.
    fn instruction(&mut self, wish: &Wish) -> Result<Spot, String> {
        let address = memory::address(&wish.instruction_reference, wish.offset)?;
        let location = self.instructions(address, 0, 1)?.pop().unwrap_or_default().location;
        let spot =
            location.module.zip(location.offset).map(|(module, offset)| Spot::Offset { module, offset });
        spot.ok_or_else(|| format!("{address:#x} is in no program or library"))
    }

    fn is_pending(&self, id: BreakpointId) -> bool {
        self.console.debugger.breakpoint_row(id).is_some_and(|row| row.pending)
    }

    fn describe(&self, id: BreakpointId) -> Value {
        if self.is_pending(id) {
            let message = "no code that is loaded has this place; a library may bring it";
            return json!({ "id": id, "verified": false, "reason": "pending", "message": message });
        }
        let place = self.console.debugger.breakpoint_row(id).and_then(|row| row.places.into_iter().next());
        let place = place.unwrap_or_default();
        json!({ "id": id, "verified": true, "line": self.client.line(&place), "source": source(&place) })
    }

    pub fn tell_new_places(&mut self) {
        let pending = self.table.sets.values().flatten().filter(|it| it.is_pending);
        let placed: Vec<_> = pending.map(|it| it.id).filter(|&id| !self.is_pending(id)).collect();
        self.table.sets.values_mut().flatten().for_each(|it| it.is_pending &= !placed.contains(&it.id));
        for id in placed {
            self.client.event("breakpoint", json!({ "reason": "changed", "breakpoint": self.describe(id) }));
        }
    }

    pub fn offer_watchpoint(&mut self, of: Naming) -> Response {
        let offer = self.resolve(&of)?;
        let description = offer.1.clone();
        self.table.offers.push(offer);
        let id = (self.table.offers.len() - 1).to_string();
        Ok(json!({ "dataId": id, "description": description, "accessTypes": ["write", "read", "readWrite"] }))
    }

    /// A log point's own words, with the values filled in.
    pub fn log_message(&self, item: &Item) -> Option<String> {
        let Item::Trace { ranks, breakpoint, values, .. } = item else { return None };
        let message = self.table.find(*breakpoint)?.1.wish.log_message.clone()?;
        let text = values
            .iter()
            .fold(message, |text, (name, value)| text.replacen(&format!("{{{name}}}"), value, 1));
        Some(self.text(&Item::Remark { ranks: ranks.clone(), text }))
    }
}
