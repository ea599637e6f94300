//! Splits Python into tokens. It accepts any text, since it also reads the lines of a script.

/// The longer ones are first.
const OPERATORS: &str = "**= //= <<= >>= ** // << >> <= >= == != += -= *= /= %= &= |= ^= @= := ->";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sort {
    Name,
    Number,
    /// With its prefix and quotes.
    Text,
    Mark,
}

#[derive(Clone, Copy, Debug)]
pub struct Token<'a> {
    pub sort: Sort,
    pub text: &'a str,
    pub start: usize,
}

impl Token<'_> {
    pub fn end(&self) -> usize {
        self.start + self.text.len()
    }

    /// How it changes the number of open brackets.
    pub fn nesting(&self) -> i32 {
        i32::from(matches!(self.text, "(" | "[" | "{")) - i32::from(matches!(self.text, ")" | "]" | "}"))
    }
}

fn word_length(text: &str) -> usize {
    text.find(|letter: char| !letter.is_alphanumeric() && letter != '_').unwrap_or(text.len())
}

fn number_length(text: &str) -> usize {
    let is_hex = text.starts_with("0x") || text.starts_with("0X");
    let continues = |&(index, letter): &(usize, char)| match letter {
        '+' | '-' => !is_hex && text[..index].ends_with(['e', 'E']),
        _ => letter.is_ascii_alphanumeric() || matches!(letter, '.' | '_'),
    };
    text.char_indices().take_while(continues).count()
}

/// `text` starts with a quote. A string that is not closed takes all of it.
fn string_length(text: &str) -> usize {
    let quote = ["'''", "\"\"\""].into_iter().find(|it| text.starts_with(it)).unwrap_or(&text[..1]);
    let mut letters = text.char_indices().skip(quote.len());
    while let Some((index, letter)) = letters.next() {
        if letter == '\\' {
            letters.next();
        } else if text[index..].starts_with(quote) {
            return index + quote.len();
        }
    }
    text.len()
}

pub fn tokens(source: &str) -> Vec<Token<'_>> {
    let (mut tokens, mut start) = (Vec::new(), 0);
    while let Some(first) = source[start..].chars().next() {
        let rest = &source[start..];
        let word = word_length(rest);
        let is_prefix = word <= 2 && rest[..word].chars().all(|letter| "rbfutRBFUT".contains(letter));
        let (sort, length) = match first {
            '#' => (None, rest.find('\n').unwrap_or(rest.len())),
            _ if first.is_whitespace() || first == '\\' => (None, first.len_utf8()),
            _ if rest.strip_prefix('.').unwrap_or(rest).starts_with(|it: char| it.is_ascii_digit()) => {
                (Some(Sort::Number), number_length(rest))
            }
            _ if is_prefix && rest[word..].starts_with(['\'', '"']) => {
                (Some(Sort::Text), word + string_length(&rest[word..]))
            }
            _ if word > 0 => (Some(Sort::Name), word),
            _ => {
                let operator = OPERATORS.split(' ').find(|it| rest.starts_with(it));
                (Some(Sort::Mark), operator.map_or(first.len_utf8(), str::len))
            }
        };
        tokens.extend(sort.map(|sort| Token { sort, text: &rest[..length], start }));
        start += length;
    }
    tokens
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]
        #[test]
        fn tokens_are_pieces_of_any_text(source in r#"(\PC|['"\\#\n.0e-]){0,40}"#) {
            for token in super::tokens(&source) {
                prop_assert_eq!(&source[token.start..token.end()], token.text);
            }
        }
    }
}
