//! Variables and expressions, with the values of a group's ranks merged; and the debug console.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;

use rankscope_console::{Item, Look, Pace, Row, Values, render};
use rankscope_debug::{Answer, Merged, Place, Query, Reply, Selection, Shown, Which};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::Response;
use crate::adapter::Adapter;
use crate::memory::address_in;
use crate::threads::Scope;

/// For a client that does not ask for an array in pages.
const MOST_PARTS: u64 = 1000;
/// Finding an address takes a question each.
const MOST_ADDRESSES: usize = 32;

/// What the client can unfold.
#[derive(Clone)]
pub struct Container {
    scope: Scope,
    content: Content,
    /// The expressions of the parts that the client has seen, by their names.
    listed: Rc<RefCell<BTreeMap<String, String>>>,
}

impl Container {
    fn new(scope: &Scope, content: Content) -> Self {
        Self { scope: scope.clone(), content, listed: Rc::default() }
    }
}

#[derive(Clone)]
enum Content {
    Variables(Which),
    PartsOf(Shown),
}

/// The arguments of all requests in this file.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Naming {
    frame_id: Option<usize>,
    variables_reference: Option<usize>,
    name: String,
    expression: String,
    value: String,
    context: String,
    filter: String,
    start: u64,
    count: u64,
    format: Format,
    text: String,
    column: usize,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Format {
    hex: bool,
}

/// "1.5", or "[0-2] 1.5  [3] nan".
fn merged_text(row: &Row) -> String {
    let values = Values::by_gist(row);
    if let [only] = &values.groups[..] {
        return only.note.iter().fold(only.value.clone(), |text, note| format!("{text}  ({note})"));
    }
    let look = Look { is_brief: true, ..Look::plain(u32::MAX) };
    render(&Item::Values(values), &look).trim_end().replace('\n', "  ")
}

impl Adapter {
    /// It is an error if no rank answers.
    fn query(&mut self, scope: &Scope, query: Query) -> Result<Merged<Answer>, String> {
        let mut answers = Merged::default();
        for (ranks, place) in &scope.0 {
            answers.merge(self.console.debugger.query(ranks, place.clone(), query.clone()));
        }
        let groups = answers.groups();
        match groups.first() {
            None => Err("no rank is stopped".to_owned()),
            Some((_, Err(refusal))) if groups.iter().all(|(_, it)| it.is_err()) => Err(refusal.to_string()),
            _ => Ok(answers),
        }
    }

    fn scope(&mut self, frame: Option<usize>) -> Result<Scope, String> {
        let of_all = || Ok(Scope(vec![(self.console.debugger.stopped(), Place::default())]));
        frame.map_or_else(of_all, |frame| self.frames.get(frame))
    }

    /// The value of an expression as an address, on the scope's first rank.
    pub fn address_in(&mut self, scope: &Scope, expression: &str) -> Option<String> {
        let (rank, place) = scope.lead();
        let query = Query::print(expression, Some('x'));
        match self.console.debugger.query_one(rank, place, query) {
            Ok(Reply::Value(shown)) => address_in(&shown.text).map(|address| format!("{address:#x}")),
            _ => None,
        }
    }

    pub fn scopes(&mut self, of: Naming) -> Response {
        let scope = self.scope(of.frame_id)?;
        self.rank_in_view = scope.lead().0;
        let kinds = [
            ("Arguments", Which::Arguments, Some("arguments")),
            ("Locals", Which::Locals, Some("locals")),
            ("Globals", Which::Globals, None),
            ("Registers", Which::Registers, Some("registers")),
        ];
        let scopes = kinds.map(|(name, which, hint)| {
            let number = self.containers.add(Container::new(&scope, Content::Variables(which)));
            let is_expensive = matches!(which, Which::Globals | Which::Registers);
            json!({ "name": name, "presentationHint": hint, "variablesReference": number, "expensive": is_expensive })
        });
        Ok(json!({ "scopes": scopes }))
    }

    fn rows(&mut self, container: &Container, skip: u64, most: u64) -> Result<Vec<Row>, String> {
        let mut scope = container.scope.clone();
        let query = match &container.content {
            Content::Variables(which) => Query::Variables(*which),
            Content::PartsOf(whole) => Query::Parts { expression: whole.expression.clone(), skip, most },
        };
        if query == Query::Variables(Which::Registers) {
            scope = Scope(vec![(scope.lead().0.into(), scope.lead().1)]);
        }
        Ok(rankscope_console::rows(&self.query(&scope, query)?))
    }

    /// The first rank's value gives the type and the parts.
    fn variable(&mut self, scope: &Scope, row: &Row, wants_address: bool) -> Value {
        let first = row.1.groups().first().map(|(_, shown)| (*shown).clone()).unwrap_or_default();
        let most_parts = row.1.groups().iter().map(|(_, shown)| shown.parts).max().unwrap_or(0);
        let address = match first.type_name.contains('*') && !first.is_array {
            true => address_in(&first.text).map(|address| format!("{address:#x}")),
            false => {
                wants_address.then(|| self.address_in(scope, &format!("&({})", first.expression))).flatten()
            }
        };
        let parts = Container::new(scope, Content::PartsOf(first.clone()));
        json!({
            "name": row.0, "value": merged_text(row), "type": first.type_name, "evaluateName": first.expression,
            "variablesReference": if most_parts > 0 { self.containers.add(parts) } else { 0 },
            "indexedVariables": first.is_array.then_some(most_parts.min(i32::MAX as u64)), "memoryReference": address,
        })
    }

