//! Finds the variables of a source line, and what the line does with its pointers and indices.
//!
//! It reads tokens, not statements: every name starts a chain such as `t->halo[i]`, and the chain is
//! followed for as long as it has a value.

use rankscope_model::values::{Subscripted, Use};

use crate::array::Pick;
use crate::expression::parse::Parser;
use crate::expression::tokens::{self, Kind, Token};
use crate::expression::{Expression, Node, Subscript};
use crate::types::Type;
use crate::{Absent, Result, Scope, Value};

const MOST_CONTINUATIONS: usize = 8;
const MOST_TOKENS: usize = 400;

#[derive(Default)]
pub struct Statement {
    /// The expressions that are worth showing, in the order of the text.
    pub shown: Vec<String>,
    pub uses: Vec<Use>,
}

/// A place that a line of a GPU's code reaches through a pointer.
#[derive(Clone, Debug, PartialEq)]
pub struct Reach {
    /// Such as `flux[target]`.
    pub expression: String,
    pub address: u64,
    pub size: u64,
    /// Such as `flux`, and its value.
    pub pointer: String,
    pub base: u64,
}

struct Reading<'a> {
    scope: &'a Scope<'a>,
    text: &'a str,
    found: Statement,
    reaches: Vec<Reach>,
}

impl Reading<'_> {
    fn written(&self, expression: &Expression) -> String {
        let words = self.text[expression.span.clone()].split_whitespace();
        words.filter(|word| !(self.scope.is_fortran() && *word == "&")).collect::<Vec<_>>().join(" ")
    }

    fn show(&mut self, expression: &Expression) {
        self.show_text(self.written(expression));
    }

    fn show_text(&mut self, text: String) {
        if !self.found.shown.iter().any(|known| self.scope.is_named(Some(known), &text)) {
            self.found.shown.push(text);
        }
    }

    fn note(&mut self, found: Use) {
        if !self.found.uses.contains(&found) {
            self.found.uses.push(found);
        }
    }

    /// Notes that the line goes through `base`, if that is a pointer. Returns whether it leads nowhere.
    fn through(&mut self, base: &Expression, value: &Value, reached: Option<&Value>) -> bool {
        let scope = self.scope;
        let pointer = if scope.is_fortran() { Ok(value.clone()) } else { scope.plain(value.clone()) };
        let Ok(Value { ty: Type::Pointer(to), place }) = pointer else { return false };
        let Ok(address) = scope.word(&place) else { return false };
        let start = reached.and_then(Value::address).unwrap_or(address);
        let size = scope.size_of(reached.map_or(&to, |value| &value.ty)).unwrap_or(1);
        let is_astray = scope.target.maps.at(address).is_none();
        if is_astray {
            let bytes = start..start.saturating_add(size.max(1));
            self.note(Use::BadPointer { name: self.written(base), address, bytes });
        }
        is_astray
    }

    fn reach(
        &mut self,
        base: &Expression,
        value: &Value,
        whole: Option<(&Expression, &Value)>,
    ) -> Option<()> {
        let scope = self.scope;
        let Value { ty: Type::Pointer(to), place } =
            scope.device.and_then(|_| scope.plain(value.clone()).ok())?
        else {
            return None;
        };
        let (pointer, base) = (self.written(base), scope.word(&place).ok()?);
        let (expression, address, ty) = match whole {
            Some((expression, value)) => (self.written(expression), value.address()?, &value.ty),
            None => (format!("*{pointer}"), base, &*to),
        };
        self.reaches.push(Reach { expression, address, size: scope.size_of(ty).unwrap_or(1), pointer, base });
        Some(())
    }

    /// The same for a member that is named without `this->`.
    fn through_this(&mut self, name: &str, member: &Result<Value>) -> bool {
        let scope = self.scope;
        let found = || {
            let this = scope.variable(scope.local("this").filter(|_| scope.local(name).is_none())?).ok()?;
            let address = scope.word(&this.place).ok().filter(|&it| scope.target.maps.at(it).is_none())?;
            let member = member.as_ref().ok()?;
            let start = member.address().filter(|&it| scope.target.maps.at(it).is_none())?;
            let bytes = start..start.saturating_add(scope.size_of(&member.ty).ok()?);
            Some(Use::BadPointer { name: "this".to_owned(), address, bytes })
        };
        let Some(found) = found() else { return false };
        self.note(found);
        self.show_text("this".to_owned());
        true
    }

    fn subscripted(&mut self, base: &Expression, value: &Value, subscripts: &[Subscript]) -> Option<()> {
        let scope = self.scope;
        let value = scope.plain(value.clone()).ok()?;
        let ((array, place), picks) = (scope.as_array(&value).ok()?, scope.picks(subscripts).ok()?);
        let first = |(dimension, pick): (&crate::array::Dimension, &Pick)| match *pick {
            Pick::One(index) => index,
            Pick::Range { first, .. } => first.unwrap_or(dimension.lower),
        };
        let indices: Vec<i64> = array.dimensions.iter().zip(&picks).map(first).collect();
        let distances =
            array.dimensions.iter().zip(&indices).map(|(dimension, index)| dimension.distance_to(*index));
        let start = place.offset(distances.fold(0, i64::wrapping_add)).address()?;
        let is_row = picks.len() < array.dimensions.len();
        let size = if is_row {
            array.dimensions[picks.len().checked_sub(1)?].stride as u64
        } else {
            scope.size_of(&array.element).ok()?
        };
        for (position, (dimension, subscript)) in array.dimensions.iter().zip(subscripts).enumerate() {
            let (Subscript::One(index), number) = (subscript, indices[position]) else { continue };
            let is_pointer = matches!(value.ty, Type::Pointer(_));
            if is_pointer || !dimension.admits(number) {
                self.note(Use::Subscripted(Subscripted {
                    array: self.written(base),
                    index: self.written(index),
                    value: number,
                    dimension: (array.column_major && picks.len() > 1).then_some(position + 1),
                    lower: dimension.lower,
                    upper: dimension.upper(),
                    pointer: place.address().filter(|_| is_pointer),
                    bytes: start..start.saturating_add(size),
                }));
            }
        }
        Some(())
    }

    fn follow(&mut self, chain: &[Expression], is_starred: bool) {
        let scope = self.scope;
        let Some(mut current) = chain.first() else { return };
        let mut value: Result<Value> = scope.value_of(current);
        if matches!(value, Err(Absent::NoSuchName(_) | Absent::Invalid(_))) || scope.is_constant(current) {
            return;
        }
        if let Node::Name(name) = &current.node
            && self.through_this(name, &value)
        {
            return;
        }
        for (position, longer) in chain.iter().enumerate().skip(1) {
            let Ok(base) = &value else { break };
            let is_method = matches!(chain.get(position + 1), Some(Expression { node: Node::Call(..), .. }));
            let next = match &longer.node {
                Node::Member(..) if is_method && !scope.is_fortran() => {
                    scope.value_of(longer).map_err(|_| Absent::Invalid(String::new()))
                }
                Node::Call(..) if !scope.is_fortran() => Err(Absent::Invalid(String::new())),
                _ => scope.value_of(longer),
            };
            if let Ok(reached) = &next {
                self.reach(current, base, Some((longer, reached)));
            }
            if self.through(current, base, next.as_ref().ok()) {
                return self.show(current);
            }
            if let Node::Index(_, subscripts) | Node::Call(_, subscripts) = &longer.node {
                self.subscripted(current, base, subscripts);
                // A row says nothing that the whole array has not said.
                if !matches!((&current.node, &base.ty), (Node::Index(..), Type::Array(_))) {
                    self.show(current);
                }
            }
            let is_readable =
                |value: &Value| value.address().is_none() || scope.read(&value.place, &mut [0]).is_ok();
            match &next {
                Ok(value) if is_readable(value) => {}
                Err(Absent::NotAllocated | Absent::NotAssociated | Absent::Damaged(_)) => {}
                _ if matches!((&current.node, &base.ty), (Node::Index(..), Type::Array(_))) => return,
                _ => return self.show(current),
            }
            (current, value) = (longer, next);
        }
        match value.and_then(|value| scope.target_of(value)) {
            Ok(value) if is_starred => {
                self.reach(current, &value, None);
                self.through(current, &value, None);
            }
            Err(why @ (Absent::NotAllocated | Absent::NotAssociated)) => {
                self.note(Use::Missing { name: self.written(current), why: why.to_string() });
            }
            _ => {}
        }
        self.show(current);
    }
}

