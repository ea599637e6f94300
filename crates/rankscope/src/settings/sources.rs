//! Where settings are written down: two files and the environment. It does not know what they mean.

use std::io::Read;
use std::path::{Path, PathBuf};
use std::{env, fmt, io};

use toml::de::{DeTable, DeValue};

const SITE_VARIABLE: &str = "RANKSCOPE_SITE_SETTINGS";
const LARGEST_FILE: u64 = 64 << 10;

#[derive(Clone)]
pub enum Value {
    Switch(bool),
    One(String),
    List(Vec<String>),
    /// From a variable, where only the option can tell which of the others is meant.
    Untyped(String),
    Unusable(&'static str),
}

#[derive(Clone)]
pub enum Origin {
    File { path: PathBuf, line: usize, key: String },
    Variable(String),
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::File { path, line, key } => write!(f, "`{key}` at {}:{line}", path.display()),
            Self::Variable(name) => write!(f, "the variable {name}"),
        }
    }
}

pub struct Entry {
    /// The table that it stands in.
    pub command: Option<String>,
    /// As the option is spelled, without its dashes.
    pub name: String,
    pub value: Value,
    pub origin: Origin,
}

pub struct File {
    pub path: PathBuf,
    /// `None` if there is no such file.
    pub entries: Result<Option<Vec<Entry>>, String>,
}

fn path_in(variable: &str) -> Option<PathBuf> {
    env::var_os(variable).filter(|it| !it.is_empty()).map(PathBuf::from)
}

fn scalar(value: &DeValue) -> Option<String> {
    match value {
        DeValue::String(text) => Some(text.to_string()),
        DeValue::Integer(it) => i64::from_str_radix(it.as_str(), it.radix()).ok().map(|it| it.to_string()),
        DeValue::Float(number) => Some(number.as_str().to_owned()),
        _ => None,
    }
}

fn value_of(value: &DeValue) -> Value {
    let usable = match value {
        DeValue::Boolean(is_on) => Some(Value::Switch(*is_on)),
        DeValue::Array(all) => {
            all.iter().map(|it| scalar(it.get_ref())).collect::<Option<_>>().map(Value::List)
        }
        other => scalar(other).map(Value::One),
    };
    usable.unwrap_or(Value::Unusable("give true, false, a number, a string, or a list of strings"))
}

/// A list as TOML writes it.
pub fn list(text: &str) -> Value {
    let parsed = DeValue::parse(text);
    parsed.map_or(Value::Unusable("write a list as [\"one\", \"two\"]"), |it| value_of(it.get_ref()))
}

fn parse(path: &Path, text: &str) -> Result<Vec<Entry>, String> {
    let ends: Vec<usize> = text.match_indices('\n').map(|(at, _)| at).collect();
    let line = |offset: usize| 1 + ends.partition_point(|&end| end < offset);
    let document = DeTable::parse(text).map_err(|error| {
        let number = line(error.span().map_or(0, |span| span.start));
        let shown: String =
            text.lines().nth(number - 1).unwrap_or_default().trim().chars().take(60).collect();
        format!("line {number}, `{shown}`: {}", error.message())
    })?;
    let tables =
        document.get_ref().iter().filter_map(|(key, value)| Some((key, value.get_ref().as_table()?)));
    let in_tables = tables.flat_map(|(command, table)| table.iter().map(move |pair| (Some(command), pair)));
    let on_top = document.get_ref().iter().filter(|(_, value)| !value.get_ref().is_table());
    // A command's own table comes first, because it wins.
    let entries = in_tables.chain(on_top.map(|pair| (None, pair))).map(|(command, (key, value))| {
        let (command, name) = (command.map(|it| it.get_ref().to_string()), key.get_ref());
        let written = command.as_ref().map_or(name.to_string(), |command| format!("{command}.{name}"));
        let origin = Origin::File { path: path.to_owned(), line: line(key.span().start), key: written };
        Entry { command, name: name.replace('_', "-"), value: value_of(value.get_ref()), origin }
    });
    Ok(entries.collect())
}

fn read(path: &Path) -> io::Result<String> {
    let mut bytes = Vec::new();
    rankscope_inspect::elf::open_regular(path)?.take(LARGEST_FILE + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > LARGEST_FILE {
        return Err(io::Error::other("it is larger than 64 kB"));
    }
    let text = String::from_utf8(bytes).map_err(|error| {
        let line = error.as_bytes()[..error.utf8_error().valid_up_to()].split(|&it| it == b'\n').count();
        io::Error::other(format!(
            "line {line} is not UTF-8, which TOML must be; save the file in that encoding"
        ))
    })?;
    Ok(text.trim_start_matches('\u{feff}').to_owned())
}

fn load(path: PathBuf, is_required: bool) -> File {
    let entries = match read(&path) {
        Ok(text) => parse(&path, &text).map(Some),
        // A folder above it may be closed, as another user's home is after `su`.
        Err(_) if !is_required && path.symlink_metadata().is_err() => Ok(None),
        Err(error) => Err(error.to_string()),
    };
    File { path, entries }
}

/// The user's file and then the site's.
pub fn files() -> Vec<File> {
    let folder = path_in("XDG_CONFIG_HOME").filter(|it| it.is_absolute());
    let folder = folder.or_else(|| Some(path_in("HOME")?.join(".config")));
    let user = folder.map(|folder| load(folder.join("rankscope.toml"), false));
    let installed = || {
        let path = env::current_exe().ok()?.parent()?.parent()?.join("etc/rankscope.toml");
        path.exists().then_some(path)
    };
    let site = match path_in(SITE_VARIABLE) {
        Some(path) => load(path, true),
        None => load(installed().unwrap_or("/etc/rankscope.toml".into()), false),
    };
    user.into_iter().chain([site]).collect()
}

pub fn variable(command: Option<&str>, name: &str) -> Option<Entry> {
    let words: Vec<&str> = ["rankscope"].into_iter().chain(command).chain([name]).collect();
    let variable = words.join("_").replace('-', "_").to_uppercase();
    let value =
        env::var_os(&variable)?.into_string().map_or(Value::Unusable("it is not UTF-8"), Value::Untyped);
    let origin = Origin::Variable(variable);
    Some(Entry { command: command.map(str::to_owned), name: name.to_owned(), value, origin })
}
