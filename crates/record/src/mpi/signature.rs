//! Where a function has which argument.

/// The most arguments that an MPI function has.
pub const MOST_ARGUMENTS: usize = 13;

/// Made from one letter for each argument. A capital is the receiving side of its small letter.
///
/// | letter | argument | letter | argument |
/// |---|---|---|---|
/// | `b` `B` | buffer | `c` | communicator or window |
/// | `n` `N` | count | `f` | file |
/// | `t` `T` | datatype | `C` `F` | address of one of those, to be freed |
/// | `v` `V` | array of counts | `o` | address for a new one |
/// | `d` `D` | array of displacements | `q` | address for a new request |
/// | `w` `W` | array of datatypes | `k` `Q` `h` | number of requests, their array, one by value |
/// | `p` `P` | destination or target, source | `s` `S` | status, array of them |
/// | `g` `G` | tag | `y` `i` | addresses for a flag and an index |
/// | `r` `O` | root, operation | `j` `J` | addresses for a number of indices, and for them |
/// | `z` | offset or displacement | `m` `M` | address of a message: new, to be received |
/// | `u` `a` | group, name | `l` `A` | type of lock, assertion |
/// | `Y` | address of a datatype | `-` | any other |
///
/// Marks may follow: `=` if the new object has the old one's members, `x` if it is a window, `X` if a file.
#[derive(Clone, Copy, Debug)]
pub struct Signature {
    /// For each letter from `=` to `z`, its position plus one.
    positions: [u8; LETTERS],
    length: u8,
}

const FIRST: u8 = b'=';
const LETTERS: usize = (b'z' - FIRST + 1) as usize;

impl Signature {
    pub const fn new(letters: &str) -> Self {
        let (letters, mut positions, mut at) = (letters.as_bytes(), [0; LETTERS], 0);
        while at < letters.len() {
            if letters[at] != b'-' {
                positions[(letters[at] - FIRST) as usize] = at as u8 + 1;
            }
            at += 1;
        }
        Self { positions, length: letters.len() as u8 }
    }

    /// The number of its arguments and marks.
    pub const fn length(&self) -> usize {
        self.length as usize
    }

    #[inline(always)]
    pub fn position(&self, letter: u8) -> Option<usize> {
        let position = usize::from(self.positions[usize::from(letter - FIRST)]).wrapping_sub(1);
        (position < MOST_ARGUMENTS).then_some(position)
    }

    #[inline(always)]
    pub fn has(&self, letter: u8) -> bool {
        self.positions[usize::from(letter - FIRST)] != 0
    }
}
