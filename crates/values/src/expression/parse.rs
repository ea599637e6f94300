//! One parser for C, C++ and Fortran: they differ in their operators' ranks and in their brackets.

use super::tokens::{Kind, Token};
use super::{Expression, Node, Subscript};
use crate::types::{Class, Scalar, Type};
use crate::value::{Place, invalid};
use crate::{Number, Result, Scope, Value};

/// Also bounds the depth of the tree, and so of every walk over it.
const MOST_TOKENS: usize = 256;
/// From the loosest to the tightest.
const C_RANKS: [&str; 11] = ["||", "&&", "|", "^", "&", "== !=", "< <= > >=", "<< >>", "@", "+ -", "* / %"];
const FORTRAN_RANKS: [&str; 8] = [".eqv. .neqv.", "||", "&&", "", "== != < <= > >= @", "+ -", "* /", "**"];
const FORTRAN_NOT: usize = 3;
const FORTRAN_PRODUCT: usize = 6;
const TYPE_WORDS: [&str; 11] =
    ["signed", "unsigned", "char", "short", "int", "long", "float", "double", "void", "bool", "_Bool"];

pub struct Parser<'a> {
    scope: &'a Scope<'a>,
    tokens: &'a [Token],
    next: usize,
}

fn built_in(words: &[&str]) -> Option<Type> {
    let has = |word| words.contains(&word);
    let class = if has("unsigned") { Class::Unsigned } else { Class::Signed };
    Some(Type::Scalar(match words {
        [] => return None,
        ["void"] => return Some(Type::Void),
        ["bool" | "_Bool"] => Scalar::BOOL,
        ["float"] => Scalar::FLOAT,
        ["double"] => Scalar::DOUBLE,
        _ if has("double") => Scalar::LONG_DOUBLE,
        ["char"] => Scalar::CHAR,
        _ if has("char") => Scalar { class: Class::Character { signed: !has("unsigned") }, size: 1 },
        _ if has("short") => Scalar { class, size: 2 },
        _ => Scalar { class, size: if has("long") { 8 } else { 4 } },
    }))
}

/// `size_t` and `uint32_t`, which a unit has only if it uses them.
fn standard(name: &str) -> Option<Type> {
    let (class, rest) = name.strip_prefix('u').map_or((Class::Signed, name), |rest| (Class::Unsigned, rest));
    Some(Type::Scalar(match rest {
        "size_t" => Scalar::SIZE,
        "int8_t" => Scalar { class, size: 1 },
        "int16_t" => Scalar { class, size: 2 },
        "int32_t" => Scalar { class, size: 4 },
        "int64_t" | "intptr_t" => Scalar { class, size: 8 },
        _ => return None,
    }))
}

impl<'a> Parser<'a> {
    pub fn new(scope: &'a Scope<'a>, tokens: &'a [Token]) -> Self {
        Self { scope, tokens, next: 0 }
    }

