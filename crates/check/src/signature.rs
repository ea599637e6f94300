//! Compares type signatures.
//!
//! The standard wants the same basic types on both sides, unless one is `MPI_PACKED`. Working programs
//! also pair `MPI_BYTE` with anything, and types that are one in all but name. Those are only noted.

use std::collections::HashMap;
use std::sync::LazyLock;

use rankscope_record::check::{Data, PATTERN_SHIFT, UNKNOWN};
use rankscope_record::mpi::predefined::{TYPE_COUNT, TYPES};

const MOST_PATTERNS: usize = 1 << 14;
const LONGEST_PATTERN: usize = 256;
const MOST_STEPS: usize = 4096;

/// What the bits of a basic type mean.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Class {
    /// Integers of one byte and characters, which programs use for each other.
    Octet,
    Signed,
    Unsigned,
    Real,
    Complex,
    Logical,
    /// A value and an index.
    Pair,
    Byte,
    Packed,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Basic(usize);

impl Basic {
    pub fn of_pattern(pattern: u64) -> Option<Self> {
        (1..=TYPE_COUNT as u64).contains(&pattern).then(|| Self(pattern as usize - 1))
    }

    fn named(name: &str) -> Option<Self> {
        TYPES.iter().position(|it| &it.name[4..] == name).map(Self)
    }

    pub fn name(self) -> &'static str {
        TYPES[self.0].name
    }

    fn size(self) -> u64 {
        TYPES[self.0].size.into()
    }

    fn halves(self) -> Option<[Self; 2]> {
        static HALVES: LazyLock<[Option<[Basic; 2]>; TYPE_COUNT]> =
            LazyLock::new(|| std::array::from_fn(|index| Basic(index).halves_by_name()));
        HALVES[self.0]
    }

    pub fn class(self) -> Class {
        static CLASSES: LazyLock<[Class; TYPE_COUNT]> =
            LazyLock::new(|| std::array::from_fn(|index| Basic(index).class_by_name()));
        CLASSES[self.0]
    }

    fn halves_by_name(self) -> Option<[Self; 2]> {
        let name = &self.name()[4..];
        match name.strip_prefix('2') {
            Some(both) => Some([Self::named(both)?; 2]),
            None if name == "LONG_LONG_INT" => None,
            None => Some([Self::named(name.strip_suffix("_INT")?)?, Self::named("INT")?]),
        }
    }

    fn class_by_name(self) -> Class {
        let has = |words: &[&str]| words.iter().any(|word| self.name().contains(word));
        match self.name() {
            "MPI_BYTE" => Class::Byte,
            "MPI_PACKED" => Class::Packed,
            "MPI_LOGICAL" => Class::Logical,
            _ if self.size() == 1 => Class::Octet,
            _ if self.halves().is_some() => Class::Pair,
            _ if has(&["COMPLEX"]) => Class::Complex,
            _ if has(&["REAL", "FLOAT", "DOUBLE"]) => Class::Real,
            _ if has(&["UNSIGNED", "UINT"]) => Class::Unsigned,
            _ => Class::Signed,
        }
    }

    /// A complex number is two reals.
    fn representation(self) -> (Class, u64) {
        match self.class() {
            Class::Complex => (Class::Real, self.size() / 2),
            class => (class, self.size()),
        }
    }
}

/// Basic types, each with a count.
type Pattern = Vec<(Basic, u64)>;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Match {
    /// Also where either is unknown.
    Same,
    Tolerable(Basic, Basic),
    Different {
        element: u64,
        types: (Basic, Basic),
    },
}

#[derive(Default)]
pub struct Signatures {
    patterns: HashMap<u64, Pattern>,
}

/// Without pairs, which are the same as their halves.
fn flatten(pattern: &[(Basic, u64)]) -> Option<Pattern> {
    let mut flat = Vec::new();
    for &(basic, count) in pattern {
        match basic.halves() {
            None => flat.push((basic, count)),
            Some([a, b]) if a == b => flat.push((a, 2 * count)),
            Some(_) if flat.len() as u64 + count > LONGEST_PATTERN as u64 => return None,
            Some([a, b]) => flat.extend((0..count).flat_map(|_| [(a, 1), (b, 1)])),
        }
    }
    Some(flat)
}