/// Whether the token before `tokens`' last is a `*` that follows a pointer, and does not multiply or declare.
fn ends_with_star(tokens: &[Token]) -> bool {
    match tokens {
        [.., before, Token { kind: Kind::Symbol("*"), .. }] => match &before.kind {
            Kind::Symbol(symbol) => !matches!(*symbol, "]" | ">" | "*"),
            Kind::Name(name) => matches!(name.as_str(), "return" | "else"),
            _ => false,
        },
        [Token { kind: Kind::Symbol("*"), .. }] => true,
        _ => false,
    }
}

/// In `char line[80]`, the brackets hold a length and no index.
fn declares_array(word_before: &str, rest: &[tokens::Token]) -> bool {
    let precedes_values =
        ["return", "else", "do", "sizeof", "throw", "delete", "and", "or", "not", "co_return", "co_yield"];
    !precedes_values.contains(&word_before) && rest.get(1).is_some_and(|next| next.kind == Kind::Symbol("["))
}

impl Scope<'_> {
    /// Enumerators and the like say what they are by their names.
    fn is_constant(&self, expression: &Expression) -> bool {
        let Node::Name(name) = &expression.node else { return true };
        let is_held = |value: Value| value.address().is_none() && matches!(value.ty, Type::Enum(..));
        self.local(name).is_none()
            && self.built_in(name, None).is_none()
            && self.lookup(name).map_or_else(|why| matches!(why, Absent::NoSuchName(_)), is_held)
    }

    /// The line with those that continue it. A compiler may name any line of a Fortran statement.
    fn continued(&self, lines: &[String], index: usize) -> String {
        let is_open = |text: &str| match self.is_fortran() {
            true => text
                .lines()
                .last()
                .and_then(|line| line.split('!').next())
                .is_some_and(|it| it.trim_end().ends_with('&')),
            false => {
                let last = tokens::split(text, false).pop().map(|token| token.kind);
                matches!(last, Some(Kind::Symbol(symbol)) if !matches!(symbol, ";" | "{" | "}" | ")" | ":"))
            }
        };
        let earlier = lines[..index]
            .iter()
            .rev()
            .take(MOST_CONTINUATIONS)
            .take_while(|line| self.is_fortran() && is_open(line));
        let mut text = lines[index - earlier.count()..=index].join("\n");
        for line in lines[index + 1..].iter().take(MOST_CONTINUATIONS) {
            if !is_open(&text) {
                break;
            }
            text = format!("{text}\n{line}");
        }
        text
    }

    /// `line` counts from 1.
    pub fn statement(&self, lines: &[String], line: u32) -> Statement {
        self.statement_with_reaches(lines, line).0
    }

    /// There are reaches only on a GPU, where no fault comes with its address.
    pub fn statement_with_reaches(&self, lines: &[String], line: u32) -> (Statement, Vec<Reach>) {
        let Some(index) = (line as usize).checked_sub(1).filter(|&index| index < lines.len()) else {
            return Default::default();
        };
        let text = self.continued(lines, index);
        let tokens = tokens::split(&text, self.is_fortran());
        let mut reading =
            Reading { scope: self, text: &text, found: Statement::default(), reaches: Vec::new() };
        for (position, token) in tokens.iter().enumerate().take(MOST_TOKENS) {
            let is_start = match tokens[..position].last().map(|token| &token.kind) {
                Some(Kind::Symbol("." | "->")) => false,
                Some(Kind::Symbol("%")) => !self.is_fortran(),
                Some(Kind::Symbol("::")) => self.is_fortran(),
                Some(Kind::Name(word)) if !self.is_fortran() && declares_array(word, &tokens[position..]) => {
                    false
                }
                Some(Kind::Name(word)) => !matches!(word.as_str(), "struct" | "union" | "enum" | "call"),
                _ => true,
            };
            if is_start && matches!(token.kind, Kind::Name(_)) {
                let is_starred = !self.is_fortran() && ends_with_star(&tokens[..position]);
                let chain = Parser::new(self, &tokens[position..]).chain();
                // What a variable holds before the line overwrites it tells nothing.
                let is_assigned = tokens.get(position + 1).is_some_and(|next| next.kind == Kind::Symbol("="));
                let is_number = |name: &Expression| {
                    self.value_of(name)
                        .is_ok_and(|it| it.ty.scalar().is_some() && !self.stands_for_target(&it))
                };
                if is_starred || !is_assigned || (self.is_fortran() && !chain.first().is_some_and(is_number))
                {
                    reading.follow(&chain, is_starred);
                }
            }
        }
        (reading.found, reading.reaches)
    }
}