    pub fn variables(&mut self, of: Naming) -> Response {
        let container = self.containers.get(of.variables_reference.unwrap_or(0))?;
        let is_array = matches!(&container.content, Content::PartsOf(whole) if whole.is_array);
        let rows = match of.filter == if is_array { "named" } else { "indexed" } {
            true => Vec::new(),
            false => self.rows(&container, of.start, if of.count > 0 { of.count } else { MOST_PARTS })?,
        };
        let expression =
            |(name, values): &Row| Some((name.clone(), values.groups().first()?.1.expression.clone()));
        container.listed.borrow_mut().extend(rows.iter().rev().filter_map(expression));
        let variable =
            |(index, row)| self.variable(&container.scope, row, !is_array && index < MOST_ADDRESSES);
        Ok(json!({ "variables": rows.iter().enumerate().map(variable).collect::<Vec<_>>() }))
    }

    fn value(&mut self, scope: &Scope, query: Query) -> Response {
        let values = self.query(scope, query)?.filter_map(|answer| match answer {
            Ok(Reply::Value(shown)) => Some(shown.clone()),
            _ => None,
        });
        let mut value = self.variable(scope, &(String::new(), values), true);
        value["result"] = value["value"].clone();
        Ok(value)
    }

    pub fn evaluate(&mut self, of: Naming) -> Response {
        if of.context == "repl" && self.console.is_command(&of.expression) {
            return self.command(&of.expression, of.frame_id.and_then(|frame| self.frames.get(frame).ok()));
        }
        let scope = self.scope(of.frame_id)?;
        self.value(&scope, Query::print(&of.expression, of.format.hex.then_some('x')))
    }

    /// A command of the prompt, for which the editor's frame is the selected one.
    fn command(&mut self, line: &str, scope: Option<Scope>) -> Response {
        let debugger = &mut self.console.debugger;
        let (focus, mut selections) = (debugger.focus().clone(), Vec::new());
        for (ranks, place) in scope.unwrap_or_default().0 {
            selections.push(debugger.query(&ranks, Place::default(), Query::Select(Selection::Unchanged)));
            let wanted = [place.thread.map(Selection::Thread), place.frame.map(Selection::Frame)];
            wanted
                .into_iter()
                .flatten()
                .for_each(|it| drop(debugger.query(&ranks, Place::default(), Query::Select(it))));
        }
        let outcome = self.console.execute(line, Pace::Immediate);
        let has_moved = outcome.items.iter().any(|item| matches!(item, Item::States { .. }));
        for (ranks, answer) in selections.iter().flat_map(Merged::groups).filter(|_| !has_moved) {
            if let Ok(Reply::Frame { thread, depth, .. }) = answer {
                let before = [Selection::Thread(*thread), Selection::Frame(*depth)];
                for selection in before {
                    self.console.debugger.query(ranks, Place::default(), Query::Select(selection));
                }
            }
        }
        self.announce_motion();
        let (states, others): (Vec<_>, _) =
            outcome.items.into_iter().partition(|it| matches!(it, Item::States { .. }));
        let text = states.iter().map(|item| self.text(item)).collect::<String>() + &self.tell(others);
        self.tell(states);
        if *self.console.debugger.focus() != focus {
            self.announce_stops(&self.console.debugger.focus().clone());
        }
        if self.console.exit_status().is_some() {
            self.client.event("terminated", json!({}));
        }
        match outcome.ok {
            true => Ok(json!({ "result": text.trim_end(), "variablesReference": 0 })),
            false => Err(text.trim_end().trim_start_matches("error: ").to_owned()),
        }
    }

    /// The frame and the expression of a variable that is named alone, or as part of another.
    pub fn resolve(&mut self, of: &Naming) -> Result<(Scope, String), String> {
        let Some(number) = of.variables_reference.filter(|&number| number > 0) else {
            let expression = if of.expression.is_empty() { &of.name } else { &of.expression };
            return Ok((self.scope(of.frame_id)?, expression.clone()));
        };
        let container = self.containers.get(number)?;
        let expression = container.listed.borrow().get(&of.name).cloned();
        Ok((container.scope, expression.ok_or_else(|| format!("there is no `{}` here", of.name))?))
    }

    /// On every rank of the group.
    pub fn assign(&mut self, of: Naming) -> Response {
        let (scope, target) = self.resolve(&of)?;
        self.value(&scope, Query::Assign(format!("{target} = {}", of.value)))
    }

    pub fn complete(&mut self, of: Naming) -> Value {
        let before = of.text.encode_utf16().take(of.column.saturating_sub(self.client.first_column as usize));
        let typed = String::from_utf16_lossy(&before.collect::<Vec<_>>());
        let found = self.console.complete(&typed);
        let length = typed[found.start.min(typed.len())..].encode_utf16().count();
        let target = |label| json!({ "label": label, "length": length });
        json!({ "targets": found.candidates.iter().map(target).collect::<Vec<_>>() })
    }
}