/// Each type with its bytes, for ever.
fn unroll(pattern: &Pattern) -> impl Iterator<Item = (Basic, u64)> {
    let bytes = |&(basic, count): &(Basic, u64)| {
        (basic, if pattern.len() == 1 { u64::MAX } else { count * basic.size() })
    };
    pattern.iter().map(bytes).cycle()
}

impl Signatures {
    pub fn add(&mut self, id: u64, entries: &[u64]) {
        let entry =
            |word: &u64| Some((Basic::of_pattern((word >> PATTERN_SHIFT) + 1)?, word % (1 << PATTERN_SHIFT)));
        if self.patterns.len() < MOST_PATTERNS
            && entries.len() <= LONGEST_PATTERN
            && !self.patterns.contains_key(&id)
        {
            self.patterns
                .extend(entries.iter().map(entry).collect::<Option<_>>().map(|pattern| (id, pattern)));
        }
    }

    fn pattern(&self, data: &Data) -> Option<Pattern> {
        Basic::of_pattern(data.pattern)
            .map(|it| vec![(it, 1)])
            .or_else(|| self.patterns.get(&data.pattern).cloned())
    }

    /// Compares as many bytes as both have.
    pub fn compare(&self, a: &Data, b: &Data) -> Match {
        if a.pattern == b.pattern || [a, b].iter().any(|it| matches!(it.bytes, 0 | UNKNOWN)) {
            return Match::Same;
        }
        self.walk(a, b).unwrap_or(Match::Same)
    }

    fn walk(&self, a: &Data, b: &Data) -> Option<Match> {
        let patterns = [flatten(&self.pattern(a)?)?, flatten(&self.pattern(b)?)?];
        let [mut ours, mut theirs] = patterns.each_ref().map(unroll);
        let (mut own, mut other, mut left) = (ours.next()?, theirs.next()?, a.bytes.min(b.bytes));
        let (mut outcome, mut element) = (Match::Same, 0);
        for _ in 0..MOST_STEPS {
            let types = (own.0, other.0);
            if types.0 != types.1 {
                let classes = [types.0.class(), types.1.class()];
                if classes.contains(&Class::Packed) {
                    // It matches anything.
                } else if classes.contains(&Class::Byte)
                    || types.0.representation() == types.1.representation()
                {
                    outcome = Match::Tolerable(types.0, types.1);
                } else {
                    return Some(Match::Different { element, types });
                }
            }
            let step = own.1.min(other.1).min(left);
            (own.1, other.1, left, element) =
                (own.1 - step, other.1 - step, left - step, element + step / own.0.size());
            if left == 0 {
                break;
            }
            own = if own.1 == 0 { ours.next()? } else { own };
            other = if other.1 == 0 { theirs.next()? } else { other };
        }
        Some(outcome)
    }

    /// "4 MPI_INT", or "1 of a derived type (8 MPI_DOUBLE in all)".
    pub fn describe(&self, data: &Data) -> String {
        let (count, bytes) = (data.count, data.bytes);
        let contents = match self.pattern(data).as_deref() {
            _ if bytes == UNKNOWN => return "data of an unknown type".to_owned(),
            Some([(basic, _)]) if data.is_derived == 0 => {
                return format!("{} {}", bytes / basic.size(), basic.name());
            }
            _ if bytes == 0 => return "nothing".to_owned(),
            Some([(basic, _)]) => format!("{} {} in all", bytes / basic.size(), basic.name()),
            Some(pattern) => {
                let entries =
                    pattern.iter().take(6).map(|(basic, count)| format!("{count} {}", basic.name()));
                let more = (pattern.len() > 6).then(|| "...".to_owned());
                format!("{}; {bytes} bytes in all", entries.chain(more).collect::<Vec<_>>().join(", "))
            }
            None => format!("{bytes} bytes in all"),
        };
        format!("{count} of a derived type ({contents})")
    }
}
