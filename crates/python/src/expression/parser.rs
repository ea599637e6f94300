//! Parses an expression by precedence climbing.

use super::lexer::{self, Sort, Token};
use crate::number::Number;
use crate::number::Width::Plain;
use crate::value::Problem;

/// This bounds the depth of the tree, and so of every recursion over it.
const MOST_TOKENS: usize = 200;

const NOT: u8 = 3;
const COMPARISON: u8 = 4;
const SIGN: u8 = 11;
/// The operators of each level, from the one that binds least. `not` and the signs have levels between.
const LEVELS: [(u8, &[&str]); 10] = [
    (1, &["or"]),
    (2, &["and"]),
    (COMPARISON, &["is not", "not in", "is", "in", "<", "<=", ">", ">=", "==", "!="]),
    (5, &["|"]),
    (6, &["^"]),
    (7, &["&"]),
    (8, &["<<", ">>"]),
    (9, &["+", "-"]),
    (10, &["*", "/", "//", "%"]),
    (12, &["**"]),
];

#[derive(Clone)]
pub enum Expression {
    None,
    Number(Number),
    Text(String),
    Name(String),
    Attribute(Box<Expression>, String),
    Index(Box<Expression>, Box<Expression>),
    /// Its start, stop and step.
    Slice(Vec<Expression>),
    Call(Box<Expression>, Vec<Expression>),
    Tuple(Vec<Expression>),
    List(Vec<Expression>),
    Unary(&'static str, Box<Expression>),
    Binary(&'static str, Box<Expression>, Box<Expression>),
    /// `a < b <= c`
    Comparisons(Box<Expression>, Vec<(&'static str, Expression)>),
}

type Parsed = Result<Expression, Problem>;

pub fn parse(text: &str) -> Parsed {
    let tokens = lexer::tokens(text);
    if tokens.len() > MOST_TOKENS {
        return Err(Problem::Syntax("it is too long".to_owned()));
    }
    let mut parser = Parser { rest: &tokens };
    let expression = parser.tuple(Parser::whole)?;
    if parser.rest.is_empty() { Ok(expression) } else { Err(parser.unexpected()) }
}

fn number(text: &str) -> Option<Number> {
    let text = text.replace('_', "").to_lowercase();
    for (prefix, radix) in [("0x", 16), ("0o", 8), ("0b", 2)] {
        if let Some(digits) = text.strip_prefix(prefix) {
            return i128::from_str_radix(digits, radix).ok().map(Number::int);
        }
    }
    match text.strip_suffix('j') {
        Some(imaginary) => Some(Number::Complex(0.0, imaginary.parse().ok()?, Plain)),
        None if text.contains(['.', 'e']) => text.parse().ok().map(|it| Number::Float(it, Plain)),
        None => text.parse::<i128>().ok().map(Number::int),
    }
}

fn string(text: &str) -> Option<String> {
    let quote = text.chars().next().filter(|it| matches!(it, '\'' | '"'))?;
    let (mut letters, mut string) = (text[1..].strip_suffix(quote)?.chars(), String::new());
    while let Some(letter) = letters.next() {
        string.push(match letter {
            '\\' => match letters.next()? {
                'n' => '\n',
                't' => '\t',
                escaped @ ('\\' | '\'' | '"') => escaped,
                _ => return None,
            },
            _ if letter == quote => return None,
            _ => letter,
        });
    }
    Some(string)
}

struct Parser<'a> {
    rest: &'a [Token<'a>],
}

impl Parser<'_> {
    fn unexpected(&self) -> Problem {
        let reason = self.rest.first().map(|token| format!("{} is not expected here", token.text));
        Problem::Syntax(reason.unwrap_or_else(|| "it ends too early".to_owned()))
    }

    fn is_at(&self, words: &str) -> bool {
        words
            .split(' ')
            .enumerate()
            .all(|(index, word)| self.rest.get(index).is_some_and(|it| it.text == word))
    }

    fn take(&mut self, words: &str) -> bool {
        let is_there = self.is_at(words);
        if is_there {
            self.rest = &self.rest[words.split(' ').count()..];
        }
        is_there
    }

    fn closed_by<T>(&mut self, bracket: &str, inside: T) -> Result<T, Problem> {
        if self.take(bracket) { Ok(inside) } else { Err(self.unexpected()) }
    }

    fn is_at_end(&self) -> bool {
        self.rest.first().is_none_or(|token| token.nesting() < 0)
    }

    /// Also says whether there was a comma.
    fn items(&mut self, item: fn(&mut Self) -> Parsed) -> Result<(Vec<Expression>, bool), Problem> {
        let (mut items, mut has_comma) = (Vec::new(), false);
        while !self.is_at_end() {
            items.push(item(self)?);
            if !self.take(",") {
                break;
            }
            has_comma = true;
        }
        Ok((items, has_comma))
    }

    fn tuple(&mut self, item: fn(&mut Self) -> Parsed) -> Parsed {
        match self.items(item)? {
            (items, true) => Ok(Expression::Tuple(items)),
            (mut items, false) => items.pop().ok_or_else(|| self.unexpected()),
        }
    }

    fn subscript(&mut self) -> Parsed {
        let mut parts = Vec::new();
        loop {
            let is_left_out = self.is_at_end() || self.is_at(":") || self.is_at(",");
            parts.push(if is_left_out { None } else { Some(self.whole()?) });
            if parts.len() == 3 || !self.take(":") {
                break;
            }
        }
        match parts.len() {
            1 => parts.pop().flatten().ok_or_else(|| self.unexpected()),
            _ => Ok(Expression::Slice(parts.into_iter().map(|it| it.unwrap_or(Expression::None)).collect())),
        }
    }

    fn whole(&mut self) -> Parsed {
        self.binding(0)
    }

    fn take_operator(&mut self, admit: impl Fn(u8) -> bool) -> Option<(u8, &'static str)> {
        let levels = LEVELS.iter().filter(|(level, _)| admit(*level));
        let mut operators =
            levels.flat_map(|&(level, operators)| operators.iter().map(move |&it| (level, it)));
        operators.find(|(_, operator)| self.take(operator))
    }

    /// An expression whose operators are of level `least` or above.
    fn binding(&mut self, least: u8) -> Parsed {
        let mut left = match ["not", "-", "+", "~"].into_iter().find(|it| self.take(it)) {
            Some(operator) => {
                Expression::Unary(operator, self.binding(if operator == "not" { NOT } else { SIGN })?.into())
            }
            None => self.postfix()?,
        };
        while let Some((level, operator)) = self.take_operator(|level| level >= least) {
            let right = self.binding(if operator == "**" { SIGN } else { level + 1 })?;
            left = if level == COMPARISON {
                let mut chain = vec![(operator, right)];
                while let Some((_, operator)) = self.take_operator(|level| level == COMPARISON) {
                    chain.push((operator, self.binding(COMPARISON + 1)?));
                }
                Expression::Comparisons(left.into(), chain)
            } else {
                Expression::Binary(operator, left.into(), right.into())
            };
        }
        Ok(left)
    }

    fn postfix(&mut self) -> Parsed {
        let mut base = self.atom()?;
        loop {
            base = if self.take("[") {
                let index = self.tuple(Self::subscript)?;
                self.closed_by("]", Expression::Index(base.into(), index.into()))?
            } else if self.take("(") {
                let (arguments, _) = self.items(Self::whole)?;
                self.closed_by(")", Expression::Call(base.into(), arguments))?
            } else if self.take(".") {
                let name = self.rest.split_off_first().filter(|token| token.sort == Sort::Name);
                let name = name.ok_or_else(|| Problem::Syntax("a name must follow the dot".to_owned()))?;
                Expression::Attribute(base.into(), name.text.to_owned())
            } else {
                return Ok(base);
            };
        }
    }

    fn atom(&mut self) -> Parsed {
        if self.take("( )") {
            return Ok(Expression::Tuple(Vec::new()));
        } else if self.take("(") {
            let inner = self.tuple(Self::whole)?;
            return self.closed_by(")", inner);
        } else if self.take("[") {
            let (items, _) = self.items(Self::whole)?;
            return self.closed_by("]", Expression::List(items));
        }
        let atom = self.rest.first().and_then(|token| match (token.sort, token.text) {
            (Sort::Name, "None") => Some(Expression::None),
            (Sort::Name, "True" | "False") => Some(Expression::Number(Number::Bool(token.text == "True"))),
            (Sort::Name, name) => Some(Expression::Name(name.to_owned())),
            (Sort::Number, text) => number(text).map(Expression::Number),
            (Sort::Text, text) => string(text).map(Expression::Text),
            (Sort::Mark, _) => None,
        });
        let atom = atom.ok_or_else(|| self.unexpected())?;
        self.rest = &self.rest[1..];
        Ok(atom)
    }
}
