//! A function's name as a user writes it: `fill`, `Tile::fill(double)`, `norm<float>` or `MESH::Deposit`.

use crate::dwarf::{Die, Language};
use crate::elf::{Binary, Symbol};
use crate::names;

pub struct Pattern {
    text: String,
    /// The namespaces, classes or modules, and then the function's own name.
    path: Vec<String>,
    /// It starts with `::`.
    is_whole: bool,
    parameters: Option<String>,
}

/// Spaces and `const` have more than one right place.
fn squeezed(text: &str) -> String {
    let words = text.split_inclusive(|letter: char| !letter.is_alphanumeric() && letter != '_');
    let words = words.map(|word| word.strip_prefix("const").filter(|rest| rest.len() <= 1).unwrap_or(word));
    words.flat_map(str::chars).filter(|letter| !letter.is_whitespace()).collect()
}

/// Splits at each `::` outside brackets.
fn path_of(name: &str) -> Vec<&str> {
    let (mut path, mut start, mut depth) = (Vec::new(), 0, 0i32);
    for (at, letter) in name.char_indices() {
        match letter {
            _ if name[start..].starts_with("operator") => break,
            '<' | '(' | '{' => depth += 1,
            '>' | ')' | '}' => depth -= 1,
            ':' if depth == 0 && at > start && name[..at].ends_with(':') => {
                path.push(&name[start..at - 1]);
                start = at + 1;
            }
            _ => {}
        }
    }
    path.push(&name[start..]);
    path
}

/// The text before the last pair of brackets, and what is between them.
fn split_parameters(text: &str) -> Option<(&str, &str)> {
    let inside = text.trim_end_matches(['&', ' ']).trim_end_matches("const").trim_end().strip_suffix(')')?;
    let mut depth = 1;
    let open = inside.rfind(|letter| {
        depth += i32::from(letter == ')') - i32::from(letter == '(');
        depth == 0
    })?;
    Some((&inside[..open], &inside[open + 1..])).filter(|(name, _)| !name.trim_end().ends_with("operator"))
}

/// Without template arguments and tags such as `[abi:cxx11]`.
fn stem(name: &str) -> &str {
    let name = name.split("[abi:").next().unwrap_or(name);
    if name.starts_with("operator") { name } else { name.split('<').next().unwrap_or(name) }
}

/// The module, if there is one, and the name of a Fortran procedure.
fn fortran_name(symbol: &str) -> Option<(&str, &str)> {
    names::in_fortran(symbol).or_else(|| Some(("", symbol.strip_suffix('_')?)))
}

/// Whether a compiler has split it off a function, so that no call of that function starts there.
pub fn is_fragment(symbol: &str) -> bool {
    symbol.contains(".cold") || symbol.contains(".part.") || names::is_outlined(symbol)
}

impl Pattern {
    pub fn new(text: &str) -> Self {
        let text = text.trim();
        let (name, parameters) = split_parameters(text).map_or((text, None), |(name, it)| (name, Some(it)));
        let path =
            path_of(name.trim_start_matches("::")).into_iter().map(|it| it.trim().to_owned()).collect();
        let parameters = parameters.map(|it| squeezed(if it.trim() == "void" { "" } else { it }));
        Self { text: text.to_owned(), path, is_whole: name.starts_with("::"), parameters }
    }

    /// The function's own name, without template arguments.
    pub fn stem(&self) -> &str {
        self.path.last().map_or("", |name| stem(name))
    }

    fn has_path(&self, found: &[&str], ignores_case: bool) -> bool {
        let is_same = |(wanted, found): (&String, &&str)| match ignores_case {
            true => wanted.eq_ignore_ascii_case(found),
            false => [stem(found), found].iter().any(|found| squeezed(wanted) == squeezed(found)),
        };
        (found.len() == self.path.len() || (found.len() > self.path.len() && !self.is_whole))
            && self.path.iter().rev().zip(found.iter().rev()).all(is_same)
    }

    fn has_parameters_of(&self, mangled: &str) -> bool {
        self.parameters.as_ref().is_none_or(|wanted| {
            let signature = names::signature_cpp(mangled).unwrap_or_default();
            split_parameters(&signature).is_some_and(|(_, found)| squeezed(found) == *wanted)
        })
    }

    fn matches_mangled(&self, symbol: &str) -> bool {
        names::demangle_cpp(symbol).is_some_and(|name| self.has_path(&path_of(&name), false))
            && self.has_parameters_of(symbol)
    }

    pub fn matches_symbol(&self, symbol: &str) -> bool {
        if symbol == self.text.trim_start_matches("::") {
            return true;
        }
        // Optimisers name their copies `f.constprop.0` and so on, and gfortran a contained procedure `f.0`.
        let base = symbol.split_once('.').map_or(symbol, |(base, _)| base);
        let own = self.stem();
        if base.starts_with("_Z") {
            let may_be = own.starts_with("operator") || base.contains(own.trim_start_matches('~'));
            return may_be && !is_fragment(symbol) && self.matches_mangled(base);
        }
        let is_fortrans = |(module, name): (&str, &str)| {
            name.eq_ignore_ascii_case(own)
                && self.has_path(&[module, name][usize::from(module.is_empty())..], true)
        };
        ((self.path.len() == 1 && base == own) || fortran_name(base).is_some_and(is_fortrans))
            && !is_fragment(symbol)
    }

    /// `function` is the entry of a function or of an inlined call.
    pub fn matches_entry(&self, function: Die) -> bool {
        let Some(name) = function.name().filter(|name| stem(name).eq_ignore_ascii_case(self.stem())) else {
            return false;
        };
        let Some(origin) = function.with_origins().last() else { return false };
        match (origin.unit.language(), function.linkage_name().filter(|it| it.starts_with("_Z"))) {
            (Language::Fortran, _) => {
                let around = origin.parents().into_iter().filter_map(Die::name);
                self.has_path(&around.chain([name]).collect::<Vec<_>>(), true)
            }
            (_, Some(mangled)) => self.matches_mangled(mangled),
            _ => {
                self.parameters.is_none()
                    && function.qualified_name().is_some_and(|name| self.has_path(&path_of(&name), false))
            }
        }
    }

    /// One for each address.
    pub fn symbols_in(&self, binary: &Binary) -> Vec<Symbol> {
        let mut found: Vec<Symbol> =
            binary.functions().iter().filter(|symbol| self.matches_symbol(symbol.name)).copied().collect();
        found.dedup_by_key(|symbol| symbol.address);
        found
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_may_leave_out_scopes_and_arguments() {
        let fill = "_ZN4grid4TileIdE4fillERKd";
        for (text, symbol, matches) in [
            ("fill", fill, true),
            ("Tile::fill", fill, true),
            ("grid::Tile<double>::fill(const double &)", fill, true),
            ("Tile<float>::fill", fill, false),
            ("fill(int)", fill, false),
            ("::fill", fill, false),
            ("ill", fill, false),
            ("fill", "_ZN4grid4TileIdE4fillERKd.cold", false),
            ("Tile::operator()", "_ZN4TileclEi", true),
            ("operator<(int)", "_ZNK4TileltEi", true),
            ("MESH::Deposit", "__mesh_MOD_deposit", true),
            ("other::deposit", "__mesh_MOD_deposit", false),
            ("deposit", "__mesh_MOD_deposit._omp_fn.0", false),
            ("DGEMM", "dgemm_", true),
            ("Malloc", "malloc", false),
            ("é:::(", "malloc", false),
        ] {
            assert_eq!(Pattern::new(text).matches_symbol(symbol), matches, "{text} and {symbol}");
        }
    }
}
