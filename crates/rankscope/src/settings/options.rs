//! What a setting means, as words of a command line. All of it follows from clap's account of the options.

use clap::{Arg, ArgAction, Command, ValueHint};

use super::sources::{self, Entry, Value};

pub fn commands(grammar: &Command) -> impl Iterator<Item = &Command> {
    grammar.get_subcommands().filter(|command| !command.is_hide_set() && command.get_name() != "help")
}

/// The options of a command that can have a setting, with their names.
pub fn of(command: &Command) -> impl Iterator<Item = (&str, &Arg)> {
    let is_settable = |option: &&Arg| {
        matches!(option.get_action(), ArgAction::Set | ArgAction::Append | ArgAction::SetTrue)
            && !option.is_hide_set()
            && option.get_id() != super::IGNORE_ALL
            && !["job", "attach", "core", "listen", "connect", "ex", "batch"]
                .contains(&option.get_id().as_str())
    };
    command.get_arguments().filter(is_settable).filter_map(|option| Some((option.get_long()?, option)))
}

/// The flag that sets aside the setting of an option.
pub fn opposite(name: &str) -> String {
    name.strip_prefix("no-").map_or(format!("no-{name}"), str::to_owned)
}

pub fn applies(entry: &Entry, command: &str) -> bool {
    match &entry.command {
        Some(own) => own == command,
        // Other commands would overwrite the report of a run.
        None => entry.name != "output" || command == "run",
    }
}

/// Why no command can use an entry.
pub fn misfit(grammar: &Command, entry: &Entry) -> Option<String> {
    let meant = commands(grammar).filter(|it| entry.command.as_ref().is_none_or(|own| own == it.get_name()));
    let meant: Vec<&Command> = meant.collect();
    let (wrong, what, known): (&str, &str, Vec<&str>) = match &entry.command {
        Some(own) if meant.is_empty() => (own, "command", commands(grammar).map(Command::get_name).collect()),
        _ => (&entry.name, "option", meant.into_iter().flat_map(of).map(|(name, _)| name).collect()),
    };
    let nearest = known.into_iter().map(|it| (strsim::damerau_levenshtein(it, wrong), it)).min();
    match nearest {
        Some((0, _)) => None,
        Some((distance, near)) if distance <= wrong.len() / 3 => {
            Some(format!("there is no {what} `{wrong}`; did you mean `{near}`?"))
        }
        _ => Some(format!("there is no {what} `{wrong}`")),
    }
}

struct Shape {
    takes_value: bool,
    stands_alone: bool,
    repeats: bool,
    is_path: bool,
}

impl Shape {
    fn of(option: &Arg) -> Self {
        let takes_value = option.get_action().takes_values();
        Self {
            takes_value,
            stands_alone: !takes_value || option.get_num_args().is_some_and(|range| range.min_values() == 0),
            repeats: matches!(option.get_action(), ArgAction::Append),
            is_path: matches!(
                option.get_value_hint(),
                ValueHint::AnyPath | ValueHint::FilePath | ValueHint::DirPath
            ),
        }
    }

    fn typed(&self, text: &str) -> Value {
        let may_be_number = self.takes_value && !self.is_path;
        match text.to_lowercase().as_str() {
            "" | "false" | "no" | "off" => Value::Switch(false),
            "true" | "yes" | "on" if self.stands_alone => Value::Switch(true),
            "0" if !may_be_number => Value::Switch(false),
            "1" if !may_be_number && self.stands_alone => Value::Switch(true),
            _ if self.repeats && text.starts_with('[') => sources::list(text),
            _ if self.repeats && self.is_path => {
                Value::List(text.split(':').filter(|it| !it.is_empty()).map(str::to_owned).collect())
            }
            _ => Value::One(text.to_owned()),
        }
    }
}

/// No words turn the option off.
pub fn words(name: &str, option: &Arg, value: &Value) -> Result<Vec<String>, &'static str> {
    let shape = Shape::of(option);
    let word = |text: &String| match (text.strip_prefix("~/"), std::env::var("HOME")) {
        (Some(rest), Ok(home)) if shape.is_path => format!("--{name}={home}/{rest}"),
        _ => format!("--{name}={text}"),
    };
    match value {
        Value::Unusable(why) => Err(why),
        Value::Untyped(text) => words(name, option, &shape.typed(text)),
        Value::Switch(false) => Ok(Vec::new()),
        Value::Switch(true) if shape.stands_alone => Ok(vec![format!("--{name}")]),
        Value::Switch(true) => Err("give it a value, or false"),
        _ if !shape.takes_value => Err("give true or false"),
        Value::One(text) => Ok(vec![word(text)]),
        Value::List(all) if shape.repeats => Ok(all.iter().map(word).collect()),
        Value::List(_) => Err("give one value, not a list"),
    }
}