    fn peek(&self) -> Option<&'a Kind> {
        self.tokens.get(self.next).filter(|_| self.next < MOST_TOKENS).map(|token| &token.kind)
    }

    fn symbol(&self) -> &'static str {
        if let Some(Kind::Symbol(symbol)) = self.peek() { symbol } else { "" }
    }

    fn take(&mut self, symbol: &str) -> bool {
        let is_there = self.symbol() == symbol;
        self.next += usize::from(is_there);
        is_there
    }

    fn unexpected<T>(&self, wanted: &str) -> Result<T> {
        invalid(match self.tokens.get(self.next) {
            _ if self.next >= MOST_TOKENS => "the expression is too long".to_owned(),
            Some(Token { kind: Kind::Symbol("=" | "++" | "--" | "+=" | "-=" | "*=" | "/="), .. }) => {
                "an expression cannot change the program".to_owned()
            }
            Some(token) => format!("expected {wanted} at column {}", token.span.start + 1),
            None => format!("expected {wanted} at the end"),
        })
    }

    fn expect(&mut self, symbol: &str) -> Result<()> {
        if self.take(symbol) { Ok(()) } else { self.unexpected(&format!("`{symbol}`")) }
    }

    fn made(&self, first: usize, node: Node) -> Expression {
        Expression { node, span: self.tokens[first].span.start..self.tokens[self.next - 1].span.end }
    }

    pub fn whole(mut self) -> Result<Expression> {
        let expression = self.conditional()?;
        if self.next < self.tokens.len() { self.unexpected("an operator") } else { Ok(expression) }
    }

    fn conditional(&mut self) -> Result<Expression> {
        let (first, condition) = (self.next, self.binary(0)?);
        if !self.take("?") {
            return Ok(condition);
        }
        let yes = self.conditional()?;
        self.expect(":")?;
        let no = self.conditional()?;
        Ok(self.made(first, Node::Conditional(Box::new([condition, yes, no]))))
    }

    fn binary(&mut self, loosest: usize) -> Result<Expression> {
        let ranks: &[&str] = if self.scope.is_fortran() { &FORTRAN_RANKS } else { &C_RANKS };
        let (first, mut left) = (self.next, self.unary()?);
        loop {
            let symbol = self.symbol();
            let rank = ranks.iter().position(|rank| rank.split_whitespace().any(|it| it == symbol));
            let Some(rank) = rank.filter(|&rank| rank >= loosest) else { return Ok(left) };
            self.next += 1;
            let right = self.binary(rank + usize::from(symbol != "**"))?;
            left = self.made(first, Node::Binary(symbol, left.into(), right.into()));
        }
    }

    fn name(&mut self) -> Result<String> {
        let Some(Kind::Name(name)) = self.peek() else { return self.unexpected("a name") };
        self.next += 1;
        Ok(name.clone())
    }

    fn qualified_name(&mut self) -> Result<String> {
        let mut name = if self.take("::") { "::".to_owned() } else { String::new() } + &self.name()?;
        while self.take("::") {
            name = format!("{name}::{}", self.name()?);
        }
        Ok(name)
    }

    fn type_name(&mut self) -> Option<Type> {
        let (mut words, mut named, mut is_tagged) = (Vec::new(), None, false);
        while let Some(Kind::Name(word)) = self.peek() {
            match word.as_str() {
                "const" | "volatile" => {}
                "struct" | "class" | "union" | "enum" => is_tagged = true,
                word if TYPE_WORDS.contains(&word) => words.push(word),
                _ if named.is_some() || !words.is_empty() => return None,
                _ => {
                    named = Some(self.qualified_name().ok()?);
                    continue;
                }
            }
            self.next += 1;
        }
        let mut stars = 0;
        while let Some(symbol @ ("*" | "**")) = Some(self.symbol()) {
            (stars, self.next) = (stars + symbol.len(), self.next + 1);
        }
        // Only what looks like a type is looked up, since that may take a search.
        let scope = Some(self.scope).filter(|_| matches!(self.symbol(), ")" | ">"))?;
        let ty = built_in(&words).or_else(|| {
            let name = named.filter(|name| is_tagged || scope.local(name).is_none())?;
            let is_certain = is_tagged || stars > 0;
            let find = || if is_certain { scope.type_named(&name) } else { scope.visible_type(&name) };
            standard(&name).or_else(|| find().map(Type::described_by))
        })?;
        Some((0..stars).fold(ty, |ty, _| Type::Pointer(ty.into())))
    }

    fn enclosed_type(&mut self, open: &str, close: &str) -> Option<Type> {
        let start = self.next;
        let ty = (!self.scope.is_fortran() && self.take(open)).then(|| self.type_name()).flatten();
        let ty = ty.filter(|_| self.take(close));
        if ty.is_none() {
            self.next = start;
        }
        ty
    }

    fn unary(&mut self) -> Result<Expression> {
        let (first, is_fortran) = (self.next, self.scope.is_fortran());
        if let Some(ty) = self.enclosed_type("(", ")") {
            let operand = self.unary()?;
            return Ok(self.made(first, Node::Cast(ty, operand.into())));
        }
        let symbol = match (self.symbol(), self.peek()) {
            (symbol @ ("-" | "+" | "!" | "&"), _) => symbol,
            (symbol @ ("~" | "*"), _) if !is_fortran => symbol,
            (_, Some(Kind::Name(name))) if name == "sizeof" && !is_fortran => "sizeof",
            _ => return self.postfix(),
        };
        self.next += 1;
        if let Some(ty) = (symbol == "sizeof").then(|| self.enclosed_type("(", ")")).flatten() {
            let size = Number::Integer(self.scope.size_of(&ty)?.into());
            return Ok(self.made(first, Node::Literal(size.value(Scalar::SIZE))));
        }
        let operand = match symbol {
            "!" if is_fortran => self.binary(FORTRAN_NOT)?,
            _ if is_fortran => self.binary(FORTRAN_PRODUCT + 1)?,
            _ => self.unary()?,
        };
        Ok(self.made(first, Node::Unary(symbol, operand.into())))
    }

    fn primary(&mut self) -> Result<Expression> {
        let first = self.next;
        let node = match self.peek() {
            Some(Kind::Name(name)) if matches!(name.as_str(), "static_cast" | "reinterpret_cast") => {
                self.next += 1;
                let Some(ty) = self.enclosed_type("<", ">") else { return self.unexpected("a known type") };
                let mut operand = self.primary()?;
                // By way of `void *`, a pointer does not move to a base class or from one.
                if name == "reinterpret_cast" && matches!(ty, Type::Pointer(_)) {
                    operand = self.made(first, Node::Cast(Type::Pointer(Type::Void.into()), operand.into()));
                }
                Node::Cast(ty, operand.into())
            }
            Some(Kind::Name(_) | Kind::Symbol("::")) => Node::Name(self.qualified_name()?),
            Some(Kind::Symbol("(")) => {
                self.next += 1;
                let inner = self.conditional()?;
                self.expect(")")?;
                inner.node
            }
            token => {
                let node = match token {
                    Some(Kind::Number(number, scalar)) => Node::Literal(number.value(*scalar)),
                    Some(Kind::SuffixedReal(number, kind)) => Node::SuffixedReal(*number, kind.clone()),
                    Some(Kind::Register(name)) => Node::Register(name.clone()),
                    Some(Kind::Text(text)) => Node::Literal(Value {
                        ty: Type::Text(text.len() as u64),
                        place: Place::holding(text.clone()),
                    }),
                    _ => return self.unexpected("a value"),
                };
                self.next += 1;
                node
            }
        };
        Ok(self.made(first, node))
    }

    fn subscript(&mut self) -> Result<Subscript> {
        let (mut parts, mut colons) = ([None, None, None], 0);
        loop {
            if !matches!(self.symbol(), ":" | "::" | "," | ")" | "]") {
                parts[colons] = Some(self.conditional()?);
            }
            match self.symbol() {
                symbol @ (":" | "::") if colons + symbol.len() < parts.len() => colons += symbol.len(),
                _ => break,
            }
            self.next += 1;
        }
        match parts {
            [Some(index), ..] if colons == 0 => Ok(Subscript::One(index)),
            _ if colons == 0 => self.unexpected("a value"),
            parts => Ok(Subscript::Range(parts.into())),
        }
    }

    fn subscripts(&mut self, close: &str) -> Result<Vec<Subscript>> {
        let mut subscripts = Vec::new();
        while !self.take(close) {
            if !subscripts.is_empty() && !self.take(",") {
                return self.unexpected(&format!("`{close}`"));
            }
            subscripts.push(self.subscript()?);
        }
        Ok(subscripts)
    }

    /// `base` with one more member, index or call, if one follows.
    fn suffix(&mut self, first: usize, base: &Expression) -> Result<Option<Expression>> {
        let (symbol, base) = (self.symbol(), || Box::new(base.clone()));
        if !(matches!(symbol, "." | "->" | "[" | "(") || (symbol == "%" && self.scope.is_fortran())) {
            return Ok(None);
        }
        self.next += 1;
        let node = match symbol {
            "[" => Node::Index(base(), self.subscripts("]")?),
            "(" => Node::Call(base(), self.subscripts(")")?),
            _ => Node::Member(base(), self.name()?),
        };
        Ok(Some(self.made(first, node)))
    }

    fn postfix(&mut self) -> Result<Expression> {
        let (first, mut expression) = (self.next, self.primary()?);
        while let Some(longer) = self.suffix(first, &expression)? {
            expression = longer;
        }
        Ok(expression)
    }

    /// For source text: `a`, `a.b`, `a.b[i]` and so on, as far as they can be parsed.
    pub fn chain(mut self) -> Vec<Expression> {
        std::iter::successors(self.primary().ok(), |base| self.suffix(0, base).ok()?).collect()
    }
}
