//! Expressions in the frame's own language. They only read: no assignment, and no call into the program.

mod arithmetic;
mod bound;
mod evaluate;
mod functions;
mod kinds;
pub(crate) mod parse;
pub(crate) mod tokens;

use std::ops::Range;
use std::rc::Rc;

pub(crate) use bound::{Bound, Site};
pub(crate) use functions::is_built_in;

use crate::types::Type;
use crate::{Absent, Result, Scope, Value};

#[derive(Clone)]
pub(crate) struct Expression {
    pub node: Node,
    /// Where it stands in the text.
    pub span: Range<usize>,
}

#[derive(Clone)]
pub(crate) enum Node {
    Literal(Value),
    SuffixedReal(f64, String),
    Name(String),
    /// A name that has been looked up beforehand.
    Bound(Rc<Bound>),
    Register(String),
    /// Operators are spelt as in C, with `**` for a power.
    Unary(&'static str, Box<Expression>),
    Binary(&'static str, Box<Expression>, Box<Expression>),
    Conditional(Box<[Expression; 3]>),
    Cast(Type, Box<Expression>),
    /// By `.`, `->` or `%`.
    Member(Box<Expression>, String),
    Index(Box<Expression>, Vec<Subscript>),
    /// In Fortran, this may turn out to be an index.
    Call(Box<Expression>, Vec<Subscript>),
}

#[derive(Clone)]
pub(crate) enum Subscript {
    One(Expression),
    /// The first, the last and the step.
    Range(Box<[Option<Expression>; 3]>),
}

impl Expression {
    /// The expressions directly inside it.
    pub fn parts_mut(&mut self) -> Vec<&mut Expression> {
        match &mut self.node {
            Node::Literal(_)
            | Node::SuffixedReal(..)
            | Node::Name(_)
            | Node::Bound(_)
            | Node::Register(_) => Vec::new(),
            Node::Unary(_, inner) | Node::Cast(_, inner) | Node::Member(inner, _) => vec![inner],
            Node::Binary(_, left, right) => vec![left, right],
            Node::Conditional(parts) => parts.iter_mut().collect(),
            Node::Index(base, subscripts) | Node::Call(base, subscripts) => {
                let inside = subscripts.iter_mut().flat_map(|subscript| match subscript {
                    Subscript::One(index) => vec![index],
                    Subscript::Range(parts) => parts.iter_mut().flatten().collect(),
                });
                std::iter::once(&mut **base).chain(inside).collect()
            }
        }
    }
}

impl Scope<'_> {
    pub(crate) fn parse(&self, text: &str) -> Result<Expression> {
        parse::Parser::new(self, &tokens::split_typed(text, self.is_fortran())).whole()
    }

    pub fn evaluate(&self, text: &str) -> Result<Value> {
        self.value_of(&self.parse(text)?)
    }

    /// The names that the expression looks up, which are not those of members and functions.
    fn names_in(&self, text: &str) -> Vec<String> {
        let parsed = self.parse(text);
        let (mut names, mut pending) = (Vec::new(), parsed.iter().collect::<Vec<_>>());
        while let Some(expression) = pending.pop() {
            match &expression.node {
                Node::Name(name) => names.push(name.clone()),
                Node::SuffixedReal(_, kind) => names.extend(self.lookup(kind).map(|_| kind.clone())),
                Node::Literal(_) | Node::Bound(_) | Node::Register(_) => {}
                Node::Unary(_, inner) | Node::Cast(_, inner) | Node::Member(inner, _) => pending.push(inner),
                Node::Binary(_, left, right) => pending.extend([&**left, right]),
                Node::Conditional(parts) => pending.extend(parts.iter()),
                Node::Index(base, subscripts) | Node::Call(base, subscripts) => {
                    let is_function = matches!((&expression.node, &base.node), (Node::Call(..), Node::Name(name)) if functions::is_built_in(name) && self.local(name).is_none());
                    pending.extend((!is_function).then_some(&**base));
                    for subscript in subscripts {
                        match subscript {
                            Subscript::One(index) => pending.push(index),
                            Subscript::Range(parts) => pending.extend(parts.iter().flatten()),
                        }
                    }
                }
            }
        }
        names
    }

    /// A local in the expression that has not been assigned yet.
    pub fn rests_on_unassigned(&self, text: &str) -> Option<String> {
        self.names_in(text).into_iter().find(|name| !text.starts_with('&') && self.is_unassigned(name))
    }

    pub fn missing_name(&self, text: &str) -> Option<String> {
        let value = |name: &String| self.value_of(&Expression { node: Node::Name(name.clone()), span: 0..0 });
        self.names_in(text).into_iter().find(|name| matches!(value(name), Err(Absent::NoSuchName(_))))
    }

    pub fn misses_a_name(&self, text: &str) -> bool {
        self.missing_name(text).is_some()
    }

    /// Whether the expression means the same without this frame.
    pub fn is_global(&self, text: &str) -> bool {
        let outside = self.without_locals();
        let place = |scope: &Scope, name| scope.lookup(name).map(|value| value.address());
        !text.contains('$')
            && self
                .names_in(text)
                .iter()
                .all(|name| self.local(name).is_none() && place(self, name) == place(&outside, name))
    }
}
